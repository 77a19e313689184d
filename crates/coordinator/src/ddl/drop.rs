//! Dropping databases and tables.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_cluster::Share;

use super::Ddl;
use crate::catalog::{Decision, Folder};
use crate::locks::Locks;
use crate::names::{DEFAULT_DATABASE, TableName};
use crate::table::Table;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Removal {
    /// UNDROP can bring the table back.
    SetAside,
    Purge,
    Detach,
}

impl Ddl {
    /// Drops the `locked` tables with it, and fails if it has others.
    pub async fn drop_database(
        self: Arc<Self>,
        name: String,
        locked: Vec<TableName>,
        cascade: bool,
        _locks: Locks,
    ) -> Result<()> {
        if name.eq_ignore_ascii_case(DEFAULT_DATABASE) {
            return Err(Error::invalid("the default database cannot be dropped"));
        }
        for table in &locked {
            self.hand_back_if_attached(table).await?;
        }
        let _turn = self.directory.database_turn(&name).await;
        let tables = self.directory.tables_in(&name)?;
        let mut names = tables
            .iter()
            .map(|table| table.entry().definition.name.clone());
        if let Some(other) = names.find(|name| !locked.contains(name)) {
            return Err(Error::invalid(format!(
                "database {name} still has table {}: drop it first, or use CASCADE",
                other.table
            )));
        }
        if let Some(view) = self
            .term
            .catalog()
            .views_in(&name)
            .next()
            .filter(|_| !cascade)
        {
            return Err(Error::invalid(format!(
                "database {name} still has view {}: drop it first, or use CASCADE",
                view.name.table
            )));
        }
        self.remove_tables(tables, self.default_removal().await, Some(&name))
            .await
            .map(drop)
    }

    /// Says whether UNDROP can bring it back.
    pub async fn drop_table(self: Arc<Self>, name: TableName, _locks: Locks) -> Result<bool> {
        // The trial of storage is spared where there is no table.
        self.directory.table(&name)?;
        self.remove_table(&name, self.default_removal().await).await
    }

    /// Deletes the table of that name and the dropped ones, with all that the warehouse has of them.
    pub async fn purge_table(self: Arc<Self>, name: TableName, _locks: Locks) -> Result<()> {
        let mut purged = Vec::from_iter(self.dropped_as(&name).iter().map(|(it, _)| it.id));
        if purged.is_empty() || self.tables.get(&name).is_some() {
            purged.push(self.directory.table(&name)?.id());
            self.remove_table(&name, Removal::Purge).await?;
        }
        let erase = async {
            // Each step is tried again once it is decided, so none may wait for another's success.
            let mut outcome = Ok(());
            for table in purged {
                outcome = outcome
                    .and(self.purge(table).await)
                    .and(self.workers.erase_caches(table).await);
            }
            outcome.and(self.term.checkpoint().await)
        };
        erase.await.map_err(|cause| {
            Error::unknown(format!(
                "table {name} is dropped, but not all of it is deleted yet, and Grebe keeps trying: {cause}"
            ))
        })
    }

    /// Whoever drops a table on full storage needs the room.
    async fn default_removal(&self) -> Removal {
        match self.term.is_nearly_full().await {
            true => Removal::Purge,
            false => Removal::SetAside,
        }
    }

    async fn remove_table(&self, name: &TableName, removal: Removal) -> Result<bool> {
        self.hand_back_if_attached(name).await?;
        let _turn = self.directory.name_turn(name).await;
        self.remove_tables(vec![self.directory.table(name)?], removal, None)
            .await
    }

    async fn hand_back_if_attached(&self, name: &TableName) -> Result<()> {
        match self.tables.get(name) {
            Some(table) if table.entry().is_attached() => self.hand_back(name).await,
            _ => Ok(()),
        }
    }

    /// The files of an attached table stay in any case. The caller has the turns of their names. Says
    /// whether all were set aside.
    pub(super) async fn remove_tables(
        &self,
        mut tables: Vec<Arc<Table>>,
        removal: Removal,
        database: Option<&str>,
    ) -> Result<bool> {
        tables.sort_by_key(|table| table.id());
        let detaches = removal == Removal::Detach;
        let keeps_files = |table: &Table| detaches || table.entry().is_attached();
        let is_set_aside = |table: &Table| {
            removal == Removal::SetAside
                && !keeps_files(table)
                && matches!(table.entry().stored.folder, Folder::InWarehouse(_))
        };
        let decide = || {
            let at_unix_millis = self.term.env.unix_millis();
            let removals = tables.iter().map(|table| {
                match (table.id(), keeps_files(table), is_set_aside(table)) {
                    (table, true, _) => Decision::Detach { table },
                    (table, _, true) => Decision::SetAside {
                        table,
                        at_unix_millis,
                    },
                    (table, ..) => Decision::DropTable { table },
                }
            });
            let database = database.map(|name| Decision::DropDatabase { name: name.into() });
            let purged = tables.iter().filter(|_| removal == Removal::Purge);
            let erasures = purged.map(|it| Decision::EraseCaches {
                table: it.id(),
                at_unix_millis,
            });
            self.term
                .decide_in_catalog(removals.chain(erasures).chain(database).collect())
        };
        let (mut no_events, mut no_purges) = (Vec::new(), Vec::new());
        for table in &tables {
            no_purges.push(self.folders.purge_turns.exclusive(table.id()).await);
            no_events.push(table.deciding.write().await);
            // No event may be left half published in a folder that stays. In any other, the
            // commits under way are still acknowledged.
            if is_set_aside(table)
                || table.is_loaded() && (keeps_files(table) || !table.backlog.has_failure())
            {
                self.commits.publish_backlog(table).await?;
            }
        }
        self.other_writers.admit(&tables, detaches).await?;
        self.term.making_room(Share::All, decide).await?;
        for table in &tables {
            table.dropped.cancel();
            self.tables.remove(table);
        }
        drop(no_events);
        for table in &tables {
            table.close().await;
            self.services.forget(table);
            self.workers.forget(table.id(), None);
            if keeps_files(table) && table.is_loaded() {
                table.delete_side_files().await;
            }
        }
        drop(no_purges);
        for table in tables.iter().filter(|it| !is_set_aside(it)) {
            self.try_to_purge(table.id()).await;
        }
        Ok(tables.iter().all(|it| is_set_aside(it)))
    }
}
