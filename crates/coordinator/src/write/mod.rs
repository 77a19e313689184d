//! The write pipeline: stage, begin, place, write, decide, publish.
//!
//! Rows are staged under no instant and no lock, so a slow or dead client holds up nobody and a
//! bad write fails alone. Only a complete write joins its table's queue.

mod balance;
mod changes;
mod groups;
mod instant;
mod placing;
mod producers;
mod queue;
mod replace;
mod restage;
mod sizing;
mod staged;
mod turns;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use grebe_base::{Error, Result};
use grebe_hudi::{Instant, RECORD_KEY};
use grebe_worker::Change;
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::changes::{Changes, slices_of};
pub(crate) use self::groups::{fresh_file_id, successor_id};
pub(crate) use self::instant::{Failure, TableWrites};
pub(crate) use self::placing::{Placed, PlacedRows, Placer};
pub use self::producers::ProducerState;
pub(crate) use self::producers::Producers;
use self::producers::Sequenced;
pub(crate) use self::queue::widen;
pub(crate) use self::replace::replaced_in_transaction;
pub(crate) use self::staged::Staged;
pub(crate) use self::turns::{ATTEMPTS, Turn, WriteQueue};
use crate::locks::{Held, LockManager};
use crate::partitions::matching;
use crate::transaction::Transaction;
use crate::{Caller, Locks, TableDefinition};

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
    /// All, and the table gets this definition, which the rows have too.
    Definition(Arc<TableDefinition>),
    /// Those with these values, as text, in these columns.
    Matching(Vec<(String, Option<String>)>),
    /// Those that get rows.
    Written,
    /// Those with these paths, for DROP PARTITION.
    Dropped(BTreeSet<String>),
}

#[derive(Clone, Debug, Default)]
pub struct WriteOutcome {
    /// `None` if there was nothing to commit, or the write is part of a transaction.
    pub instant: Option<Instant>,
    /// Its producer had committed this sequence number or a later one, so nothing changed.
    pub duplicate: bool,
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
    transaction: Option<Arc<Transaction>>,
    failure: Option<Error>,
    _open: OwnedSemaphorePermit,
}

impl Write {
    pub(crate) fn begin(
        staged: Staged,
        locks: LockManager,
        transaction: Option<Arc<Transaction>>,
    ) -> Result<Self> {
        if let WriteMode::Overwrite(Overwrite::Matching(values)) = &staged.mode {
            matching(&staged.entry.info, values, std::iter::empty())?;
        }
        let open = Arc::clone(&staged.term.open_writes).try_acquire_owned();
        let full = |_| {
            Error::exhausted(format!(
                "the server has {MAX_OPEN_WRITES} writes open already"
            ))
        };
        Ok(Self {
            _open: open.map_err(full)?,
            staged,
            locks,
            transaction,
            failure: None,
        })
    }

    /// The write then changes nothing if its producer has committed this number or a later one.
    pub fn from_producer(&mut self, id: &str, sequence: u64) -> Result<()> {
        if self.transaction.is_some() {
            return Err(Error::invalid(
                "a write in a transaction cannot have a producer id",
            ));
        }
        let batch = Sequenced::new(id, sequence)?;
        let room = self
            .staged
            .table
            .state
            .lock()
            .ledger
            .producers
            .check_room_for(id);
        room.map_err(|error| error.context(format!("table {}", self.staged.entry.info.name)))?;
        self.staged.sequenced = Some(batch);
        Ok(())
    }

    /// Checks and stages a batch. After a failure, the write can only be dropped.
    pub async fn push(&mut self, change: Change, batch: RecordBatch) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        // It stays set if this call is cancelled, when part of the batch may be staged.
        self.failure = Some(Error::aborted("the write was interrupted"));
        let outcome = self.stage(change, batch).await;
        self.failure = outcome.clone().err();
        outcome
    }

    async fn stage(&mut self, change: Change, batch: RecordBatch) -> Result<()> {
        let left_out = (change == Change::Patch)
            .then(|| self.left_out_of(&batch))
            .transpose()?;
        if self.staged.rows > 0 && left_out != self.staged.left_out {
            return Err(Error::invalid(
                "all batches of a partial upsert must have the same columns",
            ));
        }
        self.staged.left_out = left_out;
        let is_keyless = self.staged.entry.info.config.key_fields.is_empty();
        if change == Change::Upsert && is_keyless && self.transaction.is_some() {
            return self
                .staged
                .push(Change::Append, self.with_new_keys(batch)?)
                .await;
        }
        self.staged.push(change, batch).await
    }

    fn left_out_of(&self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let table = &self.staged.entry.info;
        let refusal = |why| Error::invalid(format!("table {}: a partial upsert {why}", table.name));
        if table.config.key_fields.is_empty() {
            return Err(refusal("needs a key to find its rows by".to_owned()));
        }
        if self.staged.mode != WriteMode::Merge {
            return Err(refusal("cannot overwrite".to_owned()));
        }
        let sent = batch.schema_ref().fields().iter();
        let sent: BTreeSet<_> = sent
            .filter_map(|it| table.schema.index_of(it.name()))
            .collect();
        let is_missing = |name: &&String| {
            table
                .schema
                .index_of(name)
                .is_none_or(|at| !sent.contains(&at))
        };
        let mut partition_fields = table.config.partition_fields.iter();
        if let Some(name) = partition_fields
            .find(is_missing)
            .filter(|_| !table.config.table_wide_key)
        {
            return Err(refusal(format!(
                "needs the column {name}, since a key is unique only in its partition"
            )));
        }
        let columns = 0..table.schema.columns().fields().len();
        Ok(columns.filter(|at| !sent.contains(at)).collect())
    }

    /// A transaction may go on to update or delete its new rows, so they need their keys now.
    fn with_new_keys(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let time = self.staged.term.next_time(&self.staged.table)?;
        let (schema, mut columns, rows) = batch.into_parts();
        let keys = (0..rows).map(|row| format!("{time}_0_{row}"));
        columns.insert(0, Arc::new(StringArray::from_iter_values(keys)));
        let mut fields = schema.fields().to_vec();
        fields.insert(0, Arc::new(Field::new(RECORD_KEY, DataType::Utf8, false)));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
            .map_err(Error::internal)
    }

    /// Takes the write's own locks, so the caller must hold none on the table.
    pub async fn commit(self, caller: &Caller) -> Result<WriteOutcome> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let requests = match self.transaction {
            Some(_) => Vec::new(),
            None => self.staged.lock_requests(),
        };
        let locks = self
            .locks
            .acquire(caller, requests, Held::ByStatement)
            .await?;
        self.commit_under(locks).await
    }

    /// For a caller that took EXCL_WRITE before its snapshot. Once polled, the commit goes on to
    /// its end even if this future is dropped. In a transaction, it only adds the write to that.
    pub async fn commit_under(self, locks: Locks) -> Result<WriteOutcome> {
        self.failure.map_or(Ok(()), Err)?;
        let staged = self.staged;
        let (term, table, rows_sent) = (staged.term.clone(), staged.table.clone(), staged.rows);
        table.check_not_dropped()?;
        term.check_locks(&locks)?;
        term.env.fault_point("commit.staged");
        if rows_sent == 0 && staged.mode == WriteMode::Merge {
            return Ok(WriteOutcome::default());
        }
        staged.claim_folders()?;
        let outcome = match self.transaction {
            Some(transaction) => transaction.add(staged).await?,
            None => {
                let started = tokio::time::Instant::now();
                let outcome = match staged.replaced {
                    Some(_) => term.run(submit_alone(staged, locks)).await?,
                    None => term.submit(&table, staged, locks).await?,
                };
                if !outcome.duplicate {
                    term.count_commit(rows_sent, started);
                }
                outcome
            }
        };
        Ok(WriteOutcome {
            rows_sent,
            ..outcome
        })
    }
}

async fn submit_alone(staged: Staged, locks: Locks) -> Result<WriteOutcome> {
    let (term, table) = (Arc::clone(&staged.term), Arc::clone(&staged.table));
    let _services = term.stop_services(&table).await?;
    term.submit(&table, staged, locks).await
}
