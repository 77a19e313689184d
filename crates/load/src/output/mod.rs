//! Rows as a file, a batch at a time.

mod csv;
mod json;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::util::display::FormatOptions;
use grebe_hudi::{is_uuid, uuid_texts};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

pub const AS_TEXT: FormatOptions = FormatOptions::new().with_null("NULL");

/// A row group is kept in memory until it is whole.
const ROW_GROUP_BYTES: usize = 32 << 20;
/// Readers share a file out, and skip parts of it, by row groups.
const ROW_GROUP_ROWS: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputFormat {
    Csv,
    Json,
    Parquet,
}

impl OutputFormat {
    pub fn ending(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Parquet => "parquet",
        }
    }
}

/// Each call gives the file's next bytes.
pub struct RowWriter(Writer);

enum Writer {
    /// With its header, until that is given.
    Csv(Vec<u8>),
    Json,
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

impl RowWriter {
    pub fn new(
        format: OutputFormat,
        schema: SchemaRef,
        has_header: bool,
    ) -> Result<Self, ArrowError> {
        Ok(Self(match format {
            OutputFormat::Csv => Writer::Csv(if has_header {
                csv::header(&schema)
            } else {
                Vec::new()
            }),
            OutputFormat::Json => Writer::Json,
            OutputFormat::Parquet => {
                if let Some(column) = schema
                    .flattened_fields()
                    .iter()
                    .find(|it| matches!(it.data_type(), arrow::datatypes::DataType::Interval(_)))
                {
                    return Err(ArrowError::InvalidArgumentError(format!(
                        "Parquet cannot hold the INTERVAL {}: cast it to STRING",
                        column.name()
                    )));
                }
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
                    .build();
                Writer::Parquet(Box::new(ArrowWriter::try_new(
                    Vec::new(),
                    schema,
                    Some(properties),
                )?))
            }
        }))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        match &mut self.0 {
            Writer::Csv(header) => {
                let mut out = std::mem::take(header);
                csv::write_rows(&mut out, &with_uuid_texts(batch)?).map(|()| out)
            }
            Writer::Json => {
                let mut out = Vec::new();
                json::write_rows(&mut out, &with_uuid_texts(batch)?).map(|()| out)
            }
            Writer::Parquet(writer) => {
                writer.write(batch)?;
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush()?;
                }
                Ok(std::mem::take(writer.inner_mut()))
            }
        }
    }

    pub fn finish(self) -> Result<Vec<u8>, ArrowError> {
        Ok(match self.0 {
            Writer::Csv(header) => header,
            Writer::Json => Vec::new(),
            Writer::Parquet(writer) => writer.into_inner()?,
        })
    }
}

/// Arrow would print a UUID as any other bytes.
pub fn with_uuid_texts(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .map(|(field, values)| {
            let values: ArrayRef = if is_uuid(field) {
                Arc::new(uuid_texts(values.as_fixed_size_binary()))
            } else {
                Arc::clone(values)
            };
            (
                Field::new(field.name(), values.data_type().clone(), true),
                values,
            )
        });
    let (fields, columns): (Vec<_>, Vec<_>) = columns.unzip();
    RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )
}
