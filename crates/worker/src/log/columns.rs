//! The columns of a data block that a scan asks for.
//!
//! A block is cached whole as it is written or merged. Once it has had to give way, a scan keeps
//! only the columns that it reads, so that far more logs fit.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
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

fn rows_of<'a>(read: &'a LogBlock, block: &BlockRows) -> Result<&'a RecordBatch> {
    match &read.decoded.content {
        BlockContent::Rows(rows) if rows.num_rows() == block.rows.len() => Ok(rows),
        _ => Err(Error::data_loss("it changed after it was read")),
    }
}

impl SomeColumns {
    /// `None` if one of them is not here.
    fn only(&self, positions: &[usize]) -> Option<RecordBatch> {
        let found = positions
            .iter()
            .map(|it| self.positions.binary_search(it).ok());
        self.rows.project(&found.collect::<Option<Vec<_>>>()?).ok()
    }
}

impl Worker {
    pub(crate) fn has_whole_block(
        &self,
        table: &TableInfo,
        slice: &FileSlice,
        block: &BlockRows,
    ) -> bool {
        let path = file_path(&slice.partition, &block.log.name);
        let key = LogBlock::cache_key(table, &path, block.offset);
        self.memory.cache.has(&key)
    }

    pub(crate) async fn stored_log_rows(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        block: &BlockRows,
        columns: &[usize],
    ) -> Result<StoredLogRows> {
        let damaged = |cause| block.damaged(table, slice, cause);
        let mapping_from = |schema: &Schema| {
            let origin = StoredRows {
                schema,
                partition: &slice.partition,
                instant: block.log.instant,
            };
            table.mapping(origin, columns).map_err(damaged)
        };
        let pick = |whole: &LogBlock| {
            let rows = rows_of(whole, block).map_err(damaged)?;
            let mapping = mapping_from(rows.schema_ref())?;
            Ok(StoredLogRows {
                rows: rows.project(mapping.file_columns()).or_internal()?,
                mapping,
                is_partial: whole.decoded.is_partial,
            })
        };
        let (path, offset) = (file_path(&slice.partition, &block.log.name), block.offset);
        let cache = &self.memory.cache;
        if let Some(whole) = cache.get::<LogBlock>(&LogBlock::cache_key(table, &path, offset)) {
            return pick(&whole);
        }
        let key = Key::new(table.id, &*path, Item::LogColumns { offset });
        let kept = cache.get::<SomeColumns>(&key);
        if let Some(kept) = &kept
            && let mapping = mapping_from(&kept.schema)?
            && let Some(rows) = kept.only(mapping.file_columns())
        {
            let is_partial = kept.is_partial;
            return Ok(StoredLogRows {
                rows,
                mapping,
                is_partial,
            });
        }

        cache.count_miss();
        let read = self
            .read_log_block(table, &path, block.log.size, offset)
            .await?;
        let (picked, all) = (pick(&read)?, rows_of(&read, block)?);
        let earlier = kept.as_ref().map_or(&[][..], |it| &it.positions);
        let mut positions = [picked.mapping.file_columns(), earlier].concat();
        positions.sort_unstable();
        positions.dedup();
        let some = SomeColumns {
            schema: all.schema(),
            rows: all.project(&positions).or_internal()?,
            positions,
            is_partial: picked.is_partial,
        };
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
