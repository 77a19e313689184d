//! Aggregates and windows that DataFusion computes wrongly. Most are right for another type of
//! argument, so the argument is converted to that, and the result is converted back.

use std::mem;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ExprSchema, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, Window, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition, cast,
};

use super::plans::{columns_of, named, project};
use crate::functions::{Builtin, FLOAT_OF_RANK, FLOAT_RANK, NARROW, WIDE_SUM, WIDEN, sliding};

/// DataFusion gives a sum ten more digits than its argument, up to 38.
const MAX_DIGITS_WITH_ROOM: u8 = 28;
/// The aggregates whose result depends on the order of the rows.
const ORDERED: [&str; 9] = [
    "approx_percentile_cont",
    "approx_percentile_cont_with_weight",
    "array_agg",
    "first_value",
    "last_value",
    "nth_value",
    "percentile_cont",
    "string_agg",
    "any_value",
];

/// For a call whose types are not settled yet.
pub(super) fn prepare(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match &mut expr {
        Expr::AggregateFunction(call) => {
            let name = call.func.name();
            // They would take the keys for further arguments.
            if !ORDERED.contains(&name) {
                call.params.order_by.clear();
            }
            let is_bivariate =
                name == "corr" || name.starts_with("covar") || name.starts_with("regr");
            if call.params.distinct && is_bivariate {
                return not_impl_err!("DISTINCT in {name}");
            }
        }
        Expr::WindowFunction(call) => {
            widen_range(call, schema)?;
            // These two take no frame that moves.
            let is_truth = |it: &Expr| it.get_type(schema).is_ok_and(|it| it == DataType::Boolean);
            match (call.fun.name(), call.params.args.iter().all(is_truth)) {
                ("bool_and", true) => call.fun = min_udaf().into(),
                ("bool_or", true) => call.fun = max_udaf().into(),
                _ => {}
            }
        }
        _ => {}
    }
    Ok(expr)
}

/// DataFusion gives a frame's offsets the type of the key, which may round them or not hold them.
/// And where a key and an offset overflow, it takes all rows from there on, NULLs too.
fn widen_range(call: &mut WindowFunction, schema: &DFSchema) -> Result<()> {
    let frame = &call.params.window_frame;
    let bounds = [&frame.start_bound, &frame.end_bound];
    if let [key] = &mut call.params.order_by[..]
        && frame.units == WindowFrameUnits::Range
        && let Some(places) = bounds.into_iter().filter_map(places_of_offset).max()
    {
        let scale = match key.expr.get_type(schema)? {
            DataType::Decimal128(_, scale) => scale.max(places),
            other if other.is_integer() => places,
            _ => return Ok(()),
        };
        key.expr = cast(mem::take(&mut key.expr), DataType::Decimal128(38, scale));
    }
    Ok(())
}

/// The number of digits after the point. An offset is text until its type is settled.
fn places_of_offset(bound: &WindowFrameBound) -> Option<i8> {
    let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else {
        return None;
    };
    let (_, fraction) = offset.try_as_str()??.split_once('.').unwrap_or_default();
    Some(fraction.len().min(38) as i8)
}

/// For a call whose types are settled.
pub(super) fn without_subtraction(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    if let Expr::WindowFunction(call) = &mut expr
        && let [argument] = &call.params.args[..]
        && !call.params.distinct
        && !call.params.window_frame.is_ever_expanding()
        && let Some(function) = sliding(call.fun.name())
        && argument.get_type(schema)? == DataType::Float64
    {
        call.fun = WindowFunctionDefinition::AggregateUDF(function);
    }
    Ok(expr)
}

/// For an aggregate or a window whose types are settled.
pub(super) fn exact(node: LogicalPlan) -> Result<LogicalPlan> {
    let (mut calls, input, is_grouped) = match &node {
        LogicalPlan::Aggregate(it) => (it.aggr_expr.clone(), &it.input, true),
        LogicalPlan::Window(it) => (it.window_expr.clone(), &it.input, false),
        _ => return Ok(node),
    };
    let mut ways_back = Vec::new();
    for call in &mut calls {
        ways_back.push(convert_argument(call, input.schema(), is_grouped)?);
    }
    if ways_back.iter().all(Option::is_none) {
        return Ok(node);
    }
    let input = Arc::clone(input);
    let converted = match &node {
        LogicalPlan::Aggregate(it) => {
            LogicalPlan::Aggregate(Aggregate::try_new(input, it.group_expr.clone(), calls)?)
        }
        _ => LogicalPlan::Window(Window::try_new(calls, input)?),
    };
    let mut values = columns_of(converted.schema());
    let results = values.iter_mut().zip(node.schema().columns()).rev();
    for ((value, column), way_back) in results.zip(ways_back.into_iter().rev()) {
        if let Some(way_back) = way_back {
            let mut result = way_back.call([mem::take(value)]);
            if *node.schema().data_type(&column)? == DataType::Float32 {
                result = cast(result, DataType::Float32);
            }
            *value = named(result, column);
        }
    }
    project(converted, values)
}

/// Gives the function that converts the result back.
fn convert_argument(
    call: &mut Expr,
    schema: &DFSchema,
    is_grouped: bool,
) -> Result<Option<&'static Builtin>> {
    let mut converted = call.clone().unalias();
    if let Expr::AggregateFunction(sum) = &mut converted
        && let ("sum", [argument], false) =
            (sum.func.name(), &sum.params.args[..], sum.params.distinct)
        && argument.get_type(schema)? == DataType::Int64
    {
        sum.func = Arc::clone(&WIDE_SUM);
        *call = converted;
        return Ok(Some(&NARROW));
    }
    let (function, arguments) = match &mut converted {
        Expr::AggregateFunction(it) => (&it.func, &mut it.params.args),
        Expr::WindowFunction(it) => match &it.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &mut it.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Ok(None),
        },
        _ => return Ok(None),
    };
    let [argument] = &mut arguments[..] else {
        return Ok(None);
    };
    let (there, back) = match (function.name(), argument.get_type(schema)?) {
        ("sum", DataType::Int64 | DataType::UInt64) => (&WIDEN, &NARROW),
        ("sum" | "avg", DataType::Decimal128(digits, scale))
            if digits > MAX_DIGITS_WITH_ROOM && (function.name() == "sum" || scale <= 34) =>
        {
            (&WIDEN, &NARROW)
        }
        // In groups they pass over infinities, and keep or drop a NaN by the order of the rows.
        ("min" | "max", DataType::Float32 | DataType::Float64) if is_grouped => {
            (&FLOAT_RANK, &FLOAT_OF_RANK)
        }
        _ => return Ok(None),
    };
    *argument = there.call([mem::take(argument)]);
    *call = converted;
    Ok(Some(back))
}
