//! Whom a worker works for, and whether it may work at all.

use std::collections::HashSet;
use std::sync::Arc;

use grebe_base::{Env, Error, Result};
use grebe_cluster::{Lease, Registration};
use grebe_storage::{Permit, Stores, fenced};
use grebe_worker::Worker;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::wire::proto::{Call, Mandate};

/// A worker's time under one lease of its own and one leader.
#[derive(Clone)]
pub(crate) struct WorkerTerm {
    lease: Arc<Lease>,
    ended: CancellationToken,
}

impl WorkerTerm {
    pub fn check(&self) -> Result<()> {
        if self.ended.is_cancelled() || !self.lease.holds() {
            return Err(Self::over());
        }
        Ok(())
    }

    /// Stops `work` when the term ends, and withholds a result that comes too late.
    pub async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.ended.run_until_cancelled(work).await;
        self.check()?;
        outcome.unwrap_or_else(|| Err(Self::over()))
    }

    fn over() -> Error {
        Error::unavailable("a worker stopped its task: its lease or its leader's term has ended")
    }
}

/// Stores in which a put finishes only in the term in which it began.
pub(crate) fn fenced_by_term(
    stores: Arc<dyn Stores>,
    admission: &Arc<Mutex<Admission>>,
    env: &Env,
) -> Arc<dyn Stores> {
    let admission = Arc::clone(admission);
    fenced(stores, env, move || {
        let term = admission.lock().term()?;
        Ok(Permit::new(move || term.check()))
    })
}

#[derive(Default)]
pub(crate) struct Admission {
    term: Option<WorkerTerm>,
    least_epoch: u64,
    /// Whose work the term is.
    leader: Option<Registration>,
    jobs: HashSet<Uuid>,
    /// Jobs whose rows are gone while their leader goes on. To take more rows for one would pass
    /// off its second half as the whole.
    lost_jobs: HashSet<Uuid>,
}

impl Admission {
    pub fn term(&self) -> Result<WorkerTerm> {
        let term = self.term.clone().filter(|term| term.lease.holds());
        term.ok_or_else(|| Error::unavailable("the worker holds no lease in etcd"))
    }

    pub fn begin(&mut self, lease: Arc<Lease>) {
        let ended = CancellationToken::new();
        self.term = Some(WorkerTerm { lease, ended });
    }

    pub fn lose_lease(&mut self, worker: &Worker) {
        self.lost_jobs.extend(self.jobs.drain());
        self.stop_work(worker);
    }

    pub fn leader(&self) -> Option<Registration> {
        self.leader
    }

    /// Its successor takes over under a greater epoch.
    pub fn lose_leader(&mut self, worker: &Worker) {
        self.change_leader(self.least_epoch + 1, None, worker);
    }

    pub fn admit(&mut self, call: &Call, worker: &Worker) -> Result<WorkerTerm> {
        if self.term()?.lease.registration() != call.registration {
            return Err(Error::unavailable(
                "the call is for an earlier registration of the worker at this address",
            ));
        }
        if let Some(Mandate { epoch, leader }) = call.mandate {
            if epoch < self.least_epoch {
                return Err(Error::unavailable(format!(
                    "the epoch {epoch} is stale: the worker takes none below {}",
                    self.least_epoch
                )));
            }
            if self.leader.is_none() {
                (self.least_epoch, self.leader) = (epoch, Some(leader));
            } else if epoch > self.least_epoch {
                self.change_leader(epoch, Some(leader), worker);
            }
        }
        self.term()
    }

    pub fn open_job(&mut self, job: Uuid) -> Result<()> {
        if self.lost_jobs.contains(&job) {
            return Err(Error::unavailable(
                "the worker lost the staged rows along with its lease",
            ));
        }
        self.jobs.insert(job);
        Ok(())
    }

    pub fn close_job(&mut self, job: Uuid) {
        self.jobs.remove(&job);
        self.lost_jobs.remove(&job);
    }

    fn change_leader(&mut self, epoch: u64, leader: Option<Registration>, worker: &Worker) {
        (self.least_epoch, self.leader) = (epoch, leader);
        self.jobs.clear();
        self.lost_jobs.clear();
        if let Some(lease) = self.stop_work(worker) {
            self.begin(lease);
        }
    }

    fn stop_work(&mut self, worker: &Worker) -> Option<Arc<Lease>> {
        let term = self.term.take()?;
        term.ended.cancel();
        worker.discard_all();
        Some(term.lease)
    }
}
