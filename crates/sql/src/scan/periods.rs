//! Filters on a time whose partitions each hold an hour, a day, a month or a year.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, ident, lit};

/// The column with each partition's last moment. That of the time's own name has the first.
pub(super) const LAST: &str = "Last";

/// A condition on the two ends of a period, which holds if `filter` can for some moment in it.
pub(super) fn over_period(filter: &Expr, time: &str) -> Expr {
    let compared = |value: &Expr, op: Operator, constant: &Expr| {
        if !rises_with(value, time) || constant.any_column_refs() {
            return lit(true);
        }
        let (first, last) = (
            |op| binary_expr(value.clone(), op, constant.clone()),
            |op| binary_expr(at_last(value), op, constant.clone()),
        );
        match op {
            Operator::Lt | Operator::LtEq => first(op),
            Operator::Gt | Operator::GtEq => last(op),
            Operator::Eq => first(Operator::LtEq).and(last(Operator::GtEq)),
            _ => lit(true),
        }
    };
    match filter {
        _ if filter.column_refs().iter().all(|it| it.name != time) => filter.clone(),
        Expr::IsNull(value) | Expr::IsNotNull(value) if rises_with(value, time) => filter.clone(),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::And | Operator::Or),
            right,
        }) => binary_expr(over_period(left, time), *op, over_period(right, time)),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if left.any_column_refs() => {
            compared(left, *op, right)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            op.swap().map_or(lit(true), |op| compared(right, op, left))
        }
        Expr::Between(it) if !it.negated => compared(&it.expr, Operator::GtEq, &it.low)
            .and(compared(&it.expr, Operator::LtEq, &it.high)),
        Expr::InList(it) if !it.negated && it.list.len() <= MAX_LISTED => disjunction(
            it.list
                .iter()
                .map(|value| compared(&it.expr, Operator::Eq, value)),
        )
        .unwrap_or(lit(true)),
        _ => lit(true),
    }
}

/// Each makes the condition a level deeper.
const MAX_LISTED: usize = 100;

/// Whether a later time never gives a smaller value.
fn rises_with(value: &Expr, time: &str) -> bool {
    match value {
        Expr::Column(column) => column.name == time,
        Expr::Cast(cast) => match cast.field.data_type() {
            DataType::Date32 => rises_with(&cast.expr, time),
            DataType::Timestamp(_, zone) => {
                matches!(zone.as_deref(), None | Some("UTC")) && rises_with(&cast.expr, time)
            }
            kind => {
                kind.is_integer()
                    && matches!(*cast.expr, Expr::ScalarFunction(_))
                    && rises_with(&cast.expr, time)
            }
        },
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("to_date", [value]) => rises_with(value, time),
            ("date_trunc" | "datetrunc", [Expr::Literal(..), value]) => rises_with(value, time),
            ("date_part", [Expr::Literal(part, _), value]) => {
                part.to_string().eq_ignore_ascii_case("year") && rises_with(value, time)
            }
            _ => false,
        },
        _ => false,
    }
}

fn at_last(value: &Expr) -> Expr {
    let moved = value.clone().transform_up(|part| {
        Ok(match part {
            Expr::Column(_) => Transformed::yes(ident(LAST)),
            other => Transformed::no(other),
        })
    });
    moved.map_or_else(|_| ident(LAST), |it| it.data)
}
