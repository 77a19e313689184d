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
use grebe_worker::{CompactionTask, ServiceTask};

use super::policy::compaction_due;
use super::{CompactionKind, Loop};
use crate::catalog::Event;
use crate::table::{ReadyCommit, Table};
use crate::tasks::all;
use crate::term::Term;

/// Whether a user waits for the work, or it yields to theirs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    Foreground,
    Background,
}

impl Term {
    /// One round of the background loop.
    pub(super) async fn reshape(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let _turn = table.services.reshaping_turn.lock().await;
        let _open = table.keep_open().await?;
        let settings = &table.settings();
        let is_due = |kind| move |slice: &FileSlice| compaction_due(slice, settings) == Some(kind);
        let any_due = |kind| table.view().slices().any(|slice| is_due(kind)(slice));
        let has_plans = !table.state.lock().compactions.is_empty();
        if !(has_plans || any_due(CompactionKind::Major) || any_due(CompactionKind::Minor)) {
            return Ok(());
        }
        self.check_room().await?;
        self.run_plans(table, Priority::Background).await?;
        if any_due(CompactionKind::Major) || any_due(CompactionKind::Minor) {
            self.check_no_other_writer(table).await?;
        }
        if any_due(CompactionKind::Major) {
            self.plan_major(table, is_due(CompactionKind::Major))
                .await?;
            self.run_plans(table, Priority::Background).await?;
        }
        if any_due(CompactionKind::Minor) {
            self.run_minor(table, is_due(CompactionKind::Minor), Priority::Background)
                .await?;
        }
        Ok(())
    }

    /// Gives the number of file groups that it takes on.
    pub(super) async fn compact(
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
            && let Ok(_turn) = table.services.reshaping_turn.try_lock()
        {
            let _open = table.keep_open().await?;
            let groups = self.plan_major(&table, chosen).await?;
            self.wake(&table, Loop::Reshaping);
            return Ok(groups);
        }
        let queued = Arc::clone(&self.queued_compactions).try_acquire_owned();
        let queued =
            queued.map_err(|_| Error::exhausted("too many compactions are queued already"))?;
        let groups = table.view().slices().filter(|slice| chosen(slice)).count();
        self.clone().run(async move {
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
        let _turn = table.services.reshaping_turn.lock().await;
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
            .inspect_err(|_| self.wake(table, Loop::Reshaping))
    }

    async fn plan_major(
        self: &Arc<Self>,
        table: &Arc<Table>,
        chosen: impl Fn(&FileSlice) -> bool,
    ) -> Result<usize> {
        let _no_writes = self.turn_alone(table).await?;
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
            let event = |requested| Event::PlanCompaction { requested, plan };
            let requested = self.enact(table, event, |_| {}).await?;
            let partitions = slices.iter().map(|slice| &slice.partition);
            (table.services.compactions.lock()).initiate(
                requested,
                CompactionKind::Major,
                partitions,
            );
        }
        Ok(slices.len())
    }

    /// Completes the pending major plans. The caller has the reshaping turn.
    pub async fn run_plans(self: &Arc<Self>, table: &Arc<Table>, priority: Priority) -> Result<()> {
        let plans = table.state.lock().compactions.clone();
        for (requested, plan) in plans {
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
        let log = &table.services.compactions;
        log.lock()
            .initiate(id, kind, plan.operations.iter().map(|it| &it.partition));
        log.lock().start(id, self.env.unix_millis());
        let outcome = work.await;
        log.lock().end(id, self.env.unix_millis(), &outcome);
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
            let (now, grace) = (self.env.unix_millis(), self.paused_node_grace);
            (table.state.lock().doubts).hold_archival(Some(requested), now, grace);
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
        let no_writes = self.turn_alone(table).await?;
        let (view, _pin) = table.pinned_view();
        let slices: Vec<_> = view.slices().filter(|it| chosen(it)).cloned().collect();
        if slices.is_empty() {
            return Ok(0);
        }
        let instant = self.request(table, Action::LogCompaction).await?;
        drop((no_writes, view));

        let (plan, groups) = (CompactionPlan::of(&slices), slices.len());
        let work = async {
            table
                .begin(instant, plan.log_compaction_avro(&self.mark())?)
                .await?;
            self.compact_slices(table, instant, (0..).zip(slices).collect(), priority)
                .await
        };
        let outcome = self
            .logged(table, instant.requested, CompactionKind::Minor, &plan, work)
            .await;
        self.or_roll_back(table, instant, outcome)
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
            let membership = self.membership();
            let owner = membership.owner(&slice.file_id)?;
            (table.services.compactions.lock()).assign(instant.requested, &slice.partition, owner);
            let owner = self.worker(owner)?;
            let task = CompactionTask {
                table: table.info(),
                instant: instant.requested,
                number,
                slice,
            };
            let work = async move {
                match is_major {
                    true => owner.compact(task).await.map(|stat| vec![stat]),
                    false => owner
                        .service(ServiceTask::MergeLogs(task))
                        .await?
                        .into_files(),
                }
            };
            self.env.spawn(work).await
        };
        let operation = if is_major {
            Operation::Compact
        } else {
            Operation::LogCompact
        };
        let mut metadata = table.entry().new_commit(operation);
        let tasks = slices.into_iter().map(compact).collect();
        metadata.stats = self.run_tasks(table, tasks, priority).await?;
        self.commit(ReadyCommit::new(table, instant, metadata))
            .await
            .map(drop)
    }

    /// Every task has ended before a failure is reported, so that no two attempts overlap.
    pub async fn run_tasks(
        &self,
        table: &Table,
        tasks: Vec<impl Future<Output = Result<Vec<WriteStat>>>>,
        priority: Priority,
    ) -> Result<Vec<WriteStat>> {
        let for_each_worker = match priority {
            Priority::Foreground => self.env.parallelism(),
            Priority::Background => 1,
        };
        let at_once = for_each_worker * self.membership().workers.len().max(1);
        let unless_stopped = |task| async move {
            table.check_not_dropped()?;
            if !self.leads() {
                return Err(Self::ended());
            }
            task.await
        };
        let tasks = tasks.into_iter().map(unless_stopped).collect();
        Ok(all(tasks, at_once).await?.concat())
    }

    /// Has the owner of a file group do a task that writes files.
    pub async fn write_at_owner(
        &self,
        file_id: String,
        task: ServiceTask,
    ) -> Result<Vec<WriteStat>> {
        let owner = self.worker(self.membership().owner(&file_id)?)?;
        let work = async move { owner.service(task).await };
        self.env.spawn(work).await?.into_files()
    }
}
