//! Coordination between processes, through etcd.
//!
//! | Key under the prefix           | Holds                                   | Lasts              |
//! |--------------------------------|-----------------------------------------|--------------------|
//! | `cluster`                      | The warehouse that the prefix is for    | For good           |
//! | `members/coordinators/<lease>` | A candidate's address; the oldest leads | With its lease     |
//! | `members/workers/<lease>`      | A worker's name, address and state      | With its lease     |
//! | `members/cuts/<lease>`         | The peers that a node cannot reach      | While there is one |
//! | `locks/<table id>`             | Nothing                                 | About one commit   |
//!
//! None of it is needed to recover: on an empty etcd every node finds its lease gone, and
//! registers again. No revision is remembered from one read to the next, so it does not matter
//! that revisions then start over.

mod client;
mod connection;
mod cuts;
mod election;
mod lease;
mod locks;
mod messages;
mod records;
mod roster;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Error, Result};
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use connection::Connection;
pub use connection::{ClientCertificate, EtcdOptions, Login};
pub use election::{Candidate, Election};
pub use lease::Lease;
pub use records::{WorkerRecord, WorkerState};
pub use roster::{Leader, Member, Registration, Roster};

/// One node's access to its cluster's part of etcd. Dropping it ends the node's leases.
pub struct Etcd {
    connection: Arc<Connection>,
    roster: watch::Receiver<Arc<Roster>>,
    unreachable: watch::Sender<BTreeSet<Registration>>,
    _close_when_dropped: DropGuard,
}

impl Etcd {
    /// Waits for an etcd that is not up yet, but fails on options that can never work.
    pub async fn connect(options: EtcdOptions, env: &Env) -> Result<Arc<Self>> {
        let connection = Connection::new(options, env.clone())?;
        let close = connection.closing.clone().drop_guard();
        let first = connection.persist(|| roster::read(&connection)).await?;
        if let Some(address) = &first.0.foreign_leader {
            return Err(Error::permission_denied(format!(
                "this node and the coordinator at {address} differ in --cluster-secret"
            )));
        }
        let (rosters, roster) = watch::channel(Arc::new(first.0));
        connection.spawn(roster::follow(Arc::clone(&connection), rosters));
        Ok(Arc::new(Self {
            connection,
            roster,
            unreachable: watch::Sender::default(),
            _close_when_dropped: close,
        }))
    }

    /// Who is in the cluster. While etcd is out of reach, it stays as it was last seen.
    pub fn roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.roster.clone()
    }

    pub fn lease_time(&self) -> Duration {
        self.connection.lease_time()
    }

    /// The peers that this node cannot reach. Whatever is sent here, the cluster is told.
    pub fn unreachable_peers(&self) -> watch::Sender<BTreeSet<Registration>> {
        self.unreachable.clone()
    }

    /// Makes a worker a member for as long as the lease lasts. Waits while etcd is down.
    pub async fn register(&self, worker: &WorkerRecord) -> Result<Lease> {
        let record = self.encode(worker)?;
        let register = || Lease::register(self, records::WORKERS, &record);
        self.connection.persist(register).await
    }

    /// Changes what the cluster knows of a registered worker.
    pub async fn update(&self, lease: &Lease, worker: &WorkerRecord) -> Result<()> {
        lease.put(&self.encode(worker)?).await.map(drop)
    }

    fn encode(&self, record: &WorkerRecord) -> Result<Vec<u8>> {
        let seal = self.connection.seal(&record.address);
        records::encode(&records::Sealed { seal, record })
    }

    /// Gives up this node's leases, so that nobody has to wait for them to run out.
    pub async fn leave(&self) {
        self.connection.close().await;
    }
}

fn left() -> Error {
    Error::unavailable("this node has left the cluster")
}
