//! A slice as it will be once some placed rows are written.
//!
//! That is what a transaction reads, and what a bucket is rewritten from.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt};
use grebe_base::Result;
use grebe_hudi::InstantTime;
use grebe_tasks::{Batches, GroupChanges, GroupOverlay, KEY_COLUMN, TableInfo};

use crate::batches::{OrInternal, text_column};
use crate::index::KeyId;
use crate::scan::ScanRequest;
use crate::worker::Worker;
use crate::write::Stamp;

impl Worker {
    pub(crate) fn scan_uncommitted(self: &Arc<Self>, mut request: ScanRequest) -> Batches {
        let mut table = TableInfo::clone(&request.table);
        let overlay = table.uncommitted.take().and_then(|all| {
            let groups = all.groups.get(&request.slice.partition)?;
            Some((all.time, groups.get(&request.slice.file_id)?.clone()))
        });
        request.table = Arc::new(table);
        match overlay {
            Some((time, overlay)) => self.scan_overlaid(request, time, overlay),
            None => self.scan(request),
        }
    }

    pub(crate) fn scan_overlaid(
        self: &Arc<Self>,
        mut request: ScanRequest,
        time: InstantTime,
        overlay: GroupOverlay,
    ) -> Batches {
        let worker = Arc::clone(self);
        Box::pin(try_stream! {
            let (columns, is_first_part) = (request.columns.clone(), request.part.index == 0);
            let slice = Arc::clone(&request.slice);
            let mut stamp = Stamp::new(&request.table, &slice, time, overlay.number, &slice.file_id);
            if slice.files().next().is_some() {
                let hidden = worker.keys_changed_by(&overlay.changes).await?;
                request.columns.push(KEY_COLUMN);
                let mut stored = worker.scan(request);
                while let Some(mut rows) = stored.try_next().await? {
                    let stays = |key| !hidden.contains(&worker.key_hasher.id(key));
                    let keep = BooleanArray::from_unary(text_column(&rows, columns.len())?, stays);
                    rows.remove_column(columns.len());
                    yield filter_record_batch(&rows, &keep).or_internal()?;
                }
            }
            if is_first_part {
                let runs = overlay.changes.rows.into_iter().chain(overlay.new_rows);
                let mut routed = worker.read_runs(runs);
                while let Some(rows) = routed.try_next().await? {
                    yield stamp.apply(&rows)?.project(&columns).or_internal()?;
                }
            }
        })
    }

    /// At most the keys of one file group, which are limited so that they fit in memory.
    async fn keys_changed_by(self: &Arc<Self>, changes: &GroupChanges) -> Result<HashSet<KeyId>> {
        let runs = changes.rows.iter().chain(&changes.deleted_keys).cloned();
        let (mut routed, mut keys) = (self.read_runs(runs), HashSet::new());
        while let Some(rows) = routed.next().await.transpose()? {
            let texts = text_column(&rows, rows.num_columns().saturating_sub(2))?;
            keys.extend(texts.iter().flatten().map(|key| self.key_hasher.id(key)));
        }
        Ok(keys)
    }
}
