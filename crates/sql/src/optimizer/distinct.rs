//! A guard on the rule that computes `count(DISTINCT x)` by grouping twice.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// The rule makes a sum of sums of a plain sum beside it. For decimals that has another type, which
/// the rest of the plan does not expect.
#[derive(Debug)]
pub(super) struct GroupTwice;

impl OptimizerRule for GroupTwice {
    fn name(&self) -> &str {
        "single_distinct_aggregation_to_group_by"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Aggregate(node) = &plan {
            for call in &node.aggr_expr {
                if matches!(call.clone().unalias(), Expr::AggregateFunction(it) if it.func.name() == "sum")
                    && call.get_type(node.input.schema())?.is_decimal()
                {
                    return Ok(Transformed::no(plan));
                }
            }
        }
        SingleDistinctToGroupBy::new().rewrite(plan, config)
    }
}
