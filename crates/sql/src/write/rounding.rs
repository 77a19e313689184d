//! A number that a statement computes is rounded to the scale of its column. One that is written
//! or copied must fit as it is, except in Spark's dialect.

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};
use grebe_base::Result;
use grebe_coordinator::SqlDialect;

use crate::error::Classify;
use crate::plan::{Origin, Planner, origins};

pub(super) fn rounded(
    planner: &Planner,
    value: Expr,
    scope: &DFSchema,
    column: &Field,
    is_computed: bool,
) -> Expr {
    let is_spark = planner.dialect == SqlDialect::Spark;
    let scale = match column.data_type() {
        _ if !is_computed && !is_spark => return value,
        DataType::Decimal128(_, scale) => *scale,
        kind if kind.is_integer() => 0,
        _ => return value,
    };
    let value = match value.get_type(scope) {
        Ok(DataType::Float32 | DataType::Float64) => cast(value, DataType::Float64),
        Ok(DataType::Decimal128(_, own)) if own > scale => value,
        _ => return value,
    };
    match is_spark && column.data_type().is_integer() {
        true => cast(value, DataType::Int64),
        false => round(vec![value, lit(i32::from(scale))]),
    }
}

pub(super) fn is_computed(plan: &LogicalPlan, index: usize) -> bool {
    origins(plan, index).contains(&Origin::Computed)
}

/// `query` has a column for each of `columns`.
pub(super) fn with_rounding(
    planner: &Planner,
    query: LogicalPlan,
    columns: &[FieldRef],
) -> Result<LogicalPlan> {
    let values = query
        .schema()
        .columns()
        .into_iter()
        .zip(columns)
        .enumerate();
    let values: Vec<_> = values
        .map(|(at, (value, column))| {
            rounded(
                planner,
                value.into(),
                query.schema(),
                column,
                column.data_type().is_numeric() && is_computed(&query, at),
            )
        })
        .collect();
    if values.iter().all(|it| it.try_as_col().is_some()) {
        return Ok(query);
    }
    let named = values
        .into_iter()
        .enumerate()
        .map(|(at, value)| value.alias(format!("Output{at}")));
    LogicalPlanBuilder::from(query)
        .project(named)
        .and_then(LogicalPlanBuilder::build)
        .classify()
}
