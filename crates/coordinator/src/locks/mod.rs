//! Locks on tables and partitions, with Hive 4's four modes and one for `LOCK TABLE … SHARED`.
//!
//! A statement asks for all its locks at once, and waits behind every earlier request that it
//! conflicts with, granted or not. So no writer starves, and only the explicit locks that a session
//! keeps can deadlock. Two statements conflict even in one session, since a connection may run
//! several at once.

mod queue;
mod table_request;
#[cfg(test)]
mod tests;

use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Error, Result};
use parking_lot::Mutex;
pub(crate) use queue::Component;
use queue::{Queue, Request, Ticket};
use tokio::time::Instant;

use crate::names::TableName;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Who asks for locks, and how long they will wait.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub session: u64,
    pub lock_timeout: Duration,
}

impl Caller {
    pub fn new(session: u64) -> Self {
        Self {
            session,
            lock_timeout: DEFAULT_TIMEOUT,
        }
    }
}

/// From weak to strong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    /// A query.
    SharedRead,
    /// A write that has read nothing.
    SharedWrite,
    /// An explicit lock that holds off writers, but not another like it.
    Shared,
    /// A write that depends on what it read. Queries go on.
    ExclWrite,
    Exclusive,
}

impl LockMode {
    fn conflicts_with(self, other: Self) -> bool {
        use LockMode::*;
        matches!(
            (self.min(other), self.max(other)),
            (_, Exclusive) | (SharedWrite | Shared | ExclWrite, ExclWrite) | (SharedWrite, Shared)
        )
    }
}

impl Display for LockMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SharedRead => "SHARED_READ",
            Self::SharedWrite => "SHARED_WRITE",
            Self::Shared => "SHARED",
            Self::ExclWrite => "EXCL_WRITE",
            Self::Exclusive => "EXCLUSIVE",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockRequest {
    pub table: TableName,
    /// A partition path, which overlaps those below it, or `None` for the whole table.
    pub partition: Option<String>,
    pub mode: LockMode,
}

impl LockRequest {
    pub fn table(table: TableName, mode: LockMode) -> Self {
        Self {
            table,
            partition: None,
            mode,
        }
    }
}

/// Whose locks they are. Those of a session do not hold up its own statements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Held {
    ByStatement,
    BySession,
}

/// One request's locks, released on drop.
#[must_use]
pub struct Locks {
    manager: LockManager,
    ticket: Ticket,
    /// The term in which the statement began to read. Another leader knows nothing of its locks.
    pub(crate) epoch: Option<u64>,
}

impl Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Locks").field(&self.ticket).finish()
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        let now = self.manager.env.unix_millis();
        self.manager.queue.lock().leave(self.ticket, now);
    }
}

#[derive(Clone, Debug)]
pub(crate) struct LockManager {
    queue: Arc<Mutex<Queue>>,
    env: Env,
}

impl LockManager {
    pub fn new(env: Env) -> Self {
        let queue = Arc::default();
        Self { queue, env }
    }

    /// Gets all the locks or none. Dropping the future gives up the place in the queue.
    pub async fn acquire(
        &self,
        caller: &Caller,
        requests: Vec<LockRequest>,
        held: Held,
    ) -> Result<Locks> {
        let (ticket, granted) = self.queue.lock().join(Request {
            session: caller.session,
            held,
            tables: table_request::by_table(requests),
            since: self.env.unix_millis(),
        })?;
        // Made before the wait, so that a time-out or cancellation leaves the queue as well.
        let locks = Locks {
            manager: self.clone(),
            ticket,
            epoch: None,
        };
        let Some(mut granted) = granted else {
            return Ok(locks);
        };
        let asked = Instant::now();
        let in_time = tokio::time::timeout(caller.lock_timeout, &mut granted).await;
        let waited = asked.elapsed().as_secs_f64();
        self.env.metrics().lock_wait_seconds.observe(waited);
        if let Some(blocker) = self.queue.lock().describe_blocker(ticket) {
            return Err(Error::aborted(format!(
                "gave up after {:?} (lock_timeout) waiting for {blocker}",
                caller.lock_timeout
            )));
        }
        // The wait may have ended just after its time ran out.
        match in_time.map_or_else(|_| granted.try_recv().is_ok(), |it| it.is_ok()) {
            true => Ok(locks),
            false => Err(Error::aborted(
                "the statement was cancelled while it waited for a lock",
            )),
        }
    }

    pub fn stop_waiting(&self, session: u64) {
        let now = self.env.unix_millis();
        self.queue.lock().stop_waiting(session, now);
    }

    pub fn components(&self) -> Vec<Component> {
        self.queue.lock().components()
    }
}
