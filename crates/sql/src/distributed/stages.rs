//! Cuts a physical plan into stages.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use datafusion_distributed::{
    BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec,
    DistributedExt, DistributedLeafExec, NetworkBoundary, NetworkBoundaryExt, NetworkCoalesceExec,
    RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, Stage,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use grebe_base::Env;
use http::{HeaderMap, HeaderName};

use super::Plan;
use super::channels::url_of;
use super::codec::travels;
use super::host::BATCH_ROWS_HEADER;
use super::participants::{Participants, is_scan, scans_of};
use super::task::TaskExec;

/// Stages the plans of one attempt at a query.
pub(super) struct Stager {
    participants: Arc<Participants>,
    state: SessionState,
    /// What the staged plans run under.
    pub context: Arc<TaskContext>,
    measured: bool,
    env: Env,
}

impl Stager {
    /// The participants must not be empty.
    pub fn new(
        participants: Participants,
        state: &SessionState,
        measured: bool,
        env: &Env,
    ) -> Result<Self> {
        let (participants, mut state) = (Arc::new(participants), state.clone());
        let tasks = participants.workers.len();
        let urls = participants.workers.iter().map(|worker| url_of(worker));
        let urls = urls.collect::<Result<Vec<_>>>()?;
        let config = state.config_mut();
        let batch_rows = (
            HeaderName::from_static(BATCH_ROWS_HEADER),
            config.batch_size().into(),
        );
        config.set_distributed_passthrough_headers(HeaderMap::from_iter([batch_rows]))?;
        config.set_distributed_max_tasks_per_stage(tasks)?;
        config.set_distributed_metrics_collection(measured)?;
        config.set_distributed_desired_task_count_handler(move |event: DesiredTaskCountEvent| {
            let wanted = DesiredTaskCountEventResponse::desired(tasks);
            is_scan(event.plan).then_some(Ok(wanted))
        });
        let owners = Arc::clone(&participants);
        config.set_distributed_scale_up_leaf_node_handler(move |event: ScaleUpLeafNodeEvent| {
            let divisible = is_scan(event.plan) && event.task_count == tasks;
            divisible.then(|| divide(event.plan, &owners).map(ScaleUpLeafNodeEventResponse::new))
        });
        config.set_distributed_route_tasks_handler(move |event: RouteTasksEvent| {
            let urls = urls.iter().take(event.task_count).cloned();
            Some(Ok(RouteTasksEventResponse::new(urls.collect())))
        });
        Ok(Self {
            participants,
            context: state.task_ctx(),
            state,
            measured,
            env: env.clone(),
        })
    }

    /// A plan with the same rows, as much of which as can travel runs on the workers.
    pub async fn stage(&self, plan: Plan) -> Result<Plan> {
        match travels(&plan, &self.context) {
            true => self.send(plan).await,
            false => self.send_inputs(plan).await,
        }
    }

    /// Keeps `plan`'s top on the coordinator.
    fn send_inputs(&self, plan: Plan) -> BoxFuture<'_, Result<Plan>> {
        async move {
            // It runs its input again and again, and a staged plan runs once.
            if plan.is::<RecursiveQueryExec>() || scans_of(&plan).is_empty() {
                return Ok(plan);
            }
            let mut inputs = Vec::new();
            for input in plan.children().into_iter().cloned() {
                let streams = input.output_partitioning().partition_count();
                // A staged plan no longer says how its rows are arranged.
                let is_arranged = input.output_ordering().is_some()
                    || matches!(input.output_partitioning(), Partitioning::Hash(..));
                let sendable =
                    !is_arranged && !scans_of(&input).is_empty() && travels(&input, &self.context);
                inputs.push(match sendable {
                    true => deal(self.send(input).await?, streams)?,
                    false => self.send_inputs(input).await?,
                });
            }
            let mut inputs = inputs.into_iter();
            let next = |old| Ok(inputs.next().map_or(Transformed::no(old), Transformed::yes));
            Ok(plan.map_children(next)?.data)
        }
        .boxed()
    }

    /// The result has one stream.
    async fn send(&self, plan: Plan) -> Result<Plan> {
        let staged = match &self.participants.workers[..] {
            [owner] => self.one_task(self.participants.share(&plan, owner)?)?,
            _ => self.many_tasks(plan).await?,
        };
        let guarded = staged.transform_up(|node| match node.is_network_boundary() {
            true => node.map_children(|stage| guard(stage).map(Transformed::yes)),
            false => Ok(Transformed::no(node)),
        });
        Ok(guarded?.data)
    }

    /// The library would run a plan of one task on the coordinator, away from the owner's cache.
    fn one_task(&self, plan: Plan) -> Result<Plan> {
        let fetch = NetworkCoalesceExec::try_new(merge(plan), 1, 1)?;
        let Stage::Local(mut stage) = fetch.input_stage().clone() else {
            return internal_err!("a new stage is already on a worker");
        };
        (stage.query_id, stage.num) = (self.env.new_uuid(), 1);
        // EXPLAIN looks for stages only below the top node.
        let fetch = CoalescePartitionsExec::new(fetch.with_input_stage(Stage::Local(stage))?);
        Ok(Arc::new(
            DistributedExec::new(Arc::new(fetch)).with_metrics_collection(self.measured),
        ))
    }

    async fn many_tasks(&self, plan: Plan) -> Result<Plan> {
        let staged = self.cut(Arc::clone(&plan)).await?;
        // Some operators need all of their input in one task, and leave the scans beside them
        // whole. A merge above such a scan gives it a stage of its own.
        let whole = scans_of(&staged);
        if whole.is_empty() {
            return Ok(staged);
        }
        let separated = plan.transform_up(|node| {
            if !whole.iter().any(|scan| Arc::ptr_eq(scan, &node)) {
                return Ok(Transformed::no(node));
            }
            let streams = node.output_partitioning().partition_count();
            let separate = deal(merge(node), streams)?;
            Ok(Transformed::yes(separate))
        });
        self.cut(separated?.data).await
    }

    /// The library's planner is private, and takes its input from the planner that it wraps.
    async fn cut(&self, plan: Plan) -> Result<Plan> {
        let mut builder = SessionStateBuilder::new()
            .with_query_planner(Arc::new(Ready(plan)))
            .with_distributed_planner();
        let planner = builder.query_planner().take();
        let planner = planner.ok_or_else(|| internal_datafusion_err!("there is no planner"))?;
        let unused = LogicalPlan::default();
        let staged = planner.create_physical_plan(&unused, &self.state).await?;
        Ok(merge(staged))
    }
}

fn divide(scan: &Plan, participants: &Participants) -> Result<Plan> {
    let shares = participants
        .workers
        .iter()
        .map(|worker| participants.share(scan, worker));
    let shares = shares.collect::<Result<Vec<_>>>()?;
    let divided = DistributedLeafExec::try_new(Arc::clone(scan), shares)?;
    Ok(Arc::new(divided))
}

/// A stage's shuffle or broadcast must stay on top, where the worker looks for it.
fn guard(stage: Plan) -> Result<Plan> {
    if stage.is::<RepartitionExec>() || stage.is::<BroadcastExec>() {
        let guarded = stage.map_children(|input| Ok(Transformed::yes(TaskExec::planned(input))));
        return Ok(guarded?.data);
    }
    Ok(TaskExec::planned(stage))
}

fn merge(plan: Plan) -> Plan {
    match plan.output_partitioning().partition_count() {
        1 => plan,
        _ => Arc::new(CoalescePartitionsExec::new(plan)),
    }
}

/// From one stream to as many as the operator above was planned for.
fn deal(plan: Plan, streams: usize) -> Result<Plan> {
    if streams == 1 {
        return Ok(plan);
    }
    let dealt = RepartitionExec::try_new(plan, Partitioning::RoundRobinBatch(streams))?;
    Ok(Arc::new(dealt))
}

#[derive(Debug)]
struct Ready(Plan);

#[async_trait]
impl QueryPlanner for Ready {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(Arc::clone(&self.0))
    }
}
