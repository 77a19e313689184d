//! Sorts that are needless, and sorts that must be able to spill.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::runtime::Plan;

/// The most batches of rows that a top-N keeps in its heap.
const HEAP_BATCHES: usize = 4;

/// Drops the ORDER BY of a subquery whose order nothing can see. DataFusion drops such a sort too,
/// but only after it has planned the operators above for the one stream that a sort gives.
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

/// A top-N cannot spill its heap, so with a large LIMIT or OFFSET all rows are sorted.
#[derive(Debug)]
pub(super) struct SpillLongTopN;

impl PhysicalOptimizerRule for SpillLongTopN {
    fn name(&self) -> &str {
        "spill_long_top_n"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let most = HEAP_BATCHES * options.execution.batch_size.get();
        let sorted = plan.transform_up(|node| {
            let sort = node.downcast_ref::<SortExec>();
            let Some((sort, rows)) = sort.zip(node.fetch().filter(|rows| *rows > most)) else {
                return Ok(Transformed::no(node));
            };
            let whole = SortExec::new(sort.expr().clone(), Arc::clone(sort.input()))
                .with_preserve_partitioning(sort.preserve_partitioning());
            let first = LocalLimitExec::new(Arc::new(whole), rows);
            Ok(Transformed::yes(Arc::new(first) as Plan))
        });
        Ok(sorted?.data)
    }
}
