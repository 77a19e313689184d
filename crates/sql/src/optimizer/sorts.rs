//! Drops the ORDER BY of a subquery whose order nothing can see.
//!
//! DataFusion drops such a sort too, but only after it has planned the operators above for the one
//! stream that a sort gives.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct DropNeedlessSorts;

impl OptimizerRule for DropNeedlessSorts {
    fn name(&self) -> &str {
        "drop_needless_sorts"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Join(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Sort(_) => plan.map_children(in_any_order),
            _ => Ok(Transformed::no(plan)),
        }
    }
}

fn in_any_order(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
            let unsorted = in_any_order(Arc::unwrap_or_clone(sort.input))?;
            Ok(Transformed::yes(unsorted.data))
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => {
            plan.map_children(in_any_order)
        }
        _ => Ok(Transformed::no(plan)),
    }
}
