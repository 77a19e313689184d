//! Purging a table's history, so that no value that was deleted or replaced before is left anywhere.
//!
//! Each step is one that the table's services take anyway, and may be repeated after a failure.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use grebe_hudi::FileSlice;
use grebe_tasks::{REPLACED_FOLDER, SIDE_FOLDER};
use tokio::time::Instant;

use super::{CleanOutcome, Services};
use crate::state::TableState;
use crate::table::{Table, unknown_side_files};
use crate::term::Term;

/// How long it waits for those who read an earlier version.
const PATIENCE: Duration = Duration::from_secs(10);
const READER_CHECKS: Duration = Duration::from_millis(20);

impl Services {
    pub async fn purge_history(self: Arc<Self>, table: Arc<Table>) -> Result<CleanOutcome> {
        let purge = async {
            self.check_may_clean()?;
            check_no_savepoint(&table.state.lock())?;
            self.compact_all_logs(&table).await?;
            let schema = table.info().schema.clone();
            let has_dropped_values =
                |slice: &FileSlice| slice.files().any(|it| schema.has_dropped_since(it.instant));
            self.rewrite_groups(&table, has_dropped_values).await?;
            // A file that lands after the sweep is missed, even if its time is up by the end.
            let could_land = self.check_nothing_can_land(&table);
            let outcome = self.delete_history(&table).await?;
            self.mend_key_files(&table).await?;
            self.commits.publish_backlog(&table).await?;
            self.workers.erase_caches(table.id()).await?;
            self.term.checkpoint().await?;
            could_land
                .and(self.check_nothing_can_land(&table))
                .map(|()| outcome)
        };
        let name = table.info().name.clone();
        purge.await.map_err(|cause| {
            cause.context(format_args!(
                "the history of table {name} is not wholly purged"
            ))
        })
    }

    async fn delete_history(self: &Arc<Self>, table: &Arc<Table>) -> Result<CleanOutcome> {
        let _turn = self.cleaning_turn(table).await;
        let _open = table.keep_open().await?;
        check_no_savepoint(&table.state.lock())?;
        let last = table.state.lock().past.latest();
        self.once_unread(table, |state| {
            let count = (last - state.past.baseline.commits) as usize;
            (count <= state.past.unpinned()).then(|| {
                state.checkpoint_is_stale = true;
                state.past.fold(count)
            })
        })
        .await?;
        self.expire_points(table, usize::MAX).await?;
        let requested = self.times.next_reserved(table).await?;
        self.thin_tombstones(table, requested, None, true).await?;
        self.once_unread(table, |state| {
            state
                .lingering
                .iter()
                .all(|it| it.strong_count() == 0)
                .then_some(Ok(()))
        })
        .await?;

        // What a crash or a paused node has left is known to no commit.
        let listed = table.store.list(SIDE_FOLDER).await?;
        let (rolled_back, first_kept) = {
            let state = &mut *table.state.lock();
            let strays =
                unknown_side_files(state, listed.into_iter().map(|file| file.path).collect());
            state.past.baseline.unused.extend(strays);
            let pending = state.pending.keys().next().copied();
            (
                Vec::from_iter(state.ledger.rolled_back.keys().copied()),
                pending.map_or(requested, |it| it.min(requested)),
            )
        };
        let mut outcome = self.delete_unused(table, requested).await?;
        outcome.files_deleted += table.sweep(&rolled_back, Some(first_kept)).await?;
        let moved = table.store.list(REPLACED_FOLDER).await?.into_iter();
        table
            .store
            .delete(&Vec::from_iter(moved.map(|file| file.path)))
            .await?;
        Ok(outcome)
    }

    /// Tries `step` until it gives a result.
    async fn once_unread(
        &self,
        table: &Table,
        step: impl Fn(&mut TableState) -> Option<Result<()>>,
    ) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(outcome) = step(&mut table.state.lock()) {
                return outcome;
            }
            if !self.term.pause(READER_CHECKS).await {
                return Err(Term::ended());
            }
        }
        Err(Error::aborted(
            "a query, a transaction or a subscriber still reads an earlier version: see SHOW QUERIES and SHOW TRANSACTIONS, and call it again when that has ended",
        ))
    }

    fn check_nothing_can_land(&self, table: &Table) -> Result<()> {
        let unsettled = self.unsettled(table, &table.state.lock()).next();
        match unsettled.or(self.times.unsettled_reservation(table)) {
            Some(_) => Err(Error::aborted(format!(
                "all that is on storage is purged, but a paused node may still write an earlier file; call it again in {} s",
                self.term.grace.as_secs()
            ))),
            None => Ok(()),
        }
    }
}

fn check_no_savepoint(state: &TableState) -> Result<()> {
    match state.savepoints.keys().next() {
        Some(commit) => Err(Error::invalid(format!(
            "the savepoint {commit} keeps an earlier version: delete it with delete_savepoint"
        ))),
        None => Ok(()),
    }
}
