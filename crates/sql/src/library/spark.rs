//! The operators and clauses of Spark's dialect.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DataType, DateTimeField, Expr,
    NamedWindowExpr, OrderByExpr, OrderByKind, OrderByOptions, Query, Select, SelectItem, SetExpr,
    Subscript, TrimWhereField, UnaryOperator, Value,
};
use grebe_base::{Error, Result};

use super::Translator;
use super::calls::as_kind;
use super::template::{kernel, null, take, text, typed};

pub(super) fn is_try(kind: &CastKind) -> bool {
    matches!(kind, CastKind::TryCast | CastKind::SafeCast)
}

pub(super) fn not_if(negated: bool, condition: Expr) -> Expr {
    match negated {
        true => Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr: condition.into(),
        },
        false => condition,
    }
}

/// To Spark, NULL is the least value.
pub(super) fn place_nulls(keys: &mut [OrderByExpr]) {
    keys.iter_mut().for_each(|key| place_null(&mut key.options));
}

fn place_null(order: &mut OrderByOptions) {
    order.nulls_first.get_or_insert(order.asc != Some(false));
}

pub(super) fn adapt_query(query: &mut Query, is_nested: bool) {
    match query.order_by.as_mut().map(|it| &mut it.kind) {
        Some(OrderByKind::Expressions(keys)) => place_nulls(keys),
        Some(OrderByKind::All(order)) => place_null(order),
        None => {}
    }
    // The rows of an INSERT take the types of their columns.
    if let (SetExpr::Values(values), true) = (&mut *query.body, is_nested) {
        values
            .rows
            .iter_mut()
            .flat_map(|row| &mut row.content)
            .for_each(narrow_number);
    }
}

pub(super) fn adapt_select(select: &mut Select) {
    for window in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
            place_nulls(&mut window.order_by);
        }
    }
    for item in &mut select.projection {
        if let SelectItem::ExprWithAlias { expr, .. } = item {
            narrow_number(expr);
        }
    }
}

fn is_number(expr: &Expr) -> bool {
    match expr {
        Expr::Value(it) => matches!(it.value, Value::Number(..)),
        Expr::Nested(inner)
        | Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr: inner,
        } => is_number(inner),
        _ => false,
    }
}

/// A whole number is an INT to Spark, and a BIGINT to DataFusion.
fn narrow_number(expr: &mut Expr) {
    if is_number(expr) {
        *expr = typed("as", [text(""), text("value"), take(expr)]);
    }
}

impl Translator {
    pub(super) fn spark_expression(&mut self, expr: Expr) -> Result<Expr> {
        const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        Ok(match expr {
            Expr::BinaryOp { left, op, right } => return binary(*left, op, *right),
            Expr::UnaryOp { .. } if is_number(&expr) => expr,
            Expr::UnaryOp {
                op: UnaryOperator::Not | UnaryOperator::BangNot,
                expr,
            } => not_if(true, *expr),
            Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } if matches!(*expr, Expr::Interval(_)) => Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            },
            Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } => self.call("negative", vec![*expr])?,
            Expr::UnaryOp {
                op: UnaryOperator::Plus,
                expr,
            } => self.call("positive", vec![*expr])?,
            Expr::UnaryOp {
                op: UnaryOperator::BitwiseNot,
                expr,
            } => self
                .copies
                .fill_in("Typed('^', $1, CAST(-1 AS TINYINT))", vec![*expr])?,
            Expr::IsDistinctFrom(left, right) => not_if(true, typed("<=>", [*left, *right])),
            Expr::IsNotDistinctFrom(left, right) => typed("<=>", [*left, *right]),
            Expr::InList {
                expr,
                list,
                negated,
            } => not_if(negated, typed("in", [*expr].into_iter().chain(list))),
            Expr::InSubquery { .. } => typed("in query", [expr]),
            Expr::Between {
                expr,
                negated,
                low,
                high,
            } => not_if(
                negated,
                self.copies.fill_in(
                    "Typed('>=', $1, $2) AND Typed('<=', $1, $3)",
                    vec![*expr, *low, *high],
                )?,
            ),
            mut like @ (Expr::Like { .. } | Expr::ILike { .. }) => {
                if let Expr::Like { expr, pattern, .. } | Expr::ILike { expr, pattern, .. } =
                    &mut like
                {
                    for operand in [expr, pattern] {
                        **operand = as_kind("LIKE", take(operand), "text")?;
                    }
                }
                like
            }
            Expr::Cast {
                kind,
                expr,
                data_type,
                array: false,
                format: None,
            } if data_type != DataType::Uuid => {
                let sample = Expr::Cast {
                    kind: CastKind::Cast,
                    expr: null().into(),
                    data_type,
                    array: false,
                    format: None,
                };
                typed(
                    if is_try(&kind) { "try_cast" } else { "cast" },
                    [sample, *expr],
                )
            }
            Expr::Case {
                operand,
                conditions,
                else_result,
                ..
            } => {
                let mut parts = Vec::new();
                for when in conditions {
                    let condition = match &operand {
                        Some(operand) => typed("=", [self.copies.copy(operand)?, when.condition]),
                        None => when.condition,
                    };
                    parts.extend([condition, when.result]);
                }
                typed(
                    "case",
                    parts
                        .into_iter()
                        .chain([else_result.map_or_else(null, |it| *it)]),
                )
            }
            Expr::Extract { field, expr, .. } => typed(
                "extract",
                [text(field.to_string().replace('\'', "")), *expr],
            ),
            Expr::Ceil { expr, field } if field == WHOLE => self.call("ceil", vec![*expr])?,
            Expr::Floor { expr, field } if field == WHOLE => self.call("floor", vec![*expr])?,
            Expr::Position { expr, r#in } => self.call("position", vec![*expr, *r#in])?,
            Expr::Substring {
                expr,
                substring_from,
                substring_for,
                ..
            } => self.call(
                "substring",
                [Some(expr), substring_from, substring_for]
                    .into_iter()
                    .flatten()
                    .map(|it| *it)
                    .collect(),
            )?,
            Expr::Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters,
            } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let arguments = trim_what
                    .into_iter()
                    .chain([expr])
                    .map(|it| *it)
                    .chain(trim_characters.into_iter().flatten());
                self.call(name, arguments.collect())?
            }
            Expr::Struct { values, fields } if fields.is_empty() => self.named_struct(values)?,
            Expr::CompoundFieldAccess { root, access_chain } => {
                return self.access(*root, access_chain);
            }
            Expr::Identifier(_)
            | Expr::CompoundIdentifier(_)
            | Expr::Value(_)
            | Expr::TypedString(_)
            | Expr::Interval(_)
            | Expr::Nested(_)
            | Expr::Named { .. }
            | Expr::Lambda(_)
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::IsTrue(_)
            | Expr::IsNotTrue(_)
            | Expr::IsFalse(_)
            | Expr::IsNotFalse(_)
            | Expr::IsUnknown(_)
            | Expr::IsNotUnknown(_)
            | Expr::Exists { .. }
            | Expr::Subquery(_)
            | Expr::GroupingSets(_)
            | Expr::Cube(_)
            | Expr::Rollup(_) => expr,
            other => {
                return Err(lacks(match other {
                    Expr::Array(_) => "arrays in square brackets: write array(1, 2)",
                    Expr::Tuple(_) => "rows in brackets",
                    Expr::AnyOp { .. } | Expr::AllOp { .. } => "ANY or ALL",
                    Expr::AtTimeZone { .. } => "AT TIME ZONE: write from_utc_timestamp",
                    _ => "such expression",
                }));
            }
        })
    }

    fn named_struct(&mut self, values: Vec<Expr>) -> Result<Expr> {
        let mut arguments = Vec::new();
        for (value, number) in values.into_iter().zip(1..) {
            let name = match &value {
                Expr::Named { name, .. } | Expr::Identifier(name) => Some(name),
                Expr::CompoundIdentifier(parts) => parts.last(),
                _ => None,
            };
            arguments.push(text(
                name.map_or_else(|| format!("col{number}"), |it| self.words.spelling(it)),
            ));
            arguments.push(as_kind(
                "struct",
                if let Expr::Named { expr, .. } = value {
                    *expr
                } else {
                    value
                },
                "value",
            )?);
        }
        Ok(kernel("named_struct", arguments))
    }

    /// `t.stops[0].name`
    fn access(&self, mut value: Expr, chain: Vec<AccessExpr>) -> Result<Expr> {
        for step in chain {
            value = match (value, step) {
                (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(name))) => {
                    Expr::CompoundIdentifier(vec![first, name])
                }
                (Expr::CompoundIdentifier(parts), AccessExpr::Dot(Expr::Identifier(name))) => {
                    Expr::CompoundIdentifier([parts, vec![name]].concat())
                }
                (value, AccessExpr::Dot(Expr::Identifier(name))) => {
                    typed("subscript", [value, text(self.words.spelling(&name))])
                }
                (value, AccessExpr::Subscript(Subscript::Index { index })) => {
                    typed("subscript", [value, index])
                }
                _ => return Err(lacks("slices of arrays")),
            };
        }
        Ok(value)
    }
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Result<Expr> {
    use BinaryOperator as Op;
    Ok(match op {
        Op::And | Op::Or => Expr::BinaryOp {
            left: left.into(),
            op,
            right: right.into(),
        },
        Op::StringConcat => typed("concat", [left, right]),
        Op::Plus
        | Op::Minus
        | Op::Multiply
        | Op::Divide
        | Op::Modulo
        | Op::MyIntegerDivide
        | Op::BitwiseAnd
        | Op::BitwiseOr
        | Op::BitwiseXor
        | Op::Eq
        | Op::NotEq
        | Op::Lt
        | Op::LtEq
        | Op::Gt
        | Op::GtEq
        | Op::Spaceship => typed(&op.to_string(), [left, right]),
        other => return Err(lacks(&format!("operator {other}"))),
    })
}

fn lacks(what: &str) -> Error {
    Error::invalid(format!("Spark's dialect has no {what}"))
}
