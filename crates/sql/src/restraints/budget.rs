//! The memory of the batches that queries are working on.
//!
//! Batches of an ordinary size are counted, and never refused: when there are too many, new queries
//! wait (see `admission`). What wide batches take beyond that size has a limit for the whole node.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::error::{DataFusionError, Result};
use grebe_base::{Error, TaskGroup};
use grebe_worker::Memory;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::admission::Admission;
use crate::error::into_datafusion;

const MIB: usize = 1 << 20;
/// Memory is counted in steps, so that most batches touch nothing that threads share.
const STEP_BYTES: usize = 128 << 10;
/// Marks the errors that smaller batches may cure. Only an error's text comes back from a worker.
pub(super) const FOR_ONE_BATCH: &str = "for one batch of rows";

/// A node's memory for batches.
#[derive(Debug)]
pub(crate) struct Budget {
    node: Arc<Memory>,
    /// For ordinary batches, and once more for wide ones.
    pub(super) limit: usize,
    ordinary_bytes: usize,
    wide: AtomicUsize,
    pub(super) admission: Admission,
}

impl Budget {
    pub fn new(node: Arc<Memory>) -> Arc<Self> {
        Arc::new(Self {
            limit: node.limit() / 4,
            ordinary_bytes: (node.limit() / 128).clamp(MIB, 8 * MIB),
            wide: AtomicUsize::new(0),
            admission: Admission::default(),
            node,
        })
    }

    /// For work that neither waits for room nor starts again.
    pub fn allowance(self: &Arc<Self>) -> Arc<Allowance> {
        let allowance = Allowance::new(self);
        allowance.is_kept.get_or_init(|| true);
        allowance
    }
}

/// What one attempt at a query holds of the budget.
#[derive(Debug)]
pub(crate) struct Allowance {
    budget: Arc<Budget>,
    ordinary: Mutex<usize>,
    /// Whether the attempt's rows go to its client, once that is settled.
    is_kept: OnceLock<bool>,
    has_ended: AtomicBool,
    pub(super) released: CancellationToken,
}

impl Allowance {
    pub(super) fn new(budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            budget: Arc::clone(budget),
            ordinary: Mutex::new(0),
            is_kept: OnceLock::new(),
            has_ended: AtomicBool::new(false),
            released: CancellationToken::new(),
        })
    }

    /// Rules out a new start for the sake of smaller batches. False if one was asked for already.
    pub(super) fn keep(&self) -> bool {
        let is_kept = *self.is_kept.get_or_init(|| true);
        self.budget.admission.ease();
        is_kept
    }

    pub(super) fn is_settled(&self) -> bool {
        self.is_kept.get().is_some()
    }

    pub(super) fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }

    /// Fails if the query is to stop.
    pub(super) fn check(&self) -> Result<()> {
        if self.has_ended.load(Relaxed) {
            return Err(DataFusionError::Execution("the query has ended".into()));
        }
        TaskGroup::check().map_err(into_datafusion)
    }

    /// Asks for a new start while that is possible, if a batch leaves little room for others.
    pub(super) fn prefer_small(&self, need: Need) -> Result<()> {
        let is_large = need.bytes > (self.budget.limit / 8).max(self.budget.ordinary_bytes);
        let is_divisible = need.bytes / 2 >= need.least;
        match is_large && is_divisible && !*self.is_kept.get_or_init(|| false) {
            true => Err(self.refusal("the query", need)),
            false => Ok(()),
        }
    }

    pub(super) fn refusal(&self, what: &str, need: Need) -> DataFusionError {
        let limit = self.budget.limit;
        let purpose = match need.least < need.bytes.min(limit) {
            true => FOR_ONE_BATCH,
            false => "at once",
        };
        // Given its own kind of this error, a nested loop join would run its input a second time.
        into_datafusion(Error::exhausted(format!(
            "{what} needs {} bytes {purpose}, beyond what is free of the {limit} bytes that all \
             queries may use for wide rows (a quarter of --memory)",
            need.bytes
        )))
    }

    /// Changes one part of the ordinary memory that the attempt holds.
    pub(super) fn recount(&self, before: usize, after: usize) {
        // One query must not keep all others waiting.
        let counted = |bytes: usize| bytes.min(self.budget.limit / 4);
        let mut held = self.ordinary.lock();
        let old = counted(*held);
        *held = *held + after - before;
        let new = counted(*held);
        if new != old {
            self.budget.node.give_back(old);
            self.budget.node.take(new);
            self.budget.admission.recount(old, new);
        }
    }

    pub(super) fn hold(self: &Arc<Self>) -> Hold {
        Hold {
            allowance: Arc::clone(self),
            ordinary: 0,
            wide: 0,
        }
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        let held = *self.ordinary.get_mut();
        if held > 0 {
            self.recount(held, 0);
            self.budget.admission.ease();
        }
        self.released.cancel();
    }
}

/// The memory that some work is about to take.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Need {
    pub bytes: usize,
    /// What it would take if each batch had one row.
    pub least: usize,
}

impl Need {
    /// For rows of about the same size.
    pub fn of_rows(bytes: usize, rows: usize) -> Self {
        let least = bytes / rows.max(1);
        Self { bytes, least }
    }

    pub fn indivisible(bytes: usize) -> Self {
        Self::of_rows(bytes, 1)
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            least: self.least.saturating_add(other.least),
        }
    }
}

/// A part of an allowance, given back on drop.
#[derive(Debug)]
pub(super) struct Hold {
    pub allowance: Arc<Allowance>,
    ordinary: usize,
    wide: usize,
}

impl Hold {
    /// `what` names the work in the error.
    pub fn resize(&mut self, what: &str, need: Need) -> Result<()> {
        self.allowance.prefer_small(need)?;
        let budget = &self.allowance.budget;
        let wide = need.bytes.saturating_sub(budget.ordinary_bytes);
        if wide > self.wide {
            let more = wide - self.wide;
            let within = |all: usize| all.checked_add(more).filter(|sum| *sum <= budget.limit);
            if budget.wide.fetch_update(Relaxed, Relaxed, within).is_err() {
                return Err(self.allowance.refusal(what, need));
            }
            budget.node.take(more);
            self.wide = wide;
        }
        self.shrink_wide(wide);
        self.count(need.bytes);
        Ok(())
    }

    /// Counts up to an ordinary batch, and refuses nothing.
    pub fn count(&mut self, bytes: usize) {
        let bytes = bytes.min(self.allowance.budget.ordinary_bytes) / STEP_BYTES * STEP_BYTES;
        if bytes != self.ordinary {
            self.allowance.recount(self.ordinary, bytes);
            self.ordinary = bytes;
        }
    }

    fn shrink_wide(&mut self, wide: usize) {
        if wide < self.wide {
            let budget = &self.allowance.budget;
            budget.wide.fetch_sub(self.wide - wide, Relaxed);
            budget.node.give_back(self.wide - wide);
            self.wide = wide;
        }
    }

    fn free(&mut self) {
        self.shrink_wide(0);
        self.count(0);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.free();
    }
}

tokio::task_local! {
    static SCRATCH: Arc<Scratch>;
}

/// The memory for the results of functions, which are not told who calls them. An operator sets its
/// own while it runs, and empties it between batches.
#[derive(Debug)]
pub(crate) struct Scratch {
    held: Mutex<(Hold, Need)>,
    purpose: Purpose,
    /// The rows that the operator has given so far.
    pub(super) rows_given: AtomicUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Rows,
    Window,
    /// Constants are copied with the plan, so large ones are better computed when it runs.
    Folding,
}

impl Scratch {
    pub(super) fn new(allowance: &Arc<Allowance>, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self {
            held: Mutex::new((allowance.hold(), Need::default())),
            purpose,
            rows_given: AtomicUsize::new(0),
        })
    }

    /// For expressions that are evaluated outside any operator.
    pub fn for_values(budget: &Arc<Budget>) -> Arc<Self> {
        Self::new(&budget.allowance(), Purpose::Rows)
    }

    /// For the optimizer, which leaves a call in the plan if it fails.
    pub fn for_folding(budget: &Arc<Budget>) -> Arc<Self> {
        Self::new(&budget.allowance(), Purpose::Folding)
    }

    pub(super) fn current() -> Option<Arc<Self>> {
        SCRATCH.try_with(Arc::clone).ok()
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        SCRATCH.sync_scope(Arc::clone(self), work)
    }

    pub async fn around<F: Future>(self: Arc<Self>, work: F) -> F::Output {
        SCRATCH.scope(self, work).await
    }

    pub(super) fn grow(&self, what: &str, more: Need) -> Result<()> {
        let (hold, held) = &mut *self.held.lock();
        hold.allowance.check()?;
        let mut need = held.plus(more);
        match self.purpose {
            Purpose::Folding if need.bytes > hold.allowance.budget.ordinary_bytes => {
                return Err(hold.allowance.refusal(what, need));
            }
            // A window makes one row's result at a time.
            Purpose::Window => need.least = held.least.max(more.least),
            Purpose::Folding | Purpose::Rows => {}
        }
        hold.resize(what, need)?;
        *held = need;
        Ok(())
    }

    pub(super) fn empty(&self) {
        let (hold, held) = &mut *self.held.lock();
        hold.free();
        *held = Need::default();
    }
}
