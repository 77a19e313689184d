//! The wrapper around each operator of a plan that is about to run.
//!
//! It stands in for the operator and adds no node, so EXPLAIN and the metrics that workers send
//! back see the plan as it was. Plans travel without it, and workers put it on again.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::task::{Poll, ready};

use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use datafusion_distributed::{DistributedExec, NetworkBoundaryExt};
use futures::{StreamExt, stream};

use super::budget::{Allowance, Purpose};
use super::expressions::Expression;
use super::joins::{Join, with_stoppable_condition};
use super::outflow::Outflow;
use super::windows::Window;
use crate::runtime::Plan;
use crate::scan::{Connection, Grouping, connect_to_scans};

/// Wraps the operators of `plan` that run on this node.
pub(crate) fn restrain(plan: Plan, allowance: &Arc<Allowance>) -> Result<Plan> {
    wrap(plan, Consumer::default(), true, allowance)
}

/// Only a plan that `runs_once` may hand work to its scans.
fn wrap(
    plan: Plan,
    consumer: Consumer,
    runs_once: bool,
    allowance: &Arc<Allowance>,
) -> Result<Plan> {
    // The library replaces the boundary of a stage when it sends the stage off.
    let is_stage = plan.is_network_boundary() && !plan.children().is_empty();
    let grouping = runs_once.then(|| Grouping::connect(&plan)).flatten();
    let operator = match is_stage {
        true if consumer.is_plain() => return Ok(plan),
        true => plan,
        false => {
            let mut consumers = Consumer::of(&plan)?;
            if let Some(left) = consumers.first_mut().filter(|_| runs_once) {
                left.connection = connect_to_scans(&plan)?;
            }
            let runs_once = runs_once && !plan.is::<RecursiveQueryExec>();
            let inputs = plan.children().into_iter().zip(consumers);
            let inputs =
                inputs.map(|(it, consumer)| wrap(it.clone(), consumer, runs_once, allowance));
            let inputs = inputs.collect::<Result<_>>()?;
            with_stoppable_condition(replace_children_if_necessary(plan, inputs)?, allowance)?
        }
    };
    // Its metrics are looked for on the very node.
    if operator.is::<DistributedExec>() && consumer.is_plain() {
        return Ok(operator);
    }
    Ok(Arc::new(RestrainedExec {
        operator,
        is_own_node: is_stage,
        grouping,
        consumer: Arc::new(consumer),
        allowance: Arc::clone(allowance),
    }))
}

/// What the operator above does with a batch.
#[derive(Debug, Default)]
pub(super) struct Consumer {
    pub expressions: Vec<Expression>,
    pub kind: Kind,
    connection: Connection,
}

#[derive(Debug, Default)]
pub(super) enum Kind {
    #[default]
    Other,
    /// With the side, of which the left is 0.
    Join(Arc<Join>, usize),
    Sort,
    Unnest(Vec<ListUnnest>),
    Window(Arc<Window>),
}

impl Consumer {
    /// `plan`, as each of its inputs sees it.
    fn of(plan: &Plan) -> Result<Vec<Self>> {
        if let Some(join) = Join::of(plan) {
            let side = |side: usize| Self {
                expressions: join.keys[side].clone(),
                kind: Kind::Join(Arc::clone(&join), side),
                connection: Connection::None,
            };
            return Ok(vec![side(0), side(1)]);
        }
        let inputs = plan.children().len();
        if inputs != 1 {
            return Ok((0..inputs).map(|_| Self::default()).collect());
        }
        let mut expressions = Vec::new();
        plan.apply_expressions(&mut |expression| {
            expressions.push(Arc::clone(expression));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let kind = match (plan.downcast_ref::<UnnestExec>(), Window::of(plan)?) {
            (Some(unnest), _) => Kind::Unnest(unnest.list_column_indices().to_vec()),
            (_, Some(window)) => Kind::Window(window),
            _ if plan.is::<SortExec>() => Kind::Sort,
            _ => Kind::Other,
        };
        Ok(vec![Self {
            expressions,
            kind,
            connection: Connection::None,
        }])
    }

    fn is_plain(&self) -> bool {
        let is_column = |it: &Expression| it.is::<Column>();
        matches!(self.kind, Kind::Other | Kind::Sort) && self.expressions.iter().all(is_column)
    }
}

#[derive(Clone, Debug)]
struct RestrainedExec {
    operator: Plan,
    /// Whether it is a node above the operator, after all.
    is_own_node: bool,
    /// For an aggregate whose scan groups some of the rows.
    grouping: Option<Arc<Grouping>>,
    consumer: Arc<Consumer>,
    allowance: Arc<Allowance>,
}

impl RestrainedExec {
    fn around(&self, operator: Plan) -> Plan {
        Arc::new(Self {
            operator,
            ..self.clone()
        })
    }
}

impl ExecutionPlan for RestrainedExec {
    fn name(&self) -> &str {
        self.downcast_delegate()
            .map_or("RestrainedExec", |it| it.name())
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        (!self.is_own_node).then_some(self.operator.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        (self.downcast_delegate()).map_or_else(|| vec![&self.operator], |it| it.children())
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(self.around(match children.pop_if(|_| self.is_own_node) {
            Some(operator) => operator,
            None => replace_children_if_necessary(Arc::clone(&self.operator), children)?,
        }))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.around(Arc::clone(&self.operator).reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.around(self.operator.with_new_state(state)?))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.apply_expressions(visit)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.downcast_delegate()?.metrics()
    }

    fn fetch(&self) -> Option<usize> {
        self.operator.fetch()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        let own = || vec![ChildStats::At(partition)];
        (self.downcast_delegate()).map_or_else(own, |it| it.child_stats_requests(partition))
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        match inputs {
            [input] if self.is_own_node => Ok(Arc::clone(input)),
            _ => self.operator.statistics_from_inputs(inputs, args),
        }
    }

    fn execute(&self, part: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let is_window =
            self.operator.is::<WindowAggExec>() || self.operator.is::<BoundedWindowAggExec>();
        let purpose = match is_window {
            true => Purpose::Window,
            false => Purpose::Rows,
        };
        let consumer = Arc::clone(&self.consumer);
        let mut outflow = Outflow::new(consumer, &self.allowance, purpose, &context);
        let (consumer, rows) = (self.consumer.clone(), context.session_config().batch_size());
        let mut batches = self.operator.execute(part, context)?;
        if let Some(grouping) = self.grouping.clone() {
            let totals = stream::once(async move { stream::iter(grouping.take_totals()) });
            let all = batches.chain(totals.flatten().map(Ok));
            batches = Box::pin(RecordBatchStreamAdapter::new(self.schema(), all));
        }
        let batches = stream::poll_fn(move |task| {
            let next = ready!(outflow.poll_next(&mut batches, task)?);
            Poll::Ready(consumer.connection.pass(next, part, rows))
        });
        // An operator that always has a batch ready would never let its task be cancelled.
        let batches = cooperative(RecordBatchStreamAdapter::new(self.schema(), batches));
        Ok(Box::pin(batches))
    }
}

impl DisplayAs for RestrainedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match self.downcast_delegate() {
            Some(operator) => operator.fmt_as(format, f),
            None => f.write_str(self.name()),
        }
    }
}
