//! Commit locks, which only the elected coordinator can take.
//!
//! Taking one is a single transaction that checks the election key. It overwrites whatever is
//! there: that can only be left from this leader, so a release that never arrived blocks nothing.
//! The lock is then kept while its table is busy, and later commits do not wait for etcd.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use parking_lot::Mutex;
use uuid::Uuid;

use super::connection::Connection;
use super::messages::{self, Compare, DeleteRangeRequest, Operation, PutRequest, TxnRequest};
use super::{Lease, records};

/// A lock is released once its table has had no commit for between one and two of these.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct CommitLocks {
    connection: Arc<Connection>,
    held: Mutex<HashMap<Uuid, Held>>,
}

struct Held {
    revision: i64,
    /// Shared with the commits under way.
    users: Arc<()>,
    was_used: bool,
}

/// Keeps the lock from being released.
pub(super) type CommitLock = Arc<()>;

impl CommitLocks {
    pub fn new(connection: Arc<Connection>) -> Arc<Self> {
        let held = Mutex::default();
        Arc::new(Self { connection, held })
    }

    fn key(&self, table: Uuid) -> String {
        self.connection.key(&format!("{}{table}", records::LOCKS))
    }

    pub async fn take(self: &Arc<Self>, lease: &Lease, table: Uuid) -> Result<CommitLock> {
        let deposed = || Error::unavailable("this coordinator no longer leads");
        if !lease.holds() {
            return Err(deposed());
        }
        if let Some(held) = self.held.lock().get_mut(&table) {
            held.was_used = true;
            return Ok(Arc::clone(&held.users));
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
        let mut all = self.held.lock();
        let held = all.entry(table).or_insert_with(|| {
            (self.connection).spawn(Arc::clone(self).release_when_idle(table));
            Held {
                revision,
                users: Arc::default(),
                was_used: false,
            }
        });
        held.revision = held.revision.max(revision);
        Ok(Arc::clone(&held.users))
    }

    /// Gives the lock's revision, unless it has been used since the last look.
    fn give_up_if_idle(&self, table: Uuid) -> Option<i64> {
        let mut all = self.held.lock();
        let held = all.get_mut(&table)?;
        if std::mem::take(&mut held.was_used) || Arc::strong_count(&held.users) > 1 {
            return None;
        }
        all.remove(&table).map(|held| held.revision)
    }

    async fn release_when_idle(self: Arc<Self>, table: Uuid) -> Result<()> {
        let revision = loop {
            tokio::time::sleep(LINGER).await;
            if let Some(revision) = self.give_up_if_idle(table) {
                break revision;
            }
        };
        let key = self.key(table);
        let unchanged = Compare::modified_at(&key, revision);
        let delete = Operation::DeleteRange(DeleteRangeRequest { key });
        let release = TxnRequest::when(unchanged, delete, None);
        let reply = self.connection.request(|etcd| etcd.txn(release));
        reply.await.map(drop)
    }
}
