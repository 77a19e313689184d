//! Scalar subqueries that do not depend on the outer row. DataFusion shares their values through
//! memory, which tasks on other nodes cannot see, so they run first and leave a constant behind.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use futures::TryStreamExt;
use grebe_base::{Error, Result};

use crate::error::Classify;
use crate::runtime::Batches;

/// Any one of them in an optimized plan.
pub(super) fn find(plan: &LogicalPlan) -> Result<Option<Subquery>> {
    let mut found = None;
    let search = plan.apply(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| match expr {
                Expr::ScalarSubquery(subquery) if subquery.outer_ref_columns.is_empty() => {
                    found = Some(subquery.clone());
                    Ok(TreeNodeRecursion::Stop)
                }
                _ => Ok(TreeNodeRecursion::Continue),
            })
        })
    });
    search.classify().map(|_| found)
}

pub(super) async fn value_of(subquery: &Subquery, mut rows: Batches) -> Result<ScalarValue> {
    let mut value = None;
    while let Some(batch) = rows.try_next().await? {
        for row in 0..batch.num_rows() {
            let cell = ScalarValue::try_from_array(batch.column(0), row).classify()?;
            if value.replace(cell).is_some() {
                return Err(Error::invalid("Scalar subquery returned more than one row"));
            }
        }
    }
    let null = || ScalarValue::try_new_null(subquery.subquery.schema().field(0).data_type());
    value.map_or_else(null, Ok).classify()
}

pub(super) fn replace(
    plan: LogicalPlan,
    subquery: &Subquery,
    value: &ScalarValue,
) -> Result<LogicalPlan> {
    let replaced = plan.transform_up(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            let replaced = expr.transform_down(|expr| match expr {
                Expr::ScalarSubquery(found) if found == *subquery => {
                    Ok(Transformed::yes(Expr::Literal(value.clone(), None)))
                }
                other => Ok(Transformed::no(other)),
            });
            Ok(replaced?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(replaced.classify()?.data)
}
