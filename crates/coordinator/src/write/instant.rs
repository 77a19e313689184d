//! One instant for one or more staged writes: begin, place, write, commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{OptionFuture, join};
use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{
    Action, CommitMetadata, FileView, Instant, PARTITION_METADATA, TableType, WriteStat,
    begin_files, file_path, partition_metadata,
};
use grebe_worker::{GroupOverlay, RebucketTask, ServiceTask, TableInfo, Uncommitted, WriteTask};

use super::balance::Balance;
use super::changes::Changes;
use super::groups::{Assigner, GroupWork, successor_id};
use super::placing::{PlacedRows, Placer};
use super::staged::Staged;
use super::{Producers, WriteOutcome};
use crate::partitions::{ancestors, may_nest};
use crate::table::{ReadyCommit, Table, TableEntry, TombstoneChanges};
use crate::tasks::{SMALL_TASKS_AT_ONCE, all};
use crate::term::Term;

/// The writes that share one table's instant. The queue keeps others off their partitions.
pub(crate) struct TableWrites<'a> {
    pub table: &'a Arc<Table>,
    pub writes: Vec<&'a Staged>,
}

impl TableWrites<'_> {
    /// The write that replaces the table. A transaction keeps none from before it.
    pub fn replacing(&self) -> Option<&Staged> {
        let first = self.writes.first().copied();
        first.filter(|it| it.replaced.is_some())
    }
}

/// The instants that are rolled back unless they commit.
pub(super) type Pending<'a> = Vec<(&'a Arc<Table>, Instant)>;

pub(crate) struct Failure {
    pub cause: Error,
    pub may_retry: bool,
}

impl From<Error> for Failure {
    /// For what fails before an instant has begun.
    fn from(cause: Error) -> Self {
        Self {
            may_retry: cause.kind() == ErrorKind::Unavailable,
            cause,
        }
    }
}

impl Term {
    /// An instant in each table, in the order of their ids, which are all decided together.
    pub(crate) async fn write_instants(
        self: &Arc<Self>,
        parts: &[TableWrites<'_>],
    ) -> Result<Vec<WriteOutcome>, Failure> {
        let mut kept_open = Vec::new();
        for part in parts {
            kept_open.push(part.table.keep_open().await?);
            (part.writes.iter()).try_for_each(|write| write.check_columns())?;
        }
        let mut pending = Vec::new();
        let committed = async {
            let (mut commits, mut outcomes) = (Vec::new(), Vec::new());
            for part in parts {
                let (commit, outcome) = match part.replacing() {
                    Some(it) => Box::pin(self.write_replacement(part, it, &mut pending)).await?,
                    None => self.write_files(part, &mut pending).await?,
                };
                commits.push(commit);
                outcomes.push(outcome);
            }
            for (outcome, instant) in outcomes
                .iter_mut()
                .zip(self.commit_together(commits).await?)
            {
                outcome.instant = Some(instant);
            }
            Ok(outcomes)
        };
        let cause: Error = match committed.await {
            Ok(outcomes) => return Ok(outcomes),
            Err(cause) => cause,
        };
        // If even a rollback fails, another attempt would only leave one more instant pending.
        let mut may_retry = cause.kind() == ErrorKind::Unavailable;
        if cause.kind() != ErrorKind::Unknown {
            for (table, instant) in pending {
                may_retry &= self.roll_back_eventually(table, instant).await;
            }
        }
        Err(Failure { cause, may_retry })
    }

    /// Adds the instant to `pending` even if it fails.
    pub(super) async fn write_files<'a>(
        self: &Arc<Self>,
        part: &TableWrites<'a>,
        pending: &mut Pending<'a>,
    ) -> Result<(ReadyCommit, WriteOutcome)> {
        let (table, writes, replacing) = (part.table, &part.writes, part.replacing());
        // It ends here: with no other reference to the view, the commit changes it in place.
        let (view, _pin) = table.pinned_view();
        let changes = Changes::of(table, &view, writes)?;
        let mut attempt = Attempt {
            term: self,
            table,
            entry: replacing.map_or_else(|| table.entry(), |it| Arc::clone(&it.entry)),
            marks_partitions: !replacing.is_some_and(Staged::changes_config),
            instant: self.request(table, changes.action).await?,
            rows: PlacedRows::new(self),
            view,
            changes,
        };
        let written = attempt.write().await;
        pending.push((table, attempt.instant));
        let (mut metadata, outcome) = written?;
        Producers::add_to(
            &mut metadata,
            writes.iter().filter_map(|it| it.sequenced.as_ref()),
        )?;
        Ok((ReadyCommit::new(table, attempt.instant, metadata), outcome))
    }
}

struct Attempt<'a> {
    term: &'a Term,
    table: &'a Table,
    entry: Arc<TableEntry>,
    /// The marker of another kind of partition could hide the present ones from Spark.
    marks_partitions: bool,
    instant: Instant,
    rows: PlacedRows,
    view: FileView,
    changes: Changes,
}

impl Attempt<'_> {
    async fn write(&mut self) -> Result<(CommitMetadata, WriteOutcome)> {
        let config = &self.entry.info.config;
        // Only placing shows whether a group must be replaced, and so which action this is.
        let may_replace = config.table_type == TableType::MergeOnRead
            && (config.buckets.is_some() || self.entry.is_attached());
        let (mut outcome, mut tombstones) = Default::default();
        let begin = OptionFuture::from((!may_replace).then(|| self.begin()));
        let (begun, work) = join(begin, self.place(&mut outcome, &mut tombstones)).await;
        begun.transpose()?;
        let work = work?;
        if work.iter().any(|group| group.replaces) {
            self.instant.action = Action::ReplaceCommit;
            let pending = &mut self.table.state.lock().pending;
            pending.insert(self.instant.requested, self.instant);
        }
        if may_replace {
            self.begin().await?;
        }
        self.term.env.fault_point("commit.placed");
        if self.marks_partitions {
            self.mark_new_partitions(&work).await?;
        }

        let mut metadata = self.entry.new_commit(self.changes.operation.clone());
        let overwritten = self.changes.overwritten.iter();
        let overwritten: Vec<_> = overwritten.flat_map(|it| self.view.slices_in(it)).collect();
        outcome.rows_replaced = overwritten.iter().map(|slice| slice.live_rows).sum();
        let rewritten = work.iter().filter(|it| it.replaces).map(|it| &it.slice);
        metadata.replace(overwritten.into_iter().chain(rewritten));
        let tasks = (0..)
            .zip(work)
            .map(|(number, group)| self.write_group(number, group));
        metadata.stats = all(tasks.collect(), SMALL_TASKS_AT_ONCE).await?.concat();
        self.term.env.fault_point("commit.written");

        tombstones.cleared = (self.table.state.lock().tombstone_lanes())
            .filter(|lane| self.changes.overwritten.contains(*lane))
            .map(str::to_owned)
            .collect();
        tombstones.add_to(&mut metadata)?;
        Ok((metadata, outcome))
    }

    async fn begin(&self) -> Result<()> {
        let Instant {
            requested, action, ..
        } = self.instant;
        let files = begin_files(
            requested,
            action,
            &self.changes.operation,
            &self.term.mark(),
        )?;
        self.table.store.put_all(files).await?;
        self.term.env.fault_point("commit.begun");
        Ok(())
    }

    async fn place(
        &self,
        outcome: &mut WriteOutcome,
        tombstones: &mut TombstoneChanges,
    ) -> Result<Vec<GroupWork>> {
        let placer = Placer {
            term: self.term,
            table: self.table,
            info: Arc::clone(&self.entry.info),
            view: &self.view,
            membership: &self.rows.membership,
            instant: self.instant.requested,
            job: self.rows.job,
            previews: false,
        };
        let mut assigner = Assigner {
            table: &self.entry.info,
            env: &self.term.env,
            group_rows: self.rows.membership.group_rows,
            balance: Balance::new(&self.rows.membership, &self.view),
        };
        let mut work = Vec::new();
        for mut placed in placer.place(&self.changes).await? {
            outcome.rows_ignored += placed.placement.ignored;
            tombstones.added.extend(placed.placement.tombstones.take());
            work.extend(assigner.assign(placed)?);
        }
        Ok(work)
    }

    async fn write_group(&self, number: u32, group: GroupWork) -> Result<Vec<WriteStat>> {
        let env = &self.term.env;
        if !group.replaces {
            let owner = self.rows.membership.owner(&group.slice.file_id)?;
            let owner = self.term.worker(owner)?;
            let task = WriteTask {
                table: Arc::clone(&self.entry.info),
                instant: self.instant.requested,
                number,
                slice: group.slice,
                changes: group.changes,
                new_rows: group.new_rows,
            };
            return Ok(vec![
                env.spawn(async move { owner.write(task).await }).await?,
            ]);
        }
        let changes = group.changes.clone();
        let new_rows = group.new_rows.as_ref().map_or(0, |run| run.row_count());
        let file_id = group.slice.file_id.clone();
        let task = ServiceTask::Rebucket(self.replacement(number, group));
        let mut stats = self.term.write_at_owner(file_id, task).await?;
        for stat in &mut stats {
            stat.inserts = changes.inserts + new_rows;
            (stat.updates, stat.deletes) = (changes.updates, changes.deletes);
        }
        Ok(stats)
    }

    /// Writes the group, with its changes laid over it, as a new one.
    fn replacement(&self, number: u32, group: GroupWork) -> RebucketTask {
        let (info, slice) = (&self.entry.info, group.slice);
        let overlay = GroupOverlay {
            number,
            changes: group.changes,
            new_rows: group.new_rows,
        };
        let in_partition = BTreeMap::from([(slice.file_id.clone(), overlay)]);
        let uncommitted = Uncommitted {
            time: self.instant.requested,
            groups: BTreeMap::from([(slice.partition.clone(), in_partition)]),
        };
        RebucketTask {
            table: Arc::new(TableInfo {
                uncommitted: Some(Arc::new(uncommitted)),
                ..TableInfo::clone(info)
            }),
            instant: self.instant.requested,
            first_number: number,
            file_ids: vec![successor_id(&self.term.env, info, &slice)],
            inputs: vec![slice],
        }
    }

    /// Spark skips a folder without partition metadata, and looks no deeper than one with it.
    async fn mark_new_partitions(&self, work: &[GroupWork]) -> Result<()> {
        let written = work.iter().map(|group| group.slice.partition.as_str());
        let new: BTreeSet<_> = written.filter(|it| !self.view.has_partition(it)).collect();
        if new.is_empty() {
            return Ok(());
        }
        if may_nest(&self.entry.info) {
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
