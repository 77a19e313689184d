//! Assembling a Parquet file from column chunks, which are encoded elsewhere or copied.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use bytes::{Buf, Bytes};
use grebe_base::Result;
use grebe_hudi::{KeyFilter, META_COLUMNS, parquet_schema, schema_footer};
use grebe_storage::Upload;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, SchemaDescriptor};

use crate::batches::OrInternal;
use crate::table::TableInfo;

/// Small row groups let a rewrite copy most of a file, and bound what is decoded at once.
pub(super) const ROW_GROUP_ROWS: usize = 32_768;
pub(super) const ROW_GROUP_BYTES: usize = 10 << 20;

/// Small pages and dictionaries keep down what a lookup of one row must decompress.
const PAGE_ROWS: usize = 4096;
const DICTIONARY_BYTES: usize = 32 << 10;

fn writer_properties() -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES);
    let [_, sequence_number, record_key, partition, file_name] = META_COLUMNS;
    for distinct in [sequence_number, record_key] {
        properties = properties.set_column_dictionary_enabled(ColumnPath::from(distinct), false);
    }
    for unfiltered in [sequence_number, partition, file_name] {
        let column = ColumnPath::from(unfiltered);
        properties = properties.set_column_statistics_enabled(column, EnabledStatistics::None);
    }
    properties.build()
}

pub(super) enum Chunk {
    Encoded(ArrowColumnChunk),
    Copied(StoredChunk, ColumnCloseResult),
}

impl Chunk {
    pub fn copied(footer: &ParquetMetaData, row_group: usize, leaf: usize, bytes: Bytes) -> Self {
        let metadata = footer.row_group(row_group).column(leaf).clone();
        let column_index = (footer.column_index()).and_then(|all| all.get(row_group)?.get(leaf));
        let offset_index = (footer.offset_index()).and_then(|all| all.get(row_group)?.get(leaf));
        let stored = StoredChunk {
            start: metadata.byte_range().0,
            bytes,
        };
        let description = ColumnCloseResult {
            bytes_written: stored.bytes.len() as u64,
            rows_written: footer.row_group(row_group).num_rows() as u64,
            metadata,
            bloom_filter: None,
            column_index: (column_index.cloned())
                .filter(|index| !matches!(index, ColumnIndexMetaData::NONE)),
            offset_index: offset_index.cloned(),
        };
        Self::Copied(stored, description)
    }
}

/// One column chunk, addressed as in the file that it came from.
pub(super) struct StoredChunk {
    start: u64,
    bytes: Bytes,
}

impl Length for StoredChunk {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for StoredChunk {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let rest = self.len().saturating_sub(start) as usize;
        Ok(self.get_bytes(start, rest)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let outside = || ParquetError::EOF("a read outside the column chunk".to_owned());
        let offset = start.checked_sub(self.start).ok_or_else(outside)?;
        self.bytes.get_bytes(offset, length)
    }
}

/// Encodes row groups, on any thread.
pub(super) struct Encoder {
    pub schema: SchemaRef,
    pub leaves: SchemaDescriptor,
    factory: ArrowRowGroupWriterFactory,
}

impl Encoder {
    /// `column` gives the pieces of each top-level column, or `None` to have `copy` give each of
    /// its leaves.
    pub fn row_group(
        &self,
        mut column: impl FnMut(usize) -> Result<Option<Vec<ArrayRef>>>,
        copy: impl Fn(usize) -> Option<Chunk>,
    ) -> Result<Vec<Chunk>> {
        let writers = self.factory.create_column_writers(0).or_internal()?;
        let mut writers = writers.into_iter().enumerate().peekable();
        let mut chunks = Vec::new();
        for (root, field) in self.schema.fields().iter().enumerate() {
            let in_root = |(leaf, _): &(usize, _)| self.leaves.get_column_root_idx(*leaf) == root;
            let mut writers: Vec<_> = std::iter::from_fn(|| writers.next_if(in_root)).collect();
            let Some(pieces) = column(root)? else {
                chunks.extend(writers.iter().filter_map(|(leaf, _)| copy(*leaf)));
                continue;
            };
            for piece in pieces {
                let leaves = compute_leaves(field, &piece).or_internal()?;
                for ((_, writer), leaf) in writers.iter_mut().zip(&leaves) {
                    writer.write(leaf).or_internal()?;
                }
            }
            for (_, writer) in writers {
                chunks.push(Chunk::Encoded(writer.close().or_internal()?));
            }
        }
        Ok(chunks)
    }

    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<Chunk>> {
        let pieces = |root| batches.iter().map(|it| it.column(root).clone()).collect();
        self.row_group(|root| Ok(Some(pieces(root))), |_| None)
    }
}

pub(super) struct BaseWriter {
    file: SerializedFileWriter<Vec<u8>>,
    upload: Box<dyn Upload>,
    pub rows: u64,
}

impl BaseWriter {
    pub fn new(table: &TableInfo, upload: Box<dyn Upload>) -> Result<(Self, Encoder)> {
        let schema = Arc::clone(table.schema.with_meta());
        let leaves = parquet_schema(&table.schema)?;
        let options = ArrowWriterOptions::new()
            .with_properties(writer_properties())
            .with_parquet_schema(leaves.clone())
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options);
        let (mut file, factory) = (writer.or_internal()?.into_serialized_writer()).or_internal()?;
        for entry in schema_footer(&table.config.name, &table.schema) {
            file.append_key_value_metadata(entry);
        }
        let encoder = Encoder {
            schema,
            leaves,
            factory,
        };
        let rows = 0;
        Ok((Self { file, upload, rows }, encoder))
    }

    pub async fn append(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        self.rows += append_row_group(&mut self.file, chunks).or_internal()?;
        let encoded = std::mem::take(self.file.inner_mut());
        self.upload.write(encoded.into()).await
    }

    /// Gives the file's size, once it is durable.
    pub async fn finish(mut self, keys: &KeyFilter) -> Result<u64> {
        for entry in keys.to_footer() {
            self.file.append_key_value_metadata(entry);
        }
        let rest = self.file.into_inner().or_internal()?;
        self.upload.write(rest.into()).await?;
        self.upload.finish().await
    }
}

fn append_row_group(
    file: &mut SerializedFileWriter<Vec<u8>>,
    chunks: Vec<Chunk>,
) -> Result<u64, ParquetError> {
    let mut row_group = file.next_row_group()?;
    for chunk in chunks {
        match chunk {
            Chunk::Encoded(chunk) => chunk.append_to_row_group(&mut row_group)?,
            Chunk::Copied(bytes, description) => row_group.append_column(&bytes, description)?,
        }
    }
    Ok(row_group.close()?.num_rows() as u64)
}

/// What a row like those of `sample` takes in a base file.
pub(crate) fn encoded_row_bytes(sample: &RecordBatch) -> Result<u64> {
    /// The sequence number, compressed, and the row's share of the bloom filter.
    const META_BYTES: u64 = 8;
    let properties = Some(writer_properties());
    let mut writer = ArrowWriter::try_new(Vec::new(), sample.schema(), properties).or_internal()?;
    writer.write(sample).or_internal()?;
    writer.flush().or_internal()?;
    Ok(META_BYTES + (writer.bytes_written() / sample.num_rows().max(1)) as u64)
}
