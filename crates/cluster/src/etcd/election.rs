//! Coordinators queue under their leases, and the first in the queue leads.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use grebe_base::{Error, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::connection::Connection;
use super::locks::CommitLocks;
use super::messages::{Compare, Operation, PutRequest, RangeRequest, TxnRequest, revision};
use super::records::{self, ClusterRecord, CoordinatorRecord, Sealed};
use super::{Etcd, Lease, Roster};
use crate::{Coordination, Leadership, Membership};

/// When all workers die, the standbys may say so a little later than the leader.
const TIME_BEFORE_GIVING_WAY: Duration = Duration::from_secs(3);

pub struct Candidate {
    /// `host:port`
    pub address: String,
    /// Spelled the same by every coordinator.
    pub warehouse: String,
    /// Nobody has ever led it, so there is no earlier leader to wait out.
    pub warehouse_is_new: bool,
    /// While it leads, it compacts away the revisions in etcd that are older than this.
    pub history: Option<Duration>,
}

pub struct Election {
    etcd: Arc<Etcd>,
    candidate: Candidate,
}

impl Election {
    /// Refuses a prefix that belongs to another warehouse.
    pub async fn enter(etcd: Arc<Etcd>, candidate: Candidate) -> Result<Arc<Self>> {
        let election = Self { etcd, candidate };
        let claim = || election.claim_prefix(election.candidate.warehouse_is_new);
        election.etcd.connection.persist(claim).await?;
        Ok(Arc::new(election))
    }

    fn record(&self, is_settled: bool) -> Result<Vec<u8>> {
        records::encode(&ClusterRecord {
            warehouse: self.candidate.warehouse.clone(),
            is_settled,
        })
    }

    /// Creates the cluster's record unless there is one, and says whether it is settled.
    async fn claim_prefix(&self, is_settled: bool) -> Result<bool> {
        let connection = &self.etcd.connection;
        let key = connection.key(records::CLUSTER);
        let put = PutRequest::without_lease(key.clone(), self.record(is_settled)?);
        let read = Operation::Range(RangeRequest::of_key(key.clone()));
        let is_missing = Compare::created_at(&key, 0);
        let create = TxnRequest::when(is_missing, Operation::Put(put), Some(read));
        let reply = connection.request(|etcd| etcd.txn(create)).await?;
        if reply.succeeded {
            return Ok(is_settled);
        }
        let entry = (reply.responses.first()).and_then(|it| it.range.as_ref()?.kvs.first());
        let entry = entry.ok_or_else(|| Error::internal("etcd lost a key within a transaction"))?;
        let record: ClusterRecord = records::decode(entry)?;
        if record.warehouse != self.candidate.warehouse {
            return Err(Error::already_exists(format!(
                "this etcd prefix belongs to the warehouse {}, not {}: use another --etcd-prefix, \
                 or delete the key {key} once that cluster has stopped",
                record.warehouse, self.candidate.warehouse
            )));
        }
        Ok(record.is_settled)
    }

    async fn campaign(&self) -> Result<Lease> {
        let connection = &self.etcd.connection;
        let address = self.candidate.address.clone();
        let record = records::encode(&Sealed {
            seal: connection.seal(&address),
            record: CoordinatorRecord { address },
        })?;
        self.claim_prefix(false).await?;
        let lease = Lease::register(&self.etcd, records::COORDINATORS, &record).await?;
        let queued = Instant::now();
        let win = async {
            let mut roster = self.etcd.roster();
            let first = roster.wait_for(|roster| roster.is_led_by(lease.registration()));
            first.await.map(drop).map_err(|_| super::left())?;
            if !connection.persist(|| self.claim_prefix(false)).await? {
                // A leader from before etcd was emptied serves snapshots until its lease ends.
                tracing::info!("etcd is new to this warehouse: waiting for earlier leases to end");
                sleep_until(queued + connection.lease_time()).await;
                let (key, settled) = (connection.key(records::CLUSTER), self.record(true)?);
                let put = PutRequest::without_lease(key, settled);
                connection.request(|etcd| etcd.put(put)).await?;
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            biased;
            () = lease.lost() => return Err(Error::unavailable("the campaign's lease ended")),
            won = win => won?,
        }
        Ok(lease)
    }
}

#[async_trait]
impl Coordination for Election {
    async fn lead(self: Arc<Self>) -> Result<Arc<dyn Leadership>> {
        let connection = &self.etcd.connection;
        let lease = connection.persist(|| self.campaign()).await?;
        tracing::info!("this coordinator is elected");
        let ended = connection.closing.child_token();
        if let Some(history) = self.candidate.history {
            connection.spawn(trim_history(Arc::clone(connection), history, ended.clone()));
        }
        Ok(Arc::new(Elected {
            lease,
            roster: self.etcd.roster(),
            locks: CommitLocks::new(Arc::clone(connection)),
            _end_when_dropped: ended.drop_guard(),
        }))
    }

    fn membership(&self) -> Arc<Membership> {
        Arc::clone(&self.etcd.roster.borrow().membership)
    }
}

struct Elected {
    lease: Lease,
    roster: watch::Receiver<Arc<Roster>>,
    locks: Arc<CommitLocks>,
    _end_when_dropped: DropGuard,
}

impl Elected {
    /// Waits until this node has reached no worker for a while, and a standby has. `None` if it
    /// leaves the cluster first.
    async fn cut_off_from_workers(&self) -> Option<()> {
        let (mut roster, own) = (self.roster.clone(), self.lease.registration());
        loop {
            roster.wait_for(|it| it.should_give_way(own)).await.ok()?;
            let mended = roster.wait_for(|it| !it.should_give_way(own));
            match timeout(TIME_BEFORE_GIVING_WAY, mended).await {
                Ok(mended) => drop(mended.ok()?),
                Err(_) => return Some(()),
            }
        }
    }
}

#[async_trait]
impl Leadership for Elected {
    fn holds(&self) -> bool {
        self.lease.holds()
    }

    async fn lost(&self) {
        tokio::select! {
            () = self.lease.lost() => {}
            Some(()) = self.cut_off_from_workers() => {
                tracing::warn!("this coordinator reaches no worker, and gives way to a standby");
            }
        }
    }

    async fn lock_commits(&self, table: Uuid) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.locks.take(&self.lease, table).await?))
    }
}

/// Each commit lock adds a revision, and etcd keeps them all until somebody compacts it.
async fn trim_history(
    connection: Arc<Connection>,
    history: Duration,
    ended: CancellationToken,
) -> Result<()> {
    let trim = async || {
        let any = RangeRequest::of_key(connection.key(records::CLUSTER));
        let revision = revision(connection.request(|etcd| etcd.range(any)).await?.header);
        sleep(history).await;
        let compact = connection.request(|etcd| async move {
            match etcd.compact(revision).await {
                // It is compacted that far already.
                Err(status) if status.code() == tonic::Code::OutOfRange => Ok(()),
                outcome => outcome.map(drop),
            }
        });
        compact.await
    };
    while let Some(outcome) = ended.run_until_cancelled(trim()).await {
        if let Err(cause) = outcome {
            tracing::warn!("cannot compact etcd's history: {cause}");
            ended.run_until_cancelled(sleep(history)).await;
        }
    }
    Ok(())
}
