//! Where the values of a query's column come from.

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use grebe_hudi::is_uuid;

use super::sources::TableStandIn;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// A table's UUID column, which is text inside a query.
    Uuid,
    Computed,
    /// Any other column of a table, or a value as it was written.
    Given,
}

/// A literal or a parameter.
pub(crate) fn is_written(value: &Expr) -> bool {
    match value {
        Expr::Cast(cast) => is_written(&cast.expr),
        Expr::Alias(alias) => is_written(&alias.expr),
        Expr::Negative(operand) => is_written(operand),
        other => matches!(other, Expr::Literal(..) | Expr::Placeholder(_)),
    }
}

/// There is one for each side of a union.
#[recursive::recursive]
pub(crate) fn origins(plan: &LogicalPlan, index: usize) -> Vec<Origin> {
    let below = |column: &Column| {
        let found = plan.inputs().into_iter().find_map(|input| {
            Some(origins(
                input,
                input.schema().maybe_index_of_column(column)?,
            ))
        });
        found.unwrap_or_else(|| vec![Origin::Computed])
    };
    let of_value = |value: &Expr| match value.clone().unalias() {
        Expr::Column(column) => below(&column),
        other => vec![if is_written(&other) {
            Origin::Given
        } else {
            Origin::Computed
        }],
    };
    match plan {
        LogicalPlan::TableScan(scan) => {
            let schema = TableStandIn::of(scan).map(|it| &it.table.definition.schema);
            let declared = schema
                .and_then(|it| Some(it.declared(it.index_of(plan.schema().field(index).name())?)));
            vec![if declared.is_some_and(|it| is_uuid(&it)) {
                Origin::Uuid
            } else {
                Origin::Given
            }]
        }
        LogicalPlan::Values(rows) => rows
            .values
            .iter()
            .flat_map(|row| of_value(&row[index]))
            .collect(),
        LogicalPlan::Projection(it) => of_value(&it.expr[index]),
        LogicalPlan::Distinct(Distinct::On(it)) => of_value(&it.select_expr[index]),
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Sort(_) => plan
            .inputs()
            .into_iter()
            .flat_map(|input| origins(input, index))
            .collect(),
        LogicalPlan::RecursiveQuery(_) => vec![Origin::Computed],
        _ => below(&plan.schema().qualified_field(index).into()),
    }
}
