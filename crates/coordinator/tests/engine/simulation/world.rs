//! The seed, the trace, and the processes with what befalls them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use grebe_base::{Clock, Env, Error, Result};
use parking_lot::Mutex;
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep, sleep_until};

use super::puts::{Medium, Puts};
use crate::lake::START_MILLIS;

/// Of a pause, a stall, and the delay of a put that lands after it was reported as failed.
pub const LONGEST_DELAY: Duration = Duration::from_secs(15);

/// Far beyond the grace.
pub const LONG_PAUSE: Duration = Duration::from_secs(240);

/// No clock is further than this from the truth.
pub const GREATEST_SKEW_MILLIS: i64 = 15_000;

/// A guard that is taken out, to show that the checks would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// A decision overwrites its rival.
    Fence,
    /// A new leader publishes nothing of what was decided.
    RollForward,
    /// A reader keeps the names of its files, but not its snapshot.
    Pin,
    /// Leaders expect no node or request to be late.
    Grace,
    /// Leaders reserve no times.
    Reservation,
    /// A listing of a whole table finds nothing.
    Sweep,
    /// The drafts of a paused node are left alone.
    CancelPuts,
    /// A new leader does not store the logs that a record holds.
    InlineFiles,
    /// A completed file is taken for confirmed when it is only sent.
    Order,
}

/// Whether a commit's files travel in its decision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitSize {
    Small,
    Large,
    /// Each coordinator has its own view of that.
    Either,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mishap {
    Crash,
    Pause,
    LongPause,
    Stall,
    Failure,
    FailureAfterEffect,
    /// A failure is reported, and the effect comes later.
    LateEffect,
    LostLease,
    ClockJump,
    /// For a while the bucket refuses every put, by whomever.
    FullBucket,
    /// For a while the caller cannot reach the worker that it calls.
    Cut,
}

pub struct World {
    pub sabotage: Option<Sabotage>,
    pub commit_size: CommitSize,
    /// Of each request to storage.
    pub latency: Mutex<Duration>,
    started: Instant,
    random: Mutex<StdRng>,
    trace: Mutex<DefaultHasher>,
    prints: bool,
    /// Each seed has its own mix, since a run with every kind of fault seldom gets far.
    odds: Vec<(Mishap, f64)>,
    full_until: Mutex<Instant>,
    pub puts: Puts,
    /// The end of a path, and what will befall the next process that puts such a file.
    put_script: Mutex<Option<(&'static str, Mishap)>>,
    pub is_calm: AtomicBool,
    pub mishaps: Mutex<BTreeMap<Mishap, u64>>,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>, commit_size: CommitSize) -> Arc<Self> {
        use Mishap::*;
        let mut random = StdRng::seed_from_u64(seed);
        let usual = [
            (Crash, 0.001),
            (Pause, 0.001),
            (LongPause, 0.0002),
            (Stall, 0.003),
            (Failure, 0.004),
            (FailureAfterEffect, 0.004),
            (LateEffect, 0.002),
            (LostLease, 0.0005),
            (ClockJump, 0.003),
            (FullBucket, 0.001),
            (Cut, 0.002),
        ];
        let odds = usual.map(|(mishap, odds)| {
            (
                mishap,
                odds * [0.0, 1.0, 1.0, 3.0].choose(&mut random).unwrap(),
            )
        });
        let medium = *[Medium::Disk, Medium::Signed].choose(&mut random).unwrap();
        Arc::new(Self {
            sabotage,
            commit_size,
            latency: Mutex::default(),
            started: Instant::now(),
            random: Mutex::new(random),
            trace: Mutex::default(),
            prints: std::env::var_os("GREBE_TEST_TRACE").is_some(),
            odds: odds.into(),
            full_until: Mutex::new(Instant::now()),
            puts: Puts::new(medium),
            put_script: Mutex::default(),
            is_calm: AtomicBool::new(true),
            mishaps: Mutex::default(),
        })
    }

    pub fn draw<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.random.lock().random_range(range)
    }

    pub fn delay(&self) -> Duration {
        Duration::from_millis(self.draw(0..LONGEST_DELAY.as_millis() as u64))
    }

    pub fn note(&self, what: impl Display) {
        let line = format!("{:8.3} {what}", self.started.elapsed().as_secs_f64());
        if self.prints {
            println!("{line}");
        }
        line.hash(&mut *self.trace.lock());
    }

    /// As [`Process::script`], for whichever process comes first.
    pub fn script_put(&self, path_end: &'static str, mishap: Mishap) {
        *self.put_script.lock() = Some((path_end, mishap));
    }

    pub fn check_room(&self) -> Result<()> {
        match Instant::now() < *self.full_until.lock() {
            true => Err(Error::exhausted("the simulated bucket is full")),
            false => Ok(()),
        }
    }

    /// Says whether this call between two nodes is where their link breaks.
    pub fn breaks_link(&self) -> bool {
        let (_, odds) = self.odds.iter().find(|it| it.0 == Mishap::Cut).unwrap();
        let breaks = !self.is_calm.load(Relaxed) && self.draw(0.0..1.0) < *odds;
        if breaks {
            *self.mishaps.lock().entry(Mishap::Cut).or_default() += 1;
        }
        breaks
    }

    pub fn trace(&self) -> u64 {
        self.trace.lock().finish()
    }

    fn mishap(&self, weight: f64) -> Option<Mishap> {
        if self.is_calm.load(Relaxed) {
            return None;
        }
        let mut luck = self.draw(0.0..1.0);
        let mut of_requests = self.odds.iter().filter(|it| it.0 != Mishap::Cut);
        let (mishap, _) = of_requests.find(|(_, odds)| {
            luck -= odds * weight;
            luck < 0.0
        })?;
        *self.mishaps.lock().entry(*mishap).or_default() += 1;
        Some(*mishap)
    }
}

/// A node. It can be stopped only where it meets the outside, which is all that others could tell.
pub struct Process {
    pub name: Arc<str>,
    pub world: Arc<World>,
    skew_millis: AtomicI64,
    is_dead: AtomicBool,
    paused_until: Mutex<Instant>,
    /// The ends of requests, and what will befall the next of each.
    script: Mutex<Vec<(&'static str, Mishap)>>,
    /// It runs on, but cannot renew its lease.
    cut_off_until: Mutex<Instant>,
    /// It has been elected, and does not take calls yet.
    pub is_recovering: AtomicBool,
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Clock for Process {
    fn unix_millis(&self) -> i64 {
        START_MILLIS
            + self.world.started.elapsed().as_millis() as i64
            + self.skew_millis.load(Relaxed)
    }
}

impl Process {
    pub fn start(world: &Arc<World>, role: &str) -> (Arc<Self>, Env) {
        let process = Arc::new(Self {
            name: format!("{role}-{:06x}", world.draw(0..1 << 24)).into(),
            world: Arc::clone(world),
            skew_millis: AtomicI64::new(0),
            is_dead: AtomicBool::new(false),
            paused_until: Mutex::new(Instant::now()),
            script: Mutex::default(),
            cut_off_until: Mutex::new(Instant::now()),
            is_recovering: AtomicBool::new(false),
        });
        let env = Env::simulated(world.draw(0..u64::MAX), process.clone());
        (process, env)
    }

    pub fn set_skew(&self, millis: i64) {
        self.skew_millis.store(millis, Relaxed);
    }

    /// The mishap strikes before the request, and lasts as long as any can.
    pub fn script(&self, request_end: &'static str, mishap: Mishap) {
        self.script.lock().push((request_end, mishap));
    }

    pub fn kill(&self) {
        self.is_dead.store(true, Relaxed);
    }

    pub fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed)
    }

    pub fn reaches_etcd(&self) -> bool {
        !self.is_dead()
            && Instant::now() >= (*self.paused_until.lock()).max(*self.cut_off_until.lock())
    }

    /// Waits out a pause. For a dead process it never returns.
    pub async fn runs(&self) {
        while !self.is_dead() {
            let until = *self.paused_until.lock();
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
        std::future::pending().await
    }

    /// One request to storage or another node. `weight` multiplies the odds of a mishap.
    pub async fn request<T: Send + 'static>(
        &self,
        what: impl Display,
        weight: f64,
        effect: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let world = &self.world;
        self.runs().await;
        let is_reached = |(end, _): &mut (&str, _)| what.to_string().ends_with(*end);
        let is_put = |script: &mut _| is_reached(script) && what.to_string().starts_with("put ");
        let scripted = self.script.lock().extract_if(.., is_reached).next();
        let scripted = scripted.or_else(|| world.put_script.lock().take_if(is_put));
        let scripted = scripted.map(|it| it.1);
        let mishap = scripted.or_else(|| world.mishap(weight));
        let delay = || scripted.map_or_else(|| world.delay(), |_| LONGEST_DELAY);
        world.note(format_args!("{self:?} {what} {mishap:?}"));
        let failure = || Err(Error::unavailable(format!("simulated {mishap:?}")));
        let strikes_first = scripted.is_some() || mishap.is_some() && world.draw(0..2) == 0;
        if strikes_first {
            self.suffer(mishap, delay).await;
        }
        sleep(Duration::from_millis(world.draw(0..3))).await;
        let outcome = match mishap {
            Some(Mishap::Failure) => failure(),
            Some(Mishap::FailureAfterEffect) => effect.await.and(failure()),
            Some(Mishap::LateEffect) => {
                let delay = delay();
                tokio::spawn(async move {
                    sleep(delay).await;
                    effect.await
                });
                failure()
            }
            _ => effect.await,
        };
        self.suffer(mishap.filter(|_| !strikes_first), delay).await;
        outcome
    }

    async fn suffer(&self, mishap: Option<Mishap>, delay: impl Fn() -> Duration) {
        let world = &self.world;
        match mishap {
            Some(Mishap::Crash) => self.kill(),
            Some(Mishap::Pause) => *self.paused_until.lock() = Instant::now() + delay(),
            Some(Mishap::LongPause) => *self.paused_until.lock() = Instant::now() + LONG_PAUSE,
            Some(Mishap::LostLease) => *self.cut_off_until.lock() = Instant::now() + delay(),
            Some(Mishap::FullBucket) => *world.full_until.lock() = Instant::now() + delay(),
            Some(Mishap::Stall) => sleep(delay()).await,
            Some(Mishap::ClockJump) => {
                self.set_skew(world.draw(-GREATEST_SKEW_MILLIS..GREATEST_SKEW_MILLIS));
            }
            _ => {}
        }
        self.runs().await;
    }
}
