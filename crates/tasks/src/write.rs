//! The steps of a write: `stage`, `place`, `write`.
//!
//! Rows stay on workers in *runs*, and the next step is told where to fetch them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use grebe_hudi::{FileSlice, InstantTime, TableType, WriteStat, base_file_name, log_file_name};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::inline::InlineFile;
use crate::table::{SIDE_FOLDER, TableInfo};

pub type WorkerId = Arc<str>;

/// The unit within which keys are unique and are placed together: a partition's path, or this
/// name under a table-wide key. No path starts with a slash.
pub const TABLE_WIDE_LANE: &str = "/";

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

impl StageReceipt {
    /// `later` is of the same job.
    pub fn add(&mut self, later: Self) {
        self.runs.extend(later.runs);
        self.partitions.extend(later.partitions);
    }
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
    /// A tombstone file for events of up to this size is returned, and not stored.
    pub inline_bytes: u64,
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
    /// That file, unless it is durable.
    pub inline_file: Option<InlineFile>,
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
    /// It holds a keyed hash in the place of each key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hashed: bool,
}

/// `number` is unique among the lanes of the instant.
pub fn tombstone_path(instant: InstantTime, number: u32) -> String {
    format!("{SIDE_FOLDER}/tombstones/{instant}_{number}")
}

pub fn tombstone_instant(path: &str) -> Option<InstantTime> {
    let name = path
        .strip_prefix(SIDE_FOLDER)?
        .strip_prefix("/tombstones/")?;
    name.split_once('_')?.0.parse().ok()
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
    /// The file is returned, and not stored.
    pub is_inline: bool,
}

impl WriteTask {
    /// Otherwise it writes the group's next base file.
    pub fn writes_log(&self) -> bool {
        let is_new = self.slice.files().next().is_none();
        !is_new && self.table.config.table_type == TableType::MergeOnRead
    }

    pub fn file_name(&self) -> String {
        let name = match self.writes_log() {
            true => log_file_name,
            false => base_file_name,
        };
        name(&self.slice.file_id, self.number, self.instant)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    pub stat: WriteStat,
    /// Without it, the file is durable.
    pub inline_file: Option<InlineFile>,
}

/// A table's keys are all of one variant. Never stored, so the encoding is free to change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OrderingKey {
    /// One field of at most 64 bits; or none, which makes every write a tie.
    Number(u64),
    Bytes(Arc<Vec<u8>>),
}

impl OrderingKey {
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Number(_) => 0,
            Self::Bytes(bytes) => 40 + bytes.len(),
        }
    }
}

/// Placed rows that are laid over the slices which a query reads, and over any layers before them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Layer {
    /// Stands in for the commit time of the new rows.
    pub time: InstantTime,
    /// By partition and file id.
    pub groups: BTreeMap<String, BTreeMap<String, GroupOverlay>>,
    /// By lane: staged rows, for whose keys this layer takes the place of the earlier ones.
    pub supersedes: BTreeMap<String, Vec<Run>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupOverlay {
    /// Unique among the groups.
    pub number: u32,
    pub changes: GroupChanges,
    pub new_rows: Option<Run>,
}
