//! From placements to the work on each file group: which groups take the new keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Env, Error, Result};
use grebe_hudi::{FileSlice, bucket_file_id, bucket_of, new_file_id};
use grebe_tasks::{GroupChanges, Run, TableInfo, Unplaced};

use super::balance::Balance;
use super::placing::Placed;
use super::sizing::{Candidate, Destination, Limits, distribute};

pub(super) struct GroupWork {
    /// With no files, a new group.
    pub slice: Arc<FileSlice>,
    pub changes: GroupChanges,
    pub new_rows: Option<Run>,
    /// Hudi's merge could not make these changes from a log, so a new group takes its place.
    pub replaces: bool,
}

pub(super) struct Assigner<'a> {
    pub table: &'a TableInfo,
    pub env: &'a Env,
    pub group_rows: u64,
    pub balance: Balance<'a>,
}

impl Assigner<'_> {
    pub fn assign(&mut self, Placed { slices, placement }: Placed) -> Result<Vec<GroupWork>> {
        let mut changed = placement.changed;
        let mut work = Vec::new();
        let mut add =
            |slice: &Arc<FileSlice>, changes: Option<GroupChanges>, new_rows, replaces| {
                work.push(GroupWork {
                    slice: Arc::clone(slice),
                    changes: changes.unwrap_or_default(),
                    new_rows,
                    replaces,
                });
            };
        let needs_new_group = |at: &usize| placement.unmergeable.contains(at);
        for (partition, mut unplaced) in placement.unplaced {
            for (at, count) in self.shares(&partition, &unplaced, &slices, &changed) {
                let rows = unplaced.rows.split_off(count);
                match at {
                    Some(at) => add(
                        &slices[at],
                        changed.remove(&at),
                        Some(rows),
                        needs_new_group(&at),
                    ),
                    None => add(
                        &self.new_group(&partition, None, &rows),
                        None,
                        Some(rows),
                        false,
                    ),
                }
            }
        }

        let buckets = slices
            .iter()
            .enumerate()
            .filter(|_| !placement.bucketed.is_empty());
        let buckets: BTreeMap<_, _> = buckets
            .filter_map(|(at, slice)| Some(((&slice.partition, bucket_of(&slice.file_id)?), at)))
            .collect();
        for new in &placement.bucketed {
            let rows = Some(new.rows.clone());
            match buckets.get(&(&new.partition, new.bucket)) {
                Some(at) => {
                    let replaces = new.barred.contains(at) || needs_new_group(at);
                    add(&slices[*at], changed.remove(at), rows, replaces);
                }
                None => add(
                    &self.new_group(&new.partition, Some(new.bucket), &new.rows),
                    None,
                    rows,
                    false,
                ),
            }
        }

        for (at, changes) in changed {
            let unknown = || Error::internal("a placement names a slice that it was not given");
            add(
                slices.get(at).ok_or_else(unknown)?,
                Some(changes),
                None,
                needs_new_group(&at),
            );
        }
        Ok(work)
    }

    /// How many rows go to each slice, or with `None` to a new group.
    fn shares(
        &self,
        partition: &str,
        unplaced: &Unplaced,
        slices: &[Arc<FileSlice>],
        changed: &BTreeMap<usize, GroupChanges>,
    ) -> Vec<(Option<usize>, u64)> {
        let is_open =
            |at: &usize| slices[*at].partition == partition && !unplaced.barred.contains(at);
        let open: Vec<_> = (0..slices.len()).filter(is_open).collect();
        let candidate = |at: &usize| Candidate {
            slice: &slices[*at],
            touched: changed.contains_key(at),
        };
        let candidates: Vec<_> = open.iter().map(candidate).collect();
        let limits = Limits {
            file_bytes: self.table.target_file_bytes,
            group_rows: self.group_rows.max(1),
            row_bytes: unplaced.stored_row_bytes,
        };
        let shares = distribute(unplaced.rows.row_count(), &candidates, limits).into_iter();
        let share = |(destination, count)| match destination {
            Destination::Existing(at) => (Some(open[at]), count),
            Destination::New => (None, count),
        };
        shares.map(share).collect()
    }

    fn new_group(&mut self, partition: &str, bucket: Option<u32>, rows: &Run) -> Arc<FileSlice> {
        let id = self
            .balance
            .id_for(rows, || fresh_file_id(self.env, bucket));
        Arc::new(FileSlice::empty(partition, id))
    }
}

pub(crate) fn fresh_file_id(env: &Env, bucket: Option<u32>) -> String {
    match bucket {
        Some(bucket) => bucket_file_id(bucket, env.new_uuid()),
        None => new_file_id(env.new_uuid()),
    }
}

/// The file id for the group that takes the place of `slice`.
pub(crate) fn successor_id(env: &Env, table: &TableInfo, slice: &FileSlice) -> String {
    let bucket = bucket_of(&slice.file_id).filter(|_| table.config.buckets.is_some());
    fresh_file_id(env, bucket)
}
