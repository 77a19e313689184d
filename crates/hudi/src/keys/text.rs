//! Values as Java prints them.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use chrono::NaiveDate;
use grebe_base::{Error, Result};

use super::time_folders::DAY_MICROS;
use super::{KeyField, refuse};
use crate::schema::ColumnType;

/// The years 1 to 9999, in days from 1970.
const DAYS_RANGE: std::ops::RangeInclusive<i32> = -719_162..=2_932_896;

pub(super) struct TextColumn<'a> {
    pub field: &'a KeyField,
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    String(&'a StringArray),
    Boolean(&'a BooleanArray),
    Int8(&'a [i8]),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Date(&'a [i32]),
    Decimal(&'a [i128], u8),
}

/// Equal for two rows of a column exactly if their values are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum RawValue<'a> {
    Null,
    Number(i128),
    Text(&'a str),
}

impl<'a> TextColumn<'a> {
    pub fn all(fields: &'a [KeyField], arrays: &'a [ArrayRef]) -> Result<Vec<Self>> {
        if fields.len() != arrays.len() || arrays.iter().any(|it| it.len() != arrays[0].len()) {
            return Err(Error::internal("the key columns do not match the key"));
        }
        let columns = fields.iter().zip(arrays);
        columns.map(|(field, it)| Self::new(field, it)).collect()
    }

    fn new(field: &'a KeyField, array: &'a ArrayRef) -> Result<Self> {
        let unfit = || {
            let (name, given) = (&field.name, array.data_type());
            Error::internal(format!("cannot make a key of column {name} as {given}"))
        };
        if *array.data_type() != field.kind.arrow() {
            return Err(unfit());
        }
        let values = match field.kind {
            ColumnType::String | ColumnType::Uuid => Values::String(array.as_string()),
            ColumnType::Boolean => Values::Boolean(array.as_boolean()),
            ColumnType::Int8 => Values::Int8(array.as_primitive::<Int8Type>().values()),
            ColumnType::Int16 => Values::Int16(array.as_primitive::<Int16Type>().values()),
            ColumnType::Int32 => Values::Int32(array.as_primitive::<Int32Type>().values()),
            ColumnType::Int64 => Values::Int64(array.as_primitive::<Int64Type>().values()),
            ColumnType::Timestamp | ColumnType::TimestampNtz => {
                Values::Int64(array.as_primitive::<TimestampMicrosecondType>().values())
            }
            ColumnType::Date => Values::Date(array.as_primitive::<Date32Type>().values()),
            ColumnType::Decimal { scale, .. } => {
                Values::Decimal(array.as_primitive::<Decimal128Type>().values(), scale)
            }
            _ => return Err(unfit()),
        };
        Ok(Self {
            field,
            nulls: array.nulls(),
            values,
        })
    }

    pub fn strings(&self) -> Option<&'a StringArray> {
        match self.values {
            Values::String(strings) => Some(strings),
            _ => None,
        }
    }

    pub fn null_rows(&self) -> impl Iterator<Item = usize> {
        let nulls = self.nulls.filter(|nulls| nulls.null_count() > 0);
        (0..nulls.map_or(0, NullBuffer::len)).filter(|row| self.is_null(*row))
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Only dates with four-digit years have one text that every reader parses.
    pub fn check_dates(&self, first_row: u64) -> Result<()> {
        let Values::Date(days) = self.values else {
            return Ok(());
        };
        let is_outside = |&row: &usize| !DAYS_RANGE.contains(&days[row]) && !self.is_null(row);
        match (0..days.len()).find(is_outside) {
            Some(row) => {
                let reason = "a date in a key or partition must be in the years 1 to 9999";
                Err(refuse(self.field, first_row + row as u64, reason))
            }
            None => Ok(()),
        }
    }

    #[inline]
    pub fn raw(&self, row: usize) -> RawValue<'a> {
        RawValue::Number(match self.values {
            _ if self.is_null(row) => return RawValue::Null,
            Values::String(values) => return RawValue::Text(values.value(row)),
            Values::Boolean(values) => values.value(row).into(),
            Values::Int8(values) => values[row].into(),
            Values::Int16(values) => values[row].into(),
            Values::Int32(values) | Values::Date(values) => values[row].into(),
            Values::Int64(values) => (self.field.period)
                .map_or(values[row], |it| it.grain(values[row]))
                .into(),
            Values::Decimal(values, _) => values[row],
        })
    }

    /// Of a date or a timestamp, since 1970. `None` for a null.
    pub fn micros(&self, row: usize) -> Option<i64> {
        match self.values {
            _ if self.is_null(row) => None,
            Values::Date(days) => Some(i64::from(days[row]).saturating_mul(DAY_MICROS)),
            Values::Int64(values) => Some(values[row]),
            _ => None,
        }
    }

    /// Appends nothing for a null.
    #[inline]
    pub fn push(&self, row: usize, out: &mut String) {
        if self.is_null(row) {
            return;
        }
        let mut digits = itoa::Buffer::new();
        match self.values {
            Values::String(values) => out.push_str(values.value(row)),
            Values::Boolean(values) if values.value(row) => out.push_str("true"),
            Values::Boolean(_) => out.push_str("false"),
            Values::Int8(values) => out.push_str(digits.format(values[row])),
            Values::Int16(values) => out.push_str(digits.format(values[row])),
            Values::Int32(values) => out.push_str(digits.format(values[row])),
            Values::Int64(values) => out.push_str(digits.format(values[row])),
            Values::Date(values) => {
                if let Some(date) = NaiveDate::from_epoch_days(values[row]) {
                    let _ = write!(out, "{date}");
                }
            }
            Values::Decimal(values, scale) => push_decimal(values[row], scale.into(), out),
        }
    }
}

/// `BigDecimal.toString`, which turns to an exponent below one millionth.
fn push_decimal(unscaled: i128, scale: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs());
    let sign = if unscaled < 0 { "-" } else { "" };
    let _ = if scale == 0 {
        write!(out, "{sign}{digits}")
    } else if digits.len() > scale {
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        write!(out, "{sign}{whole}.{fraction}")
    } else if scale - digits.len() < 6 {
        write!(out, "{sign}0.{digits:0>scale$}")
    } else {
        let (first, rest) = digits.split_at(1);
        let point = if rest.is_empty() { "" } else { "." };
        write!(out, "{sign}{first}{point}{rest}E-{}", scale - rest.len())
    };
}
