//! The content of a data block: a count, then each row as its length and a bare Avro datum; or
//! else a whole Parquet file.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow_avro::reader::ReaderBuilder;
use arrow_avro::schema::{
    AvroSchema, Fingerprint, FingerprintAlgorithm, SCHEMA_METADATA_KEY, SchemaStore,
};
use arrow_avro::writer::format::AvroBinaryFormat;
use arrow_avro::writer::{Encoder, WriterBuilder};
use bytes::{BufMut, Bytes};
use grebe_base::{Error, ErrorKind, Result};
use grebe_guard::{caught, memory, without_panic};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ArrowReaderOptions;

use super::frame::{Input, damaged, unsupported};
use crate::schema::check_extent;

/// arrow-avro decodes only datums that are prefixed with a schema id, so each is announced by this.
const SCHEMA_ID: u32 = 1;
const DATUM_PREFIX: [u8; 5] = [0, 0, 0, 0, SCHEMA_ID as u8];

pub(super) struct RowEncoder {
    /// With the Avro JSON in its metadata, from which arrow-avro takes union order and decimal sizes.
    schema: SchemaRef,
    /// Making one parses the schema, which would take longer than encoding a small block.
    idle: Mutex<Vec<Encoder>>,
}

impl RowEncoder {
    pub fn new(columns: &Schema, avro_schema: &str) -> Result<Self> {
        let metadata = HashMap::from([(SCHEMA_METADATA_KEY.to_owned(), avro_schema.to_owned())]);
        let schema = Arc::new(columns.clone().with_metadata(metadata));
        let idle = Mutex::new(vec![new_encoder(&schema)?]);
        Ok(Self { schema, idle })
    }

    pub fn encode(&self, columns: &[ArrayRef], out: &mut Vec<u8>) -> Result<()> {
        // The encoder checks neither types nor nulls against the schema. This does.
        let rows = RecordBatch::try_new(self.schema.clone(), columns.to_vec());
        let rows = rows.map_err(Error::internal)?;
        let idle = self.idle.lock().pop();
        let mut encoder = idle.map_or_else(|| new_encoder(&self.schema), Ok)?;
        out.put_u32(rows.num_rows() as u32);
        let mut largest = 0;
        for start in (0..rows.num_rows()).step_by(ROWS_AT_ONCE) {
            let rows_left = rows.num_rows() - start;
            let some = rows.slice(start, rows_left.min(ROWS_AT_ONCE));
            encoder.encode(&some).map_err(Error::internal)?;
            let datums = encoder.flush();
            let bytes = datums.bytes().len() + 4 * datums.len();
            if out.capacity() - out.len() < bytes {
                out.reserve(bytes + (bytes * rows_left / some.num_rows()).min(MAX_GUESS_BYTES));
            }
            for ends in datums.offsets().windows(2) {
                let datum = &datums.bytes()[ends[0]..ends[1]];
                out.put_u32(datum.len() as u32);
                out.put_slice(datum);
            }
            largest = largest.max(bytes);
        }
        // An encoder keeps the buffer that it grew.
        if largest <= MAX_IDLE_BYTES {
            self.idle.lock().push(encoder);
        }
        Ok(())
    }
}

/// So few that the encoder's buffer is reused, and stays in the processor's cache.
const ROWS_AT_ONCE: usize = 128;
const MAX_GUESS_BYTES: usize = 8 << 20;
const MAX_IDLE_BYTES: usize = 256 << 10;

impl std::fmt::Debug for RowEncoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowEncoder").finish_non_exhaustive()
    }
}

fn new_encoder(schema: &Schema) -> Result<Encoder> {
    let builder = WriterBuilder::new(schema.clone());
    let encoder = builder.build_encoder::<AvroBinaryFormat>();
    encoder.map_err(Error::internal)
}

pub(super) fn decode(avro_schema: &str, content: Input) -> Result<RecordBatch> {
    let json = serde_json::from_str(avro_schema).map_err(damaged)?;
    check_extent(&json).map_err(|error| match error.kind() {
        ErrorKind::DataLoss => damaged(error),
        _ => error.context("a log block"),
    })?;
    let rows = caught(|| decode_datums(avro_schema, content));
    rows.unwrap_or_else(|| Err(damaged("its rows cannot be decoded")))
}

fn decode_datums(avro_schema: &str, mut content: Input) -> Result<RecordBatch> {
    let count = content.u32()? as usize;
    if count > content.0.len() / 4 {
        return Err(damaged(format_args!("it claims {count} rows")));
    }
    let mut schemas = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    let id = Fingerprint::Id(SCHEMA_ID);
    let schema = AvroSchema::new(avro_schema.to_owned());
    schemas.set(id, schema).map_err(damaged)?;
    let mut decoder = ReaderBuilder::new()
        .with_writer_schema_store(schemas)
        .with_active_fingerprint(id)
        .with_batch_size(count + 1)
        .build_decoder()
        .map_err(damaged)?;
    let schema = decoder.schema();
    for field in (schema.fields().iter()).filter(|it| !it.data_type().is_null()) {
        check_type(field.data_type())?;
    }
    for row in 1..=count {
        let datum = content.sized()?;
        decoder.decode(&DATUM_PREFIX).map_err(damaged)?;
        let used = decoder.decode(datum).map_err(damaged)?;
        if used != datum.len() || decoder.batch_size() - decoder.capacity() != row {
            return Err(damaged(format_args!("row {row} does not fit its length")));
        }
    }
    content.finish()?;
    let rows = decoder.flush().map_err(damaged)?;
    Ok(rows.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}

pub(super) fn decode_parquet(file: Bytes) -> Result<RecordBatch> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder =
        grebe_guard::parquet::open(file, options).map_err(|error| match error.kind() {
            ErrorKind::ResourceExhausted => error.context("a log block"),
            _ => damaged(error),
        })?;
    let schema = Arc::clone(builder.schema());
    let mut unread = builder.metadata().file_metadata().num_rows();
    let mut reader = without_panic(|| builder.build()).map_err(damaged)?;
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while unread >= 0
        && let Some(batch) = without_panic(|| reader.next().transpose()).map_err(damaged)?
    {
        unread -= batch.num_rows() as i64;
        bytes += batch.get_array_memory_size();
        memory::check("a log block", bytes as u64)?;
        batches.push(batch);
    }
    if unread != 0 {
        return Err(damaged("it does not hold as many rows as its footer says"));
    }
    without_panic(|| concat_batches(&schema, &batches)).map_err(damaged)
}

/// Admits the types that tables have. Of others, a few bytes could decode to any amount of memory.
fn check_type(data_type: &DataType) -> Result<()> {
    match data_type {
        DataType::List(child) | DataType::Map(child, _) => check_type(child.data_type()),
        DataType::Struct(fields) if !fields.is_empty() => {
            fields.iter().try_for_each(|it| check_type(it.data_type()))
        }
        DataType::Boolean | DataType::Utf8 | DataType::Binary => Ok(()),
        // An enum.
        DataType::Dictionary(..) | DataType::FixedSizeBinary(1..=1024) => Ok(()),
        other if other.is_primitive() => Ok(()),
        other => Err(unsupported(format_args!("values of the type {other}"))),
    }
}
