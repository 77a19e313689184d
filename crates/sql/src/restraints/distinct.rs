//! DISTINCT aggregates in a form that can spill.
//!
//! DataFusion keeps all the values that such a call has seen. Here the rows are sorted instead, and
//! the call takes only the first row with each value.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, ident, lit,
};

pub(super) fn by_sorting(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::Aggregate(it) if can_sort(it) => sorted(it).map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    })
}

fn distinct_call(call: &Expr) -> Option<AggregateFunction> {
    match call.clone().unalias() {
        Expr::AggregateFunction(call) if call.params.distinct => Some(call),
        _ => None,
    }
}

fn can_sort(node: &Aggregate) -> bool {
    let mut all = node.group_expr.iter().chain(&node.aggr_expr);
    all.all(|it| !it.is_volatile() && !matches!(it, Expr::GroupingSet(_)))
        && node.aggr_expr.iter().any(|it| distinct_call(it).is_some())
}

fn sorted(node: &Aggregate) -> Result<LogicalPlan> {
    let (mut input, mut calls) = (LogicalPlanBuilder::from(node.input.clone()), Vec::new());
    let results = node.schema.fields().iter().skip(node.group_expr.len());
    for (number, (original, result)) in node.aggr_expr.iter().zip(results).enumerate() {
        let Some(mut call) = distinct_call(original) else {
            calls.push(original.clone());
            continue;
        };
        let filter = call.params.filter.take().map(|it| *it);
        let alike = node
            .group_expr
            .iter()
            .chain(&call.params.args)
            .chain(&filter);
        let alike = alike.map(|it| it.clone().unalias());
        let alike = alike.filter(Expr::any_column_refs).collect();
        // No name in a statement has a capital letter by now.
        let name = format!("Occurrence{number}");
        input = input.window([row_number().partition_by(alike).build()?.alias(&name)])?;
        let is_first = ident(name).eq(lit(1_u64));
        call.params.filter = Some(Box::new(filter.into_iter().fold(is_first, Expr::and)));
        call.params.distinct = false;
        calls.push(Expr::AggregateFunction(call).alias(result.name()));
    }
    let sorted = Aggregate::try_new(Arc::new(input.build()?), node.group_expr.clone(), calls)?;
    Ok(LogicalPlan::Aggregate(sorted))
}
