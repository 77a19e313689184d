//! Log files: what merge-on-read writes instead of a new base file.
//!
//! A log is a run of blocks, each holding rows in Avro or Parquet, or the keys to delete. A block may list the
//! positions in the base file of the rows that it replaces, which Spark trusts without comparing keys.
//!
//! Hudi's Java reader skips a block that it finds damaged. Grebe reads only blocks that were
//! committed whole, so here any damage is an error.

mod delete_values;
mod deletes;
mod directory;
mod frame;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod rows;
#[cfg(test)]
mod tests;

use arrow::array::{Array, RecordBatch, StringArray};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use grebe_base::{Error, Result};
use roaring::RoaringTreemap;

pub use delete_values::DeleteValues;
pub use directory::LogDirectory;
pub use frame::{BLOCK_PREFIX_LEN, block_len};
use frame::{Block, Header, Kind};
use rows::RowEncoder;

use crate::{InstantTime, TableSchema};

/// Where in a base file the rows are that a block's records replace.
#[derive(Clone, Copy, Debug)]
pub struct Positions<'a> {
    pub base_instant: InstantTime,
    /// Ascending, one for each record.
    pub rows: &'a [u32],
}

#[derive(Debug)]
pub struct BlockEncoder {
    avro_schema: String,
    schema: TableSchema,
    rows: RowEncoder,
}

impl BlockEncoder {
    pub fn new(table_name: &str, schema: &TableSchema) -> Result<Self> {
        let avro_schema = schema.avro_json(table_name, true);
        let rows = RowEncoder::new(schema.in_files(), &avro_schema)?;
        Ok(Self {
            avro_schema,
            schema: schema.clone(),
            rows,
        })
    }

    /// `rows` has the columns of [`TableSchema::with_meta`].
    pub fn data_block(
        &self,
        instant: InstantTime,
        rows: &RecordBatch,
        positions: Option<Positions>,
    ) -> Result<Bytes> {
        let headers = self.headers(instant, rows.num_rows(), positions)?;
        let columns = rows.columns().iter().enumerate();
        let columns = columns.map(|(at, values)| self.schema.for_files(at, values));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        frame::encode(Kind::Rows, &headers, |out| self.rows.encode(&columns, out))
    }

    /// Deletes `keys` whatever the ordering values of their rows.
    pub fn delete_block(
        &self,
        instant: InstantTime,
        partition: &str,
        keys: &StringArray,
        positions: Option<Positions>,
    ) -> Result<Bytes> {
        let headers = self.headers(instant, keys.len(), positions)?;
        frame::encode(Kind::Deletes, &headers, |out| {
            deletes::encode(partition, keys, out)
        })
    }

    fn headers(
        &self,
        instant: InstantTime,
        records: usize,
        positions: Option<Positions>,
    ) -> Result<Vec<(Header, String)>> {
        let mut headers = vec![
            frame::checksum_header(),
            (Header::InstantTime, instant.to_string()),
            (Header::Schema, self.avro_schema.clone()),
        ];
        if let Some(Positions { base_instant, rows }) = positions {
            let bitmap = RoaringTreemap::from_sorted_iter(rows.iter().map(|&row| row.into()));
            let bitmap = bitmap.ok().filter(|_| rows.len() == records);
            let bitmap = bitmap.ok_or_else(|| {
                Error::internal("a log block needs one position for each record, ascending")
            })?;
            let mut bytes = Vec::with_capacity(bitmap.serialized_size());
            bitmap.serialize_into(&mut bytes).map_err(Error::internal)?;
            headers.push((Header::Positions, BASE64.encode(bytes)));
            headers.push((Header::PositionsBase, base_instant.to_string()));
        }
        Ok(headers)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum BlockContent {
    /// In the block's own schema, for a [`ColumnMapping`](crate::ColumnMapping).
    Rows(RecordBatch),
    Deletes(StringArray),
}

#[derive(Clone, Debug, PartialEq)]
pub struct DecodedBlock {
    pub content: BlockContent,
    /// `None` if the keys are deleted whatever the ordering values of their rows.
    pub delete_values: Option<DeleteValues>,
    /// The columns that the rows lack keep the values that they had.
    pub is_partial: bool,
    /// The base file's instant, and the row that each record replaces in it.
    positions: Option<(InstantTime, Vec<u32>)>,
}

impl BlockContent {
    pub fn records(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.num_rows(),
            Self::Deletes(keys) => keys.len(),
        }
    }
}

impl DecodedBlock {
    /// What a block that a [`BlockEncoder`] makes of these decodes to.
    pub fn new(content: BlockContent, positions: Option<Positions>) -> Self {
        Self {
            content,
            delete_values: None,
            is_partial: false,
            positions: positions.map(|it| (it.base_instant, it.rows.to_vec())),
        }
    }

    pub fn has_positions(&self) -> bool {
        self.positions.is_some()
    }

    /// For each of its records, the row that it replaces in the base file of `base`, if it says.
    pub fn positions(&self, base: InstantTime) -> Option<&[u32]> {
        let (_, rows) = self.positions.as_ref().filter(|(of, _)| *of == base)?;
        Some(rows)
    }
}

fn decode_positions(encoded: &[u8], records: usize) -> Option<Vec<u32>> {
    let bitmap = RoaringTreemap::deserialize_from(&*BASE64.decode(encoded).ok()?).ok()?;
    let bitmap = Some(bitmap).filter(|it| it.len() == records as u64)?;
    bitmap.iter().map(|row| row.try_into().ok()).collect()
}

/// Decodes one whole block, of the length that [`block_len`] gives.
pub fn decode_block(bytes: &Bytes) -> Result<DecodedBlock> {
    let block = Block::parse(bytes)?;
    let mut delete_values = None;
    let content = match block.kind {
        Kind::Rows => BlockContent::Rows(rows::decode(block.schema()?, block.content)?),
        Kind::Parquet => {
            BlockContent::Rows(rows::decode_parquet(bytes.slice_ref(block.content.0))?)
        }
        Kind::Deletes => {
            let keys;
            (keys, delete_values) = deletes::decode(block.content)?;
            BlockContent::Deletes(keys)
        }
        // What it rolls back is no commit's, and so is never read.
        Kind::Command => BlockContent::Deletes(StringArray::new_null(0)),
    };
    let positions = block.head.header(Header::Positions);
    let positions = positions.and_then(|it| decode_positions(it, content.records()));
    Ok(DecodedBlock {
        content,
        delete_values,
        is_partial: block.head.header(Header::IsPartial) == Some(b"true"),
        positions: block.head.time(Header::PositionsBase).zip(positions),
    })
}
