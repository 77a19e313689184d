//! A lateral subquery that reads no table, as `unnest` and `explode` are. It is computed on the
//! outer rows themselves, with no join.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};

use super::Names;
use crate::analysis::plans::{columns_of, named, project};

/// The columns of `left`, and then those of `right`. `None` if `right` is of another form.
pub(super) fn on_each_row(
    left: &LogicalPlan,
    right: &LogicalPlan,
    names: &Names,
) -> Result<Option<LogicalPlan>> {
    let outer: Vec<_> = left
        .schema()
        .columns()
        .into_iter()
        .map(|it| (it, names.next("Outer")))
        .collect();
    let Some(rows) = over(left, right, &outer)? else {
        return Ok(None);
    };
    let values = outer
        .iter()
        .map(|(column, name)| named(ident(name), column.clone()));
    project(rows, values.chain(columns_of(right.schema()))).map(Some)
}

/// `plan` for each row of `left`, whose columns it carries along under their new names.
fn over(
    left: &LogicalPlan,
    plan: &LogicalPlan,
    outer: &[(Column, String)],
) -> Result<Option<LogicalPlan>> {
    let input = match plan {
        LogicalPlan::EmptyRelation(one)
            if one.produce_one_row && one.schema.fields().is_empty() =>
        {
            return project(
                left.clone(),
                outer
                    .iter()
                    .map(|(column, name)| Expr::Column(column.clone()).alias(name)),
            )
            .map(Some);
        }
        LogicalPlan::Subquery(it) => return over(left, &it.subquery, outer),
        LogicalPlan::SubqueryAlias(it) => &it.input,
        LogicalPlan::Projection(it) => &it.input,
        LogicalPlan::Unnest(it) => &it.input,
        _ => return Ok(None),
    };
    let Some(rows) = over(left, input, outer)? else {
        return Ok(None);
    };
    let values = match plan {
        LogicalPlan::Unnest(it) => {
            let unnested = LogicalPlanBuilder::from(rows)
                .unnest_columns_with_options(it.exec_columns.clone(), it.options.clone());
            return unnested?.build().map(Some);
        }
        LogicalPlan::Projection(it) => it.expr.clone(),
        _ => columns_of(input.schema()),
    };
    let values = values.into_iter().zip(plan.schema().columns()).map(|(value, column)| {
let value = value.transform_up(|part| Ok(match outer.iter().find(|(it, _)| matches!(&part, Expr::OuterReferenceColumn(_, named) if named == it)) {
Some((_, name)) => Transformed::yes(ident(name)),
None => Transformed::no(part),
}));
Ok(named(value?.data, column))
});
    let values = values.collect::<Result<Vec<_>>>()?;
    project(
        rows,
        values
            .into_iter()
            .chain(outer.iter().map(|(_, name)| ident(name))),
    )
    .map(Some)
}
