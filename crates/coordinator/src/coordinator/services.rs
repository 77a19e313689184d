//! The table services as statements call them. Only a restore and DROP PARTITION take a lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{InstantTime, Savepoint};

use super::Coordinator;
use crate::definition::Retention;
use crate::leader::Leader;
use crate::locks::{Caller, LockMode, LockRequest};
use crate::names::TableName;
use crate::open_write::WriteTarget;
use crate::partitions::{PartitionValues, matching, path_of};
use crate::services::{CleanOutcome, ClusteringOutcome, CompactionKind, CompactionRecord};
use crate::table::{Table, TableEntry};
use crate::write::{Overwrite, WriteMode, WriteOutcome};

fn partitions_with(table: &Table, values: &PartitionValues) -> Result<BTreeSet<String>> {
    matching(&table.info(), values, table.view().partitions())
}

/// On just these partitions, if their values are sure to name their folders.
fn exclusive_locks(
    table: &TableEntry,
    partitions: &[Vec<(String, Option<String>)>],
) -> Vec<LockRequest> {
    let whole = LockRequest::table(table.definition.name.clone(), LockMode::Exclusive);
    let request = |values: &Vec<_>| {
        let partition = Some(
            path_of(&table.info, values)
                .ok()
                .filter(|_| !values.is_empty())?,
        );
        Some(LockRequest {
            partition,
            ..whole.clone()
        })
    };
    let requests: Option<Vec<_>> = partitions.iter().map(request).collect();
    let is_sure = !table.is_attached() && !table.info.config.table_wide_key;
    requests.filter(|_| is_sure).unwrap_or_else(|| vec![whole])
}

impl Coordinator {
    /// Compacts the partitions that have these values, and gives the number of file groups.
    pub async fn compact(
        &self,
        name: &TableName,
        kind: CompactionKind,
        partition: &PartitionValues,
        wait: bool,
    ) -> Result<usize> {
        let (leader, table) = self.writable(name).await?;
        let partitions = partitions_with(&table, partition)?;
        leader
            .term
            .run(
                leader
                    .services
                    .clone()
                    .compact(table, kind, partitions, wait),
            )
            .await
    }

    /// The recent compactions of each table, since this coordinator began to lead.
    pub async fn compactions(&self) -> Result<Vec<(TableName, CompactionRecord)>> {
        let leader = self.leader().await?;
        let of_table = |table: &Arc<Table>| {
            let name = table.entry().definition.name.clone();
            let records = leader.services.compactions(table).into_iter();
            records.map(move |record| (name.clone(), record))
        };
        Ok(leader.tables.all().iter().flat_map(of_table).collect())
    }

    /// Clusters the partitions that `chosen` accepts by path, sorting by the columns of `order`.
    pub async fn cluster(
        &self,
        name: &TableName,
        chosen: impl Fn(&str) -> bool,
        order: &[String],
    ) -> Result<ClusteringOutcome> {
        let (leader, table) = self.writable(name).await?;
        let schema = &table.info().schema;
        let column =
            |wanted: &String| match schema.index_of(wanted).map(|at| schema.columns().field(at)) {
                Some(field) if !field.data_type().is_nested() => Ok(field.name().clone()),
                Some(_) => Err(Error::invalid(format!(
                    "table {name} cannot be sorted by the nested column {wanted}"
                ))),
                None => Err(Error::invalid(format!(
                    "table {name} has no column {wanted} to sort by"
                ))),
            };
        let order = order.iter().map(column).collect::<Result<_>>()?;
        let mut partitions = partitions_with(&table, &[])?;
        partitions.retain(|path| chosen(path));
        leader
            .term
            .run(leader.services.clone().cluster(table, partitions, order))
            .await
    }

    /// Cleans, then archives. Without a `retention`, the table's own applies.
    pub async fn clean(
        &self,
        name: &TableName,
        retention: Option<Retention>,
    ) -> Result<CleanOutcome> {
        let (leader, table) = self.cleanable(name).await?;
        let retention = retention.unwrap_or(table.settings().retention);
        if retention.commits == Some(0) {
            return Err(Error::invalid("a clean must retain at least one commit"));
        }
        leader
            .term
            .run(leader.services.clone().clean_now(table, retention))
            .await
    }

    /// Leaves no value that was deleted or replaced before this call.
    pub async fn purge_history(&self, name: &TableName) -> Result<CleanOutcome> {
        let (leader, table) = self.writable(name).await?;
        leader
            .term
            .run(leader.services.clone().purge_history(table))
            .await
    }

    /// Savepoints the commit requested at `commit`, or the latest, and gives that time.
    pub async fn create_savepoint(
        &self,
        name: &TableName,
        commit: Option<InstantTime>,
        user: &str,
        comments: &str,
    ) -> Result<InstantTime> {
        let (leader, table) = self.writable(name).await?;
        leader
            .term
            .run(leader.services.clone().create_savepoint(
                table,
                commit,
                user.into(),
                comments.into(),
            ))
            .await
    }

    /// Oldest first.
    pub async fn savepoints(&self, name: &TableName) -> Result<Vec<Savepoint>> {
        let (_, table) = self.loaded(name).await?;
        let state = table.state.lock();
        Ok(state
            .savepoints
            .values()
            .map(|saved| saved.savepoint.clone())
            .collect())
    }

    /// Deletes the savepoint of `commit`, or the latest.
    pub async fn delete_savepoint(
        &self,
        name: &TableName,
        commit: Option<InstantTime>,
    ) -> Result<InstantTime> {
        let (leader, table) = self.cleanable(name).await?;
        leader
            .term
            .run(leader.services.clone().delete_savepoint(table, commit))
            .await
    }

    /// Restores the savepoint of `commit`, or the latest, which stays.
    pub async fn restore(
        &self,
        caller: &Caller,
        name: &TableName,
        commit: Option<InstantTime>,
    ) -> Result<InstantTime> {
        self.check_no_source(name).await?;
        let (_, locks) = self.alone_with(caller, name).await?;
        let (leader, table) = self.writable(name).await?;
        leader
            .term
            .run(leader.services.clone().restore(table, commit, locks))
            .await
    }

    /// Drops, in one commit, the partitions that have any of these sets of values. Unless
    /// `if_exists`, each set must match one.
    pub async fn drop_partitions(
        &self,
        caller: &Caller,
        name: &TableName,
        partitions: &[Vec<(String, Option<String>)>],
        if_exists: bool,
    ) -> Result<WriteOutcome> {
        let requests = exclusive_locks(&*self.table(name).await?, partitions);
        let locks = self.lock(caller, requests).await?;
        let (_, table) = self.writable(name).await?;
        let (view, mut dropped) = (table.view(), BTreeSet::new());
        for values in partitions {
            let mut paths = partitions_with(&table, values)?;
            paths.retain(|path| view.slices_in(path).next().is_some());
            if paths.is_empty() && !if_exists {
                let value = |(column, value): &(String, Option<String>)| {
                    format!("{column}={}", value.as_deref().unwrap_or("NULL"))
                };
                let values = values.iter().map(value).collect::<Vec<_>>().join(", ");
                return Err(Error::not_found(format!(
                    "table {name} has no partition ({values})"
                )));
            }
            dropped.append(&mut paths);
        }
        if dropped.is_empty() {
            return Ok(WriteOutcome::default());
        }
        let mode = WriteMode::Overwrite(Overwrite::Dropped(dropped));
        self.begin_write(WriteTarget::Table(&table.entry()), mode)
            .await?
            .commit_under(locks)
            .await
    }

    async fn writable(&self, name: &TableName) -> Result<(Arc<Leader>, Arc<Table>)> {
        let leader = self.leader_with_room().await?;
        let table = leader.directory.open_to_write(name).await?;
        Ok((leader, table))
    }

    /// As [`Self::writable`], but also on full storage, unless the table must be taken over first.
    async fn cleanable(&self, name: &TableName) -> Result<(Arc<Leader>, Arc<Table>)> {
        match self.loaded(name).await? {
            (_, table) if table.following.is_some() => self.writable(name).await,
            own => Ok(own),
        }
    }
}
