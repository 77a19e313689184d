//! Makes new queries wait while the batches of those that run fill the budget.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlanProperties;
use grebe_base::TaskGroup;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::{Allowance, Budget};
use crate::hive::HiveScanExec;
use crate::runtime::Plan;
use crate::scan::ScanExec;

/// What one stream of a scan holds of its files, fetched and being decoded.
const SCAN_STREAM_BYTES: u64 = 6 << 20;
/// A query that reads less than this may pass the large ones that wait.
const SMALL_SCAN_BYTES: usize = 2 << 20;
/// What a query takes shows only once it runs. So only one may be new for each this many bytes of
/// the budget, until it gives a row or [`NEW_FOR`] has passed.
const BYTES_PER_NEW_QUERY: usize = 16 << 20;
const LEAST_NEW_QUERIES: usize = 4;
const NEW_FOR: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Admission {
    counted: AtomicUsize,
    new_queries: Mutex<Vec<(Instant, Weak<Allowance>)>>,
    eased: Notify,
    wanted: Notify,
    last_wanted: Mutex<Option<Instant>>,
}

impl Admission {
    pub fn recount(&self, before: usize, after: usize) {
        self.counted.fetch_add(after, Relaxed);
        self.counted.fetch_sub(before, Relaxed);
    }

    /// Has the queries that wait look again.
    pub fn ease(&self) {
        self.eased.notify_waiters();
    }
}

impl Budget {
    /// Waits for room to run `plan`, whose caller `can_restart` it with smaller batches or cannot.
    pub async fn admit(self: &Arc<Self>, plan: &Plan, can_restart: bool) -> Arc<Allowance> {
        let scans = scan_bytes(plan);
        let mut next_request = Instant::now();
        loop {
            let eased = self.admission.eased.notified();
            if self.has_room(scans) {
                if let Some(allowance) = self.begin(scans) {
                    if !can_restart {
                        allowance.keep();
                    }
                    TaskGroup::note_wait_for_memory(false);
                    return allowance;
                }
            } else if next_request <= Instant::now() {
                next_request = Instant::now() + NEW_FOR;
                *self.admission.last_wanted.lock() = Some(Instant::now());
                self.admission.wanted.notify_one();
            }
            TaskGroup::note_wait_for_memory(true);
            let _ = timeout(NEW_FOR, eased).await;
        }
    }

    fn has_room(&self, scans: usize) -> bool {
        let limit = match scans < SMALL_SCAN_BYTES {
            true => self.limit / 2 * 3,
            false => self.limit,
        };
        self.admission.counted.load(Relaxed) < limit
    }

    fn begin(self: &Arc<Self>, scans: usize) -> Option<Arc<Allowance>> {
        let mut new = self.admission.new_queries.lock();
        new.retain(|(since, query)| {
            since.elapsed() < NEW_FOR && query.upgrade().is_some_and(|it| !it.is_settled())
        });
        if new.len() >= (self.limit / BYTES_PER_NEW_QUERY).max(LEAST_NEW_QUERIES) {
            return None;
        }
        let allowance = Allowance::new(self);
        allowance.recount(0, scans + (256 << 10));
        new.push((Instant::now(), Arc::downgrade(&allowance)));
        Some(allowance)
    }
}

/// Tells when a node's queries are kept waiting for memory.
#[derive(Clone)]
pub struct MemoryDemand(pub(crate) Arc<Budget>);

impl MemoryDemand {
    /// A query that waits asks for room a few times a second, and each request wakes one caller.
    pub async fn wanted(&self) {
        let admission = &self.0.admission;
        loop {
            admission.wanted.notified().await;
            let last = *admission.last_wanted.lock();
            if last.is_some_and(|last| last.elapsed() < 2 * NEW_FOR) {
                return;
            }
        }
    }
}

fn scan_bytes(plan: &Plan) -> usize {
    let most = SCAN_STREAM_BYTES * plan.output_partitioning().partition_count() as u64;
    let own = match plan.downcast_ref::<ScanExec>() {
        Some(scan) => most.min(scan.slices().map(|slice| slice.bytes()).sum()),
        None if plan.is::<HiveScanExec>() => most,
        None => 0,
    };
    own as usize + plan.children().into_iter().map(scan_bytes).sum::<usize>()
}
