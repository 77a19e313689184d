//! What is decided, and the catalog that the decisions add up to.
//!
//! These types are stored in the decision log as JSON, so later releases must go on reading them.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::Result;
use grebe_cluster::DecidedState;
use grebe_hudi::{CommitMetadata, CompactionPlan, Instant, InstantTime, Rollback};
use grebe_storage::Location;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::TableDefinition;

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
    /// A dropped table's files are gone, so its folder may be used again.
    Purge {
        table: Uuid,
    },
    Timeline {
        table: Uuid,
        event: Event,
    },
}

impl Decision {
    /// The table that has something to publish for this decision.
    pub fn publisher(&self) -> Option<Uuid> {
        match self {
            Self::CreateTable { table } => Some(table.id),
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
    },
    PlanCompaction {
        requested: InstantTime,
        plan: CompactionPlan,
    },
    RollBack {
        rollback: Rollback,
        completed: InstantTime,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredTable {
    pub id: Uuid,
    pub folder: Folder,
    pub definition: TableDefinition,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Folder {
    /// Relative, so that a warehouse can be moved or copied.
    InWarehouse(String),
    Outside(Location),
}

impl Folder {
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CatalogTable {
    pub stored: Arc<StoredTable>,
    /// Tells a commit whose file is lost from one that was never decided.
    pub commits: u64,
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
                self.tables
                    .insert(table.id, CatalogTable { stored, commits: 0 });
            }
            Decision::DropTable { table } => {
                let dropped = self.tables.remove(table);
                if let Some(Folder::InWarehouse(path)) =
                    dropped.as_ref().map(|it| &it.stored.folder)
                {
                    self.unpurged.insert(*table, path.clone());
                }
            }
            Decision::Purge { table } => {
                self.unpurged.remove(table);
            }
            Decision::Timeline { table, event } => {
                if let (Some(table), Event::Commit { .. }) = (self.tables.get_mut(table), event) {
                    table.commits += 1;
                }
            }
        }
    }
}
