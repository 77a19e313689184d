//! Values and rows as they travel.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use grebe_base::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) mod proto {
    tonic::include_proto!("grebe.internal");
}

use proto::Reply;
use proto::reply::Outcome;

/// Callers bound their batches, but a plan or a single row can be of any size.
pub(crate) const MESSAGE_BYTES: usize = i32::MAX as usize;

pub(crate) fn encode(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).map_err(garbled)
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(garbled)
}

pub(crate) fn encode_rows(batch: &RecordBatch) -> Result<Bytes> {
    let buffer = Vec::with_capacity(grebe_worker::batch_bytes(batch) + 4096);
    let mut writer = StreamWriter::try_new(buffer, batch.schema_ref()).map_err(garbled)?;
    writer.write(batch).map_err(garbled)?;
    writer.into_inner().map(Bytes::from).map_err(garbled)
}

pub(crate) fn decode_rows(stream: &[u8]) -> Result<RecordBatch> {
    // The copy is aligned, and does not keep the connection's larger buffer alive.
    let batch = StreamDecoder::new().decode(&mut Buffer::from(stream));
    (batch.map_err(garbled)?).ok_or_else(|| garbled("it has no rows"))
}

pub(crate) fn encode_keys(keys: StringArray) -> Result<Bytes> {
    encode_rows(&RecordBatch::try_from_iter([("key", Arc::new(keys) as _)]).map_err(garbled)?)
}

pub(crate) fn decode_keys(stream: &[u8]) -> Result<StringArray> {
    let batch = decode_rows(stream)?;
    let keys = batch.columns().first().and_then(|it| it.as_string_opt());
    keys.cloned().ok_or_else(|| garbled("it has no keys"))
}

impl Reply {
    pub(crate) fn of(outcome: Result<Outcome>) -> Self {
        let outcome = outcome.or_else(|failure| encode(&failure).map(Outcome::Failure));
        Self {
            outcome: outcome.ok(),
        }
    }

    pub(crate) fn into_result<T: DeserializeOwned>(self) -> Result<T> {
        match self.outcome {
            Some(Outcome::Result(json)) => decode(&json),
            other => Err(failure_in(other)),
        }
    }

    pub(crate) fn into_rows(self) -> Result<RecordBatch> {
        match self.outcome {
            Some(Outcome::Rows(stream)) => decode_rows(&stream),
            other => Err(failure_in(other)),
        }
    }
}

fn failure_in(outcome: Option<Outcome>) -> Error {
    match outcome {
        Some(Outcome::Failure(json)) => decode(&json).unwrap_or_else(|cause| cause),
        _ => garbled("it does not answer the call"),
    }
}

fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("a message between nodes is malformed: {cause}"))
}
