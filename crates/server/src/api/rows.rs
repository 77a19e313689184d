//! Rows on the wire: a client's IPC streams, which cannot be trusted, and the rows of replies.

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use arrow_flight::FlightData;
use bytes::{Buf, Bytes};
use grebe_base::{Error, Result};
use grebe_proto::v1::{RowFormat, Rows};
use grebe_worker::{batch_bytes, json_rows};
use prost::Message;

use crate::flight::Decoder;
use crate::limits::RESULT_MESSAGE_BYTES;

const CONTINUATION: i32 = -1;

/// Reads one batch at a time, so that only one is ever decompressed.
pub struct IpcStream {
    rest: Bytes,
    decoder: Decoder,
    schema: SchemaRef,
}

impl IpcStream {
    pub fn open(mut bytes: Bytes, limit: usize) -> Result<Self> {
        if bytes.starts_with(b"ARROW1") {
            return Err(malformed("it is in the file format, not the streaming one"));
        }
        let mut decoder = Decoder::new(limit);
        if let Some(message) = next_message(&mut bytes)? {
            decoder.decode(message)?;
        }
        let schema = decoder.schema().cloned();
        Ok(Self {
            rest: bytes,
            schema: schema.ok_or_else(|| malformed("it has no schema"))?,
            decoder,
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(message) = next_message(&mut self.rest)? {
            if let Some(batch) = self.decoder.decode(message)? {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }
}

/// Takes one message off the front. The format lets a stream go without its end mark.
fn next_message(rest: &mut Bytes) -> Result<Option<FlightData>> {
    if rest.is_empty() {
        return Ok(None);
    }
    let mut length = take(rest, 4)?.get_i32_le();
    if length == CONTINUATION {
        length = take(rest, 4)?.get_i32_le();
    }
    if length == 0 {
        return match rest.is_empty() {
            true => Ok(None),
            false => Err(malformed("more follows the end of the stream")),
        };
    }
    let data_header = take(rest, length.into())?;
    let header = arrow::ipc::root_as_message(&data_header);
    let header = header.map_err(|cause| malformed(cause.to_string().trim_end()))?;
    Ok(Some(FlightData {
        data_body: take(rest, header.bodyLength())?,
        data_header,
        ..FlightData::default()
    }))
}

fn take(rest: &mut Bytes, length: i64) -> Result<Bytes> {
    match usize::try_from(length) {
        Ok(length) if length <= rest.len() => Ok(rest.split_to(length)),
        _ => Err(malformed("a message reaches past the end of the bytes")),
    }
}

fn malformed(cause: &str) -> Error {
    Error::invalid(format!("malformed Arrow IPC: {cause}"))
}

pub fn row_format(number: i32) -> Result<RowFormat> {
    RowFormat::try_from(number).map_err(|_| Error::invalid(format!("no row format {number}")))
}

/// The batch as one or more pieces that each fit in a message, with their numbers of rows.
pub fn pieces(batch: &RecordBatch, format: RowFormat) -> Result<Vec<(usize, Rows)>> {
    let count = batch.num_rows();
    // The estimate spares a large batch from being encoded at each level of halving.
    if count <= 1 || batch_bytes(batch) <= 4 * RESULT_MESSAGE_BYTES {
        let rows = encode(batch, format)?;
        if count <= 1 || rows.encoded_len() <= RESULT_MESSAGE_BYTES {
            return Ok(vec![(count, rows)]);
        }
    }
    let mut both = pieces(&batch.slice(0, count / 2), format)?;
    both.extend(pieces(&batch.slice(count / 2, count - count / 2), format)?);
    Ok(both)
}

pub fn encode(batch: &RecordBatch, format: RowFormat) -> Result<Rows> {
    let mut rows = Rows::default();
    if format == RowFormat::Json {
        let objects = json_rows(batch.clone()).map_err(|cause| {
            Error::invalid(format!(
                "the rows cannot be JSON, so ask for Arrow: {cause}"
            ))
        })?;
        rows.json = objects.iter().flatten().map(str::to_owned).collect();
    } else {
        rows.arrow_ipc = ipc_stream(batch.schema_ref(), Some(batch))?;
    }
    Ok(rows)
}

pub fn schema_stream(schema: &Schema) -> Result<Bytes> {
    ipc_stream(schema, None)
}

fn ipc_stream(schema: &Schema, batch: Option<&RecordBatch>) -> Result<Bytes> {
    let write = || -> Result<_, ArrowError> {
        let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
        batch.map(|batch| writer.write(batch)).transpose()?;
        writer.into_inner()
    };
    let failed = |cause| Error::internal(format!("cannot encode the result: {cause}"));
    write().map(Bytes::from).map_err(failed)
}
