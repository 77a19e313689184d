//! One coordinator's time as leader: its lease, its end of the decision log, and its tasks.

mod retry;
mod room;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use grebe_base::{Env, Error, ErrorKind, Result, Task};
use grebe_cluster::{DecisionLog, Handover, Leadership, Reserve, Unpublished};
use grebe_hudi::{Instant, Operation, begin_files};
use grebe_storage::{Location, Permit, Store, Stores, fenced};
use grebe_tasks::InlineFile;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub(crate) use self::retry::{retry, retry_briefly};
pub(crate) use self::room::{is_full, refused};
use crate::catalog::{Catalog, Decision};
use crate::locks::Locks;
use crate::names::DEFAULT_DATABASE;
use crate::options::ClusterOptions;

/// The warehouse's folder for the decision log and the claim.
pub(crate) const CONTROL_FOLDER: &str = ".grebe";

const LEASE_CHECKS: Duration = Duration::from_millis(50);

/// The store of the decision log and the claims.
pub fn open_control_store(stores: &dyn Stores, warehouse: &Location) -> Result<Arc<dyn Store>> {
    stores.open(&warehouse.join(CONTROL_FOLDER)?, "scratch")
}

pub(crate) struct Term {
    pub warehouse: Location,
    pub warehouse_id: Uuid,
    pub is_first: bool,
    pub env: Env,
    /// How long a node that lost its lease may still write a file.
    pub grace: Duration,
    /// Until this Unix time in milliseconds, a put of an earlier term may land.
    pub earlier_puts_until: i64,
    pub ending: CancellationToken,
    stores: Arc<dyn Stores>,
    /// Given up when the term ends, whoever still refers to the term.
    leadership: RwLock<Option<Arc<dyn Leadership>>>,
    log: DecisionLog<Catalog>,
    /// The lease under which the log was last known to end with this term's own records.
    confirmed_lease: Mutex<Option<u64>>,
    reserve: Reserve,
    /// What the tables take, with which the reserve grows.
    table_bytes: Box<dyn Fn() -> u64 + Send + Sync>,
    tasks: TaskTracker,
}

/// What a term finds of those before it.
pub(crate) struct Predecessors {
    pub are_none: bool,
    pub handed_over: bool,
    pub unpublished: Vec<Unpublished<Decision>>,
    /// As [`grebe_cluster::Takeover::is_format_1`].
    pub is_format_1: bool,
}

impl Term {
    /// Takes the decision log over.
    pub async fn begin(
        options: &ClusterOptions,
        leadership: Arc<dyn Leadership>,
        table_bytes: impl Fn() -> u64 + Send + Sync + 'static,
    ) -> Result<(Arc<Self>, Predecessors)> {
        let (env, grace) = (options.env.clone(), options.paused_node_grace);
        let control = open_control_store(&*options.stores, &options.warehouse)?;
        let reserve = Reserve::open(Arc::clone(&control)).await?;
        let lease = leadership.lease();
        let takeover = match lease {
            Some(_) => DecisionLog::take_over(control, &env, || leadership.holds()).await?,
            None => DecisionLog::<Catalog>::open(control, &env).await?,
        };
        let known_id = takeover.log.state().warehouse_id;
        let term = Arc::new(Self {
            warehouse: options.warehouse.clone(),
            warehouse_id: known_id.unwrap_or_else(|| env.new_uuid()),
            is_first: known_id.is_none(),
            earlier_puts_until: match (takeover.handover, known_id) {
                (Some(handover), _) => handover.late_files_until,
                (None, Some(_)) => env.unix_millis() + grace.as_millis() as i64,
                (None, None) => 0,
            },
            env,
            grace,
            ending: CancellationToken::new(),
            stores: Arc::clone(&options.stores),
            leadership: RwLock::new(Some(leadership)),
            log: takeover.log,
            confirmed_lease: Mutex::new(lease),
            reserve,
            table_bytes: Box::new(table_bytes),
            tasks: TaskTracker::new(),
        });
        if known_id.is_none() {
            let (id, name) = (term.warehouse_id, DEFAULT_DATABASE.to_owned());
            let first = vec![
                Decision::CreateWarehouse { id },
                Decision::CreateDatabase { name },
            ];
            term.decide_in_catalog(first).await?;
        }
        let predecessors = Predecessors {
            are_none: known_id.is_none(),
            handed_over: takeover.handover.is_some(),
            unpublished: takeover.unpublished,
            is_format_1: takeover.is_format_1,
        };
        Ok((term, predecessors))
    }

    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.log.state()
    }

    /// For the tables' files, which a deposed leader cannot change.
    pub fn stores(self: &Arc<Self>) -> Arc<dyn Stores> {
        let (checked, awaited) = (Arc::downgrade(self), Arc::downgrade(self));
        let check = move || match checked.upgrade() {
            Some(term) if term.may_change_tables() => Ok(()),
            _ => Err(Error::unavailable("this coordinator no longer leads")),
        };
        let renewal = move || {
            OptionFuture::from(awaited.upgrade().map(Self::await_lease))
                .map(drop)
                .boxed()
        };
        let permit = Permit::new(check).renewed_by(renewal);
        fenced(Arc::clone(&self.stores), &self.env, move || {
            Ok(permit.clone())
        })
    }

    /// After a gap in the lease, only the decision log shows whether another has led meanwhile.
    fn may_change_tables(&self) -> bool {
        self.leadership().is_ok_and(|it| {
            let is_confirmed = it
                .lease()
                .is_none_or(|lease| Some(lease) == *self.confirmed_lease.lock());
            it.holds() && !it.is_suspended() && is_confirmed
        })
    }

    async fn await_lease(self: Arc<Self>) {
        while self
            .leadership()
            .is_ok_and(|it| it.holds() && it.is_suspended())
        {
            tokio::time::sleep(LEASE_CHECKS).await;
        }
        if self.holds_lead() {
            // If this fails, so does the change that waits.
            let _ = self.confirm_lead().await;
        }
    }

    /// When a put that is under way now can no longer land, in Unix milliseconds.
    pub fn end_of_grace(&self) -> i64 {
        self.env.unix_millis() + self.grace.as_millis() as i64
    }

    /// Whether new work may begin.
    pub fn leads(&self) -> bool {
        !self.ending.is_cancelled() && !self.log.is_closed() && self.holds_lead()
    }

    /// Whether nobody else can lead yet, though this term may be ending.
    pub fn holds_lead(&self) -> bool {
        self.leadership.read().as_ref().is_some_and(|it| it.holds())
    }

    pub fn leadership(&self) -> Result<Arc<dyn Leadership>> {
        self.leadership.read().clone().ok_or_else(Self::ended)
    }

    pub fn epoch(&self) -> u64 {
        self.log.epoch()
    }

    pub fn is_fenced(&self) -> bool {
        self.log.is_fenced()
    }

    /// Comes before this term writes any file of a table, or decides anything.
    pub async fn fence(&self) -> Result<()> {
        if self.is_fenced() {
            return Ok(());
        }
        // Without the lease, a takeover could leave a leader that has it serving old snapshots.
        self.leadership()?.regain_lease().await?;
        if !self.holds_lead() {
            return Err(Self::ended());
        }
        self.log.fence().await
    }

    /// Fails unless this term knows of every write that has been acknowledged. That costs nothing
    /// while a takeover record and an unbroken lease keep other leaders out.
    pub async fn confirm_lead(&self) -> Result<()> {
        let lease = self.leadership()?.lease().filter(|_| self.is_fenced());
        if lease.is_none() || lease != *self.confirmed_lease.lock() {
            self.log.confirm().await?;
            *self.confirmed_lease.lock() = lease;
        }
        Ok(())
    }

    /// Waits until the term cannot go on, and gives the reason.
    pub async fn lost(&self) -> Error {
        if let Ok(leadership) = self.leadership() {
            tokio::select! {
                biased;
                () = self.log.closed() => {}
                () = leadership.lost() => {}
            }
        }
        match self.log.failure() {
            Some(cause) => cause.clone().context("the decision log failed"),
            None => Error::unavailable("this coordinator has lost its lease"),
        }
    }

    /// Waits for the work under way, so that none of it writes a file behind the next term.
    pub async fn stop_work(&self) {
        self.ending.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub async fn finish(&self, handover: Option<Handover>) {
        (self.log.close(handover.filter(|_| self.holds_lead()))).await;
        self.leadership.write().take();
    }

    /// Work that goes on to its end even if its caller goes away.
    pub fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        let term = Arc::clone(self);
        self.run_always(async move {
            if term.ending.is_cancelled() {
                return Err(Self::ended());
            }
            work.await.map_err(|cause| match cause.kind() {
                // A deposed leader misses the files that its successor has cleaned or archived.
                ErrorKind::DataLoss if !term.holds_lead() => {
                    Error::unavailable(format!("this coordinator no longer leads: {cause}"))
                }
                _ => cause,
            })
        })
    }

    /// Like [`Self::run`], for work that itself checks whether the term has ended.
    pub fn run_always<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        self.env.spawn(self.tasks.track_future(work))
    }

    /// `false` if the term has ended.
    pub async fn pause(&self, time: Duration) -> bool {
        let pause = self.ending.run_until_cancelled(tokio::time::sleep(time));
        pause.await.is_some()
    }

    pub fn ended() -> Error {
        Error::unavailable("the coordinator is stopping or recovering; nothing was changed")
    }

    /// Another leader may have granted the same locks meanwhile.
    pub fn check_locks(&self, locks: &Locks) -> Result<()> {
        if locks.epoch.is_some_and(|epoch| epoch != self.epoch()) {
            return Err(Error::unavailable(
                "the leader changed during the statement, and its locks are gone; nothing was changed",
            ));
        }
        Ok(())
    }

    /// Once this returns, the decisions have their place in line. Its result gives their outcome.
    pub async fn propose(
        &self,
        decisions: Vec<Decision>,
    ) -> Result<impl Future<Output = Result<Vec<Unpublished<Decision>>>>> {
        self.fence().await?;
        self.log.propose(decisions).await
    }

    /// For decisions that leave nothing on a table's timeline.
    pub async fn decide_in_catalog(&self, decisions: Vec<Decision>) -> Result<()> {
        let decided = self.propose(decisions).await?.await?;
        decided.iter().for_each(Unpublished::mark_published);
        Ok(())
    }

    /// Deletes the records so far, which hold the rows of small commits.
    pub async fn checkpoint(&self) -> Result<()> {
        self.log.checkpoint().await
    }

    /// For decisions that only prepare a caller's change, so that no failure leaves that in doubt.
    pub async fn decide_ahead(&self, decisions: Vec<Decision>) -> Result<()> {
        let decided = self.decide_in_catalog(decisions).await;
        decided.map_err(|cause| match cause.kind() {
            ErrorKind::Unknown => Error::unavailable(format!(
                "cannot prepare the write, and nothing was changed: {cause}"
            )),
            _ => cause,
        })
    }

    /// What the requested files of this warehouse start with.
    pub fn mark_prefix(&self) -> String {
        format!("grebe warehouse {} ", self.warehouse_id)
    }

    pub fn mark(&self) -> String {
        format!("{}epoch {}", self.mark_prefix(), self.epoch())
    }

    /// The instant's requested and inflight files.
    pub fn begin_files(&self, instant: Instant, operation: &Operation) -> Result<Vec<InlineFile>> {
        let files = begin_files(instant.requested, instant.action, operation, &self.mark())?;
        Ok(files.into_iter().map(Into::into).collect())
    }
}
