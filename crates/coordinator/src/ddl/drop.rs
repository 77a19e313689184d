//! Dropping databases and tables.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_cluster::Share;

use super::Ddl;
use crate::catalog::Decision;
use crate::locks::Locks;
use crate::names::{DEFAULT_DATABASE, TableName};
use crate::table::Table;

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
        self.remove_tables(tables, false, Some(&name)).await
    }

    pub async fn drop_table(self: Arc<Self>, name: TableName, _locks: Locks) -> Result<()> {
        self.hand_back_if_attached(&name).await?;
        let _turn = self.directory.name_turn(&name).await;
        self.remove_tables(vec![self.directory.table(&name)?], false, None)
            .await
    }

    async fn hand_back_if_attached(&self, name: &TableName) -> Result<()> {
        match self.tables.get(name) {
            Some(table) if table.entry().is_attached() => self.hand_back(name).await,
            _ => Ok(()),
        }
    }

    /// The files of an attached table stay in any case. The caller has the turns of their names.
    pub(super) async fn remove_tables(
        &self,
        mut tables: Vec<Arc<Table>>,
        detaches: bool,
        database: Option<&str>,
    ) -> Result<()> {
        tables.sort_by_key(|table| table.id());
        let keeps_files = |table: &Table| detaches || table.entry().is_attached();
        let decide = || {
            let removals = tables.iter().map(|table| match keeps_files(table) {
                true => Decision::Detach { table: table.id() },
                false => Decision::DropTable { table: table.id() },
            });
            let database = database.map(|name| Decision::DropDatabase { name: name.into() });
            self.term
                .decide_in_catalog(removals.chain(database).collect())
        };
        let (mut no_events, mut no_purges) = (Vec::new(), Vec::new());
        for table in &tables {
            no_purges.push(self.folders.purge_turns.exclusive(table.id()).await);
            no_events.push(table.deciding.write().await);
            // No event may be left half published in a folder that stays. In any other, the
            // commits under way are still acknowledged.
            if table.is_loaded() && (keeps_files(table) || !table.backlog.has_failure()) {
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
        for table in &tables {
            self.try_to_purge(table.id()).await;
        }
        Ok(())
    }
}
