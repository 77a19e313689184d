//! Values of a file in the type that their column has now, as Hudi on Spark would read them.

use std::fmt::LowerExp;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use super::ColumnType;
use super::scalars::{self, Misfit};

pub(super) fn promote(array: &ArrayRef, kind: &ColumnType) -> Result<ArrayRef, Misfit> {
    use DataType::{Binary, Date32, Decimal128, Dictionary, Float32, Float64, Null, Utf8};
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    Ok(match (array.data_type(), &kind.arrow()) {
        // Through its decimal text, so that 1.1 stays 1.1.
        (Float32, Float64) => {
            let widen = |narrow: f32| narrow.to_string().parse().unwrap_or(f64::from(narrow));
            let wide: Float64Array = array.as_primitive::<Float32Type>().unary(widen);
            Arc::new(wide)
        }
        (Float32, Utf8) => java_texts(array.as_primitive::<Float32Type>()),
        (Float64, Utf8) => java_texts(array.as_primitive::<Float64Type>()),
        (source, target @ (Float32 | Float64 | Utf8)) if source.is_integer() => {
            cast_with_options(array, target, &strict)?
        }
        (Dictionary(..), DataType::Interval(_)) => {
            promote(&cast_with_options(array, &Utf8, &strict)?, kind)?
        }
        (DataType::Int64, target @ (DataType::Time64(_) | DataType::Duration(_)))
        | (Utf8, target @ DataType::Interval(_))
        | (Null | Dictionary(..), target)
        | (Binary | Date32 | Decimal128(..), target @ Utf8)
        | (Utf8, target @ (Binary | Date32))
        | (Utf8 | Float32 | Float64, target @ Decimal128(..)) => {
            cast_with_options(array, target, &strict)?
        }
        _ => scalars::convert(array, kind)?,
    })
}

pub fn java_texts<T: LowerExp + ToString>(values: impl IntoIterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(
        values.into_iter().map(|value| value.map(java_text)),
    ))
}

/// As `Double.toString`, which has an exponent outside 0.001 to ten million.
pub fn java_text(value: impl LowerExp + ToString) -> String {
    let with_point = |digits: &str| match digits.contains('.') {
        true => digits.to_owned(),
        false => format!("{digits}.0"),
    };
    let scientific = format!("{value:e}");
    match scientific.split_once('e') {
        None => scientific.replace("inf", "Infinity"),
        Some((_, power)) if matches!(power.parse(), Ok(-3..=6)) => with_point(&value.to_string()),
        Some((digits, power)) => format!("{}E{power}", with_point(digits)),
    }
}
