//! The rows of one write, which workers hold until it is dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::ColumnChange;
use grebe_tasks::{Change, Run, StageReceipt, StageRequest, WorkerId};
use uuid::Uuid;

use super::instant::ATTEMPTS;
use super::queue::Scope;
use super::{Overwrite, WriteMode};
use crate::catalog::Sequenced;
use crate::locks::{LockMode, LockRequest};
use crate::partitions::{add_folders, may_nest};
use crate::state::Contents;
use crate::table::{Table, TableEntry};
use crate::workers::Workers;

const MAX_PARTITIONS_PER_WRITE: usize = 10_000;

/// A client's batch is staged in pieces of at most this many rows.
const STAGED_ROWS: usize = 65_536;

/// A large write moves on to the next worker after this much, to spread its work.
const SEGMENT_BYTES: u64 = 8 << 20;

/// A write up to this size is kept here too, so that it outlives the worker that holds it.
const KEPT_BYTES: u64 = 512 << 10;

/// Consecutive rows of the write, on one worker.
struct Segment {
    holder: WorkerId,
    job: Uuid,
    lanes: BTreeMap<String, Run>,
}

impl Segment {
    fn bytes(&self) -> u64 {
        self.lanes.values().map(|run| run.bytes).sum()
    }
}

/// How a write changes its table's definition, and from what.
#[derive(Clone)]
pub(crate) enum Redefinition {
    Replace {
        old: Arc<TableEntry>,
    },
    AddColumns {
        old: Arc<TableEntry>,
        changes: Vec<ColumnChange>,
    },
}

pub(crate) struct Staged {
    pub workers: Arc<Workers>,
    pub table: Arc<Table>,
    /// The rows have its columns.
    pub entry: Arc<TableEntry>,
    /// Set if `entry` is to become the table's.
    pub redefinition: Option<Redefinition>,
    pub mode: WriteMode,
    /// The version that a restore leads back to.
    pub restored: Option<Arc<Contents>>,
    pub sequenced: Vec<Sequenced>,
    pub user: Option<Arc<str>>,
    /// For a partial upsert, the user's columns that keep their values.
    pub left_out: Option<Vec<usize>>,
    /// Those that get rows.
    pub partitions: BTreeSet<String>,
    pub rows: u64,
    pub only_deletes: bool,
    segments: Vec<Segment>,
    lanes: BTreeSet<String>,
    /// All that the client sent, while that is little.
    kept: Option<Vec<(Change, RecordBatch)>>,
    /// Staging again failed partway.
    is_partial: bool,
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.discard_segments();
    }
}

impl Staged {
    pub fn new(
        workers: Arc<Workers>,
        table: Arc<Table>,
        entry: Arc<TableEntry>,
        mode: WriteMode,
    ) -> Self {
        Self {
            kept: (workers.membership().workers.len() > 1).then(Vec::new),
            workers,
            table,
            entry,
            mode,
            redefinition: None,
            restored: None,
            sequenced: Vec::new(),
            user: None,
            left_out: None,
            partitions: BTreeSet::new(),
            rows: 0,
            only_deletes: true,
            segments: Vec::new(),
            lanes: BTreeSet::new(),
            is_partial: false,
        }
    }

    /// A write like this one, for rows that workers will stage by themselves.
    pub(super) fn without_rows(&self) -> Self {
        let (workers, table) = (Arc::clone(&self.workers), Arc::clone(&self.table));
        let mut empty = Self::new(workers, table, Arc::clone(&self.entry), self.mode.clone());
        (empty.kept, empty.redefinition) = (None, self.redefinition.clone());
        empty
    }

    /// Said before the rows come, so that they are freed whatever happens.
    pub(super) fn expect_rows_at(&mut self, holder: &WorkerId, job: Uuid) {
        if !self
            .segments
            .iter()
            .any(|segment| segment.holder == *holder)
        {
            let (holder, lanes) = (holder.clone(), BTreeMap::new());
            self.segments.push(Segment { holder, job, lanes });
        }
    }

    pub(super) fn take_in(&mut self, receipt: StageReceipt) {
        self.partitions.extend(receipt.partitions);
        for (lane, run) in receipt.runs {
            self.lanes.insert(lane.clone());
            let mut segments = self.segments.iter_mut();
            if let Some(segment) =
                segments.rfind(|it| (it.job, &it.holder) == (run.job, &run.worker))
            {
                segment.lanes.insert(lane, run);
            }
        }
    }

    pub fn users_of(writes: &[&Self]) -> Option<String> {
        let users: BTreeSet<_> = writes
            .iter()
            .filter_map(|it| it.user.as_deref())
            .flat_map(|it| it.split(','))
            .collect();
        (!users.is_empty()).then(|| Vec::from_iter(users).join(","))
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(Segment::bytes).sum()
    }

    pub fn check_columns(&self) -> Result<()> {
        let present = self.table.entry();
        match &self.redefinition {
            None if present.info.schema != self.entry.info.schema => Err(columns_changed(&present)),
            Some(Redefinition::AddColumns { old, .. })
                if present.info.schema != old.info.schema =>
            {
                Err(columns_changed(&present))
            }
            Some(Redefinition::Replace { old }) if present.definition != old.definition => {
                Err(Error::aborted(format!(
                    "table {} was altered or replaced while these rows were to replace it; nothing was written",
                    old.info.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a partition whose folder would lie in another's.
    pub fn add_folders(&self) -> Result<()> {
        if !may_nest(&self.entry.info) || self.changes_config() {
            return Ok(());
        }
        let added = add_folders(&mut self.table.state.lock().folders, &self.partitions);
        added.map_err(|error| error.context(format!("table {}", self.entry.info.name)))
    }

    /// By lane, in arrival order.
    pub fn runs(&self) -> impl Iterator<Item = (&String, &Run)> {
        self.segments.iter().flat_map(|segment| &segment.lanes)
    }

    pub async fn push(&mut self, change: Change, batch: RecordBatch) -> Result<()> {
        if let Some(kept) = self.kept.as_mut().filter(|_| batch.num_rows() > 0) {
            kept.push((change, batch.clone()));
        }
        match self.stage(change, &batch).await {
            Err(cause) if cause.kind() == ErrorKind::Unavailable && self.kept.is_some() => {
                let failed = self.segments.last().map(|it| it.holder.clone());
                self.stage_again(failed).await?;
            }
            outcome => outcome?,
        }
        if self.bytes() > KEPT_BYTES {
            self.kept = None;
        }
        Ok(())
    }

    /// A worker that only drains still has its rows, so a larger write is tried as it is.
    pub async fn replace_lost_holders(&mut self) -> Result<()> {
        let membership = self.workers.membership();
        let is_held = |segment: &Segment| membership.workers.contains(&segment.holder);
        if !self.is_partial && self.segments.iter().all(is_held) {
            return Ok(());
        }
        self.stage_again(None).await
    }

    async fn stage_again(&mut self, failed: Option<WorkerId>) -> Result<()> {
        let Some(kept) = self.kept.clone() else {
            return Ok(());
        };
        self.discard_segments();
        (self.rows, self.is_partial) = (0, true);
        self.open_segment(failed)?;
        for (change, batch) in kept {
            self.stage(change, &batch).await?;
        }
        self.is_partial = false;
        Ok(())
    }

    fn discard_segments(&mut self) {
        for segment in self.segments.drain(..) {
            self.workers.discard(segment.job, [segment.holder]);
        }
    }

    fn open_segment(&mut self, after: Option<WorkerId>) -> Result<()> {
        let (job, membership) = (self.workers.term.env.new_uuid(), self.workers.membership());
        let workers = &membership.workers;
        let holder = match workers.iter().position(|it| Some(it) == after.as_ref()) {
            Some(at) => &workers[(at + 1) % workers.len()],
            None => membership.owner(&job.to_string())?,
        };
        self.segments.push(Segment {
            holder: holder.clone(),
            job,
            lanes: BTreeMap::new(),
        });
        Ok(())
    }

    async fn stage(&mut self, change: Change, batch: &RecordBatch) -> Result<()> {
        // An empty batch is staged too, to have its columns checked.
        for start in (0..batch.num_rows().max(1)).step_by(STAGED_ROWS) {
            let rows = STAGED_ROWS.min(batch.num_rows() - start);
            let last = self.segments.last();
            if last.is_none_or(|segment| segment.bytes() >= SEGMENT_BYTES) {
                self.open_segment(last.map(|segment| segment.holder.clone()))?;
            }
            let receipt = self.send(change, batch.slice(start, rows)).await?;
            self.take_in(receipt);
            self.rows += rows as u64;
            self.only_deletes &= rows == 0 || change == Change::Delete;
            if self.lanes.len().max(self.partitions.len()) > MAX_PARTITIONS_PER_WRITE {
                return Err(Error::exhausted(format!(
                    "table {}: one write may touch at most {MAX_PARTITIONS_PER_WRITE} partitions",
                    self.entry.info.name
                )));
            }
        }
        Ok(())
    }

    /// Adds rows to the last segment. One that has none yet loses nothing by moving to another worker.
    async fn send(&mut self, change: Change, rows: RecordBatch) -> Result<StageReceipt> {
        let mut attempt = 1;
        loop {
            let last = self.segments.len() - 1;
            let segment = &self.segments[last];
            let request = StageRequest {
                job: segment.job,
                table: Arc::clone(&self.entry.info),
                change,
                first_row: self.rows,
            };
            let may_move = segment.lanes.is_empty() && attempt < ATTEMPTS;
            let holder = self.workers.channel(&segment.holder);
            match async { holder?.stage(request, rows.clone()).await }.await {
                Err(cause) if may_move && cause.kind() == ErrorKind::Unavailable => {}
                outcome => return outcome,
            }
            let failed = self.segments.remove(last);
            self.workers.discard(failed.job, [failed.holder.clone()]);
            self.open_segment(Some(failed.holder))?;
            attempt += 1;
        }
    }

    /// The partitions that the write can change, or `None` for any.
    pub fn scope(&self) -> Scope {
        (self.mode == WriteMode::Merge && self.is_by_partition()).then(|| self.lanes.clone())
    }

    /// Its locks go by the name that its table had when it began.
    pub fn check_not_renamed(&self) -> Result<()> {
        let name = &self.entry.definition.name;
        match self.table.entry().definition.name == *name {
            true => Ok(()),
            false => Err(Error::aborted(format!(
                "table {name} was renamed meanwhile; nothing was written"
            ))),
        }
    }

    pub fn lock_requests(&self) -> Vec<LockRequest> {
        let (mode, partitions) = match &self.mode {
            _ if self.redefinition.is_some() => (LockMode::Exclusive, None),
            WriteMode::Merge => (LockMode::SharedWrite, self.scope()),
            WriteMode::Overwrite(Overwrite::Written) if self.is_by_partition() => {
                (LockMode::ExclWrite, Some(self.lanes.clone()))
            }
            WriteMode::Overwrite(_) | WriteMode::Restore => (LockMode::ExclWrite, None),
        };
        let request = |partition| LockRequest {
            table: self.entry.definition.name.clone(),
            partition,
            mode,
        };
        match partitions {
            Some(partitions) => partitions.into_iter().map(Some).map(request).collect(),
            None => vec![request(None)],
        }
    }

    fn is_by_partition(&self) -> bool {
        let config = &self.entry.info.config;
        !config.table_wide_key && !config.partition_fields.is_empty()
    }
}

pub(crate) fn columns_changed(table: &TableEntry) -> Error {
    Error::aborted(format!(
        "the columns of table {} changed during the write; nothing was written",
        table.info.name
    ))
}
