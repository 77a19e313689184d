//! Casts and arithmetic of times, as the writer of a statement means them.

use std::mem;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::floor;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, cast, lit, try_cast,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::plans::any_part;
use crate::functions::{ADD, SUBTRACT};

/// Holds the seconds of any timestamp, with their microseconds.
const SECONDS: DataType = DataType::Decimal128(19, 6);

pub(super) fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let kind = |it: &Expr| it.get_type(schema).unwrap_or(DataType::Null);
    Ok(match expr {
        Expr::Cast(Cast { expr, field }) if counts_seconds(&kind(&expr), field.data_type()) => {
            by_seconds(kind(&expr), *expr, field.data_type(), cast)
        }
        Expr::TryCast(TryCast { expr, field })
            if counts_seconds(&kind(&expr), field.data_type()) =>
        {
            by_seconds(kind(&expr), *expr, field.data_type(), try_cast)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if matches!(op, Operator::Plus | Operator::Minus) =>
        {
            match (kind(&right), kind(&left)) {
                (step, DataType::Date32) => shift_date(*left, op, *right, &step),
                (DataType::Date32, step) if op == Operator::Plus => {
                    shift_date(*right, op, *left, &step)
                }
                _ => Expr::BinaryExpr(BinaryExpr { left, op, right }),
            }
        }
        // DataFusion would make nanoseconds of a date or of text.
        Expr::ScalarFunction(mut call) if matches!(call.name(), "date_trunc" | "datetrunc") => {
            if let Some(time) = call.args.get_mut(1)
                && matches!(kind(time), DataType::Date32 | DataType::Utf8)
            {
                *time = cast(
                    mem::take(time),
                    DataType::Timestamp(TimeUnit::Microsecond, None),
                );
            }
            Expr::ScalarFunction(call)
        }
        other => other,
    })
}

/// Between a number and a timestamp, Spark counts seconds. Arrow would count the timestamp's unit.
fn counts_seconds(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        // DataFusion's planner takes these steps itself for TIMESTAMP(9).
        (_, DataType::Timestamp(TimeUnit::Second, _)) => false,
        (DataType::Timestamp(..), number) | (number, DataType::Timestamp(..)) => {
            number.is_numeric()
        }
        _ => false,
    }
}

fn by_seconds(
    from: DataType,
    value: Expr,
    to: &DataType,
    cast: fn(Expr, DataType) -> Expr,
) -> Expr {
    let micros = |zone| DataType::Timestamp(TimeUnit::Microsecond, zone);
    let converted = match (from, to) {
        (DataType::Timestamp(_, zone), _) => {
            let count = cast(cast(value, micros(zone)), DataType::Int64);
            let one = lit(ScalarValue::Decimal128(Some(1), 6, 6));
            let seconds = cast(count, DataType::Decimal128(19, 0)) * one;
            if to.is_integer() {
                floor(seconds)
            } else {
                seconds
            }
        }
        _ => {
            let million = lit(ScalarValue::Decimal128(Some(1_000_000), 7, 0));
            let count = cast(cast(value, SECONDS) * million, DataType::Int64);
            cast(count, micros(Some("UTC".into())))
        }
    };
    cast(converted, to.clone())
}

fn shift_date(date: Expr, operator: Operator, step: Expr, kind: &DataType) -> Expr {
    // DataFusion goes by way of nanoseconds, which wrap around or end after 292 years.
    if kind.is_integer() {
        let function = if operator == Operator::Plus {
            &ADD
        } else {
            &SUBTRACT
        };
        let day = cast(cast(date, DataType::Int32), DataType::Int64);
        let day = function.call([day, cast(step, DataType::Int64)]);
        return cast(cast(day, DataType::Int32), DataType::Date32);
    }
    let date = with_room_for(&step, kind, date);
    Expr::BinaryExpr(BinaryExpr::new(date.into(), operator, step.into()))
}

/// A date has no place for the hours of an interval, and would drop them.
pub(crate) fn with_room_for(step: &Expr, kind: &DataType, date: Expr) -> Expr {
    let may_have_hours = |part: &Expr| match part {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) => span.nanoseconds != 0,
        Expr::Cast(_) | Expr::TryCast(_) | Expr::Column(_) | Expr::Placeholder(_) => true,
        _ => false,
    };
    match kind {
        DataType::Interval(_) | DataType::Duration(_) if any_part(step, may_have_hours) => cast(
            date,
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ),
        _ => date,
    }
}

/// Tells DataFusion's planner that a date plus hours is a timestamp. It checks the types of the
/// queries around the sum before the analysis has seen them.
#[derive(Debug)]
pub(crate) struct DatePlusHours;

impl ExprPlanner for DatePlusHours {
    fn plan_binary_op(
        &self,
        mut sum: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let kind = |it: &Expr| it.get_type(schema).unwrap_or(DataType::Null);
        if matches!(sum.op, BinaryOperator::Plus | BinaryOperator::Minus) {
            let (date, step) = match kind(&sum.right) {
                DataType::Date32 => (&mut sum.right, &sum.left),
                DataType::Interval(_) | DataType::Duration(_)
                    if kind(&sum.left) == DataType::Date32 =>
                {
                    (&mut sum.left, &sum.right)
                }
                _ => return Ok(PlannerResult::Original(sum)),
            };
            *date = with_room_for(step, &kind(step), mem::take(date));
        }
        Ok(PlannerResult::Original(sum))
    }
}
