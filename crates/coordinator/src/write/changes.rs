//! What some staged writes, taken in order, ask of one table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::{Action, FileSlice, FileView, Operation};
use grebe_tasks::{Run, TABLE_WIDE_LANE, TableInfo};

use super::staged::Staged;
use super::{Overwrite, WriteMode};
use crate::partitions::matching;
use crate::table::{Table, write_action};

pub(crate) struct Changes {
    pub action: Action,
    pub operation: Operation,
    /// In arrival order, less what a later overwrite has made void.
    pub lanes: BTreeMap<String, Vec<Run>>,
    /// Partitions, and the table-wide lane if it is the whole table.
    pub overwritten: BTreeSet<String>,
}

impl Changes {
    pub fn of(table: &Table, view: &FileView, writes: &[&Staged]) -> Result<Self> {
        let info = table.info();
        let only_deletes = writes
            .iter()
            .all(|write| write.only_deletes && write.mode != WriteMode::Restore);
        let mut changes = Self {
            action: write_action(info.config.table_type),
            operation: match only_deletes {
                true => Operation::Delete,
                false => Operation::Upsert,
            },
            lanes: BTreeMap::new(),
            overwritten: BTreeSet::new(),
        };
        for write in writes {
            if let WriteMode::Overwrite(overwrite) = &write.mode {
                // A partition may have tombstones and no files.
                let mut known =
                    BTreeSet::from_iter(table.state.lock().tombstone_lanes().map(str::to_owned));
                known.extend(view.partitions().map(str::to_owned));
                changes.overwrite(&info, overwrite, &write.partitions, known)?;
            }
            for (lane, run) in write.runs() {
                changes
                    .lanes
                    .entry(lane.clone())
                    .or_default()
                    .push(run.clone());
            }
        }
        Ok(changes)
    }

    fn overwrite(
        &mut self,
        table: &TableInfo,
        overwrite: &Overwrite,
        written: &BTreeSet<String>,
        mut known: BTreeSet<String>,
    ) -> Result<()> {
        known.extend(self.lanes.keys().cloned());
        let mut replaced = match overwrite {
            Overwrite::Table | Overwrite::Definition(_) => known,
            Overwrite::Written => written.clone(),
            Overwrite::Dropped(paths) => paths.clone(),
            Overwrite::Matching(values) => {
                let partitions = known.iter().filter(|lane| *lane != TABLE_WIDE_LANE);
                matching(table, values, partitions.map(String::as_str))?
            }
        };
        self.lanes.retain(|lane, _| !replaced.contains(lane));
        self.overwritten.append(&mut replaced);
        self.action = Action::ReplaceCommit;
        self.operation = match overwrite {
            Overwrite::Table | Overwrite::Definition(_) => Operation::InsertOverwriteTable,
            Overwrite::Dropped(_) => Operation::DeletePartition,
            _ if self.operation == Operation::InsertOverwriteTable => return Ok(()),
            _ => Operation::InsertOverwrite,
        };
        Ok(())
    }

    /// Whether the lane's rows win over stored ones, whatever their ordering values.
    pub fn overrules(&self, lane: &str) -> bool {
        lane == TABLE_WIDE_LANE && self.action == Action::ReplaceCommit
    }
}

/// The slices that may hold a key of the lane.
pub(crate) fn slices_of<'a>(view: &'a FileView, lane: &str) -> Vec<&'a Arc<FileSlice>> {
    match lane {
        TABLE_WIDE_LANE => view.slices().collect(),
        partition => view.slices_in(partition).collect(),
    }
}
