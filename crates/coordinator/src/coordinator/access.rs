//! Who may read or change which table. SQL, Flight, the gRPC API and the console all ask here.
//!
//! A table is judged by its name before it is looked up, so a refusal is the same whether or not it
//! exists. Listings leave out what their user may not read.

use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Identity, Result, Right};

use super::Coordinator;
use crate::catalog::{Grant, Grants, Privilege};
use crate::definition::ViewDefinition;
use crate::names::{DEFAULT_DATABASE, TableName};
use crate::services::CompactionRecord;
use crate::session::{LockEntry, TransactionEntry};
use crate::table::TableEntry;

/// The warehouse as one user may see it, by the grants of one moment.
pub struct Access<'a> {
    coordinator: &'a Coordinator,
    who: &'a Identity,
    grants: Arc<Grants>,
}

impl Coordinator {
    pub async fn access<'a>(&'a self, who: &'a Identity) -> Result<Access<'a>> {
        let grants = Arc::clone(&self.leader().await?.term.catalog().grants);
        Ok(Access {
            coordinator: self,
            who,
            grants,
        })
    }

    pub async fn allows(
        &self,
        who: &Identity,
        needed: Privilege,
        name: &TableName,
    ) -> Result<bool> {
        Ok(who.right >= needed.right() || self.access(who).await?.allows(needed, name))
    }

    pub async fn authorize(
        &self,
        who: &Identity,
        needed: Privilege,
        name: &TableName,
    ) -> Result<()> {
        match self.allows(who, needed, name).await? {
            true => Ok(()),
            false => Err(who.refusal(format_args!(
                "the {} right or a grant of {needed} on {name}",
                needed.right()
            ))),
        }
    }
}

impl Access<'_> {
    fn allows(&self, needed: Privilege, name: &TableName) -> bool {
        self.who.right >= needed.right() || self.grants.allow(&self.who.user, needed, name)
    }

    pub fn sees(&self, name: &TableName) -> bool {
        self.allows(Privilege::Select, name)
    }

    /// Whether it covers the whole warehouse.
    pub fn sees_all(&self) -> bool {
        self.who.right >= Right::Read
    }

    /// Every session starts in the default one.
    fn sees_database(&self, name: &str) -> bool {
        self.sees_all()
            || name.eq_ignore_ascii_case(DEFAULT_DATABASE)
            || self.grants.reach_into(&self.who.user, name)
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        let mut databases = self.coordinator.databases().await?;
        databases.retain(|it| self.sees_database(it));
        Ok(databases)
    }

    /// Its own spelling. One that the user may not see does not exist.
    pub async fn database(&self, name: &str) -> Result<String> {
        let found = self
            .databases()
            .await?
            .into_iter()
            .find(|it| it.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::not_found(format!("database {name} does not exist")))
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<Arc<TableEntry>>> {
        let mut tables = self
            .coordinator
            .tables(&self.database(database).await?)
            .await?;
        tables.retain(|it| self.sees(&it.definition.name));
        Ok(tables)
    }

    /// By name.
    pub async fn all_tables(&self) -> Result<Vec<Arc<TableEntry>>> {
        let tables = self.coordinator.leader().await?.tables.all();
        let entries = tables.iter().map(|it| it.entry());
        Ok(entries
            .filter(|it| self.sees(&it.definition.name))
            .collect())
    }

    /// `None` if there is no such table for this user.
    pub async fn table(&self, name: &TableName) -> Result<Option<Arc<TableEntry>>> {
        if !self.sees(name) {
            return Ok(None);
        }
        match self.coordinator.table(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn views(&self, database: &str) -> Result<Vec<Arc<ViewDefinition>>> {
        let mut views = self
            .coordinator
            .views(&self.database(database).await?)
            .await?;
        views.retain(|it| self.sees(&it.name));
        Ok(views)
    }

    /// Those that UNDROP can bring back, each with the Unix time in milliseconds of its DROP.
    pub async fn dropped_tables(&self) -> Result<Vec<(TableName, i64)>> {
        let leader = self.coordinator.leader().await?;
        let catalog = leader.term.catalog();
        let dropped = catalog
            .dropped
            .values()
            .map(|it| (it.table.stored.definition.name.clone(), it.at_unix_millis));
        let mut dropped = Vec::from_iter(dropped.filter(|(name, _)| self.sees(name)));
        dropped.sort();
        Ok(dropped)
    }

    pub async fn compactions(&self) -> Result<Vec<(TableName, CompactionRecord)>> {
        let mut records = self.coordinator.compactions().await?;
        records.retain(|(name, _)| self.sees(name));
        Ok(records)
    }

    pub async fn locks(&self) -> Result<Vec<LockEntry>> {
        let mut locks = self.coordinator.locks().await?;
        locks.retain(|it| self.sees(&it.table));
        Ok(locks)
    }

    pub async fn transactions(&self) -> Result<Vec<TransactionEntry>> {
        let mut transactions = self.coordinator.transactions().await?;
        transactions.retain(|it| self.sees_all() || it.user == self.who.user);
        Ok(transactions)
    }

    /// Only an admin sees those of others.
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.grants
            .0
            .iter()
            .filter(|it| self.who.right == Right::Admin || it.user == *self.who.user)
    }
}
