//! The coordinator's side of a query.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_stream::try_stream;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::execute_stream;
use datafusion_distributed::{
    DistributedMetricsFormat, display_plan_ascii, rewrite_distributed_plan_with_metrics,
};
use futures::future::{self, join_all};
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Env, ErrorKind, Result};
use grebe_cluster::{Membership, WorkerRecord};
use grebe_rpc::RemoteWorkers;
use grebe_worker::{Worker, WorkerId};

use super::channels::count_tasks;
use super::crew::Crew;
use super::host::cluster_state;
use super::stages::Stager;
use super::{Plan, subqueries};
use crate::error::Classify;
use crate::hive::HiveTable;
use crate::runtime::{Batches, Runtime, explanation, has_join, physical_plan};
use crate::scan::TableSnapshot;
use crate::syntax::Explain;

/// How often a query starts again after a worker, or its storage, did not answer.
const RERUNS: usize = 3;
/// A task that nobody had to read from never reports.
const METRICS_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Dispatcher {
    pub(super) runtime: Arc<Runtime>,
    pub(super) workers: RemoteWorkers,
    pub(super) worker: Arc<Worker>,
    pub(super) state: SessionState,
    /// The same, but it joins by sorting, which can spill where a hash join cannot.
    spilling_state: SessionState,
    env: Env,
}

/// How the next try at a query differs from the first.
#[derive(Default)]
struct Attempt {
    /// A dead worker stays a member until its lease ends, and any other can read its slices.
    shunned: BTreeSet<WorkerId>,
    reruns: usize,
    spilling: bool,
    measured: bool,
}

struct Staged {
    whole: Plan,
    /// `None` if it reads no slice.
    divided: Option<Plan>,
    context: Arc<TaskContext>,
}

impl Staged {
    fn start(&self) -> Result<Batches> {
        let plan = Arc::clone(self.divided.as_ref().unwrap_or(&self.whole));
        let batches = execute_stream(plan, Arc::clone(&self.context)).classify()?;
        Ok(batches.map(Classify::classify).boxed())
    }
}

impl Dispatcher {
    pub fn new(
        runtime: Arc<Runtime>,
        workers: RemoteWorkers,
        worker: Arc<Worker>,
        env: Env,
    ) -> Result<Self> {
        let state = cluster_state(&runtime, &worker, &workers).classify()?;
        let mut spilling_state = state.clone();
        let options = spilling_state.config_mut().options_mut();
        options.optimizer.prefer_hash_join = false;
        Ok(Self {
            runtime,
            workers,
            worker,
            state,
            spilling_state,
            env,
        })
    }

    /// Whether `plan`, whose tables have their snapshots, has work for workers.
    pub fn wants(plan: &LogicalPlan) -> bool {
        let mut found = false;
        let search = plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                found |= source_as_provider(&scan.source)
                    .is_ok_and(|it| it.is::<TableSnapshot>() || it.is::<HiveTable>());
            }
            Ok(TreeNodeRecursion::Continue)
        });
        search.is_ok() && found
    }

    /// Every member, with the number of its query tasks if it answers.
    pub async fn workers(&self) -> Vec<(WorkerRecord, Option<u64>)> {
        let roster = self.workers.roster();
        let ask = async |worker: WorkerRecord| {
            let tasks = count_tasks(&self.workers, &worker.name).await;
            (worker, tasks)
        };
        join_all(roster.workers.iter().map(|it| ask(it.worker.clone()))).await
    }

    pub fn run(self: &Arc<Self>, plan: LogicalPlan) -> Result<Batches> {
        Ok(self.run_optimized(self.runtime.optimize(plan)?))
    }

    fn run_optimized(self: &Arc<Self>, plan: LogicalPlan) -> Batches {
        let this = Arc::clone(self);
        let rows = try_stream! {
            let plan = this.settle_subqueries(plan).await?;
            let (_, first, mut rest) = this.first_rows(&plan, Attempt::default()).await?;
            if let Some(first) = first {
                yield first;
                while let Some(batch) = rest.try_next().await? {
                    yield batch;
                }
            }
            // Until here it has pinned the files that the workers read.
            drop(plan);
        };
        rows.boxed()
    }

    async fn settle_subqueries(self: &Arc<Self>, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        while let Some(subquery) = subqueries::find(&plan)? {
            let rows = self.run_optimized(LogicalPlan::clone(&subquery.subquery));
            let value = subqueries::value_of(&subquery, rows).await?;
            plan = subqueries::replace(plan, &subquery, &value)?;
        }
        Ok(plan)
    }

    /// Runs the plan until it has a row or has ended. So far nothing stops it from starting again.
    async fn first_rows(
        &self,
        plan: &LogicalPlan,
        mut attempt: Attempt,
    ) -> Result<(Staged, Option<RecordBatch>, Batches)> {
        loop {
            let staged = self.stage(plan, &attempt).await?;
            let has_rows = |batch: &RecordBatch| future::ready(batch.num_rows() > 0);
            let mut rows = staged.start()?.try_filter(has_rows).boxed();
            let error = match rows.try_next().await {
                Ok(first) => return Ok((staged, first, rows)),
                Err(error) => error,
            };
            drop((rows, staged));
            match error.kind() {
                ErrorKind::Unavailable if attempt.reruns < RERUNS => {
                    tracing::info!("running a query again: {error}");
                    let silent = self.workers().await.into_iter();
                    let silent = silent.filter(|(_, tasks)| tasks.is_none());
                    attempt.shunned = silent.map(|(worker, _)| worker.name).collect();
                    attempt.reruns += 1;
                }
                ErrorKind::ResourceExhausted if !attempt.spilling && has_join(plan)? => {
                    attempt.spilling = true;
                }
                _ => return Err(error),
            }
        }
    }

    async fn stage(&self, plan: &LogicalPlan, attempt: &Attempt) -> Result<Staged> {
        let state = match attempt.spilling {
            true => &self.spilling_state,
            false => &self.state,
        };
        let whole = physical_plan(state, plan).await?;
        let mut members = Membership::clone(&self.workers.roster().membership);
        members.workers.retain(|it| !attempt.shunned.contains(it));
        let crew = Crew::of(&whole, &Arc::new(members)).classify()?;
        if crew.workers.is_empty() {
            return Ok(Staged {
                whole,
                divided: None,
                context: state.task_ctx(),
            });
        }
        let stager = Stager::new(crew, state, attempt.measured, &self.env).classify()?;
        Ok(Staged {
            divided: Some(stager.stage(Arc::clone(&whole)).await.classify()?),
            whole,
            context: stager.context,
        })
    }

    pub async fn explain(
        self: &Arc<Self>,
        plan: LogicalPlan,
        explain: Explain,
    ) -> Result<RecordBatch> {
        let logical = self.runtime.optimize(plan)?;
        let plan = self.settle_subqueries(logical.clone()).await?;
        if explain.analyze {
            return explanation([("Plan with Metrics", self.measure(&plan).await?)]);
        }
        let staged = self.stage(&plan, &Attempt::default()).await?;
        let whole = DisplayableExecutionPlan::new(staged.whole.as_ref());
        let divided = (staged.divided).map(|plan| display_plan_ascii(plan.as_ref(), false));
        let plans = [
            ("logical_plan", logical.display_indent().to_string()),
            ("physical_plan", explain.show(whole)),
        ];
        explanation((plans.into_iter()).chain(divided.map(|plan| ("distributed_plan", plan))))
    }

    async fn measure(&self, plan: &LogicalPlan) -> Result<String> {
        let attempt = Attempt {
            measured: true,
            ..Attempt::default()
        };
        let (staged, first, rest) = self.first_rows(plan, attempt).await?;
        if first.is_some() {
            rest.try_for_each(async |_| Ok(())).await?;
        }
        let plan = staged.divided.unwrap_or(staged.whole);
        let format = DistributedMetricsFormat::PerTask;
        let measured = rewrite_distributed_plan_with_metrics(Arc::clone(&plan), format);
        let Ok(measured) = tokio::time::timeout(METRICS_TIMEOUT, measured).await else {
            let plan = display_plan_ascii(plan.as_ref(), false);
            return Ok(format!("No metrics: some tasks sent none.\n{plan}"));
        };
        Ok(display_plan_ascii(measured.classify()?.as_ref(), true))
    }
}
