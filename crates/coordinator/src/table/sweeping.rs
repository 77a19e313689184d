//! Sweeping: deleting the files that a paused node wrote too late for their instant.
//!
//! Grebe never reads them. But Hudi's readers list folders, and take such a file for committed
//! once the active timeline no longer reaches back to its time.

use std::collections::BTreeSet;

use grebe_base::Result;
use grebe_hudi::{DataFileName, InstantTime, PROPERTIES_PATH, list_timeline};
use grebe_tasks::{key_file_instant, tombstone_instant};

use super::{Table, data_file_instant};
use crate::state::TableState;

/// Tells the data files that no commit accounts for.
struct Strays {
    /// An attached table's files from before Grebe took it over are not Grebe's to judge.
    after: Option<InstantTime>,
    before: InstantTime,
    known_files: BTreeSet<String>,
    known_instants: BTreeSet<InstantTime>,
}

impl Strays {
    fn before(time: InstantTime, state: &TableState) -> Self {
        let baseline = &state.past.baseline;
        let files = (baseline.contents.paths())
            .chain(baseline.unused.iter().cloned())
            .chain(baseline.doomed.iter().cloned());
        let commits = state.past.commits.iter().map(|(it, _)| it.requested);
        Self {
            after: state.ledger.taken_over,
            before: time,
            known_files: files.collect(),
            known_instants: commits.chain(state.pending.keys().copied()).collect(),
        }
    }

    fn include(&self, path: &str, instant: InstantTime) -> bool {
        (self.after < Some(instant) && instant < self.before)
            && !self.known_instants.contains(&instant)
            && !self.known_files.contains(path)
    }
}

impl Table {
    /// Deletes the files of the `rolled_back` instants, and the strays of any instant `before` that
    /// time. Gives their number. The caller has the cleaning turn.
    pub async fn sweep(
        &self,
        rolled_back: &[InstantTime],
        before: Option<InstantTime>,
    ) -> Result<usize> {
        if rolled_back.is_empty() && before.is_none() {
            return Ok(0);
        }
        let strays = before.map(|time| Strays::before(time, &self.state.lock()));
        let is_over = |time| rolled_back.contains(&time) || before.is_some_and(|it| time < it);
        // This comes first, so that no file can land behind the listing.
        let is_stale = |name: &str| DataFileName::parse(name).is_some_and(|it| is_over(it.instant));
        self.store.cancel_puts(&is_stale).await?;

        let mut files = self.all_files().await?;
        files.retain(|path| {
            let is_stray = |(strays, instant): (&Strays, _)| strays.include(path, instant);
            is_written_at(path, rolled_back)
                || (strays.as_ref().zip(data_file_instant(path))).is_some_and(is_stray)
        });
        let mut files = BTreeSet::from_iter(files);
        let points = self.state.lock().past.baseline.restore_points.clone();
        for point in points {
            if !files.is_empty()
                && let Some(contents) = self.read_restore_point(&point.path).await?
            {
                contents.spare_in(&mut files);
            }
        }
        let files = Vec::from_iter(files);
        self.store.delete(&files).await?;
        Ok(files.len())
    }

    /// Every file that the instant at `time` wrote. Only a listing is sure to find them all.
    pub async fn files_written_at(&self, time: InstantTime) -> Result<Vec<String>> {
        let mut files = self.all_files().await?;
        files.retain(|path| is_written_at(path, &[time]));
        Ok(files)
    }

    /// Deletes the files of the dropped table whose folder this is, unless that has been done.
    pub(crate) async fn clear_predecessor(&self, since: InstantTime) -> Result<()> {
        let timeline = list_timeline(&*self.store).await?;
        if timeline.iter().any(|it| it.requested >= since) {
            return Ok(());
        }
        // Other engines must find no table here, and not a part of one.
        self.store.delete(&[PROPERTIES_PATH.to_owned()]).await?;
        let mut files = self.all_files().await?;
        files.retain(|path| !is_written_since(path, since));
        self.store.delete(&files).await
    }

    async fn all_files(&self) -> Result<Vec<String>> {
        let files = self.store.list("").await?;
        Ok(files.into_iter().map(|file| file.path).collect())
    }
}

/// The instant that wrote a data file, or the one that a side file belongs to.
pub(crate) fn instant_of(path: &str) -> Option<InstantTime> {
    (data_file_instant(path).or_else(|| tombstone_instant(path))).or_else(|| key_file_instant(path))
}

fn is_written_at(path: &str, times: &[InstantTime]) -> bool {
    instant_of(path).is_some_and(|time| times.contains(&time))
}

pub(crate) fn is_written_since(path: &str, time: InstantTime) -> bool {
    instant_of(path) >= Some(time)
}
