//! The type that each column gets, and its values from PostgreSQL's text.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, Decimal128Array, IntervalMonthDayNanoArray, ListArray,
    StringArray, StringBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Decimal128Type, IntervalUnit, TimeUnit};
use grebe_hudi::{UUID_BYTES, declared_field};
use grebe_load::json::Value;
use grebe_load::{from_hex, parse_array, parse_interval};

use super::catalog::Column;

pub(super) const NUMERIC: u32 = 1700;
const MAX_DIGITS: i32 = 38;

pub(super) fn type_of(column: &Column, is_key: bool) -> DataType {
    let plain = match column.base_oid {
        16 => DataType::Boolean,
        17 => DataType::Binary,
        21 => DataType::Int16,
        23 => DataType::Int32,
        // int8 and oid
        20 | 26 => DataType::Int64,
        700 => DataType::Float32,
        701 => DataType::Float64,
        1082 => DataType::Date32,
        1083 => DataType::Time64(TimeUnit::Microsecond),
        1114 => DataType::Timestamp(TimeUnit::Microsecond, None),
        1184 => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        1186 => DataType::Interval(IntervalUnit::MonthDayNano),
        2950 => UUID_BYTES,
        NUMERIC => decimal(column.base_typmod).unwrap_or(DataType::Utf8),
        _ => DataType::Utf8,
    };
    let can_be_key = !(plain.is_floating()
        || matches!(
            plain,
            DataType::Binary | DataType::Time64(_) | DataType::Interval(_)
        ));
    match column.arrays {
        0 if can_be_key || !is_key => plain,
        1 if !is_key => DataType::List(declared_field("element", plain).into()),
        _ => DataType::Utf8,
    }
}

/// A negative scale has its eleventh bit set, and so reads as greater than any precision here.
fn decimal(typmod: i32) -> Option<DataType> {
    let packed = typmod.checked_sub(4).filter(|it| *it >= 0)?;
    let (precision, scale) = (packed >> 16, packed & 0xffff);
    ((1..=MAX_DIGITS).contains(&precision) && scale <= precision)
        .then_some(DataType::Decimal128(precision as u8, scale as i8))
}

/// `None` if a value does not fit. UUIDs stay text, as tables store them.
pub(super) fn convert(texts: StringArray, kind: &DataType, is_key: bool) -> Option<ArrayRef> {
    let values: ArrayRef = match kind {
        DataType::Utf8 | DataType::FixedSizeBinary(_) => return Some(Arc::new(texts)),
        DataType::List(element) => return convert_arrays(&texts, element.data_type()),
        DataType::Binary => Arc::new(BinaryArray::from_iter(texts.iter().map(|it| from_hex(it?)))),
        DataType::Interval(_) => Arc::new(IntervalMonthDayNanoArray::from_iter(
            texts.iter().map(|it| parse_interval(it?)),
        )),
        DataType::Decimal128(precision, scale) => {
            let numbers = texts
                .iter()
                .map(|it| parse_decimal::<Decimal128Type>(it?, *precision, *scale).ok());
            Arc::new(Decimal128Array::from_iter(numbers).with_data_type(kind.clone()))
        }
        DataType::Date32 | DataType::Timestamp(..) => {
            let finite = texts
                .iter()
                .map(|text| finite_time(text?, *kind == DataType::Date32, is_key));
            cast(&StringArray::from_iter(finite), kind).ok()?
        }
        _ => cast(&texts, kind).ok()?,
    };
    (values.null_count() == texts.null_count()).then_some(values)
}

/// `None` outside the years 1 to 9999. In a key, an infinity must not become another row's value.
fn finite_time(text: &str, is_date: bool, is_key: bool) -> Option<&str> {
    let end = match text {
        "infinity" => "9999-12-31 23:59:59.999999",
        "-infinity" => "0001-01-01 00:00:00",
        _ => {
            return (text.as_bytes().get(4) == Some(&b'-') && !text.ends_with("BC"))
                .then_some(text);
        }
    };
    (!is_key).then(|| if is_date { &end[..10] } else { end })
}

/// Only an array of one dimension that starts at 1 fits.
fn convert_arrays(texts: &StringArray, element: &DataType) -> Option<ArrayRef> {
    let (mut items, mut lengths) = (StringBuilder::new(), Vec::new());
    for text in texts {
        let array = text.map_or(Some(Vec::new()), parse_array)?;
        lengths.push(array.len());
        for item in &array {
            items.append_option(if *item == Value::Null {
                None
            } else {
                Some(item.text()?)
            });
        }
    }
    let items = convert(items.finish(), element, false)?;
    let field = declared_field("element", items.data_type().clone());
    Some(Arc::new(
        ListArray::try_new(
            field.into(),
            OffsetBuffer::from_lengths(lengths),
            items,
            texts.nulls().cloned(),
        )
        .ok()?,
    ))
}
