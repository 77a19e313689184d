//! Giving a table the tombstones that it had at an earlier time.
//!
//! They are written anew, because a file that a commit has superseded is on its way to the cleaner.

use std::collections::BTreeSet;

use grebe_base::Result;
use grebe_hudi::InstantTime;
use grebe_tasks::{TombstoneMerge, tombstone_path};

use super::Writes;
use crate::state::{Contents, TombstoneChanges};
use crate::table::Table;
use crate::workers::{SMALL_TASKS_AT_ONCE, Workers, all};

/// For each lane whose tombstones have changed since, the task that writes those of that time.
pub(super) struct RestoredTombstones(Vec<(String, TombstoneMerge)>);

impl RestoredTombstones {
    pub fn new(
        writes: &Writes,
        table: &Table,
        restored: &Contents,
        instant: InstantTime,
        first_number: u32,
    ) -> Self {
        let (then, now) = (
            &restored.tombstones,
            table.state.lock().current.tombstones.clone(),
        );
        let lanes = BTreeSet::from_iter(then.keys().chain(now.keys()));
        let changed = lanes
            .into_iter()
            .filter(|lane| then.get(*lane) != now.get(*lane));
        let task = |(lane, number): (&String, u32)| {
            let task = TombstoneMerge {
                table: table.info(),
                instant,
                number,
                files: then.get(lane).cloned().unwrap_or_default(),
                expired_through: writes.times.tombstones_expired_through(table),
                hashes_keys: false,
            };
            (lane.clone(), task)
        };
        Self(changed.zip(first_number..).map(task).collect())
    }

    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .map(|(_, task)| tombstone_path(task.instant, task.number))
    }

    pub async fn write(self, workers: &Workers) -> Result<TombstoneChanges> {
        let cleared = self.0.iter().map(|(lane, _)| lane.clone()).collect();
        let tasks = self
            .0
            .into_iter()
            .map(|(lane, task)| workers.run_at_owner(lane, task));
        let written = all(tasks.collect(), SMALL_TASKS_AT_ONCE).await?;
        Ok(TombstoneChanges {
            cleared,
            added: written.into_iter().flatten().collect(),
        })
    }
}
