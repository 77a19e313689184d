//! The tasks of [`WorkerChannel::service`](crate::WorkerChannel::service), and their results.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{FileSlice, InstantTime, WriteStat};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::protocol::{CompactionTask, PlaceRequest, Placement, Run, StageReceipt, TombstoneFile};
use crate::table::TableInfo;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ServiceTask {
    /// Writes one log that stands for all the logs of the slice.
    MergeLogs(CompactionTask),
    /// Rewrites slices of one partition as new file groups. Rows keep their commit times.
    Cluster {
        table: Arc<TableInfo>,
        instant: InstantTime,
        /// Each new group takes the next task number.
        first_number: u32,
        inputs: Vec<Arc<FileSlice>>,
        /// Rows are spread evenly over these groups. One that gets none is not written.
        file_ids: Vec<String>,
        /// The columns to sort by: ascending, nulls first.
        order: Vec<String>,
    },
    Rebucket(RebucketTask),
    /// Writes one file with those tombstones of a lane that can still hold off a row.
    MergeTombstones {
        table: Arc<TableInfo>,
        instant: InstantTime,
        number: u32,
        files: Vec<TombstoneFile>,
        /// In Unix milliseconds.
        expired_through: i64,
    },
    /// Places rows, but writes no tombstone file.
    Preview(PlaceRequest),
    FindConflict(ConflictSearch),
    CompleteRows(Completion),
    /// Copies the staged runs of one lane into one run of `job`.
    JoinRuns {
        job: Uuid,
        lane: String,
        staged: Vec<Run>,
    },
}

/// Rewrites slices of one partition as one new group for each bucket. Rows keep their commit times.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RebucketTask {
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ServiceOutput {
    Files(Vec<WriteStat>),
    /// `None` if all had expired.
    Tombstones(Option<TombstoneFile>),
    Placed(Placement),
    /// A key that has changed.
    Conflict(Option<String>),
    Staged(StageReceipt),
}

impl ServiceOutput {
    pub fn into_files(self) -> Result<Vec<WriteStat>> {
        match self {
            Self::Files(stats) => Ok(stats),
            _ => Err(Self::unexpected()),
        }
    }

    pub fn unexpected() -> Error {
        Error::internal("a worker answered another task")
    }
}
