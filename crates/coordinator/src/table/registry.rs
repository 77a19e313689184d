//! The tables of a term by name, and snapshots across them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use grebe_base::{Error, Result};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use uuid::Uuid;

use super::{Table, TableEntry, Version};
use crate::names::TableName;

#[derive(Default)]
pub(crate) struct Tables {
    by_name: RwLock<BTreeMap<TableName, Arc<Table>>>,
    /// Written while one decision is applied to several tables, and read to take their versions.
    applying: RwLock<()>,
    snapshots: Mutex<Vec<Weak<Versions>>>,
}

/// All tables as they were at one moment. A table's version is taken only when it is first read,
/// or about to change.
#[derive(Default)]
pub(crate) struct Versions(Mutex<BTreeMap<Uuid, Version>>);

impl Versions {
    pub fn of(&self, table: &Arc<Table>) -> Version {
        let mut taken = self.0.lock();
        let version = taken.entry(table.id()).or_insert_with(|| table.version());
        version.clone()
    }

    pub fn replace(&self, version: Version) {
        self.0.lock().insert(version.table.id(), version);
    }
}

impl Tables {
    pub fn get(&self, name: &TableName) -> Option<Arc<Table>> {
        self.by_name.read().get(name).cloned()
    }

    /// The table of `entry`, and not a later one of that name.
    pub fn same(&self, entry: &TableEntry) -> Result<Arc<Table>> {
        let name = &entry.definition.name;
        let table = self.get(name).filter(|it| it.id() == entry.info.id);
        table.ok_or_else(|| Error::not_found(format!("table {name} was dropped or renamed")))
    }

    /// By name.
    pub fn all(&self) -> Vec<Arc<Table>> {
        self.by_name.read().values().cloned().collect()
    }

    pub fn loaded(&self) -> Vec<Arc<Table>> {
        let tables = self.by_name.read();
        tables
            .values()
            .filter(|it| it.is_loaded())
            .cloned()
            .collect()
    }

    /// Of those that are loaded, with their history.
    pub fn bytes(&self) -> u64 {
        let bytes = |table: &Arc<Table>| {
            let state = table.state.lock();
            state.live_bytes + state.past.superseded_bytes
        };
        self.loaded().iter().map(bytes).sum()
    }

    pub fn insert(&self, table: Arc<Table>) {
        let name = table.entry().definition.name.clone();
        self.by_name.write().insert(name, table);
    }

    pub fn remove(&self, table: &Table) {
        self.by_name.write().remove(&table.entry().definition.name);
    }

    /// Gives the table an entry of another name. No lookup finds it under both names, or neither.
    pub fn rename(&self, table: &Arc<Table>, entry: Arc<TableEntry>) {
        let (mut state, mut tables) = (table.state.lock(), self.by_name.write());
        tables.remove(&table.entry().definition.name);
        tables.insert(entry.definition.name.clone(), Arc::clone(table));
        table.set_entry(&mut state, entry);
    }

    /// Unless `old` has been removed or replaced.
    pub fn replace(&self, old: &Arc<Table>, new: &Arc<Table>) -> bool {
        let mut tables = self.by_name.write();
        let listed = tables.get_mut(&old.entry().definition.name);
        let listed = listed.filter(|listed| Arc::ptr_eq(listed, old));
        listed.map(|listed| *listed = Arc::clone(new)).is_some()
    }

    /// Each decision is in all of them or in none.
    pub fn versions_of(&self, tables: &[Arc<Table>]) -> Vec<Version> {
        let _whole_decisions = self.applying.read();
        tables.iter().map(Table::version).collect()
    }

    pub fn snapshot(&self) -> Arc<Versions> {
        let (_whole_decisions, versions) = (self.applying.read(), Arc::default());
        let mut snapshots = self.snapshots.lock();
        snapshots.retain(|it| it.strong_count() > 0);
        snapshots.push(Arc::downgrade(&versions));
        versions
    }

    /// No versions of several tables are taken while the result lives.
    pub fn apply_at_once(&self) -> RwLockWriteGuard<'_, ()> {
        self.applying.write()
    }

    /// Gives the open snapshots a table as it is, before it changes.
    pub fn preserve(&self, table: &Arc<Table>) {
        let open = Vec::from_iter(self.snapshots.lock().iter().filter_map(Weak::upgrade));
        open.iter().for_each(|versions| drop(versions.of(table)));
    }
}
