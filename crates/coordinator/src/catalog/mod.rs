//! The catalog: names and definitions, as a function of the decisions so far. It does no I/O.
//!
//! These types are stored in the decision log as JSON, so later releases must go on reading them.

mod decision;
mod event;
mod grants;
mod ledger;
mod producers;
mod stored_table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_cluster::DecidedState;
use grebe_hudi::InstantTime;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::definition::{SourceDefinition, SourceKind, ViewDefinition};
use crate::names::TableName;

pub use self::decision::Position;
pub(crate) use self::decision::{Decision, Succession};
pub(crate) use self::event::{Emptying, Event, savepoint_instant};
pub(crate) use self::grants::Grants;
pub use self::grants::{Grant, Privilege};
pub(crate) use self::ledger::Ledger;
pub use self::producers::ProducerState;
pub(crate) use self::producers::{Producers, Sequenced};
pub(crate) use self::stored_table::{Custody, Folder, StoredTable};

/// Reserved times are remembered for this many folders besides those of the present tables.
const FORMER_FOLDERS: usize = 1000;
/// A worker that comes back is told of the erasures of this many tables.
const ERASED_TABLES: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub warehouse_id: Option<Uuid>,
    /// The spelling of each lower-case name.
    pub databases: BTreeMap<String, String>,
    pub tables: BTreeMap<Uuid, CatalogTable>,
    /// By [`TableName::key`].
    #[serde(default)]
    pub views: BTreeMap<String, Arc<ViewDefinition>>,
    /// The folders, in the warehouse, of dropped tables that may still have files.
    pub unpurged: BTreeMap<Uuid, String>,
    /// The last time that any leader has reserved, by [`Folder::key`].
    #[serde(default)]
    pub reserved_times: BTreeMap<String, InstantTime>,
    #[serde(default)]
    pub unfinished: BTreeMap<Uuid, UnfinishedTable>,
    /// By their names in lower case.
    #[serde(default)]
    pub sources: BTreeMap<String, Arc<SourceDefinition>>,
    /// By [`SourceDefinition::position_key`].
    #[serde(default)]
    pub positions: BTreeMap<String, Position>,
    #[serde(default)]
    pub dropped: BTreeMap<Uuid, DroppedTable>,
    #[serde(default)]
    pub grants: Arc<Grants>,
    /// Each table's last [`Decision::EraseCaches`].
    #[serde(default)]
    pub erased: BTreeMap<Uuid, i64>,
}

/// One that UNDROP can bring back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DroppedTable {
    pub table: CatalogTable,
    pub at_unix_millis: i64,
    grants: Vec<Grant>,
}

/// A table that was to be created with rows, some of whose files may be in its folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct UnfinishedTable {
    pub folder: Folder,
    /// None of its files is named by an earlier time.
    pub since: InstantTime,
}

impl Catalog {
    /// The database's own spelling of `name`.
    pub fn database(&self, name: &str) -> Result<String> {
        let spelling = self.databases.get(&name.to_ascii_lowercase()).cloned();
        spelling.ok_or_else(|| Error::not_found(format!("database {name} does not exist")))
    }

    pub fn view(&self, name: &TableName) -> Option<Arc<ViewDefinition>> {
        self.views.get(&name.key()).cloned()
    }

    pub fn views_in(&self, database: &str) -> impl Iterator<Item = &Arc<ViewDefinition>> {
        self.views
            .values()
            .filter(move |view| view.name.database.eq_ignore_ascii_case(database))
    }

    pub fn source(&self, name: &str) -> Option<&Arc<SourceDefinition>> {
        self.sources.get(&name.to_ascii_lowercase())
    }

    /// A source's position would no longer describe a table that is dropped, renamed or restored.
    pub fn check_no_source(&self, table: &TableName) -> Result<()> {
        refuse_for(self.sources.values().find(|it| it.writes(table)), table)
    }

    /// Nothing but its source changes the rows or the columns of a mirror.
    pub fn check_not_mirrored(&self, table: &TableName) -> Result<()> {
        let mut mirrors = self
            .sources
            .values()
            .filter(|it| it.kind == SourceKind::Postgres);
        refuse_for(mirrors.find(|it| it.writes(table)), table)
    }

    pub fn ledger(&self, table: Uuid) -> Ledger {
        let known = self.tables.get(&table);
        known.map(|it| it.ledger.clone()).unwrap_or_default()
    }

    pub fn dropped_tables(&self) -> impl Iterator<Item = &Arc<StoredTable>> {
        self.dropped.values().map(|it| &it.table.stored)
    }

    pub fn dropped_in(&self, folder: &Folder) -> Option<&DroppedTable> {
        self.dropped
            .values()
            .find(|it| it.table.stored.folder == *folder)
    }

    fn grants_mut(&mut self) -> &mut Grants {
        Arc::make_mut(&mut self.grants)
    }

    /// Also gives its grants, which a later table of its name must not inherit.
    fn remove_table(&mut self, table: &Uuid) -> Option<(CatalogTable, Vec<Grant>)> {
        if self.reserved_times.len() > self.tables.len() + self.dropped.len() + FORMER_FOLDERS {
            let present = self
                .tables
                .values()
                .map(|it| &it.stored)
                .chain(self.dropped_tables());
            let present = present.map(|it| it.folder.key());
            let present: BTreeSet<_> = present.collect();
            let former = (self.reserved_times.iter()).filter(|(key, _)| !present.contains(*key));
            let oldest = former.map(|(_, time)| *time).min();
            (self.reserved_times)
                .retain(|key, time| Some(*time) != oldest || present.contains(key));
        }
        let removed = self.tables.remove(table)?;
        let grants = self
            .grants_mut()
            .take_those_on(&removed.stored.definition.name);
        Some((removed, grants))
    }
}

fn refuse_for(source: Option<&Arc<SourceDefinition>>, table: &TableName) -> Result<()> {
    let Some(SourceDefinition { name, kind, .. }) = source.map(Arc::as_ref) else {
        return Ok(());
    };
    let other_way = match kind {
        SourceKind::Postgres => format!(", or ALTER SOURCE {name} DROP TABLE,"),
        SourceKind::Kafka => String::new(),
    };
    Err(Error::invalid(format!(
        "table {table} is written by the source {name}: run DROP SOURCE {name}{other_way} first"
    )))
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
                self.views
                    .retain(|_, view| !view.name.database.eq_ignore_ascii_case(name));
                self.grants_mut()
                    .0
                    .retain(|it| !it.database.eq_ignore_ascii_case(name));
            }
            Decision::DefineView { view } => {
                drop(self.views.insert(view.name.key(), Arc::clone(view)))
            }
            Decision::DropView { name } => {
                self.views.remove(&name.key());
                self.grants_mut().take_those_on(name);
            }
            Decision::BeginTable {
                table,
                folder,
                since,
            } => {
                let (folder, since) = (folder.clone(), *since);
                (self.unfinished).insert(*table, UnfinishedTable { folder, since });
            }
            Decision::CreateTable {
                table,
                successor_of,
            } => {
                successor_of.map(|it| self.dropped.remove(&it.dropped));
                self.unfinished.remove(&table.id);
                let stored = Arc::clone(table);
                self.tables.insert(
                    table.id,
                    CatalogTable {
                        stored,
                        ledger: Ledger::default(),
                    },
                );
            }
            Decision::SetAside {
                table: id,
                at_unix_millis,
            } => {
                if let Some((table, grants)) = self.remove_table(id) {
                    self.dropped.insert(
                        *id,
                        DroppedTable {
                            table,
                            at_unix_millis: *at_unix_millis,
                            grants,
                        },
                    );
                }
            }
            Decision::Undrop { table: id } => {
                if let Some(DroppedTable { table, grants, .. }) = self.dropped.remove(id) {
                    self.tables.insert(*id, table);
                    self.grants_mut().0.extend(grants);
                }
            }
            Decision::DropTable { table } => {
                let set_aside = self.dropped.remove(table).map(|it| it.table);
                let dropped = set_aside.or_else(|| Some(self.remove_table(table)?.0));
                if let Some(Folder::InWarehouse(path)) =
                    dropped.as_ref().map(|it| &it.stored.folder)
                {
                    self.unpurged.insert(*table, path.clone());
                }
            }
            Decision::Redefine { table } | Decision::TakeOver { table, .. } => {
                if let Some(known) = self.tables.get_mut(&table.id) {
                    let old = std::mem::replace(&mut known.stored, Arc::clone(table));
                    if let Decision::TakeOver { ledger, .. } = decision {
                        known.ledger = ledger.clone();
                    }
                    if old.definition.name != table.definition.name {
                        let grants = self.grants_mut();
                        let moved = grants.take_those_on(&old.definition.name).into_iter();
                        grants
                            .0
                            .extend(moved.map(|it| it.on(&table.definition.name)));
                    }
                }
            }
            Decision::Detach { table } => drop(self.remove_table(table)),
            Decision::Purge { table } => {
                self.unpurged.remove(table);
                self.unfinished.remove(table);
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
            Decision::DefineSource { source } => {
                self.sources
                    .insert(source.name.to_ascii_lowercase(), Arc::clone(source));
            }
            Decision::DropSource { name } => {
                if let Some(source) = self.sources.remove(&name.to_ascii_lowercase()) {
                    self.positions.remove(&source.position_key());
                }
            }
            Decision::SetPosition { source, position } => {
                self.positions.insert(source.clone(), position.clone());
            }
            Decision::Grant { grant } => drop(self.grants_mut().0.insert(grant.clone())),
            Decision::Revoke { grant } => drop(self.grants_mut().0.remove(grant)),
            Decision::EraseCaches {
                table,
                at_unix_millis,
            } => {
                self.erased.insert(*table, *at_unix_millis);
                if self.erased.len() > ERASED_TABLES {
                    let oldest = self
                        .erased
                        .iter()
                        .min_by_key(|(_, at)| **at)
                        .map(|(id, _)| *id);
                    self.erased.retain(|id, _| Some(*id) != oldest);
                }
            }
            Decision::ReleaseTimes { folder, after } => {
                self.reserved_times.insert(folder.clone(), *after);
            }
        }
    }
}
