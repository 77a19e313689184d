//! The tables that a plan was made for, and the lock that each needs while it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_coordinator::{LockMode, TableEntry, TableName};

use crate::Engine;

#[derive(Default)]
pub(crate) struct Tables(BTreeMap<TableName, (Arc<TableEntry>, Option<LockMode>)>);

impl Tables {
    /// Looks a table up, once for the whole statement. A write adds its target first.
    pub async fn add(
        &mut self,
        engine: &Engine,
        name: &TableName,
        lock: Option<LockMode>,
    ) -> Result<Arc<TableEntry>> {
        if let Some((entry, held)) = self.0.get_mut(name) {
            *held = held.or(lock);
            return Ok(Arc::clone(entry));
        }
        let entry = engine.coordinator.table(name).await?;
        self.0.insert(name.clone(), (Arc::clone(&entry), lock));
        Ok(entry)
    }

    /// A table that has been added, and whether the statement locks it before it runs.
    pub fn target(&self, name: &TableName) -> Result<(Arc<TableEntry>, bool)> {
        let found = self.0.get(name);
        let (entry, lock) = found.ok_or_else(|| Error::internal(format!("{name} was left out")))?;
        Ok((Arc::clone(entry), lock.is_some()))
    }

    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.0.keys()
    }

    pub fn locked(&self) -> impl Iterator<Item = (&TableEntry, LockMode)> {
        let tables = self.0.values();
        tables.filter_map(|(entry, lock)| Some((entry.as_ref(), (*lock)?)))
    }

    /// Whether the plan is still right for this table.
    pub fn agree_with(&self, present: &TableEntry) -> bool {
        (self.0.get(&present.definition.name)).is_some_and(|(planned, _)| {
            let (planned, present) = (&planned.info, &present.info);
            planned.id == present.id
                && planned.schema == present.schema
                && planned.config == present.config
        })
    }

    /// A table that cannot be looked up is not, and planning again will say why.
    pub async fn are_current(&self, engine: &Engine) -> bool {
        for name in self.names() {
            if !(engine.coordinator.table(name).await).is_ok_and(|it| self.agree_with(&it)) {
                return false;
            }
        }
        true
    }
}
