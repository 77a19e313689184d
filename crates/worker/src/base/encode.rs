//! Encoding the columns of a row group, each in the way that suits its values.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use arrow::datatypes::{DataType, Field};
use grebe_base::Result;
use grebe_hudi::TableSchema;
use grebe_tasks::{KEY_COLUMN, SEQUENCE_COLUMN};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type};

use super::chunk::Chunk;
use super::constant::constant_chunk;
use super::values::{are_mostly_distinct, only_value};
use crate::batches::OrInternal;

/// Small pages and dictionaries keep down what a lookup of one row must decompress.
pub(super) const PAGE_ROWS: usize = 4096;
const PAGE_BYTES: usize = 32 << 10;
const DICTIONARY_BYTES: usize = 32 << 10;

/// Wider decimals are mostly leading zeros, which are worth compressing.
const NARROW_DECIMAL_BYTES: i32 = 8;

/// Encodes row groups, on any thread.
pub(super) struct Encoder {
    pub schema: TableSchema,
    pub leaves: SchemaDescriptor,
}

impl Encoder {
    /// `column` gives the pieces of each top-level column, or `None` to have `copy` give each of
    /// its leaves.
    pub fn row_group(
        &self,
        mut column: impl FnMut(usize) -> Result<Option<Vec<ArrayRef>>>,
        copy: impl Fn(usize) -> Option<Chunk>,
    ) -> Result<Vec<Chunk>> {
        let mut leaves = (0..self.leaves.num_columns()).peekable();
        let mut chunks = Vec::new();
        for root in 0..self.schema.in_files().fields().len() {
            let in_root = |leaf: &usize| self.leaves.get_column_root_idx(*leaf) == root;
            let leaves: Vec<_> = std::iter::from_fn(|| leaves.next_if(in_root)).collect();
            match column(root)? {
                Some(pieces) => {
                    let pieces = pieces.iter().map(|it| self.schema.for_files(root, it));
                    let pieces = pieces.collect::<Result<Vec<_>>>()?;
                    chunks.extend(self.column(root, &leaves, &pieces).or_internal()?);
                }
                None => chunks.extend(leaves.into_iter().filter_map(&copy)),
            }
        }
        Ok(chunks)
    }

    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<Chunk>> {
        let pieces = |root| batches.iter().map(|it| it.column(root).clone()).collect();
        self.row_group(|root| Ok(Some(pieces(root))), |_| None)
    }

    fn column(
        &self,
        root: usize,
        leaves: &[usize],
        pieces: &[ArrayRef],
    ) -> Result<Vec<Chunk>, ParquetError> {
        let rows: usize = pieces.iter().map(|piece| piece.len()).sum();
        if let (Some(value), [leaf], Ok(rows)) = (only_value(pieces), leaves, rows.try_into())
            && let Some(chunk) = constant_chunk(&self.leaves.column(*leaf), value, rows)?
        {
            return Ok(vec![chunk]);
        }

        // Properties belong to a whole file, so the writers come from one of this column alone.
        let stored = Arc::clone(&self.leaves.root_schema().get_fields()[root]);
        let mut properties = properties_for(&stored, pieces);
        if [SEQUENCE_COLUMN, KEY_COLUMN].contains(&root) {
            properties = properties.set_statistics_enabled(EnabledStatistics::None);
        }
        let alone = Type::group_type_builder(self.leaves.name()).with_fields(vec![stored]);
        let file = SerializedFileWriter::new(
            std::io::sink(),
            alone.build()?.into(),
            properties.build().into(),
        )?;
        let field = &self.schema.in_files().fields()[root];
        let factory = ArrowRowGroupWriterFactory::new(&file, Schema::new([field.clone()]).into());
        let mut writers = factory.create_column_writers(0)?;
        for piece in pieces {
            for (writer, leaf) in writers.iter_mut().zip(compute_leaves(field, piece)?) {
                writer.write(&leaf)?;
            }
        }
        let closed = writers.into_iter().map(|writer| writer.close());
        closed.map(|chunk| chunk.map(Chunk::Encoded)).collect()
    }
}

fn general_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
}

/// Snappy is at its slowest on numbers, so they are packed in other ways.
fn properties_for(stored: &Type, pieces: &[ArrayRef]) -> WriterPropertiesBuilder {
    let Type::PrimitiveType {
        physical_type,
        type_length,
        ..
    } = stored
    else {
        return general_properties();
    };
    let repeats = !are_mostly_distinct(pieces);
    let properties = general_properties().set_dictionary_enabled(repeats);
    let packed = |properties: WriterPropertiesBuilder, encoding| {
        (properties.set_compression(Compression::UNCOMPRESSED)).set_encoding(encoding)
    };
    match physical_type {
        Physical::INT32 | Physical::INT64 => packed(properties, Encoding::DELTA_BINARY_PACKED),
        // Only pages of the second version can have a dictionary of these.
        Physical::FIXED_LEN_BYTE_ARRAY if repeats => {
            packed(properties, Encoding::PLAIN).set_writer_version(WriterVersion::PARQUET_2_0)
        }
        Physical::FIXED_LEN_BYTE_ARRAY if *type_length <= NARROW_DECIMAL_BYTES => {
            packed(properties, Encoding::PLAIN)
        }
        _ => properties,
    }
}

/// About what a row like those of `sample` takes in a base file.
pub(crate) fn encoded_row_bytes(sample: &RecordBatch) -> Result<u64> {
    /// The sequence number, compressed, and the row's share of the bloom filter.
    const META_BYTES: u64 = 8;
    let properties = Some(general_properties().build());
    // The library cannot write these, which few tables have.
    let has_intervals = |it: &Field| matches!(it.data_type(), DataType::Interval(_));
    if sample
        .schema_ref()
        .flattened_fields()
        .into_iter()
        .any(has_intervals)
    {
        return Ok(META_BYTES + (sample.get_array_memory_size() / sample.num_rows().max(1)) as u64);
    }
    let mut writer = ArrowWriter::try_new(Vec::new(), sample.schema(), properties).or_internal()?;
    writer.write(sample).or_internal()?;
    writer.flush().or_internal()?;
    Ok(META_BYTES + (writer.bytes_written() / sample.num_rows().max(1)) as u64)
}
