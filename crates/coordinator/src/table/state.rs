//! A table's timeline and files in memory: a plain function of its commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use grebe_hudi::{
    Action, CommitMetadata, CompactionPlan, FileSlice, FileView, Instant, InstantTime, Operation,
    State,
};
use grebe_worker::TombstoneFile;
use serde::{Deserialize, Serialize};

/// A completed instant.
pub(crate) struct Completed {
    pub instant: Instant,
    pub completed: InstantTime,
    /// `None` for an action that changes no rows, such as a rollback.
    pub commit: Option<CommitMetadata>,
}

/// Stored in a commit's extra metadata, so that tombstones come and go with their commit.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TombstoneChanges {
    /// Lanes whose earlier tombstones are void.
    pub cleared: Vec<String>,
    pub added: Vec<TombstoneFile>,
}

impl TombstoneChanges {
    const KEY: &str = "grebe.tombstones";

    pub fn add_to(&self, commit: &mut CommitMetadata) -> Result<()> {
        if *self != Self::default() {
            let json = serde_json::to_string(self).map_err(Error::internal)?;
            commit.extra.insert(Self::KEY.to_owned(), json);
        }
        Ok(())
    }

    fn of(commit: &CommitMetadata) -> Result<Self> {
        let json = commit.extra.get(Self::KEY);
        let changes = json.map(|json| serde_json::from_str(json)).transpose();
        Ok((changes.map_err(|it| Error::data_loss(it).context(Self::KEY))?).unwrap_or_default())
    }
}

#[derive(Default)]
pub(crate) struct TableState {
    pub view: FileView,
    /// In the order of completion.
    pub history: Vec<Arc<Completed>>,
    pub pending: BTreeMap<InstantTime, Instant>,
    pub compactions: BTreeMap<InstantTime, Arc<CompactionPlan>>,
    /// By lane, oldest first, each with its commit's time.
    tombstones: BTreeMap<String, Vec<(InstantTime, TombstoneFile)>>,
    /// Partitions that exist or are being written. Kept only where they could nest.
    pub folders: BTreeSet<String>,
    /// A commit may be decided that this state lacks.
    pub is_behind: bool,
    latest_time: Option<InstantTime>,
}

/// A compaction may complete after an overwrite has replaced one of its groups, which stays gone.
pub(crate) fn apply_commit(view: &mut FileView, commit: &CommitMetadata) -> Result<()> {
    if commit.operation != Operation::Compact {
        return view.apply(commit);
    }
    let mut current = commit.clone();
    (current.stats).retain(|stat| view.slice(&stat.partition, &stat.file_id).is_some());
    view.apply(&current)
}

impl TableState {
    /// Later than every time on the timeline, wherever the clock has gone.
    pub fn next_time(&mut self, now_millis: i64) -> Result<InstantTime> {
        let least = self.latest_time.map_or(0, |time| time.unix_millis() + 1);
        let time = InstantTime::from_unix_millis(now_millis.max(least))?;
        self.latest_time = Some(time);
        Ok(time)
    }

    pub fn note_time(&mut self, time: InstantTime) {
        self.latest_time = self.latest_time.max(Some(time));
    }

    /// Gives the slices whose files are no longer current.
    pub fn complete(
        &mut self,
        mut instant: Instant,
        commit: Option<&CommitMetadata>,
    ) -> Result<Vec<Arc<FileSlice>>> {
        let State::Completed(completed) = instant.state else {
            return Err(Error::internal(format!(
                "{} is not completed",
                instant.path()
            )));
        };
        if instant.action == Action::Compaction {
            instant.action = Action::Commit;
        }
        let mut superseded = Vec::new();
        if let Some(commit) = commit {
            let tombstones = TombstoneChanges::of(commit)?;
            superseded = self.superseded_by(instant.requested, commit);
            apply_commit(&mut self.view, commit)?;
            for lane in &tombstones.cleared {
                self.tombstones.remove(lane);
            }
            for file in tombstones.added {
                let lane = self.tombstones.entry(file.lane.clone()).or_default();
                lane.push((instant.requested, file));
            }
        }
        self.note_time(completed);
        self.pending.remove(&instant.requested);
        self.compactions.remove(&instant.requested);
        self.history.push(Arc::new(Completed {
            instant,
            completed,
            commit: commit.map(|commit| CommitMetadata {
                // The schema would be most of the history's size.
                extra: BTreeMap::new(),
                ..commit.clone()
            }),
        }));
        Ok(superseded)
    }

    fn superseded_by(&self, time: InstantTime, commit: &CommitMetadata) -> Vec<Arc<FileSlice>> {
        let rebased = commit
            .stats
            .iter()
            .filter(|it| it.file_name.ends_with(".parquet"));
        let rebased = rebased.map(|stat| (&stat.partition, &stat.file_id));
        let replaced = commit.replaced.iter();
        let replaced =
            replaced.flat_map(|(partition, ids)| ids.iter().map(move |id| (partition, id)));
        let older_files = |slice: &Arc<FileSlice>| {
            let mut slice = FileSlice::clone(slice);
            slice.logs.retain(|log| log.instant < time);
            Arc::new(slice)
        };
        let slices = rebased.chain(replaced);
        let slices = slices.filter_map(|(partition, id)| self.view.slice(partition, id));
        slices.map(older_files).collect()
    }

    /// The partition and id of each file group in a pending compaction.
    pub fn compacting_groups(&self) -> BTreeSet<(&str, &str)> {
        let operations = self.compactions.values().flat_map(|plan| &plan.operations);
        operations
            .map(|it| (&*it.partition, &*it.file_id))
            .collect()
    }

    pub fn tombstone_lanes(&self) -> impl Iterator<Item = &str> {
        self.tombstones.keys().map(String::as_str)
    }

    /// Those that still hold off older rows at `now`.
    pub fn tombstones_of(
        &self,
        lane: &str,
        now: InstantTime,
        retention: Duration,
    ) -> Vec<TombstoneFile> {
        let age = |time: &InstantTime| (now.unix_millis() - time.unix_millis()).max(0) as u128;
        let files = self.tombstones.get(lane).into_iter().flatten();
        let unexpired = files.filter(|(time, _)| age(time) < retention.as_millis());
        unexpired.map(|(_, file)| file.clone()).collect()
    }
}
