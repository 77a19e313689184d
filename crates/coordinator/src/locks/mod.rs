//! Statement locks on tables and partitions, with Hive 4's four modes.
//!
//! A statement asks for all its locks at once, and waits behind every earlier request that it
//! conflicts with, granted or not. So no writer starves, and statements that ask once cannot
//! deadlock. Two statements conflict even in one session, since a connection may run several at
//! once.

mod claim;
mod queue;
#[cfg(test)]
mod tests;

use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use parking_lot::Mutex;

use crate::TableName;
use queue::{Queue, Ticket};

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

/// From weak to strong: a mode conflicts with all that a weaker one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    /// A query.
    SharedRead,
    /// A write that has read nothing.
    SharedWrite,
    /// A write that depends on what it read. Queries go on.
    ExclWrite,
    Exclusive,
}

impl LockMode {
    fn conflicts_with(self, other: Self) -> bool {
        matches!(
            (self.min(other), self.max(other)),
            (_, Self::Exclusive) | (Self::SharedWrite | Self::ExclWrite, Self::ExclWrite)
        )
    }
}

impl Display for LockMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SharedRead => "SHARED_READ",
            Self::SharedWrite => "SHARED_WRITE",
            Self::ExclWrite => "EXCL_WRITE",
            Self::Exclusive => "EXCLUSIVE",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockRequest {
    pub table: TableName,
    /// A partition path, or `None` for the table, which overlaps all its partitions.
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

/// One statement's locks, released on drop.
#[must_use]
pub struct Locks {
    queue: Arc<Mutex<Queue>>,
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
        self.queue.lock().leave(self.ticket);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LockManager {
    queue: Arc<Mutex<Queue>>,
}

impl LockManager {
    /// Gets all the locks or none. Dropping the future gives up the place in the queue.
    pub(crate) async fn acquire(
        &self,
        caller: &Caller,
        requests: Vec<LockRequest>,
    ) -> Result<Locks> {
        let claims = claim::by_table(caller.session, requests);
        let (ticket, granted) = self.queue.lock().join(claims)?;
        // Made before the wait, so that a time-out or cancellation leaves the queue as well.
        let locks = Locks {
            queue: self.queue.clone(),
            ticket,
            epoch: None,
        };
        if let Some(granted) = granted
            && tokio::time::timeout(caller.lock_timeout, granted)
                .await
                .is_err()
        {
            let blocker = self.queue.lock().describe_blocker(ticket);
            if let Some(blocker) = blocker {
                return Err(Error::aborted(format!(
                    "gave up after {:?} (lock_timeout) waiting for {blocker}",
                    caller.lock_timeout
                )));
            }
        }
        Ok(locks)
    }
}
