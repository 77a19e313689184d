//! A slice as it will be once some placed rows are written.
//!
//! That is what a transaction reads, and what a bucket is rewritten from.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::Result;
use grebe_hudi::{FileSlice, InstantTime};
use grebe_tasks::{Batches, GroupChanges, GroupOverlay, KEY_COLUMN, TableInfo};

use crate::batches::{OrInternal, text_column};
use crate::index::KeyId;
use crate::scan::{Part, ScanRequest, filter_and_drop};
use crate::worker::Worker;
use crate::write::Stamp;

impl Worker {
    pub(crate) fn scan_uncommitted(self: &Arc<Self>, mut request: ScanRequest) -> Batches {
        let mut table = TableInfo::clone(&request.table);
        let uncommitted = table.uncommitted.take();
        request.table = Arc::new(table);
        let mut scans = Vec::new();
        for (slice, part) in std::mem::take(&mut request.slices) {
            let overlay = uncommitted.as_ref().and_then(|all| {
                let groups = all.groups.get(&slice.partition)?;
                Some((all.time, groups.get(&slice.file_id)?.clone()))
            });
            match overlay {
                Some((time, overlay)) => scans.push((slice, part, time, overlay)),
                None => request.slices.push((slice, part)),
            }
        }
        let (worker, untouched) = (Arc::clone(self), self.scan(request.clone()));
        request.slices.clear();
        let overlaid = stream::iter(scans).flat_map(move |(slice, part, time, overlay)| {
            worker.scan_overlaid(request.clone(), slice, part, time, overlay)
        });
        untouched.chain(overlaid).boxed()
    }

    fn scan_overlaid(
        self: &Arc<Self>,
        mut request: ScanRequest,
        slice: Arc<FileSlice>,
        part: Part,
        time: InstantTime,
        overlay: GroupOverlay,
    ) -> Batches {
        let worker = Arc::clone(self);
        Box::pin(try_stream! {
            let (mut columns, filter) = (request.columns.clone(), request.rows.clone());
            let mut stamp = Stamp::new(&request.table, &slice, time, overlay.number, &slice.file_id);
            if slice.files().next().is_some() {
                let hidden = worker.keys_changed_by(&overlay.changes).await?;
                request.slices.push((slice, part));
                request.columns.push(KEY_COLUMN);
                let mut stored = worker.scan(request);
                while let Some(mut rows) = stored.try_next().await? {
                    let stays = |key| !hidden.contains(&worker.key_hasher.id(key));
                    let keep = BooleanArray::from_unary(text_column(&rows, columns.len())?, stays);
                    rows.remove_column(columns.len());
                    yield filter_record_batch(&rows, &keep).or_internal()?;
                }
            }
            if part.index == 0 {
                columns.extend(filter.iter().flat_map(|it| it.columns()));
                let runs = overlay.changes.rows.into_iter().chain(overlay.new_rows);
                let mut routed = worker.read_runs(runs);
                while let Some(rows) = routed.try_next().await? {
                    let rows = stamp.apply(&rows)?.project(&columns).or_internal()?;
                    yield match &filter {
                        Some(filter) => filter_and_drop(&**filter, &rows)?,
                        None => rows,
                    };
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
