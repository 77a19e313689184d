//! The *domain* of a subquery: the distinct values that its outer references take.
//!
//! Computing it reads the outer query a second time. It may hold more values than the first
//! reading meets, but must not lack one.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinType, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder, WindowFrameUnits};

use crate::analysis::plans::{columns_of, project, substitute};
use crate::functions::BARRIER;

/// The distinct values of `columns` in `outer`, under new names.
pub(super) fn domain(
    outer: &LogicalPlan,
    columns: &[Column],
    names: &[String],
) -> Result<LogicalPlan> {
    let values = columns.iter().cloned().map(Expr::Column).collect();
    let (source, values) = steady_source(outer, values)?;
    let values = values.into_iter().zip(names);
    let values = project(
        source.clone(),
        values.map(|(value, name)| value.alias(name)),
    )?;
    LogicalPlanBuilder::from(values).distinct()?.build()
}

/// Goes down from `plan` until it is below every operator that may pick other rows the next time.
fn steady_source(
    mut plan: &LogicalPlan,
    mut values: Vec<Expr>,
) -> Result<(&LogicalPlan, Vec<Expr>)> {
    while !is_steady(plan)? {
        let columns = plan.schema().columns();
        let inner = match plan {
            LogicalPlan::Projection(projection) => projection.expr.clone(),
            LogicalPlan::Distinct(Distinct::On(on)) => on.select_expr.clone(),
            LogicalPlan::SubqueryAlias(alias) => columns_of(alias.input.schema()),
            _ => columns_of(plan.schema()),
        };
        let traced = values
            .into_iter()
            .map(|it| substitute(it, &columns, &inner));
        values = traced.collect::<Result<_>>()?;
        let provides = |input: &&LogicalPlan| {
            let mut needed = values.iter().flat_map(Expr::column_refs);
            needed.all(|it| input.schema().has_column(it))
        };
        let input = sources_of(plan).into_iter().find(provides);
        match input.filter(|_| !values.iter().any(Expr::is_volatile)) {
            Some(input) => plan = input,
            None => {
                return not_impl_err!(
                    "this subquery on outer values that depend on LIMIT, a window or a random \
                     number; store the outer rows in a table first"
                );
            }
        }
    }
    Ok((plan, values))
}

/// The inputs whose columns reach the output with no values but their own.
fn sources_of(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    match plan {
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner => vec![&join.left, &join.right],
            JoinType::Full => Vec::new(),
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
                vec![&join.left]
            }
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                vec![&join.right]
            }
        },
        LogicalPlan::Aggregate(it) if matches!(it.group_expr[..], [Expr::GroupingSet(_)]) => {
            Vec::new()
        }
        LogicalPlan::Union(_) | LogicalPlan::Unnest(_) | LogicalPlan::RecursiveQuery(_) => {
            Vec::new()
        }
        other => other.inputs(),
    }
}

/// Whether each reading of `plan` gives the same rows.
fn is_steady(plan: &LogicalPlan) -> Result<bool> {
    let may_vary = |node: &LogicalPlan| match node {
        LogicalPlan::Limit(limit) => !matches!(&*limit.input, LogicalPlan::Sort(sort)
            if breaks_all_ties(sort.expr.iter().map(|it| &it.expr), &sort.input)),
        LogicalPlan::Window(window) => {
            !(window.window_expr.iter()).all(|it| ignores_ties(it, &window.input))
        }
        other => matches!(other, LogicalPlan::Distinct(Distinct::On(_))),
    };
    let varies = |it: &Expr| {
        Ok(it.is_volatile_node() && !matches!(it, Expr::ScalarFunction(call) if BARRIER.is(call)))
    };
    let is_volatile = |node: &LogicalPlan| {
        node.expressions()
            .iter()
            .any(|it| it.exists(varies).unwrap_or(true))
    };
    Ok(!plan.exists(|node| Ok(may_vary(node) || is_volatile(node)))?)
}

/// Whether a window's rows are the same however those of its input that tie are ordered.
fn ignores_ties(call: &Expr, input: &LogicalPlan) -> bool {
    let Expr::WindowFunction(call) = call.clone().unalias() else {
        return false;
    };
    let (params, frame) = (&call.params, &call.params.window_frame);
    let takes_all_peers = frame.units != WindowFrameUnits::Rows
        || (frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded());
    let keys = (params.partition_by.iter()).chain(params.order_by.iter().map(|it| &it.expr));
    match call.fun.name() {
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => true,
        "count" | "sum" | "min" | "max" | "bool_and" | "bool_or" if takes_all_peers => true,
        _ => breaks_all_ties(keys, input),
    }
}

fn breaks_all_ties<'a>(keys: impl Iterator<Item = &'a Expr>, input: &LogicalPlan) -> bool {
    let keys: Vec<_> = keys.collect();
    (columns_of(input.schema()).iter()).all(|column| keys.contains(&column))
}
