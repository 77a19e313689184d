//! From SQL's names of types to Arrow's types.

use std::sync::Arc;

use arrow::datatypes::IntervalUnit;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, DataType as Sql, ExactNumberInfo, StructField, TimezoneInfo,
};
use grebe_base::{Error, Result};
use grebe_hudi::{UUID_BYTES, declared_field};

use super::Words;

/// The type of a column, or of a cast, that is declared as `declared`.
pub(crate) fn arrow_type(declared: &Sql, words: &Words) -> Result<DataType> {
    let unsupported = || Error::invalid(format!("the type {declared} is not supported"));
    Ok(match declared {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(None) => DataType::Int8,
        Sql::SmallInt(None) => DataType::Int16,
        Sql::Int(None) | Sql::Integer(None) => DataType::Int32,
        Sql::BigInt(None) => DataType::Int64,
        Sql::Float(ExactNumberInfo::None) | Sql::Real => DataType::Float32,
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision => DataType::Float64,
        Sql::Decimal(digits) | Sql::Dec(digits) | Sql::Numeric(digits) => decimal(digits)
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{declared} needs a precision from 1 to 38 and a scale from 0 to the precision"
                ))
            })?,
        Sql::String(None) | Sql::Text | Sql::Varchar(_) | Sql::Char(_) => DataType::Utf8,
        Sql::Binary(None) | Sql::Varbinary(None) | Sql::Bytea => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::Timestamp(None | Some(6), TimezoneInfo::WithoutTimeZone)
        | Sql::TimestampNtz(None | Some(6)) => DataType::Timestamp(TimeUnit::Microsecond, None),
        Sql::Timestamp(None | Some(6), _) => utc_timestamp(),
        Sql::Time(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Time64(TimeUnit::Microsecond)
        }
        Sql::Interval {
            fields: None,
            precision: None,
        } => DataType::Interval(IntervalUnit::MonthDayNano),
        Sql::Uuid => UUID_BYTES,
        Sql::Array(ArrayElemTypeDef::AngleBracket(element)) => DataType::List(Arc::new(
            declared_field("element", arrow_type(element, words)?),
        )),
        Sql::Map(key, value) => {
            let key = declared_field("key", arrow_type(key, words)?).with_nullable(false);
            let value = declared_field("value", arrow_type(value, words)?);
            DataType::Map(
                Arc::new(Field::new_struct("key_value", vec![key, value], false)),
                false,
            )
        }
        Sql::Struct(fields, _) if !fields.is_empty() => {
            let fields = fields.iter().map(|field| match field {
                StructField {
                    field_name: Some(name),
                    field_type,
                    options: None,
                } => Ok(declared_field(
                    &words.spelling(name),
                    arrow_type(field_type, words)?,
                )),
                _ => Err(unsupported()),
            });
            DataType::Struct(fields.collect::<Result<Fields>>()?)
        }
        Sql::Custom(name, modifiers) if modifiers.is_empty() => match name.to_string().as_str() {
            "byte" => DataType::Int8,
            "short" => DataType::Int16,
            "long" => DataType::Int64,
            "timestamp_ltz" => utc_timestamp(),
            "duration" => DataType::Duration(TimeUnit::Microsecond),
            _ => return Err(unsupported()),
        },
        _ => return Err(unsupported()),
    })
}

fn utc_timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

fn decimal(digits: &ExactNumberInfo) -> Option<DataType> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => (10, 0),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    let (precision, scale) = (u8::try_from(precision).ok()?, u8::try_from(scale).ok()?);
    ((1..=DECIMAL128_MAX_PRECISION).contains(&precision) && scale <= precision)
        .then_some(DataType::Decimal128(precision, scale as i8))
}
