//! A bound on the size of a plan. The optimizer, which nothing can stop, rewrites some expressions
//! with two copies of an operand. By nesting them, a short statement doubles its plan many times.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, LogicalPlan};
use grebe_base::{Error, Result};

use crate::error::Classify;

/// How many terms the copies of operands may add.
const MAX_COPIED_TERMS: usize = 100_000;

pub(crate) fn check_plan_size(plan: &LogicalPlan) -> Result<()> {
    let mut copied = 0;
    let count = |node: &LogicalPlan| node.apply_expressions(|it| count_copies(it, 1, &mut copied));
    plan.apply_with_subqueries(count).classify()?;
    if copied > MAX_COPIED_TERMS {
        return Err(Error::invalid(format!(
            "the statement is too complex: nested uses of BETWEEN and coalesce add more than \
             {MAX_COPIED_TERMS} terms to its plan"
        )));
    }
    Ok(())
}

/// `expr` will be in the plan `times` times.
fn count_copies(
    expr: &Expr,
    times: usize,
    copied: &mut usize,
) -> DataFusionResult<TreeNodeRecursion> {
    *copied = copied.saturating_add(times - 1);
    let mut doubled = match expr {
        Expr::Between(_) => 1,
        Expr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nvl") => {
            call.args.len().saturating_sub(1)
        }
        _ => 0,
    };
    expr.apply_children(|child| {
        let factor = if doubled > 0 { 2 } else { 1 };
        doubled = doubled.saturating_sub(1);
        count_copies(child, times.saturating_mul(factor), copied)
    })
}
