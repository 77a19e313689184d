//! Creating and dropping databases and tables.

use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_cluster::Share;
use grebe_hudi::{CommitMetadata, Instant, InstantTime, Operation, PROPERTIES_PATH, State, survey};
use grebe_worker::open_table_store;

use crate::catalog::{CatalogTable, Custody, Decision, Event, Folder, Ledger, StoredTable};
use crate::names::check_name;
use crate::retry::retry;
use crate::table::{PUBLISH_ATTEMPTS, Table, not_yet_published, write_action};
use crate::term::Term;
use crate::{
    DEFAULT_DATABASE, Locks, TableDefinition, TableEntry, TableFormat, TableName, TableSpec,
};

const RESERVED_DATABASE: &str = "information_schema";

impl Term {
    /// For decisions that leave nothing on a table's timeline.
    pub async fn decide_in_catalog(&self, decisions: Vec<Decision>) -> Result<()> {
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
        if name.eq_ignore_ascii_case(DEFAULT_DATABASE) {
            return Err(Error::invalid("the default database cannot be dropped"));
        }
        for table in &locked {
            self.hand_back_if_attached(table).await?;
        }
        let _turn = self.catalog_turn.lock().await;
        let tables = self.tables_in(&name)?;
        let mut names = tables
            .iter()
            .map(|table| table.entry().definition.name.clone());
        if let Some(other) = names.find(|name| !locked.contains(name)) {
            return Err(Error::invalid(format!(
                "database {name} still has table {}: drop it first, or use CASCADE",
                other.table
            )));
        }
        self.remove_tables(&tables, false, Some(&name)).await?;
        (self.directory.write().databases).remove(&name.to_ascii_lowercase());
        Ok(())
    }

    pub async fn drop_table(self: Arc<Self>, name: TableName, _locks: Locks) -> Result<()> {
        self.hand_back_if_attached(&name).await?;
        let _turn = self.catalog_turn.lock().await;
        self.remove_tables(&[self.table(&name)?], false, None).await
    }

    /// The table, if it is still as it was `created`.
    pub async fn unchanged_table(
        self: &Arc<Self>,
        created: &TableEntry,
    ) -> Result<Option<Arc<Table>>> {
        let table = match self.open(&created.definition.name).await {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            table => table?,
        };
        let is_unchanged = {
            let (state, entry) = (table.state.lock(), table.entry());
            entry.info.id == created.info.id
                && entry.definition == created.definition
                && !entry.is_followed()
                && state.ledger.commits == 1
                && state.savepoints.is_empty()
        };
        Ok(is_unchanged.then_some(table))
    }

    /// The lock keeps commits and ALTER TABLE away between the check and the drop.
    pub async fn drop_if_unused(
        self: Arc<Self>,
        created: Arc<TableEntry>,
        _exclusive: Locks,
    ) -> Result<()> {
        let Some(table) = self.unchanged_table(&created).await? else {
            return Ok(());
        };
        let Ok(_no_writers) = Arc::clone(&table.writers).try_write_owned() else {
            return Ok(());
        };
        let _turn = self.catalog_turn.lock().await;
        if table.check_not_dropped().is_err() {
            return Ok(());
        }
        self.remove_tables(&[table], false, None).await
    }

    async fn hand_back_if_attached(self: &Arc<Self>, name: &TableName) -> Result<()> {
        match self.table(name) {
            Ok(table) if table.entry().is_attached() => self.hand_back(name).await,
            _ => Ok(()),
        }
    }

    /// The files of an attached table stay in any case. The caller has the catalog's turn.
    pub async fn remove_tables(
        &self,
        tables: &[Arc<Table>],
        detaches: bool,
        database: Option<&str>,
    ) -> Result<()> {
        let keeps_files = |table: &Table| detaches || table.entry().is_attached();
        let decide = || {
            let removals = tables.iter().map(|table| match keeps_files(table) {
                true => Decision::Detach { table: table.id() },
                false => Decision::DropTable { table: table.id() },
            });
            let database = database.map(|name| Decision::DropDatabase { name: name.into() });
            self.decide_in_catalog(removals.chain(database).collect())
        };
        // No event may be left half published in a folder that stays.
        let mut by_id: Vec<_> = tables.iter().collect();
        by_id.sort_by_key(|table| table.id());
        let mut no_events = Vec::new();
        for table in by_id {
            no_events.push(table.timeline_turn.lock().await);
            if keeps_files(table) && table.is_loaded() {
                self.publish_backlog_in_turn(table).await?;
            }
        }
        self.admit_writers(tables, detaches).await?;
        self.making_room(Share::All, decide).await?;
        for table in tables {
            table.dropped.cancel();
            (self.directory.write().tables).remove(&table.entry().definition.name);
        }
        drop(no_events);
        for table in tables {
            table.close().await;
            self.forget(table, table.view().slices().cloned().collect());
            if !keeps_files(table) {
                if let Folder::InWarehouse(path) = &table.entry().stored.folder {
                    (self.directory.write().unpurged).insert(table.id(), path.clone());
                }
            } else if table.is_loaded() {
                table.delete_side_files().await;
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
                let decide = || self.decide_in_catalog(vec![Decision::Purge { table }]);
                self.making_room(Share::All, decide).await
            };
            match purge.await {
                Ok(()) => drop(self.directory.write().unpurged.remove(&table)),
                Err(cause) => tracing::warn!(%cause, path, "cannot delete a dropped table's files"),
            }
        }
    }

    pub async fn create_table(
        self: Arc<Self>,
        mut spec: TableSpec,
    ) -> Result<(Arc<TableEntry>, Vec<String>)> {
        check_name("table", &spec.name.table)?;
        let _turn = self.catalog_turn.lock().await;
        spec.name.database = self.database(&spec.name.database)?;
        if self.table(&spec.name).is_ok() {
            return Err(Error::already_exists(format!(
                "table {} already exists",
                spec.name
            )));
        }
        self.purge_dropped_tables().await;
        let in_table = |error: Error| error.context(format!("table {}", spec.name));
        let folder = self.choose_folder(&spec).map_err(in_table)?;
        let location = folder.location(&self.warehouse)?;
        let store = open_table_store(&*self.stores, &location)?;
        let is_hive = spec.format == TableFormat::HiveAcid;
        let holds_table = !is_hive
            && store
                .size(PROPERTIES_PATH)
                .await
                .map_err(in_table)?
                .is_some();
        let (definition, notes) = match (holds_table, &spec.location) {
            (true, Some(_)) => {
                let survey = survey(&store, &self.env, None).await.map_err(in_table)?;
                TableDefinition::attached(&spec, &survey)?
            }
            (true, None) => {
                return Err(in_table(Error::invalid(format!(
                    "{location} holds a Hudi table: give it as LOCATION to attach that"
                ))));
            }
            (false, Some(_)) if !is_hive && spec.columns.fields().is_empty() => {
                return Err(in_table(Error::not_found(format!(
                    "{location} holds no Hudi table to attach, and a new table needs columns"
                ))));
            }
            (false, _) => TableDefinition::from_spec(&spec)?,
        };
        let attached = is_hive || holds_table;
        if !attached && !store.list("").await.map_err(in_table)?.is_empty() {
            return Err(in_table(Error::invalid(format!(
                "the folder {location} is not empty"
            ))));
        }
        let stored = Arc::new(StoredTable {
            id: self.env.new_uuid(),
            folder,
            definition,
            attached,
            custody: if attached {
                Custody::Followed
            } else {
                Custody::Grebe
            },
        });
        let table = match attached {
            true => self.attach(stored).await?,
            false => self.found(stored).await?,
        };
        (self.directory.write().tables).insert(spec.name, Arc::clone(&table));
        let published = self.publish_backlog(&table).await;
        published.map_err(|cause| not_yet_published(&cause))?;
        Ok((table.entry(), notes))
    }

    async fn attach(&self, stored: Arc<StoredTable>) -> Result<Arc<Table>> {
        let decision = Decision::CreateTable {
            table: Arc::clone(&stored),
        };
        let known = CatalogTable {
            stored,
            ledger: Ledger::default(),
        };
        let table = Table::new(&*self.stores, &self.warehouse, known, Vec::new())?;
        self.decide_in_catalog(vec![decision]).await.map(|()| table)
    }

    async fn found(self: &Arc<Self>, stored: Arc<StoredTable>) -> Result<Arc<Table>> {
        let (event, mut ledger) = (self.first_commit(&stored.definition)?, Ledger::default());
        ledger.apply(&event);
        let first_commit = Decision::Timeline {
            table: stored.id,
            event,
        };
        let table = Arc::clone(&stored);
        let decided = self
            .decide(vec![Decision::CreateTable { table }, first_commit])
            .await?;
        let known = CatalogTable { stored, ledger };
        let table = Table::new(&*self.stores, &self.warehouse, known, decided);
        let table = table.map_err(|cause| self.abandon(&cause))?;
        let published = retry(PUBLISH_ATTEMPTS, &self.ending, || self.load(&table)).await;
        published.map_err(|cause| self.abandon(&cause))?;
        Ok(table)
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
            properties: None,
            emptying: None,
        })
    }
}
