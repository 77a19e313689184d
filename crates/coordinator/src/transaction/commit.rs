//! COMMIT: wait for the turn in each table, look for conflicts, and write one instant in each.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{FileSlice, FileView, Instant};
use grebe_worker::{ConflictSearch, ServiceOutput, ServiceTask, TABLE_WIDE_LANE};

use super::Work;
use crate::table::Table;
use crate::tasks::{SMALL_TASKS_AT_ONCE, all};
use crate::term::Term;
use crate::write::{ATTEMPTS, Changes, Failure, Staged, TableWrites, Turn, slices_of, widen};
use crate::{Locks, Snapshot, TableName, WriteOutcome};

/// A transaction's writes to one table, once it is their turn.
struct Part {
    table: Arc<Table>,
    writes: Vec<Arc<Staged>>,
    snapshot: Snapshot,
    _turn: Turn,
}

impl Work {
    /// Once polled, it goes on to its end even if this future is dropped.
    pub async fn commit(self, locks: Locks) -> Result<Vec<(TableName, Instant)>> {
        if self.written.is_empty() {
            return Ok(Vec::new());
        }
        let term = Arc::clone(&self.term);
        term.check_locks(&locks)?;
        let commit = async move {
            let _locks = locks;
            self.commit_in_turn().await
        };
        term.run(commit).await.map_err(|error| match error.kind() {
            ErrorKind::Unknown | ErrorKind::Aborted => error,
            _ => error.context("the transaction is rolled back"),
        })
    }

    async fn commit_in_turn(mut self) -> Result<Vec<(TableName, Instant)>> {
        let (term, started) = (Arc::clone(&self.term), tokio::time::Instant::now());
        // A service may wait for a turn, so they are stopped before any turn is taken.
        let firsts = self.written.values().filter_map(|it| it.writes.first());
        let replacing = firsts.filter(|it| it.replaced.is_some());
        let replaced: Vec<_> = replacing.map(|it| Arc::clone(&it.table)).collect();
        let mut stopped_services = Vec::new();
        for table in &replaced {
            stopped_services.push(term.stop_services(table).await?);
        }
        // In the order of the tables' ids, so that two commits never wait for each other.
        let mut tables = Vec::new();
        for written in std::mem::take(&mut self.written).into_values() {
            let Some(table) = written.writes.first().map(|it| Arc::clone(&it.table)) else {
                continue;
            };
            let mut scope = Some(BTreeSet::new());
            (written.writes.iter()).for_each(|write| widen(&mut scope, &write.scope()));
            let turn = term.turn_in(&table, scope).await?;
            table.check_not_dropped()?;
            let snapshot = self.snapshot(&table)?;
            tables.push(Part {
                table,
                writes: written.writes,
                snapshot,
                _turn: turn,
            });
        }

        let mut failure = Term::ended();
        for _ in (0..ATTEMPTS).take_while(|_| term.leads()) {
            match term.commit_parts(&mut tables).await {
                Ok(outcomes) => {
                    let rows = tables.iter().flat_map(|it| &it.writes).map(|it| it.rows);
                    term.count_commit(rows.sum(), started);
                    let names = tables
                        .iter()
                        .map(|it| it.table.entry().definition.name.clone());
                    let instants = outcomes.into_iter().filter_map(|it| it.instant);
                    return Ok(names.zip(instants).collect());
                }
                Err(Failure {
                    cause,
                    may_retry: true,
                }) => failure = cause,
                Err(Failure { cause, .. }) => return Err(cause),
            }
        }
        Err(failure)
    }
}

impl Term {
    /// One attempt. The next has new instants, and does without the workers that were lost.
    async fn commit_parts(
        self: &Arc<Self>,
        parts: &mut [Part],
    ) -> Result<Vec<WriteOutcome>, Failure> {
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
            let table = &part.table;
            checked.push(TableWrites { table, writes });
        }
        self.write_instants(&checked).await
    }

    /// The first to commit wins. The caller has the turn in the partitions of `writes`.
    async fn check_no_conflict(&self, snapshot: &Snapshot, writes: &[&Staged]) -> Result<()> {
        let (table, info) = (&snapshot.table, snapshot.table.info());
        let present = Snapshot::of(self, Arc::clone(table));
        let mut since = present.commits_since(snapshot)?;
        since.retain(|commit| !commit.is_service());
        if since.is_empty() {
            return Ok(());
        }
        let view = &present.view;
        let changes = Changes::of(table, view, writes)?;
        let conflict = |what: String| {
            Error::aborted(format!(
                "another write has changed {what} of table {} since the transaction's snapshot, and committed first; the transaction is rolled back",
                info.name
            ))
        };
        let groups = since.iter().flat_map(|commit| commit.groups());
        let touched: BTreeSet<_> = groups.map(|(partition, _)| partition).collect();
        let replaces = writes.iter().any(|it| it.replaced.is_some());
        if replaces || touched.iter().any(|it| changes.overwritten.contains(*it)) {
            return Err(conflict("the overwritten rows".to_owned()));
        }

        let membership = self.membership();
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
                before: only_in(&snapshot.view, view, lane),
                after: only_in(view, &snapshot.view, lane),
                tombstones,
            };
            // The owner has the slice's merged state already.
            let near = search.after.first().map_or(lane, |slice| &slice.file_id);
            let worker = self.worker(membership.owner(near)?)?;
            searches.push(async move { worker.service(ServiceTask::FindConflict(search)).await });
        }
        for found in all(searches, SMALL_TASKS_AT_ONCE).await? {
            match found {
                ServiceOutput::Conflict(None) => {}
                ServiceOutput::Conflict(Some(key)) => return Err(conflict(format!("key {key}"))),
                _ => return Err(ServiceOutput::unexpected()),
            }
        }
        Ok(())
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
