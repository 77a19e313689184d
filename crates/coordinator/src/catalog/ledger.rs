use std::collections::BTreeMap;

use grebe_hudi::{History, InstantTime, State};
use serde::{Deserialize, Serialize};

use super::{Event, Producers};

/// What is decided about a table that its timeline cannot be trusted to say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// Tells a commit whose file is lost from one that was never decided.
    pub commits: u64,
    /// The time in the name of the checkpoint that counts.
    pub checkpoint: Option<InstantTime>,
    pub history: History,
    /// The completion time of each commit's savepoint.
    pub savepoints: BTreeMap<InstantTime, InstantTime>,
    /// When each instant was rolled back, until archival has passed it.
    pub rolled_back: BTreeMap<InstantTime, InstantTime>,
    /// An instant that completed later than this is another writer's.
    #[serde(default)]
    pub latest: Option<InstantTime>,
    /// When an attached table was taken over. Its earlier commits are in a side file of that name.
    #[serde(default, rename = "claimed")]
    pub taken_over: Option<InstantTime>,
    #[serde(default)]
    pub producers: Producers,
}

impl Ledger {
    pub fn apply(&mut self, event: &Event) {
        let time = event
            .outcome()
            .map(|it| it.completion().unwrap_or(it.requested));
        self.latest = self.latest.max(time);
        match event {
            Event::Commit {
                instant,
                metadata,
                emptying,
                ..
            } => {
                self.commits += 1 + u64::from(emptying.is_some());
                self.producers.apply(*instant, metadata);
            }
            Event::PlanCompaction { .. } => {}
            Event::RollBack {
                rollback,
                completed,
            } => {
                self.rolled_back
                    .insert(rollback.target.requested, *completed);
            }
            Event::Clean { clean, .. } => self.checkpoint = Some(clean.requested),
            Event::Archive { archival, swept } => {
                self.history = archival.history.clone();
                self.rolled_back.retain(|time, _| !swept.contains(time));
            }
            Event::Savepoint { commit, completed } => {
                self.savepoints.insert(*commit, *completed);
            }
            Event::DeleteSavepoint { commit, .. } => {
                self.savepoints.remove(commit);
            }
            Event::Restore { restore, completed } => {
                self.checkpoint = Some(restore.requested);
                let unfinished = restore
                    .undone
                    .iter()
                    .filter(|it| !matches!(it.state, State::Completed(_)));
                self.rolled_back
                    .extend(unfinished.map(|it| (it.requested, *completed)));
            }
        }
    }
}
