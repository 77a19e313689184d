//! The log's files.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use grebe_base::{Error, ErrorKind, Result};
use grebe_storage::Store;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Handover, Position};

pub(super) const RECORDS: &str = "decisions";
pub(super) const CHECKPOINTS: &str = "checkpoints";

const PUT_ATTEMPTS: u32 = 4;

/// A failure that took longer has been through the retries of object storage already.
const RETRY_TIME: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record<C> {
    /// The id tells two candidates' records apart.
    Takeover { id: Uuid },
    Changes {
        epoch: u64,
        changes: Vec<Arc<C>>,
        /// The earlier changes that were not yet published. Format 1 does not say.
        #[serde(default)]
        unpublished: Option<Vec<Position>>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint<S, C> {
    pub state: S,
    pub unpublished: Vec<Arc<C>>,
    /// Of each of those. Format 1 has none.
    #[serde(default)]
    pub positions: Option<Vec<Position>>,
    #[serde(default)]
    pub handover: Option<Handover>,
    /// The records that this checkpoint replaces, so that a crash cannot leave them for ever.
    pub obsolete: Vec<u64>,
}

pub(super) fn path(folder: &str, number: u64) -> String {
    format!("{folder}/{number:020}")
}

/// Ascending.
pub(super) async fn numbers(store: &dyn Store, folder: &str) -> Result<Vec<u64>> {
    let files = store.list(folder).await?;
    let number = |path: &str| path.rsplit('/').next()?.parse().ok();
    Ok(files.iter().filter_map(|it| number(&it.path)).collect())
}

pub(super) async fn latest_checkpoint(store: &dyn Store) -> Result<Option<u64>> {
    Ok(numbers(store, CHECKPOINTS).await?.pop())
}

/// As [`create`], for a takeover record.
pub(super) async fn create_takeover(store: &dyn Store, epoch: u64, id: Uuid) -> Result<bool> {
    let record = crate::versioned(&Record::<()>::Takeover { id })?;
    // The number may be free only because a checkpoint has replaced its record.
    Ok(create(store, epoch, record).await? && latest_checkpoint(store).await? < Some(epoch))
}

/// Whether anything has followed the record `number`. A checkpoint is stored before the records
/// that it replaces are deleted, so it is looked for second.
pub(super) async fn goes_beyond(store: &dyn Store, number: u64) -> Result<bool> {
    Ok(numbers(store, RECORDS).await?.pop() > Some(number)
        || latest_checkpoint(store).await? > Some(number))
}

/// Creates a record. `false` means that a rival's is there, and an `Unknown` error that ours
/// may be there or may yet arrive.
pub(super) async fn create(store: &dyn Store, number: u64, record: Bytes) -> Result<bool> {
    let path = path(RECORDS, number);
    let (mut attempt, started) = (0, tokio::time::Instant::now());
    loop {
        let outcome = match store.put_if_absent(&path, record.clone()).await {
            // An attempt whose reply was lost may have put it there.
            Ok(false) => store.get(&path).await.map(|found| found == record),
            other => other,
        };
        let cause = match outcome {
            Ok(ours) => return Ok(ours),
            Err(cause) => cause,
        };
        // Full storage refuses for certain, and must not stop the queries too.
        let refused = attempt == 0 && cause.kind() == ErrorKind::ResourceExhausted;
        if refused && store.size(&path).await == Ok(None) {
            return Err(cause);
        }
        attempt += 1;
        if attempt == PUT_ATTEMPTS || started.elapsed() > RETRY_TIME {
            let message = format!("the change may or may not have been committed: {cause}");
            return Err(Error::unknown(message));
        }
        tokio::time::sleep(Duration::from_millis(10 << attempt)).await;
    }
}
