//! Creating databases and tables. A table and its first rows are one decision, before which nobody
//! sees either.

use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{Instant, InstantTime, PROPERTIES_PATH, State, list_timeline, survey};
use grebe_storage::Store;
use grebe_tasks::open_table_store;

use super::Ddl;
use crate::catalog::{Custody, Decision, Folder, StoredTable};
use crate::commits::{Definition, Proposal};
use crate::definition::{TableDefinition, TableFormat, TableSpec};
use crate::names::{TableName, check_name};
use crate::table::{Table, TableEntry, instant_of, write_action};
use crate::write::{Answer, Attempts, Staged, TableWrites, WriteOutcome};

const RESERVED_DATABASE: &str = "information_schema";

/// A table that does not exist yet, for which rows can be staged.
pub(crate) struct NewTable {
    pub table: Arc<Table>,
    /// For the user, on the table's properties.
    pub notes: Vec<String>,
}

pub(crate) enum Creation {
    Decided(Answer),
    /// Another client has created a table of that name first.
    NameIsTaken,
}

impl Ddl {
    pub async fn create_database(self: Arc<Self>, name: String) -> Result<()> {
        check_name("database", &name)?;
        let _turn = self.directory.database_turn(&name).await;
        let exists = self.term.catalog().database(&name).is_ok();
        if exists || name.eq_ignore_ascii_case(RESERVED_DATABASE) {
            return Err(Error::already_exists(format!(
                "database {name} already exists"
            )));
        }
        (self
            .term
            .decide_in_catalog(vec![Decision::CreateDatabase { name }]))
        .await
    }

    /// Creates an empty table, or attaches one. Also gives notes for the user.
    pub async fn create_table(
        self: Arc<Self>,
        spec: TableSpec,
    ) -> Result<(Arc<TableEntry>, Vec<String>)> {
        let (spec, folder, store) = self.locate(spec)?;
        if spec.format != TableFormat::Hudi || self.holds_table(&spec, &folder, &*store).await? {
            return self.attach(spec, folder, store).await;
        }
        if spec.location.is_some() && spec.columns.fields().is_empty() {
            return Err(Error::not_found(format!(
                "table {}: {} holds no Hudi table to attach, and a new table needs columns",
                spec.name,
                store.location()
            )));
        }
        let NewTable { table, notes } = self.define(&spec, folder, store)?;
        match self.create(&table, None).await? {
            Creation::Decided((_, publication)) => publication.await?,
            Creation::NameIsTaken => return Err(name_is_taken(&spec.name)),
        }
        Ok((table.entry(), notes))
    }

    /// Changes nothing, but fails if the table could not be created now.
    pub async fn plan_table(&self, spec: TableSpec) -> Result<NewTable> {
        let (spec, folder, store) = self.locate(spec)?;
        if self.holds_table(&spec, &folder, &*store).await? {
            return Err(Error::invalid(format!(
                "table {}: {} holds a Hudi table, and CREATE TABLE AS needs an empty folder",
                spec.name,
                store.location()
            )));
        }
        self.define(&spec, folder, store)
    }

    /// Creates a planned table, with the rows that were staged for it.
    pub async fn create(&self, table: &Arc<Table>, rows: Option<&mut Staged>) -> Result<Creation> {
        let entry = table.entry();
        let name = &entry.definition.name;
        let _name = self.directory.name_turn(name).await;
        if self.term.catalog().database(&name.database)? != name.database {
            return Err(Error::not_found(format!(
                "database {} was dropped",
                name.database
            )));
        }
        if self.tables.get(name).is_some() {
            return Ok(Creation::NameIsTaken);
        }
        self.check_no_view(name)?;
        let in_table = |error: Error| error.context(format_args!("table {name}"));
        let folder = self
            .take_folder(name, &entry.stored.folder, TableFormat::Hudi, true)
            .await
            .map_err(in_table)?;
        let mut now = self.term.env.unix_millis();
        match &folder.dropped {
            None => check_empty(&*table.store).await.map_err(in_table)?,
            // Only their times tell the files of the two tables apart.
            Some(dropped) => {
                let last = last_time_in(&*table.store).await.map_err(in_table)?;
                now = now.max(
                    last.max(dropped.table.ledger.latest)
                        .map_or(0, |it| it.unix_millis() + 2),
                );
            }
        }
        let completed = InstantTime::from_unix_millis(now)?;
        table.state.lock().note_time(completed);
        let first_commit = Instant {
            requested: InstantTime::from_unix_millis(now - 1)?,
            action: write_action(entry.info.config.table_type),
            state: State::Completed(completed),
        };
        let answer = match rows {
            Some(rows) => self.create_with_rows(first_commit, rows).await?,
            None => {
                let proposal = Proposal {
                    table: Arc::clone(table),
                    definition: Definition::New { first_commit },
                    change: None,
                };
                let decided = self.commits.decide(vec![proposal], None).await?;
                (WriteOutcome::default(), decided.publication)
            }
        };
        self.directory.start_watching(table);
        Ok(Creation::Decided(answer))
    }

    async fn create_with_rows(&self, first_commit: Instant, rows: &mut Staged) -> Result<Answer> {
        let (table, mut attempts) = (Arc::clone(&rows.table), Attempts::default());
        let write = async {
            loop {
                // Those of failed attempts, whose files are deleted.
                let failed = Vec::from_iter(table.state.lock().pending.values().copied());
                attempts.begin(&self.term)?;
                rows.replace_lost_holders().await?;
                let part = TableWrites {
                    first_commit: Some(first_commit),
                    ..TableWrites::new(&table, vec![rows])
                };
                match self.writes.write_instants(&[part], None).await {
                    Ok(decided) => return Result::<_>::Ok((decided, failed)),
                    Err(failure) => attempts.fail(failure)?,
                }
            }
        };
        let ((mut outcomes, publication), failed) = match write.await {
            Ok(decided) => decided,
            Err(cause) => {
                if cause.kind() != ErrorKind::Unknown {
                    self.try_to_purge(table.id()).await;
                }
                return Err(cause);
            }
        };
        // A paused worker may still write such a file, so the table must know of them.
        for instant in failed {
            (self
                .commits
                .roll_back_eventually(&table, instant, Some(Vec::new())))
            .await;
        }
        Ok((outcomes.pop().unwrap_or_default(), publication))
    }

    /// Gives the spec with its database's own spelling.
    fn locate(&self, mut spec: TableSpec) -> Result<(TableSpec, Folder, Arc<dyn Store>)> {
        check_name("table", &spec.name.table)?;
        spec.name.database = self.term.catalog().database(&spec.name.database)?;
        let located = self.choose_folder(&spec).and_then(|folder| {
            let location = folder.location(&self.term.warehouse)?;
            self.check_unshared(&location, spec.format)?;
            Ok((
                folder,
                open_table_store(&*self.directory.stores, &location)?,
            ))
        });
        // This comes second, since a table that is created meanwhile has the folder too.
        if self.tables.get(&spec.name).is_some() {
            return Err(name_is_taken(&spec.name));
        }
        self.check_no_view(&spec.name)?;
        let (folder, store) =
            located.map_err(|it| it.context(format_args!("table {}", spec.name)))?;
        Ok((spec, folder, store))
    }

    /// Only a `LOCATION` can name a table that is to be attached.
    async fn holds_table(
        &self,
        spec: &TableSpec,
        folder: &Folder,
        store: &dyn Store,
    ) -> Result<bool> {
        if spec.location.is_none() || self.term.catalog().dropped_in(folder).is_some() {
            return Ok(false);
        }
        let size = store.size(PROPERTIES_PATH).await;
        Ok((size.map_err(|it| it.context(format_args!("table {}", spec.name)))?).is_some())
    }

    fn define(&self, spec: &TableSpec, folder: Folder, store: Arc<dyn Store>) -> Result<NewTable> {
        let (definition, notes) = TableDefinition::from_spec(spec)?;
        let entry = self.entry(definition, folder, Custody::Grebe)?;
        let table = Arc::new(Table::empty(entry, store));
        Ok(NewTable { table, notes })
    }

    fn entry(
        &self,
        definition: TableDefinition,
        folder: Folder,
        custody: Custody,
    ) -> Result<Arc<TableEntry>> {
        let stored = StoredTable {
            id: self.term.env.new_uuid(),
            folder,
            definition,
            attached: custody == Custody::Followed,
            custody,
        };
        TableEntry::new(&self.term.warehouse, Arc::new(stored))
    }

    async fn attach(
        &self,
        spec: TableSpec,
        folder: Folder,
        store: Arc<dyn Store>,
    ) -> Result<(Arc<TableEntry>, Vec<String>)> {
        let (name, _name) = (&spec.name, self.directory.name_turn(&spec.name).await);
        self.term.catalog().database(&name.database)?;
        if self.tables.get(name).is_some() {
            return Err(name_is_taken(name));
        }
        self.check_no_view(name)?;
        let in_table = |error: Error| error.context(format_args!("table {name}"));
        let _folder =
            (self.take_folder(name, &folder, spec.format, false).await).map_err(in_table)?;
        let (definition, notes) = match spec.format {
            TableFormat::HiveAcid | TableFormat::Parquet => TableDefinition::from_spec(&spec)?,
            TableFormat::Hudi => {
                let survey = survey(&store, &self.term.env, None).await;
                TableDefinition::attached(&spec, &*survey.map_err(in_table)?)?
            }
        };
        let entry = self.entry(definition, folder, Custody::Followed)?;
        let table = Arc::clone(&entry.stored);
        (self.term.decide_in_catalog(vec![Decision::CreateTable {
            table,
            successor_of: None,
        }]))
        .await?;
        (self.tables).insert(Arc::new(Table::new(Arc::clone(&entry), store)));
        Ok((entry, notes))
    }
}

pub(crate) fn name_is_taken(name: &TableName) -> Error {
    Error::already_exists(format!("table {name} already exists"))
}

async fn last_time_in(store: &dyn Store) -> Result<Option<InstantTime>> {
    let (files, timeline) = (store.list("").await?, list_timeline(store).await?);
    let of_files = files.iter().filter_map(|it| instant_of(&it.path));
    Ok(of_files.chain(timeline.iter().map(|it| it.requested)).max())
}

async fn check_empty(store: &dyn Store) -> Result<()> {
    let (files, location) = (store.list("").await?, store.location());
    if files.iter().any(|it| it.path == PROPERTIES_PATH) {
        return Err(Error::invalid(format!(
            "{location} holds a Hudi table: give it as LOCATION to attach that"
        )));
    }
    match files.is_empty() {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "the folder {location} is not empty"
        ))),
    }
}
