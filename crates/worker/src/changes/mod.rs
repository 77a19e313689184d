//! The changes between two versions of a table, worked out from their slices.
//!
//! Each side gives the rows that the other lacks. Sorting them together by key then pairs the two
//! images of an update, wherever its row has moved.

mod format;
mod image;
mod pair;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use grebe_base::Result;
use grebe_hudi::{FileSlice, InstantTime, META_COLUMNS, TableType};
use grebe_tasks::{
    Batches, COMMIT_TIME_COLUMN, Change, ChangeRequest, KEY_COLUMN, PARTITION_COLUMN,
    SEQUENCE_COLUMN, TableInfo,
};
use hashbrown::HashSet;

pub use self::format::{ChangeFormat, change_schema};
pub use self::image::json_rows;
use self::pair::{KEY, Pairs, Side, pair_up, version_rows};
use crate::base::BATCH_ROWS;
use crate::batches::{OrInternal, bundle, concat, text_column};
use crate::memory::Reservation;
use crate::scan::{OpenSlice, Part, ScanRequest};
use crate::worker::Worker;

/// Rows become JSON this many bytes at a time.
const IMAGE_BATCH_BYTES: usize = 256 << 10;
/// Decoded columns take some four times their stored size, and get half of the cache.
const ROOM_PER_STORED_BYTE: u64 = 8;

impl Worker {
    /// One row for each key that the commit changed.
    pub fn changes(self: &Arc<Self>, request: ChangeRequest, format: ChangeFormat) -> Batches {
        let (table, time) = (
            Arc::clone(&request.table),
            request.instant.map(|it| it.to_string()).unwrap_or_default(),
        );
        self.pairs(request)
            .map(move |pairs| pairs?.into_feed(&table.schema, &time, format))
            .boxed()
    }

    /// Decodes the rows that later commits may replace, if all are likely to fit in memory. Until
    /// then, the changes of a small commit take longer to work out than the commit took.
    pub async fn prepare_for_changes(
        &self,
        table: &Arc<TableInfo>,
        slices: &[Arc<FileSlice>],
    ) -> Result<()> {
        let bytes: u64 = slices.iter().map(|it| it.bytes()).sum();
        if table.config.table_type != TableType::MergeOnRead
            || bytes > self.memory.cache_room() as u64 / ROOM_PER_STORED_BYTE
        {
            return Ok(());
        }
        let columns = &version_columns(table);
        let prepare = |slice: &Arc<FileSlice>| {
            let slice = Arc::clone(slice);
            async move {
                let Some(base) = &slice.base else {
                    return Ok(());
                };
                let file = self.open_base(table, &slice.partition, base).await?;
                let mapping = file.columns(table, columns)?;
                self.cache_columns_of(&file, mapping.file_columns()).await
            }
        };
        let all = Vec::from_iter(slices.iter().map(prepare));
        stream::iter(all)
            .buffer_unordered(self.env.parallelism())
            .try_collect()
            .await
    }

    /// The rows of a write that turns the one version into the other.
    pub fn changes_as_writes(
        self: &Arc<Self>,
        request: ChangeRequest,
    ) -> BoxStream<'static, Result<(Change, RecordBatch)>> {
        let table = Arc::clone(&request.table);
        let writes = move |pairs: Result<Pairs>| {
            Result::<_>::Ok(stream::iter(pairs?.into_writes(&table.schema)?.map(Ok)))
        };
        self.pairs(request).map(writes).try_flatten().boxed()
    }

    fn pairs(
        self: &Arc<Self>,
        request: ChangeRequest,
    ) -> impl Stream<Item = Result<Pairs>> + use<> {
        let worker = Arc::clone(self);
        let versions = async move {
            let mut old = worker.versions(&request, Side::Before);
            let new = worker.versions(&request, Side::After);
            Ok(match old.try_next().await? {
                // Only inserts, so there is nothing to pair.
                None => new,
                Some(first) => {
                    let all = stream::iter([Ok(first)]).chain(old).chain(new);
                    bundled(worker.sort(all.boxed(), vec![KEY]))
                }
            })
        };
        pair_up(versions.try_flatten_stream().boxed())
    }

    /// At least the rows of one side that the other lacks, as [`version_rows`] gives them.
    fn versions(self: &Arc<Self>, request: &ChangeRequest, side: Side) -> Batches {
        let (slices, others) = match side {
            Side::Before => (&request.before, &request.after),
            Side::After => (&request.after, &request.before),
        };
        let others: HashMap<_, _> = others
            .iter()
            .map(|it| ((&it.partition, &it.file_id), it))
            .collect();
        let (table, instant) = (&request.table, request.instant);
        let columns = version_columns(table);
        let rows_of = |slice: &Arc<FileSlice>| {
            let mut scan = ScanRequest::whole(table, [slice], columns.clone());
            match (others.get(&(&slice.partition, &slice.file_id)), instant) {
                (Some(other), _) if share_numbering(slice, other) => {
                    self.rows_hidden_in(scan, slice, other)
                }
                (None, _) | (_, None) => self.scan(scan),
                (Some(after), Some(instant)) if side == Side::Before => {
                    self.rows_not_carried(scan, after, instant)
                }
                (Some(_), Some(instant)) => {
                    scan.commit_times = Some(Arc::new(BTreeSet::from([instant])));
                    self.scan(scan)
                }
            }
        };
        let scans: Vec<_> = slices.iter().map(rows_of).collect();
        bundled(stream::iter(scans).flatten().boxed())
            .map(move |rows| version_rows(&rows?, side))
            .boxed()
    }

    /// The rows of `slice` that are not visible in `other`, which numbers them alike.
    fn rows_hidden_in(
        self: &Arc<Self>,
        scan: ScanRequest,
        slice: &Arc<FileSlice>,
        other: &Arc<FileSlice>,
    ) -> Batches {
        let (worker, slice, other) = (Arc::clone(self), Arc::clone(slice), Arc::clone(other));
        let open = async move {
            let (view, _) = worker.view_for(&scan.table, &slice, None).await?;
            let (other, _) = worker.view_for(&scan.table, &other, None).await?;
            let open = OpenSlice {
                slice,
                part: Part::WHOLE,
                only: Some(&*view.toggled ^ &*other.toggled),
                view,
            };
            Ok(worker.scan_open(scan, open))
        };
        open.try_flatten_stream().boxed()
    }

    /// The rows of the scan's slice that `instant` did not carry over when it rewrote it as `after`.
    fn rows_not_carried(
        self: &Arc<Self>,
        scan: ScanRequest,
        after: &Arc<FileSlice>,
        instant: InstantTime,
    ) -> Batches {
        let (worker, instant) = (Arc::clone(self), instant.to_string());
        let after = ScanRequest::whole(&scan.table, [after], vec![KEY_COLUMN, COMMIT_TIME_COLUMN]);
        Box::pin(try_stream! {
            // No larger than the group's index.
            let (mut carried, mut room) = (HashSet::new(), Reservation::new(&worker.memory));
            for await rows in worker.scan(after) {
                let rows: RecordBatch = rows?;
                let stamped = text_column(&rows, 0)?.iter().zip(text_column(&rows, 1)?);
                let older = stamped.filter(|(_, time)| *time != Some(&instant));
                carried.extend(older.filter_map(|(key, _)| Some(worker.key_hasher.id(key?))));
                room.grow(carried.allocation_size().saturating_sub(room.bytes()));
            }
            for await rows in worker.scan(scan) {
                let rows = rows?;
                let is_gone = |key: &str| !carried.contains(&worker.key_hasher.id(key));
                let gone = BooleanArray::from_unary(text_column(&rows, 0)?, is_gone);
                yield filter_record_batch(&rows, &gone).or_internal()?;
            }
        })
    }
}

/// Those that [`version_rows`] needs.
fn version_columns(table: &TableInfo) -> Vec<usize> {
    let user_columns = META_COLUMNS.len()..table.schema.with_meta().fields().len();
    [KEY_COLUMN, SEQUENCE_COLUMN, PARTITION_COLUMN]
        .into_iter()
        .chain(user_columns)
        .collect()
}

fn bundled(rows: Batches) -> Batches {
    bundle(rows, BATCH_ROWS, IMAGE_BATCH_BYTES)
        .map(|batches| concat(&batches?))
        .boxed()
}

/// Whether one slice is the other with more logs.
fn share_numbering(one: &FileSlice, other: &FileSlice) -> bool {
    one.base == other.base && one.logs.iter().zip(&other.logs).all(|(a, b)| a == b)
}
