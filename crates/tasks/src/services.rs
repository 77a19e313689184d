//! The tasks of table services, and of a write's rarer steps. Each has a result of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_hudi::{FileSlice, InstantTime, WriteStat};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::table::TableInfo;
use crate::write::{PlaceRequest, Placement, Run, StageReceipt, TombstoneFile};

pub trait Task: Into<ServiceTask> {
    type Output;

    fn output(any: ServiceOutput) -> Option<Self::Output>;
}

macro_rules! tasks {
    ($($task:ident => $output:ty,)*) => {
        /// Any task, as it travels.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum ServiceTask {
            $($task($task),)*
        }

        #[derive(Debug, Serialize, Deserialize)]
        pub enum ServiceOutput {
            $($task($output),)*
        }

        $(
            impl From<$task> for ServiceTask {
                fn from(task: $task) -> Self {
                    Self::$task(task)
                }
            }

            impl Task for $task {
                type Output = $output;

                fn output(any: ServiceOutput) -> Option<$output> {
                    match any {
                        ServiceOutput::$task(output) => Some(output),
                        _ => None,
                    }
                }
            }
        )*
    };
}

tasks! {
    LogMerge => WriteStat,
    Clustering => Vec<WriteStat>,
    Rebucketing => Vec<WriteStat>,
    TombstoneMerge => Option<TombstoneFile>,
    Preview => Placement,
    ConflictSearch => Option<String>,
    Completion => StageReceipt,
    Conversion => StageReceipt,
    RunJoin => StageReceipt,
    RunSelection => Option<Run>,
    KeyIndexing => (),
    CacheErasure => (),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompactionTask {
    pub table: Arc<TableInfo>,
    pub instant: InstantTime,
    pub number: u32,
    pub slice: Arc<FileSlice>,
}

/// Writes one log that stands for all the logs of the slice.
#[derive(Debug, Serialize, Deserialize)]
pub struct LogMerge(pub CompactionTask);

/// Rewrites slices of one partition as new file groups. Rows keep their commit times.
#[derive(Debug, Serialize, Deserialize)]
pub struct Clustering {
    pub table: Arc<TableInfo>,
    pub instant: InstantTime,
    /// Each new group takes the next task number.
    pub first_number: u32,
    pub inputs: Vec<Arc<FileSlice>>,
    /// Rows are spread evenly over these groups. One that gets none is not written.
    pub file_ids: Vec<String>,
    /// The columns to sort by: ascending, nulls first.
    pub order: Vec<String>,
}

/// Writes one file with those tombstones of a lane that can still hold off a row, if there are any.
#[derive(Debug, Serialize, Deserialize)]
pub struct TombstoneMerge {
    pub table: Arc<TableInfo>,
    pub instant: InstantTime,
    pub number: u32,
    pub files: Vec<TombstoneFile>,
    /// In Unix milliseconds.
    pub expired_through: i64,
    /// The new file has hashes of the keys. So it has if any of `files` does.
    pub hashes_keys: bool,
}

/// Clears the caches of each table as they were at its time, in Unix milliseconds. A worker passes
/// over those that it has done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheErasure(pub BTreeMap<Uuid, i64>);

/// Writes the key file of the slice's base file.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeyIndexing {
    pub table: Arc<TableInfo>,
    pub slice: Arc<FileSlice>,
}

/// Places rows, but writes no tombstone file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Preview(pub PlaceRequest);

/// Rewrites slices of one partition as one new group for each bucket. Rows keep their commit times.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rebucketing {
    /// With the buckets that it is to have.
    pub table: Arc<TableInfo>,
    pub instant: InstantTime,
    /// Each new group takes the next task number.
    pub first_number: u32,
    pub inputs: Vec<Arc<FileSlice>>,
    /// By bucket. If there is just one, it takes all rows. One that gets none is not written.
    pub file_ids: Vec<String>,
}

/// Looks for a staged key of one lane whose row has changed between two snapshots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConflictSearch {
    pub table: Arc<TableInfo>,
    pub staged: Vec<Run>,
    /// The slices that only one of the two has.
    pub before: Vec<Arc<FileSlice>>,
    pub after: Vec<Arc<FileSlice>>,
    /// Those written in between.
    pub tombstones: Vec<TombstoneFile>,
}

/// Stages the partial rows of one lane again, as whole upserts of `job`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Completion {
    pub job: Uuid,
    pub table: Arc<TableInfo>,
    pub staged: Vec<Run>,
    pub slices: Vec<Arc<FileSlice>>,
    /// The user's columns that were left out.
    pub kept_columns: Vec<usize>,
}

/// Stages the upserts of one lane again, as rows of `job` for a table with more columns.
#[derive(Debug, Serialize, Deserialize)]
pub struct Conversion {
    pub job: Uuid,
    pub from: Arc<TableInfo>,
    pub to: Arc<TableInfo>,
    pub staged: Vec<Run>,
    /// For a partial upsert, the user's columns of `from` that were left out.
    pub left_out: Option<Vec<usize>>,
}

/// Copies the staged runs of one lane into one run of `job`.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunJoin {
    pub job: Uuid,
    pub lane: String,
    pub staged: Vec<Run>,
}

/// Copies into a run of `job` those `staged` rows of one lane whose keys the `later` ones have too.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunSelection {
    pub job: Uuid,
    pub lane: String,
    pub staged: Vec<Run>,
    pub later: Vec<Run>,
}

/// The file groups of one lane that differ between two versions of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeRequest {
    pub table: Arc<TableInfo>,
    /// The commit that leads from one to the other, if a single one does.
    pub instant: Option<InstantTime>,
    pub before: Vec<Arc<FileSlice>>,
    pub after: Vec<Arc<FileSlice>>,
}
