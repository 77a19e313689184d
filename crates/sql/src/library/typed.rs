//! The part of Spark's meanings that depends on types, settled while DataFusion plans.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType::{Binary, Boolean, Date32, Decimal128, Timestamp, Utf8};
use datafusion::common::{
    DFSchema, ScalarValue, internal_datafusion_err, internal_err, plan_datafusion_err, plan_err,
};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Case, ScalarFunction};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, cast, lit};
use grebe_hudi::type_name;

use super::arithmetic;
use super::conversions::{Operand, alike, null_of, timestamp};
use crate::error::into_datafusion;
use crate::functions::{Builtin, PARSE_TIME};
use crate::syntax::parse_type;

/// Its first argument names an operation, and the others are the operands.
pub(crate) static MARK: Builtin = Builtin::mark("Call");

/// DataFusion's name for each unit of time, and then Spark's others. The first four are a date's.
const UNITS: [&[&str]; 10] = [
    &["year", "yyyy", "yy"],
    &["quarter"],
    &["month", "mm", "mon"],
    &["week"],
    &["day", "dd"],
    &["hour"],
    &["minute"],
    &["second"],
    &["millisecond"],
    &["microsecond"],
];

/// Has the functions of the default dialect.
#[derive(Debug)]
pub(crate) struct Typed(pub HashMap<String, Arc<ScalarUDF>>);

impl ExprPlanner for Typed {
    fn plan_binary_op(
        &self,
        sum: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        match sum.left {
            Expr::ScalarFunction(call) if MARK.is(&call) => {
                let mut operands = call
                    .args
                    .into_iter()
                    .map(|it| Operand::of(it, schema))
                    .collect::<Result<Vec<_>>>()?;
                let operation = operands.remove(0);
                self.plan(operation.text().unwrap_or_default(), operands, schema)
                    .map(PlannerResult::Planned)
            }
            left => Ok(PlannerResult::Original(RawBinaryExpr { left, ..sum })),
        }
    }
}

fn exactly<const N: usize>(operands: Vec<Operand>) -> Result<[Operand; N]> {
    operands
        .try_into()
        .map_err(|_| internal_datafusion_err!("an operation needs {N} operands"))
}

impl Typed {
    pub(super) fn call(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let function = self
            .0
            .get(name)
            .ok_or_else(|| internal_datafusion_err!("{name} is missing"))?;
        Ok(Expr::ScalarFunction(ScalarFunction::new_udf(
            Arc::clone(function),
            arguments,
        )))
    }

    fn plan(&self, operation: &str, mut operands: Vec<Operand>, schema: &DFSchema) -> Result<Expr> {
        match operation {
            "as" => {
                let [function, kind, value] = exactly(operands)?;
                self.argument(
                    function.text().unwrap_or_default(),
                    kind.text().unwrap_or_default(),
                    value,
                )
            }
            "alike" => {
                let function = operands.remove(0);
                self.call(function.text().unwrap_or_default(), alike(operands)?)
            }
            "in" => {
                let mut list = alike(operands)?;
                Ok(list.remove(0).in_list(list, false))
            }
            "case" => case(operands),
            "concat" => self.concat(operands),
            "concat_ws" => self.concat_ws(operands.remove(0).expr, operands),
            "map" => self.map(operands),
            _ if operands.len() == 1 => self.unary(operation, operands.remove(0), schema),
            _ => {
                let [first, second] = exactly(operands)?;
                self.binary(operation, first, second)
            }
        }
    }

    fn unary(&self, operation: &str, value: Operand, schema: &DFSchema) -> Result<Expr> {
        match (operation, &value.kind) {
            ("size", _) => self.size(value),
            ("reverse", _) => self.reverse(value),
            ("never empty", _) => self.never_empty(value),
            ("hex", Utf8 | Binary) => self.call("hex", vec![value.to(&Binary)?]),
            ("hex", _) => self.call("hex", vec![self.argument("hex", "bigint", value)?]),
            ("in query", _) => {
                if let Expr::InSubquery(test) = &value.expr
                    && let Some(theirs) = test
                        .subquery
                        .subquery
                        .schema()
                        .fields()
                        .first()
                        .map(|it| it.data_type())
                    && let ours = test.expr.get_type(schema)?
                    && ours.is_string() != theirs.is_string()
                    && !ours.is_null()
                    && !theirs.is_null()
                {
                    return plan_err!(
                        "IN cannot look for {} among {}: cast one of them",
                        type_name(&ours),
                        type_name(theirs)
                    );
                }
                Ok(value.expr)
            }
            _ => internal_err!("there is no operation {operation}"),
        }
    }

    fn binary(&self, operation: &str, first: Operand, second: Operand) -> Result<Expr> {
        match operation {
            "cast" => second.to(&first.kind),
            "try_cast" => second.try_to(&first.kind),
            "avg" => arithmetic::average(first, second),
            "round" => match second.integer().filter(|it| it.abs() <= 38) {
                Some(places) => arithmetic::round(first, places as i32),
                None => plan_err!("round takes a constant number of digits, from -38 to 38"),
            },
            "whole" => arithmetic::whole(second, |it| {
                self.call(first.text().unwrap_or_default(), vec![it])
            }),
            "element_at" | "subscript" => self.element(first, second, operation == "element_at"),
            "exploded" => self.exploded(first.text().unwrap_or_default(), second),
            "extract" => self.extract(
                &first.text().unwrap_or_default().to_ascii_lowercase(),
                second,
            ),
            "parse" => {
                match first.kind {
                    Date32 | Timestamp(..) => first.to(&timestamp()),
                    _ => Ok(PARSE_TIME
                        .call([self.argument("to_timestamp", "text", first)?, second.expr])),
                }
            }
            symbol => match arithmetic::operator(symbol) {
                Some(op) => arithmetic::binary(first, op, second),
                None => internal_err!("there is no operation {symbol}"),
            },
        }
    }

    fn argument(&self, function: &str, kind: &str, value: Operand) -> Result<Expr> {
        let constant = || {
            value.text().ok_or_else(|| {
                plan_datafusion_err!("{function} needs its {} in quotes", kind.replace('_', " "))
            })
        };
        match kind {
            "schema" => null_of(&parse_type(constant()?).map_err(into_datafusion)?),
            "pattern" if constant()?.contains('%') => {
                plan_err!("{function} takes a pattern such as 'yyyy-MM-dd HH:mm:ss', without %")
            }
            "pattern" => Ok(value.expr),
            "unit" | "date_unit" => {
                let (given, units) = (
                    constant()?.to_ascii_lowercase(),
                    &UNITS[..if kind == "unit" { UNITS.len() } else { 4 }],
                );
                let unit = units.iter().find(|it| it.contains(&&*given));
                unit.map(|it| lit(it[0]))
                    .ok_or_else(|| plan_datafusion_err!("{function} has no unit '{given}'"))
            }
            // A logarithm of any other number is NULL.
            "positive" => {
                let at_least_zero = self.call(
                    "greatest",
                    vec![self.argument(function, "double", value)?, lit(0.0)],
                )?;
                self.call("nullif", vec![at_least_zero, lit(0.0)])
            }
            _ => {
                let given = type_name(&value.kind);
                value.into_kind(kind)?.ok_or_else(|| {
                    plan_datafusion_err!("{function} cannot take {given} where it needs {kind}")
                })
            }
        }
    }

    fn extract(&self, field: &str, time: Operand) -> Result<Expr> {
        let time = self.argument("extract", "time", time)?;
        let part = |name: &str| self.call("date_part", vec![lit(name), time]);
        match field {
            "year" | "y" | "years" | "yr" | "yrs" => part("year"),
            "quarter" | "qtr" => part("quarter"),
            "month" | "mon" | "mons" | "months" => part("month"),
            "week" | "w" | "weeks" => part("week"),
            "day" | "d" | "days" => part("day"),
            "doy" => part("doy"),
            "dayofweek" | "dow" => Ok(part("dow")? + lit(1)),
            "dayofweek_iso" | "dow_iso" => Ok((part("dow")? + lit(6)) % lit(7) + lit(1)),
            "hour" | "h" | "hours" | "hr" | "hrs" => part("hour"),
            "minute" | "m" | "min" | "mins" | "minutes" => part("minute"),
            "second" | "s" | "sec" | "seconds" | "secs" => {
                let millionth = lit(ScalarValue::Decimal128(Some(1), 6, 6));
                Ok(cast(
                    cast(part("microsecond")?, Decimal128(8, 0)) * millionth,
                    Decimal128(8, 6),
                ))
            }
            _ => plan_err!("extract takes a field such as YEAR, DOW or SECOND, not '{field}'"),
        }
    }
}

/// From a condition and a result for each WHEN, and then the result of ELSE.
fn case(operands: Vec<Operand>) -> Result<Expr> {
    let (mut conditions, mut results, last) = (Vec::new(), Vec::new(), operands.len() - 1);
    for (index, operand) in operands.into_iter().enumerate() {
        match index % 2 == 0 && index < last {
            true if operand.kind != Boolean && !operand.kind.is_null() => {
                return plan_err!(
                    "a condition must be BOOLEAN, not {}",
                    type_name(&operand.kind)
                );
            }
            true => conditions.push(Box::new(operand.to(&Boolean)?)),
            false => results.push(operand),
        }
    }
    let mut results = alike(results)?.into_iter().map(Box::new);
    let branches = conditions.into_iter().zip(results.by_ref()).collect();
    Ok(Expr::Case(Case::new(None, branches, results.next())))
}
