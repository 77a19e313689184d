//! Reading slices: each one's base file less the replaced rows, then the log rows that survive.
//!
//! A scan opens its slices, cuts them into row groups and logs, and reads those. Both steps
//! [run ahead](crate::read_ahead) once storage keeps them waiting.

mod base;
mod logs;
mod request;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::future::{self, BoxFuture, try_join};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use grebe_base::{Error, Result, TaskGroup};
use grebe_hudi::{FileSlice, InstantTime};
use grebe_tasks::{Batches, COMMIT_TIME_COLUMN};
use roaring::RoaringBitmap;

use self::base::BaseScan;
pub use self::request::{Part, RowFilter, RowGroupFilter, ScanCounters, ScanRequest};
use crate::batches::{OrInternal, text_column};
use crate::index::{Keys, MergedView};
use crate::worker::Worker;

/// About what it takes to open a slice, beside its logs, for each row of its base file.
const FOOTER_BYTES_PER_ROW: u64 = 8;

/// A slice, and which of its rows to read.
pub(crate) struct OpenSlice {
    pub slice: Arc<FileSlice>,
    pub part: Part,
    pub view: MergedView,
    /// If set, only the rows with these numbers.
    pub only: Option<RoaringBitmap>,
}

/// A row group or the logs of a slice, with the bytes that it holds once it has been fetched.
type Piece = (u64, BoxFuture<'static, Result<Batches>>);

impl Worker {
    /// Decodes on the task that polls it, so the caller chooses the parallelism.
    pub fn scan(self: &Arc<Self>, mut request: ScanRequest) -> Batches {
        if !request.table.uncommitted.is_empty() {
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

    fn scan_merged(self: &Arc<Self>, mut request: ScanRequest) -> Batches {
        let (worker, slices) = (Arc::clone(self), std::mem::take(&mut request.slices));
        let request = Arc::new(request);
        let scan = async move {
            let narrowing = Arc::clone(&worker).with_their_keys(Arc::clone(&request), slices);
            let slices = TaskGroup::unhindered(narrowing).await?;
            let opener = Arc::clone(&worker);
            let open = move |(slice, part, keys): (Arc<FileSlice>, _, _)| {
                let logs: u64 = slice.logs.iter().map(|log| log.size).sum();
                let footer = (slice.base.as_ref()).map_or(0, |it| it.rows * FOOTER_BYTES_PER_ROW);
                let pieces = Arc::clone(&opener).open(Arc::clone(&request), slice, part, keys);
                // Commits wait for the same merges and loads.
                (logs + footer, TaskGroup::unhindered(pieces))
            };
            let opened = worker.memory.read_ahead.run(stream::iter(slices).map(open));
            Ok(worker.read_pieces(opened.boxed()))
        };
        scan.try_flatten_stream().boxed()
    }

    /// Leaves out the slices that are known to have none of the request's keys.
    async fn with_their_keys(
        self: Arc<Self>,
        request: Arc<ScanRequest>,
        slices: Vec<(Arc<FileSlice>, Part)>,
    ) -> Result<Vec<(Arc<FileSlice>, Part, Option<Arc<Keys>>)>> {
        let Some(keys) = &request.keys else {
            return Ok(Vec::from_iter(
                slices.into_iter().map(|it| (it.0, it.1, None)),
            ));
        };
        let keys = Arc::new(self.key_hasher.identify(keys.as_ref().clone()));
        let all: Vec<_> = slices.iter().map(|(slice, _)| slice).collect();
        let shares = self.share_keys(&request.table, &all, &keys).await?;
        let mut kept = Vec::new();
        for ((slice, part), share) in slices.into_iter().zip(shares) {
            match share {
                Some(share) => kept.push((slice, part, Some(share.keys))),
                None => count_as_pruned(&request, part),
            }
        }
        Ok(kept)
    }

    async fn open(
        self: Arc<Self>,
        request: Arc<ScanRequest>,
        slice: Arc<FileSlice>,
        part: Part,
        keys: Option<Arc<Keys>>,
    ) -> Result<Vec<Piece>> {
        let view = self.view_for(&request.table, &slice, keys.as_deref());
        // Without keys it is sure to be needed, and so comes at the same time as the logs.
        let footer = async {
            match slice.base.as_ref().filter(|_| keys.is_none()) {
                Some(base) => (self.open_base(&request.table, &slice.partition, base))
                    .await
                    .map(Some),
                None => Ok(None),
            }
        };
        let ((view, only), _stays_cached) = try_join(view, footer).await?;
        if only.as_ref().is_some_and(RoaringBitmap::is_empty) {
            count_as_pruned(&request, part);
            return Ok(Vec::new());
        }
        let open = OpenSlice {
            slice,
            part,
            view,
            only,
        };
        self.pieces_of(&request, open).await
    }

    /// The rows of a slice that is open already, whatever the request's own slices.
    pub(crate) fn scan_open(self: &Arc<Self>, request: ScanRequest, open: OpenSlice) -> Batches {
        let worker = Arc::clone(self);
        let pieces = async move { worker.pieces_of(&Arc::new(request), open).await };
        self.read_pieces(stream::once(pieces).boxed())
    }

    async fn pieces_of(
        self: &Arc<Self>,
        request: &Arc<ScanRequest>,
        open: OpenSlice,
    ) -> Result<Vec<Piece>> {
        let (open, mut pieces) = (Arc::new(open), Vec::new());
        if let Some(base) = BaseScan::new(self, request, &open).await? {
            pieces = base.into_pieces()?;
        }
        if !open.view.blocks.is_empty() {
            let logs = self.scan_logs(Arc::clone(request), open);
            pieces.push((0, future::ok(logs).boxed()));
        }
        Ok(pieces)
    }

    fn read_pieces(&self, slices: stream::BoxStream<'static, Result<Vec<Piece>>>) -> Batches {
        let failed = |error| vec![(0, future::err(error).boxed())];
        let pieces = slices.flat_map(move |pieces| stream::iter(pieces.unwrap_or_else(failed)));
        let batches = self
            .memory
            .read_ahead
            .run(pieces.boxed())
            .boxed()
            .try_flatten();
        (batches.try_filter(|batch| future::ready(batch.num_rows() > 0))).boxed()
    }
}

fn count_as_pruned(request: &ScanRequest, part: Part) {
    let once_for_slice = u64::from(part.index == 0);
    (request.counters.slices_pruned_by_key).fetch_add(once_for_slice, Relaxed);
}

/// `rows` has the columns that are wanted, and then those of the filter.
pub(crate) fn filter_and_drop(filter: &dyn RowFilter, rows: &RecordBatch) -> Result<RecordBatch> {
    let all = Vec::from_iter(0..rows.num_columns());
    let (wanted, tested) = all.split_at(all.len() - filter.columns().len());
    let keep = filter.keep(&rows.project(tested).or_internal()?)?;
    filter_record_batch(&rows.project(wanted).or_internal()?, &keep.into()).or_internal()
}
