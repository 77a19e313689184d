//! What becomes of a put that is held up between its writer's last check and its effect.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_storage::{NameFilter, Store};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Less than the grace, even by a clock that jumps as far as any can.
const SIGNATURE_LIFE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Medium {
    /// A put renames a draft, which another node may have removed.
    Disk,
    /// A request is refused some time after it was signed, as by S3.
    Signed,
    /// A request is good for ever, as with a long-lived access token.
    Unsigned,
}

type Put = (String, Instant);

pub struct Puts {
    pub medium: Mutex<Medium>,
    /// Each put's path and start, by its number, until it lands or is cancelled.
    under_way: Mutex<(u64, BTreeMap<u64, Put>)>,
    /// The first file that was put twice with different contents, though its name holds a time.
    pub replaced: Mutex<Option<String>>,
}

impl Puts {
    pub fn new(medium: Medium) -> Self {
        Self {
            medium: Mutex::new(medium),
            under_way: Mutex::default(),
            replaced: Mutex::default(),
        }
    }

    pub fn begin(&self, path: String) -> u64 {
        let (count, under_way) = &mut *self.under_way.lock();
        *count += 1;
        under_way.insert(*count, (path, Instant::now()));
        *count
    }

    pub fn cancel(&self, folder: &str, is_stale: &NameFilter<'_>) {
        let is_stale =
            |path: &str| path.starts_with(folder) && is_stale(path.rsplit('/').next().unwrap());
        if *self.medium.lock() == Medium::Disk {
            (self.under_way.lock().1).retain(|_, (path, _)| !is_stale(path));
        }
    }

    pub async fn land(&self, number: u64, objects: &dyn Store, content: Bytes) -> Result<()> {
        let put = self.under_way.lock().1.remove(&number);
        let (path, began) = put.ok_or_else(|| Error::unavailable("the draft is gone"))?;
        if *self.medium.lock() == Medium::Signed && began.elapsed() > SIGNATURE_LIFE {
            return Err(Error::unavailable("the signature is too old"));
        }
        if is_named_by_requested_time(&path)
            && objects.get(&path).await.is_ok_and(|old| old != content)
        {
            self.replaced.lock().get_or_insert(path.clone());
        }
        objects.put(&path, content).await
    }
}

/// Plans that are decided first have no mark of their leader, but a random part in their encoding.
fn is_named_by_requested_time(path: &str) -> bool {
    let is_side_file = path.contains("/.aux/") && !path.contains("/savepoints/");
    is_side_file || path.contains(".log.") || path.ends_with("commit.requested")
}
