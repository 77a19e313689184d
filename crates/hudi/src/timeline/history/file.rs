//! A history file: one Parquet row for each instant.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_guard::parquet::{decode_footer, open_with, read_metadata};
use grebe_guard::without_panic;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::base_file::verify_whole;
use crate::{Action, Instant, InstantTime, PageChecksums, State};

/// Few, because the metadata of one commit can take megabytes.
const BATCH_ROWS: usize = 64;
const ROW_VERSION: i32 = 1;

static COLUMNS: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("instantTime", DataType::Utf8, true),
        Field::new("completionTime", DataType::Utf8, true),
        Field::new("action", DataType::Utf8, true),
        Field::new("metadata", DataType::Binary, true),
        Field::new("plan", DataType::Binary, true),
        Field::new("version", DataType::Int32, false),
    ]))
});

pub(super) struct Entry {
    pub instant: Instant,
    /// The content of the completed file.
    pub metadata: Bytes,
    /// The content of a table service's requested file.
    pub plan: Option<Bytes>,
}

pub(super) struct FileWriter(ArrowWriter<Vec<u8>>);

impl FileWriter {
    pub fn new() -> Result<Self> {
        let avro_schema = include_str!("../avro/archived_instant.avsc").to_owned();
        let footer = KeyValue::new("parquet.avro.schema".to_owned(), avro_schema);
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_key_value_metadata(Some(vec![footer]));
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), COLUMNS.clone(), options);
        writer.map(Self).map_err(Error::internal)
    }

    pub fn add(mut self, entries: &[Entry]) -> Result<Self> {
        let texts = |text: fn(&Instant) -> Option<String>| -> ArrayRef {
            Arc::new(StringArray::from_iter(
                entries.iter().map(|it| text(&it.instant)),
            ))
        };
        let columns = vec![
            texts(|it| Some(it.requested.to_string())),
            texts(|it| match it.state {
                State::Completed(time) => Some(time.to_string()),
                State::Requested | State::Inflight => None,
            }),
            texts(|it| Some(it.action.completes_as().to_string())),
            Arc::new(BinaryArray::from_iter_values(
                entries.iter().map(|it| &it.metadata),
            )),
            Arc::new(BinaryArray::from_iter(
                entries.iter().map(|it| it.plan.as_ref()),
            )),
            Arc::new(Int32Array::from_value(ROW_VERSION, entries.len())),
        ];
        let rows = RecordBatch::try_new(COLUMNS.clone(), columns).map_err(Error::internal)?;
        self.0.write(&rows).map_err(Error::internal)?;
        Ok(self)
    }

    pub fn copy(mut self, mut older: FileReader) -> Result<Self> {
        while let Some(entries) = older.next_entries()? {
            self = self.add(&entries)?;
        }
        Ok(self)
    }

    pub fn finish(self) -> Result<Bytes> {
        let file = self.0.into_inner().map_err(Error::internal)?;
        // It is always read whole, so one checksum does for its pages too.
        PageChecksums::default().seal(file).map(Bytes::from)
    }
}

pub(super) struct FileReader {
    path: String,
    batches: ParquetRecordBatchReader,
}

impl FileReader {
    /// `path` is for error messages.
    pub fn new(path: String, content: Bytes) -> Result<Self> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let batches = verify_whole(&content)
            .and_then(|()| read_metadata(&content, options, decode_footer))
            .and_then(|metadata| open_with(content, metadata, BATCH_ROWS))
            .and_then(|builder| without_panic(|| builder.build()));
        let batches = batches.map_err(|cause| damaged(&path, cause))?;
        Ok(Self { path, batches })
    }

    pub fn next_entries(&mut self) -> Result<Option<Vec<Entry>>> {
        let rows = without_panic(|| self.batches.next().transpose());
        let Some(rows) = rows.map_err(|cause| damaged(&self.path, cause))? else {
            return Ok(None);
        };
        let entries = (0..rows.num_rows()).map(|row| entry_at(&rows, row));
        match entries.collect() {
            None => Err(damaged(&self.path, "a row is not an archived instant")),
            entries => Ok(entries),
        }
    }
}

fn entry_at(rows: &RecordBatch, row: usize) -> Option<Entry> {
    let column = |name| rows.column_by_name(name).filter(|it| it.is_valid(row));
    let text = |name| Some(column(name)?.as_string_opt::<i32>()?.value(row));
    let bytes = |name| {
        let value = column(name)?.as_binary_opt::<i32>()?.value(row);
        Some(Bytes::copy_from_slice(value))
    };
    let time = |name| InstantTime::parse_stored(text(name)?);
    let requested = time("instantTime")?;
    Some(Entry {
        instant: Instant {
            requested,
            action: Action::from_word(text("action")?)?,
            // One that was archived in version 6 may have none.
            state: State::Completed(time("completionTime").unwrap_or(requested)),
        },
        metadata: bytes("metadata").unwrap_or_default(),
        plan: bytes("plan"),
    })
}

fn damaged(path: &str, cause: impl Display) -> Error {
    Error::data_loss(format!("{path} is damaged: {cause}"))
}
