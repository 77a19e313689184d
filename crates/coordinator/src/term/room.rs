//! Full storage: queries go on, writes are refused, and what can make room is let through.
//!
//! A term does not end for lack of room, and can begin without any:
//!
//! - A change that frees room, or that settles an earlier one, may use the [`Reserve`]. Every other
//!   change is refused until the reserve is whole again, or it would take that room first.
//! - A term that cannot store its takeover record, or renew its lease, is not sure to be the only
//!   one. So it checks at each call that the decision log still ends where it knows it to end.
//! - An event that is decided but cannot be published stays in its table's backlog, and queries
//!   see it from memory.
//!
//! [`Reserve`]: grebe_cluster::Reserve

use std::time::Duration;

use grebe_base::{Error, ErrorKind, Result};
use grebe_cluster::Share;
use tokio::time::{Instant, sleep, timeout_at};

use super::Term;

const TICK: Duration = Duration::from_secs(1);

/// How long a write waits for a DROP or a clean that is using the reserve.
const RESERVE_WAIT: Duration = Duration::from_secs(5);

/// Object storage takes some seconds to count deleted files as room.
const REMOTE_ATTEMPTS: u32 = 4;

pub(crate) fn is_full(error: &Error) -> bool {
    error.kind() == ErrorKind::ResourceExhausted
}

/// Adds the remedy to a refusal of storage.
pub(crate) fn refused(cause: Error) -> Error {
    match is_full(&cause) {
        true => cause.context(
            "storage is full, and nothing was changed; DROP TABLE … PURGE or run_clean can make room",
        ),
        false => cause,
    }
}

impl Term {
    /// Comes before any change that only takes room.
    pub async fn check_room(&self) -> Result<()> {
        let deadline = Instant::now() + RESERVE_WAIT;
        let in_use = |_| refused(Error::exhausted("the last room is being used to make more"));
        while self.reserve.is_owed() {
            (timeout_at(deadline, self.reserve.unused()).await).map_err(in_use)?;
            (self.reserve.refill((self.table_bytes)()).await).map_err(refused)?;
        }
        self.fence().await.map_err(refused)
    }

    /// Tries it out, since only a write that is refused shows that storage is full.
    pub async fn is_nearly_full(&self) -> bool {
        let check = async {
            self.check_room()
                .await
                .map(|()| self.reserve.check_spare_room())?
                .await
        };
        check.await.is_err_and(|cause| is_full(&cause))
    }

    /// Runs `step`, and if storage is full runs it again with `share` of the reserve.
    pub async fn making_room<T, F: Future<Output = Result<T>>>(
        &self,
        share: Share,
        step: impl Fn() -> F,
    ) -> Result<T> {
        if self.is_fenced() {
            match step().await {
                Err(cause) if is_full(&cause) => {}
                outcome => return outcome,
            }
        }
        Box::pin(self.with_reserve(share, step)).await
    }

    async fn with_reserve<T, F: Future<Output = Result<T>>>(
        &self,
        share: Share,
        step: impl Fn() -> F,
    ) -> Result<T> {
        let released = self.reserve.release(share).await?;
        let mut attempt = 1;
        let outcome = loop {
            let outcome = async { self.fence().await.map(|()| step())?.await }.await;
            let is_last = self.warehouse.is_local() || attempt == REMOTE_ATTEMPTS;
            if is_last || !outcome.as_ref().is_err_and(is_full) {
                break outcome;
            }
            attempt += 1;
            sleep(TICK).await;
        };
        drop(released);
        // Another program could take the room that is left. A failure leaves the reserve owed.
        let _ = self.reserve.refill((self.table_bytes)()).await;
        outcome
    }

    /// Ends what full storage has put off, and lets the reserve grow with the tables.
    pub async fn keep_room(&self) -> Result<()> {
        self.confirm_lead().await?;
        self.check_room().await?;
        self.reserve.grow((self.table_bytes)()).await
    }
}
