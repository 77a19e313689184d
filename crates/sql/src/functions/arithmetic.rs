//! Arithmetic that fails where DataFusion's would wrap around.
//!
//! These are functions, and not a setting of DataFusion's operators, because that setting does
//! not travel to the workers.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::cast;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Decimal256Type, DecimalType, Float64Type,
    Int64Type, UInt64Type, i256,
};
use arrow::error::ArrowError;
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use datafusion::physical_expr_common::datum::apply;

use super::builtin::{Builtin, first_type, map_values};

pub(crate) static ADD: Builtin = Builtin::new("checked_add", first_type, |call| {
    checked(call, numeric::add)
});
pub(crate) static SUBTRACT: Builtin = Builtin::new("checked_subtract", first_type, |call| {
    checked(call, numeric::sub)
});
pub(crate) static MULTIPLY: Builtin = Builtin::new("checked_multiply", first_type, |call| {
    checked(call, numeric::mul)
});
pub(crate) static NEGATE: Builtin = Builtin::new("checked_negate", first_type, |call| {
    map_values(&call.args[0], |values| Ok(numeric::neg(values)?))
});

/// Arrow fails when a decimal outgrows its 128 bits, which hold some numbers of 39 digits too.
pub(crate) static WITHIN_38_DIGITS: Builtin = Builtin::new("checked_digits", first_type, |call| {
    let values = call.args[0].to_array(1)?;
    // The optimizer tries conditions on NULLs of no type, whose sum is no decimal.
    let decimals = values.as_primitive_opt::<Decimal128Type>();
    match decimals.is_none_or(|it| it.iter().flatten().all(has_38_digits)) {
        true => Ok(call.args[0].clone()),
        false => Err(overflow("a DECIMAL has more than 38 digits")),
    }
});

/// A number in a type that no sum of such numbers can outgrow.
pub(crate) static WIDEN: Builtin = Builtin::new("widen", wide_type, |call| {
    map_values(&call.args[0], |values| {
        let wide = wide_type(values.data_type());
        Ok(match values.data_type() {
            DataType::Int64 => {
                let values = values.as_primitive::<Int64Type>();
                Arc::new(
                    values
                        .unary::<_, Decimal128Type>(i128::from)
                        .with_data_type(wide),
                )
            }
            DataType::UInt64 => {
                let values = values.as_primitive::<UInt64Type>();
                Arc::new(
                    values
                        .unary::<_, Decimal128Type>(i128::from)
                        .with_data_type(wide),
                )
            }
            DataType::Decimal128(..) => {
                let values = values.as_primitive::<Decimal128Type>();
                Arc::new(
                    values
                        .unary::<_, Decimal256Type>(i256::from_i128)
                        .with_data_type(wide),
                )
            }
            other => return internal_err!("{other} cannot be widened"),
        })
    })
});

/// A sum or an average of widened numbers, back in its own type.
pub(crate) static NARROW: Builtin = Builtin::new("narrow", narrow_type, |call| {
    map_values(&call.args[0], |sums| {
        Ok(match narrow_type(sums.data_type()) {
            DataType::Int64 => {
                let sums = sums.as_primitive::<Decimal128Type>();
                Arc::new(sums.try_unary::<_, Int64Type, _>(|sum| {
                    i64::try_from(sum).map_err(|_| overflow(&format!("the sum {sum} is no BIGINT")))
                })?)
            }
            decimal => {
                let sums = sums.as_primitive::<Decimal256Type>();
                let sums = sums.try_unary::<_, Decimal128Type, _>(|sum| {
                    (sum.to_i128().filter(|it| has_38_digits(*it)))
                        .ok_or_else(|| overflow("a sum or an average has more than 38 digits"))
                });
                Arc::new(sums?.with_data_type(decimal))
            }
        })
    })
});

/// An integer that sorts as the floating-point number does, with NaN last.
pub(crate) static FLOAT_RANK: Builtin = Builtin::new(
    "float_rank",
    |_| DataType::Int64,
    |call| {
        map_values(&call.args[0], |values| {
            let values = cast(values, &DataType::Float64)?;
            let rank = |it: f64| flip(if it.is_nan() { f64::NAN } else { it }.to_bits() as i64);
            Ok(Arc::new(
                values
                    .as_primitive::<Float64Type>()
                    .unary::<_, Int64Type>(rank),
            ))
        })
    },
);

pub(crate) static FLOAT_OF_RANK: Builtin = Builtin::new(
    "float_of_rank",
    |_| DataType::Float64,
    |call| {
        map_values(&call.args[0], |ranks| {
            let float = |rank: i64| f64::from_bits(flip(rank) as u64);
            Ok(Arc::new(
                ranks
                    .as_primitive::<Int64Type>()
                    .unary::<_, Float64Type>(float),
            ))
        })
    },
);

/// The bits of a negative float grow as it falls, and those of an integer do not.
fn flip(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn checked(
    call: ScalarFunctionArgs,
    kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>,
) -> Result<ColumnarValue> {
    apply(&call.args[0], &call.args[1], kernel)
}

fn wide_type(narrow: &DataType) -> DataType {
    match narrow {
        DataType::Decimal128(_, scale) => {
            DataType::Decimal256(2 * DECIMAL128_MAX_PRECISION, *scale)
        }
        _ => DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0),
    }
}

fn narrow_type(wide: &DataType) -> DataType {
    match wide {
        DataType::Decimal256(_, scale) => DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale),
        _ => DataType::Int64,
    }
}

fn has_38_digits(value: i128) -> bool {
    Decimal128Type::is_valid_decimal_precision(value, DECIMAL128_MAX_PRECISION)
}

fn overflow(cause: &str) -> DataFusionError {
    exec_datafusion_err!("Arithmetic overflow: {cause}")
}
