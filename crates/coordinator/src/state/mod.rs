//! One table's timeline and files in memory, as a function of the decisions so far. It does no I/O,
//! and knows of no other table.

mod contents;
mod past;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use grebe_base::{Error, Result};
use grebe_hudi::{
    Action, CommitMetadata, CompactionPlan, Instant, InstantTime, Operation, Savepoint, State,
    WriteStat,
};
use serde::{Deserialize, Serialize};

pub(crate) use self::contents::{Commit, Contents, Superseded, TombstoneChanges};
pub use self::past::RestorePoint;
pub(crate) use self::past::{Baseline, Horizon, Past, Replay};
use crate::catalog::{Event, Ledger};

/// In a commit's extra metadata.
pub(crate) const USERS: &str = "grebe.users";

#[derive(Clone, Debug)]
pub struct TimelineEntry {
    pub instant: Instant,
    /// `None` for what is pending, and for an action that writes no rows.
    pub operation: Option<Operation>,
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
    pub files: u64,
    pub bytes: u64,
    /// With commas between, since writes may share an instant.
    pub users: Option<String>,
}

impl TimelineEntry {
    pub(crate) fn new(mut instant: Instant, commit: Option<&CommitMetadata>) -> Self {
        if instant.completion().is_some() {
            instant.action = instant.action.completes_as();
        }
        let stats = commit.map_or(&[][..], |commit| &commit.stats);
        let sum = |count: fn(&WriteStat) -> u64| stats.iter().map(count).sum();
        Self {
            instant,
            operation: commit.map(|commit| commit.operation.clone()),
            inserts: sum(|stat| stat.inserts),
            updates: sum(|stat| stat.updates),
            deletes: sum(|stat| stat.deletes),
            files: stats.len() as u64,
            bytes: sum(|stat| stat.size),
            users: commit.and_then(|it| it.extra.get(USERS)).cloned(),
        }
    }
}

/// A savepoint with the table as it was then. Stored as a side file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Saved {
    pub savepoint: Savepoint,
    pub contents: Arc<Contents>,
}

/// The commits that an attached table had when it was taken over, as a survey of its files gave them.
/// Stored as a side file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inheritance {
    /// The number of the commit before the first of them.
    pub after: u64,
    pub commits: Vec<(Instant, Arc<CommitMetadata>)>,
}

/// The content of a side file, which an event makes count.
pub(crate) enum SideFile {
    Checkpoint(Baseline),
    Savepoint(Saved),
}

#[derive(Default)]
pub(crate) struct TableState {
    pub current: Contents,
    pub live_bytes: u64,
    pub past: Past,
    pub ledger: Ledger,
    /// The completed instants of the active timeline, savepoints aside.
    pub active: BTreeMap<InstantTime, TimelineEntry>,
    pub pending: BTreeMap<InstantTime, Instant>,
    pub compactions: BTreeMap<InstantTime, Arc<CompactionPlan>>,
    pub savepoints: BTreeMap<InstantTime, Arc<Saved>>,
    /// Versions that a statement may still be reading, though no pin or savepoint keeps them.
    pub lingering: Vec<Weak<Contents>>,
    /// Some of the baseline's unused files may no longer be spared.
    pub may_have_garbage: bool,
    /// The baseline has moved since it was stored.
    pub checkpoint_is_stale: bool,
    /// A digest of the base files whose key files were last put in order. `None` if it has none.
    pub key_files: Option<u64>,
    /// Partitions that exist or are being written. Kept only where they could nest.
    pub folders: BTreeSet<String>,
    /// How many restores and replacements this term has seen. Each voids the snapshots before it.
    pub restores: u64,
    latest_time: Option<InstantTime>,
}

impl TableState {
    /// Later than every time on the timeline, wherever the clock has gone.
    pub fn next_time(&mut self, earliest_millis: i64) -> Result<InstantTime> {
        let least = self.latest_time.map_or(0, |time| time.unix_millis() + 1);
        let time = InstantTime::from_unix_millis(earliest_millis.max(least))?;
        self.latest_time = Some(time);
        Ok(time)
    }

    pub fn latest_time(&self) -> Option<InstantTime> {
        self.latest_time
    }

    pub fn note_time(&mut self, time: InstantTime) {
        self.latest_time = self.latest_time.max(Some(time));
    }

    pub fn set_current(&mut self, contents: Contents) {
        self.live_bytes = contents.view.slices().map(|slice| slice.bytes()).sum();
        self.current = contents;
    }

    pub fn add_commit(
        &mut self,
        instant: &Instant,
        metadata: &CommitMetadata,
    ) -> Result<Superseded> {
        let completed = instant
            .completion()
            .ok_or_else(|| Error::internal("a commit is pending"))?;
        let commit = Commit::new(instant.requested, completed, metadata)?;
        if commit.replaces_table {
            return self.start_anew(commit);
        }
        let superseded = self.current.apply(&commit)?;
        let written: u64 = metadata.stats.iter().map(|stat| stat.size).sum();
        self.live_bytes = (self.live_bytes + written).saturating_sub(superseded.bytes());
        self.past.push(commit, superseded.bytes());
        self.note_time(completed);
        Ok(superseded)
    }

    /// Gives up the history before a commit that replaces the table.
    fn start_anew(&mut self, commit: Commit) -> Result<Superseded> {
        let mut contents = Contents::default();
        contents.apply(&commit)?;
        let superseded = Superseded {
            slices: self.current.view.slices().cloned().collect(),
            ..Superseded::default()
        };
        self.folders = contents.view.partitions().map(str::to_owned).collect();
        self.set_current(contents);
        self.note_time(commit.completed);
        self.past.restart_empty(commit.requested)?;
        self.past.push(commit, 0);
        self.restores += 1;
        (self.may_have_garbage, self.checkpoint_is_stale) = (true, true);
        Ok(superseded)
    }

    pub fn apply(&mut self, event: &Event, side_file: Option<SideFile>) -> Result<()> {
        let (mut superseded, mut commit) = (Superseded::default(), None);
        match event {
            Event::Commit {
                instant,
                metadata,
                emptying,
                ..
            } => {
                let mut emptied = Vec::new();
                if let Some(first) = emptying {
                    let (instant, metadata) = (first.instant, &first.metadata);
                    emptied = self.add_commit(&instant, metadata)?.slices;
                    self.remove_instant(instant.requested);
                    let entry = TimelineEntry::new(instant, Some(metadata));
                    self.active.insert(instant.requested, entry);
                }
                superseded = self.add_commit(instant, metadata)?;
                superseded.slices.append(&mut emptied);
                commit = Some(&**metadata);
                self.remove_instant(instant.requested);
            }
            Event::PlanCompaction { requested, plan } => {
                self.compactions.insert(*requested, Arc::new(plan.clone()));
            }
            Event::RollBack { rollback, .. } => self.remove_instant(rollback.target.requested),
            Event::Archive { archival, .. } => {
                archival
                    .instants
                    .iter()
                    .for_each(|it| self.remove_instant(it.requested));
            }
            Event::Restore { restore, .. } => {
                self.restores += 1;
                restore
                    .undone
                    .iter()
                    .for_each(|it| self.remove_instant(it.requested));
            }
            Event::DeleteSavepoint { commit, .. } => {
                let deleted = self.savepoints.remove(commit);
                self.lingering
                    .extend(deleted.map(|it| Arc::downgrade(&it.contents)));
            }
            Event::Clean { .. } | Event::Savepoint { .. } => {}
        }
        self.past.retire(superseded.slices);
        match (side_file, event) {
            (Some(SideFile::Checkpoint(baseline)), Event::Restore { .. }) => {
                self.set_current(baseline.contents.clone());
                self.past.restart_from(baseline);
                self.may_have_garbage = true;
            }
            (Some(SideFile::Checkpoint(baseline)), _) => {
                (self.past.baseline, self.checkpoint_is_stale) = (baseline, false);
            }
            (Some(SideFile::Savepoint(saved)), _) => {
                (self.savepoints).insert(saved.savepoint.commit, Arc::new(saved));
            }
            (None, _) => {}
        }
        self.ledger.apply(event);
        match event.outcome().filter(|it| it.action != Action::Savepoint) {
            Some(instant) if instant.completion().is_some() => {
                self.active
                    .insert(instant.requested, TimelineEntry::new(instant, commit));
            }
            Some(instant) => drop(self.pending.insert(instant.requested, instant)),
            None => {}
        }
        Ok(())
    }

    fn remove_instant(&mut self, requested: InstantTime) {
        self.active.remove(&requested);
        self.pending.remove(&requested);
        self.compactions.remove(&requested);
    }

    /// Whether a pending instant is only a file of an archived service, whose put was reported as
    /// failed and landed much later. Archival never passes one that is really pending.
    pub fn is_archived_leftover(&self, pending: &Instant) -> bool {
        use Action::*;
        let first_commit = self.active.values().find(|it| it.instant.is_commit());
        matches!(pending.action, Clean | Rollback | Restore | Compaction)
            && pending.completion().is_none()
            && first_commit.is_some_and(|it| pending.requested < it.instant.requested)
            && !self.pending.contains_key(&pending.requested)
    }

    /// The partition and id of each file group in a pending compaction.
    pub fn compacting_groups(&self) -> BTreeSet<(&str, &str)> {
        let operations = self.compactions.values().flat_map(|plan| &plan.operations);
        operations
            .map(|it| (&*it.partition, &*it.file_id))
            .collect()
    }

    /// The cleaner spares their files for as long as the result lives.
    pub fn spare(&mut self, contents: Contents) -> Arc<Contents> {
        let contents = Arc::new(contents);
        self.lingering.retain(|it| it.strong_count() > 0);
        self.lingering.push(Arc::downgrade(&contents));
        contents
    }

    pub fn tombstone_lanes(&self) -> impl Iterator<Item = &str> {
        self.current.tombstones.keys().map(String::as_str)
    }

    /// The active timeline, by requested time.
    pub fn timeline(&self) -> Vec<TimelineEntry> {
        let savepoints = self
            .ledger
            .savepoints
            .iter()
            .map(|(commit, completed)| Instant {
                requested: *commit,
                action: Action::Savepoint,
                state: State::Completed(*completed),
            });
        let others = self.pending.values().copied().chain(savepoints);
        let others = others.map(|instant| TimelineEntry::new(instant, None));
        let mut entries: Vec<_> = self.active.values().cloned().chain(others).collect();
        entries.sort_by_key(|entry| entry.instant.requested);
        entries
    }
}
