//! Turns subqueries into joins.
//!
//! DataFusion's own rules for this lose SQL's third truth value, and move correlated conditions
//! past operators that they must stay below. So they are not used, and the only subqueries that
//! DataFusion sees are scalar ones that do not depend on any outer row.
//!
//! Subqueries are taken from the inside out. [`decorrelate`] frees one of its references to the
//! outer row, which leaves a plain relation and the condition on which its rows belong to an outer
//! row. [`outer`] joins that to the outer rows, in the way that the subquery's place calls for.

mod decorrelate;
mod domain;
mod lateral;
mod outer;
mod scalar;

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, lit};

use self::decorrelate::Scope;
use self::outer::Outer;
use super::plans::{any_part, columns_of, filter, is_lateral, outer_references, project};
use crate::optimizer::conditions_of;

/// Some subqueries are read twice, so nesting them can double a plan at each level.
const MAX_OPERATORS: usize = 10_000;

/// The plan's types must be settled, and its subqueries in the forms that [`super::coercion`] leaves.
pub(super) fn into_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    let names = Names::default();
    let joined = plan.transform_up_with_subqueries(|node| {
        let node = match node {
            LogicalPlan::Join(join) => in_join(join, &names)?,
            node if node.expressions().iter().any(has_subquery) => in_operator(node, &names)?,
            node => node,
        };
        check_size(&node)?;
        node.recompute_schema().map(Transformed::yes)
    });
    let joined = joined?.data;
    joined.apply_with_subqueries(|node| match node.contains_outer_reference() {
        true => not_impl_err!("a reference to an outer query in {}", node.display()),
        false => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(joined)
}

/// Names for added columns. No name in a statement has a capital letter by now, so none can clash.
#[derive(Default)]
struct Names(Cell<usize>);

impl Names {
    fn next(&self, role: &str) -> String {
        self.0.set(self.0.get() + 1);
        format!("{role}{}", self.0.get())
    }
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_)
    )
}

fn has_subquery(expr: &Expr) -> bool {
    any_part(expr, is_subquery)
}

fn check_size(plan: &LogicalPlan) -> Result<()> {
    let mut operators = 0;
    let count = plan.apply_with_subqueries(|_| {
        operators += 1;
        match operators > MAX_OPERATORS {
            true => plan_err!(
                "the statement is too complex: its subqueries need more than {MAX_OPERATORS} operators"
            ),
            false => Ok(TreeNodeRecursion::Continue),
        }
    });
    count.map(drop)
}

/// For an operator with one input, or none.
fn in_operator(node: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    if let LogicalPlan::Filter(filter) = node {
        let conditions = split_conjunction_owned(filter.predicate);
        return filtered(Arc::unwrap_or_clone(filter.input), conditions, names);
    }
    let columns = columns_of(node.schema());
    let input = match node.inputs()[..] {
        [input] => input.clone(),
        _ => LogicalPlanBuilder::empty(true).build()?,
    };
    let mut outer = Outer::new(input, names);
    let spelling = NamePreserver::new(&node);
    let mut replace = |expr: Expr| {
        let name = spelling.save(&expr);
        Ok(Transformed::yes(name.restore(outer.value(expr)?)))
    };
    let node = node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut replace),
        _ => replace(expr),
    });
    let node = node?.data;
    if !outer.has_joined() {
        return Ok(node);
    }
    if node.inputs().is_empty() {
        return not_impl_err!("this kind of subquery in VALUES");
    }
    let joined = outer.into_plan();
    let node = node.map_children(|_| Ok(Transformed::yes(joined.clone())))?;
    project(node.data.recompute_schema()?, columns)
}

/// The rows of `input` for which all the conditions hold.
fn filtered(input: LogicalPlan, conditions: Vec<Expr>, names: &Names) -> Result<LogicalPlan> {
    let columns = columns_of(input.schema());
    let (with_subqueries, plain): (Vec<_>, Vec<_>) = conditions.into_iter().partition(has_subquery);
    let mut outer = Outer::new(filter(input, plain)?, names);
    for condition in with_subqueries {
        outer.require(condition)?;
    }
    project(outer.into_plan(), columns)
}

fn in_join(join: Join, names: &Names) -> Result<LogicalPlan> {
    let lateral = is_lateral(&join.right);
    if !lateral && !join.filter.iter().any(has_subquery) {
        return Ok(LogicalPlan::Join(join));
    }
    let (kind, columns) = (join.join_type, columns_of(&join.schema));
    let (with_subqueries, mut on): (Vec<_>, Vec<_>) =
        conditions_of(&join).into_iter().partition(has_subquery);
    let (left, mut right) = (
        LogicalPlan::clone(&join.left),
        LogicalPlan::clone(&join.right),
    );
    if lateral
        && kind == JoinType::Inner
        && let Some(rows) = lateral::on_each_row(&left, &right, names)?
    {
        return filtered(rows, [on, with_subqueries].concat(), names);
    }
    if lateral {
        let scope = Scope::new(&left, &right, names)?;
        let rows = scope.decorrelate(right)?;
        let link = scope.join_conditions(&rows)?;
        let drives = matches!(
            kind,
            JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti
        );
        if !drives && !link.is_empty() {
            return plan_err!("a RIGHT or FULL join cannot be LATERAL");
        }
        on.extend(link);
        right = rows.plan;
    }
    if kind == JoinType::Inner {
        let joined = filtered(join_on(left, right, kind, on)?, with_subqueries, names)?;
        return project(joined, columns);
    }
    // The join's condition cannot move, so each subquery goes to the side that it depends on.
    let mut sides = [Outer::new(left, names), Outer::new(right, names)];
    for condition in with_subqueries {
        let replaced = condition.transform_up(|part| {
            if !is_subquery(&part) {
                return Ok(Transformed::no(part));
            }
            let needed = outer::columns_needed_by(&part)?;
            let [left, right] = &mut sides;
            match (left.has_any(&needed), right.has_any(&needed)) {
                (true, true) => not_impl_err!(
                    "a subquery that refers to both sides of an outer join, in its ON clause"
                ),
                (false, true) => right.replace(part).map(Transformed::yes),
                (_, false) => left.replace(part).map(Transformed::yes),
            }
        });
        on.push(replaced?.data);
    }
    let [left, right] = sides.map(Outer::into_plan);
    project(join_on(left, right, kind, on)?, columns)
}

fn join_on(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    on: Vec<Expr>,
) -> Result<LogicalPlan> {
    let on = match kind {
        JoinType::Inner => conjunction(on),
        _ => Some(conjunction(on).unwrap_or_else(|| lit(true))),
    };
    LogicalPlanBuilder::from(left)
        .join_on(right, kind, on)?
        .build()
}
