//! A key that lasts while its node keeps renewing it.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::Result;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::Code;

use super::Etcd;
use super::connection::{Connection, RETRY_PAUSE, pause_after};
use super::cuts::keep_reporting;
use super::messages::{PutRequest, revision};
use super::roster::{Registration, Roster};
use crate::deadline::Deadline;

const RENEWALS_PER_LEASE: u32 = 4;

/// A node's registration. Once it has lapsed it never holds again. Dropping it gives it up.
pub struct Lease {
    state: Arc<State>,
    pub(super) key: String,
    /// Of the key's creation.
    pub(super) revision: i64,
}

struct State {
    connection: Arc<Connection>,
    id: Registration,
    /// Counted from when the last confirmed renewal was sent, so never later than etcd's own.
    deadline: Mutex<Deadline>,
    ended: CancellationToken,
}

impl Lease {
    /// Puts `record` in `folder`, under a new lease.
    pub(super) async fn register(etcd: &Etcd, folder: &str, record: &[u8]) -> Result<Self> {
        let connection = &etcd.connection;
        let time = connection.lease_time();
        let deadline = Deadline::after(time, &connection.env);
        let seconds = time.as_secs() as i64;
        let grant = connection.request(|etcd| etcd.grant_lease(seconds));
        let id = grant.await?.id;
        let state = Arc::new(State {
            connection: Arc::clone(connection),
            id,
            deadline: Mutex::new(deadline),
            ended: connection.closing.child_token(),
        });
        let keep = Arc::clone(&state).keep(etcd.roster(), etcd.unreachable.subscribe());
        connection.spawn(connection.farewells.track_future(keep));
        let mut lease = Self {
            state,
            key: connection.key(&format!("{folder}{id:016x}")),
            revision: 0,
        };
        lease.revision = lease.put(record).await?;
        Ok(lease)
    }

    pub(super) async fn put(&self, record: &[u8]) -> Result<i64> {
        let put = PutRequest {
            key: self.key.clone(),
            value: record.to_vec(),
            lease: self.state.id,
        };
        let reply = self.state.connection.request(|etcd| etcd.put(put)).await?;
        Ok(revision(reply.header))
    }

    pub fn registration(&self) -> Registration {
        self.state.id
    }

    /// By this node's own clocks, so also right just after a pause.
    pub fn holds(&self) -> bool {
        !self.state.ended.is_cancelled() && self.state.deadline.lock().is_ahead()
    }

    pub async fn lost(&self) {
        self.state.ended.cancelled().await;
    }

    pub(super) fn end(&self) {
        self.state.ended.cancel();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end();
    }
}

impl State {
    fn deadline(&self) -> Deadline {
        self.deadline.lock().clone()
    }

    async fn keep(
        self: Arc<Self>,
        roster: watch::Receiver<Arc<Roster>>,
        unreachable: watch::Receiver<BTreeSet<Registration>>,
    ) -> Result<()> {
        let reports = keep_reporting(&self.connection, self.id, unreachable, roster.clone());
        tokio::select! {
            biased;
            () = self.ended.cancelled() => {}
            () = self.lapsed() => tracing::warn!("this node's lease ran out before it was renewed"),
            () = self.renew() => tracing::warn!("etcd no longer has this node's lease"),
            () = self.unlisted(roster) => tracing::warn!("etcd no longer lists this node"),
            () = reports => {}
        }
        self.ended.cancel();
        // A restarted etcd gives every lease its full time again, which would delay a successor.
        while self.revoke().await.is_err() && !self.connection.closing.is_cancelled() {
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }

    async fn lapsed(&self) {
        while self.deadline().is_ahead() {
            sleep_until(self.deadline().instant).await;
        }
    }

    /// Returns when etcd says that the lease is gone.
    async fn renew(&self) {
        let time = self.connection.lease_time();
        let mut failures = 0;
        loop {
            sleep_until(self.deadline().instant - time + time / RENEWALS_PER_LEASE).await;
            let renewed = Deadline::after(time, &self.connection.env);
            let renewal = self.connection.request(|etcd| etcd.renew_lease(self.id));
            match renewal.await {
                Ok(true) => {
                    let mut deadline = self.deadline.lock();
                    if !deadline.is_ahead() {
                        return;
                    }
                    (*deadline, failures) = (renewed, 0);
                }
                Ok(false) => return,
                Err(cause) => pause_after(&cause, &mut failures).await,
            }
        }
    }

    async fn unlisted(&self, mut roster: watch::Receiver<Arc<Roster>>) {
        drop(roster.wait_for(|roster| roster.lists(self.id)).await);
        drop(roster.wait_for(|roster| !roster.lists(self.id)).await);
    }

    async fn revoke(&self) -> Result<()> {
        let revoke = self.connection.request(|etcd| async move {
            match etcd.revoke_lease(self.id).await {
                Err(status) if status.code() == Code::NotFound => Ok(()),
                outcome => outcome.map(drop),
            }
        });
        revoke.await
    }
}
