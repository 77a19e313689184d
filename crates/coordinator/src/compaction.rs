//! Major compaction, which runs beside writers and readers.
//!
//! Planning waits its turn among the writes, so every log of a planned slice is either in the
//! plan or later than it. A plan is never abandoned: while it is pending, Hudi's readers ignore
//! the base files that it has written so far, and without it those would hide later logs.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use grebe_base::{Error, Result};
use grebe_hudi::{
    Action, CommitMetadata, CompactionOperation, CompactionPlan, FileSlice, FileView, Instant,
    InstantTime, Operation, State, TableType, WriteStat,
};
use grebe_worker::CompactionTask;

use crate::partitions::{PartitionValues, matching};
use crate::retry::retry;
use crate::table::Table;
use crate::term::Term;

/// After these, the plan waits for the next COMPACT statement or the next start.
const BACKGROUND_ATTEMPTS: u32 = 12;

impl Term {
    pub async fn compact(
        self: Arc<Self>,
        table: Arc<Table>,
        partition: Vec<(String, Option<String>)>,
        wait: bool,
    ) -> Result<usize> {
        if table.info().config.table_type == TableType::CopyOnWrite {
            return Err(Error::invalid(format!(
                "table {} is copy-on-write, and so has no logs to compact",
                table.info().name
            )));
        }
        if !wait {
            let groups = self.plan(&table, &partition).await?;
            self.compact_in_background(&table);
            return Ok(groups);
        }
        // A group can be in one plan at a time, and may have had more logs since its last.
        self.run_plans(&table).await?;
        let groups = self.plan(&table, &partition).await?;
        let outcome = self.run_plans(&table).await;
        outcome.inspect_err(|_| self.compact_in_background(&table))?;
        Ok(groups)
    }

    async fn plan(
        self: &Arc<Self>,
        table: &Arc<Table>,
        partition: &PartitionValues,
    ) -> Result<usize> {
        let _open = table.keep_open().await?;
        let _turn = self.turn_alone(table).await?;
        let slices: Vec<_> = {
            let state = table.state.lock();
            let partitions = matching(table.info(), partition, state.view.partitions())?;
            let planned = state.compacting_groups();
            (partitions.iter().flat_map(|it| state.view.slices_in(it)))
                .filter(|it| {
                    !it.logs.is_empty() && !planned.contains(&(&it.partition, &it.file_id))
                })
                .cloned()
                .collect()
        };
        if !slices.is_empty() {
            self.plan_compaction(table, CompactionPlan::of(&slices))
                .await?;
        }
        Ok(slices.len())
    }

    pub fn compact_in_background(self: &Arc<Self>, table: &Arc<Table>) {
        // One run that has yet to start is enough: it takes every plan that is pending by then.
        let Ok(queued) = Arc::clone(&table.queued_compaction).try_lock_owned() else {
            return;
        };
        let (term, table) = (Arc::clone(self), Arc::clone(table));
        self.run(async move {
            drop((table.compaction_turn.lock().await, queued));
            let outcome = retry(BACKGROUND_ATTEMPTS, &term.ending, || term.run_plans(&table)).await;
            if let (Err(cause), true, Ok(())) = (&outcome, term.leads(), table.check_not_dropped())
            {
                tracing::warn!(%cause, table = table.info().name, "a compaction failed");
            }
            outcome
        });
    }

    /// Completes the plans that are pending now.
    async fn run_plans(&self, table: &Table) -> Result<()> {
        let _turn = table.compaction_turn.lock().await;
        let _open = table.keep_open().await?;
        let plans = table.state.lock().compactions.clone();
        for (requested, plan) in plans {
            self.run_plan(table, requested, &plan).await?;
        }
        Ok(())
    }

    async fn run_plan(
        &self,
        table: &Table,
        requested: InstantTime,
        plan: &CompactionPlan,
    ) -> Result<()> {
        let instant = Instant {
            requested,
            action: Action::Compaction,
            state: State::Inflight,
        };
        table.store.put(&instant.path(), Bytes::new()).await?;
        table.state.lock().pending.insert(requested, instant);

        let view = table.view();
        let task = |(number, operation)| {
            Some(CompactionTask {
                table: Arc::clone(table.info()),
                instant: requested,
                number,
                slice: Arc::new(planned_slice(&view, operation)?),
            })
        };
        let tasks: Vec<_> = (0..).zip(&plan.operations).filter_map(task).collect();
        let at_once = self.env.parallelism() * self.membership().workers.len().max(1);
        let stats = stream::iter(tasks).map(|task| self.compact_slice(table, task));
        // Every task has ended before a failure is reported, so that no two attempts overlap.
        let stats: Vec<_> = stats.buffered(at_once).collect().await;

        let mut metadata = CommitMetadata::new(Operation::Compact, table.avro_schema.clone());
        metadata.stats = stats.into_iter().collect::<Result<_>>()?;
        self.commit(table, instant, metadata).await.map(drop)
    }

    async fn compact_slice(&self, table: &Table, task: CompactionTask) -> Result<WriteStat> {
        table.check_not_dropped()?;
        if !self.leads() {
            return Err(Self::ended());
        }
        let owner = self.worker(self.membership().owner(&task.slice.file_id)?)?;
        self.env
            .spawn(async move { owner.compact(task).await })
            .await
    }
}

/// `None` if an overwrite has replaced the group since.
fn planned_slice(view: &FileView, operation: &CompactionOperation) -> Option<FileSlice> {
    let mut slice = FileSlice::clone(view.slice(&operation.partition, &operation.file_id)?);
    slice.logs.truncate(operation.log_files.len());
    Some(slice)
}
