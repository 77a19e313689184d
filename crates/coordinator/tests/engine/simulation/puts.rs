//! What becomes of a put that is held up between its writer's last check and its effect.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_hudi::{CommitMetadata, InstantTime, file_path};
use grebe_storage::{NameFilter, Store};
use parking_lot::Mutex;
use tokio::time;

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

type Put = (String, time::Instant);

pub struct Puts {
    pub medium: Mutex<Medium>,
    /// Each put's path and start, by its number, until it lands or is cancelled.
    under_way: Mutex<(u64, BTreeMap<u64, Put>)>,
    /// For each table's timeline, the completion times of the commits that have landed.
    completions: Mutex<BTreeMap<String, BTreeSet<InstantTime>>>,
    /// The first put that should never have landed.
    pub broken: Mutex<Option<String>>,
}

impl Puts {
    pub fn new(medium: Medium) -> Self {
        Self {
            medium: Mutex::new(medium),
            under_way: Mutex::default(),
            completions: Mutex::default(),
            broken: Mutex::default(),
        }
    }

    pub fn begin(&self, path: String) -> u64 {
        let (count, under_way) = &mut *self.under_way.lock();
        *count += 1;
        under_way.insert(*count, (path, time::Instant::now()));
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
            (self.broken.lock()).get_or_insert(format!("{path} was replaced by another file"));
        }
        if let Err(why) = self.check_commit(&path, &content, objects).await {
            self.broken.lock().get_or_insert(why);
        }
        objects.put(&path, content).await
    }

    /// A completed file first lands after those of all earlier commits, and after its data files.
    async fn check_commit(
        &self,
        path: &str,
        content: &[u8],
        objects: &dyn Store,
    ) -> Result<(), String> {
        let Some((table, name)) = path.split_once("/.hoodie/timeline/") else {
            return Ok(());
        };
        let times = name
            .split_once('.')
            .filter(|(_, action)| action.ends_with("commit"));
        let Some(Ok(completed)) = times.and_then(|(it, _)| Some(it.split_once('_')?.1.parse()))
        else {
            return Ok(());
        };
        {
            let mut all = self.completions.lock();
            let landed = all.entry(table.to_owned()).or_default();
            if !landed.insert(completed) {
                return Ok(());
            }
            if landed.last() > Some(&completed) {
                return Err(format!("{path} was overtaken"));
            }
        }
        for stat in CommitMetadata::from_avro(content).unwrap().stats {
            let file = format!("{table}/{}", file_path(&stat.partition, &stat.file_name));
            if objects.size(&file).await != Ok(Some(stat.size)) {
                return Err(format!("{path} landed without {file}"));
            }
        }
        Ok(())
    }
}

/// Plans that are decided first have no mark of their leader, but a random part in their encoding.
fn is_named_by_requested_time(path: &str) -> bool {
    let is_side_file = path.contains("/.aux/") && !path.contains("/savepoints/");
    is_side_file || path.contains(".log.") || path.ends_with("commit.requested")
}
