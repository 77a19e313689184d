//! Small steps in building and reading logical plans.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Spans, plan_err};
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, Subquery, WindowFrame,
};

/// Each substitution can multiply the size of an expression.
const MAX_TERMS: usize = 20_000;

pub(super) fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn column_at(plan: &LogicalPlan, index: usize) -> Expr {
    Expr::from(plan.schema().qualified_field(index))
}

/// `value` under the name of `column`.
pub(super) fn named(value: Expr, column: Column) -> Expr {
    match value.qualified_name() == (column.relation.clone(), column.name.clone()) {
        true => value,
        false => value
            .unalias()
            .alias_qualified(column.relation, column.name),
    }
}

pub(super) fn any_part(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    matches!(expr.exists(|part| Ok(test(part))), Ok(true))
}

pub(super) fn project(
    plan: LogicalPlan,
    values: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let values: Vec<_> = values.into_iter().collect();
    match values == columns_of(plan.schema()) {
        true => Ok(plan),
        false => LogicalPlanBuilder::from(plan).project(values)?.build(),
    }
}

/// `plan` with further columns.
pub(super) fn extend(
    plan: LogicalPlan,
    values: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let columns = columns_of(plan.schema());
    project(plan, columns.into_iter().chain(values))
}

pub(super) fn filter(plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(condition) => LogicalPlanBuilder::from(plan).filter(condition)?.build(),
        None => Ok(plan),
    }
}

/// `plan` with a column `name` that counts the rows of each group from 1.
pub(super) fn number_rows(
    plan: LogicalPlan,
    mut groups: Vec<Expr>,
    order: Vec<SortExpr>,
    name: &str,
) -> Result<LogicalPlan> {
    super::arithmetic::merge_zeros(groups.iter_mut().collect(), plan.schema())?;
    let mut number = WindowFunction::new(row_number_udwf(), Vec::new());
    number.params.partition_by = groups;
    number.params.order_by = order;
    number.params.window_frame = WindowFrame::new(Some(true));
    let numbered = LogicalPlanBuilder::from(plan).window([Expr::from(number).alias(name)]);
    numbered?.build()
}

/// Whether the right side of a join may refer to its left.
pub(super) fn is_lateral(right: &LogicalPlan) -> bool {
    match right {
        LogicalPlan::SubqueryAlias(alias) => matches!(*alias.input, LogicalPlan::Subquery(_)),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

/// `expr` with each of `columns` replaced by the value in the same place.
pub(super) fn substitute(expr: Expr, columns: &[Column], values: &[Expr]) -> Result<Expr> {
    let replaced = expr.transform_up(|part| {
        let place = columns.iter().position(|it| Some(it) == part.try_as_col());
        Ok(match place {
            Some(place) => Transformed::yes(values[place].clone().unalias()),
            None => Transformed::no(part),
        })
    });
    let (replaced, mut terms) = (replaced?.data, 0);
    replaced.apply(|_| {
        terms += 1;
        match terms > MAX_TERMS {
            true => {
                plan_err!("the statement is too complex: an expression has over {MAX_TERMS} terms")
            }
            false => Ok(TreeNodeRecursion::Continue),
        }
    })?;
    Ok(replaced)
}

/// The columns of outer queries that the expressions of `plan` name, in order of appearance.
pub(super) fn outer_references(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part
                    && !found.contains(column)
                {
                    found.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}

/// A subquery, which does not list its outer references: nothing here goes by that list.
pub(super) fn subquery_of(subquery: Arc<LogicalPlan>) -> Subquery {
    Subquery {
        subquery,
        outer_ref_columns: Vec::new(),
        spans: Spans::new(),
    }
}
