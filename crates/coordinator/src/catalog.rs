//! What is decided, and the catalog that the decisions add up to.
//!
//! These types are stored in the decision log as JSON, so later releases must go on reading them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grebe_base::Result;
use grebe_cluster::DecidedState;
use grebe_hudi::{
    Action, Archival, Clean, CommitMetadata, CompactionPlan, History, Instant, InstantTime,
    Restore, Rollback, State,
};
use grebe_storage::Location;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::TableDefinition;
use crate::write::Producers;

/// Reserved times are remembered for this many folders besides those of the present tables.
const FORMER_FOLDERS: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Decision {
    CreateWarehouse {
        id: Uuid,
    },
    CreateDatabase {
        name: String,
    },
    DropDatabase {
        name: String,
    },
    CreateTable {
        table: Arc<StoredTable>,
    },
    DropTable {
        table: Uuid,
    },
    /// Takes the place of what is stored of the table with this id.
    Redefine {
        table: Arc<StoredTable>,
    },
    /// Grebe begins to write a table that it has followed.
    Claim {
        table: Arc<StoredTable>,
        ledger: Ledger,
    },
    /// The table leaves the catalog, and its files stay.
    Detach {
        table: Uuid,
    },
    /// A dropped table's files are gone, so its folder may be used again.
    Purge {
        table: Uuid,
    },
    Timeline {
        table: Uuid,
        event: Event,
    },
    /// The leader may name files in this folder by any time up to `through`.
    ReserveTimes {
        folder: String,
        through: InstantTime,
    },
    /// The leader has named no file there by a time later than `after`, and never will.
    ReleaseTimes {
        folder: String,
        after: InstantTime,
    },
}

impl Decision {
    pub fn event(&self) -> Option<&Event> {
        match self {
            Self::Timeline { event, .. } => Some(event),
            _ => None,
        }
    }

    /// The table that has something to publish for this decision.
    pub fn publisher(&self) -> Option<Uuid> {
        match self {
            Self::CreateTable { table } if !table.attached => Some(table.id),
            Self::Timeline { table, .. } => Some(*table),
            _ => None,
        }
    }
}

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

/// What is decided about a table that its timeline cannot be trusted to say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// Tells a commit whose file is lost from one that was never decided.
    pub commits: u64,
    /// The time in the name of the checkpoint that counts.
    pub checkpoint: Option<InstantTime>,
    pub history: History,
    /// The completion time of each commit's savepoint.
    pub savepoints: BTreeMap<InstantTime, InstantTime>,
    /// When each instant was rolled back, until archival has passed it.
    pub rolled_back: BTreeMap<InstantTime, InstantTime>,
    /// An instant that completed later than this is another writer's.
    #[serde(default)]
    pub latest: Option<InstantTime>,
    /// When an attached table was claimed. Its earlier commits are in a side file of that name.
    #[serde(default)]
    pub claimed: Option<InstantTime>,
    #[serde(default)]
    pub producers: Producers,
}

impl Ledger {
    pub fn apply(&mut self, event: &Event) {
        let time = event
            .outcome()
            .map(|it| it.completion().unwrap_or(it.requested));
        self.latest = self.latest.max(time);
        match event {
            Event::Commit {
                instant,
                metadata,
                emptying,
                ..
            } => {
                self.commits += 1 + u64::from(emptying.is_some());
                self.producers.apply(*instant, metadata);
            }
            Event::PlanCompaction { .. } => {}
            Event::RollBack {
                rollback,
                completed,
            } => {
                self.rolled_back
                    .insert(rollback.target.requested, *completed);
            }
            Event::Clean { clean, .. } => self.checkpoint = Some(clean.requested),
            Event::Archive { archival, swept } => {
                self.history = archival.history.clone();
                self.rolled_back.retain(|time, _| !swept.contains(time));
            }
            Event::Savepoint { commit, completed } => {
                self.savepoints.insert(*commit, *completed);
            }
            Event::DeleteSavepoint { commit, .. } => {
                self.savepoints.remove(commit);
            }
            Event::Restore { restore, completed } => {
                self.checkpoint = Some(restore.requested);
                let unfinished = restore
                    .undone
                    .iter()
                    .filter(|it| !matches!(it.state, State::Completed(_)));
                self.rolled_back
                    .extend(unfinished.map(|it| (it.requested, *completed)));
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredTable {
    pub id: Uuid,
    pub folder: Folder,
    pub definition: TableDefinition,
    /// Its files were there before it, and a DROP leaves them.
    #[serde(default)]
    pub attached: bool,
    #[serde(default)]
    pub custody: Custody,
}

/// Who writes a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Custody {
    #[default]
    Grebe,
    /// Another program may, until Grebe's first write.
    Followed,
    /// Another program did while Grebe had it, as this shows. It is followed, and not written.
    Contested(String),
    /// As `Contested`, and Grebe committed after the other program's `writes` had begun.
    Overlapped {
        evidence: String,
        writes: Vec<InstantTime>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Folder {
    /// Relative, so that a warehouse can be moved or copied.
    InWarehouse(String),
    Outside(Location),
}

impl Folder {
    /// Differs from that of any other folder.
    pub fn key(&self) -> String {
        match self {
            Self::InWarehouse(path) => path.clone(),
            Self::Outside(location) => location.to_string(),
        }
    }

    pub fn location(&self, warehouse: &Location) -> Result<Location> {
        match self {
            Self::InWarehouse(path) => warehouse.join(path),
            Self::Outside(location) => Ok(location.clone()),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub warehouse_id: Option<Uuid>,
    /// The spelling of each lower-case name.
    pub databases: BTreeMap<String, String>,
    pub tables: BTreeMap<Uuid, CatalogTable>,
    /// The folders, in the warehouse, of dropped tables that may still have files.
    pub unpurged: BTreeMap<Uuid, String>,
    /// The last time that any leader has reserved, by [`Folder::key`].
    #[serde(default)]
    pub reserved_times: BTreeMap<String, InstantTime>,
}

impl Catalog {
    fn remove_table(&mut self, table: &Uuid) -> Option<CatalogTable> {
        if self.reserved_times.len() > self.tables.len() + FORMER_FOLDERS {
            let present = self.tables.values().map(|it| it.stored.folder.key());
            let present: BTreeSet<_> = present.collect();
            let former = (self.reserved_times.iter()).filter(|(key, _)| !present.contains(*key));
            let oldest = former.map(|(_, time)| *time).min();
            (self.reserved_times)
                .retain(|key, time| Some(*time) != oldest || present.contains(key));
        }
        self.tables.remove(table)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CatalogTable {
    pub stored: Arc<StoredTable>,
    pub ledger: Ledger,
}

impl DecidedState for Catalog {
    type Change = Decision;

    fn apply(&mut self, decision: &Decision) {
        match decision {
            Decision::CreateWarehouse { id } => self.warehouse_id = Some(*id),
            Decision::CreateDatabase { name } => {
                self.databases
                    .insert(name.to_ascii_lowercase(), name.clone());
            }
            Decision::DropDatabase { name } => {
                self.databases.remove(&name.to_ascii_lowercase());
            }
            Decision::CreateTable { table } => {
                let stored = Arc::clone(table);
                self.tables.insert(
                    table.id,
                    CatalogTable {
                        stored,
                        ledger: Ledger::default(),
                    },
                );
            }
            Decision::DropTable { table } => {
                let dropped = self.remove_table(table);
                if let Some(Folder::InWarehouse(path)) =
                    dropped.as_ref().map(|it| &it.stored.folder)
                {
                    self.unpurged.insert(*table, path.clone());
                }
            }
            Decision::Redefine { table } | Decision::Claim { table, .. } => {
                if let Some(known) = self.tables.get_mut(&table.id) {
                    known.stored = Arc::clone(table);
                    if let Decision::Claim { ledger, .. } = decision {
                        known.ledger = ledger.clone();
                    }
                }
            }
            Decision::Detach { table } => drop(self.remove_table(table)),
            Decision::Purge { table } => {
                self.unpurged.remove(table);
            }
            Decision::Timeline { table, event } => {
                if let Some(table) = self.tables.get_mut(table) {
                    table.ledger.apply(event);
                }
            }
            Decision::ReserveTimes { folder, through } => {
                let last = self.reserved_times.entry(folder.clone());
                let last = last.or_insert(*through);
                *last = (*last).max(*through);
            }
            Decision::ReleaseTimes { folder, after } => {
                self.reserved_times.insert(folder.clone(), *after);
            }
        }
    }
}
