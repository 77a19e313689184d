//! Spark's operators on numbers, and its comparisons.

use arrow::datatypes::DataType::{
    self, Date32, Decimal128, Float32, Float64, Int64, Interval, Null, Timestamp, Utf8,
};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions::math::expr_fn::round as round_digits;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};
use grebe_hudi::type_name;

use super::conversions::{Operand, compared_as, decimal, digits, null_of, wider};
use crate::analysis::with_room_for;
use crate::functions::{DIVIDE, MULTIPLY_ROUNDED, ROUND};

/// Spark gives up digits after the point for those before it, but keeps this many.
const LEAST_SCALE: i32 = 6;

pub(super) fn operator(symbol: &str) -> Option<Operator> {
    Some(match symbol {
        "=" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        "<=>" => Operator::IsNotDistinctFrom,
        "+" => Operator::Plus,
        "-" => Operator::Minus,
        "*" => Operator::Multiply,
        "/" => Operator::Divide,
        "%" => Operator::Modulo,
        "DIV" => Operator::IntegerDivide,
        "&" => Operator::BitwiseAnd,
        "|" => Operator::BitwiseOr,
        "^" => Operator::BitwiseXor,
        _ => return None,
    })
}

pub(super) fn binary(left: Operand, op: Operator, right: Operand) -> Result<Expr> {
    let is_sum = matches!(op, Operator::Plus | Operator::Minus);
    match (&left.kind, &right.kind) {
        (DataType::Struct(_) | Interval(_), DataType::Struct(_) | Interval(_)) => {
            Ok(binary_expr(left.expr, op, right.expr))
        }
        (one, other) if op.negate().is_some() => {
            in_type(&compared_as(one, other)?, left, op, right)
        }
        (Date32 | Timestamp(..), Interval(_)) | (Interval(_), Date32 | Timestamp(..)) if is_sum => {
            Ok(shifted(left, op, right))
        }
        (Date32, step) | (step, Date32) if is_sum && step.is_integer() => {
            Ok(cast(binary_expr(left.expr, op, right.expr), Date32))
        }
        _ => {
            let types = format!("{} and {}", type_name(&left.kind), type_name(&right.kind));
            match as_number(left)?.zip(as_number(right)?) {
                Some((left, right)) => numbers(left, op, right),
                None => plan_err!("Spark's dialect has no {op} for {types}"),
            }
        }
    }
}

fn shifted(mut left: Operand, op: Operator, mut right: Operand) -> Expr {
    if left.kind == Date32 {
        left.expr = with_room_for(&right.expr, &right.kind, left.expr);
    }
    if right.kind == Date32 {
        right.expr = with_room_for(&left.expr, &left.kind, right.expr);
    }
    binary_expr(left.expr, op, right.expr)
}

fn in_type(kind: &DataType, left: Operand, op: Operator, right: Operand) -> Result<Expr> {
    Ok(binary_expr(
        left.unless_untyped(kind)?,
        op,
        right.unless_untyped(kind)?,
    ))
}

fn as_number(operand: Operand) -> Result<Option<Operand>> {
    Ok(match &operand.kind {
        Utf8 => Some(Operand {
            expr: operand.to(&Float64)?,
            kind: Float64,
        }),
        kind => (kind.is_numeric() || *kind == Null).then_some(operand),
    })
}

fn numbers(left: Operand, op: Operator, mut right: Operand) -> Result<Expr> {
    let common = match wider(&left.kind, &right.kind)? {
        Null => Float64,
        kind => kind,
    };
    let is_bitwise = matches!(
        op,
        Operator::BitwiseAnd | Operator::BitwiseOr | Operator::BitwiseXor
    );
    if (is_bitwise || op == Operator::IntegerDivide) && !common.is_integer() {
        return plan_err!(
            "Spark's dialect has {op} only for whole numbers, not {}",
            type_name(&common)
        );
    }
    let (common, op) = match (op, common) {
        (_, Decimal128(..)) => return decimals(left, op, right),
        (Operator::Divide, _) => (Float64, op),
        (Operator::IntegerDivide, _) => (Int64, Operator::Divide),
        (_, common) => (common, op),
    };
    if matches!(op, Operator::Divide | Operator::Modulo) {
        right = unless_zero(right)?;
    }
    in_type(&common, left, op, right)
}

/// To Spark, a division by zero is NULL.
fn unless_zero(mut divisor: Operand) -> Result<Operand> {
    if divisor.kind != Null && divisor.integer().is_none_or(|it| it == 0) {
        divisor.expr = nullif(divisor.expr, lit(ScalarValue::new_zero(&divisor.kind)?));
    }
    Ok(divisor)
}

fn decimals(left: Operand, op: Operator, right: Operand) -> Result<Expr> {
    let size = |it: &Operand| match it.integer() {
        Some(number) => Some((number.unsigned_abs().to_string().len() as i32, 0)),
        None => digits(&it.kind),
    };
    let (one, other) = (size(&left), size(&right));
    let ((p, s), (q, t)) = (
        one.or(other).unwrap_or_default(),
        other.or(one).unwrap_or_default(),
    );
    let (precision, scale) = match op {
        Operator::Multiply => (p + q + 1, s + t),
        Operator::Divide => (
            p - s + t + LEAST_SCALE.max(s + q + 1),
            LEAST_SCALE.max(s + q + 1),
        ),
        Operator::Modulo => ((p - s).min(q - t) + s.max(t), s.max(t)),
        _ => ((p - s).max(q - t) + s.max(t) + 1, s.max(t)),
    };
    let result = match precision {
        ..=38 => decimal(precision, scale),
        _ => decimal(38, (38 - (precision - scale)).max(scale.min(LEAST_SCALE))),
    };
    let right = if op == Operator::Modulo {
        unless_zero(right)?
    } else {
        right
    };
    let (left, right) = (
        left.unless_untyped(&decimal(p, s))?,
        right.unless_untyped(&decimal(q, t))?,
    );
    Ok(match op {
        Operator::Divide => DIVIDE.call([null_of(&result)?, left, right]),
        Operator::Multiply if precision > 38 => {
            MULTIPLY_ROUNDED.call([null_of(&result)?, left, right])
        }
        _ => cast(binary_expr(left, op, right), result),
    })
}

pub(super) fn average(sum: Operand, count: Operand) -> Result<Expr> {
    match sum.kind {
        // A sum has ten more digits than its values, and an average four.
        Decimal128(precision, scale) => {
            let precision = if precision == 38 {
                38
            } else {
                i32::from(precision) - 6
            };
            Ok(DIVIDE.call([
                null_of(&decimal(precision, i32::from(scale) + 4))?,
                sum.expr,
                count.to(&decimal(20, 0))?,
            ]))
        }
        _ => numbers(sum, Operator::Divide, count),
    }
}

/// Half away from zero.
pub(super) fn round(value: Operand, places: i32) -> Result<Expr> {
    let kind = value.kind.clone();
    Ok(match kind {
        Float32 | Float64 => cast(ROUND.call([value.to(&Float64)?, lit(places)]), kind),
        Decimal128(precision, scale) => {
            let (whole, kept) = (
                i32::from(precision) - i32::from(scale) + 1,
                places.clamp(0, scale.into()),
            );
            match places {
                0.. => cast(value.expr, decimal(whole + kept, kept)),
                _ => cast(
                    round_digits(vec![
                        cast(value.expr, decimal(38, scale.into())),
                        lit(places),
                    ]),
                    decimal(whole.max(1 - places), 0),
                ),
            }
        }
        _ if places >= 0 => value.expr,
        _ => cast(
            round_digits(vec![cast(value.expr, decimal(38, 0)), lit(places)]),
            kind,
        ),
    })
}

/// `ceil` or `floor`.
pub(super) fn whole(value: Operand, function: impl FnOnce(Expr) -> Result<Expr>) -> Result<Expr> {
    Ok(match value.kind {
        Decimal128(_, 0) => value.expr,
        Decimal128(precision, scale) => {
            let roomy = cast(value.expr, decimal(i32::from(precision) + 1, scale.into()));
            cast(
                function(roomy)?,
                decimal(i32::from(precision) - i32::from(scale) + 1, 0),
            )
        }
        Float32 | Float64 => cast(function(value.expr)?, Int64),
        _ => value.to(&Int64)?,
    })
}
