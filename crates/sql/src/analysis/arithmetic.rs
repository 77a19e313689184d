//! Numbers that DataFusion gets wrong. Above all, its integers wrap around.

use std::mem;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, SortExpr, cast, lit};

use crate::functions::{ADD, MULTIPLY, NEGATE, SUBTRACT, WITHIN_38_DIGITS};

/// SQL has no unsigned numbers, but `row_number()` and its like give them, and so does a literal
/// just beyond BIGINT. Their differences must be able to fall below zero.
pub(super) fn with_signs(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let operands = match &mut expr {
        Expr::BinaryExpr(it) if it.op == Operator::Minus => vec![&mut *it.left, &mut *it.right],
        Expr::Negative(operand) => vec![&mut **operand],
        _ => return Ok(expr),
    };
    let is_unsigned = |it: &&mut Expr| it.get_type(schema).is_ok_and(|it| it.is_unsigned_integer());
    if operands.iter().all(is_unsigned) {
        for operand in operands {
            let signed = match operand {
                Expr::Literal(ScalarValue::UInt64(_), _) => DataType::Decimal128(20, 0),
                _ => DataType::Int64,
            };
            *operand = cast(mem::take(operand), signed);
        }
    }
    Ok(expr)
}

/// IN, `nullif`, sorts and windows go by the bits of a float, and so tell -0.0 from 0.0.
pub(super) fn with_one_zero(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let values: Vec<_> = match &mut expr {
        Expr::InList(it) => [&mut *it.expr].into_iter().chain(&mut it.list).collect(),
        Expr::ScalarFunction(call) if call.name() == "nullif" => call.args.iter_mut().collect(),
        Expr::WindowFunction(call) => {
            let order = call.params.order_by.iter_mut().map(|it| &mut it.expr);
            order.chain(&mut call.params.partition_by).collect()
        }
        Expr::AggregateFunction(call) => leading_keys(&mut call.params.order_by),
        _ => return Ok(expr),
    };
    merge_zeros(values, schema)?;
    Ok(expr)
}

/// Under the last key the two zeros are neighbours, so their order does no harm.
pub(super) fn leading_keys(keys: &mut [SortExpr]) -> Vec<&mut Expr> {
    keys.iter_mut()
        .rev()
        .skip(1)
        .map(|it| &mut it.expr)
        .collect()
}

/// Adding zero turns -0.0 into 0.0.
pub(super) fn merge_zeros(values: Vec<&mut Expr>, schema: &DFSchema) -> Result<()> {
    for value in values {
        let kind = value.get_type(schema)?;
        if kind.is_floating() {
            *value = mem::take(value) + lit(ScalarValue::new_zero(&kind)?);
        }
    }
    Ok(())
}

/// The types of the operands must be settled.
pub(super) fn checked(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let function = match &expr {
        Expr::Negative(_) => &NEGATE,
        Expr::BinaryExpr(binary) => match binary.op {
            Operator::Plus => &ADD,
            Operator::Minus => &SUBTRACT,
            Operator::Multiply => &MULTIPLY,
            Operator::Divide => &WITHIN_38_DIGITS,
            _ => return Ok(expr),
        },
        _ => return Ok(expr),
    };
    let is_integer = |it: &Expr| it.get_type(schema).is_ok_and(|it| it.is_integer());
    Ok(match (expr.get_type(schema)?, expr) {
        // The optimizer also takes a minus sign for a bitwise NOT, and misjudges the order of NULLs.
        (kind, Expr::Negative(operand)) if kind.is_numeric() => function.call([*operand]),
        (DataType::Decimal128(DECIMAL128_MAX_PRECISION, _), expr) => WITHIN_38_DIGITS.call([expr]),
        (_, Expr::BinaryExpr(BinaryExpr { left, op, right }))
            if op != Operator::Divide && is_integer(&right) && is_integer(&left) =>
        {
            function.call([*left, *right])
        }
        (_, expr) => expr,
    })
}
