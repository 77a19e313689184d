//! The type in which values meet, where DataFusion's choice loses some. It would compare a DOUBLE
//! with `0.5` as DECIMAL(30,15), and a TIMESTAMP with a DATE as nanoseconds, which end in 2262.

use std::mem;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast, when};

use crate::functions::LENGTH_OF_TIME;

/// Functions that bring all their arguments to one type.
const UNIFYING: [&str; 5] = ["coalesce", "nullif", "greatest", "least", "make_array"];

pub(super) fn unify(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut expr = spell_out(expr)?;
    let (operands, are_compared): (Vec<&mut Expr>, _) = match &mut expr {
        Expr::BinaryExpr(binary)
            if !matches!(
                binary.op,
                Operator::And | Operator::Or | Operator::StringConcat
            ) =>
        {
            let compares = binary.op.negate().is_some();
            (vec![&mut binary.left, &mut binary.right], compares)
        }
        Expr::Between(range) => (vec![&mut range.expr, &mut range.low, &mut range.high], true),
        Expr::InList(list) => (
            list.list.iter_mut().chain([&mut *list.expr]).collect(),
            true,
        ),
        Expr::Case(case) => {
            let (tests, results): (Vec<_>, Vec<_>) = (case.when_then_expr.iter_mut())
                .map(|(test, result)| (&mut **test, &mut **result))
                .unzip();
            if let Some(operand) = &mut case.expr {
                meet(
                    tests.into_iter().chain([&mut **operand]).collect(),
                    true,
                    schema,
                );
            }
            let otherwise = case.else_expr.as_deref_mut();
            (results.into_iter().chain(otherwise).collect(), false)
        }
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => {
            (call.args.iter_mut().collect(), false)
        }
        _ => return Ok(expr),
    };
    meet(operands, are_compared, schema);
    Ok(expr)
}

/// DataFusion's `nvl` makes doubles of decimals and text of dates, and `nvl2` gives its result the
/// type of its test.
fn spell_out(expr: Expr) -> Result<Expr> {
    let Expr::ScalarFunction(call) = &expr else {
        return Ok(expr);
    };
    match (call.name(), &call.args[..]) {
        ("nvl", [_, _]) => Ok(coalesce().call(call.args.clone())),
        ("nvl2", [test, present, absent]) => {
            when(test.clone().is_not_null(), present.clone()).otherwise(absent.clone())
        }
        _ => Ok(expr),
    }
}

fn meet(operands: Vec<&mut Expr>, are_compared: bool, schema: &DFSchema) {
    // An expression without a type is reported by the type coercion that follows.
    let types: Vec<_> = (operands.iter())
        .map(|operand| operand.get_type(schema).unwrap_or(DataType::Null))
        .collect();
    let is_span = |it: &DataType| matches!(it, DataType::Interval(_) | DataType::Duration(_));
    let are_spans = are_compared && types.iter().all(|it| is_span(it) || it.is_null());
    let common = common_type(&types);
    for (operand, kind) in operands.into_iter().zip(&types) {
        if are_spans && is_span(kind) {
            *operand = LENGTH_OF_TIME.call([mem::take(operand)]);
        } else if let Some(common) = &common
            && (kind.is_decimal() && common.is_floating() || is_time(kind) && is_time(common))
        {
            *operand = convert(mem::take(operand), kind, common);
        }
    }
}

/// `None` where DataFusion's choice is good.
pub(super) fn common_type(types: &[DataType]) -> Option<DataType> {
    if types.iter().any(DataType::is_floating) && types.iter().any(DataType::is_decimal) {
        return Some(DataType::Float64);
    }
    let zones = types.iter().filter_map(|it| match it {
        DataType::Timestamp(_, zone) => Some(zone),
        _ => None,
    });
    let zone = zones.reduce(|first, next| if first.is_some() { first } else { next })?;
    let mut times = types.iter().filter(|it| is_time(it));
    let first = times.next()?;
    (times.any(|it| it != first)).then(|| DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
}

pub(super) fn convert(value: Expr, from: &DataType, to: &DataType) -> Expr {
    match value {
        _ if from == to => value,
        // By way of text, a long literal becomes the nearest double.
        Expr::Literal(..) if from.is_decimal() && to.is_floating() => {
            cast(cast(value, DataType::Utf8), to.clone())
        }
        _ => cast(value, to.clone()),
    }
}

/// Whether it stands for a time when it meets a timestamp.
fn is_time(kind: &DataType) -> bool {
    matches!(
        kind,
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64
    ) || kind.is_string()
}
