//! The rows of a slice that lie in its logs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use async_stream::try_stream;
use futures::StreamExt;
use grebe_base::Result;
use grebe_hudi::FileSlice;
use grebe_tasks::{Batches, TableInfo};

use super::{OpenSlice, ScanRequest};
use crate::base::BATCH_ROWS;
use crate::batches::{bundle, concat, take_rows};
use crate::index::{BlockRows, MergedView};
use crate::worker::Worker;

const BATCH_BYTES: usize = 4 << 20;

impl Worker {
    pub(super) fn scan_logs(
        self: &Arc<Self>,
        request: Arc<ScanRequest>,
        open: Arc<OpenSlice>,
    ) -> Batches {
        let worker = Arc::clone(self);
        let blocks = try_stream! {
            let earliest = request.commit_times.as_ref().and_then(|it| it.first());
            let narrowed = open.only.as_ref().map(|only| only & &*open.view.toggled);
            let visible = narrowed.as_ref().unwrap_or(&open.view.toggled);
            for block in &open.view.blocks[open.part.of(open.view.blocks.len())] {
                if earliest.is_some_and(|time| block.log.instant < *time) {
                    continue;
                }
                let numbers = visible.range(block.rows.clone()).collect();
                if let Some(rows) = worker.passing_rows(&request, &open, block, numbers).await? {
                    request.counters.log_rows.fetch_add(rows.num_rows() as u64, Relaxed);
                    yield rows;
                }
            }
        };
        let bundles = bundle(blocks, BATCH_ROWS, BATCH_BYTES);
        bundles.map(|small| concat(&small?)).boxed()
    }

    async fn passing_rows(
        &self,
        request: &ScanRequest,
        OpenSlice { slice, view, .. }: &OpenSlice,
        block: &BlockRows,
        mut numbers: Vec<u32>,
    ) -> Result<Option<RecordBatch>> {
        let table = &request.table;
        if let Some(filter) = request.rows.as_ref().filter(|_| !numbers.is_empty()) {
            if !self.has_whole_block(table, slice, block) {
                // The block is then decoded once for both steps.
                let both = [&request.columns, filter.columns()].concat();
                self.stored_log_rows(table, slice, block, &both).await?;
            }
            let tested = self.log_rows(table, slice, view, block, &numbers, filter.columns());
            let (passes, all) = (filter.keep(&tested.await?)?, numbers.len());
            numbers = passes.set_indices().map(|at| numbers[at]).collect();
            let filtered = (all - numbers.len()) as u64;
            request.counters.rows_filtered.fetch_add(filtered, Relaxed);
        }
        if numbers.is_empty() {
            return Ok(None);
        }
        let rows = self.log_rows(table, slice, view, block, &numbers, &request.columns);
        rows.await.map(Some)
    }

    /// The rows of a block that have these `numbers`, which ascend.
    pub(crate) async fn log_rows(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        view: &MergedView,
        block: &BlockRows,
        numbers: &[u32],
        columns: &[usize],
    ) -> Result<RecordBatch> {
        if !view.layers.is_empty() && numbers.iter().any(|row| view.layers.contains_key(row)) {
            return self.blend(table, slice, view, numbers, columns).await;
        }
        let stored = self.stored_log_rows(table, slice, block, columns).await?;
        let offsets = numbers.iter().map(|row| row - block.rows.start);
        let rows = take_rows(&stored.rows, offsets.collect())?;
        (stored.mapping.apply(&rows)).map_err(|it| block.damaged(table, slice, it))
    }
}
