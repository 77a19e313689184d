//! Arithmetic that rounds as Java's BigDecimal does: half away from zero.

use arrow::array::{Decimal128Array, Float64Array};
use arrow::datatypes::DataType::{self, Decimal128, Float64, Int64};
use arrow::datatypes::{Decimal128Type, DecimalType, Float64Type, i256};
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use std::sync::Arc;

use super::casts::unscaled;
use super::run;
use crate::functions::builtin::{Builtin, first_type};

/// Takes a NULL of the result's type, and two decimals.
pub(crate) static DIVIDE: Builtin =
    Builtin::new("Divide", first_type, |call| decimals(&call, true)).always_nullable();
pub(crate) static MULTIPLY_ROUNDED: Builtin =
    Builtin::new("Multiply", first_type, |call| decimals(&call, false));

pub(crate) static ROUND: Builtin = Builtin::new(
    "Round",
    |_| Float64,
    |call| {
        run(&call, &[Float64, Int64], |it| {
            let (values, places) = (it.numbers::<Float64Type>(0), it.integers(1));
            it.each::<Float64Array, _>(|row| Some(round(values(row)?, places(row)? as i32)))
        })
    },
);

pub(super) static POWER: Builtin = Builtin::new(
    "Power",
    |_| Float64,
    |call| {
        run(&call, &[Float64, Float64], |it| {
            let (bases, exponents) = (it.numbers::<Float64Type>(0), it.numbers::<Float64Type>(1));
            it.each::<Float64Array, _>(|row| {
                Some(match (bases(row)?, exponents(row)?) {
                    // C says 1 here, and Java NaN.
                    (base, exponent) if base.abs() == 1.0 && !exponent.is_finite() => f64::NAN,
                    (base, exponent) => base.powf(exponent),
                })
            })
        })
    },
);

/// What is rounded is the number as it prints, so 1.005 goes up though its double lies below that.
fn round(value: f64, places: i32) -> f64 {
    let factor = 10_f64.powi(places);
    let scaled = value * factor;
    if (0..=15).contains(&places) && scaled.abs() < 1e9 && (scaled.fract().abs() - 0.5).abs() > 1e-6
    {
        return scaled.round() / factor + 0.0;
    }
    let digits = unscaled(&format!("{value:e}"), places);
    digits
        .and_then(|it| format!("{it}e{}", -places).parse().ok())
        .unwrap_or(value)
}

fn decimals(call: &ScalarFunctionArgs, divides: bool) -> Result<ColumnarValue> {
    let types: Vec<DataType> = call
        .args
        .iter()
        .map(|it| match it.data_type() {
            DataType::Null => Decimal128(1, 0),
            kind => kind,
        })
        .collect();
    let [
        Decimal128(precision, scale),
        Decimal128(_, left_scale),
        Decimal128(_, right_scale),
    ] = types[..]
    else {
        return internal_err!("decimals are needed");
    };
    let power = |digits: i32| i256::from_i128(10).checked_pow(digits.max(0) as u32);
    let shift = i32::from(scale) - i32::from(left_scale)
        + i32::from(if divides { right_scale } else { -right_scale });
    let (up, down) = (power(shift), power(-shift));
    let compute = |left: i256, right: i256| {
        let (numerator, denominator) = match divides {
            true => (left.checked_mul(up?)?, right.checked_mul(down?)?),
            false => (left.checked_mul(right)?.checked_mul(up?)?, down?),
        };
        let half = denominator.checked_abs()? >> 1_u8;
        let away = if numerator.is_negative() {
            numerator.checked_sub(half)
        } else {
            numerator.checked_add(half)
        };
        let quotient = match (away?.to_i128(), denominator.to_i128()) {
            (Some(numerator), Some(denominator)) => numerator.checked_div(denominator),
            _ => away?.checked_div(denominator)?.to_i128(),
        };
        quotient.filter(|it| Decimal128Type::is_valid_decimal_precision(*it, precision))
    };
    run(call, &types, |it| {
        let (left, right) = (
            it.numbers::<Decimal128Type>(1),
            it.numbers::<Decimal128Type>(2),
        );
        let overflow = || {
            exec_datafusion_err!(
                "Arithmetic overflow: a result does not fit DECIMAL({precision},{scale})"
            )
        };
        let results = (0..it.rows).map(|row| match (left(row), right(row)) {
            (Some(left), Some(right)) if right != 0 || !divides => {
                compute(i256::from_i128(left), i256::from_i128(right))
                    .map(Some)
                    .ok_or_else(overflow)
            }
            _ => Ok(None),
        });
        Ok(Arc::new(
            results
                .collect::<Result<Decimal128Array>>()?
                .with_data_type(it.result.clone()),
        ))
    })
}
