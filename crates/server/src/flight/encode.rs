//! Record batches to Flight messages that every client accepts.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use async_stream::try_stream;
use bytes::Bytes;
use futures::Stream;
use grebe_base::{Error, Result};
use grebe_worker::batch_bytes;

use super::wire::{Message, Messages};
use crate::limits::flight_message_bytes;

/// A schema as `FlightInfo` and prepared statements carry it.
pub fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    Ok(message.map_err(cannot_encode)?.0)
}

/// The schema, then the rows in messages within the size limit. A single row that is larger goes
/// alone. The batches hold no dictionaries or views.
pub fn messages(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> Messages {
    Box::pin(try_stream! {
        let described = FlightData::from(SchemaAsIpc::new(&schema, &IpcWriteOptions::default()));
        yield Message { header: described.data_header, body: Vec::new() };
        let mut encoder = Encoder::new(&schema).map_err(cannot_encode)?;
        let limit = flight_message_bytes(schema.fields().len());
        for await batch in batches {
            let batch = batch?;
            // An estimate, which spares a large batch of even rows from being encoded twice.
            let mut unsent = pieces_last_first(&batch, batch_bytes(&batch), limit);
            while let Some(piece) = unsent.pop() {
                let message = encoder.encode(&piece).map_err(cannot_encode)?;
                let bytes = message.header.len() + message.body_bytes();
                if bytes <= limit || piece.num_rows() == 1 {
                    yield message;
                } else {
                    unsent.extend(pieces_last_first(&piece, bytes, limit));
                }
            }
        }
    })
}

fn pieces_last_first(batch: &RecordBatch, bytes: usize, limit: usize) -> Vec<RecordBatch> {
    let rows = batch.num_rows();
    let count = match bytes <= limit {
        true => 1,
        false => bytes.div_ceil(limit * 2 / 3),
    };
    let step = rows.div_ceil(count).max(1);
    let starts = (0..rows).step_by(step).rev();
    (starts.map(|start| batch.slice(start, step.min(rows - start)))).collect()
}

/// Only Arrow's encoder of streams leaves a batch's buffers uncopied, so its framing is undone here.
struct Encoder {
    stream: StreamEncoder,
    has_begun: bool,
}

impl Encoder {
    fn new(schema: &Schema) -> Result<Self, ArrowError> {
        Ok(Self {
            stream: StreamEncoder::try_new(schema)?,
            has_begun: false,
        })
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<Message, ArrowError> {
        let buffers = self.stream.encode(batch)?.into_iter();
        let share = |buffer| Bytes::from_owner(ScalarBuffer::<u8>::from(buffer));
        let mut buffers: VecDeque<_> = buffers.map(share).collect();
        if !std::mem::replace(&mut self.has_begun, true) {
            let _schema = take_header(&mut buffers)?;
        }
        Ok(Message {
            header: take_header(&mut buffers)?,
            body: buffers.into(),
        })
    }
}

/// A header follows a marker and its length, of four bytes each.
fn take_header(buffers: &mut VecDeque<Bytes>) -> Result<Bytes, ArrowError> {
    let mut take = |count: usize| {
        let mut taken = Vec::with_capacity(count);
        while taken.len() < count {
            let front = buffers.front_mut()?;
            taken.extend_from_slice(&front.split_to(front.len().min(count - taken.len())));
            buffers.pop_front_if(|front| front.is_empty());
        }
        Some(taken)
    };
    let length = take(8).and_then(|prefix| Some(u32::from_le_bytes(*prefix.last_chunk()?)));
    let header = length.and_then(|length| take(length as usize));
    (header.map(Bytes::from))
        .ok_or_else(|| ArrowError::IpcError("a message is cut short".to_owned()))
}

fn cannot_encode(cause: ArrowError) -> Error {
    Error::internal(format!("cannot encode the result: {cause}"))
}
