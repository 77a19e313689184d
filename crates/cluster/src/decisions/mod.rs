//! The decision log: a gapless sequence of records, each created only if it is absent.
//!
//! A change is final once its record exists, and is published to the tables afterwards. A new
//! leader first takes the next number with a takeover record, whose number is its epoch. That
//! record is never deleted, so the former leader's next record collides with it, however long
//! that leader was paused.
//!
//! ```text
//! decisions/<n>     a takeover, or some changes
//! checkpoints/<n>   the state after record n, and the changes not yet published by then
//! ```
//!
//! Each record also names the earlier changes that are still unpublished, so that a successor
//! repeats only those. A checkpoint lets the records of changes up to its number go. A leader that
//! stops in good order ends with one, which has its [`Handover`].
//!
//! On full storage a leader puts its takeover record off. Until it has [fenced](DecisionLog::fence)
//! the log it decides nothing, and must [confirm](DecisionLog::confirm) that nobody else has.

mod files;
mod takeover;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use grebe_base::{Error, Result};
use grebe_storage::Store;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

pub use self::takeover::Takeover;

/// Whether nobody has ever taken this log over.
pub async fn is_undecided(store: &dyn Store) -> Result<bool> {
    Ok(files::numbers(store, files::RECORDS).await?.is_empty())
}

/// What the changes in the log add up to.
pub trait DecidedState:
    Default + Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
    type Change: Serialize + DeserializeOwned + Send + Sync + 'static;

    fn apply(&mut self, change: &Self::Change);
}

/// The number of a change's record, and its index there.
type Position = (u64, usize);

type Outstanding<C> = Arc<Mutex<BTreeMap<Position, Arc<C>>>>;

/// A decided change. Each later leader is given it again, until it is marked as published and a
/// record or a checkpoint follows; so publishing must be safe to repeat.
#[must_use]
pub struct Unpublished<C> {
    pub change: Arc<C>,
    position: Position,
    outstanding: Outstanding<C>,
}

impl<C> Unpublished<C> {
    pub fn mark_published(&self) {
        self.outstanding.lock().remove(&self.position);
    }
}

/// A leader's word that it has stopped, and that all the work which it began has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    /// Until this Unix time in milliseconds, a put whose outcome nobody knows may still land.
    pub late_files_until: i64,
}

struct Proposal<C> {
    changes: Vec<Arc<C>>,
    reply: oneshot::Sender<Result<Vec<Unpublished<C>>>>,
}

enum Request<C> {
    Decide(Proposal<C>),
    Fence(oneshot::Sender<Result<()>>),
    Confirm(oneshot::Sender<Result<()>>),
    Checkpoint(oneshot::Sender<Result<()>>),
    Stop(Option<Handover>),
}

/// What the writer lets its log know.
#[derive(Default)]
struct Status {
    is_fenced: AtomicBool,
    /// What made the writer stop, unless it was asked to.
    failure: OnceLock<Error>,
}

pub struct DecisionLog<S: DecidedState> {
    epoch: u64,
    requests: mpsc::Sender<Request<S::Change>>,
    status: Arc<Status>,
    state: Arc<RwLock<S>>,
}

impl<S: DecidedState> DecisionLog<S> {
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// What is decided so far.
    pub fn state(&self) -> RwLockReadGuard<'_, S> {
        self.state.read()
    }

    /// Decides all of `changes` or none. Calls that wait at the same time share a record.
    ///
    /// After an error of kind `Unknown` the record may exist, and only a takeover can tell.
    pub async fn decide(&self, changes: Vec<S::Change>) -> Result<Vec<Unpublished<S::Change>>> {
        self.propose(changes).await?.await
    }

    /// As [`Self::decide`], in two steps. After the first, the changes have their place in line.
    pub async fn propose(
        &self,
        changes: Vec<S::Change>,
    ) -> Result<impl Future<Output = Result<Vec<Unpublished<S::Change>>>>> {
        let changes = changes.into_iter().map(Arc::new).collect();
        self.send(|reply| Request::Decide(Proposal { changes, reply }))
            .await
    }

    /// Whether its takeover record is stored. Until then another leader may take the same epoch.
    pub fn is_fenced(&self) -> bool {
        self.status.is_fenced.load(Ordering::Acquire)
    }

    /// Stores the takeover record, if that was put off.
    pub async fn fence(&self) -> Result<()> {
        self.send(Request::Fence).await?.await
    }

    /// Checks, by reading alone, that no other leader has added to the log. If one has, it closes.
    pub async fn confirm(&self) -> Result<()> {
        self.send(Request::Confirm).await?.await
    }

    /// Returns once a checkpoint has taken the place of every earlier record of changes.
    pub async fn checkpoint(&self) -> Result<()> {
        self.send(Request::Checkpoint).await?.await
    }

    async fn send<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<Result<T>>) -> Request<S::Change>,
    ) -> Result<impl Future<Output = Result<T>>> {
        let (reply, outcome) = oneshot::channel();
        (self.requests.send(request(reply)).await).map_err(|_| self.refusal())?;
        // The writer answers each proposal that it tried to store.
        Ok(async { outcome.await.map_err(|_| self.refusal())? })
    }

    fn refusal(&self) -> Error {
        match self.failure() {
            None => Error::unavailable("this coordinator no longer leads"),
            Some(cause) => Error::unavailable(format!(
                "this coordinator no longer leads, and nothing was changed; \
                 an earlier change failed with: {cause}"
            )),
        }
    }

    /// What closed the log, unless that was asked for.
    pub fn failure(&self) -> Option<&Error> {
        self.status.failure.get()
    }

    /// Whether this leader can decide nothing more.
    pub fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    pub async fn closed(&self) {
        self.requests.closed().await;
    }

    pub async fn close(&self, handover: Option<Handover>) {
        if self.requests.send(Request::Stop(handover)).await.is_ok() {
            self.closed().await;
        }
    }
}
