//! The write pipeline: stage, begin, place, write, decide, publish.
//!
//! Rows are staged under no instant and no lock, so a slow or dead client holds up nobody and a
//! bad write fails alone. Only a complete write joins its table's queue.

mod instant;
mod queue;
mod sizing;
mod staged;
mod turns;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use grebe_base::{Error, Result};
use grebe_hudi::Instant;
use grebe_worker::Change;

use self::staged::Staged;
pub(crate) use self::turns::{Turn, WriteQueue};
use crate::locks::LockManager;
use crate::partitions::{claim_folders, matching, may_nest};
use crate::table::Table;
use crate::term::Term;
use crate::{Caller, Locks};

pub(crate) const MAX_OPEN_WRITES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteMode {
    Merge,
    Overwrite(Overwrite),
}

/// The partitions whose rows an overwrite replaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overwrite {
    Table,
    /// Those with these values, as text, in these columns.
    Matching(Vec<(String, Option<String>)>),
    /// Those that get rows.
    Written,
    /// Those with these paths, for DROP PARTITION.
    Dropped(BTreeSet<String>),
}

#[derive(Clone, Debug, Default)]
pub struct WriteOutcome {
    /// `None` if no rows were sent, so that there was nothing to commit.
    pub instant: Option<Instant>,
    pub rows_sent: u64,
    /// Upserts that lost to a greater ordering value, in all the writes that shared the instant.
    pub rows_ignored: u64,
    /// Rows that an overwrite removed.
    pub rows_replaced: u64,
}

/// A write that is being staged. Dropping it changes nothing.
pub struct Write {
    staged: Staged,
    locks: LockManager,
    failure: Option<Error>,
}

impl Write {
    pub(crate) fn begin(
        term: Arc<Term>,
        table: Arc<Table>,
        locks: LockManager,
        mode: WriteMode,
    ) -> Result<Self> {
        if let WriteMode::Overwrite(Overwrite::Matching(values)) = &mode {
            matching(table.info(), values, std::iter::empty())?;
        }
        let staged = Staged::new(term, table, mode)?;
        Ok(Self {
            staged,
            locks,
            failure: None,
        })
    }

    /// Checks and stages a batch. After a failure, the write can only be dropped.
    pub async fn push(&mut self, change: Change, batch: RecordBatch) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        // It stays set if this call is cancelled, when part of the batch may be staged.
        self.failure = Some(Error::aborted("the write was interrupted"));
        let outcome = self.staged.push(change, batch).await;
        self.failure = outcome.clone().err();
        outcome
    }

    /// Takes the write's own locks, so the caller must hold none on the table.
    pub async fn commit(self, caller: &Caller) -> Result<WriteOutcome> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let locks = self
            .locks
            .acquire(caller, self.staged.lock_requests())
            .await?;
        self.commit_under(locks).await
    }

    /// For a caller that took EXCL_WRITE before its snapshot. Once polled, the commit goes on to
    /// its end even if this future is dropped.
    pub async fn commit_under(self, locks: Locks) -> Result<WriteOutcome> {
        self.failure.map_or(Ok(()), Err)?;
        let staged = self.staged;
        let (term, table, rows_sent) = (staged.term.clone(), staged.table.clone(), staged.rows);
        table.check_not_dropped()?;
        if locks.epoch.is_some_and(|epoch| epoch != term.epoch()) {
            return Err(Error::unavailable(
                "the leader changed during the statement, and its locks are gone; nothing was changed",
            ));
        }
        term.env.fault_point("commit.staged");
        if rows_sent == 0 && staged.mode == WriteMode::Merge {
            return Ok(WriteOutcome::default());
        }
        if may_nest(table.info()) {
            let claimed = claim_folders(&mut table.state.lock().folders, &staged.partitions);
            claimed.map_err(|error| error.context(format!("table {}", table.info().name)))?;
        }
        let outcome = term.submit(&table, staged, locks).await?;
        Ok(WriteOutcome {
            rows_sent,
            ..outcome
        })
    }
}
