//! A table's definition at one moment, in the forms that callers and workers need.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use grebe_base::Result;
use grebe_hudi::{CommitMetadata, InstantTime, Operation};
use grebe_storage::Location;
use grebe_tasks::{InlineFile, TableInfo};

use crate::catalog::{Custody, StoredTable};
use crate::definition::TableDefinition;

#[derive(Debug)]
pub struct TableEntry {
    pub definition: TableDefinition,
    pub info: Arc<TableInfo>,
    pub(crate) stored: Arc<StoredTable>,
    commit_extra: OnceLock<BTreeMap<String, String>>,
}

impl TableEntry {
    pub(crate) fn new(warehouse: &Location, stored: Arc<StoredTable>) -> Result<Arc<Self>> {
        Ok(Self::at(
            stored.folder.location(warehouse)?,
            stored,
            Vec::new(),
        ))
    }

    fn at(location: Location, stored: Arc<StoredTable>, unstored: Vec<InlineFile>) -> Arc<Self> {
        let definition = stored.definition.clone();
        let info = Arc::new(TableInfo {
            id: stored.id,
            name: definition.name.to_string(),
            location,
            config: definition.config.clone(),
            schema: definition.schema.clone(),
            target_file_bytes: definition.settings.target_file_bytes,
            uncommitted: Vec::new(),
            unstored,
        });
        Arc::new(Self {
            definition,
            info,
            stored,
            commit_extra: OnceLock::new(),
        })
    }

    pub(crate) fn changed(&self, change: impl FnOnce(&mut StoredTable)) -> Arc<Self> {
        let mut stored = StoredTable::clone(&self.stored);
        change(&mut stored);
        Self::at(
            self.info.location.clone(),
            Arc::new(stored),
            self.info.unstored.clone(),
        )
    }

    pub(crate) fn with_unstored(self: Arc<Self>, files: Vec<InlineFile>) -> Arc<Self> {
        if files.is_empty() && self.info.unstored.is_empty() {
            return self;
        }
        Self::at(self.info.location.clone(), Arc::clone(&self.stored), files)
    }

    /// With the columns that it had at `time`.
    pub fn as_of(self: &Arc<Self>, time: InstantTime) -> Arc<Self> {
        let schema = self.definition.schema.as_of(time);
        if schema == self.definition.schema {
            return Arc::clone(self);
        }
        self.changed(|stored| stored.definition.schema = schema)
    }

    /// Whether its files were there before it, and outlive it.
    pub fn is_attached(&self) -> bool {
        self.stored.attached
    }

    pub(crate) fn is_followed(&self) -> bool {
        self.stored.custody != Custody::Grebe
    }

    /// A commit with the table's schema and no files yet.
    pub(crate) fn new_commit(&self, operation: Operation) -> CommitMetadata {
        let extra = || self.info.schema.commit_extra(&self.info.config);
        CommitMetadata {
            extra: self.commit_extra.get_or_init(extra).clone(),
            ..CommitMetadata::new(operation, String::new())
        }
    }
}
