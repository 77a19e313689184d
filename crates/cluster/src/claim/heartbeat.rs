//! A claim that needs no lock and compares no clocks.
//!
//! Each claimant keeps rewriting a file of its own under `claims/`. It writes that file before it
//! lists the others, so of two that start together at least one sees the other. A rival is alive
//! if its file changes, and dead if the file stays the same for the lease that it states, timed by
//! the watcher. A holder counts its lease from before it sent a beat, so it gives up first.
//!
//! A full bucket refuses every beat. The tenure then goes on without a lease, so that queries can,
//! and the claim is taken anew when there is room. The same goes, for a short time, while storage
//! does not answer a beat. Meanwhile the tenure is *suspended*, and its holder changes no table.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use grebe_base::{Env, Error, ErrorKind, Result};
use grebe_storage::Store;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Claimant, in_use};
use crate::deadline::Deadline;

const FOLDER: &str = "claims";
const BEATS_PER_LEASE: u32 = 4;
const POLL: Duration = Duration::from_millis(250);

/// From the sending of a beat. Enough for ten seconds of refusals, and for claiming anew.
const LONGEST_SUSPENSION: Duration = Duration::from_secs(15);

/// No failover waits for a coordinator's claim, so slow storage need not cost it the lead.
const CLUSTER_LEASES: u32 = 3;

#[derive(Serialize, Deserialize)]
struct Beat {
    lease_millis: u32,
    count: u64,
}

struct Standing {
    /// Rises after each lapse, during which somebody else may have come, written and gone.
    tenure: u64,
    /// Rises each time that the claim is taken.
    lease: u64,
    until: Deadline,
    /// Why the tenure goes on without a lease.
    refusal: Option<Error>,
    /// Set from the sending of a beat until the lease is renewed.
    patience: Option<Deadline>,
    failed_attempts: u64,
}

impl Standing {
    fn is_live(&self) -> bool {
        self.until.is_ahead() || self.goes_on_without_lease()
    }

    fn goes_on_without_lease(&self) -> bool {
        self.refusal.is_some() || self.patience.as_ref().is_some_and(Deadline::is_ahead)
    }

    fn admit(&mut self, until: Deadline) {
        self.tenure += u64::from(!self.goes_on_without_lease());
        (self.refusal, self.patience) = (None, None);
        (self.lease, self.until) = (self.lease + 1, until);
    }

    fn give_up_lease(&mut self, cause: Option<&Error>) {
        match cause {
            Some(cause) if cause.kind() == ErrorKind::ResourceExhausted => {
                self.tenure += u64::from(!self.is_live());
                self.refusal = Some(cause.clone());
            }
            // A passing failure says nothing of whether the bucket is still full.
            Some(cause) if cause.kind() == ErrorKind::Unavailable => {}
            _ => (self.refusal, self.patience) = (None, None),
        }
        self.until.instant = Instant::now();
        self.failed_attempts += 1;
    }
}

pub(super) struct Heartbeat {
    standing: watch::Receiver<Standing>,
    /// Dropping it stops the heart too.
    stop: watch::Sender<()>,
}

impl Heartbeat {
    pub async fn start(
        store: Arc<dyn Store>,
        claimant: Claimant,
        lease: Duration,
        env: &Env,
    ) -> Result<Self> {
        let (sender, standing) = watch::channel(Standing {
            tenure: 0,
            lease: 0,
            until: Deadline::after(Duration::ZERO, env),
            refusal: None,
            patience: None,
            failed_attempts: 0,
        });
        let (stop, stopped) = watch::channel(());
        let lease = lease.max(store.location().rewrite_interval() * BEATS_PER_LEASE);
        let heart = Heart {
            store,
            claimant,
            lease: match claimant {
                Claimant::Alone => lease,
                Claimant::Cluster => lease * CLUSTER_LEASES,
            },
            env: env.clone(),
            standing: sender,
            stopped,
        };
        let task = env.spawn(heart.run());
        let heartbeat = Self { standing, stop };
        tokio::select! {
            () = heartbeat.held() => Ok(heartbeat),
            ended = task => Err(ended.err().unwrap_or_else(|| Error::internal("a claim ended"))),
        }
    }

    /// Returns once the file is deleted.
    pub async fn stop(&self) {
        self.stop.send_replace(());
        self.stop.closed().await;
    }

    pub fn tenure(&self) -> Option<Tenure> {
        let (number, standing) = (self.standing.borrow().tenure, self.standing.clone());
        Some(Tenure { number, standing }).filter(Tenure::holds)
    }

    /// Never returns after a stop.
    pub async fn held(&self) {
        let mut standing = self.standing.clone();
        if standing.wait_for(Standing::is_live).await.is_err() {
            std::future::pending().await
        }
    }
}

/// An unbroken time of holding the claim, or of lacking it only because storage refuses its beats.
pub(super) struct Tenure {
    number: u64,
    standing: watch::Receiver<Standing>,
}

impl Tenure {
    pub fn holds(&self) -> bool {
        let standing = self.standing.borrow();
        standing.tenure == self.number && standing.is_live()
    }

    pub fn lease(&self) -> Option<u64> {
        let standing = self.standing.borrow();
        standing.until.is_ahead().then_some(standing.lease)
    }

    pub fn is_suspended(&self) -> bool {
        let standing = self.standing.borrow();
        !standing.until.is_ahead() && standing.refusal.is_none()
    }

    pub async fn regain_lease(&self) -> Result<()> {
        let mut standing = self.standing.clone();
        // The attempt that is under way may have begun before there was room.
        let last = standing.borrow().failed_attempts + 2;
        let settled = standing.wait_for(|it| it.refusal.is_none() || it.failed_attempts >= last);
        let refusal = settled.await.ok().and_then(|it| it.refusal.clone());
        refusal.map_or(Ok(()), Err)
    }

    pub async fn lapsed(&self) {
        let mut standing = self.standing.clone();
        while self.holds() {
            let until = standing.borrow().until.instant.max(Instant::now() + POLL);
            if let Ok(Err(_)) = timeout_at(until, standing.changed()).await {
                return;
            }
        }
    }
}

struct Heart {
    store: Arc<dyn Store>,
    claimant: Claimant,
    lease: Duration,
    env: Env,
    standing: watch::Sender<Standing>,
    stopped: watch::Receiver<()>,
}

impl Heart {
    async fn run(self) -> Result<()> {
        loop {
            // A new name each time: a watcher who found the last one dead may yet delete it.
            let path = format!("{}{}", prefix(self.claimant), self.env.new_uuid());
            let outcome = self.hold(&path).await;
            let was_refused = self.standing.borrow().refusal.is_some();
            (self.standing).send_modify(|it| it.give_up_lease(outcome.as_ref().err()));
            if let Err(cause) = self.store.delete(&[path]).await {
                tracing::debug!(%cause, "a claim is left to lapse");
            }
            let cause = match outcome {
                Err(cause) if self.standing.borrow().tenure > 0 => cause,
                stopped_or_refused => return stopped_or_refused,
            };
            if !was_refused || cause.kind() != ErrorKind::ResourceExhausted {
                tracing::warn!(%cause, "this process has lost its claim on the warehouse");
            }
            // Random, or two that try together could turn each other away for ever.
            let pause = match cause.kind() {
                ErrorKind::AlreadyExists => self.lease * u32::from(self.env.random_bytes()[0]) / 64,
                _ => POLL,
            };
            if self.is_stopped_within(pause).await {
                self.standing.send_modify(|it| it.give_up_lease(None));
                return Ok(());
            }
        }
    }

    async fn is_stopped_within(&self, pause: Duration) -> bool {
        (tokio::time::timeout(pause, self.stopped.clone().changed()).await).is_ok()
    }

    /// One lease, from its first beat until it is stopped (`Ok`), refused or lapses.
    async fn hold(&self, path: &str) -> Result<()> {
        let mut until = self.beat(path, 0).await?;
        let (admit, admitted) = watch::channel(false);
        let files = self.store.list(FOLDER).await?;
        let (rivals, peers): (Vec<_>, Vec<_>) = (files.iter().map(|it| it.path.as_str()))
            .filter(|other| *other != path)
            .partition(|other| {
                self.claimant == Claimant::Alone || !other.starts_with(prefix(Claimant::Cluster))
            });
        let watch_others = async {
            try_join_all(rivals.iter().map(|rival| self.outlast(rival))).await?;
            admit.send_replace(true);
            // Only so that the files of killed coordinators do not pile up.
            futures::future::join_all(peers.iter().map(|peer| self.outlast(peer))).await;
            std::future::pending::<Result<()>>().await
        };
        // Beats go on meanwhile, or two who start together would each find the other dead.
        let keep_beating = async {
            let (mut admitted, mut is_admitted) = (admitted, false);
            let mut pause = self.lease / BEATS_PER_LEASE;
            for count in 1.. {
                tokio::select! {
                    _ = admitted.changed(), if !is_admitted => {
                        is_admitted = true;
                        self.standing.send_modify(|it| it.admit(until.clone()));
                        continue;
                    }
                    is_stopped = self.is_stopped_within(pause) => if is_stopped { break },
                }
                self.standing.send_modify(|it| {
                    if is_admitted && until.is_ahead() && it.patience.is_none() {
                        it.patience = Some(Deadline::after(LONGEST_SUSPENSION, &self.env));
                    }
                });
                let renewed = self.beat(path, count).await;
                // Judged under the lock that readers take, so a tenure that has lapsed stays so.
                let mut is_in_time = false;
                self.standing.send_modify(|it| {
                    is_in_time = until.is_ahead();
                    if let (true, Ok(renewed)) = (is_in_time && is_admitted, &renewed) {
                        (it.until, it.patience) = (renewed.clone(), None);
                    }
                });
                if !is_in_time {
                    let late = Error::unavailable("a heartbeat took longer than the lease");
                    return Err(renewed.err().unwrap_or(late));
                }
                (until, pause) = match renewed {
                    Ok(renewed) => (renewed, self.lease / BEATS_PER_LEASE),
                    Err(cause) if cause.kind() == ErrorKind::ResourceExhausted => {
                        return Err(cause);
                    }
                    Err(_) => (until, POLL),
                };
            }
            Ok(())
        };
        tokio::select! {
            refused = watch_others => refused,
            ended = keep_beating => ended,
        }
    }

    /// Gives the time until which nobody can take this claimant for dead.
    async fn beat(&self, path: &str, count: u64) -> Result<Deadline> {
        let lease_millis = u32::try_from(self.lease.as_millis())
            .map_err(|_| Error::invalid("the lease is too long"))?;
        let beat = serde_json::to_vec(&Beat {
            lease_millis,
            count,
        });
        let until = Deadline::after(self.lease, &self.env);
        (self.store.put(path, beat.map_err(Error::internal)?.into())).await?;
        Ok(until)
    }

    /// Returns once the claimant at `path` has left or is dead, and fails if it is alive.
    async fn outlast(&self, path: &str) -> Result<()> {
        let Some(first) = self.read(path).await? else {
            return Ok(());
        };
        let stated = serde_json::from_slice::<Beat>(&first);
        let lease = stated.map_or(self.lease, |it| {
            Duration::from_millis(it.lease_millis.into())
        });
        // The tenth allows for clocks that run at different rates.
        let deadline = Instant::now() + lease + lease / 10;
        loop {
            sleep(POLL.max(lease / 40)).await;
            let is_last_look = Instant::now() >= deadline;
            match self.read(path).await? {
                None => return Ok(()),
                Some(beat) if beat != first => return Err(in_use(&*self.store, path)),
                Some(_) if is_last_look => return self.store.delete(&[path.to_owned()]).await,
                Some(_) => {}
            }
        }
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        match self.store.get(path).await {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

fn prefix(claimant: Claimant) -> &'static str {
    match claimant {
        Claimant::Alone => "claims/alone-",
        Claimant::Cluster => "claims/cluster-",
    }
}
