//! Log files: what merge-on-read writes instead of a new base file.
//!
//! A log is a run of blocks, each holding rows in Avro or the keys to delete. A block may list the
//! positions in the base file of the rows that it replaces, which Spark trusts without comparing keys.
//!
//! Hudi's Java reader skips a block that it finds damaged. Grebe reads only logs that were committed
//! whole, so here any damage is an error.

mod deletes;
mod frame;
mod rows;
#[cfg(test)]
mod tests;

use arrow::array::{Array, RecordBatch, StringArray};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use grebe_base::{Error, Result};
use roaring::RoaringTreemap;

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
    rows: RowEncoder,
}

impl BlockEncoder {
    pub fn new(table_name: &str, schema: &TableSchema) -> Result<Self> {
        let avro_schema = schema.avro_json(table_name, true);
        let rows = RowEncoder::new(schema.with_meta(), &avro_schema)?;
        Ok(Self { avro_schema, rows })
    }

    /// `rows` has the columns of [`TableSchema::with_meta`].
    pub fn data_block(
        &self,
        instant: InstantTime,
        rows: &RecordBatch,
        positions: Option<Positions>,
    ) -> Result<Bytes> {
        let headers = self.headers(instant, rows.num_rows(), positions)?;
        frame::encode(Kind::Rows, &headers, |out| self.rows.encode(rows, out))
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
    /// Keys to delete whatever the ordering values of their rows.
    Deletes(StringArray),
}

/// Decodes one whole block, of the length that [`block_len`] gives.
pub fn decode_block(block: &Bytes) -> Result<BlockContent> {
    let block = Block::parse(block)?;
    match block.kind {
        Kind::Rows => rows::decode(block.schema()?, block.content).map(BlockContent::Rows),
        Kind::Deletes => deletes::decode(block.content).map(BlockContent::Deletes),
    }
}
