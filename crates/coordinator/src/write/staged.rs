//! The rows of one write, which workers hold until it is dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use grebe_base::{Error, ErrorKind, Result};
use grebe_worker::{Change, Run, StageRequest, WorkerId};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use super::{MAX_OPEN_WRITES, WriteMode};
use crate::table::Table;
use crate::term::Term;
use crate::{LockMode, LockRequest};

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

pub(super) struct Staged {
    pub term: Arc<Term>,
    pub table: Arc<Table>,
    pub mode: WriteMode,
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
    _open: OwnedSemaphorePermit,
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.discard_segments();
    }
}

impl Staged {
    pub fn new(term: Arc<Term>, table: Arc<Table>, mode: WriteMode) -> Result<Self> {
        let open = Arc::clone(&term.open_writes)
            .try_acquire_owned()
            .map_err(|_| {
                Error::exhausted(format!(
                    "the server has {MAX_OPEN_WRITES} writes open already"
                ))
            })?;
        Ok(Self {
            kept: (term.membership().workers.len() > 1).then(Vec::new),
            term,
            table,
            mode,
            partitions: BTreeSet::new(),
            rows: 0,
            only_deletes: true,
            segments: Vec::new(),
            lanes: BTreeSet::new(),
            is_partial: false,
            _open: open,
        })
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
        if self.segments.iter().map(Segment::bytes).sum::<u64>() > KEPT_BYTES {
            self.kept = None;
        }
        Ok(())
    }

    /// A worker that only drains still has its rows, so a larger write is tried as it is.
    pub async fn replace_lost_holders(&mut self) -> Result<()> {
        let membership = self.term.membership();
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
            self.term.discard(segment.job, [segment.holder]);
        }
    }

    fn open_segment(&mut self, after: Option<WorkerId>) -> Result<()> {
        let (job, membership) = (self.term.env.new_uuid(), self.term.membership());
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
            let last = self.segments.len() - 1;
            let segment = &mut self.segments[last];
            let request = StageRequest {
                job: segment.job,
                table: Arc::clone(self.table.info()),
                change,
                first_row: self.rows,
            };
            let holder = self.term.worker(&segment.holder)?;
            let receipt = holder.stage(request, batch.slice(start, rows)).await?;
            self.lanes.extend(receipt.runs.keys().cloned());
            segment.lanes.extend(receipt.runs);
            self.rows += rows as u64;
            self.only_deletes &= rows == 0 || change == Change::Delete;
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
    pub fn scope(&self) -> Option<BTreeSet<String>> {
        let config = &self.table.info().config;
        let is_local = self.mode == WriteMode::Merge && !config.table_wide_key;
        (is_local && !config.partition_fields.is_empty()).then(|| self.lanes.clone())
    }

    pub fn lock_requests(&self) -> Vec<LockRequest> {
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
