//! Record batches to Flight messages that every client accepts.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use grebe_base::{Error, Result};

use crate::limits::RESULT_MESSAGE_BYTES;

/// A schema as `FlightInfo` and prepared statements carry it.
pub fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    Ok(message.map_err(cannot_encode)?.0)
}

/// The schema, then the rows. The batches hold no dictionaries or views.
pub fn messages(
    schema: &Schema,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> BoxStream<'static, Result<FlightData>> {
    let schema = SchemaAsIpc::new(schema, &IpcWriteOptions::default()).into();
    let rows = batches
        .map_ok(|batch| stream::iter(Pieces::of(batch)))
        .try_flatten();
    stream::iter([Ok(schema)]).chain(rows).boxed()
}

/// One batch as messages within the size limit. A single row that is larger goes alone.
struct Pieces {
    /// What is left to send, the next piece last.
    pending: Vec<RecordBatch>,
}

impl Pieces {
    fn of(batch: RecordBatch) -> Self {
        // An estimate, which spares a large batch of even rows from being encoded twice.
        let columns = batch.columns().iter();
        let bytes = columns.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
        let bytes = bytes.sum();
        let mut pieces = Self {
            pending: Vec::new(),
        };
        pieces.split(&batch, bytes);
        pieces
    }

    fn split(&mut self, batch: &RecordBatch, bytes: usize) {
        let rows = batch.num_rows();
        let count = match bytes <= RESULT_MESSAGE_BYTES {
            true => 1,
            false => bytes.div_ceil(RESULT_MESSAGE_BYTES * 2 / 3),
        };
        let step = rows.div_ceil(count).max(1);
        let starts = (0..rows).step_by(step).rev();
        self.pending
            .extend(starts.map(|start| batch.slice(start, step.min(rows - start))));
    }
}

impl Iterator for Pieces {
    type Item = Result<FlightData>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let piece = self.pending.pop()?;
            let message = match encode(&piece) {
                Ok(message) => message,
                Err(cause) => return Some(Err(cannot_encode(cause))),
            };
            let bytes = message.data_header.len() + message.data_body.len();
            if bytes <= RESULT_MESSAGE_BYTES || piece.num_rows() == 1 {
                return Some(Ok(message));
            }
            self.split(&piece, bytes);
        }
    }
}

fn encode(batch: &RecordBatch) -> Result<FlightData, ArrowError> {
    let (_, encoded) = IpcDataGenerator::default().encode(
        batch,
        &mut DictionaryTracker::new(false),
        &IpcWriteOptions::default(),
        &mut IpcWriteContext::default(),
    )?;
    Ok(encoded.into())
}

fn cannot_encode(cause: ArrowError) -> Error {
    Error::internal(format!("cannot encode the result: {cause}"))
}
