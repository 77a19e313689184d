//! The part of a table's past that can still be read: a baseline, and the commits since.
//!
//! Commits are numbered from 1 in the order of their completion. Cleaning folds the oldest into
//! the baseline, which frees the files that they superseded. A pin holds the baseline back. Before
//! the baseline, only restore points can be read.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{FileSlice, InstantTime};
use serde::{Deserialize, Serialize};

use super::{Commit, Contents};

/// Stored as the table's checkpoint.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub contents: Contents,
    /// The number of the last commit in it.
    pub commits: u64,
    /// The greatest requested and completion times in it; `None` while no history is lost.
    pub horizon: Option<Horizon>,
    /// Files that nothing since the baseline needs, though a savepoint may.
    pub unused: BTreeSet<String>,
    /// Files whose deletion is decided, and perhaps done.
    pub doomed: Vec<String>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restore_points: Vec<RestorePoint>,
    /// The file groups that were replaced up to this requested time have left their partitions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_through: Option<InstantTime>,
}

/// A version of the table from before the baseline. Its contents are on storage only.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestorePoint {
    /// It is the table as of any time from this one on, and before `until`.
    pub since: InstantTime,
    pub until: InstantTime,
    /// Of its side file.
    pub(crate) path: String,
    /// Of the files that nothing later needs.
    pub(crate) bytes: u64,
}

impl RestorePoint {
    /// The table has been replaced, and its files can no longer be read.
    pub(crate) fn is_void(&self) -> bool {
        self.until <= self.since
    }
}

impl Baseline {
    pub fn usable_points(&self) -> impl DoubleEndedIterator<Item = &RestorePoint> {
        self.restore_points.iter().filter(|it| !it.is_void())
    }

    pub fn point_at(&self, time: InstantTime) -> Option<&RestorePoint> {
        self.usable_points()
            .find(|it| (it.since..it.until).contains(&time))
    }

    /// Leaves those unused files to the restore point at `path` that its `contents` have. They
    /// become unused again when it expires.
    pub fn leave_to_point(&mut self, path: &str, contents: &Contents) {
        if let Some(point) = self.restore_points.iter_mut().find(|it| it.path == path) {
            let held = contents
                .files()
                .filter(|(path, _)| self.unused.remove(path));
            point.bytes += held.map(|(_, size)| size).sum::<u64>();
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Horizon {
    pub requested: InstantTime,
    pub completed: InstantTime,
}

#[derive(Default)]
pub(crate) struct Past {
    pub baseline: Baseline,
    /// Each with the bytes of the files that it superseded.
    pub commits: VecDeque<(Arc<Commit>, u64)>,
    pub superseded_bytes: u64,
    /// How many readers need the files of the table as it was after each commit.
    pins: BTreeMap<u64, usize>,
    /// Superseded slices that workers may have cached, by the commit that superseded them.
    retired: VecDeque<(u64, Vec<Arc<FileSlice>>)>,
}

/// A copy of the past up to some commit, to be replayed without holding a lock.
pub(crate) struct Replay {
    pub contents: Contents,
    pub commits: Vec<Arc<Commit>>,
}

impl Replay {
    pub fn contents_with(mut self, counts: impl Fn(&Commit) -> bool) -> Result<Contents> {
        for commit in self.commits.iter().filter(|commit| counts(commit)) {
            self.contents.apply(commit)?;
        }
        Ok(self.contents)
    }
}

impl Past {
    pub fn latest(&self) -> u64 {
        self.baseline.commits + self.commits.len() as u64
    }

    pub fn last_completion(&self) -> Option<InstantTime> {
        let last = self.commits.back().map(|(commit, _)| commit.completed);
        last.or(self.baseline.horizon.map(|horizon| horizon.completed))
    }

    pub fn has_completion(&self, time: InstantTime) -> bool {
        let horizon = self.baseline.horizon.map(|horizon| horizon.completed);
        horizon == Some(time) || self.commits.iter().any(|(it, _)| it.completed == time)
    }

    /// Those that follow the pinned commit `number`.
    pub fn commits_after(&self, number: u64) -> impl Iterator<Item = &Arc<Commit>> {
        let count = number.saturating_sub(self.baseline.commits) as usize;
        let later = self.commits.range(count.min(self.commits.len())..);
        later.map(|(commit, _)| commit)
    }

    pub fn push(&mut self, commit: Commit, superseded_bytes: u64) {
        self.superseded_bytes += superseded_bytes;
        self.commits.push_back((Arc::new(commit), superseded_bytes));
    }

    pub fn restart_from(&mut self, baseline: Baseline) {
        self.baseline = baseline;
        self.commits.clear();
        self.superseded_bytes = 0;
    }

    /// Makes the baseline an empty table at `time`, and every earlier file unused.
    pub fn restart_empty(&mut self, time: InstantTime) -> Result<()> {
        self.fold(self.commits.len())?;
        let baseline = &mut self.baseline;
        let contents = std::mem::take(&mut baseline.contents);
        baseline.unused.extend(contents.paths());
        baseline
            .restore_points
            .iter_mut()
            .for_each(|it| it.until = it.since);
        baseline.horizon = Some(Horizon {
            requested: time,
            completed: time,
        });
        Ok(())
    }

    pub fn pin(&mut self, commit: u64) {
        *self.pins.entry(commit).or_default() += 1;
    }

    pub fn unpin(&mut self, commit: u64) {
        if let Some(readers) = self.pins.get_mut(&commit) {
            *readers -= 1;
            if *readers == 0 {
                self.pins.remove(&commit);
            }
        }
    }

    /// How many of the oldest commits no reader needs undone.
    pub fn unpinned(&self) -> usize {
        let oldest = self.pins.keys().next().map_or(self.latest(), |it| *it);
        oldest.saturating_sub(self.baseline.commits) as usize
    }

    /// Notes slices that the latest commit superseded.
    pub fn retire(&mut self, slices: Vec<Arc<FileSlice>>) {
        if !slices.is_empty() {
            self.retired.push_back((self.latest(), slices));
        }
    }

    /// Those that no reader under way can bring back into a cache.
    pub fn take_retired(&mut self) -> Vec<Arc<FileSlice>> {
        let oldest_read = self.baseline.commits + self.unpinned() as u64;
        let count = self
            .retired
            .partition_point(|(commit, _)| *commit <= oldest_read);
        self.retired
            .drain(..count)
            .flat_map(|(_, slices)| slices)
            .collect()
    }

    /// Moves the oldest `count` commits into the baseline.
    pub fn fold(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let Some((commit, bytes)) = self.commits.front().cloned() else {
                break;
            };
            let baseline = &mut self.baseline;
            let superseded = baseline.contents.apply(&commit)?;
            baseline.unused.extend(superseded.paths());
            baseline.commits += 1;
            let earlier = baseline.horizon.map_or(commit.requested, |it| it.requested);
            baseline.horizon = Some(Horizon {
                requested: commit.requested.max(earlier),
                completed: commit.completed,
            });
            self.superseded_bytes -= bytes;
            self.commits.pop_front();
        }
        Ok(())
    }

    pub fn replay_through(&self, last: u64) -> Replay {
        let count = last.saturating_sub(self.baseline.commits) as usize;
        Replay {
            contents: self.baseline.contents.clone(),
            commits: (self
                .commits
                .iter()
                .take(count)
                .map(|(commit, _)| Arc::clone(commit)))
            .collect(),
        }
    }

    /// The number of the last commit before the first that does not count.
    pub fn last_in_a_row(&self, counts: impl Fn(&Commit) -> bool) -> u64 {
        let in_a_row = self.commits.iter().take_while(|(commit, _)| counts(commit));
        self.baseline.commits + in_a_row.count() as u64
    }

    /// For a time that is compared with requested times.
    pub fn check_as_of(&self, time: InstantTime) -> Result<()> {
        let (horizon, points) = (self.baseline.horizon.map(|it| it.requested), || {
            self.baseline.usable_points()
        });
        let later = points()
            .map(|it| it.since)
            .find(|it| *it > time)
            .or(horizon);
        match points().rfind(|it| it.since <= time).zip(later) {
            Some((earlier, later)) if Some(time) < horizon => Err(Error::invalid(format!(
                "{time} lies in history that was thinned to restore points; the nearest usable times are {} and {later}",
                earlier.since
            ))),
            _ => check_reach(Some(time), later.filter(|_| Some(time) < horizon)),
        }
    }

    /// For an end of a range of completion times; `None` is the very beginning.
    pub fn check_range(&self, time: Option<InstantTime>) -> Result<()> {
        let starts_anew = (self.commits.front()).is_some_and(|(first, _)| first.replaces_table);
        if time.is_none() && starts_anew {
            return Ok(());
        }
        // The first commit is empty, so nothing is lost with it alone.
        let horizon = self.baseline.horizon.filter(|_| self.baseline.commits > 1);
        check_reach(time, horizon.map(|it| it.completed))
    }
}

fn check_reach(time: Option<InstantTime>, oldest: Option<InstantTime>) -> Result<()> {
    match oldest {
        Some(oldest) if time < Some(oldest) => Err(Error::invalid(format!(
            "{} reaches into history that was cleaned, replaced or restored away; the oldest usable time is {oldest}",
            time.map_or("'earliest'".to_owned(), |time| time.to_string())
        ))),
        _ => Ok(()),
    }
}
