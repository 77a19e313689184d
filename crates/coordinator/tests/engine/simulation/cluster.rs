//! Real coordinators and workers, with etcd and the network between them simulated.
//!
//! A worker that loses its lease is not stopped, as a real one is. It goes on until its store
//! refuses it, and it obeys a former leader for half of the grace period.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::array::{RecordBatch, StringArray};
use async_trait::async_trait;
use grebe_base::{Error, Result};
use grebe_cluster::{Coordination, Cuts, Leadership, Membership};
use grebe_coordinator::{ClusterOptions, Coordinator, INLINE_BYTES, MIN_MEMORY_BYTES};
use grebe_hudi::WriteStat;
use grebe_storage::{Location, Permit, Store, fenced, memory_bucket};
use grebe_worker::*;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::storage::Bucket;
use super::world::{CommitSize, Process, Sabotage, World};

const COORDINATORS: usize = 2;
const WORKERS: usize = 3;
const LEASE: Duration = Duration::from_secs(3);
const RENEWAL: Duration = Duration::from_millis(500);
pub const QUERY_TIME_LIMIT: Duration = Duration::from_secs(20);
/// More than any run of delays and clock jumps that the simulation makes with fair odds.
pub const GRACE: Duration = Duration::from_secs(90);

pub struct Cluster {
    pub world: Arc<World>,
    pub objects: Arc<dyn Store>,
    leader: Mutex<Option<Arc<Lease>>>,
    /// The last lease of each node that has led.
    offices: Mutex<BTreeMap<WorkerId, Arc<Lease>>>,
    coordinators: Mutex<Vec<(Arc<Process>, Coordinator)>>,
    workers: Mutex<BTreeMap<WorkerId, Member>>,
    /// When the first node cannot reach the second. The cluster learns of it a lease time later.
    cuts: Mutex<BTreeMap<(WorkerId, WorkerId), Range<Instant>>>,
}

type Member = (Arc<Lease>, Arc<Worker>);

struct Lease {
    holder: Arc<Process>,
    until: Mutex<Instant>,
    is_given_up: AtomicBool,
}

impl Lease {
    fn grant(holder: &Arc<Process>) -> Arc<Self> {
        let (holder, until) = (Arc::clone(holder), Mutex::new(Instant::now() + LEASE));
        let is_given_up = AtomicBool::new(false);
        Arc::new(Self {
            holder,
            until,
            is_given_up,
        })
    }

    fn is_live(&self) -> bool {
        Instant::now() < *self.until.lock()
    }

    fn permit(self: &Arc<Self>) -> Permit {
        let lease = Arc::clone(self);
        Permit::new(move || match lease.is_live() {
            true => Ok(()),
            false => Err(Error::unavailable("the worker holds no lease")),
        })
    }

    /// Says whether it lives on.
    fn renew(&self) -> bool {
        if self.is_live() && self.holder.reaches_etcd() && !self.is_given_up.load(Relaxed) {
            *self.until.lock() = Instant::now() + LEASE;
        }
        self.is_live()
    }

    async fn ended(&self) {
        while self.is_live() {
            sleep(RENEWAL).await;
        }
    }
}

impl Cluster {
    pub fn start(world: &Arc<World>) -> Arc<Self> {
        let (_, env) = Process::start(world, "bucket");
        let cluster = Arc::new(Self {
            world: Arc::clone(world),
            objects: memory_bucket(&env).unwrap(),
            leader: Mutex::default(),
            offices: Mutex::default(),
            coordinators: Mutex::default(),
            workers: Mutex::default(),
            cuts: Mutex::default(),
        });
        cluster.tend();
        let tended = Arc::clone(&cluster);
        tokio::spawn(async move {
            loop {
                sleep(RENEWAL).await;
                tended.tend();
            }
        });
        cluster
    }

    pub fn warehouse(&self) -> Location {
        self.objects.location().join("lake").unwrap()
    }

    /// Renews leases, and starts new nodes for those that are gone.
    fn tend(self: &Arc<Self>) {
        self.leader.lock().take_if(|lease| !lease.renew());
        let mut workers = self.workers.lock();
        workers.retain(|_, (lease, _)| lease.renew());
        if workers.len() < WORKERS {
            let (process, env) = Process::start(&self.world, "worker");
            let (lease, peers) = (Lease::grant(&process), self.link(&process));
            let permit = lease.permit();
            let bucket = fenced(self.bucket(&process), &env, move || Ok(permit.clone()));
            let worker = Worker::new(process.name.clone(), env, bucket, peers, MIN_MEMORY_BYTES);
            workers.insert(process.name.clone(), (lease, worker));
        }
        let mut coordinators = self.coordinators.lock();
        coordinators.retain(|(process, _)| !process.is_dead());
        for (process, _) in coordinators.iter().filter(|(_, it)| it.is_ready()) {
            process.is_recovering.store(false, Relaxed);
        }
        if coordinators.len() < COORDINATORS {
            let (process, env) = Process::start(&self.world, "coordinator");
            let coordinator = Coordinator::join(ClusterOptions {
                warehouse: self.warehouse(),
                allowed_locations: Vec::new(),
                stores: self.bucket(&process),
                env,
                coordination: self.link(&process),
                workers: self.link(&process),
                own_worker: None,
                inline_bytes: match self.world.commit_size {
                    CommitSize::Small => INLINE_BYTES,
                    CommitSize::Large => 0,
                    CommitSize::Either => INLINE_BYTES * self.world.draw(0..3).min(1),
                },
                query_time_limit: QUERY_TIME_LIMIT,
                may_outlive_lead: self.world.sabotage != Some(Sabotage::Reservation),
                paused_node_grace: match self.world.sabotage {
                    Some(Sabotage::Grace) => Duration::ZERO,
                    _ => GRACE,
                },
            });
            coordinators.push((process, coordinator.unwrap()));
        }
    }

    /// Ends the leader's lease at once.
    pub fn depose(&self) {
        *self.leader.lock().take().unwrap().until.lock() = Instant::now();
    }

    pub fn workers(&self) -> Vec<Arc<Process>> {
        let workers = self.workers.lock();
        Vec::from_iter(workers.values().map(|it| Arc::clone(&it.0.holder)))
    }

    pub fn workers_with_rows(&self) -> Vec<Arc<Process>> {
        let workers = self.workers.lock();
        let holders = workers.values().filter(|it| it.1.open_jobs() > 0);
        Vec::from_iter(holders.map(|it| Arc::clone(&it.0.holder)))
    }

    pub fn cut(&self, [one, other]: [&Arc<Process>; 2], time: Duration) {
        let now = Instant::now();
        for (from, to) in [(one, other), (other, one)] {
            let link = (from.name.clone(), to.name.clone());
            self.cuts.lock().insert(link, now..now + time);
        }
    }

    /// If the link is cut, when it will have healed or been routed around.
    fn rerouted_at(&self, from: &Process, to: &Process) -> Option<Instant> {
        let (cuts, link) = (self.cuts.lock(), (from.name.clone(), to.name.clone()));
        let cut = cuts.get(&link).filter(|it| it.contains(&Instant::now()))?;
        Some(cut.end.min(cut.start + LEASE))
    }

    fn bucket(&self, process: &Arc<Process>) -> Arc<Bucket> {
        let (objects, process) = (Arc::clone(&self.objects), Some(Arc::clone(process)));
        Arc::new(Bucket { objects, process })
    }

    fn link(self: &Arc<Self>, from: &Arc<Process>) -> Arc<Link> {
        let (cluster, from) = (Arc::downgrade(self), Arc::clone(from));
        Arc::new(Link { cluster, from })
    }

    /// A worker with nothing cached, so that it misses a file that is gone, and sound storage.
    pub fn reader(self: &Arc<Self>) -> Arc<Worker> {
        self.reader_of(Arc::clone(&self.objects))
    }

    pub fn reader_of(self: &Arc<Self>, objects: Arc<dyn Store>) -> Arc<Worker> {
        let (process, env) = Process::start(&self.world, "reader");
        let bucket = Arc::new(Bucket {
            objects,
            process: None,
        });
        Worker::new(
            process.name.clone(),
            env,
            bucket,
            self.link(&process),
            MIN_MEMORY_BYTES,
        )
    }

    /// Any that takes itself for the leader.
    pub async fn coordinator(&self) -> (Arc<Process>, Coordinator) {
        loop {
            let mut ready = self.coordinators.lock().clone();
            ready.retain(|(_, coordinator)| coordinator.is_ready());
            if !ready.is_empty() {
                let (process, coordinator) = ready.swap_remove(self.world.draw(0..ready.len()));
                process.is_recovering.store(false, Relaxed);
                return (process, coordinator);
            }
            sleep(RENEWAL).await;
        }
    }
}

/// A node's way to etcd and the workers.
struct Link {
    cluster: Weak<Cluster>,
    from: Arc<Process>,
}

impl Link {
    fn cluster(&self) -> Arc<Cluster> {
        self.cluster.upgrade().unwrap()
    }
}

#[async_trait]
impl Coordination for Link {
    async fn lead(self: Arc<Self>) -> Result<Arc<dyn Leadership>> {
        loop {
            if let leader @ None = &mut *self.cluster().leader.lock()
                && self.from.reaches_etcd()
            {
                self.from
                    .world
                    .note(format_args!("{:?} is elected", self.from));
                self.from.is_recovering.store(true, Relaxed);
                let lease = leader.insert(Lease::grant(&self.from));
                self.cluster()
                    .offices
                    .lock()
                    .insert(self.from.name.clone(), Arc::clone(lease));
                return Ok(Arc::new(Office(Arc::clone(lease))));
            }
            sleep(RENEWAL).await;
        }
    }

    fn membership(&self) -> Arc<Membership> {
        let (cluster, now) = (self.cluster(), Instant::now());
        let cuts = cluster.cuts.lock().clone().into_iter();
        let known = cuts.filter(|(_, time)| (time.start + LEASE..time.end).contains(&now));
        let known: Cuts<_> = known.map(|(link, _)| link).collect();
        let members = cluster.workers.lock().keys().cloned().collect();
        Arc::new(Membership {
            workers: known.usable(Some(&self.from.name), members),
            group_rows: 16,
            ..Membership::default()
        })
    }
}

/// Dropping it resigns.
struct Office(Arc<Lease>);

impl Drop for Office {
    fn drop(&mut self) {
        self.0.is_given_up.store(true, Relaxed);
        if self.0.holder.reaches_etcd() {
            *self.0.until.lock() = Instant::now();
        }
    }
}

#[async_trait]
impl Leadership for Office {
    fn holds(&self) -> bool {
        self.0.is_live()
    }

    async fn lost(&self) {
        self.0.ended().await;
    }

    /// Always granted, so that only the decision log stands between two leaders.
    async fn lock_commits(&self, _table: Uuid) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }
}

impl Peers for Link {
    fn channel(&self, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>> {
        // Tasks still discard their jobs while the runtime is being dropped.
        let member = (self.cluster.upgrade()).and_then(|it| it.workers.lock().get(worker).cloned());
        let (lease, worker) = member.ok_or_else(|| Error::unavailable("the worker is gone"))?;
        let from = Arc::clone(&self.from);
        Ok(Arc::new(Channel {
            cluster: self.cluster.clone(),
            from,
            lease,
            worker,
        }))
    }
}

struct Channel {
    cluster: Weak<Cluster>,
    from: Arc<Process>,
    lease: Arc<Lease>,
    worker: Arc<Worker>,
}

impl Channel {
    /// The caller gives up when the worker's lease ends, but the worker does not.
    async fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(DirectChannel) -> F,
    ) -> Result<T> {
        let (lease, work) = (Arc::clone(&self.lease), work(self.worker.channel()));
        let what = format!("{name} at {:?}", lease.holder);
        let rerouted_at = self.cluster.upgrade().and_then(|cluster| {
            if cluster.world.breaks_link() {
                cluster.cut([&self.from, &lease.holder], cluster.world.delay());
            }
            cluster.rerouted_at(&self.from, &lease.holder)
        });
        let office = self
            .cluster
            .upgrade()
            .and_then(|it| it.offices.lock().get(&self.from.name).cloned());
        let call = async move {
            // A real worker refuses a former leader as soon as it hears of the change.
            if office.is_some_and(|it| *it.until.lock() + GRACE / 2 < Instant::now()) {
                return Err(Error::unavailable("the epoch is stale"));
            }
            let host = Arc::clone(&lease.holder);
            let task = tokio::spawn(async move {
                host.runs().await;
                let outcome = work.await;
                host.runs().await;
                outcome
            });
            // It is the answer that a cut loses, which is worse than losing the call.
            if let Some(time) = rerouted_at {
                sleep_until(time).await;
                return Err(Error::unavailable("the worker is out of reach"));
            }
            tokio::select! {
                biased;
                outcome = task => outcome.unwrap(),
                () = lease.ended() => Err(Error::unavailable("the worker's lease ended")),
            }
        };
        self.from.request(what, 0.3, call).await
    }
}

#[async_trait]
impl WorkerChannel for Channel {
    async fn stage(&self, request: StageRequest, rows: RecordBatch) -> Result<StageReceipt> {
        self.call("stage", async |it| it.stage(request, rows).await)
            .await
    }

    async fn place(&self, request: PlaceRequest) -> Result<Placement> {
        self.call("place", async |it| it.place(request).await).await
    }

    async fn lookup(&self, request: LookupRequest, keys: StringArray) -> Result<Vec<Vec<Hit>>> {
        self.call("lookup", async |it| it.lookup(request, keys).await)
            .await
    }

    async fn fetch(&self, run: Run) -> Result<Batches> {
        self.call("fetch", async |it| it.fetch(run).await).await
    }

    async fn write(&self, task: WriteTask) -> Result<Written> {
        self.call("write", async |it| it.write(task).await).await
    }

    async fn compact(&self, task: CompactionTask) -> Result<WriteStat> {
        self.call("compact", async |it| it.compact(task).await)
            .await
    }

    async fn service(&self, task: ServiceTask) -> Result<ServiceOutput> {
        self.call("service", async |it| it.service(task).await)
            .await
    }

    async fn discard(&self, job: Uuid) -> Result<()> {
        self.call("discard", async move |it| it.discard(job).await)
            .await
    }

    async fn forget(&self, table: Uuid, paths: Option<Vec<String>>) -> Result<()> {
        self.call("forget", async move |it| it.forget(table, paths).await)
            .await
    }
}
