//! Compaction, which runs beside writers and readers.
//!
//! Planning waits its turn among the writes, so every log of a planned slice is either in the
//! plan or later than it.
//!
//! A major plan is never abandoned: while it is pending, Hudi's readers ignore the base files
//! that it has written so far, and without it those would hide later logs. A minor compaction
//! writes only logs, and is rolled back like any write.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_hudi::{
    Action, CompactionPlan, FileSlice, Instant, InstantTime, Operation, State, TableType,
    WriteStat, base_file_name, file_path,
};
use grebe_tasks::{CompactionTask, LogMerge};

use super::policy::compaction_due;
use super::schedule::Loop;
use super::{CompactionKind, Services};
use crate::commits::{Proposal, ReadyCommit, TimelineChange};
use crate::table::Table;
use crate::term::Term;
use crate::workers::all;

/// Whether the work may have all the cores, or yields to users' work.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    Foreground,
    Background,
}

impl Services {
    /// One round of the background loop.
    pub(super) async fn compact_what_is_due(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let _turn = self.compaction_turn(table).await;
        let _open = table.keep_open().await?;
        let settings = &table.settings();
        let is_due = |kind| move |slice: &FileSlice| compaction_due(slice, settings) == Some(kind);
        let any_due = |kind| table.view().slices().any(|slice| is_due(kind)(slice));
        let has_plans = !table.state.lock().compactions.is_empty();
        if !(has_plans || any_due(CompactionKind::Major) || any_due(CompactionKind::Minor)) {
            return Ok(());
        }
        self.term.check_room().await?;
        let priority = match Self::pressure(table).is_urgent() {
            true => Priority::Foreground,
            false => Priority::Background,
        };
        self.run_plans(table, priority).await?;
        if any_due(CompactionKind::Major) || any_due(CompactionKind::Minor) {
            self.other_writers.check_none(table).await?;
        }
        if any_due(CompactionKind::Major) {
            self.plan_major(table, is_due(CompactionKind::Major))
                .await?;
            self.run_plans(table, priority).await?;
        }
        if any_due(CompactionKind::Minor) {
            self.run_minor(table, is_due(CompactionKind::Minor), priority)
                .await?;
        }
        Ok(())
    }

    /// Gives the number of file groups that it takes on.
    pub async fn compact(
        self: Arc<Self>,
        table: Arc<Table>,
        kind: CompactionKind,
        partitions: BTreeSet<String>,
        wait: bool,
    ) -> Result<usize> {
        if table.info().config.table_type == TableType::CopyOnWrite {
            let name = &table.info().name;
            return Err(Error::invalid(format!(
                "table {name} is copy-on-write, and so has no logs to compact"
            )));
        }
        let fewest_logs = if kind == CompactionKind::Minor { 2 } else { 1 };
        let chosen = move |slice: &FileSlice| {
            slice.logs.len() >= fewest_logs && partitions.contains(&slice.partition)
        };
        if wait {
            return self
                .compact_now(&table, kind, chosen, Priority::Foreground)
                .await;
        }
        // A major plan is durable at once, unless it has to wait for other work on its groups.
        if kind == CompactionKind::Major
            && let Ok(_turn) = Arc::clone(&self.of(&table).compaction_turn).try_lock_owned()
        {
            let _open = table.keep_open().await?;
            let groups = self.plan_major(&table, chosen).await?;
            self.wake(&table, Loop::Compaction);
            return Ok(groups);
        }
        let queued = Arc::clone(&self.queued_compactions).try_acquire_owned();
        let queued =
            queued.map_err(|_| Error::exhausted("too many compactions are queued already"))?;
        let groups = table.view().slices().filter(|slice| chosen(slice)).count();
        self.term.clone().run(async move {
            let _queued = queued;
            self.compact_now(&table, kind, chosen, Priority::Background)
                .await
        });
        Ok(groups)
    }

    pub async fn compact_all_logs(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let has_logs = |slice: &FileSlice| !slice.logs.is_empty();
        let compact =
            self.compact_now(table, CompactionKind::Major, has_logs, Priority::Foreground);
        compact.await.map(drop)
    }

    async fn compact_now(
        self: &Arc<Self>,
        table: &Arc<Table>,
        kind: CompactionKind,
        chosen: impl Fn(&FileSlice) -> bool,
        priority: Priority,
    ) -> Result<usize> {
        let _turn = self.compaction_turn(table).await;
        let _open = table.keep_open().await?;
        let compact = async {
            // A group can be in one plan at a time, and may have had more logs since its last.
            self.run_plans(table, priority).await?;
            if kind == CompactionKind::Minor {
                return self.run_minor(table, chosen, priority).await;
            }
            let groups = self.plan_major(table, chosen).await?;
            self.run_plans(table, priority).await.map(|()| groups)
        };
        compact
            .await
            .inspect_err(|_| self.wake(table, Loop::Compaction))
    }

    async fn plan_major(
        self: &Arc<Self>,
        table: &Arc<Table>,
        chosen: impl Fn(&FileSlice) -> bool,
    ) -> Result<usize> {
        let no_writes = self.writes.turn_alone(table).await?;
        let slices: Vec<_> = {
            let state = table.state.lock();
            let planned = state.compacting_groups();
            let is_free = |it: &FileSlice| !planned.contains(&(&it.partition, &it.file_id));
            let slices = state.current.view.slices();
            slices
                .filter(|it| chosen(it) && is_free(it))
                .cloned()
                .collect()
        };
        if !slices.is_empty() {
            let plan = CompactionPlan::of(&slices);
            let plan = Proposal::new(table, TimelineChange::PlanCompaction(plan));
            let decided = self.commits.decide(vec![plan], None).await?;
            drop(no_writes);
            decided.publication.await?;
            let requested = decided.times[0];
            let partitions = slices.iter().map(|slice| &slice.partition);
            (self.of(table).compactions.lock()).initiate(
                requested,
                CompactionKind::Major,
                partitions,
            );
        }
        Ok(slices.len())
    }

    /// Completes the pending major plans. The caller has the compaction turn.
    pub async fn run_plans(self: &Arc<Self>, table: &Arc<Table>, priority: Priority) -> Result<()> {
        let plans = table.state.lock().compactions.clone();
        for (requested, plan) in plans {
            // Without its plan on the timeline, a new base file would hide later logs.
            self.commits.publish_backlog(table).await?;
            let work = self.run_major(table, requested, &plan, priority);
            self.logged(table, requested, CompactionKind::Major, &plan, work)
                .await?;
        }
        Ok(())
    }

    async fn logged(
        &self,
        table: &Table,
        id: InstantTime,
        kind: CompactionKind,
        plan: &CompactionPlan,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let own = self.of(table);
        let log = &own.compactions;
        log.lock()
            .initiate(id, kind, plan.operations.iter().map(|it| &it.partition));
        log.lock().start(id, self.term.env.unix_millis());
        let outcome = work.await;
        log.lock().end(id, self.term.env.unix_millis(), &outcome);
        outcome
    }

    async fn run_major(
        self: &Arc<Self>,
        table: &Arc<Table>,
        requested: InstantTime,
        plan: &CompactionPlan,
        priority: Priority,
    ) -> Result<()> {
        let instant = Instant {
            requested,
            action: Action::Compaction,
            state: State::Inflight,
        };
        table.store.put(&instant.path(), Bytes::new()).await?;
        if table.state.lock().pending.insert(requested, instant) == Some(instant) {
            // A file of the earlier attempt may yet land, and bring back a group that was replaced.
            (table.late_files.lock()).hold_archival(Some(requested), self.term.end_of_grace());
        }

        let (view, _pin) = table.pinned_view();
        let (mut slices, mut leftovers) = (Vec::new(), Vec::new());
        for (number, planned) in (0..).zip(&plan.operations) {
            if let Some(current) = view.slice(&planned.partition, &planned.file_id) {
                let mut slice = FileSlice::clone(current);
                slice.logs.truncate(planned.log_files.len());
                slices.push((number, Arc::new(slice)));
            } else {
                // An overwrite has replaced the group, perhaps after an earlier attempt.
                let name = base_file_name(&planned.file_id, number, requested);
                leftovers.push(file_path(&planned.partition, &name));
            }
        }
        drop(view);
        if !leftovers.is_empty() {
            table.store.delete(&leftovers).await?;
        }
        self.compact_slices(table, instant, slices, priority).await
    }

    async fn run_minor(
        self: &Arc<Self>,
        table: &Arc<Table>,
        chosen: impl Fn(&FileSlice) -> bool,
        priority: Priority,
    ) -> Result<usize> {
        let no_writes = self.writes.turn_alone(table).await?;
        let (view, _pin) = table.pinned_view();
        let slices: Vec<_> = view.slices().filter(|it| chosen(it)).cloned().collect();
        if slices.is_empty() {
            return Ok(0);
        }
        let instant = self.times.request(table, Action::LogCompaction).await?;
        drop((no_writes, view));

        let (plan, groups) = (CompactionPlan::of(&slices), slices.len());
        let work = async {
            table
                .begin(instant, plan.log_compaction_avro(&self.term.mark())?)
                .await?;
            self.compact_slices(table, instant, (0..).zip(slices).collect(), priority)
                .await
        };
        let outcome = self
            .logged(table, instant.requested, CompactionKind::Minor, &plan, work)
            .await;
        self.commits
            .or_roll_back(table, instant, outcome)
            .await
            .map(|()| groups)
    }

    async fn compact_slices(
        self: &Arc<Self>,
        table: &Arc<Table>,
        instant: Instant,
        slices: Vec<(u32, Arc<FileSlice>)>,
        priority: Priority,
    ) -> Result<()> {
        let is_major = instant.action == Action::Compaction;
        let compact = |(number, slice): (u32, Arc<FileSlice>)| async move {
            let membership = self.workers.membership();
            let owner = membership.owner(&slice.file_id)?;
            (self.of(table).compactions.lock()).assign(instant.requested, &slice.partition, owner);
            let owner = self.workers.channel(owner)?;
            let task = CompactionTask {
                table: table.info(),
                instant: instant.requested,
                number,
                slice,
            };
            let work = async move {
                let stat = match is_major {
                    true => owner.compact(task).await?,
                    false => owner.run(LogMerge(task)).await?,
                };
                Ok(vec![stat])
            };
            self.term.env.spawn(work).await
        };
        let operation = if is_major {
            Operation::Compact
        } else {
            Operation::LogCompact
        };
        let mut metadata = table.entry().new_commit(operation);
        let tasks = slices.into_iter().map(compact).collect();
        metadata.stats = self.run_tasks(table, tasks, priority).await?;
        let commit = ReadyCommit::new(instant, metadata).propose(table);
        self.commits.commit(commit).await.map(drop)
    }

    /// Every task has ended before a failure is reported, so that no two attempts overlap.
    pub async fn run_tasks(
        &self,
        table: &Table,
        tasks: Vec<impl Future<Output = Result<Vec<WriteStat>>>>,
        priority: Priority,
    ) -> Result<Vec<WriteStat>> {
        let for_each_worker = match priority {
            Priority::Foreground => self.term.env.parallelism(),
            Priority::Background => 1,
        };
        let at_once = for_each_worker * self.workers.membership().workers.len().max(1);
        let unless_stopped = |task| async move {
            table.check_writable()?;
            if !self.term.leads() {
                return Err(Term::ended());
            }
            task.await
        };
        let tasks = tasks.into_iter().map(unless_stopped).collect();
        Ok(all(tasks, at_once).await?.concat())
    }
}
