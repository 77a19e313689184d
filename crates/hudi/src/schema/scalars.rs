//! Casts between scalar types that fail rather than change a value.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType,
    Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType,
    validate_decimal_precision_and_scale,
};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use super::{ColumnType, type_name};
use super::{UUID_BYTES, uuid_texts};

const MICROS_IN_A_DAY: i64 = 86_400_000_000;

/// Why an array does not fit a column.
#[derive(Debug)]
pub(super) struct Misfit {
    /// The value at fault, unless the type is.
    pub index: Option<usize>,
    pub reason: String,
}

impl Misfit {
    pub fn of_type(reason: impl Display) -> Self {
        let reason = reason.to_string();
        Self {
            index: None,
            reason,
        }
    }

    pub fn at(index: usize, reason: impl Display) -> Self {
        Self {
            index: Some(index),
            ..Self::of_type(reason)
        }
    }

    pub fn wrong_type(array: &dyn Array, kind: &ColumnType) -> Self {
        let given = type_name(array.data_type());
        Self::of_type(format_args!("expected {kind}, but got {given}"))
    }

    fn value(array: &dyn Array, index: usize, kind: &ColumnType) -> Self {
        let value = array_value_to_string(array, index).unwrap_or_else(|_| "the value".to_owned());
        Self::at(index, format_args!("{value} does not fit {kind}"))
    }
}

impl From<ArrowError> for Misfit {
    fn from(cause: ArrowError) -> Self {
        Self::of_type(cause)
    }
}

pub(super) fn convert(array: &ArrayRef, kind: &ColumnType) -> Result<ArrayRef, Misfit> {
    use DataType::{
        Binary, BinaryView, Date32, Date64, FixedSizeBinary, Float16, Float32, Float64,
        LargeBinary, LargeUtf8, Timestamp, Utf8, Utf8View,
    };
    check_precision(array)?;
    let target = kind.arrow();
    if *kind == ColumnType::Uuid {
        return to_uuids(array);
    }
    match (array.data_type(), &target) {
        (DataType::Time32(unit) | DataType::Time64(unit), DataType::Time64(_)) => {
            let micros = to_micros(array, *unit, kind)?;
            let is_outside =
                |it: Option<i64>| it.is_some_and(|it| !(0..MICROS_IN_A_DAY).contains(&it));
            match micros.iter().position(is_outside) {
                Some(index) => Err(Misfit::at(index, "a TIME lies before 24:00")),
                None => Ok(cast(&micros, &target)?),
            }
        }
        (DataType::Duration(unit), DataType::Duration(_)) => {
            Ok(cast(&to_micros(array, *unit, kind)?, &target)?)
        }
        (DataType::Interval(_), DataType::Interval(_)) => Ok(cast(array, &target)?),
        (source, _) if *source == target => Ok(array.clone()),
        (Utf8View, Utf8) => from_views(array, array.as_string_view().lengths(), &target),
        (BinaryView, Binary) => from_views(array, array.as_binary_view().lengths(), &target),
        (LargeUtf8, Utf8)
        | (LargeBinary | FixedSizeBinary(_), Binary)
        | (Float16 | Float32, Float32 | Float64) => Ok(cast(array, &target)?),
        (Float64, Float32) => narrow_floats(array),
        (Date64, Date32) => cast_exactly(array, kind),
        (source, _) if source.is_numeric() && target.is_numeric() => cast_exactly(array, kind),
        // A time without a zone is taken as UTC. The other way, only UTC keeps its clock reading.
        (Timestamp(unit, zone), Timestamp(_, target_zone))
            if target_zone.is_some() || zone.as_deref().is_none_or(is_utc) =>
        {
            let micros = to_micros(array, *unit, kind)?;
            let times = micros.reinterpret_cast::<TimestampMicrosecondType>();
            Ok(Arc::new(times.with_timezone_opt(target_zone.clone())))
        }
        _ => Err(Misfit::wrong_type(array, kind)),
    }
}

fn to_uuids(array: &ArrayRef) -> Result<ArrayRef, Misfit> {
    if *array.data_type() == UUID_BYTES {
        return Ok(Arc::new(uuid_texts(array.as_fixed_size_binary())));
    }
    let kind = &ColumnType::Uuid;
    let texts = convert(array, &ColumnType::String).map_err(|_| Misfit::wrong_type(array, kind))?;
    let uuids = texts
        .as_string::<i32>()
        .iter()
        .enumerate()
        .map(|(index, text)| {
            let uuid = text.map(uuid::Uuid::try_parse).transpose();
            Ok(uuid
                .map_err(|_| Misfit::value(&texts, index, kind))?
                .map(|it| it.to_string()))
        });
    Ok(Arc::new(uuids.collect::<Result<StringArray, Misfit>>()?))
}

fn is_utc(zone: &str) -> bool {
    matches!(zone, "UTC" | "Etc/UTC" | "Z" | "+00:00")
}

/// Arrow does not hold a decimal array's values to the precision in its type.
fn check_precision(array: &dyn Array) -> Result<(), Misfit> {
    fn check<T: DecimalType>(array: &dyn Array) -> Result<(), Misfit> {
        let decimals = array.as_primitive::<T>();
        let (precision, scale) = (decimals.precision(), decimals.scale());
        validate_decimal_precision_and_scale::<T>(precision, scale)?;
        let scale = u8::try_from(scale)
            .map_err(|_| Misfit::of_type("a decimal's scale must not be negative"))?;
        let too_long = |value| !T::is_valid_decimal_precision(value, precision);
        let Some(index) = decimals.iter().position(|it| it.is_some_and(too_long)) else {
            return Ok(());
        };
        let value = T::format_decimal(decimals.value(index), u8::MAX, scale as i8);
        let kind = ColumnType::Decimal { precision, scale };
        Err(Misfit::at(index, format!("{value} does not fit {kind}")))
    }
    match array.data_type() {
        DataType::Decimal32(..) => check::<Decimal32Type>(array),
        DataType::Decimal64(..) => check::<Decimal64Type>(array),
        DataType::Decimal128(..) => check::<Decimal128Type>(array),
        DataType::Decimal256(..) => check::<Decimal256Type>(array),
        _ => Ok(()),
    }
}

/// Views can share their bytes, and so stand for more than a plain array can hold.
fn from_views(
    array: &ArrayRef,
    lengths: impl Iterator<Item = u32>,
    target: &DataType,
) -> Result<ArrayRef, Misfit> {
    if lengths.map(u64::from).sum::<u64>() > i32::MAX as u64 {
        return Err(Misfit::of_type("over 2 GiB in one batch: send fewer rows"));
    }
    Ok(cast(array, target)?)
}

/// A value is kept if casting it back gives it again.
fn cast_exactly(array: &ArrayRef, kind: &ColumnType) -> Result<ArrayRef, Misfit> {
    let converted = cast(array, &kind.arrow())?;
    let back = cast(&converted, array.data_type())?;
    match distinct(array, &back)?.values().set_indices().next() {
        Some(index) => Err(Misfit::value(array, index, kind)),
        None => Ok(converted),
    }
}

/// The double 1.1 fits a FLOAT, which reads 1.1 again, although their binary values differ.
fn narrow_floats(array: &ArrayRef) -> Result<ArrayRef, Misfit> {
    let changes = |wide: f64| {
        let narrow = wide as f32;
        !wide.is_nan() && f64::from(narrow) != wide && narrow.to_string().parse() != Ok(wide)
    };
    let mut doubles = array.as_primitive::<Float64Type>().iter();
    match doubles.position(|it| it.is_some_and(changes)) {
        Some(index) => Err(Misfit::value(array, index, &ColumnType::Float32)),
        None => Ok(cast(array, &DataType::Float32)?),
    }
}

fn to_micros(array: &ArrayRef, unit: TimeUnit, kind: &ColumnType) -> Result<Int64Array, Misfit> {
    let counts = cast(array, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    let micros: Int64Array = match unit {
        TimeUnit::Second => counts.unary_opt(|count| count.checked_mul(1_000_000)),
        TimeUnit::Millisecond => counts.unary_opt(|count| count.checked_mul(1000)),
        TimeUnit::Microsecond => return Ok(counts.clone()),
        TimeUnit::Nanosecond => counts.unary_opt(|it| (it % 1000 == 0).then_some(it / 1000)),
    };
    match (0..counts.len()).find(|&index| counts.is_valid(index) && micros.is_null(index)) {
        Some(index) => {
            let mut misfit = Misfit::value(array, index, kind);
            misfit.reason.push_str(", which holds microseconds");
            Err(misfit)
        }
        None => Ok(micros),
    }
}
