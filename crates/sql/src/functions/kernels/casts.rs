//! Spark's casts from and to text. Text that is no value of the type gives NULL.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float32Array,
    Float64Array, Int64Array, ListArray, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::DataType::{
    self, Boolean, Date32, Decimal128, Float32, Float64, List, Timestamp, Utf8,
};
use arrow::datatypes::{
    Decimal128Type, DecimalType, Float32Type, Float64Type, TimeUnit, TimestampMicrosecondType,
};
use chrono::DateTime;
use datafusion::error::Result;
use grebe_hudi::java_texts;

use super::calendar::{date_of, time_of};
use super::run;
use crate::functions::builtin::{Builtin, first_type};

/// Takes a NULL of the result's type, and the values. A third argument rules out fractions for integers.
pub(crate) static CONVERT: Builtin = Builtin::new("Convert", first_type, |call| {
    run(&call, &[], |it| {
        convert(&it.values[1], &it.result, it.values.len() > 2)
    })
})
.always_nullable();

pub(super) fn convert(values: &ArrayRef, to: &DataType, is_strict: bool) -> Result<ArrayRef> {
    Ok(match (values.data_type(), to) {
        (List(_), List(element)) => {
            let (_, offsets, elements, nulls) = values.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                offsets,
                convert(&elements, element.data_type(), is_strict)?,
                nulls,
            )?)
        }
        (Utf8, _) => parse(values.as_string(), to, is_strict)?,
        (Float32, Utf8) => java_texts(values.as_primitive::<Float32Type>()),
        (Float64, Utf8) => java_texts(values.as_primitive::<Float64Type>()),
        // Both are exact, so their quotient is the nearest double.
        (Decimal128(..=15, scale @ 0..), Float64) => {
            let factor = 10_f64.powi((*scale).into());
            Arc::new(
                values
                    .as_primitive::<Decimal128Type>()
                    .unary::<_, Float64Type>(|it| it as i64 as f64 / factor),
            )
        }
        (Decimal128(..), Float32 | Float64) => {
            parse(cast(values, &Utf8)?.as_string(), to, is_strict)?
        }
        (Float32 | Float64, Decimal128(..)) => parse(
            cast(&cast(values, &Float64)?, &Utf8)?.as_string(),
            to,
            is_strict,
        )?,
        (Decimal128(_, scale @ 7..), Utf8) => {
            let texts = values.as_primitive::<Decimal128Type>().iter();
            Arc::new(StringArray::from_iter(
                texts.map(|it| it.map(|it| small_decimal(it, *scale))),
            ))
        }
        (Timestamp(..), Utf8) => {
            let times = cast(values, &Timestamp(TimeUnit::Microsecond, None))?;
            Arc::new(StringArray::from_iter(
                times
                    .as_primitive::<TimestampMicrosecondType>()
                    .iter()
                    .map(|it| time_text(it?)),
            ))
        }
        _ => cast(values, to)?,
    })
}

/// Java writes a decimal below a millionth with an exponent.
fn small_decimal(value: i128, scale: i8) -> String {
    let (sign, digits) = (
        if value < 0 { "-" } else { "" },
        value.unsigned_abs().to_string(),
    );
    match (
        digits.len() as i32 - 1 - i32::from(scale),
        digits.split_at(1),
    ) {
        (-6.., _) => Decimal128Type::format_decimal(value, 38, scale),
        (exponent, (first, "")) => format!("{sign}{first}E{exponent}"),
        (exponent, (first, rest)) => format!("{sign}{first}.{rest}E{exponent}"),
    }
}

fn time_text(micros: i64) -> Option<String> {
    let text = DateTime::from_timestamp_micros(micros)?
        .naive_utc()
        .to_string();
    Some(if text.contains('.') {
        text.trim_end_matches('0').to_owned()
    } else {
        text
    })
}

fn parse(texts: &StringArray, to: &DataType, is_strict: bool) -> Result<ArrayRef> {
    let trimmed = texts
        .iter()
        .map(|it| it.map(|it| it.trim_matches(|it| it <= ' ')));
    Ok(match to {
        Boolean => Arc::new(BooleanArray::from_iter(trimmed.map(|it| truth(it?)))),
        Float32 => Arc::new(Float32Array::from_iter(
            trimmed.map(|it| float_text(it?).parse::<f32>().ok()),
        )),
        Float64 => Arc::new(Float64Array::from_iter(
            trimmed.map(|it| float_text(it?).parse::<f64>().ok()),
        )),
        Decimal128(precision, scale) => {
            let fits = |it: &i128| Decimal128Type::is_valid_decimal_precision(*it, *precision);
            let decimals = trimmed.map(|it| unscaled(it?, (*scale).into()).filter(fits));
            Arc::new(Decimal128Array::from_iter(decimals).with_data_type(to.clone()))
        }
        Date32 => Arc::new(
            trimmed
                .map(|it| it.map_or(Ok(None), date_of))
                .collect::<Result<Date32Array>>()?,
        ),
        Timestamp(_, zone) => {
            let times = trimmed.map(|it| it.map_or(Ok(None), |it| time_of(it, zone.is_some())));
            cast(
                &times
                    .collect::<Result<TimestampMicrosecondArray>>()?
                    .with_timezone_opt(zone.clone()),
                to,
            )?
        }
        _ if to.is_integer() => cast(
            &Int64Array::from_iter(trimmed.map(|it| integer(it?, is_strict))),
            to,
        )?,
        _ => cast(texts, to)?,
    })
}

fn truth(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 5]| words.iter().any(|it| it.eq_ignore_ascii_case(text));
    let is_true = is_any(["t", "true", "y", "yes", "1"]);
    (is_true || is_any(["f", "false", "n", "no", "0"])).then_some(is_true)
}

/// Java allows a letter for the type after the digits.
fn float_text(text: &str) -> &str {
    let digits = text.strip_suffix(['d', 'D', 'f', 'F']);
    digits
        .filter(|it| it.ends_with(|last: char| last.is_ascii_digit() || last == '.'))
        .unwrap_or(text)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_digit())
}

fn integer(text: &str, is_strict: bool) -> Option<i64> {
    match text.split_once('.') {
        None => text.parse().ok(),
        Some((_, fraction)) if is_strict || !is_digits(fraction) => None,
        Some(("" | "-" | "+", _)) => Some(0),
        Some((whole, _)) => whole.parse().ok(),
    }
}

/// A number times ten to the `scale`, rounded half away from zero.
pub(super) fn unscaled(text: &str, scale: i32) -> Option<i128> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() + fraction.len() == 0 || !is_digits(whole) || !is_digits(fraction) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut digits = whole
        .bytes()
        .chain(fraction.bytes())
        .map(|it| i128::from(it - b'0'));
    let mut size = 0_i128;
    for _ in 0..kept {
        match digits.next() {
            None if size == 0 => break,
            digit => size = size.checked_mul(10)?.checked_add(digit.unwrap_or(0))?,
        }
    }
    let size = size.checked_add(i128::from(kept >= 0 && digits.next() >= Some(5)))?;
    Some(if mantissa.starts_with('-') {
        -size
    } else {
        size
    })
}
