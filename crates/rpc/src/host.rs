//! A worker's life in a cluster: registering, working, draining.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Result};
use grebe_cluster::{Etcd, Lease, WorkerRecord, WorkerState};
use grebe_storage::Stores;
use grebe_worker::Worker;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::term::{Admission, fenced_by_term};
use crate::{Peering, RemoteWorkers};

/// Work that was planned just before the drain began may still be on its way.
const QUIET_TIME: Duration = Duration::from_millis(500);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);

pub struct HostOptions {
    pub etcd: Arc<Etcd>,
    /// The `host:port` at which other nodes reach this one.
    pub address: String,
    pub peering: Peering,
    pub memory_bytes: usize,
    pub stores: Arc<dyn Stores>,
    pub env: Env,
}

pub struct WorkerHost {
    etcd: Arc<Etcd>,
    address: String,
    peers: RemoteWorkers,
    pub(crate) worker: Arc<Worker>,
    pub(crate) admission: Arc<Mutex<Admission>>,
    calls: TaskTracker,
    last_call: Mutex<Instant>,
    pub(crate) env: Env,
    pub(crate) draining: CancellationToken,
    left: CancellationToken,
}

impl WorkerHost {
    /// Returns once the worker is a member. It stays one until [`Self::drain`].
    pub async fn join(options: HostOptions) -> Result<Arc<Self>> {
        let HostOptions { etcd, env, .. } = options;
        let name = format!("worker-{:08x}", env.new_uuid().as_fields().0);
        let peers = RemoteWorkers::start(&etcd, &options.address, options.peering, &env);
        let admission = Arc::new(Mutex::new(Admission::default()));
        let worker = Worker::new(
            name.into(),
            env.clone(),
            fenced_by_term(options.stores, &admission, &env),
            Arc::new(peers.clone()),
            options.memory_bytes,
        );
        let host = Arc::new(Self {
            etcd,
            address: options.address,
            peers,
            worker,
            admission,
            calls: TaskTracker::new(),
            last_call: Mutex::new(Instant::now()),
            env: env.clone(),
            draining: CancellationToken::new(),
            left: CancellationToken::new(),
        });
        let lease = host.register().await?;
        let staying = Arc::clone(&host);
        env.spawn(async move {
            tokio::select! {
                () = staying.stay_registered(lease) => {}
                () = staying.follow_leader() => {}
                () = staying.left.cancelled() => {}
            }
            Ok(())
        });
        Ok(host)
    }

    pub fn worker(&self) -> &Arc<Worker> {
        &self.worker
    }

    pub fn peers(&self) -> &RemoteWorkers {
        &self.peers
    }

    pub fn holds_lease(&self) -> bool {
        self.admission.lock().term().is_ok()
    }

    /// A drain waits until this is dropped.
    pub fn begin_call(&self) -> impl Send + Sync + Unpin + use<> {
        *self.last_call.lock() = Instant::now();
        self.calls.token()
    }

    /// Gives up its file groups, finishes what it holds within `limit`, and leaves.
    pub async fn drain(&self, limit: Duration) {
        self.draining.cancel();
        let idle = async {
            let mut busy_at = Instant::now();
            while self.holds_lease() && busy_at.elapsed() < QUIET_TIME {
                sleep(IDLE_CHECK_INTERVAL).await;
                let owns_groups =
                    (self.peers.roster().membership.workers).contains(self.worker.id());
                busy_at = match owns_groups || !self.calls.is_empty() || self.worker.open_jobs() > 0
                {
                    true => Instant::now(),
                    false => busy_at.max(*self.last_call.lock()),
                };
            }
        };
        if timeout(limit, idle).await.is_err() {
            tracing::warn!("leaving with work under way, which its clients must send again");
        }
        self.left.cancel();
        self.admission.lock().lose_lease(&self.worker);
        self.etcd.leave().await;
    }

    fn record(&self, state: WorkerState) -> WorkerRecord {
        WorkerRecord {
            name: self.worker.id().clone(),
            address: self.address.clone(),
            state,
            group_rows: self.worker.memory().group_rows(),
        }
    }

    async fn register(&self) -> Result<Arc<Lease>> {
        let record = self.record(WorkerState::Active);
        let lease = Arc::new(self.etcd.register(&record).await?);
        self.admission.lock().begin(Arc::clone(&lease));
        tracing::info!("registered as {}", record.name);
        Ok(lease)
    }

    async fn stay_registered(&self, mut lease: Arc<Lease>) {
        loop {
            tokio::select! {
                () = lease.lost() => {}
                () = self.announce_drain(&lease) => {}
            }
            self.admission.lock().lose_lease(&self.worker);
            lease = loop {
                match self.draining.run_until_cancelled(self.register()).await {
                    None => return,
                    Some(Ok(lease)) => break lease,
                    Some(Err(cause)) => tracing::error!("cannot register: {cause}"),
                }
                sleep(PAUSE_AFTER_REFUSAL).await;
            };
        }
    }

    /// Never returns.
    async fn announce_drain(&self, lease: &Lease) {
        self.draining.cancelled().await;
        let record = self.record(WorkerState::Draining);
        if let Err(cause) = self.etcd.update(lease, &record).await {
            tracing::warn!("cannot announce the drain: {cause}");
        }
        std::future::pending().await
    }

    /// Frees the rows of a leader that is gone, without waiting to hear from the next.
    async fn follow_leader(&self) {
        let mut rosters = self.etcd.roster();
        let mut leader = None;
        loop {
            let roster = Arc::clone(&rosters.borrow_and_update());
            // Only a leader that was seen to lead can be seen to go: the roster may lag behind a call.
            if leader.is_some_and(|leader| !roster.is_led_by(leader)) {
                let mut admission = self.admission.lock();
                if admission.leader() == leader {
                    admission.lose_leader(&self.worker);
                }
            }
            leader = roster.leader.as_ref().map(|it| it.registration);
            if rosters.changed().await.is_err() {
                return;
            }
        }
    }
}
