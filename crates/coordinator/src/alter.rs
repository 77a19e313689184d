//! ALTER TABLE: each change is decided together with the commit that tells other engines of it.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{
    Action, Buckets, ColumnChange, Instant, InstantTime, Operation, PROPERTIES_PATH, begin_files,
    clustering_plan_avro, properties_with,
};
use grebe_worker::{RebucketTask, ServiceTask};

use crate::catalog::Decision;
use crate::services::Priority;
use crate::table::{ReadyCommit, Redefinition, Table, TableEntry, write_action};
use crate::term::Term;
use crate::write::{fresh_file_id, successor_id};
use crate::{Locks, TableDefinition, TableName};

#[derive(Clone, Debug)]
pub enum Alteration {
    Columns {
        changes: Vec<ColumnChange>,
        /// For top-level columns, by their names after the changes. `None` removes one.
        comments: Vec<(String, Option<String>)>,
    },
    Buckets(Buckets),
    SetProperties(Vec<(String, String)>),
    UnsetProperties(Vec<String>),
    /// Writes every file again with the present columns.
    Rewrite,
}

impl Term {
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
        let instant = self.request(&table, action).await?;
        let outcome = async {
            let mut definition = table.entry().definition.clone();
            let notes = change(&mut definition, instant.requested)?;
            let entry = table.entry().changed(|it| it.definition = definition);
            self.commit_definition(&table, instant, entry, None)
                .await
                .map(|()| notes)
        };
        self.or_roll_back(&table, instant, outcome.await).await
    }

    /// Tries the change first: one that is refused must neither claim the table nor leave an instant.
    async fn open_to_change<T>(
        self: &Arc<Self>,
        name: &TableName,
        change: impl FnOnce(&mut TableDefinition, InstantTime) -> Result<T>,
    ) -> Result<Arc<Table>> {
        let table = self.open(name).await?;
        let mut trial = table.entry().definition.clone();
        change(&mut trial, self.next_time(&table)?)?;
        self.open_to_write(name).await
    }

    /// For a change of definition. No service runs until the result is dropped.
    pub async fn stop_services<'a>(
        self: &Arc<Self>,
        table: &'a Arc<Table>,
    ) -> Result<impl Sized + use<'a>> {
        let services = table.services.stop().await;
        let _open = table.keep_open().await?;
        // A file's instant must say which columns it has, so no plan may outlast the change.
        self.run_plans(table, Priority::Foreground).await?;
        Ok(services)
    }

    /// No service or write runs until the result is dropped.
    async fn hold_still(self: &Arc<Self>, table: &Arc<Table>) -> Result<impl Sized> {
        let services = self.stop_services(table).await?;
        let open = table.keep_open().await?;
        Ok((self.turn_alone(table).await?, open, services))
    }

    /// A change that no other engine needs to know of.
    async fn redefine(
        self: &Arc<Self>,
        name: &TableName,
        change: impl FnOnce(&mut TableDefinition) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let _catalog = self.catalog_turn.lock().await;
        let following = self.table(name)?.following.clone();
        let _not_replaced = match &following {
            Some(following) => Some(following.hold().await),
            None => None,
        };
        let table = self.table(name)?;
        let mut definition = table.entry().definition.clone();
        let notes = change(&mut definition)?;
        let entry = table.entry().changed(|it| it.definition = definition);
        let stored = Arc::clone(&entry.stored);
        self.decide_in_catalog(vec![Decision::Redefine { table: stored }])
            .await?;
        table.set_entry(&mut table.state.lock(), entry);
        if table.is_loaded() {
            self.resume_services(&table);
        }
        Ok(notes)
    }

    /// A commit with no data files.
    async fn commit_definition(
        self: &Arc<Self>,
        table: &Arc<Table>,
        instant: Instant,
        entry: Arc<TableEntry>,
        properties: Option<String>,
    ) -> Result<()> {
        let operation = Operation::AlterSchema;
        let files = begin_files(instant.requested, instant.action, &operation, &self.mark())?;
        table.store.put_all(files).await?;
        let mut commit = ReadyCommit::new(table, instant, entry.new_commit(operation));
        commit.redefinition = Some(Redefinition { entry, properties });
        self.commit(commit).await.map(drop)
    }

    /// Replaces every file group in one commit, by `buckets` if they are given. To readers it is a
    /// clustering: rows keep their commit times.
    async fn rewrite(
        self: &Arc<Self>,
        name: &TableName,
        buckets: Option<Buckets>,
    ) -> Result<Vec<String>> {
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
        let instant = self.request(&table, action).await?;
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
                    self.replace_groups(&table, instant, Redefinition { entry, properties })
                        .await
                }
            }
        };
        self.or_roll_back(&table, instant, outcome.await).await?;
        Ok(Vec::new())
    }

    async fn replace_groups(
        self: &Arc<Self>,
        table: &Arc<Table>,
        instant: Instant,
        redefinition: Redefinition,
    ) -> Result<()> {
        let ((view, _pin), info) = (table.pinned_view(), Arc::clone(&redefinition.entry.info));
        let new_buckets = redefinition
            .properties
            .as_ref()
            .and(info.config.buckets.as_ref());
        let in_partition = |partition| Vec::from_iter(view.slices_in(partition).cloned());
        let mut groups: Vec<Vec<_>> = match new_buckets {
            Some(_) => view.partitions().map(in_partition).collect(),
            None => view.slices().map(|slice| vec![Arc::clone(slice)]).collect(),
        };
        groups.retain(|inputs| !inputs.is_empty());
        table
            .begin(
                instant,
                clustering_plan_avro(&info.location, &groups, &[], &self.mark())?,
            )
            .await?;

        let mut metadata = redefinition.entry.new_commit(Operation::Cluster);
        metadata.replace(view.slices());
        let (mut tasks, mut first_number) = (Vec::new(), 0_u32);
        for inputs in groups {
            let file_ids = match new_buckets {
                Some(buckets) => (0..buckets.count)
                    .map(|it| fresh_file_id(&self.env, Some(it)))
                    .collect(),
                None => vec![successor_id(&self.env, &info, &inputs[0])],
            };
            let (near, count) = (inputs[0].file_id.clone(), file_ids.len() as u32);
            let task = RebucketTask {
                table: Arc::clone(&info),
                instant: instant.requested,
                first_number,
                inputs,
                file_ids,
            };
            tasks.push(self.write_at_owner(near, ServiceTask::Rebucket(task)));
            first_number = first_number.wrapping_add(count);
        }
        metadata.stats = self.run_tasks(table, tasks, Priority::Foreground).await?;
        drop(view);
        let mut commit = ReadyCommit::new(table, instant, metadata);
        commit.redefinition = Some(redefinition);
        self.commit(commit).await.map(drop)
    }
}
