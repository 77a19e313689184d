//! Tables with many columns.
//!
//! DataFusion finds a column by searching all of them, and does so at each step for each column of
//! a projection. So it is shown only the columns that a statement names, and a plain `SELECT *`
//! gets no projection.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, Value,
    WildcardAdditionalOptions, visit_expressions,
};
use grebe_base::{Error, Result};
use grebe_hudi::{META_COLUMNS, TableSchema};

use crate::syntax::Words;

pub(super) const WIDE: usize = 32;

/// Whether it may take columns that it does not name.
pub(super) fn has_wildcard(select: &Select) -> bool {
    let is_named = |item: &SelectItem| {
        matches!(
            item,
            SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. }
        )
    };
    select.projection.is_empty() || !select.projection.iter().all(is_named)
}

/// By their places among the meta and user columns. `None` if the table is narrow.
pub(super) fn named_columns(table: &TableSchema, words: &Words) -> Option<Vec<usize>> {
    (table.columns().fields().len() > WIDE).then(|| {
        // DataFusion cannot count the rows of a table without columns.
        let named = words
            .all()
            .filter_map(|word| table.index_of(word))
            .chain([0]);
        let mut columns = Vec::from_iter(named.map(|at| META_COLUMNS.len() + at));
        columns.sort_unstable();
        columns.dedup();
        columns
    })
}

/// If `query` is `SELECT * FROM wide [WHERE …] [LIMIT …]`, puts a constant in place of the `*`.
pub(super) fn take_wildcard(query: &mut Query, is_wide: impl Fn(&TableFactor) -> bool) -> bool {
    let SetExpr::Select(select) = &mut *query.body else {
        return false;
    };
    let ([SelectItem::Wildcard(options)], [TableWithJoins { relation, joins }]) =
        (&select.projection[..], &select.from[..])
    else {
        return false;
    };
    let subquery = visit_expressions(&select.selection, |expr| match expr {
        Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    let is_plain = is_wide(relation)
        && matches!(relation, TableFactor::Table { alias, .. } if alias.iter().all(|it| it.columns.is_empty()))
        && *options == WildcardAdditionalOptions::default()
        && joins.is_empty()
        && subquery.is_continue()
        && select.group_by == GroupByExpr::Expressions(Vec::new(), Vec::new())
        && (select.distinct.is_none() && select.having.is_none() && select.qualify.is_none())
        && (query.with.is_none() && query.order_by.is_none() && query.pipe_operators.is_empty());
    if is_plain {
        select.projection = vec![SelectItem::UnnamedExpr(Expr::value(Value::Null))];
    }
    is_plain
}

/// For the plan of a query that [`take_wildcard`] has changed.
pub(super) fn with_all_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Projection(projection) => Ok(Arc::unwrap_or_clone(projection.input)),
        LogicalPlan::Limit(mut limit) => {
            limit.input = with_all_columns(Arc::unwrap_or_clone(limit.input))?.into();
            Ok(LogicalPlan::Limit(limit))
        }
        _ => Err(Error::internal("a plain SELECT has no projection")),
    }
}
