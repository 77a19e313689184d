//! COMMIT: wait for the turn in each table, look for conflicts, and write one instant in each.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{FileSlice, FileView, Instant};
use grebe_tasks::{ConflictSearch, TABLE_WIDE_LANE};

use super::{Transactions, Work};
use crate::commits::{PositionChange, Publication};
use crate::locks::Locks;
use crate::names::TableName;
use crate::snapshot::Snapshot;
use crate::table::Table;
use crate::workers::{SMALL_TASKS_AT_ONCE, all};
use crate::write::{
    Attempts, Changes, Failure, Staged, TableWrites, Turn, WriteOutcome, slices_of, widen,
};

/// A transaction's writes to one table, once it is their turn.
struct Part {
    table: Arc<Table>,
    writes: Vec<Arc<Staged>>,
    snapshot: Snapshot,
    _turn: Turn,
}

impl Work {
    /// Once polled, it goes on to its end even if this future is dropped.
    pub async fn commit(
        self,
        locks: Locks,
        position: Option<PositionChange>,
    ) -> Result<Vec<(TableName, Instant)>> {
        if self.written.is_empty() && position.is_none() {
            return Ok(Vec::new());
        }
        let term = Arc::clone(&self.context.workers.term);
        term.check_locks(&locks)?;
        let commit = async move {
            let _locks = locks;
            self.commit_in_turn(position).await
        };
        term.run(commit).await.map_err(|error| match error.kind() {
            ErrorKind::Unknown | ErrorKind::Aborted => error,
            _ => error.context("the transaction is rolled back"),
        })
    }

    async fn commit_in_turn(
        mut self,
        position: Option<PositionChange>,
    ) -> Result<Vec<(TableName, Instant)>> {
        let (context, started) = (Arc::clone(&self.context), tokio::time::Instant::now());
        let term = &context.workers.term;
        // A service may wait for a turn, so they are stopped before any turn is taken.
        let firsts = self.written.values().filter_map(|it| it.writes.first());
        let replacing = firsts.filter(|it| it.redefinition.is_some());
        let replaced: Vec<_> = replacing.map(|it| Arc::clone(&it.table)).collect();
        let mut stopped_services = Vec::new();
        for table in &replaced {
            stopped_services.push(context.services.finish_and_stop(table).await?);
        }
        // In the order of the tables' ids, so that two commits never wait for each other.
        let mut tables = Vec::new();
        for written in std::mem::take(&mut self.written).into_values() {
            let Some(table) = written.writes.first().map(|it| Arc::clone(&it.table)) else {
                continue;
            };
            let mut scope = Some(BTreeSet::new());
            (written.writes.iter()).for_each(|write| widen(&mut scope, &write.scope()));
            let turn = context.writes.turn_in(&table, scope).await?;
            table.check_writable()?;
            written
                .writes
                .iter()
                .try_for_each(|it| it.check_not_renamed())?;
            let snapshot = self.snapshot(&table)?;
            tables.push(Part {
                table,
                writes: written.writes,
                snapshot,
                _turn: turn,
            });
        }

        let mut attempts = Attempts::default();
        let (outcomes, publication) = loop {
            attempts.begin(term)?;
            match context.commit_parts(&mut tables, position.clone()).await {
                Ok(decided) => break decided,
                Err(failure) => attempts.fail(failure)?,
            }
        };
        let rows = tables
            .iter()
            .flat_map(|it| &it.writes)
            .map(|it| it.rows)
            .sum();
        // This ends their turns.
        let names = tables
            .into_iter()
            .map(|it| it.table.entry().definition.name.clone());
        let names: Vec<_> = names.collect();
        publication.await?;
        term.env.metrics().count_commit(rows, started.elapsed());
        let instants = outcomes.into_iter().filter_map(|it| it.instant);
        Ok(names.into_iter().zip(instants).collect())
    }
}

impl Transactions {
    /// One attempt. The next has new instants, and does without the workers that were lost.
    async fn commit_parts(
        &self,
        parts: &mut [Part],
        position: Option<PositionChange>,
    ) -> Result<(Vec<WriteOutcome>, Publication), Failure> {
        for part in &mut *parts {
            for write in part.writes.iter_mut().filter_map(Arc::get_mut) {
                write.replace_lost_holders().await?;
            }
        }
        let mut checked = Vec::new();
        for part in &*parts {
            let writes: Vec<_> = part.writes.iter().map(Arc::as_ref).collect();
            writes.iter().try_for_each(|write| write.check_columns())?;
            self.check_no_conflict(&part.snapshot, &writes).await?;
            checked.push(TableWrites::new(&part.table, writes));
        }
        self.writes.write_instants(&checked, position).await
    }

    /// The first to commit wins. The caller has the turn in the partitions of `writes`.
    async fn check_no_conflict(&self, snapshot: &Snapshot, writes: &[&Staged]) -> Result<()> {
        let (table, info) = (&snapshot.version.table, snapshot.version.table.info());
        let present = Snapshot::new(&self.workers, table.version());
        let mut since = present.commits_since(snapshot)?;
        since.retain(|commit| !commit.is_service());
        if since.is_empty() {
            return Ok(());
        }
        let view = &present.version.view;
        let changes = Changes::of(table, view, writes)?;
        let conflict = |what: String| {
            Error::aborted(format!(
                "another write has changed {what} of table {} since the transaction's snapshot, and committed first; the transaction is rolled back",
                info.name
            ))
        };
        let groups = since.iter().flat_map(|commit| commit.groups());
        let touched: BTreeSet<_> = groups.map(|(partition, _)| partition).collect();
        let replaces = writes.iter().any(|it| it.redefinition.is_some());
        if replaces || touched.iter().any(|it| changes.overwritten.contains(*it)) {
            return Err(conflict("the overwritten rows".to_owned()));
        }

        let membership = self.workers.membership();
        let mut searches = Vec::new();
        for (lane, staged) in &changes.lanes {
            let tombstones = since.iter().flat_map(|commit| commit.added_tombstones());
            let tombstones: Vec<_> = tombstones.filter(|it| it.lane == *lane).cloned().collect();
            if lane != TABLE_WIDE_LANE && !touched.contains(&**lane) && tombstones.is_empty() {
                continue;
            }
            let search = ConflictSearch {
                table: Arc::clone(&info),
                staged: staged.clone(),
                before: only_in(&snapshot.version.view, view, lane),
                after: only_in(view, &snapshot.version.view, lane),
                tombstones,
            };
            // The owner has the slice's merged state already.
            let near = search.after.first().map_or(lane, |slice| &slice.file_id);
            let worker = self.workers.channel(membership.owner(near)?)?;
            searches.push(async move { worker.run(search).await });
        }
        let mut changed = all(searches, SMALL_TASKS_AT_ONCE)
            .await?
            .into_iter()
            .flatten();
        changed
            .next()
            .map_or(Ok(()), |key| Err(conflict(format!("key {key}"))))
    }
}

fn only_in(view: &FileView, other: &FileView, lane: &str) -> Vec<Arc<FileSlice>> {
    let differs =
        |slice: &&Arc<FileSlice>| other.slice(&slice.partition, &slice.file_id) != Some(slice);
    slices_of(view, lane)
        .into_iter()
        .filter(differs)
        .cloned()
        .collect()
}
