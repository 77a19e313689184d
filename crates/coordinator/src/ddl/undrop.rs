//! Dropped tables: bringing one back, and deleting those whose day is over.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use grebe_hudi::InstantTime;

use super::{Ddl, name_is_taken};
use crate::catalog::{Decision, DroppedTable, StoredTable};
use crate::locks::Locks;
use crate::names::TableName;

pub const DROPPED_TABLES_STAY: Duration = Duration::from_secs(24 * 60 * 60);

impl Ddl {
    /// Each with the time of its DROP, oldest first.
    pub(super) fn dropped_as(&self, name: &TableName) -> Vec<(Arc<StoredTable>, i64)> {
        let catalog = self.term.catalog();
        let all = catalog
            .dropped
            .values()
            .map(|it| (Arc::clone(&it.table.stored), it.at_unix_millis));
        let mut named = Vec::from_iter(all.filter(|(it, _)| it.definition.name == *name));
        named.sort_by_key(|(_, at)| *at);
        named
    }

    /// Brings back the table that was last dropped under this name.
    pub async fn undrop(self: Arc<Self>, name: TableName, _exclusive: Locks) -> Result<()> {
        let _name = self.directory.name_turn(&name).await;
        if self.tables.get(&name).is_some() {
            return Err(name_is_taken(&name));
        }
        self.check_no_view(&name)?;
        let gone = || {
            Error::not_found(format!(
                "no dropped table {name} is kept: one stays for a day, unless it is purged or a new table takes its folder"
            ))
        };
        let (stored, dropped_at) = self.dropped_as(&name).pop().ok_or_else(gone)?;
        let mut revived = StoredTable::clone(&stored);
        revived.definition.name.database = self.term.catalog().database(&name.database)?;
        let revived = Arc::new(revived);
        let folder = self
            .take_folder(&name, &revived.folder, revived.definition.format, true)
            .await?;
        if folder
            .dropped
            .as_ref()
            .is_none_or(|it| it.table.stored.id != stored.id)
        {
            return Err(gone());
        }
        let table = self.directory.new_table(Arc::clone(&revived))?;
        // Which of its puts were in doubt is no longer known.
        let until = dropped_at + self.term.grace.as_millis() as i64;
        let now = InstantTime::from_unix_millis(table.clock(self.term.env.unix_millis()))?;
        table.late_files.lock().expect_any(now, until)?;
        let decisions = vec![
            Decision::Undrop { table: stored.id },
            Decision::Redefine { table: revived },
        ];
        self.term.decide_in_catalog(decisions).await?;
        self.tables.insert(table);
        Ok(())
    }

    /// And those whose purge has failed.
    pub async fn purge_expired(&self) {
        let last = self.term.env.unix_millis() - DROPPED_TABLES_STAY.as_millis() as i64;
        let has_expired = |it: &&DroppedTable| it.at_unix_millis <= last;
        let expired = Vec::from_iter(
            self.term
                .catalog()
                .dropped
                .values()
                .filter(has_expired)
                .map(|it| it.table.stored.id),
        );
        let unpurged = Vec::from_iter(self.term.catalog().unpurged.keys().copied());
        for table in expired.into_iter().chain(unpurged) {
            self.try_to_purge(table).await;
        }
    }
}
