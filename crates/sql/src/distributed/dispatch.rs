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
use datafusion_distributed::{
    DistributedMetricsFormat, display_plan_ascii, rewrite_distributed_plan_with_metrics,
};
use futures::future::{join_all, try_join, try_join_all};
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Env, Error, ErrorKind, Result};
use grebe_cluster::{Membership, WorkerRecord};
use grebe_rpc::RemoteWorkers;
use grebe_worker::{Worker, WorkerId};

use super::channels::count_tasks;
use super::host::cluster_state;
use super::participants::Participants;
use super::stages::Stager;
use super::{Plan, subqueries};
use crate::error::Classify;
use crate::hive::HiveTable;
use crate::restraints::{Fallback, restrain};
use crate::runtime::{Batches, Runtime, explanation, start};
use crate::scan::{TableSnapshot, is_lookup};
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
    env: Env,
}

/// How the next try at a query differs from the first.
#[derive(Default)]
struct Attempt {
    /// A dead worker stays a member until its lease ends, and any other can read its slices.
    shunned: BTreeSet<WorkerId>,
    reruns: usize,
    fallback: Option<Fallback>,
    measured: bool,
    /// A lookup holds next to nothing, and so never waits for memory.
    is_lookup: bool,
}

struct Staged {
    whole: Plan,
    /// `None` if it reads no slice.
    divided: Option<Plan>,
    workers: Vec<WorkerId>,
    context: Arc<TaskContext>,
}

impl Dispatcher {
    pub fn new(
        runtime: Arc<Runtime>,
        workers: RemoteWorkers,
        worker: Arc<Worker>,
        env: Env,
    ) -> Result<Self> {
        let state = cluster_state(&runtime, &worker, &workers).classify()?;
        Ok(Self {
            runtime,
            workers,
            worker,
            state,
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
        let attempt = Attempt {
            is_lookup: is_lookup(&plan),
            ..Attempt::default()
        };
        Ok(self.run_optimized(self.runtime.optimize(plan)?, attempt))
    }

    fn run_optimized(self: &Arc<Self>, plan: LogicalPlan, attempt: Attempt) -> Batches {
        let this = Arc::clone(self);
        let rows = try_stream! {
            let plan = this.settle_subqueries(plan).await?;
            let (_, mut rows) = this.first_rows(&plan, attempt).await?;
            while let Some(batch) = rows.try_next().await? {
                yield batch;
            }
            // Until here it has pinned the files that the workers read.
            drop(plan);
        };
        rows.boxed()
    }

    async fn settle_subqueries(self: &Arc<Self>, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        while let Some(subquery) = subqueries::find(&plan)? {
            let rows =
                self.run_optimized(LogicalPlan::clone(&subquery.subquery), Attempt::default());
            let value = subqueries::value_of(&subquery, rows).await?;
            plan = subqueries::replace(plan, &subquery, &value)?;
        }
        Ok(plan)
    }

    /// Runs the plan until it has a row or has ended. So far nothing stops it from starting again.
    /// Gives its rows, and the plan that ran if it is measured.
    async fn first_rows(
        &self,
        plan: &LogicalPlan,
        mut attempt: Attempt,
    ) -> Result<(Option<Plan>, Batches)> {
        loop {
            let fallback = attempt.fallback.unwrap_or(Fallback::none(&self.state));
            let Staged {
                whole,
                divided,
                workers,
                context,
            } = self.stage(plan, &attempt).await?;
            // Workers do not wait for room, as their tasks wait for each other. So this counts
            // their scans too.
            let budget = &self.runtime.budget;
            let allowance = match attempt.is_lookup {
                true => budget.allowance(),
                false => budget.admit(&whole, fallback.can_shrink()).await,
            };
            let running = restrain(divided.unwrap_or(whole), &allowance).classify()?;
            let measured = attempt.measured.then(|| Arc::clone(&running));
            let first_row = allowance.until_first_row(start(running, &context)?);
            let error = match try_join(first_row, self.check_all_answer(&workers)).await {
                Ok((rows, ())) => return Ok((measured, rows)),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::Unavailable if attempt.reruns < RERUNS => {
                    tracing::info!("running a query again: {error}");
                    let silent = self.workers().await.into_iter();
                    let silent = silent.filter(|(_, tasks)| tasks.is_none());
                    attempt.shunned = silent.map(|(worker, _)| worker.name).collect();
                    attempt.reruns += 1;
                }
                _ => attempt.fallback = Some(fallback.after(error, plan)?),
            }
        }
    }

    /// A row from one worker must not go out while another is cut off, or the query could not
    /// start again without that one.
    async fn check_all_answer(&self, workers: &[WorkerId]) -> Result<()> {
        let others = workers.iter().filter(|_| workers.len() > 1);
        let links = others.map(|worker| self.workers.link(worker));
        let answers = links.map(|link| async move { link?.probe().await });
        try_join_all(answers).await.map(drop)
    }

    async fn stage(&self, plan: &LogicalPlan, attempt: &Attempt) -> Result<Staged> {
        let changed = attempt.fallback.map(|it| it.apply(&self.state));
        let state = changed.as_ref().unwrap_or(&self.state);
        let rewritten = attempt.fallback.map(|it| it.rewrite(plan)).transpose()?;
        let plan = rewritten.as_deref().unwrap_or(plan);
        let whole = self.runtime.physical_plan(state, plan).await?;
        let mut members = Membership::clone(&self.workers.roster().membership);
        members.workers.retain(|it| !attempt.shunned.contains(it));
        let participants = Participants::of(&whole, &Arc::new(members)).classify()?;
        if participants.workers.is_empty() {
            return Ok(Staged {
                whole,
                divided: None,
                workers: Vec::new(),
                context: state.task_ctx(),
            });
        }
        let workers = participants.workers.clone();
        let stager = Stager::new(participants, state, attempt.measured, &self.env).classify()?;
        Ok(Staged {
            divided: Some(stager.stage(Arc::clone(&whole)).await.classify()?),
            whole,
            workers,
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
        let (plan, rows) = self.first_rows(plan, attempt).await?;
        rows.try_for_each(async |_| Ok(())).await?;
        let plan = plan.ok_or_else(|| Error::internal("the plan was not measured"))?;
        let format = DistributedMetricsFormat::PerTask;
        let measured = rewrite_distributed_plan_with_metrics(Arc::clone(&plan), format);
        let Ok(measured) = tokio::time::timeout(METRICS_TIMEOUT, measured).await else {
            let plan = display_plan_ascii(plan.as_ref(), false);
            return Ok(format!("No metrics: some tasks sent none.\n{plan}"));
        };
        Ok(display_plan_ascii(measured.classify()?.as_ref(), true))
    }
}
