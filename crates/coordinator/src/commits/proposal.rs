//! What is about to be decided.

use std::sync::Arc;

use grebe_hudi::{
    Archival, Clean, CommitMetadata, CompactionPlan, Instant, InstantTime, Restore, Rollback, State,
};
use grebe_tasks::InlineFile;
use tokio::sync::OwnedSemaphorePermit;

use crate::catalog::{Emptying, Event, Position};
use crate::state::{Baseline, Saved, SideFile};
use crate::table::{Table, TableEntry};

/// One table's part in a decision.
pub(crate) struct Proposal {
    pub table: Arc<Table>,
    pub definition: Definition,
    pub change: Option<TimelineChange>,
}

pub(crate) enum Definition {
    Same,
    Changed(Arc<TableEntry>),
    /// The table is created, with this empty commit.
    New {
        first_commit: Instant,
    },
}

/// An [`Event`] that has no time yet, with the side file that was written for it.
pub(crate) enum TimelineChange {
    Commit(ReadyCommit),
    PlanCompaction(CompactionPlan),
    RollBack(Rollback),
    Clean(Clean, Baseline),
    Archive {
        archival: Archival,
        swept: Vec<InstantTime>,
    },
    Savepoint(Saved),
    DeleteSavepoint {
        commit: InstantTime,
        completed: InstantTime,
    },
    Restore(Restore, Baseline),
}

/// A pending instant, each of whose files is either durable or here.
pub(crate) struct ReadyCommit {
    pub pending: Instant,
    pub metadata: CommitMetadata,
    pub files: Vec<InlineFile>,
    /// Their share of the memory for inline files.
    pub room: Option<OwnedSemaphorePermit>,
    /// The next `hoodie.properties`, if the commit changes them.
    pub properties: Option<String>,
    pub emptying: Option<Emptying>,
}

/// Sets a source's position, if that is still `expected`.
#[derive(Clone, Debug)]
pub struct PositionChange {
    pub source: String,
    pub expected: Option<Position>,
    pub next: Position,
}

impl Proposal {
    pub fn new(table: &Arc<Table>, change: TimelineChange) -> Self {
        Self {
            table: Arc::clone(table),
            definition: Definition::Same,
            change: Some(change),
        }
    }

    /// The table gets this definition with the change.
    pub fn redefining(self, entry: Arc<TableEntry>) -> Self {
        let definition = Definition::Changed(entry);
        Self { definition, ..self }
    }
}

impl ReadyCommit {
    pub fn new(pending: Instant, metadata: CommitMetadata) -> Self {
        Self {
            pending,
            metadata,
            files: Vec::new(),
            room: None,
            properties: None,
            emptying: None,
        }
    }

    pub fn propose(self, table: &Arc<Table>) -> Proposal {
        Proposal::new(table, TimelineChange::Commit(self))
    }
}

impl TimelineChange {
    /// `time` is later than any other of the table.
    pub(super) fn at(self, time: InstantTime) -> (Event, Option<SideFile>) {
        let completed = time;
        match self {
            Self::Commit(commit) => {
                let state = State::Completed(time);
                let event = Event::Commit {
                    instant: Instant {
                        state,
                        ..commit.pending
                    },
                    metadata: Arc::new(commit.metadata),
                    properties: commit.properties,
                    emptying: commit.emptying.map(Arc::new),
                    files: commit.files,
                };
                (event, None)
            }
            Self::PlanCompaction(plan) => (
                Event::PlanCompaction {
                    requested: time,
                    plan,
                },
                None,
            ),
            Self::RollBack(rollback) => (
                Event::RollBack {
                    rollback,
                    completed,
                },
                None,
            ),
            Self::Clean(clean, baseline) => (
                Event::Clean { clean, completed },
                Some(SideFile::Checkpoint(baseline)),
            ),
            Self::Archive { archival, swept } => (Event::Archive { archival, swept }, None),
            Self::Savepoint(saved) => {
                let commit = saved.savepoint.commit;
                (
                    Event::Savepoint { commit, completed },
                    Some(SideFile::Savepoint(saved)),
                )
            }
            Self::DeleteSavepoint { commit, completed } => {
                (Event::DeleteSavepoint { commit, completed }, None)
            }
            Self::Restore(restore, baseline) => (
                Event::Restore { restore, completed },
                Some(SideFile::Checkpoint(baseline)),
            ),
        }
    }
}
