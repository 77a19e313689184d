//! What Spark's functions compute where no function of DataFusion's does. Their names have a
//! capital, so only their definitions can call them.

mod calendar;
mod casts;
mod json;
mod json_values;
mod numbers;
mod regex;
mod text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use datafusion_spark::function::{bitwise, datetime, hash, math, string, url};

pub(crate) use self::calendar::PARSE_TIME;
pub(crate) use self::casts::CONVERT;
pub(crate) use self::numbers::{DIVIDE, MULTIPLY_ROUNDED, ROUND};
use crate::results::plain_type;

pub(super) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let own = [
        &CONVERT,
        &DIVIDE,
        &MULTIPLY_ROUNDED,
        &ROUND,
        &numbers::POWER,
        &PARSE_TIME,
        &calendar::ADD_MONTHS,
        &calendar::MONTHS_BETWEEN,
        &calendar::REZONE,
        &text::BYTES,
        &text::INIT_CAP,
        &text::SUBSTRING,
        &text::UUID,
        &regex::MATCHES,
        &regex::EXTRACT,
        &regex::EXTRACT_ALL,
        &regex::REPLACE_ALL,
        &regex::SPLIT,
        &json::PATH,
        &json::LENGTH,
        &json::KEYS,
        &json::MEMBER,
        &json::TEXT,
        &json_values::FROM_JSON,
        &json_values::TO_JSON,
    ];
    let kept = [
        math::rint(),
        math::bin(),
        math::hex(),
        math::unhex(),
        bitwise::shiftleft(),
        bitwise::shiftright(),
        string::soundex(),
        string::base64(),
        string::unbase64(),
        url::url_encode(),
        url::url_decode(),
        hash::sha1(),
        hash::sha2(),
        hash::crc32(),
        datetime::next_day(),
    ];
    own.into_iter().map(|it| it.function()).chain(kept)
}

fn text_type(_: &DataType) -> DataType {
    DataType::Utf8
}

fn texts_type(_: &DataType) -> DataType {
    DataType::new_list(DataType::Utf8, true)
}

/// The arguments of one call. A constant is an array of one row.
struct Operands {
    values: Vec<ArrayRef>,
    rows: usize,
    result: DataType,
}

/// Runs `body` on the arguments, of which the first few are cast to `types`.
fn run(
    call: &ScalarFunctionArgs,
    types: &[DataType],
    body: impl FnOnce(&Operands) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    let is_constant = call
        .args
        .iter()
        .all(|it| matches!(it, ColumnarValue::Scalar(_)));
    let values = call.args.iter().enumerate().map(|(at, argument)| {
        let values = match argument {
            ColumnarValue::Array(values) => Arc::clone(values),
            ColumnarValue::Scalar(value) => value.to_array()?,
        };
        Ok(cast(
            &values,
            &types
                .get(at)
                .cloned()
                .unwrap_or_else(|| plain_type(values.data_type())),
        )?)
    });
    let operands = Operands {
        values: values.collect::<Result<_>>()?,
        rows: if is_constant { 1 } else { call.number_rows },
        result: call.return_type().clone(),
    };
    let result = body(&operands)?;
    Ok(match is_constant {
        true => ScalarValue::try_from_array(&result, 0)?.into(),
        false => result.into(),
    })
}

fn place(values: &impl Array, row: usize) -> Option<usize> {
    Some(if values.len() == 1 { 0 } else { row }).filter(|row| values.is_valid(*row))
}

impl Operands {
    fn texts<'a>(&'a self, at: usize) -> impl Fn(usize) -> Option<&'a str> {
        let values = self.values[at].as_string::<i32>();
        move |row| place(values, row).map(|row| values.value(row))
    }

    fn numbers<T: ArrowPrimitiveType>(&self, at: usize) -> impl Fn(usize) -> Option<T::Native> {
        let values = self.values[at].as_primitive::<T>();
        move |row| place(values, row).map(|row| values.value(row))
    }

    fn integers(&self, at: usize) -> impl Fn(usize) -> Option<i64> {
        self.numbers::<Int64Type>(at)
    }

    /// An array with a value for each row.
    fn each<A: Array + FromIterator<Option<T>> + 'static, T>(
        &self,
        value: impl FnMut(usize) -> Option<T>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new((0..self.rows).map(value).collect::<A>()))
    }

    fn try_each<A: Array + FromIterator<Option<T>> + 'static, T>(
        &self,
        mut value: impl FnMut(usize) -> Option<Result<T>>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(
            (0..self.rows)
                .map(|row| value(row).transpose())
                .collect::<Result<A>>()?,
        ))
    }
}
