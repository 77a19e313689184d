//! A write as its client sees it: rows are pushed, and then committed.

mod commit;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use grebe_base::{Error, Identity, Result};
use grebe_hudi::{ColumnChange, RECORD_KEY};
use grebe_tasks::Change;
use tokio::sync::OwnedSemaphorePermit;

pub use self::commit::DecidedWrite;
use crate::catalog::Sequenced;
use crate::ddl::NewTable;
use crate::definition::TableSpec;
use crate::leader::{Leader, MAX_OPEN_WRITES};
use crate::locks::LockManager;
use crate::names::TableName;
use crate::partitions::matching;
use crate::snapshot::WayBack;
use crate::table::TableEntry;
use crate::transaction::Transaction;
use crate::write::{Overwrite, Staged, WriteMode};

/// The table that a write is for.
pub enum WriteTarget<'a> {
    /// As it was when the write was planned.
    Table(&'a TableEntry),
    /// It gets these columns together with the rows.
    Widened(&'a TableEntry, Vec<ColumnChange>),
    /// It is created together with the rows. The write fails if another client creates it first.
    New(&'a TableSpec),
    /// The same, but the rows then go to that client's table, if it is of the same kind.
    NewOrSame(&'a TableSpec),
}

impl WriteTarget<'_> {
    pub(crate) fn name(&self) -> &TableName {
        match self {
            Self::Table(table) | Self::Widened(table, _) => &table.definition.name,
            Self::New(spec) | Self::NewOrSame(spec) => &spec.name,
        }
    }
}

/// A write that is being staged. Dropping it changes nothing.
pub struct Write {
    leader: Arc<Leader>,
    staged: Staged,
    creation: Option<PlannedCreation>,
    locks: LockManager,
    transaction: Option<Arc<Transaction>>,
    failure: Option<Error>,
    _open: OwnedSemaphorePermit,
}

struct PlannedCreation {
    notes: Vec<String>,
    /// How the rows are written to a table that another client has created first.
    otherwise: Option<WriteMode>,
}

impl Write {
    pub(crate) async fn begin(
        leader: Arc<Leader>,
        locks: LockManager,
        transaction: Option<Arc<Transaction>>,
        target: WriteTarget<'_>,
        mode: WriteMode,
    ) -> Result<Self> {
        let open = Arc::clone(&leader.open_writes).try_acquire_owned();
        let full = |_| {
            Error::exhausted(format!(
                "the server has {MAX_OPEN_WRITES} writes open already"
            ))
        };
        let open = open.map_err(full)?;
        let (staged, creation) = match target {
            WriteTarget::Table(planned) => {
                (stage_for(&leader, &transaction, planned, mode).await?, None)
            }
            WriteTarget::Widened(planned, changes) => {
                let mut staged = stage_for(&leader, &transaction, planned, mode).await?;
                staged.add_columns(&leader.times, changes)?;
                (staged, None)
            }
            WriteTarget::New(spec) | WriteTarget::NewOrSame(spec) => {
                let NewTable { table, notes } = leader.ddl.plan_table(spec.clone()).await?;
                let otherwise = matches!(target, WriteTarget::NewOrSame(_)).then_some(mode);
                let (workers, entry) = (Arc::clone(&leader.workers), table.entry());
                let staged = Staged::new(workers, table, entry, WriteMode::Merge);
                (staged, Some(PlannedCreation { notes, otherwise }))
            }
        };
        Ok(Self {
            leader,
            staged,
            creation,
            locks,
            transaction,
            failure: None,
            _open: open,
        })
    }

    /// Its commit names this user.
    #[must_use]
    pub fn by(mut self, who: &Identity) -> Self {
        self.staged.user = Some(Arc::clone(&who.user));
        self
    }

    /// For a write outside a transaction, whose rows will be the changes of `way_back`.
    pub fn restore(&mut self, way_back: &WayBack) -> Result<()> {
        self.leader
            .term
            .catalog()
            .check_no_source(&self.staged.entry.definition.name)?;
        (self.staged.mode, self.staged.restored) =
            (WriteMode::Restore, Some(Arc::clone(&way_back.contents)));
        Ok(())
    }

    /// With the columns that the rows are to have.
    pub fn table(&self) -> &Arc<TableEntry> {
        &self.staged.entry
    }

    /// For the user, on the properties of a new table.
    pub fn notes(&self) -> Vec<String> {
        self.creation
            .iter()
            .flat_map(|it| it.notes.clone())
            .collect()
    }

    /// The rows are these batches of a producer. The write changes nothing if that producer has
    /// committed them all, and is aborted if it has committed some.
    pub fn from_producer(&mut self, id: &str, sequences: RangeInclusive<u64>) -> Result<()> {
        if self.transaction.is_some() {
            return Err(Error::invalid(
                "a write in a transaction cannot have a producer id",
            ));
        }
        let batches = Sequenced::new(id, *sequences.start(), *sequences.end())?;
        let room = (self.staged.table.state.lock().ledger.producers).check_room_for(id);
        room.map_err(|error| error.context(format!("table {}", self.staged.entry.info.name)))?;
        self.staged.sequenced = vec![batches];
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
        let time = self.leader.times.next(&self.staged.table)?;
        let (schema, mut columns, rows) = batch.into_parts();
        let keys = (0..rows).map(|row| format!("{time}_0_{row}"));
        columns.insert(0, Arc::new(StringArray::from_iter_values(keys)));
        let mut fields = schema.fields().to_vec();
        fields.insert(0, Arc::new(Field::new(RECORD_KEY, DataType::Utf8, false)));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
            .map_err(Error::internal)
    }
}

async fn stage_for(
    leader: &Leader,
    transaction: &Option<Arc<Transaction>>,
    planned: &TableEntry,
    mode: WriteMode,
) -> Result<Staged> {
    let buckets = leader.tables.same(planned)?.info().config.buckets.clone();
    if buckets.is_some_and(|buckets| buckets.count == 0) {
        return Err(Error::invalid(format!(
            "table {} has buckets, but does not store how many: DETACH it, and attach it with CLUSTERED BY (…) INTO n BUCKETS",
            planned.info.name
        )));
    }
    leader
        .directory
        .open_to_write(&planned.definition.name)
        .await?;
    let table = leader.tables.same(planned)?;
    if transaction.is_none() {
        leader.times.reserve_ahead(&table)?;
    }
    let replacing = transaction.as_ref().and_then(|it| it.replacing(&table));
    let (workers, entry) = (Arc::clone(&leader.workers), table.entry());
    let mut staged = Staged::new(workers, table, entry, mode);
    staged.choose_definition(&leader.times, planned, replacing.as_deref())?;
    if let WriteMode::Overwrite(Overwrite::Matching(values)) = &staged.mode {
        matching(&staged.entry.info, values, std::iter::empty())?;
    }
    Ok(staged)
}
