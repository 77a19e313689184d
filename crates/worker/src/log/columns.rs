//! The columns of a data block that a scan asks for.
//!
//! A block is cached whole as it is written or merged. Once it has had to give way, a scan keeps
//! only the columns that it reads, so that far more logs fit.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use grebe_base::{Error, Result};
use grebe_hudi::{BlockContent, ColumnMapping, FileSlice, StoredRows, file_path};
use grebe_tasks::TableInfo;

use super::LogBlock;
use crate::batches::OrInternal;
use crate::cache::{Item, Key};
use crate::index::BlockRows;
use crate::worker::Worker;

/// The columns of a block that a mapping reads.
pub(crate) struct StoredLogRows {
    pub rows: RecordBatch,
    pub mapping: ColumnMapping,
    pub is_partial: bool,
}

struct SomeColumns {
    /// Of all the block's columns.
    schema: SchemaRef,
    /// Where among those the ones of `rows` are, ascending.
    positions: Vec<usize>,
    rows: RecordBatch,
    is_partial: bool,
}

impl SomeColumns {
    fn all_of(read: &LogBlock, block: &BlockRows) -> Result<Self> {
        match &read.decoded.content {
            BlockContent::Rows(rows) if rows.num_rows() == block.rows.len() => Ok(Self {
                schema: rows.schema(),
                positions: (0..rows.num_columns()).collect(),
                rows: rows.clone(),
                is_partial: read.decoded.is_partial,
            }),
            _ => Err(Error::data_loss("it changed after it was read")),
        }
    }

    /// `None` if one of them is not here.
    fn only(&self, positions: &[usize]) -> Option<RecordBatch> {
        let found = positions
            .iter()
            .map(|it| self.positions.binary_search(it).ok());
        self.rows.project(&found.collect::<Option<Vec<_>>>()?).ok()
    }
}

impl Worker {
    pub(crate) async fn stored_log_rows(
        &self,
        table: &TableInfo,
        slice: &FileSlice,
        block: &BlockRows,
        columns: &[usize],
    ) -> Result<StoredLogRows> {
        let damaged = |cause| block.damaged(table, slice, cause);
        let pick = |from: &SomeColumns| -> Result<Option<StoredLogRows>> {
            let origin = StoredRows {
                schema: &from.schema,
                partition: &slice.partition,
                instant: block.log.instant,
            };
            let mapping = table.mapping(origin, columns).map_err(damaged)?;
            Ok(from.only(mapping.file_columns()).map(|rows| StoredLogRows {
                rows,
                mapping,
                is_partial: from.is_partial,
            }))
        };
        let lacks_a_column = || Error::internal("a log block lacks one of its own columns");
        let (path, offset) = (file_path(&slice.partition, &block.log.name), block.offset);
        let cache = &self.memory.cache;
        if let Some(whole) = cache.get::<LogBlock>(&LogBlock::cache_key(table, &path, offset)) {
            let whole = SomeColumns::all_of(&whole, block).map_err(damaged)?;
            return pick(&whole)?.ok_or_else(lacks_a_column);
        }
        let key = Key::new(table.id, &path, Item::LogColumns { offset });
        let kept = cache.get::<SomeColumns>(&key);
        if let Some(picked) = kept.as_deref().map(pick).transpose()?.flatten() {
            return Ok(picked);
        }

        cache.count_miss();
        let read = self
            .read_log_block(table, &path, block.log.size, offset)
            .await?;
        let mut some = SomeColumns::all_of(&read, block).map_err(damaged)?;
        let picked = pick(&some)?.ok_or_else(lacks_a_column)?;
        let is_kept = |at: &usize| kept.as_ref().is_some_and(|it| it.positions.contains(at));
        (some.positions).retain(|at| picked.mapping.file_columns().contains(at) || is_kept(at));
        some.rows = some.rows.project(&some.positions).or_internal()?;
        let bytes = some
            .rows
            .columns()
            .iter()
            .map(|it| it.get_array_memory_size());
        let bytes = bytes.sum::<usize>() + some.schema.fields().size();
        self.memory.remember(key, Arc::new(some), bytes);
        Ok(picked)
    }
}
