//! Transactions: one snapshot of all tables, and writes that stay staged until the commit.
//!
//! Nothing reaches storage before then, so a rollback, a crash or a change of leader has nothing to
//! undo. A query sees the transaction's own writes as an overlay on the snapshot.

mod commit;

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Error, Result};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::locks::LockRequest;
use crate::names::TableName;
use crate::services::Services;
use crate::snapshot::{Overlay, Snapshot};
use crate::table::{Table, Tables, Versions};
use crate::times::Times;
use crate::workers::Workers;
use crate::write::{
    Changes, Overwrite, Staged, WriteMode, WriteOutcome, Writes, replaced_in_transaction,
};

/// Each write costs its workers a job, so this many small ones in a row are joined.
const WRITES_TO_JOIN: usize = 32;
const SMALL_WRITE_BYTES: u64 = 4 << 20;
const MAX_WRITES_PER_TABLE: usize = 4096;

pub(crate) struct Transaction {
    pub id: u64,
    pub started_millis: i64,
    state: Mutex<State>,
}

enum State {
    /// No statement has run yet, so there is nothing to lose.
    Fresh,
    Open(Work),
    /// With the reason.
    Lost(String),
}

/// What the transactions of one term work with.
pub(crate) struct Transactions {
    pub workers: Arc<Workers>,
    pub tables: Arc<Tables>,
    pub times: Arc<Times>,
    pub writes: Arc<Writes>,
    pub services: Arc<Services>,
}

pub(crate) struct Work {
    context: Arc<Transactions>,
    versions: Arc<Versions>,
    written: BTreeMap<Uuid, Written>,
}

/// The writes to one table, in order.
#[derive(Clone, Default)]
struct Written {
    writes: Vec<Arc<Staged>>,
    /// Made for the first query after a write, and then kept for the next to build on.
    overlay: Option<Arc<Overlay>>,
}

/// A transaction's writes at one moment.
pub struct Mark {
    transaction: Option<u64>,
    written: BTreeMap<Uuid, Written>,
}

impl Mark {
    pub(crate) fn of(transaction: Option<&Transaction>) -> Self {
        let written = transaction.and_then(|it| it.with_work(|work| Ok(work.written.clone())).ok());
        Self {
            transaction: transaction.map(|it| it.id),
            written: written.unwrap_or_default(),
        }
    }
}

impl Transaction {
    pub fn new(id: u64, started_millis: i64) -> Arc<Self> {
        let state = Mutex::new(State::Fresh);
        Arc::new(Self {
            id,
            started_millis,
            state,
        })
    }

    /// Takes the snapshot if this is the first statement, and fails if the transaction is lost.
    pub fn proceed(&self, context: &Arc<Transactions>) -> Result<()> {
        self.lose_unless_in(Some(context.workers.term.epoch()));
        let mut state = self.state.lock();
        if matches!(*state, State::Fresh) {
            *state = State::Open(Work {
                context: Arc::clone(context),
                versions: context.tables.snapshot(),
                written: BTreeMap::new(),
            });
        }
        drop(state);
        self.check_not_lost()
    }

    pub fn check_not_lost(&self) -> Result<()> {
        match &*self.state.lock() {
            State::Lost(reason) => Err(self.loss(reason)),
            _ => Ok(()),
        }
    }

    pub fn is_fresh(&self) -> bool {
        matches!(*self.state.lock(), State::Fresh)
    }

    /// Frees its snapshot and its rows. The first reason is the one that the client is told.
    pub fn lose(&self, reason: &str) {
        let mut state = self.state.lock();
        if !matches!(*state, State::Lost(_)) {
            let work = std::mem::replace(&mut *state, State::Lost(reason.to_owned()));
            drop((state, work));
        }
    }

    pub fn lose_unless_in(&self, epoch: Option<u64>) {
        let is_stale = |work: &mut Work| Ok(Some(work.context.workers.term.epoch()) != epoch);
        if self.with_work(is_stale).unwrap_or(false) {
            self.lose("the leader changed");
        }
    }

    fn loss(&self, reason: &str) -> Error {
        Error::aborted(format!(
            "transaction {} is gone, with none of its writes, because {reason}: run ROLLBACK, then start again",
            self.id
        ))
    }

    fn with_work<T>(&self, step: impl FnOnce(&mut Work) -> Result<T>) -> Result<T> {
        match &mut *self.state.lock() {
            State::Open(work) => step(work),
            State::Lost(reason) => Err(self.loss(reason)),
            State::Fresh => Err(Error::internal("a transaction has no snapshot yet")),
        }
    }

    pub fn has_written(&self, name: &TableName) -> bool {
        let is_to_table = |write: &Arc<Staged>| write.entry.definition.name == *name;
        let search = |work: &mut Work| {
            Ok(work
                .written
                .values()
                .any(|it| it.writes.first().is_some_and(is_to_table)))
        };
        self.with_work(search).unwrap_or(false)
    }

    /// The write with which it replaces the table by one of another definition.
    pub fn replacing(&self, table: &Table) -> Option<Arc<Staged>> {
        let first = |work: &mut Work| {
            let written = work.written.get(&table.id());
            Ok(written.and_then(|it| it.writes.first().cloned()))
        };
        let first = self.with_work(first).ok().flatten();
        first.filter(|it| it.redefinition.is_some())
    }

    pub fn undo_to(&self, mark: Mark) {
        if mark.transaction == Some(self.id) {
            // A lost transaction has nothing to undo.
            let _ = self.with_work(|work| Ok(std::mem::replace(&mut work.written, mark.written)));
        }
    }

    /// The table as the transaction sees it.
    pub async fn snapshot(&self, table: &Arc<Table>) -> Result<Snapshot> {
        if let Some(write) = self.replacing(table) {
            return Err(replaced_in_transaction(&write.entry));
        }
        let (context, snapshot, written) = self.with_work(|work| {
            let written = work.written.get(&table.id()).cloned();
            Ok((Arc::clone(&work.context), work.snapshot(table)?, written))
        })?;
        let Some(Written { writes, overlay }) = written else {
            return Ok(snapshot);
        };
        if let Some(overlay) = overlay.clone().filter(|it| it.is_of(&writes)) {
            return Ok(snapshot.overlaid(overlay));
        }
        // A query that is cancelled must not leave workers adding to a job that was discarded.
        let (workers, times) = (Arc::clone(&context.workers), Arc::clone(&context.times));
        let making = Overlay::new(workers, times, snapshot.clone(), writes, overlay);
        let overlay = Arc::new(context.workers.term.run(making).await?);
        self.with_work(|work| {
            if let Some(written) = work
                .written
                .get_mut(&table.id())
                .filter(|it| overlay.is_of(&it.writes))
            {
                written.overlay = Some(Arc::clone(&overlay));
            }
            Ok(())
        })?;
        Ok(snapshot.overlaid(overlay))
    }

    pub async fn add(&self, mut write: Staged) -> Result<WriteOutcome> {
        write.check_columns()?;
        let table = Arc::clone(&write.table);
        let mut outcome = WriteOutcome::default();
        if write.left_out.is_some() {
            let snapshot = self.snapshot(&table).await?;
            let (info, view) = snapshot.files();
            write = write.completed(&[], info, view).await?;
        } else if write.mode != WriteMode::Merge && write.redefinition.is_none() {
            let snapshot = self.snapshot(&table).await?;
            let (_, view) = snapshot.files();
            let overwritten = Changes::of(&table, view, &[&write])?.overwritten;
            let slices = overwritten.iter().flat_map(|it| view.slices_in(it));
            outcome.rows_replaced = slices.map(|slice| slice.live_rows).sum();
        }
        let small = self.with_work(|work| {
            let snapshot = work.snapshot(&table)?;
            if !Arc::ptr_eq(&snapshot.version.table, &table) {
                return Err(Error::aborted(format!(
                    "another program has written table {} since the transaction's snapshot",
                    write.entry.info.name
                )));
            }
            let earlier = work
                .written
                .get(&table.id())
                .map_or(&[][..], |it| &it.writes);
            check_may_follow(earlier, &write)?;
            let is_small =
                |it: &&Arc<Staged>| it.mode == WriteMode::Merge && it.bytes() < SMALL_WRITE_BYTES;
            let count = earlier.iter().rev().take_while(is_small).count();
            Ok(earlier[earlier.len() - count..].to_vec())
        })?;
        let mut joined = None;
        if let [first, later @ ..] = &small[..]
            && small.len() >= WRITES_TO_JOIN
        {
            joined = Some(
                first
                    .joined_with(&Vec::from_iter(later.iter().map(Arc::as_ref)))
                    .await?,
            );
        }
        self.with_work(|work| {
            let written = work.written.entry(table.id()).or_default();
            if matches!(write.mode, WriteMode::Overwrite(Overwrite::Definition(_))) {
                written.writes.clear();
            }
            let start = written
                .writes
                .iter()
                .position(|it| small.first().is_some_and(|first| Arc::ptr_eq(it, first)));
            if let Some((start, joined)) = start.zip(joined) {
                let end = (start + small.len()).min(written.writes.len());
                written.writes.splice(start..end, [Arc::new(joined)]);
            }
            written.writes.push(Arc::new(write));

            Ok(outcome)
        })
    }

    pub fn lock_requests(&self) -> Vec<LockRequest> {
        let requests = |work: &mut Work| {
            let writes = work.written.values().flat_map(|it| &it.writes);
            Ok(writes.flat_map(|write| write.lock_requests()).collect())
        };
        self.with_work(requests).unwrap_or_default()
    }

    /// Ends the transaction, and gives what it is to commit.
    pub fn take_work(&self) -> Result<Option<Work>> {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, State::Lost("it has ended".to_owned())) {
            State::Fresh => Ok(None),
            State::Open(work) => Ok(Some(work)),
            State::Lost(reason) => Err(Error::aborted(format!(
                "transaction {} was not committed, because {reason}",
                self.id
            ))),
        }
    }
}

impl Work {
    /// With the columns that `table` has now. A followed table is taken as it is at its first use.
    fn snapshot(&self, table: &Arc<Table>) -> Result<Snapshot> {
        let mut version = self.versions.of(table);
        if version.table.state.lock().restores != version.restores {
            return Err(Error::aborted(format!(
                "table {} was restored or replaced since the transaction's snapshot",
                version.entry.info.name
            )));
        }
        // A followed table that has been surveyed again or taken over, but has the same files.
        if !Arc::ptr_eq(&version.table, table) {
            let present = table.version();
            if present.view == version.view {
                self.versions.replace(present.clone());
                version = present;
            } else if !version.entry.is_attached() && !table.entry().is_attached() {
                // Its files are no longer held.
                return Err(Error::aborted(format!(
                    "table {} was dropped since the transaction's snapshot",
                    version.entry.info.name
                )));
            }
        }
        Ok(Snapshot::new(&self.context.workers, version).defined_by(table.entry()))
    }
}

fn check_may_follow(earlier: &[Arc<Staged>], write: &Staged) -> Result<()> {
    let table = &write.entry.info;
    if earlier.len() >= MAX_WRITES_PER_TABLE {
        return Err(Error::exhausted(format!(
            "a transaction may make {MAX_WRITES_PER_TABLE} large writes or overwrites to table {}",
            table.name
        )));
    }
    // The rows of a table-wide key are staged together, so those of one partition cannot be voided.
    let is_partial = |it: &Staged| match &it.mode {
        WriteMode::Overwrite(what) => !matches!(what, Overwrite::Table | Overwrite::Definition(_)),
        WriteMode::Merge | WriteMode::Restore => false,
    };
    let mixes = earlier
        .first()
        .is_some_and(|first| is_partial(first) || is_partial(write));
    if table.config.table_wide_key && mixes {
        return Err(Error::invalid(format!(
            "table {} has a table-wide key, so overwriting some of its partitions must be a transaction's only write to it",
            table.name
        )));
    }
    Ok(())
}
