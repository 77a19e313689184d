//! The write pipeline: stage, begin, place, write, decide, publish.
//!
//! Rows are staged under no instant and no lock, so a slow or dead client holds up nobody and a
//! bad write fails alone. Only a complete write joins its table's queue.

mod instant;
mod queue;
mod sizing;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use grebe_base::{Error, Result};
use grebe_hudi::Instant;
use grebe_worker::{Change, Run, StageRequest, WorkerId};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

pub(crate) use self::turns::WriteQueue;
use crate::locks::LockManager;
use crate::partitions::{claim_folders, matching, may_nest};
use crate::table::Table;
use crate::term::Term;
use crate::{Caller, LockMode, LockRequest, Locks};

pub(crate) const MAX_OPEN_WRITES: usize = 1024;
const MAX_PARTITIONS_PER_WRITE: usize = 10_000;

/// A client's batch is staged in pieces of at most this many rows.
const STAGED_ROWS: usize = 65_536;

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

/// The rows of one write, which a worker holds until this is dropped.
pub(crate) struct Staged {
    term: Arc<Term>,
    table: Arc<Table>,
    job: Uuid,
    holder: WorkerId,
    mode: WriteMode,
    lanes: BTreeMap<String, Run>,
    partitions: BTreeSet<String>,
    rows: u64,
    only_deletes: bool,
    _open: OwnedSemaphorePermit,
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.term.discard(self.job, [self.holder.clone()]);
    }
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
        let open = Arc::clone(&term.open_writes)
            .try_acquire_owned()
            .map_err(|_| {
                Error::exhausted(format!(
                    "the server has {MAX_OPEN_WRITES} writes open already"
                ))
            })?;
        let job = term.env.new_uuid();
        let staged = Staged {
            holder: term.membership().owner(&job.to_string())?.clone(),
            term,
            table,
            job,
            mode,
            lanes: BTreeMap::new(),
            partitions: BTreeSet::new(),
            rows: 0,
            only_deletes: true,
            _open: open,
        };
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

impl Staged {
    async fn push(&mut self, change: Change, batch: RecordBatch) -> Result<()> {
        let worker = self.term.worker(&self.holder)?;
        // An empty batch is staged too, to have its columns checked.
        for start in (0..batch.num_rows().max(1)).step_by(STAGED_ROWS) {
            let rows = STAGED_ROWS.min(batch.num_rows() - start);
            let request = StageRequest {
                job: self.job,
                table: Arc::clone(self.table.info()),
                change,
                first_row: self.rows,
            };
            let receipt = worker.stage(request, batch.slice(start, rows)).await?;
            self.rows += rows as u64;
            self.only_deletes &= rows == 0 || change == Change::Delete;
            self.lanes.extend(receipt.runs);
            self.partitions.extend(receipt.partitions);
            if self.lanes.len().max(self.partitions.len()) > MAX_PARTITIONS_PER_WRITE {
                return Err(Error::exhausted(format!(
                    "table {}: one write may touch at most {MAX_PARTITIONS_PER_WRITE} partitions",
                    self.table.info().name
                )));
            }
        }
        Ok(())
    }

    /// The partitions that the write can change, or `None` for any.
    fn scope(&self) -> Option<BTreeSet<String>> {
        let config = &self.table.info().config;
        let is_local = self.mode == WriteMode::Merge && !config.table_wide_key;
        (is_local && !config.partition_fields.is_empty())
            .then(|| self.lanes.keys().cloned().collect())
    }

    fn lock_requests(&self) -> Vec<LockRequest> {
        let request = |partition| LockRequest {
            table: self.table.entry.definition.name.clone(),
            partition,
            mode: match self.mode {
                WriteMode::Merge => LockMode::SharedWrite,
                WriteMode::Overwrite(_) => LockMode::ExclWrite,
            },
        };
        match self.scope() {
            Some(partitions) => partitions.into_iter().map(Some).map(request).collect(),
            None => vec![request(None)],
        }
    }
}
