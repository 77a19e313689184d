//! Keeps a lone server and anything else off each other's warehouse.
//!
//! On a file system the claim is a lock, which ends with its process. In object storage it is a
//! [heartbeat], which lapses. Neither fences storage: that is the decision log's job.

mod heartbeat;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use grebe_base::{Env, Error, ErrorKind, Result};
use grebe_storage::{Store, check_create_if_absent};
use heartbeat::Heartbeat;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{Coordination, Leadership, Membership, is_undecided};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimant {
    /// Excludes everybody.
    Alone,
    /// A coordinator, which shares the warehouse with other coordinators.
    Cluster,
}

pub struct WarehouseClaim(Hold);

enum Hold {
    Lock(Mutex<Option<Box<dyn Send + Sync>>>),
    Heartbeat(Heartbeat),
}

impl WarehouseClaim {
    /// Fails with `AlreadyExists` if a rival is alive. In object storage, after a rival's crash,
    /// it first waits out that rival's lease.
    pub async fn take(
        control: Arc<dyn Store>,
        claimant: Claimant,
        lease: Duration,
        env: &Env,
    ) -> Result<Arc<Self>> {
        if !control.location().is_local() {
            if let Err(cause) = check_create_if_absent(&*control).await {
                // Storage that holds decisions has passed this check before.
                if cause.kind() != ErrorKind::ResourceExhausted || is_undecided(&*control).await? {
                    return Err(cause);
                }
            }
            let heartbeat = Heartbeat::start(control, claimant, lease, env).await?;
            return Ok(Arc::new(Self(Hold::Heartbeat(heartbeat))));
        }
        let lock = match claimant {
            Claimant::Alone => control.try_lock("lock").await?,
            Claimant::Cluster => control.try_lock_shared("lock").await?,
        };
        let lock = lock.ok_or_else(|| in_use(&*control, "lock"))?;
        Ok(Arc::new(Self(Hold::Lock(Mutex::new(Some(lock))))))
    }

    /// Lets the next process start at once.
    pub async fn release(&self) {
        match &self.0 {
            Hold::Lock(lock) => drop(lock.lock().take()),
            Hold::Heartbeat(heartbeat) => heartbeat.stop().await,
        }
    }

    /// Makes `coordination` lead only while this claim holds.
    pub fn guard(self: &Arc<Self>, coordination: Arc<dyn Coordination>) -> Arc<dyn Coordination> {
        let claim = Arc::clone(self);
        Arc::new(Guarded {
            claim,
            coordination,
        })
    }
}

fn in_use(control: &dyn Store, path: &str) -> Error {
    Error::already_exists(format!(
        "another Grebe process is using this warehouse: it holds {}/{path}",
        control.location()
    ))
}

struct Guarded {
    claim: Arc<WarehouseClaim>,
    coordination: Arc<dyn Coordination>,
}

#[async_trait]
impl Coordination for Guarded {
    async fn lead(self: Arc<Self>) -> Result<Arc<dyn Leadership>> {
        let elected = || Arc::clone(&self.coordination).lead();
        let Hold::Heartbeat(heartbeat) = &self.claim.0 else {
            return elected().await;
        };
        loop {
            heartbeat.held().await;
            let leadership = elected().await?;
            // Without the claim, a lead is given back: another coordinator may be able to use it.
            if let Some(tenure) = heartbeat.tenure() {
                return Ok(Arc::new(GuardedLeadership { tenure, leadership }));
            }
        }
    }

    fn membership(&self) -> Arc<Membership> {
        self.coordination.membership()
    }
}

struct GuardedLeadership {
    tenure: heartbeat::Tenure,
    leadership: Arc<dyn Leadership>,
}

#[async_trait]
impl Leadership for GuardedLeadership {
    fn holds(&self) -> bool {
        self.tenure.holds() && self.leadership.holds()
    }

    fn lease(&self) -> Option<u64> {
        self.tenure.lease()
    }

    fn is_suspended(&self) -> bool {
        self.tenure.is_suspended()
    }

    async fn regain_lease(&self) -> Result<()> {
        self.tenure.regain_lease().await
    }

    async fn lost(&self) {
        tokio::select! {
            () = self.tenure.lapsed() => {}
            () = self.leadership.lost() => {}
        }
    }

    async fn lock_commits(&self, table: Uuid) -> Result<Box<dyn Send + Sync>> {
        self.leadership.lock_commits(table).await
    }
}
