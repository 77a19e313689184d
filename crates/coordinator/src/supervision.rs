//! From one term to the next, and how callers find the present one.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::leader::Leader;
use crate::options::ClusterOptions;
use crate::term::is_full;
use crate::times::TimesByFolder;

const PAUSE_BETWEEN_TAKEOVERS: Duration = Duration::from_millis(500);

/// How long a call waits for a new term before it fails as unavailable.
const TERM_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Supervisor {
    /// It closes when the last term has ended.
    pub leaders: watch::Receiver<Option<Arc<Leader>>>,
    /// Why the last term ended, or why the next could not begin.
    failure: Arc<Mutex<Option<Error>>>,
}

impl Supervisor {
    pub fn start(
        options: ClusterOptions,
        first: Option<Arc<Leader>>,
        stop: CancellationToken,
    ) -> Self {
        let (sender, leaders) = watch::channel(first);
        let (env, failure) = (options.env.clone(), Arc::default());
        env.spawn(keep_leading(options, sender, Arc::clone(&failure), stop));
        Self { leaders, failure }
    }

    /// With no waiting.
    pub fn current(&self) -> Option<Arc<Leader>> {
        self.leaders.borrow().clone()
    }

    /// One that knows of every write that has been acknowledged.
    pub async fn leader(&self) -> Result<Arc<Leader>> {
        let deadline = Instant::now() + TERM_WAIT;
        loop {
            let leader = self.wait_for_leader(deadline).await?;
            match leader.term.confirm_lead().await {
                Err(_) if !leader.term.leads() && Instant::now() < deadline => {}
                confirmed => return confirmed.map(|()| leader),
            }
        }
    }

    pub async fn leader_with_room(&self) -> Result<Arc<Leader>> {
        let leader = self.leader().await?;
        leader.term.check_room().await.map(|()| leader)
    }

    async fn wait_for_leader(&self, deadline: Instant) -> Result<Arc<Leader>> {
        let mut leaders = self.leaders.clone();
        let leading = leaders.wait_for(|it| it.as_ref().is_some_and(|it| it.term.leads()));
        match timeout_at(deadline, leading).await {
            Ok(Ok(leader)) => (leader.clone()).ok_or_else(|| Error::internal("a term vanished")),
            Ok(Err(_)) => Err(Error::unavailable("the server is shutting down")),
            Err(_) => Err(match self.failure.lock().clone() {
                Some(cause) if is_full(&cause) => cause,
                Some(cause) => Error::unavailable(cause),
                None => {
                    Error::unavailable("this coordinator does not lead, or is still recovering")
                }
            }),
        }
    }
}

/// A term ends when the lead is lost or a decision's outcome is unknown. The next one finds out
/// what happened, just as after a restart.
async fn keep_leading(
    options: ClusterOptions,
    leaders: watch::Sender<Option<Arc<Leader>>>,
    failure: Arc<Mutex<Option<Error>>>,
    stop: CancellationToken,
) -> Result<()> {
    let mut taken = TimesByFolder::new();
    while !stop.is_cancelled() || leaders.borrow().is_some() {
        let current = leaders.borrow().clone();
        if let Some(leader) = current {
            let cause = stop.run_until_cancelled(leader.term.lost()).await;
            *failure.lock() = cause.map(|it| it.context("this coordinator does not lead any more"));
            leaders.send_replace(None);
            taken.extend(leader.finish().await);
            continue;
        }
        let election = Arc::clone(&options.coordination).lead();
        let Some(elected) = stop.run_until_cancelled(election).await else {
            break;
        };
        let begin = async {
            Leader::begin(&options, elected?, options.query_time_limit, taken.clone()).await
        };
        match begin.await {
            Ok(leader) => {
                *failure.lock() = None;
                leaders.send_replace(Some(leader));
            }
            Err(cause) => {
                tracing::error!(%cause, "cannot take over the warehouse");
                *failure.lock() = Some(cause.context("cannot take over the warehouse"));
                stop.run_until_cancelled(sleep(PAUSE_BETWEEN_TAKEOVERS))
                    .await;
            }
        }
    }
    // The claim on the warehouse must be free by the time that `shutdown` returns.
    drop(options);
    Ok(())
}
