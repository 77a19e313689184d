//! Finding a table by its name, and making it ready to be read or written.
//!
//! A table that Grebe writes is loaded when it is first used. An attached table is *followed*, by
//! listing its timeline for each query, until Grebe's first write *takes it over*. While Grebe has
//! a table, its properties bar other writers. If one writes it all the same, it is *contested*:
//! followed again, and not written.

mod follow;
mod load;
mod take_over;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_storage::{Stores, memory_bucket};
use grebe_tasks::open_table_store;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};

use crate::catalog::StoredTable;
use crate::commits::Commits;
use crate::names::TableName;
use crate::other_writers::OtherWriters;
use crate::services::Services;
use crate::table::{Table, TableEntry, Tables};
use crate::term::Term;
use crate::times::Times;
use crate::turns::Turns;

/// A table may be replaced by another `Table` while it is being opened, but not again and again.
const OPENING_ATTEMPTS: usize = 4;

pub(crate) struct Directory {
    term: Arc<Term>,
    pub stores: Arc<dyn Stores>,
    tables: Arc<Tables>,
    times: Arc<Times>,
    commits: Arc<Commits>,
    other_writers: Arc<OtherWriters>,
    services: Arc<Services>,
    /// By lower-case name.
    database_turns: Turns<String>,
    name_turns: Turns<TableName>,
}

/// Nobody else creates, drops or redefines a table of one name while this lives.
pub(crate) type NameTurn = (OwnedRwLockReadGuard<()>, OwnedRwLockWriteGuard<()>);

impl Directory {
    pub fn new(
        term: &Arc<Term>,
        tables: &Arc<Tables>,
        times: &Arc<Times>,
        commits: &Arc<Commits>,
        other_writers: &Arc<OtherWriters>,
        services: &Arc<Services>,
    ) -> Arc<Self> {
        Arc::new(Self {
            term: Arc::clone(term),
            stores: term.stores(),
            tables: Arc::clone(tables),
            times: Arc::clone(times),
            commits: Arc::clone(commits),
            other_writers: Arc::clone(other_writers),
            services: Arc::clone(services),
            database_turns: Turns::default(),
            name_turns: Turns::default(),
        })
    }

    pub async fn name_turn(&self, name: &TableName) -> NameTurn {
        let database = self
            .database_turns
            .shared(name.database.to_ascii_lowercase());
        (
            database.await,
            self.name_turns.exclusive(name.clone()).await,
        )
    }

    /// The turns of two names, which may be one. All callers take them in the same order.
    pub async fn name_turns(&self, one: &TableName, other: &TableName) -> impl Sized + use<> {
        let (mut databases, mut names) = (Vec::new(), Vec::new());
        for database in BTreeSet::from([one, other].map(|it| it.database.to_ascii_lowercase())) {
            databases.push(self.database_turns.shared(database).await);
        }
        for name in BTreeSet::from([one.clone(), other.clone()]) {
            names.push(self.name_turns.exclusive(name).await);
        }
        (databases, names)
    }

    /// As a turn for each name in the database.
    pub async fn database_turn(&self, name: &str) -> OwnedRwLockWriteGuard<()> {
        (self.database_turns.exclusive(name.to_ascii_lowercase())).await
    }

    /// A table of the catalog, not yet loaded. One whose storage this node has no way to reach
    /// keeps its name, so that it can be dropped, and gives the cause when it is used.
    pub fn new_table(&self, stored: Arc<StoredTable>) -> Result<Arc<Table>> {
        let entry = TableEntry::new(&self.term.warehouse, stored)?;
        let table = match open_table_store(&*self.stores, &entry.info.location) {
            Ok(store) => Table::new(entry, store),
            Err(cause) => {
                let cause = cause.context(format_args!("table {}", entry.info.name));
                let table = Table::new(entry, memory_bucket(&self.term.env)?);
                table.failure.get_or_init(|| cause);
                table
            }
        };
        Ok(Arc::new(table))
    }

    pub fn tables_in(&self, database: &str) -> Result<Vec<Arc<Table>>> {
        let (database, mut tables) = (self.term.catalog().database(database)?, self.tables.all());
        tables.retain(|it| it.entry().definition.name.database == database);
        Ok(tables)
    }

    /// It may not be loaded.
    pub fn table(&self, name: &TableName) -> Result<Arc<Table>> {
        self.tables.get(name).ok_or_else(|| {
            let catalog = self.term.catalog();
            match catalog.database(&name.database) {
                Ok(_) if catalog.view(name).is_some() => {
                    Error::invalid(format!("{name} is a view, and this needs a table"))
                }
                Ok(_) => Error::not_found(format!("table {name} does not exist")),
                Err(no_database) => no_database,
            }
        })
    }

    /// The table, ready to be read as it is now.
    pub async fn open(self: &Arc<Self>, name: &TableName) -> Result<Arc<Table>> {
        for _ in 0..OPENING_ATTEMPTS {
            let table = self.table(name)?;
            table.check_not_failed()?;
            if let Some(following) = &table.following {
                let _turn = following.shared.turn.lock().await;
                match self.follow(&table, following).await? {
                    Some(table) => return Ok(table),
                    None => continue,
                }
            }
            let loaded = self.load(&table).await;
            if table.check_no_intrusion().is_ok() {
                return loaded.map(|()| table);
            }
            self.term.run(Arc::clone(self).give_way(table)).await?;
        }
        Err(keeps_changing(name))
    }

    /// The table, ready to be written.
    pub async fn open_to_write(self: &Arc<Self>, name: &TableName) -> Result<Arc<Table>> {
        for _ in 0..OPENING_ATTEMPTS {
            let table = self.open(name).await?;
            if table.following.is_some() {
                self.term.run(Arc::clone(self).take_over(table)).await?;
                continue;
            }
            if table.backlog.has_failure() || !table.bars_other_writers() {
                let (directory, table) = (Arc::clone(self), Arc::clone(&table));
                let prepare = async move {
                    directory.commits.retry_failed_commits(&table).await?;
                    match table.bars_other_writers() {
                        true => Ok(()),
                        false => directory.other_writers.check_none(&table).await,
                    }
                };
                self.term.run(prepare).await?;
            }
            return Ok(table);
        }
        Err(keeps_changing(name))
    }
}

fn keeps_changing(name: &TableName) -> Error {
    Error::unavailable(format!("table {name} keeps being replaced"))
}
