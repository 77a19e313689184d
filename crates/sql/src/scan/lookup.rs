//! Queries for one key, which would take longer to optimize in full than to run.

use std::sync::Arc;

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;

use super::TableSnapshot;

/// Whether the plan picks columns of the rows whose key fields equal constants, and does no more.
pub(crate) fn is_lookup(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(projection) = plan else {
        return false;
    };
    let LogicalPlan::Filter(filter) = &*projection.input else {
        return false;
    };
    let LogicalPlan::TableScan(scan) = &*filter.input else {
        return false;
    };
    let compared = split_conjunction(&filter.predicate)
        .into_iter()
        .map(column_compared);
    let (Some(compared), Ok(table)) = (
        compared.collect::<Option<Vec<_>>>(),
        source_as_provider(&scan.source),
    ) else {
        return false;
    };
    let keys = table
        .downcast_ref::<TableSnapshot>()
        .map(|it| &it.read.table.config.key_fields);
    let is_compared = |key: &String| compared.iter().any(|it| it.eq_ignore_ascii_case(key));
    keys.is_some_and(|keys| !keys.is_empty() && keys.iter().all(is_compared))
        && projection
            .expr
            .iter()
            .all(|it| matches!(it, Expr::Column(_)))
}

/// They bring the filter and the choice of columns to the scan, past any casts.
pub(crate) fn lookup_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(SimplifyExpressions::new()),
        Arc::new(PushDownFilter::new()),
        Arc::new(OptimizeProjections::new()),
    ]
}

/// The name in `column = constant`.
fn column_compared(condition: &Expr) -> Option<&str> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
        return None;
    };
    match (uncast(left), op, uncast(right)) {
        (Expr::Column(column), Operator::Eq, Expr::Literal(..)) => Some(&column.name),
        _ => None,
    }
}

fn uncast(value: &Expr) -> &Expr {
    match value {
        Expr::Cast(cast) => &cast.expr,
        other => other,
    }
}
