//! The types that an event's schema names, whose values JSON holds as counts or as base64.

use arrow::datatypes::DataType;
use chrono::NaiveDateTime;

use crate::avro;
use crate::options::EpochUnit;
use crate::scalars::{Infinity, unscaled_from_base64};
use crate::types::{MAX_DIGITS, TIMESTAMP_NTZ, timestamp};
use crate::value::{Members, Typed, Value};

/// The schema of one field of a struct.
pub(super) fn field<'a>(schema: &'a Value, name: &str) -> Option<&'a Value<'a>> {
    match schema.get("fields")? {
        Value::List(fields) => fields.iter().find(|it| it.text_of("field") == Some(name)),
        _ => None,
    }
}

pub(crate) fn decode_members<'a>(
    members: Members<'a>,
    schema: Option<&Value>,
) -> Result<Members<'a>, String> {
    let members = members.into_iter().map(|(key, value)| {
        let decoded = decode(value, schema.and_then(|it| field(it, &key)));
        let decoded = decoded.map_err(|cause| format!("column {key}: {cause}"))?;
        Ok((key, decoded))
    });
    members.collect()
}

fn decode<'a>(value: Value<'a>, schema: Option<&Value>) -> Result<Value<'a>, String> {
    let name = schema.and_then(|it| it.text_of("name")).unwrap_or_default();
    let name = name
        .strip_prefix("io.debezium.")
        .or(name.strip_prefix("org.apache.kafka.connect."))
        .or(name.strip_prefix(avro::OWN_TYPES));
    let has_scale =
        matches!(&value, Value::Object(it) if it.len() == 2) && value.get("scale").is_some();
    // Without a schema, only its form shows a decimal that carries its own scale.
    if (name == Some("data.VariableScaleDecimal") || (schema.is_none() && has_scale))
        && let Some(Value::String(digits)) = value.get("value")
    {
        let scale = value.text_of("scale").and_then(|it| it.parse().ok());
        let decoded =
            scale.and_then(|scale| Some((decimal_type(None, scale), decimal_text(digits, scale)?)));
        let (kind, text) =
            decoded.ok_or_else(|| format!("{value} is no decimal of up to {MAX_DIGITS} digits"))?;
        return Ok(typed(kind, text, None));
    }
    let Some(schema) = schema else {
        return Ok(value);
    };
    let unit = match name {
        Some(name) if name.starts_with("time.Micro") => EpochUnit::Us,
        Some(name) if name.starts_with("time.Nano") => EpochUnit::Ns,
        _ => EpochUnit::Ms,
    };
    let kind = match (
        name.unwrap_or_default(),
        schema.text_of("type").unwrap_or_default(),
    ) {
        ("time.Date" | "data.Date", _) => {
            let day = |days: i64| {
                Some(
                    EpochUnit::S
                        .since_1970(days.checked_mul(86_400)?)?
                        .date()
                        .to_string(),
                )
            };
            return counted(value, DataType::Date32, day);
        }
        ("time.Timestamp" | "time.MicroTimestamp" | "time.NanoTimestamp" | "data.Timestamp", _) => {
            let time = |count| {
                unit.since_1970(count)
                    .as_ref()
                    .map(NaiveDateTime::to_string)
            };
            return counted(value, TIMESTAMP_NTZ, time);
        }
        ("time.Instant" | "time.MicroInstant" | "time.NanoInstant", _) => {
            let time = |count| Some(format!("{}Z", unit.since_1970(count)?));
            return counted(value, timestamp(), time);
        }
        ("time.Time" | "time.MicroTime" | "time.NanoTime" | "data.Time", _) => {
            return counted(value, DataType::Utf8, |count| {
                Some(time_of_day(count, unit))
            });
        }
        ("data.Decimal", _) => return decimal(value, schema),
        ("data.VariableScaleDecimal", _) => decimal_type(None, 0),
        ("time.ZonedTimestamp", _) => timestamp(),
        (_, "boolean") => DataType::Boolean,
        (_, "int8") => DataType::Int8,
        (_, "int16") => DataType::Int16,
        (_, "int32") => DataType::Int32,
        (_, "int64") => DataType::Int64,
        (_, "float" | "float32") => DataType::Float32,
        (_, "double" | "float64") => DataType::Float64,
        (_, "string" | "map") => DataType::Utf8,
        (_, "bytes") => DataType::Binary,
        _ => {
            return match value {
                Value::Object(members) => decode_members(members, Some(schema)).map(Value::Object),
                Value::List(items) => {
                    let items = items
                        .into_iter()
                        .map(|item| decode(item, schema.get("items")));
                    items.collect::<Result<_, _>>().map(Value::List)
                }
                other => Ok(other),
            };
        }
    };
    Ok(typed(kind, value, None))
}

fn typed(kind: DataType, value: Value<'_>, count: Option<i64>) -> Value<'_> {
    Value::Typed(Box::new(Typed { kind, value, count }))
}

fn counted<'a>(
    value: Value<'a>,
    kind: DataType,
    spell: impl Fn(i64) -> Option<String>,
) -> Result<Value<'a>, String> {
    let Value::Number(text) = &value else {
        return Ok(typed(kind, value, None));
    };
    let count = text.parse().ok();
    if Infinity::of(&value, &kind, true).is_some() {
        return Ok(typed(kind, value, count));
    }
    let spelled = count
        .and_then(spell)
        .ok_or_else(|| format!("{value} is no date or time"))?;
    Ok(typed(kind, Value::String(spelled.into()), count))
}

/// MySQL's TIME may be negative, and longer than a day.
fn time_of_day(count: i64, unit: EpochUnit) -> String {
    let per_second = unit.per_second() as u64;
    let (seconds, fraction) = (
        count.unsigned_abs() / per_second,
        count.unsigned_abs() % per_second,
    );
    let sign = if count < 0 { "-" } else { "" };
    let clock = format!(
        "{sign}{:02}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    );
    match fraction {
        0 => clock,
        _ => format!("{clock}.{fraction:00$}", per_second.ilog10() as usize),
    }
}

fn decimal<'a>(value: Value<'a>, schema: &Value) -> Result<Value<'a>, String> {
    let parameter = |name| schema.get("parameters")?.text_of(name)?.parse().ok();
    let scale = parameter("scale").ok_or("its schema gives a decimal no scale")?;
    let kind = decimal_type(parameter("connect.decimal.precision"), scale);
    let value = match &value {
        Value::String(digits) => decimal_text(digits, scale).ok_or_else(|| {
            format!("{value} is no decimal of up to {MAX_DIGITS} digits in base64")
        })?,
        _ => value,
    };
    Ok(typed(kind, value, None))
}

fn decimal_type(precision: Option<i8>, scale: i8) -> DataType {
    let most = MAX_DIGITS as i8;
    let precision = precision.filter(|it| scale >= 0 && (scale.max(1)..=most).contains(it));
    DataType::Decimal128(precision.unwrap_or(most) as u8, scale.clamp(0, most))
}

fn decimal_text(base64: &str, scale: i8) -> Option<Value<'static>> {
    let unscaled = unscaled_from_base64(base64)?;
    let (sign, digits) = (if unscaled < 0 { "-" } else { "" }, unscaled.unsigned_abs());
    let text = match usize::try_from(scale) {
        Ok(scale @ 1..) => {
            let digits = format!("{digits:00$}", scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{unscaled}{}", "0".repeat(scale.unsigned_abs().into())),
    };
    Some(Value::Number(text.into()))
}
