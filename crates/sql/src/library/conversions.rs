//! Spark's casts, and the types in which it makes values meet.

use arrow::datatypes::DataType::{
    self, Binary, Boolean, Date32, Decimal128, Float32, Float64, Int8, Int16, Int32, Int64, List,
    Null, Timestamp, Utf8,
};
use arrow::datatypes::TimeUnit;
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit, try_cast};
use grebe_hudi::type_name;

use crate::functions::CONVERT;
use crate::results::plain_type;

pub(super) fn timestamp() -> DataType {
    Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub(super) fn null_of(kind: &DataType) -> Result<Expr> {
    ScalarValue::try_new_null(kind).map(lit)
}

/// An expression with the type that Spark gives it.
#[derive(Clone)]
pub(super) struct Operand {
    pub expr: Expr,
    pub kind: DataType,
}

impl Operand {
    pub fn of(expr: Expr, schema: &DFSchema) -> Result<Self> {
        let expr =
            match expr.unalias() {
                Expr::Literal(ScalarValue::Int64(Some(number)), _) => {
                    i32::try_from(number).map_or(lit(number), lit)
                }
                Expr::Literal(ScalarValue::UInt64(Some(number)), _) => lit(
                    ScalarValue::Decimal128(Some(number.into()), number.to_string().len() as u8, 0),
                ),
                other => other,
            };
        Ok(match plain_type(&expr.get_type(schema)?) {
            kind if kind.is_unsigned_integer() => Self {
                expr: cast(expr, Int64),
                kind: Int64,
            },
            kind => Self { expr, kind },
        })
    }

    pub fn constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn text(&self) -> Option<&str> {
        self.constant()?.try_as_str()?
    }

    pub fn integer(&self) -> Option<i64> {
        match self.constant()? {
            ScalarValue::Int32(it) => it.map(i64::from),
            ScalarValue::Int64(it) => *it,
            _ => None,
        }
    }

    /// As CAST does.
    pub fn to(self, to: &DataType) -> Result<Expr> {
        match (&self.kind, to) {
            _ if self.kind == *to => Ok(self.expr),
            (Null, _) if self.constant().is_some() => null_of(to),
            // To DataFusion, the NULLs of both kinds of timestamp are equal, and so would the calls be.
            (Utf8, Timestamp(_, None)) => Ok(CONVERT.call([null_of(to)?, self.expr, lit(true)])),
            (from, _) if needs_kernel(from, to) => Ok(CONVERT.call([null_of(to)?, self.expr])),
            (from, _) if is_as_in_arrow(from, to) => Ok(cast(self.expr, to.clone())),
            (from, _) => plan_err!(
                "a cast from {} to {} is not supported",
                type_name(from),
                type_name(to)
            ),
        }
    }

    /// As TRY_CAST does, which takes no fraction for an integer.
    pub fn try_to(self, to: &DataType) -> Result<Expr> {
        match (&self.kind, to) {
            (Utf8, _) if to.is_integer() => Ok(CONVERT.call([null_of(to)?, self.expr, lit(true)])),
            (from, _) if from.is_numeric() && to.is_numeric() && !needs_kernel(from, to) => {
                Ok(try_cast(self.expr, to.clone()))
            }
            _ => self.to(to),
        }
    }

    /// As a function brings its argument to a kind that `functions.txt` names. `None` if it cannot.
    pub fn into_kind(self, kind: &str) -> Result<Option<Expr>> {
        let from = &self.kind;
        let is_number = from.is_numeric() || matches!(from, Utf8 | Null);
        let is_time = matches!(from, Utf8 | Null | Date32 | Timestamp(..));
        let to = match (kind, from) {
            ("value", _)
            | ("array", List(_))
            | ("map", DataType::Map(..))
            | ("day", Timestamp(..)) => from.clone(),
            ("bool", Boolean | Null) => Boolean,
            ("text", _) if !from.is_nested() && *from != Binary => Utf8,
            ("binary", Utf8 | Binary | Null) => Binary,
            ("number", _) if from.is_numeric() => from.clone(),
            ("integer", _) if from.is_integer() => from.clone(),
            ("integer", Null) => Int32,
            ("int", _) if is_number => Int32,
            ("bigint", _) if is_number => Int64,
            ("number" | "double", _) if is_number => Float64,
            ("date" | "day", _) if is_time => Date32,
            ("time", _) if is_time => timestamp(),
            _ => return Ok(None),
        };
        self.to(&to).map(Some)
    }
}

fn needs_kernel(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (List(from), List(to)) => needs_kernel(from.data_type(), to.data_type()),
        (Utf8, Boolean | Date32 | Timestamp(..))
        | (Float32 | Float64 | Decimal128(..) | Timestamp(..), Utf8) => true,
        (Float32 | Float64, Decimal128(..)) | (Decimal128(..), Float32 | Float64) => true,
        (Utf8, to) => to.is_numeric(),
        _ => false,
    }
}

/// Where Spark would wrap a number around, Arrow fails.
fn is_as_in_arrow(from: &DataType, to: &DataType) -> bool {
    let is_number = |it: &DataType| it.is_numeric() || *it == Boolean;
    match (from, to) {
        (List(from), List(to)) => is_as_in_arrow(from.data_type(), to.data_type()),
        (Null, _)
        | (Utf8, Binary)
        | (Binary | Boolean | Date32, Utf8)
        | (Date32 | Timestamp(..), Date32 | Timestamp(..)) => true,
        (number, Utf8 | Timestamp(..)) if number.is_integer() => true,
        (Timestamp(_, Some(_)), Int64 | Float64) => true,
        _ => from == to || (is_number(from) && is_number(to)),
    }
}

/// The digits that a whole number or a decimal may have, and those after the point.
pub(super) fn digits(kind: &DataType) -> Option<(i32, i32)> {
    Some(match kind {
        Int8 => (3, 0),
        Int16 => (5, 0),
        Int32 => (10, 0),
        Int64 => (20, 0),
        Decimal128(precision, scale) => ((*precision).into(), (*scale).into()),
        _ => return None,
    })
}

pub(super) fn decimal(precision: i32, scale: i32) -> DataType {
    Decimal128(precision.clamp(1, 38) as u8, scale.clamp(0, 38) as i8)
}

/// The type that holds both, in CASE, `coalesce` and IN.
pub(super) fn wider(one: &DataType, other: &DataType) -> Result<DataType> {
    const RANKS: [DataType; 6] = [Int8, Int16, Int32, Int64, Float32, Float64];
    let rank = |kind| RANKS.iter().position(|it| it == kind);
    let is_printed = |it: &DataType| it.is_numeric() || matches!(it, Date32 | Timestamp(..));
    Ok(match (one, other) {
        _ if one == other => one.clone(),
        (Null, kind) | (kind, Null) => kind.clone(),
        (Utf8, kind) | (kind, Utf8) if is_printed(kind) => Utf8,
        (Date32, kind @ Timestamp(..)) | (kind @ Timestamp(..), Date32) => kind.clone(),
        (Timestamp(..), Timestamp(..)) => timestamp(),
        (List(one), List(other)) => {
            DataType::new_list(wider(one.data_type(), other.data_type())?, true)
        }
        _ => match (rank(one).zip(rank(other)), digits(one).zip(digits(other))) {
            (Some((one, other)), _) => RANKS[one.max(other)].clone(),
            (_, Some(((p, s), (q, t)))) => decimal((p - s).max(q - t) + s.max(t), s.max(t)),
            _ if one.is_numeric() && other.is_numeric() => Float64,
            _ => {
                return plan_err!(
                    "{} and {} have no common type: cast one of them",
                    type_name(one),
                    type_name(other)
                );
            }
        },
    })
}

/// All in one type. Structs and maps are left to DataFusion, and so are parameters that have no type yet.
pub(super) fn alike(operands: Vec<Operand>) -> Result<Vec<Expr>> {
    if operands.iter().any(|it| {
        matches!(
            it.kind,
            DataType::Struct(_) | DataType::Map(..) | DataType::Interval(_)
        )
    }) {
        return Ok(operands.into_iter().map(|it| it.expr).collect());
    }
    // Text comes first, so that numbers of two types are each printed as their own.
    let start = if operands.iter().any(|it| it.kind == Utf8) {
        Utf8
    } else {
        Null
    };
    let common = operands
        .iter()
        .try_fold(start, |common, it| wider(&common, &it.kind))?;
    operands
        .into_iter()
        .map(|it| it.unless_untyped(&common))
        .collect()
}

impl Operand {
    /// The place of a parameter tells its type only if no cast comes between.
    pub fn unless_untyped(self, to: &DataType) -> Result<Expr> {
        match (&self.expr, &self.kind) {
            (Expr::Placeholder(_), Null) => Ok(self.expr),
            _ => self.to(to),
        }
    }
}

/// The type in which two values are compared. Text takes that of the other.
pub(super) fn compared_as(one: &DataType, other: &DataType) -> Result<DataType> {
    match (one, other) {
        (Utf8, Decimal128(..)) | (Decimal128(..), Utf8) => Ok(Float64),
        (Utf8, kind) | (kind, Utf8) if *kind != Null => Ok(kind.clone()),
        _ => wider(one, other),
    }
}
