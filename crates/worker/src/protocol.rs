//! The channel to a worker, and what travels on it.
//!
//! A write goes `stage`, `place`, `write`. Rows never return to the coordinator: they stay on
//! workers in *runs*, and the next step is told where to fetch them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use async_trait::async_trait;
use futures::stream::BoxStream;
use grebe_base::Result;
use grebe_hudi::{FileSlice, InstantTime, WriteStat};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use crate::ordering::OrderingKey;
use crate::table::TableInfo;
pub use crate::tasks::*;

pub type WorkerId = Arc<str>;
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The unit within which keys are unique and are placed together: a partition's path, or this
/// name under a table-wide key. No path starts with a slash.
pub const TABLE_WIDE_LANE: &str = "/";

#[async_trait]
pub trait WorkerChannel: Send + Sync {
    /// Checks a client's rows and keeps them, by lane, until their job is discarded.
    async fn stage(&self, request: StageRequest, rows: RecordBatch) -> Result<StageReceipt>;

    /// Decides what becomes of each staged row of one lane.
    async fn place(&self, request: PlaceRequest) -> Result<Placement>;

    /// For each slice of the request, what it knows of `keys`.
    async fn lookup(&self, request: LookupRequest, keys: StringArray) -> Result<Vec<Vec<Hit>>>;

    async fn fetch(&self, run: Run) -> Result<Batches>;

    /// Writes one durable file of one file group.
    async fn write(&self, task: WriteTask) -> Result<WriteStat>;

    /// Folds a slice into a base file. Every attempt writes the same rows in the same order.
    async fn compact(&self, task: CompactionTask) -> Result<WriteStat>;

    /// One piece of a table service, or of a write's rarer steps.
    async fn service(&self, task: ServiceTask) -> Result<ServiceOutput>;

    /// Frees the runs of a job.
    async fn discard(&self, job: Uuid) -> Result<()>;

    /// Frees what is cached of slices that are no longer current.
    async fn forget(&self, table: Uuid, slices: Vec<Arc<FileSlice>>) -> Result<()>;
}

/// How a node reaches workers.
pub trait Peers: Send + Sync {
    fn channel(&self, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>>;

    /// For the leader of `epoch`. A worker that has seen a later epoch refuses its calls.
    fn channel_under(&self, worker: &WorkerId, _epoch: u64) -> Result<Arc<dyn WorkerChannel>> {
        self.channel(worker)
    }
}

/// What the rows of a batch ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// User columns by name. Obeys ordering; `_hoodie_is_deleted` marks delete events.
    Upsert,
    /// Like an upsert, but the columns that are left out keep their stored values.
    Patch,
    /// New rows of a keyless table, each with the `_hoodie_record_key` that it is to have.
    Append,
    /// Every user column and `_hoodie_record_key`. Applies whatever the ordering value.
    Update,
    /// `_hoodie_record_key` and `_hoodie_partition_path`. Applies whatever the ordering value.
    Delete,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StageRequest {
    pub job: Uuid,
    pub table: Arc<TableInfo>,
    pub change: Change,
    /// How many rows the client sent before these, for error messages.
    pub first_row: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StageReceipt {
    /// By lane: all that the job now holds of each lane that this batch added to.
    pub runs: BTreeMap<String, Run>,
    /// The partitions that the batch has rows for, deletes aside.
    pub partitions: BTreeSet<String>,
}

/// A stretch of rows that a worker holds for a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub worker: WorkerId,
    pub job: Uuid,
    pub name: String,
    pub rows: Range<u64>,
    /// Roughly, in memory.
    pub bytes: u64,
}

impl Run {
    pub fn row_count(&self) -> u64 {
        self.rows.end.saturating_sub(self.rows.start)
    }

    /// Takes up to `rows` rows off the front.
    pub fn split_off(&mut self, rows: u64) -> Run {
        let rows = rows.min(self.row_count());
        let bytes = self.bytes / self.row_count().max(1) * rows;
        let front = self.rows.start..self.rows.start + rows;
        self.rows.start = front.end;
        self.bytes -= bytes;
        Run {
            rows: front,
            bytes,
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlaceRequest {
    pub job: Uuid,
    pub table: Arc<TableInfo>,
    pub instant: InstantTime,
    pub lane: String,
    /// Unique among the lanes of the instant.
    pub number: u32,
    /// In arrival order.
    pub staged: Vec<Run>,
    /// Every slice that may hold a key of the lane, with its owner.
    pub slices: Vec<(WorkerId, CurrentSlice)>,
    pub tombstones: Vec<TombstoneFile>,
    /// Tombstones up to this time, in Unix milliseconds, hold off nothing.
    pub tombstones_expired_through: i64,
    /// An overwrite's rows win over stored ones, whatever their ordering values.
    pub overwrites: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CurrentSlice {
    pub slice: Arc<FileSlice>,
    /// A pending compaction may move any row of its logs into a base file.
    pub compacting: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    /// By position in [`PlaceRequest::slices`].
    pub changed: BTreeMap<usize, GroupChanges>,
    /// By partition: rows that no file group has a claim on.
    pub unplaced: BTreeMap<String, Unplaced>,
    /// On a bucket table, these rows instead.
    pub bucketed: Vec<BucketRows>,
    /// The changed slices whose base file has a key twice. Hudi would merge a log into one copy.
    pub unmergeable: BTreeSet<usize>,
    pub tombstones: Option<TombstoneFile>,
    /// Upserts that lost to a greater ordering value.
    pub ignored: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupChanges {
    pub rows: Option<Run>,
    /// Applied before `rows`, which may bring the same key back.
    pub deleted_keys: Option<Run>,
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unplaced {
    pub rows: Run,
    /// What a row is likely to take in a base file.
    pub stored_row_bytes: u64,
    /// Slices in which one of these rows would lose to a base row that was deleted.
    pub barred: BTreeSet<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BucketRows {
    pub partition: String,
    pub bucket: u32,
    pub rows: Run,
    /// As in [`Unplaced::barred`].
    pub barred: BTreeSet<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TombstoneFile {
    pub lane: String,
    /// From the table's root.
    pub path: String,
    pub size: u64,
    pub rows: u64,
    /// The time of its latest tombstone, in Unix milliseconds.
    pub newest: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LookupRequest {
    pub table: Arc<TableInfo>,
    pub slices: Vec<CurrentSlice>,
}

/// A key that a slice holds, or held.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hit {
    /// Its position among the keys asked about.
    pub key: u32,
    /// The ordering value of its row, unless it is deleted.
    pub current: Option<OrderingKey>,
    /// How many more rows the slice has with this key, which another writer left.
    pub copies: u32,
    /// Its row number in the base file, even if that row is replaced.
    pub position: Option<u32>,
    /// In Hudi's merge, a log row below this value loses to the base row.
    pub floor: Option<OrderingKey>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WriteTask {
    pub table: Arc<TableInfo>,
    pub instant: InstantTime,
    /// Unique among the tasks of the instant.
    pub number: u32,
    /// For a new file group, a slice with no files.
    pub slice: Arc<FileSlice>,
    pub changes: GroupChanges,
    pub new_rows: Option<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompactionTask {
    pub table: Arc<TableInfo>,
    pub instant: InstantTime,
    pub number: u32,
    pub slice: Arc<FileSlice>,
}
