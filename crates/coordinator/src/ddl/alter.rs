//! ALTER TABLE: each change is decided together with the commit that tells other engines of it.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{
    Action, Buckets, ColumnChange, Instant, InstantTime, Operation, PROPERTIES_PATH,
    clustering_plan_avro, properties_with,
};
use grebe_tasks::Rebucketing;

use super::Ddl;
use crate::catalog::Decision;
use crate::commits::ReadyCommit;
use crate::definition::StoredSql;
use crate::definition::TableDefinition;
use crate::locks::Locks;
use crate::names::TableName;
use crate::services::Priority;
use crate::table::{Table, TableEntry, write_action};
use crate::write::{fresh_file_id, successor_id};

#[derive(Clone, Debug)]
pub enum Alteration {
    Columns {
        changes: Vec<ColumnChange>,
        /// For top-level columns, by their names after the changes. `None` removes one.
        comments: Vec<(String, Option<String>)>,
    },
    /// A column's default. `None` removes it.
    Default(String, Option<StoredSql>),
    Buckets(Buckets),
    SetProperties(Vec<(String, String)>),
    UnsetProperties(Vec<String>),
    /// Writes every file again with the present columns.
    Rewrite,
}

impl Ddl {
    /// Gives notes for the user.
    pub async fn alter(
        self: Arc<Self>,
        name: TableName,
        alteration: Alteration,
        _exclusive: Locks,
    ) -> Result<Vec<String>> {
        let (changes, comments) = match alteration {
            Alteration::SetProperties(given) => {
                return self.redefine(&name, |it| it.set_properties(&given)).await;
            }
            Alteration::UnsetProperties(names) => {
                return self.redefine(&name, |it| it.unset_properties(&names)).await;
            }
            Alteration::Columns { changes, comments } if changes.is_empty() => {
                return self
                    .redefine(&name, |it| it.set_comments(&comments).map(|()| Vec::new()))
                    .await;
            }
            Alteration::Default(column, default) => {
                return self
                    .redefine(&name, |it| {
                        it.set_default(&column, default).map(|()| Vec::new())
                    })
                    .await;
            }
            Alteration::Buckets(buckets) => return self.rewrite(&name, Some(buckets)).await,
            Alteration::Rewrite => return self.rewrite(&name, None).await,
            Alteration::Columns { changes, comments } => (changes, comments),
        };
        let change = |definition: &mut TableDefinition, time| {
            let notes = definition.evolve(&changes, time)?;
            definition.set_comments(&comments).map(|()| notes)
        };
        let table = self.open_to_change(&name, change).await?;
        let _alone = self.hold_still(&table).await?;
        let action = write_action(table.info().config.table_type);
        let instant = self.times.request(&table, action).await?;
        let outcome = async {
            let mut definition = table.entry().definition.clone();
            let notes = change(&mut definition, instant.requested)?;
            let entry = table.entry().changed(|it| it.definition = definition);
            self.commit_definition(&table, instant, entry, None)
                .await
                .map(|()| notes)
        };
        self.commits
            .or_roll_back(&table, instant, outcome.await)
            .await
    }

    /// Tries the change first: one that is refused must neither take the table over nor leave an instant.
    async fn open_to_change<T>(
        &self,
        name: &TableName,
        change: impl FnOnce(&mut TableDefinition, InstantTime) -> Result<T>,
    ) -> Result<Arc<Table>> {
        let table = self.directory.open(name).await?;
        let mut trial = table.entry().definition.clone();
        change(&mut trial, self.times.next(&table)?)?;
        self.directory.open_to_write(name).await
    }

    /// No service or write runs until the result is dropped.
    async fn hold_still(&self, table: &Arc<Table>) -> Result<impl Sized> {
        let services = self.services.finish_and_stop(table).await?;
        let open = table.keep_open().await?;
        Ok((self.writes.turn_alone(table).await?, open, services))
    }

    /// A change that no other engine needs to know of.
    async fn redefine(
        &self,
        name: &TableName,
        change: impl FnOnce(&mut TableDefinition) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let _name = self.directory.name_turn(name).await;
        let following = self.directory.table(name)?.following.clone();
        let _not_replaced = match &following {
            Some(following) => Some(following.shared.turn.lock().await),
            None => None,
        };
        let table = self.directory.table(name)?;
        let mut definition = table.entry().definition.clone();
        let notes = change(&mut definition)?;
        let entry = table.entry().changed(|it| it.definition = definition);
        let stored = Arc::clone(&entry.stored);
        self.term
            .decide_in_catalog(vec![Decision::Redefine { table: stored }])
            .await?;
        table.set_entry(&mut table.state.lock(), entry);
        if table.is_loaded() {
            self.services.resume(&table);
        }
        Ok(notes)
    }

    /// A commit with no data files.
    async fn commit_definition(
        &self,
        table: &Arc<Table>,
        instant: Instant,
        entry: Arc<TableEntry>,
        properties: Option<String>,
    ) -> Result<()> {
        let operation = Operation::AlterSchema;
        let files = self.term.begin_files(instant, &operation)?;
        let commit = ReadyCommit {
            files,
            properties,
            ..ReadyCommit::new(instant, entry.new_commit(operation))
        };
        (self
            .commits
            .commit(commit.propose(table).redefining(entry))
            .await)
            .map(drop)
    }

    /// Replaces every file group in one commit, by `buckets` if they are given. To readers it is a
    /// clustering: rows keep their commit times.
    async fn rewrite(&self, name: &TableName, buckets: Option<Buckets>) -> Result<Vec<String>> {
        let change = |definition: &mut TableDefinition, time| {
            definition.schema = definition.schema.rewritten(time);
            (buckets.clone()).map_or(Ok(()), |buckets| definition.set_buckets(buckets, time))
        };
        let table = self.open_to_change(name, change).await?;
        let _alone = self.hold_still(&table).await?;
        let is_empty = table.view().slices().next().is_none();
        let action = match is_empty {
            true => write_action(table.info().config.table_type),
            false => Action::Clustering,
        };
        let instant = self.times.request(&table, action).await?;
        let outcome = async {
            let mut definition = table.entry().definition.clone();
            change(&mut definition, instant.requested)?;
            let mut properties = None;
            if buckets.is_some() {
                let stored = table
                    .store
                    .get(PROPERTIES_PATH)
                    .await
                    .map_err(Error::missing_is_data_loss)?;
                properties = Some(properties_with(&stored, &definition.config)?);
            }
            let entry = table.entry().changed(|it| it.definition = definition);
            match is_empty {
                true => {
                    self.commit_definition(&table, instant, entry, properties)
                        .await
                }
                false => {
                    self.replace_groups(&table, instant, entry, properties)
                        .await
                }
            }
        };
        self.commits
            .or_roll_back(&table, instant, outcome.await)
            .await?;
        Ok(Vec::new())
    }

    async fn replace_groups(
        &self,
        table: &Arc<Table>,
        instant: Instant,
        entry: Arc<TableEntry>,
        properties: Option<String>,
    ) -> Result<()> {
        let ((view, _pin), info) = (table.pinned_view(), Arc::clone(&entry.info));
        let new_buckets = properties.as_ref().and(info.config.buckets.as_ref());
        let in_partition = |partition| Vec::from_iter(view.slices_in(partition).cloned());
        let mut groups: Vec<Vec<_>> = match new_buckets {
            Some(_) => view.partitions().map(in_partition).collect(),
            None => view.slices().map(|slice| vec![Arc::clone(slice)]).collect(),
        };
        groups.retain(|inputs| !inputs.is_empty());
        table
            .begin(
                instant,
                clustering_plan_avro(&info.location, &groups, &[], &self.term.mark())?,
            )
            .await?;

        let mut metadata = entry.new_commit(Operation::Cluster);
        metadata.replace(view.slices());
        let (mut tasks, mut first_number) = (Vec::new(), 0_u32);
        for inputs in groups {
            let file_ids = match new_buckets {
                Some(buckets) => (0..buckets.count)
                    .map(|it| fresh_file_id(&self.term.env, Some(it)))
                    .collect(),
                None => vec![successor_id(&self.term.env, &info, &inputs[0])],
            };
            let (near, count) = (inputs[0].file_id.clone(), file_ids.len() as u32);
            let task = Rebucketing {
                table: Arc::clone(&info),
                instant: instant.requested,
                first_number,
                inputs,
                file_ids,
            };
            tasks.push(self.workers.run_at_owner(near, task));
            first_number = first_number.wrapping_add(count);
        }
        metadata.stats = self
            .services
            .run_tasks(table, tasks, Priority::Foreground)
            .await?;
        drop(view);
        let commit = ReadyCommit {
            properties,
            ..ReadyCommit::new(instant, metadata)
        };
        (self
            .commits
            .commit(commit.propose(table).redefining(entry))
            .await)
            .map(drop)
    }
}
