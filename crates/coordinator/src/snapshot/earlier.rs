//! A table at an earlier time: reading a restore point, and the way back for a RESTORE.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{FileView, InstantTime};
use grebe_tasks::{ChangeRequest, TableInfo};

use super::Snapshot;
use crate::state::{Commit, Contents, RestorePoint};

/// What differs between a snapshot and an earlier version, whose files it keeps from the cleaner.
pub struct WayBack {
    pub requests: Vec<ChangeRequest>,
    pub(crate) contents: Arc<Contents>,
}

impl Snapshot {
    /// Oldest first.
    pub fn restore_points(&self) -> Vec<RestorePoint> {
        self.version
            .table
            .state
            .lock()
            .past
            .baseline
            .usable_points()
            .cloned()
            .collect()
    }

    /// Comes before a read as of `time`, for which a restore point may have to be fetched.
    pub async fn recall(&mut self, time: InstantTime) -> Result<()> {
        let table = &self.version.table;
        let point = {
            let mut state = table.state.lock();
            if let Some(saved) = state.savepoints.get(&time) {
                self.recalled.insert(time, Arc::clone(&saved.contents));
                return Ok(());
            }
            if state.past.check_as_of(time).is_ok() {
                let oldest = state.past.last_in_a_row(|it| it.requested <= time);
                self.recall_pins.push(Arc::new(
                    table.pin(&mut state, oldest.min(self.version.pin.commit)),
                ));
                return Ok(());
            }
            state.past.baseline.point_at(time).map(|it| it.path.clone())
        };
        let Some(path) = point else {
            return Ok(());
        };
        let contents = table.read_side_file(&path).await;
        let mut state = table.state.lock();
        // If it has expired meanwhile, the read says so.
        if state.past.baseline.point_at(time).is_some() {
            self.recalled.insert(time, state.spare(contents?));
        }
        Ok(())
    }

    /// Those of a savepoint or a restore point.
    pub(super) fn kept_contents(&self, time: InstantTime) -> Option<Arc<Contents>> {
        let state = self.version.table.state.lock();
        let saved = state.savepoints.get(&time).map(|it| &it.contents);
        saved.or(self.recalled.get(&time)).cloned()
    }

    /// To the table as of `time`.
    pub async fn way_back(&self, time: InstantTime) -> Result<WayBack> {
        let (mut snapshot, table) = (self.clone(), &self.version.table);
        // No pin keeps the cleaner from merging tombstone files.
        let _not_merged = table.tombstone_files.read().await;
        snapshot.recall(time).await?;
        let contents = match snapshot.kept_contents(time) {
            Some(contents) => contents,
            None => {
                let counts = |commit: &Commit| commit.requested <= time;
                let (replay, pin) = snapshot.look_back(|past| past.check_as_of(time), counts)?;
                // A slip in the year must not empty the table.
                let is_from_the_start = pin.commit == 0 && replay.contents.paths().next().is_none();
                if let Some(first) = replay
                    .commits
                    .first()
                    .filter(|it| is_from_the_start && !counts(it))
                {
                    let (name, made) = (&self.entry.info.name, first.requested);
                    return Err(Error::invalid(format!(
                        "{time} is before table {name} was created, at {made}"
                    )));
                }
                let contents = replay.contents_with(counts)?;
                table.state.lock().spare(contents)
            }
        };
        let (now, then) = (&self.version.view, &contents.view);
        let groups = now
            .slices()
            .chain(then.slices())
            .map(|it| (&*it.partition, &*it.file_id));
        let groups =
            groups.filter(|(partition, id)| now.slice(partition, id) != then.slice(partition, id));
        let requests = change_requests(&self.entry.info, None, groups.collect(), now, then);
        Ok(WayBack { requests, contents })
    }
}

/// One for each lane of the `groups`, since a key never moves between lanes.
pub(super) fn change_requests(
    table: &Arc<TableInfo>,
    instant: Option<InstantTime>,
    groups: BTreeSet<(&str, &str)>,
    before: &FileView,
    after: &FileView,
) -> Vec<ChangeRequest> {
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    for (partition, id) in groups {
        let lane = (!table.config.table_wide_key).then_some(partition);
        lanes.entry(lane).or_default().push((partition, id));
    }
    let request = |groups: Vec<(&str, &str)>| {
        let slices = |view: &FileView| {
            groups
                .iter()
                .filter_map(|(partition, id)| view.slice(partition, id))
                .cloned()
                .collect()
        };
        ChangeRequest {
            table: Arc::clone(table),
            instant,
            before: slices(before),
            after: slices(after),
        }
    };
    lanes.into_values().map(request).collect()
}
