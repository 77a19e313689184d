//! The changes to one table's timeline.

use std::sync::Arc;

use grebe_hudi::{
    Action, Archival, Clean, CommitMetadata, CompactionPlan, Instant, InstantTime, Restore,
    Rollback, State,
};
use grebe_tasks::InlineFile;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    Commit {
        instant: Instant,
        metadata: Arc<CommitMetadata>,
        /// The next `hoodie.properties`, if the commit changes them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        properties: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        emptying: Option<Arc<Emptying>>,
        /// Those of its files that need not be on storage yet. All others are.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<InlineFile>,
    },
    PlanCompaction {
        requested: InstantTime,
        plan: CompactionPlan,
    },
    RollBack {
        rollback: Rollback,
        completed: InstantTime,
    },
    Clean {
        clean: Clean,
        completed: InstantTime,
    },
    Archive {
        archival: Archival,
        /// Rolled-back instants that were swept for the last time.
        swept: Vec<InstantTime>,
    },
    Savepoint {
        commit: InstantTime,
        completed: InstantTime,
    },
    DeleteSavepoint {
        commit: InstantTime,
        completed: InstantTime,
    },
    Restore {
        restore: Restore,
        completed: InstantTime,
    },
}

/// A commit that takes out all of a table's files. It is published before the properties change,
/// and the commit with the new rows after that.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Emptying {
    pub instant: Instant,
    pub metadata: CommitMetadata,
    /// The partition metadata files that the new table has no use for.
    pub old_markers: Vec<String>,
}

pub(crate) fn savepoint_instant(commit: InstantTime, completed: InstantTime) -> Instant {
    completed_instant(commit, Action::Savepoint, completed)
}

fn completed_instant(requested: InstantTime, action: Action, completed: InstantTime) -> Instant {
    let state = State::Completed(completed);
    Instant {
        requested,
        action,
        state,
    }
}

impl Event {
    pub fn inline_files(&self) -> &[InlineFile] {
        match self {
            Self::Commit { files, .. } => files,
            _ => &[],
        }
    }

    /// Whether queries can see a difference.
    pub fn changes_files(&self) -> bool {
        matches!(self, Self::Commit { .. } | Self::Restore { .. })
    }

    /// The timeline entry, if any, that exists once the event is wholly published.
    pub fn outcome(&self) -> Option<Instant> {
        Some(match self {
            Self::Commit { instant, .. } => *instant,
            Self::PlanCompaction { requested, .. } => Instant {
                requested: *requested,
                action: Action::Compaction,
                state: State::Requested,
            },
            Self::RollBack {
                rollback,
                completed,
            } => completed_instant(rollback.requested, Action::Rollback, *completed),
            Self::Clean { clean, completed } => {
                completed_instant(clean.requested, Action::Clean, *completed)
            }
            Self::Restore { restore, completed } => {
                completed_instant(restore.requested, Action::Restore, *completed)
            }
            Self::Savepoint { commit, completed } => savepoint_instant(*commit, *completed),
            Self::Archive { .. } | Self::DeleteSavepoint { .. } => return None,
        })
    }
}
