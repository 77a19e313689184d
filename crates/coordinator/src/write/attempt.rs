//! Placing one table's rows and making their files, under one requested time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join;
use grebe_base::Result;
use grebe_hudi::{
    Action, FileView, Instant, PARTITION_METADATA, TableType, WriteStat, base_file_name, file_path,
    partition_metadata,
};
use grebe_tasks::{
    GroupOverlay, InlineFile, Layer, Rebucketing, TableInfo, WriteTask, tombstone_path,
};

use super::balance::Balance;
use super::changes::{Changes, slices_of};
use super::groups::{Assigner, GroupWork, successor_id};
use super::instant::{Begun, TableWrites};
use super::placing::{PlacedRows, Placer};
use super::restore::RestoredTombstones;
use super::staged::Staged;
use super::{WriteOutcome, Writes};
use crate::catalog::{Decision, Producers};
use crate::commits::ReadyCommit;
use crate::partitions::{ancestors, may_nest};
use crate::state::{Contents, TombstoneChanges, USERS};
use crate::table::{Table, TableEntry};
use crate::workers::{SMALL_TASKS_AT_ONCE, all};

/// What a row's meta columns add to its size in a log.
const META_BYTES: u64 = 128;

/// What a file takes without rows, and what each column adds to that.
const FILE_BYTES: u64 = 2 << 10;
const COLUMN_BYTES: u64 = 200;

pub(super) struct Attempt<'a> {
    writes: &'a Writes,
    table: &'a Table,
    entry: Arc<TableEntry>,
    /// Set if the table is created with this instant.
    first_commit: Option<Instant>,
    instant: Instant,
    rows: PlacedRows,
    view: FileView,
    changes: Changes,
    /// As [`Staged::restored`].
    restored: Option<Arc<Contents>>,
    /// As [`Begun::files`].
    stored: Option<Vec<String>>,
}

/// What placing gives.
#[derive(Default)]
struct Plan {
    groups: Vec<GroupWork>,
    tombstones: TombstoneChanges,
    inline_files: Vec<InlineFile>,
    rows_ignored: u64,
}

enum GroupTask {
    Write(WriteTask),
    /// Writes the group, with its changes laid over it, as a new one.
    Replace(Rebucketing, GroupOverlay),
}

impl Attempt<'_> {
    /// Adds the instant to `begun` even if it fails.
    pub async fn run<'a>(
        writes: &Writes,
        part: &TableWrites<'a>,
        begun: &mut Vec<Begun<'a>>,
    ) -> Result<(ReadyCommit, WriteOutcome)> {
        let (table, redefining) = (part.table, part.redefining());
        // It ends here: with no other reference to the view, the commit changes it in place.
        let (view, _pin) = table.pinned_view();
        let changes = Changes::of(table, &view, &part.writes)?;
        let mut attempt = Attempt {
            writes,
            table,
            entry: redefining.map_or_else(|| table.entry(), |it| Arc::clone(&it.entry)),
            first_commit: part.first_commit,
            instant: match part.first_commit {
                Some(_) => {
                    writes
                        .times
                        .request_unreserved(table, changes.action)
                        .await?
                }
                None => writes.times.request(table, changes.action).await?,
            },
            rows: PlacedRows::new(&writes.workers),
            view,
            changes,
            restored: part.writes.iter().find_map(|it| it.restored.clone()),
            stored: None,
        };
        // The marker of another kind of partition could hide the present ones from Spark.
        let marks_partitions = !redefining.is_some_and(Staged::changes_config);
        let written = attempt.write(marks_partitions).await;
        let (instant, files) = (attempt.instant, attempt.stored);
        begun.push(Begun {
            table,
            instant,
            files,
        });
        let (mut commit, outcome) = written?;
        let batches = part.writes.iter().flat_map(|it| &it.sequenced);
        Producers::add_to(&mut commit.metadata, batches)?;
        commit
            .metadata
            .extra
            .extend(Staged::users_of(&part.writes).map(|it| (USERS.to_owned(), it)));
        Ok((commit, outcome))
    }

    async fn write(&mut self, marks_partitions: bool) -> Result<(ReadyCommit, WriteOutcome)> {
        let (env, is_reserved) = (&self.writes.term.env, self.writes.times.are_reserved());
        let (bytes, limit) = (self.estimated_bytes(), self.writes.inline_limit(self.table));
        let (mut plan, is_begun) = self.place(bytes <= limit).await?;
        let mut markers = Vec::new();
        if !is_begun {
            markers = self.begin_files()?;
        }
        env.fault_point("commit.placed");
        if marks_partitions {
            markers.extend(self.partition_markers(&plan.groups).await?);
        }

        let mut metadata = self.entry.new_commit(self.changes.operation.clone());
        let overwritten = self.changes.overwritten.iter();
        let overwritten: Vec<_> = overwritten.flat_map(|it| self.view.slices_in(it)).collect();
        let outcome = WriteOutcome {
            instant: Some(self.instant),
            rows_ignored: plan.rows_ignored,
            rows_replaced: overwritten.iter().map(|slice| slice.live_rows).sum(),
            ..WriteOutcome::default()
        };
        let rewritten = plan
            .groups
            .iter()
            .filter(|it| it.replaces)
            .map(|it| &it.slice);
        metadata.replace(overwritten.into_iter().chain(rewritten));
        plan.tombstones.cleared = (self.table.state.lock().tombstone_lanes())
            .filter(|lane| self.changes.overwritten.contains(*lane))
            .map(str::to_owned)
            .collect();
        if let Some(restored) = self.restored.take() {
            let first_number = self.changes.lanes.len() as u32;
            let restoring = RestoredTombstones::new(
                self.writes,
                self.table,
                &restored,
                self.instant.requested,
                first_number,
            );
            self.stored
                .get_or_insert_default()
                .extend(restoring.paths());
            plan.tombstones = Box::pin(restoring.write(&self.writes.workers)).await?;
        }
        plan.tombstones.add_to(&mut metadata)?;

        let columns = self.entry.info.schema.columns().flattened_fields().len() as u64;
        let overhead = plan.groups.len() as u64 * (FILE_BYTES + columns * COLUMN_BYTES);
        let fits =
            bytes <= limit && overhead <= 4 * limit && !plan.groups.iter().any(|it| it.replaces);
        let room = fits.then(|| self.writes.commits.room_for_inline_files(bytes + overhead));
        let room = room.flatten();
        let tasks = (0..).zip(plan.groups);
        let tasks = Vec::from_iter(tasks.map(|(number, it)| self.task(number, it, room.is_some())));
        let mut paths = Vec::from_iter(tasks.iter().map(GroupTask::path));
        paths.extend(plan.tombstones.added.iter().map(|it| it.path.clone()));

        let mut files = plan.inline_files;
        if room.is_some() || self.first_commit.is_some() {
            files.append(&mut markers);
        }
        if room.is_none() {
            self.prepare_to_store(Vec::new()).await?;
        }
        if room.is_none() || (is_reserved && self.first_commit.is_none()) {
            self.stored = Some(paths);
        }
        // Unless its time is reserved, only the requested file tells a successor of a data file.
        if !is_reserved {
            self.table
                .put_inline_files(&std::mem::take(&mut markers))
                .await?;
        }
        env.fault_point("commit.begun");
        let tasks = tasks
            .into_iter()
            .map(|task| self.write_group(task))
            .collect();
        let marked = self.table.put_inline_files(&markers);
        let (marked, written) = join(marked, all(tasks, SMALL_TASKS_AT_ONCE)).await;
        for (stats, inline_file) in marked.and(written)? {
            metadata.stats.extend(stats);
            files.extend(inline_file);
        }
        env.fault_point("commit.written");
        let commit = ReadyCommit::new(self.instant, metadata);
        Ok((
            ReadyCommit {
                files,
                room,
                ..commit
            },
            outcome,
        ))
    }

    /// Of the files that it will write, less their headers.
    fn estimated_bytes(&self) -> u64 {
        let runs = self.changes.lanes.values().flatten();
        let rows = runs.map(|run| run.bytes + run.row_count() * META_BYTES);
        let rewrites = self.entry.info.config.table_type == TableType::CopyOnWrite;
        let lanes = self.changes.lanes.keys().filter(|_| rewrites);
        let rewritten = lanes.flat_map(|lane| slices_of(&self.view, lane));
        rows.chain(rewritten.map(|slice| slice.bytes())).sum()
    }

    /// Comes before the first file is stored. A folder that has no table yet is noted in the
    /// decision log, so that it is emptied again whatever happens.
    async fn prepare_to_store(&mut self, paths: Vec<String>) -> Result<()> {
        if let (Some(first_commit), None) = (self.first_commit, &self.stored) {
            let Writes { term, times, .. } = self.writes;
            let mut decisions = vec![Decision::BeginTable {
                table: self.table.id(),
                folder: self.entry.stored.folder.clone(),
                since: first_commit.requested,
            }];
            decisions.extend(times.reservation(self.table, self.instant.requested)?);
            term.decide_ahead(decisions).await?;
        }
        self.stored = Some(paths);
        Ok(())
    }

    fn begin_files(&self) -> Result<Vec<InlineFile>> {
        (self.writes.term).begin_files(self.instant, &self.changes.operation)
    }

    /// Also says whether the requested and inflight files were written meanwhile.
    async fn place(&mut self, is_small: bool) -> Result<(Plan, bool)> {
        let lanes = self.changes.lanes.len() as u32;
        let mut inline_bytes = u64::MAX;
        if !is_small {
            let tombstones = (0..lanes).map(|lane| tombstone_path(self.instant.requested, lane));
            self.prepare_to_store(tombstones.collect()).await?;
            inline_bytes = self.writes.inline_limit(self.table) / u64::from(lanes.max(1));
        }
        let config = &self.entry.info.config;
        // Only placing shows whether a group must be replaced, and so which action this is.
        let may_replace = config.table_type == TableType::MergeOnRead
            && (config.buckets.is_some() || self.entry.is_attached());
        let begins = !(is_small
            || may_replace
            || self.writes.times.are_reserved()
            || self.first_commit.is_some());
        let files = if begins {
            self.begin_files()?
        } else {
            Vec::new()
        };
        let begun = self.table.put_inline_files(&files);
        let (begun, plan) = join(begun, self.plan(inline_bytes)).await;
        let plan = begun.and(plan)?;
        if plan.groups.iter().any(|group| group.replaces) {
            self.instant.action = Action::ReplaceCommit;
            let pending = &mut self.table.state.lock().pending;
            pending.insert(self.instant.requested, self.instant);
        }
        Ok((plan, begins))
    }

    async fn plan(&self, inline_bytes: u64) -> Result<Plan> {
        let placer = Placer {
            tombstones_expired_through: self.writes.times.tombstones_expired_through(self.table),
            table: self.table,
            info: Arc::clone(&self.entry.info),
            view: &self.view,
            rows: &self.rows,
            instant: self.instant.requested,
            inline_bytes: Some(inline_bytes),
        };
        let mut assigner = Assigner {
            table: &self.entry.info,
            env: &self.writes.term.env,
            group_rows: self.rows.membership.group_rows,
            balance: Balance::new(&self.rows.membership, &self.view),
        };
        let mut plan = Plan::default();
        for mut placed in placer.place(&self.changes).await? {
            plan.rows_ignored += placed.placement.ignored;
            (plan.tombstones.added).extend(placed.placement.tombstones.take());
            plan.inline_files
                .extend(placed.placement.inline_file.take());
            plan.groups.extend(assigner.assign(placed)?);
        }
        Ok(plan)
    }

    fn task(&self, number: u32, group: GroupWork, is_inline: bool) -> GroupTask {
        let (info, instant) = (&self.entry.info, self.instant.requested);
        let GroupWork {
            slice,
            changes,
            new_rows,
            replaces,
        } = group;
        if !replaces {
            let table = Arc::clone(info);
            return GroupTask::Write(WriteTask {
                table,
                instant,
                number,
                slice,
                changes,
                new_rows,
                is_inline,
            });
        }
        let overlay = GroupOverlay {
            number,
            changes,
            new_rows,
        };
        let in_partition = BTreeMap::from([(slice.file_id.clone(), overlay.clone())]);
        let layer = Layer {
            time: instant,
            supersedes: BTreeMap::new(),
            groups: BTreeMap::from([(slice.partition.clone(), in_partition)]),
        };
        let task = Rebucketing {
            table: Arc::new(TableInfo {
                uncommitted: vec![Arc::new(layer)],
                ..TableInfo::clone(info)
            }),
            instant,
            first_number: number,
            file_ids: vec![successor_id(&self.writes.term.env, info, &slice)],
            inputs: vec![slice],
        };
        GroupTask::Replace(task, overlay)
    }

    async fn write_group(&self, task: GroupTask) -> Result<(Vec<WriteStat>, Option<InlineFile>)> {
        let Writes { term, workers, .. } = self.writes;
        match task {
            GroupTask::Write(task) => {
                let owner = workers.channel(self.rows.membership.owner(&task.slice.file_id)?)?;
                let written = term
                    .env
                    .spawn(async move { owner.write(task).await })
                    .await?;
                Ok((vec![written.stat], written.inline_file))
            }
            GroupTask::Replace(
                task,
                GroupOverlay {
                    changes, new_rows, ..
                },
            ) => {
                let mut stats = workers
                    .run_at_owner(task.inputs[0].file_id.clone(), task)
                    .await?;
                for stat in &mut stats {
                    stat.inserts =
                        changes.inserts + new_rows.as_ref().map_or(0, |run| run.row_count());
                    (stat.updates, stat.deletes) = (changes.updates, changes.deletes);
                }
                Ok((stats, None))
            }
        }
    }

    /// Spark skips a folder without partition metadata, and looks no deeper than one with it.
    async fn partition_markers(&self, groups: &[GroupWork]) -> Result<Vec<InlineFile>> {
        let written = groups.iter().map(|group| group.slice.partition.as_str());
        let new: BTreeSet<_> = written.filter(|it| !self.view.has_partition(it)).collect();
        // A write that was rolled back may have left one in a folder above.
        let above = new.iter().flat_map(|partition| ancestors(partition));
        let stale: BTreeSet<_> = above.map(|it| file_path(it, PARTITION_METADATA)).collect();
        if may_nest(&self.entry.info) && !stale.is_empty() {
            self.table.store.delete(&Vec::from_iter(stale)).await?;
        }
        let marker = |partition| partition_metadata(partition, self.instant.requested).into();
        Ok(new.into_iter().map(marker).collect())
    }
}

impl GroupTask {
    /// Of the file that it writes.
    fn path(&self) -> String {
        match self {
            Self::Write(task) => file_path(&task.slice.partition, &task.file_name()),
            Self::Replace(task, _) => {
                let name = base_file_name(&task.file_ids[0], task.first_number, task.instant);
                file_path(&task.inputs[0].partition, &name)
            }
        }
    }
}
