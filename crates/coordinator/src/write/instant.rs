//! One instant for one or more staged writes: begin, place, write, commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use grebe_base::{Error, ErrorKind, Result};
use grebe_cluster::Membership;
use grebe_hudi::{
    Action, CommitMetadata, FileSlice, FileView, Instant, Operation, PARTITION_METADATA,
    begin_files, file_path, new_file_id, partition_metadata,
};
use grebe_worker::{
    CurrentSlice, PlaceRequest, Placement, Run, TABLE_WIDE_LANE, Unplaced, WorkerId, WriteTask,
};
use uuid::Uuid;

use super::sizing::{Candidate, Destination, Limits, distribute};
use super::staged::Staged;
use super::{Overwrite, WriteMode, WriteOutcome};
use crate::partitions::{ancestors, matching, may_nest};
use crate::table::{Table, TombstoneChanges, write_action};
use crate::term::Term;

/// Workers bound their own large tasks; this bounds the small ones.
const TASKS_AT_ONCE: usize = 32;

/// What an instant works with. The queue keeps other writes off these partitions meanwhile.
struct Attempt<'a> {
    term: &'a Term,
    table: &'a Table,
    instant: Instant,
    job: Uuid,
    membership: Arc<Membership>,
    view: FileView,
    /// Partitions, and the table-wide lane if it is the whole table.
    overwritten: BTreeSet<String>,
    overwrites: bool,
}

pub(super) struct Failure {
    pub cause: Error,
    pub may_retry: bool,
}

impl From<Error> for Failure {
    fn from(cause: Error) -> Self {
        Self {
            cause,
            may_retry: false,
        }
    }
}

type Slices = Vec<Arc<FileSlice>>;

impl Term {
    pub(super) async fn write_instant(
        self: &Arc<Self>,
        table: &Arc<Table>,
        writes: &[&Staged],
    ) -> Result<WriteOutcome, Failure> {
        let _open = table.keep_open().await?;
        let (action, operation) = describe(table, writes);
        let overwritten = overwritten(table, writes)?;
        let (view, _pin) = table.pinned_view();
        let attempt = Attempt {
            term: self,
            table,
            instant: self.request(table, action)?,
            job: self.env.new_uuid(),
            membership: self.membership(),
            view,
            overwritten,
            overwrites: action == Action::ReplaceCommit,
        };
        let written = attempt.write(operation, writes).await;
        self.discard(attempt.job, attempt.membership.workers.iter().cloned());
        let pending = attempt.instant;
        // With no other reference to the view, the commit changes it in place.
        drop(attempt);

        let committed = async {
            let (metadata, outcome) = written?;
            let instant = Some(self.commit(table, pending, metadata).await?);
            Ok(WriteOutcome { instant, ..outcome })
        };
        let cause: Error = match committed.await {
            Ok(outcome) => return Ok(outcome),
            Err(cause) => cause,
        };
        // If even the rollback fails, another attempt would only leave one more instant pending.
        let rolled_back =
            cause.kind() != ErrorKind::Unknown && self.roll_back_eventually(table, pending).await;
        Err(Failure {
            may_retry: rolled_back && cause.kind() == ErrorKind::Unavailable,
            cause,
        })
    }
}

fn describe(table: &Table, writes: &[&Staged]) -> (Action, Operation) {
    let config = &table.info().config;
    let operation = match writes.first().map(|write| &write.mode) {
        Some(WriteMode::Overwrite(Overwrite::Table)) => {
            return (Action::ReplaceCommit, Operation::InsertOverwriteTable);
        }
        Some(WriteMode::Overwrite(Overwrite::Dropped(_))) => {
            return (Action::ReplaceCommit, Operation::DeletePartition);
        }
        Some(WriteMode::Overwrite(_)) => {
            return (Action::ReplaceCommit, Operation::InsertOverwrite);
        }
        _ if writes.iter().all(|write| write.only_deletes) => Operation::Delete,
        _ => Operation::Upsert,
    };
    (write_action(config.table_type), operation)
}

fn overwritten(table: &Table, writes: &[&Staged]) -> Result<BTreeSet<String>> {
    let [
        Staged {
            mode: WriteMode::Overwrite(overwrite),
            partitions,
            ..
        },
    ] = writes
    else {
        return Ok(BTreeSet::new());
    };
    let state = table.state.lock();
    // A partition may have tombstones and no files.
    let lanes = state
        .current
        .view
        .partitions()
        .chain(state.tombstone_lanes());
    match overwrite {
        Overwrite::Table => Ok(lanes.map(str::to_owned).collect()),
        Overwrite::Written => Ok(partitions.clone()),
        Overwrite::Dropped(paths) => Ok(paths.clone()),
        Overwrite::Matching(values) => matching(
            table.info(),
            values,
            lanes.filter(|lane| *lane != TABLE_WIDE_LANE),
        ),
    }
}

impl Attempt<'_> {
    async fn write(
        &self,
        operation: Operation,
        writes: &[&Staged],
    ) -> Result<(CommitMetadata, WriteOutcome)> {
        let Instant {
            requested, action, ..
        } = self.instant;
        let files = begin_files(requested, action, &operation, &self.term.mark())?;
        self.table.store.put_all(files).await?;
        self.term.env.fault_point("commit.begun");

        let mut metadata = CommitMetadata::new(operation, self.table.avro_schema.clone());
        let mut outcome = WriteOutcome::default();
        let mut tombstones = TombstoneChanges::default();
        let mut tasks = Vec::new();
        for (slices, mut placement) in self.place(writes).await? {
            outcome.rows_ignored += placement.ignored;
            tombstones.added.extend(placement.tombstones.take());
            self.add_tasks(&slices, placement, &mut tasks)?;
        }
        self.term.env.fault_point("commit.placed");
        self.mark_new_partitions(&tasks).await?;
        let write = |task: WriteTask| async move {
            let owner = self
                .term
                .worker(self.membership.owner(&task.slice.file_id)?)?;
            self.term
                .env
                .spawn(async move { owner.write(task).await })
                .await
        };
        metadata.stats = all(tasks.into_iter().map(write)).await?;
        self.term.env.fault_point("commit.written");

        for slice in self
            .overwritten
            .iter()
            .flat_map(|it| self.view.slices_in(it))
        {
            let replaced = metadata
                .replaced
                .entry(slice.partition.clone())
                .or_default();
            replaced.push(slice.file_id.clone());
            outcome.rows_replaced += slice.live_rows;
        }
        tombstones.cleared = (self.table.state.lock().tombstone_lanes())
            .filter(|lane| self.overwritten.contains(*lane))
            .map(str::to_owned)
            .collect();
        tombstones.add_to(&mut metadata)?;
        Ok((metadata, outcome))
    }

    /// For each lane, the slices that its placement numbers.
    async fn place(&self, writes: &[&Staged]) -> Result<Vec<(Slices, Placement)>> {
        let mut lanes = BTreeMap::<&str, Vec<Run>>::new();
        for (lane, run) in writes.iter().flat_map(|write| write.runs()) {
            lanes.entry(lane).or_default().push(run.clone());
        }
        let request = |(number, (lane, staged))| self.place_request(number, lane, staged);
        let requests = (0..).zip(lanes).map(request).collect::<Result<Vec<_>>>()?;
        let place = |request: PlaceRequest| async move {
            let slices = request
                .slices
                .iter()
                .map(|(_, it)| Arc::clone(&it.slice))
                .collect();
            // The owner of the lane's first group is the likeliest to be asked about its keys.
            let placer = match request.slices.first() {
                Some((owner, _)) => owner,
                None => self.membership.owner(&request.lane)?,
            };
            let placer = self.term.worker(placer)?;
            let placement = self
                .term
                .env
                .spawn(async move { placer.place(request).await });
            Ok((slices, placement.await?))
        };
        all(requests.into_iter().map(place)).await
    }

    fn place_request(&self, number: u32, lane: &str, staged: Vec<Run>) -> Result<PlaceRequest> {
        let state = self.table.state.lock();
        let compacting = state.compacting_groups();
        let in_lane: Vec<_> = match lane {
            TABLE_WIDE_LANE => self.view.slices().collect(),
            partition => self.view.slices_in(partition).collect(),
        };
        let with_owner = |slice: &Arc<FileSlice>| -> Result<(WorkerId, CurrentSlice)> {
            let current = CurrentSlice {
                slice: Arc::clone(slice),
                compacting: compacting.contains(&(&slice.partition, &slice.file_id))
                    // Its compaction has completed since the view was taken.
                    || (state.current.view.slice(&slice.partition, &slice.file_id))
                        .is_some_and(|latest| latest.base != slice.base),
            };
            Ok((self.membership.owner(&slice.file_id)?.clone(), current))
        };
        let kept = in_lane
            .into_iter()
            .filter(|it| !self.overwritten.contains(&it.partition));
        let expired_through = self.term.tombstones_expired_through(self.table);
        let tombstones = state
            .current
            .tombstones
            .get(lane)
            .filter(|_| !self.overwritten.contains(lane));
        let tombstones = tombstones.into_iter().flatten();
        Ok(PlaceRequest {
            job: self.job,
            table: Arc::clone(self.table.info()),
            instant: self.instant.requested,
            lane: lane.to_owned(),
            number,
            staged,
            slices: kept.map(with_owner).collect::<Result<_>>()?,
            tombstones: tombstones
                .filter(|it| it.newest > expired_through)
                .cloned()
                .collect(),
            tombstones_expired_through: expired_through,
            overwrites: self.overwrites,
        })
    }

    fn add_tasks(
        &self,
        slices: &Slices,
        placement: Placement,
        tasks: &mut Vec<WriteTask>,
    ) -> Result<()> {
        let mut changed = placement.changed;
        let mut add = |slice, changes, new_rows| {
            tasks.push(WriteTask {
                table: Arc::clone(self.table.info()),
                instant: self.instant.requested,
                number: tasks.len() as u32,
                slice,
                changes,
                new_rows,
            });
        };
        for (
            partition,
            Unplaced {
                mut rows,
                stored_row_bytes,
                barred,
            },
        ) in placement.unplaced
        {
            let is_open = |at: &usize| slices[*at].partition == partition && !barred.contains(at);
            let open: Vec<_> = (0..slices.len()).filter(is_open).collect();
            let candidate = |at: &usize| Candidate {
                slice: &slices[*at],
                touched: changed.contains_key(at),
            };
            let candidates: Vec<_> = open.iter().map(candidate).collect();
            let limits = Limits {
                file_bytes: self.table.info().target_file_bytes,
                group_rows: self.membership.group_rows.max(1),
                row_bytes: stored_row_bytes,
            };
            for (destination, count) in distribute(rows.row_count(), &candidates, limits) {
                let (slice, changes) = match destination {
                    Destination::Existing(at) => {
                        (slices[open[at]].clone(), changed.remove(&open[at]))
                    }
                    Destination::New => (self.new_group(&partition), None),
                };
                add(
                    slice,
                    changes.unwrap_or_default(),
                    Some(rows.split_off(count)),
                );
            }
        }
        for (at, changes) in changed {
            let unknown = || Error::internal("a placement names a slice that it was not given");
            add(slices.get(at).ok_or_else(unknown)?.clone(), changes, None);
        }
        Ok(())
    }

    fn new_group(&self, partition: &str) -> Arc<FileSlice> {
        Arc::new(FileSlice {
            partition: partition.to_owned(),
            file_id: new_file_id(self.term.env.new_uuid()),
            base: None,
            logs: Vec::new(),
            live_rows: 0,
        })
    }

    /// Spark skips a folder without partition metadata, and looks no deeper than one with it.
    async fn mark_new_partitions(&self, tasks: &[WriteTask]) -> Result<()> {
        let written = tasks.iter().map(|task| task.slice.partition.as_str());
        let new: BTreeSet<_> = written.filter(|it| !self.view.has_partition(it)).collect();
        if new.is_empty() {
            return Ok(());
        }
        if may_nest(self.table.info()) {
            // A write that was rolled back may have left one in a folder above.
            let above = new.iter().flat_map(|partition| ancestors(partition));
            let stale: BTreeSet<_> = above.map(|it| file_path(it, PARTITION_METADATA)).collect();
            self.table.store.delete(&Vec::from_iter(stale)).await?;
        }
        let metadata = new
            .iter()
            .map(|it| partition_metadata(it, self.instant.requested));
        self.table.store.put_all(metadata.collect()).await
    }
}

/// Waits for every task even after one fails: a rollback must find all their files.
async fn all<T>(tasks: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let tasks: Vec<_> = tasks.collect();
    let outcomes: Vec<_> = stream::iter(tasks).buffered(TASKS_AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}
