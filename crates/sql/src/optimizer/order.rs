//! Keeps DataFusion from reasoning about the order of rows from one operator to the next.
//!
//! It drops a sort, moves one below a limit, or ends a group early, because of what it believes
//! about the order of its input. Several of those beliefs are wrong, and Grebe's scans promise no
//! order that could make them pay. So each operator that cares for order gets its input through a
//! [`FenceExec`], which says nothing about it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};

use crate::runtime::Plan;

#[derive(Debug)]
pub(super) struct AddFences;

impl PhysicalOptimizerRule for AddFences {
    fn name(&self) -> &str {
        "add_fences"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let fenced = plan.transform_up(|node| {
            let aggregate = node.downcast_ref::<AggregateExec>();
            let is_merge_join = node.is::<SortMergeJoinExec>();
            let cares = is_merge_join
                || node.is::<SortExec>()
                || node.is::<WindowAggExec>()
                || node.is::<BoundedWindowAggExec>()
                || aggregate.is_some_and(|it| *it.mode() == AggregateMode::Partial);
            if !cares {
                return Ok(Transformed::no(node));
            }
            let node = node.map_children(|input| Ok(Transformed::yes(FenceExec::above(input))))?;
            // A projection that moves into such a join leaves its filter with the wrong columns.
            Ok(node.update_data(|it| {
                if is_merge_join {
                    FenceExec::above(it)
                } else {
                    it
                }
            }))
        });
        Ok(fenced?.data)
    }
}

/// DataFusion drops the sort of an OFFSET if a projection between the two leaves out its key.
#[derive(Debug)]
pub(super) struct LimitOnSort;

impl PhysicalOptimizerRule for LimitOnSort {
    fn name(&self) -> &str {
        "limit_on_sort"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let lowered = plan.transform_down(|node| {
            let input = node.downcast_ref().map(GlobalLimitExec::input);
            let Some(projection) = input.filter(|it| projects_sort(it)).cloned() else {
                return Ok(Transformed::no(node));
            };
            projection.map_children(|rows| {
                replace_children_if_necessary(Arc::clone(&node), vec![rows]).map(Transformed::yes)
            })
        });
        Ok(lowered?.data)
    }
}

fn projects_sort(plan: &Plan) -> bool {
    let input = plan.downcast_ref().map(ProjectionExec::input);
    input.is_some_and(|it| it.is::<SortExec>() || projects_sort(it))
}

/// A RANGE frame that ends before its row still holds all the NULLs if the row's key is NULL. The
/// streaming window does not wait for them.
#[derive(Debug)]
pub(super) struct WaitForPeers;

impl PhysicalOptimizerRule for WaitForPeers {
    fn name(&self) -> &str {
        "wait_for_peers"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let waiting = plan.transform_up(|node| {
            let Some(window) = node.downcast_ref::<BoundedWindowAggExec>() else {
                return Ok(Transformed::no(node));
            };
            let ends_before = window.window_expr().iter().any(|call| {
                let frame = call.get_window_frame();
                frame.units == WindowFrameUnits::Range
                    && matches!(frame.end_bound, WindowFrameBound::Preceding(_))
            });
            if !ends_before {
                return Ok(Transformed::no(node));
            }
            let (calls, input) = (window.window_expr().to_vec(), Arc::clone(window.input()));
            let whole = WindowAggExec::try_new(calls, input, !window.partition_keys().is_empty());
            Ok(Transformed::yes(Arc::new(whole?) as Plan))
        });
        Ok(waiting?.data)
    }
}

/// Passes rows on as they are.
#[derive(Debug)]
pub(crate) struct FenceExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl FenceExec {
    pub fn above(input: Plan) -> Plan {
        let unknown = EquivalenceProperties::new(input.schema());
        let properties = PlanProperties::clone(input.properties()).with_eq_properties(unknown);
        let properties = Arc::new(properties);
        Arc::new(Self { input, properties })
    }
}

impl ExecutionPlan for FenceExec {
    fn name(&self) -> &str {
        "FenceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        match children.pop() {
            Some(input) => Ok(Self::above(input)),
            None => internal_err!("a fence has no input"),
        }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    fn execute(&self, part: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(part, context)
    }
}

impl DisplayAs for FenceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
