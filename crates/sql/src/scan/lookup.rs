//! Queries for one key, which would take longer to optimize in full than to run.

use std::sync::Arc;

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, TableScan};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::optimize_projections::OptimizeProjections;

use super::TableSnapshot;
use crate::optimizer::{PushDownFilters, Simplify};

/// The condition and the scan of a plan that only picks columns where some equal constants.
pub(crate) fn plain_selection(plan: &LogicalPlan) -> Option<(&Expr, &TableScan)> {
    let (outputs, rows) = match plan {
        LogicalPlan::Projection(projection) => (&projection.expr[..], &*projection.input),
        all_columns => (&[][..], all_columns),
    };
    let LogicalPlan::Filter(filter) = rows else {
        return None;
    };
    let mut source = &*filter.input;
    while let LogicalPlan::SubqueryAlias(alias) = source {
        source = &alias.input;
    }
    let LogicalPlan::TableScan(scan) = source else {
        return None;
    };
    let is_plain = outputs.iter().all(|it| matches!(it, Expr::Column(_)))
        && (split_conjunction(&filter.predicate).into_iter()).all(equates_column);
    is_plain.then_some((&filter.predicate, scan))
}

/// Whether the plan picks columns of the rows whose key fields equal constants, and does no more.
pub(crate) fn is_lookup(plan: &LogicalPlan) -> bool {
    let Some((predicate, scan)) = plain_selection(plan) else {
        return false;
    };
    let Ok(table) = source_as_provider(&scan.source) else {
        return false;
    };
    let table = table.downcast_ref::<TableSnapshot>();
    table.is_some_and(|it| compares_all(predicate, &it.read.table.config.key_fields))
}

/// Whether the plan will be a lookup once its one table, which has these `keys`, is filled in.
pub(crate) fn selects_by_key(plan: &LogicalPlan, keys: &[String]) -> bool {
    plain_selection(plan).is_some_and(|(predicate, _)| compares_all(predicate, keys))
}

fn compares_all(predicate: &Expr, keys: &[String]) -> bool {
    let compared = predicate.column_refs();
    let is_compared = |key: &String| compared.iter().any(|it| it.name.eq_ignore_ascii_case(key));
    !keys.is_empty() && keys.iter().all(is_compared)
}

/// They bring the filter and the choice of columns to the scan, past any casts.
pub(crate) fn lookup_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(Simplify),
        Arc::new(PushDownFilters),
        Arc::new(OptimizeProjections::new()),
    ]
}

/// Whether it is `column = constant`.
fn equates_column(condition: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
        return false;
    };
    matches!(
        (uncast(left), op, uncast(right)),
        (
            Expr::Column(_),
            Operator::Eq,
            Expr::Literal(..) | Expr::Placeholder(_)
        )
    )
}

fn uncast(value: &Expr) -> &Expr {
    match value {
        Expr::Cast(cast) => &cast.expr,
        other => other,
    }
}
