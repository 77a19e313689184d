//! Creating and dropping databases and tables.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{CommitMetadata, Instant, InstantTime, Operation, PROPERTIES_PATH, State};
use grebe_storage::Location;
use grebe_worker::open_table_store;

use crate::catalog::{CatalogTable, Decision, Event, Folder, Ledger, StoredTable};
use crate::names::check_name;
use crate::retry::retry;
use crate::table::{PUBLISH_ATTEMPTS, Table, write_action};
use crate::term::{CONTROL_FOLDER, Term};
use crate::{DEFAULT_DATABASE, Locks, TableDefinition, TableName, TableSpec};

const RESERVED_DATABASE: &str = "information_schema";

impl Term {
    /// For decisions that leave nothing on a table's timeline.
    async fn decide_in_catalog(&self, decisions: Vec<Decision>) -> Result<()> {
        let decided = self.decide(decisions).await?;
        decided.iter().for_each(|it| it.mark_published());
        Ok(())
    }

    pub async fn create_database(self: Arc<Self>, name: String) -> Result<()> {
        check_name("database", &name)?;
        let _turn = self.catalog_turn.lock().await;
        if self.database(&name).is_ok() || name.eq_ignore_ascii_case(RESERVED_DATABASE) {
            return Err(Error::already_exists(format!(
                "database {name} already exists"
            )));
        }
        let decision = Decision::CreateDatabase { name: name.clone() };
        self.decide_in_catalog(vec![decision]).await?;
        (self.directory.write().databases).insert(name.to_ascii_lowercase(), name);
        Ok(())
    }

    /// Drops the `locked` tables with it, and fails if it has others.
    pub async fn drop_database(
        self: Arc<Self>,
        name: String,
        locked: Vec<TableName>,
        _locks: Locks,
    ) -> Result<()> {
        let _turn = self.catalog_turn.lock().await;
        if name.eq_ignore_ascii_case(DEFAULT_DATABASE) {
            return Err(Error::invalid("the default database cannot be dropped"));
        }
        let tables = self.tables_in(&name)?;
        let mut names = tables.iter().map(|table| &table.entry.definition.name);
        if let Some(other) = names.find(|name| !locked.contains(name)) {
            return Err(Error::invalid(format!(
                "database {name} still has table {}: drop it first, or use CASCADE",
                other.table
            )));
        }
        let decision = Decision::DropDatabase { name: name.clone() };
        self.drop_tables(&tables, Some(decision)).await?;
        (self.directory.write().databases).remove(&name.to_ascii_lowercase());
        Ok(())
    }

    pub async fn drop_table(self: Arc<Self>, name: TableName, _locks: Locks) -> Result<()> {
        let _turn = self.catalog_turn.lock().await;
        self.drop_tables(&[self.table(&name)?], None).await
    }

    async fn drop_tables(&self, tables: &[Arc<Table>], with: Option<Decision>) -> Result<()> {
        let drops = tables
            .iter()
            .map(|it| Decision::DropTable { table: it.id() });
        self.decide_in_catalog(drops.chain(with).collect()).await?;
        for table in tables {
            (self.directory.write().tables).remove(&table.entry.definition.name);
        }
        for table in tables {
            table.close().await;
            self.forget(table, table.view().slices().cloned().collect());
            if let Folder::InWarehouse(path) = &table.stored.folder {
                (self.directory.write().unpurged).insert(table.id(), path.clone());
            }
        }
        self.purge_dropped_tables().await;
        Ok(())
    }

    /// What fails here is tried again at the next change of the catalog, or the next start.
    pub async fn purge_dropped_tables(&self) {
        let unpurged = self.directory.read().unpurged.clone();
        for (table, path) in unpurged {
            let purge = async {
                let store = open_table_store(&*self.stores, &self.warehouse.join(&path)?)?;
                retry(PUBLISH_ATTEMPTS, &self.ending, || store.delete_all()).await?;
                self.decide_in_catalog(vec![Decision::Purge { table }])
                    .await
            };
            match purge.await {
                Ok(()) => drop(self.directory.write().unpurged.remove(&table)),
                Err(cause) => tracing::warn!(%cause, path, "cannot delete a dropped table's files"),
            }
        }
    }

    pub async fn create_table(self: Arc<Self>, mut spec: TableSpec) -> Result<Vec<String>> {
        check_name("table", &spec.name.table)?;
        let _turn = self.catalog_turn.lock().await;
        spec.name.database = self.database(&spec.name.database)?;
        if self.table(&spec.name).is_ok() {
            return Err(Error::already_exists(format!(
                "table {} already exists",
                spec.name
            )));
        }
        let (definition, notes) = TableDefinition::from_spec(&spec)?;
        self.purge_dropped_tables().await;
        let folder = self.choose_folder(&spec).await;
        let stored = Arc::new(StoredTable {
            id: self.env.new_uuid(),
            folder: folder.map_err(|error| error.context(format!("table {}", spec.name)))?,
            definition,
        });

        let first_commit = Decision::Timeline {
            table: stored.id,
            event: self.first_commit(&stored.definition)?,
        };
        let table = Arc::clone(&stored);
        let decided = self
            .decide(vec![Decision::CreateTable { table }, first_commit])
            .await?;
        let ledger = Ledger {
            commits: 1,
            ..Ledger::default()
        };
        let known = CatalogTable { stored, ledger };
        let table = Table::new(&*self.stores, &self.warehouse, known, decided);
        let table = table.map_err(|cause| self.abandon(&cause))?;
        let published = retry(PUBLISH_ATTEMPTS, &self.ending, || self.load(&table)).await;
        published.map_err(|cause| self.abandon(&cause))?;
        self.directory.write().tables.insert(spec.name, table);
        Ok(notes)
    }

    /// Hudi takes any file older than the first commit as committed, so a table starts with an
    /// empty one, before which no write can fail.
    fn first_commit(&self, definition: &TableDefinition) -> Result<Event> {
        let now = self.env.unix_millis();
        let schema = definition.schema.avro_json(&definition.config.name, false);
        Ok(Event::Commit {
            instant: Instant {
                requested: InstantTime::from_unix_millis(now - 1)?,
                action: write_action(definition.config.table_type),
                state: State::Completed(InstantTime::from_unix_millis(now)?),
            },
            metadata: Arc::new(CommitMetadata::new(Operation::Insert, schema)),
        })
    }

    async fn choose_folder(&self, spec: &TableSpec) -> Result<Folder> {
        let TableName { database, table } = &spec.name;
        let asked = match spec.location.as_deref() {
            None => self.warehouse.join(&format!("{database}/{table}"))?,
            Some(text) if text.starts_with('/') || text.contains(':') => Location::parse(text)?,
            Some(relative) => self.warehouse.join(relative.trim_end_matches('/'))?,
        };
        let location = self.stores.resolve(&asked)?;
        let is_allowed = |root| location.relative_to(root).is_some();
        let folder = match location.relative_to(&self.warehouse) {
            Some(path) => Folder::InWarehouse(path),
            None if self.allowed_locations.iter().any(is_allowed) => {
                Folder::Outside(location.clone())
            }
            None => {
                return Err(Error::permission_denied(format!(
                    "LOCATION {asked} is outside the warehouse and every --allow-location"
                )));
            }
        };
        self.check_unshared(&location)?;

        let store = open_table_store(&*self.stores, &location)?;
        if store.size(PROPERTIES_PATH).await?.is_some() {
            return Err(Error::invalid(format!(
                "{location} holds a Hudi table, and attaching one is not supported yet"
            )));
        }
        if !store.list("").await?.is_empty() {
            return Err(Error::invalid(format!(
                "the folder {location} is not empty"
            )));
        }
        Ok(folder)
    }

    fn check_unshared(&self, location: &Location) -> Result<()> {
        let overlaps = |other: &Location| {
            location.relative_to(other).is_some() || other.relative_to(location).is_some()
        };
        let refusal = |owner: &str| format!("LOCATION {location} overlaps the folder of {owner}");
        if overlaps(&self.warehouse.join(CONTROL_FOLDER)?) {
            return Err(Error::invalid(refusal("the warehouse's own files")));
        }
        let directory = self.directory.read();
        let mut tables = directory.tables.values().map(|table| &table.entry.info);
        if let Some(other) = tables.find(|info| overlaps(&info.location)) {
            return Err(Error::invalid(refusal(&format!("table {}", other.name))));
        }
        for path in directory.unpurged.values() {
            if overlaps(&self.warehouse.join(path)?) {
                return Err(Error::unavailable(refusal(
                    "a dropped table that is not yet deleted",
                )));
            }
        }
        Ok(())
    }
}
