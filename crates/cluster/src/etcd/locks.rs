//! Commit locks, which only the elected coordinator can take.
//!
//! Taking one is a single transaction that checks the election key. It overwrites whatever is
//! there: that can only be left from this leader, which commits to a table one at a time. So a
//! release that never arrived blocks nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use parking_lot::Mutex;
use uuid::Uuid;

use super::connection::Connection;
use super::messages::{self, Compare, DeleteRangeRequest, Operation, PutRequest, TxnRequest};
use super::{Lease, records};

/// A lock stays this long after its commit, so that a busy table's is never deleted.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct CommitLocks {
    connection: Arc<Connection>,
    /// The revision of each lock that is in etcd.
    latest: Mutex<HashMap<Uuid, i64>>,
}

pub(super) struct CommitLock {
    all: Arc<CommitLocks>,
    table: Uuid,
    revision: i64,
}

impl CommitLocks {
    pub fn new(connection: Arc<Connection>) -> Arc<Self> {
        let latest = Mutex::default();
        Arc::new(Self { connection, latest })
    }

    fn key(&self, table: Uuid) -> String {
        self.connection.key(&format!("{}{table}", records::LOCKS))
    }

    pub async fn take(self: &Arc<Self>, lease: &Lease, table: Uuid) -> Result<CommitLock> {
        let deposed = || Error::unavailable("this coordinator no longer leads");
        if !lease.holds() {
            return Err(deposed());
        }
        let put = Operation::Put(PutRequest {
            key: self.key(table),
            value: Vec::new(),
            lease: lease.registration(),
        });
        let elected = Compare::created_at(&lease.key, lease.revision);
        let take = TxnRequest::when(elected, put, None);
        let reply = tokio::select! {
            reply = self.connection.request(|etcd| etcd.txn(take)) => reply,
            () = lease.lost() => Err(deposed()),
        };
        let reply = reply.map_err(|cause| {
            Error::unavailable(format!("cannot take the table's commit lock: {cause}"))
        })?;
        if !reply.succeeded {
            lease.end();
            return Err(deposed());
        }
        let revision = messages::revision(reply.header);
        self.latest.lock().insert(table, revision);
        Ok(CommitLock {
            all: Arc::clone(self),
            table,
            revision,
        })
    }

    async fn release(self: Arc<Self>, table: Uuid, revision: i64) -> Result<()> {
        tokio::time::sleep(LINGER).await;
        {
            let mut latest = self.latest.lock();
            if latest.get(&table) != Some(&revision) {
                return Ok(());
            }
            latest.remove(&table);
        }
        let key = self.key(table);
        let unchanged = Compare::modified_at(&key, revision);
        let delete = Operation::DeleteRange(DeleteRangeRequest { key });
        let release = TxnRequest::when(unchanged, delete, None);
        let reply = self.connection.request(|etcd| etcd.txn(release));
        reply.await.map(drop)
    }
}

impl Drop for CommitLock {
    fn drop(&mut self) {
        let release = Arc::clone(&self.all).release(self.table, self.revision);
        self.all.connection.spawn(release);
    }
}
