//! Brings the values of a query to a column's type. Arrow's casts round, cut and wrap, so each
//! conversion is checked: a value is stored as it was written or not at all. Only FLOAT and DOUBLE
//! take the nearest value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, IntervalMonthDayNanoArray, ListArray,
    MapArray, StructArray, new_null_array,
};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{
    DataType, DurationMicrosecondType, Field, Fields, Float64Type, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit,
};
use arrow::util::display::array_value_to_string;
use grebe_base::{Error, Result};
use grebe_coordinator::TableEntry;
use grebe_hudi::type_name;
use grebe_load::{interval_micros, parse_interval};

use crate::error::Classify;
use crate::results::{cast_strictly, plain_type};

/// Holds every value of every DECIMAL column.
const WIDEST_DECIMAL: DataType = DataType::Decimal256(76, 38);
const MAX_QUOTED_CHARACTERS: usize = 80;

pub(super) fn to_column(table: &TableEntry, column: &Field, values: &ArrayRef) -> Result<ArrayRef> {
    fit(values, column.data_type()).map_err(|error| {
        error.context(format_args!(
            "table {}: column {}",
            table.definition.name,
            column.name()
        ))
    })
}

pub(crate) fn fit(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if values.data_type() == to {
        return Ok(Arc::clone(values));
    }
    let values = cast_strictly(values, &plain_type(values.data_type()))?;
    Ok(match (values.data_type(), to) {
        (DataType::Null, _) => new_null_array(to, values.len()),
        (DataType::List(_), DataType::List(element)) => {
            let (_, offsets, elements, nulls) = values.as_list::<i32>().clone().into_parts();
            let elements = fit(&elements, element.data_type())?;
            Arc::new(ListArray::try_new(Arc::clone(element), offsets, elements, nulls).classify()?)
        }
        (DataType::Map(..), DataType::Map(entry, sorted)) => {
            let (_, offsets, entries, nulls, _) = values.as_map().clone().into_parts();
            let DataType::Struct(pair) = entry.data_type() else {
                return Err(mismatch(&values, to));
            };
            let entries = fit_by_position(&entries, pair)?;
            Arc::new(
                MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *sorted)
                    .classify()?,
            )
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            Arc::new(fit_struct(values.as_struct(), fields)?)
        }
        _ => {
            let converted = convert(&values, to)?;
            if converted.null_count() > values.null_count() {
                return Err(misfit(&values, &converted));
            }
            converted
        }
    })
}

fn fit_struct(values: &StructArray, to: &Fields) -> Result<StructArray> {
    let names = values.column_names();
    let find = |name: &str| {
        to.iter()
            .position(|field| field.name().eq_ignore_ascii_case(name))
    };
    // `struct(1, 2)` has no names but the ones that DataFusion makes up.
    let unnamed = names
        .iter()
        .enumerate()
        .all(|(index, name)| *name == format!("c{index}") && find(name).is_none());
    if unnamed && names.len() == to.len() {
        return fit_by_position(values, to);
    }
    let mut columns = vec![None; to.len()];
    for (name, column) in names.into_iter().zip(values.columns()) {
        let index =
            find(name).ok_or_else(|| Error::invalid(format!("there is no field {name}")))?;
        let fitted = fit(column, to[index].data_type())
            .map_err(|error| error.context(format_args!("field {name}")))?;
        if columns[index].replace(fitted).is_some() {
            return Err(Error::invalid(format!("field {name} is given twice")));
        }
    }
    let columns = columns.into_iter().zip(to);
    let columns = columns.map(|(column, field)| {
        column.unwrap_or_else(|| new_null_array(field.data_type(), values.len()))
    });
    StructArray::try_new(to.clone(), columns.collect(), values.nulls().cloned()).classify()
}

fn fit_by_position(values: &StructArray, to: &Fields) -> Result<StructArray> {
    let columns = values
        .columns()
        .iter()
        .zip(to)
        .map(|(column, field)| fit(column, field.data_type()));
    StructArray::try_new(
        to.clone(),
        columns.collect::<Result<_>>()?,
        values.nulls().cloned(),
    )
    .classify()
}

/// Gives a null for each value that does not fit.
fn convert(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::{
        Binary, Boolean, Date32, Date64, Duration, Float32, Float64, Interval, Time32, Time64,
        Timestamp, Utf8,
    };

    let by_way_of = |step: &DataType| convert(&convert(values, step)?, to);
    match (values.data_type(), to) {
        (from, _) if from == to => Ok(Arc::clone(values)),
        (Utf8, DataType::Decimal128(..)) => by_way_of(&WIDEST_DECIMAL),
        (Utf8, DataType::Decimal256(..)) => parse(values, to, |text| {
            text.contains(|c: char| c.is_ascii_digit()) && decimals(text) <= 38
        }),
        (Utf8, Date32) => by_way_of(&Timestamp(TimeUnit::Microsecond, None)),
        (Utf8, Timestamp(..) | Time64(_)) => parse(values, to, |text| {
            decimals(text) <= 6 && text.contains([':', '-'])
        }),
        (Utf8, Duration(_)) => by_way_of(&Interval(IntervalUnit::MonthDayNano)),
        (Utf8, Interval(_)) => Ok(Arc::new(IntervalMonthDayNanoArray::from_iter(
            values
                .as_string::<i32>()
                .iter()
                .map(|it| parse_interval(it?)),
        ))),
        (Interval(IntervalUnit::MonthDayNano), Duration(TimeUnit::Microsecond)) => Ok(Arc::new(
            values
                .as_primitive::<IntervalMonthDayNanoType>()
                .unary_opt::<_, DurationMicrosecondType>(interval_micros),
        )),
        (Interval(_) | Duration(_), Interval(_)) => cast(values, to).classify(),
        (Time32(_) | Time64(_), Time64(_)) | (Duration(_), Duration(_)) => exactly(values, to),
        // Arrow divides by a power of ten, which can miss the nearest value.
        (from, Float32 | Float64) if from.is_decimal() => by_way_of(&Utf8),
        (from, Float32 | Float64) if from.is_numeric() || from == &Utf8 => {
            nearest_float(values, to)
        }
        (Utf8, _) if to.is_integer() || matches!(to, Boolean | Binary) => {
            cast(values, to).classify()
        }
        (from, Utf8) if !from.is_nested() => cast(values, to).classify(),
        (from, _) if from.is_numeric() && to.is_numeric() => exactly(values, to),
        (Timestamp(unit, Some(zone)), _) if zone.as_ref() != "UTC" => convert(
            &cast(values, &Timestamp(*unit, Some("UTC".into()))).classify()?,
            to,
        ),
        (Date32 | Date64 | Timestamp(..), Date32 | Timestamp(..)) => exactly(values, to),
        _ => Err(mismatch(values, to)),
    }
}

/// Keeps the values that come back unchanged.
fn exactly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let converted = cast(values, to).classify()?;
    let back = cast(&converted, values.data_type()).classify()?;
    let changed = if values.data_type().is_floating() {
        // Arrow's comparison tells -0.0 from 0.0.
        let (before, after) = (doubles(values)?, doubles(&back)?);
        BooleanArray::from_binary(&before, &after, |before, after| before != after)
    } else {
        distinct(values, &back).classify()?
    };
    nullif(&converted, &changed).classify()
}

fn doubles(values: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(values, &DataType::Float64)
        .classify()?
        .as_primitive::<Float64Type>()
        .clone())
}

fn nearest_float(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let converted = cast(values, to).classify()?;
    let after = doubles(&converted)?;
    let overflowed = match values.as_string_opt::<i32>() {
        Some(texts) => BooleanArray::from_binary(texts, &after, |text, after| {
            after.is_infinite() && text.contains(|c: char| c.is_ascii_digit())
        }),
        None => BooleanArray::from_binary(&doubles(values)?, &after, |before, after| {
            after.is_infinite() && before.is_finite()
        }),
    };
    nullif(&converted, &overflowed).classify()
}

fn parse(texts: &ArrayRef, to: &DataType, is_exact: impl Fn(&str) -> bool) -> Result<ArrayRef> {
    let inexact = BooleanArray::from_unary(texts.as_string::<i32>(), |text| !is_exact(text));
    nullif(&cast(texts, to).classify()?, &inexact).classify()
}

/// The digits after the point, not counting zeros at the end.
fn decimals(text: &str) -> usize {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    let digits = fraction.bytes().take_while(u8::is_ascii_digit).count();
    fraction[..digits].trim_end_matches('0').len()
}

fn mismatch(values: &ArrayRef, to: &DataType) -> Error {
    Error::invalid(format!(
        "{} cannot be stored as {}",
        type_name(values.data_type()),
        type_name(to)
    ))
}

fn misfit(values: &ArrayRef, converted: &ArrayRef) -> Error {
    let row = (0..values.len()).find(|row| values.is_valid(*row) && converted.is_null(*row));
    let value = row
        .and_then(|row| array_value_to_string(values, row).ok())
        .unwrap_or_default();
    let value: String = value.chars().take(MAX_QUOTED_CHARACTERS).collect();
    let quote = if values.data_type() == &DataType::Utf8 {
        "'"
    } else {
        ""
    };
    Error::invalid(format!(
        "{quote}{value}{quote} does not fit {}",
        type_name(converted.data_type())
    ))
}
