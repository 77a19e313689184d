//! Reading a slice: its base file less the replaced rows, then the log rows that survive.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result, TaskGroup};
use grebe_hudi::{FileSlice, InstantTime};
use grebe_tasks::{Batches, COMMIT_TIME_COLUMN, TableInfo};
use parquet::file::metadata::ParquetMetaData;
use roaring::RoaringBitmap;

use crate::base::BATCH_ROWS;
use crate::batches::{OrInternal, bundle, concat, take_rows, text_column};
use crate::index::{BlockRows, MergedView};
use crate::worker::Worker;

const LOG_BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct ScanRequest {
    pub table: Arc<TableInfo>,
    pub slice: Arc<FileSlice>,
    /// Positions in the schema with meta columns, in any order.
    pub columns: Vec<usize>,
    pub part: Part,
    /// Record keys. A hint: rows with other keys may still come.
    pub keys: Option<Arc<StringArray>>,
    /// Only the rows that these commits wrote.
    pub commit_times: Option<Arc<BTreeSet<InstantTime>>>,
    pub row_groups: Option<Arc<dyn RowGroupFilter>>,
    pub counters: Arc<ScanCounters>,
}

impl ScanRequest {
    /// Every row of the slice.
    pub(crate) fn whole(
        table: &Arc<TableInfo>,
        slice: &Arc<FileSlice>,
        columns: Vec<usize>,
    ) -> Self {
        Self {
            table: Arc::clone(table),
            slice: Arc::clone(slice),
            columns,
            part: Part::WHOLE,
            keys: None,
            commit_times: None,
            row_groups: None,
            counters: Arc::default(),
        }
    }
}

/// The parts of a slice are disjoint, and together whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub index: usize,
    pub count: usize,
}

impl Part {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    fn of(self, items: usize) -> Range<usize> {
        let boundary = |index: usize| (items * index / self.count.max(1)).min(items);
        boundary(self.index)..boundary(self.index + 1)
    }
}

pub trait RowGroupFilter: Debug + Send + Sync {
    /// For each row group, whether it may hold a wanted row.
    fn keep(&self, file: &ParquetMetaData, file_schema: &SchemaRef) -> Vec<bool>;
}

#[derive(Debug, Default)]
pub struct ScanCounters {
    pub row_groups_read: AtomicU64,
    pub row_groups_pruned: AtomicU64,
    pub slices_pruned_by_key: AtomicU64,
    pub log_rows: AtomicU64,
    /// From base files.
    pub bytes_read: AtomicU64,
}

impl Worker {
    /// Decodes on the task that polls it, so the caller chooses the parallelism.
    pub fn scan(self: &Arc<Self>, mut request: ScanRequest) -> Batches {
        if request.table.uncommitted.is_some() {
            return self.scan_uncommitted(request);
        }
        let lacks_meta_columns = request.table.config.dialect.lacks_meta_columns;
        request.keys.take_if(|_| lacks_meta_columns);
        let Some(times) = request.commit_times.clone() else {
            return self.scan_merged(request);
        };
        if lacks_meta_columns {
            let refusal = Error::invalid(format!(
                "table {} has no meta fields, so its rows do not say which commit wrote them",
                request.table.name
            ));
            return stream::iter([Err(refusal)]).boxed();
        }
        let times: BTreeSet<String> = times.iter().map(InstantTime::to_string).collect();
        let wanted = request.columns.len();
        request.columns.push(COMMIT_TIME_COLUMN);
        let of_commits = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let in_range = |time: &str| times.contains(time);
            let keep = BooleanArray::from_unary(text_column(&batch, wanted)?, in_range);
            let mut batch = filter_record_batch(&batch, &keep).or_internal()?;
            batch.remove_column(wanted);
            Ok(batch)
        };
        self.scan_merged(request).map(of_commits).boxed()
    }

    fn scan_merged(self: &Arc<Self>, request: ScanRequest) -> Batches {
        let worker = Arc::clone(self);
        Box::pin(try_stream! {
            let (shared, ScanRequest { table, slice, keys, .. }) = (worker.clone(), request.clone());
            // Commits wait for the same merges and loads.
            let (view, keyed, _stays_cached) = TaskGroup::unhindered(async move {
                let (view, keyed) = shared.view_for(&table, &slice, keys.as_deref()).await?;
                let base = match slice.base.as_ref().filter(|_| keyed.is_none()) {
                    Some(base) => Some(shared.open_base(&table, &slice.partition, base).await?),
                    None => None,
                };
                Result::<_>::Ok((view, keyed, base))
            })
            .await?;
            if keyed.as_ref().is_some_and(RoaringBitmap::is_empty) {
                let once_for_slice = u64::from(request.part.index == 0);
                request.counters.slices_pruned_by_key.fetch_add(once_for_slice, Relaxed);
                return;
            }
            let mut batches = std::pin::pin!(worker.scan_view(&request, &view, keyed.as_ref()));
            while let Some(batch) = batches.try_next().await? {
                yield batch;
            }
        })
    }

    /// The rows that are visible in `view`, or those of them whose numbers are in `only`.
    pub(crate) fn scan_view<'a>(
        &'a self,
        request: &'a ScanRequest,
        view: &'a MergedView,
        only: Option<&'a RoaringBitmap>,
    ) -> impl Stream<Item = Result<RecordBatch>> + 'a {
        let logs = bundle(
            self.scan_logs(request, view, only),
            BATCH_ROWS,
            LOG_BATCH_BYTES,
        );
        (self.scan_base(request, view, only)).chain(logs.map(|small| concat(&small?)))
    }

    fn scan_base<'a>(
        &'a self,
        request: &'a ScanRequest,
        view: &'a MergedView,
        keyed: Option<&'a RoaringBitmap>,
    ) -> impl Stream<Item = Result<RecordBatch>> + 'a {
        try_stream! {
            let (slice, counters) = (&request.slice, &request.counters);
            let Some(base) = &slice.base else { return };
            let earliest = request.commit_times.as_ref().and_then(|it| it.first());
            let file = self.open_base(&request.table, &slice.partition, base).await?;
            let columns = file.columns(&request.table, &request.columns)?;
            let kept = request.row_groups.as_deref();
            let kept = kept.map(|it| file.row_groups_kept_by(&request.table, it)).transpose()?;
            let mut to_read = Vec::new();
            for row_group in request.part.of(file.row_groups()) {
                let selected: Option<Vec<u32>> = keyed.map(|keyed| {
                    let rows = keyed.range(file.rows_of(row_group));
                    rows.filter(|it| !view.toggled.contains(*it)).collect()
                });
                if kept.as_ref().is_some_and(|kept| kept.get(row_group) == Some(&false))
                    || selected.as_ref().is_some_and(Vec::is_empty)
                    || earliest.is_some_and(|time| file.was_written_before(row_group, *time))
                {
                    counters.row_groups_pruned.fetch_add(1, Relaxed);
                } else {
                    to_read.push((row_group, selected));
                }
            }
            let (file, columns) = (&file, &columns);
            let fetch = |(row_group, selected): (usize, Option<Vec<u32>>)| async move {
                let rows = file.fetch(row_group, columns, selected.as_deref()).await?;
                Result::<_>::Ok(if selected.is_some() { rows } else { rows.without(&view.toggled) })
            };
            let mut fetched = stream::iter(to_read).map(fetch).buffered(file.read_ahead()).boxed();
            while let Some(batches) = fetched.try_next().await? {
                counters.row_groups_read.fetch_add(1, Relaxed);
                counters.bytes_read.fetch_add(batches.fetched_bytes, Relaxed);
                for batch in batches {
                    yield batch?;
                }
            }
        }
    }

    fn scan_logs<'a>(
        &'a self,
        request: &'a ScanRequest,
        view: &'a MergedView,
        keyed: Option<&'a RoaringBitmap>,
    ) -> impl Stream<Item = Result<RecordBatch>> + 'a {
        try_stream! {
            let (table, slice) = (&request.table, &request.slice);
            let earliest = request.commit_times.as_ref().and_then(|it| it.first());
            let narrowed = keyed.map(|keyed| keyed & &*view.toggled);
            let visible = narrowed.as_ref().unwrap_or(&view.toggled);
            for block in &view.blocks[request.part.of(view.blocks.len())] {
                if earliest.is_some_and(|time| block.log.instant < *time) {
                    continue;
                }
                let rows = self.visible_log_rows(table, slice, view, block, visible, &request.columns);
                if let Some(rows) = rows.await? {
                    request.counters.log_rows.fetch_add(rows.num_rows() as u64, Relaxed);
                    yield rows;
                }
            }
        }
    }

    /// The rows of a block whose numbers are in `visible`, if there are any.
    pub(crate) async fn visible_log_rows(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        view: &MergedView,
        block: &BlockRows,
        visible: &RoaringBitmap,
        columns: &[usize],
    ) -> Result<Option<RecordBatch>> {
        if visible.range_cardinality(block.rows.clone()) == 0 {
            return Ok(None);
        }
        let numbers = || visible.range(block.rows.clone());
        if !view.layers.is_empty() && numbers().any(|row| view.layers.contains_key(&row)) {
            let numbers: Vec<_> = numbers().collect();
            return (self.blend(table, slice, view, &numbers, columns).await).map(Some);
        }
        let stored = self.stored_log_rows(table, slice, block, columns).await?;
        let rows = take_rows(
            &stored.rows,
            numbers().map(|row| row - block.rows.start).collect(),
        )?;
        let rows = stored.mapping.apply(&rows);
        rows.map(Some).map_err(|it| block.damaged(table, slice, it))
    }
}
