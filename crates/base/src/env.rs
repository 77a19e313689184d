//! The clock, randomness and threads. `clippy.toml` bans the ambient ones, so that a test can
//! replace them all and replay a run from its seed.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use uuid::Uuid;

use crate::{Error, Metrics, Result};

/// The wall clock, which may jump either way. Intervals use `tokio::time` instead.
pub trait Clock: Debug + Send + Sync {
    fn unix_millis(&self) -> i64;
}

#[derive(Debug)]
struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "this is the replacement")]
    fn unix_millis(&self) -> i64 {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
        elapsed.map_or(0, |elapsed| elapsed.as_millis() as i64)
    }
}

/// A clock that moves only when told to.
#[derive(Debug)]
pub struct ManualClock(AtomicI64);

impl ManualClock {
    pub fn at(unix_millis: i64) -> Arc<Self> {
        Arc::new(Self(AtomicI64::new(unix_millis)))
    }

    /// Moves the clock; a negative step sets it back.
    pub fn advance(&self, millis: i64) {
        self.0.fetch_add(millis, Ordering::Relaxed);
    }
}

impl Clock for ManualClock {
    fn unix_millis(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Called with the name of each step at which a test may want the process to fail.
pub type FaultHook = Arc<dyn Fn(&'static str) + Send + Sync>;

/// Work on fewer bytes than this takes less time than handing it to another thread is worth.
const SMALL_WORK_BYTES: usize = 512 << 10;

/// One thread for each core. More would only evict each other's caches, and each would keep memory
/// of its own in the allocator.
static COMPUTE_THREADS: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().thread_name("compute").build());

#[derive(Clone)]
pub struct Env {
    clock: Arc<dyn Clock>,
    random: Arc<Mutex<StdRng>>,
    threads: Option<usize>,
    fault_hook: Option<FaultHook>,
    metrics: Arc<Metrics>,
}

impl Debug for Env {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Env").field(&self.clock).finish()
    }
}

impl Env {
    pub fn system() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            clock: Arc::new(SystemClock),
            random: Arc::new(Mutex::new(StdRng::from_os_rng())),
            threads: Some(cores),
            fault_hook: None,
            metrics: Arc::default(),
        }
    }

    /// Ids follow from `seed`, and blocking work stays on the caller's thread.
    pub fn simulated(seed: u64, clock: Arc<dyn Clock>) -> Self {
        Self {
            clock,
            random: Arc::new(Mutex::new(StdRng::seed_from_u64(seed))),
            threads: None,
            fault_hook: None,
            metrics: Arc::default(),
        }
    }

    #[must_use]
    pub fn with_fault_hook(mut self, hook: FaultHook) -> Self {
        self.fault_hook = Some(hook);
        self
    }

    pub fn fault_point(&self, name: &'static str) {
        if let Some(hook) = &self.fault_hook {
            hook(name);
        }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn unix_millis(&self) -> i64 {
        self.clock.unix_millis()
    }

    /// Unguessable in a system environment, so also fit for tickets and hash keys.
    pub fn random_bytes(&self) -> [u8; 16] {
        self.random.lock().random()
    }

    pub fn new_uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random_bytes()).into_uuid()
    }

    /// How many pieces of blocking work can usefully run at once.
    pub fn parallelism(&self) -> usize {
        self.threads.unwrap_or(1)
    }

    /// Runs `work` to its end, whether or not the returned task is awaited.
    #[expect(clippy::disallowed_methods, reason = "this is the replacement")]
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        Task(tokio::spawn(work))
    }

    /// Starts work that waits, such as file I/O, away from the threads that serve requests.
    #[expect(clippy::disallowed_methods, reason = "this is the replacement")]
    pub fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<T> {
        match self.threads {
            Some(_) => Task(tokio::task::spawn_blocking(work)),
            None => self.spawn(async move { work() }),
        }
    }

    /// Queues a computation for the threads that do nothing else. It must not wait for anything.
    pub fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<T> {
        match self.threads.and_then(|_| COMPUTE_THREADS.as_ref().ok()) {
            Some(threads) => Task(threads.spawn(async move { work() })),
            None => self.blocking(work),
        }
    }

    /// As [`Self::compute`], but work on few `bytes` is done at once, on the caller's thread.
    pub async fn compute_over<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match bytes < SMALL_WORK_BYTES {
            true => work(),
            false => self.compute(work).await,
        }
    }
}

/// Work that is under way. A panic in it comes back as an internal error.
#[derive(Debug)]
pub struct Task<T>(JoinHandle<Result<T>>);

impl<T> Task<T> {
    /// Stops asynchronous work at its next await.
    pub fn abort(&self) {
        self.0.abort();
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|joined| {
            joined.unwrap_or_else(|cause| Err(Error::internal(format!("a task failed: {cause}"))))
        })
    }
}
