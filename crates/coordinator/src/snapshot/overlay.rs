//! A transaction's writes to one table, placed against its snapshot as a commit would place them.
//!
//! They are placed in layers, so that a small write after a large one costs little. A layer has some
//! writes in a row, together with the earlier rows of their keys, and so decides those keys alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{CommitMetadata, FileSlice, FileView, Operation};
use grebe_tasks::{GroupOverlay, Layer, Run, RunSelection, TableInfo, TombstoneFile};

use super::Snapshot;
use crate::times::Times;
use crate::workers::{SMALL_TASKS_AT_ONCE, Workers, all};
use crate::write::{Changes, Placed, PlacedRows, Placer, Staged, WriteMode, fresh_file_id};

/// A layer stays while it has this many times the rows of those above it. So there are few, and a
/// row is placed again only a few times.
const LAYER_RATIO: u64 = 8;

type Lanes = BTreeMap<String, Vec<Run>>;

pub(crate) struct Overlay {
    /// Tells the workers what to lay over each slice.
    pub table: Arc<TableInfo>,
    /// The snapshot's, less what is overwritten, and with a group of no files for new keys.
    pub view: FileView,
    /// Those of all its layers.
    writes: Vec<Arc<Staged>>,
    below: Option<Arc<Self>>,
    /// All layers must be placed against the same, and as of the same time.
    tombstones: Arc<(BTreeMap<String, Vec<TombstoneFile>>, i64)>,
    _rows: PlacedRows,
}

fn rows_of(writes: &[Arc<Staged>]) -> u64 {
    writes.iter().map(|it| it.rows).sum()
}

impl Overlay {
    pub fn is_of(&self, writes: &[Arc<Staged>]) -> bool {
        self.writes
            .iter()
            .map(Arc::as_ptr)
            .eq(writes.iter().map(Arc::as_ptr))
    }

    /// The highest of its layers on which the rest of `writes` can lie. The keys of all but the
    /// lowest layer must fit in memory, and so be no more than `most_rows`.
    fn foundation_for(
        self: &Arc<Self>,
        writes: &[Arc<Staged>],
        most_rows: u64,
    ) -> Option<Arc<Self>> {
        let layers = || std::iter::successors(Some(self), |it| it.below.as_ref());
        let lowest = layers().last().map_or(0, |it| rows_of(&it.writes));
        let can_bear = |layer: &&Arc<Self>| {
            let own_rows =
                rows_of(&layer.writes) - layer.below.as_ref().map_or(0, |it| rows_of(&it.writes));
            writes
                .split_at_checked(layer.writes.len())
                .is_some_and(|(first, rest)| {
                    layer.is_of(first)
                        && own_rows >= LAYER_RATIO * rows_of(rest)
                        && rest.iter().all(|it| it.mode == WriteMode::Merge)
                })
        };
        layers()
            .find(can_bear)
            .filter(|_| rows_of(writes) <= lowest + most_rows)
            .cloned()
    }

    /// `earlier` is the last one that the transaction made of this table.
    pub async fn new(
        workers: Arc<Workers>,
        times: Arc<Times>,
        snapshot: Snapshot,
        writes: Vec<Arc<Staged>>,
        earlier: Option<Arc<Self>>,
    ) -> Result<Self> {
        let (table, committed) = (&snapshot.version.table, &snapshot.version.view);
        writes.iter().try_for_each(|write| write.check_columns())?;
        let (rows, mut info) = (PlacedRows::new(&workers), TableInfo::clone(&table.info()));
        // New keys share one group here, whatever their buckets.
        info.config.buckets = None;
        let _tombstones_stay = table.tombstone_files.read().await;
        let tombstones = table.state.lock().current.tombstones.clone();
        let below = earlier.filter(|it| it.tombstones.0 == tombstones);
        let below = below.and_then(|it| it.foundation_for(&writes, rows.membership.group_rows));
        let tombstones = match &below {
            Some(below) => Arc::clone(&below.tombstones),
            None => Arc::new((tombstones, times.tombstones_expired_through(table))),
        };
        let time = times.next(table)?;
        let placer = Placer {
            tombstones_expired_through: tombstones.1,
            table,
            info: Arc::new(info.clone()),
            view: committed,
            rows: &rows,
            instant: time,
            inline_bytes: None,
        };
        let changes_of = |writes: &[Arc<Staged>]| {
            Changes::of(
                table,
                committed,
                &Vec::from_iter(writes.iter().map(Arc::as_ref)),
            )
        };
        let mut layer = Layer {
            time,
            groups: BTreeMap::new(),
            supersedes: Lanes::new(),
        };
        let (mut view, changes) = match &below {
            None => {
                let (mut view, changes) = (committed.clone(), changes_of(&writes)?);
                remove_partitions(&mut view, &changes.overwritten)?;
                (view, changes)
            }
            Some(below) => {
                let (mut view, mut changes) = (below.view.clone(), changes_of(&below.writes)?);
                layer.supersedes = changes_of(&writes[below.writes.len()..])?.lanes;
                changes.lanes =
                    earlier_rows(&workers, &rows, changes.lanes, &layer.supersedes).await?;
                // What the layers below have counted for these keys no longer holds.
                let trial = Placer {
                    rows: &PlacedRows::new(&workers),
                    info: Arc::clone(&placer.info),
                    ..placer
                };
                for (mut slice, overlay) in
                    groups_of(&workers, trial.place(&changes).await?, &view)?
                {
                    slice.live_rows = slice.live_rows.saturating_add_signed(-rows_added(&overlay));
                    view.insert(slice);
                }
                for (lane, runs) in &layer.supersedes {
                    changes
                        .lanes
                        .entry(lane.clone())
                        .or_default()
                        .extend(runs.iter().cloned());
                }
                info.uncommitted.clone_from(&below.table.uncommitted);
                (view, changes)
            }
        };
        for (mut slice, overlay) in groups_of(&workers, placer.place(&changes).await?, &view)? {
            slice.live_rows = slice.live_rows.saturating_add_signed(rows_added(&overlay));
            layer
                .groups
                .entry(slice.partition.clone())
                .or_default()
                .insert(slice.file_id.clone(), overlay);
            view.insert(slice);
        }
        info.uncommitted.push(Arc::new(layer));
        Ok(Self {
            table: Arc::new(info),
            view,
            writes,
            below,
            tombstones,
            _rows: rows,
        })
    }
}

/// Those of the `staged` rows whose keys the `later` ones have too.
async fn earlier_rows(
    workers: &Workers,
    held: &PlacedRows,
    mut staged: Lanes,
    later: &Lanes,
) -> Result<Lanes> {
    let tasks = later.iter().filter_map(|(lane, later)| {
        let (lane, staged) = staged.remove_entry(lane)?;
        let task = RunSelection {
            job: held.job,
            lane: lane.clone(),
            staged,
            later: later.clone(),
        };
        let owner = held
            .membership
            .owner(&lane)
            .and_then(|it| workers.channel(it));
        Some(async move { Ok(owner?.run(task).await?.map(|run| (lane, vec![run]))) })
    });
    Ok(all(tasks.collect(), SMALL_TASKS_AT_ONCE)
        .await?
        .into_iter()
        .flatten()
        .collect())
}

/// What was placed in each file group, with that group as `view` has it.
fn groups_of(
    workers: &Workers,
    lanes: Vec<Placed>,
    view: &FileView,
) -> Result<Vec<(FileSlice, GroupOverlay)>> {
    let mut groups = Vec::new();
    let mut add = |slice, changes, new_rows| {
        groups.push((
            slice,
            GroupOverlay {
                number: groups.len() as u32,
                changes,
                new_rows,
            },
        ))
    };
    for Placed { slices, placement } in lanes {
        for (at, changes) in placement.changed {
            let slice = slices
                .get(at)
                .and_then(|it| view.slice(&it.partition, &it.file_id));
            let slice = slice.ok_or_else(|| {
                Error::internal("a placement names a slice that it was not given")
            })?;
            add(FileSlice::clone(slice), changes, None);
        }
        for (partition, unplaced) in placement.unplaced {
            let known = view
                .slices_in(&partition)
                .find(|it| it.files().next().is_none());
            let new = || FileSlice::empty(&partition, fresh_file_id(&workers.term.env, None));
            add(
                known.map_or_else(new, |it| FileSlice::clone(it)),
                Default::default(),
                Some(unplaced.rows),
            );
        }
    }
    Ok(groups)
}

fn rows_added(
    GroupOverlay {
        changes, new_rows, ..
    }: &GroupOverlay,
) -> i64 {
    (changes.inserts + new_rows.as_ref().map_or(0, Run::row_count)) as i64 - changes.deletes as i64
}

fn remove_partitions(view: &mut FileView, partitions: &BTreeSet<String>) -> Result<()> {
    let mut overwrite = CommitMetadata::new(Operation::InsertOverwrite, String::new());
    for partition in partitions {
        let ids = view.slices_in(partition).map(|slice| slice.file_id.clone());
        overwrite.replaced.insert(partition.clone(), ids.collect());
    }
    view.apply(&overwrite)
}
