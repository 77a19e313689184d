//! SQL's names for Arrow's types.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use grebe_hudi::UUID_BYTES;

pub(crate) const TIMESTAMP_NTZ: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(crate) const MAX_DIGITS: u8 = 38;

pub(crate) fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

fn named_types() -> [(&'static str, DataType); 18] {
    [
        ("TIME", DataType::Time64(TimeUnit::Microsecond)),
        ("DURATION", DataType::Duration(TimeUnit::Microsecond)),
        ("INTERVAL", DataType::Interval(IntervalUnit::MonthDayNano)),
        ("UUID", UUID_BYTES),
        ("BOOLEAN", DataType::Boolean),
        ("TINYINT", DataType::Int8),
        ("SMALLINT", DataType::Int16),
        ("INT", DataType::Int32),
        ("INTEGER", DataType::Int32),
        ("BIGINT", DataType::Int64),
        ("FLOAT", DataType::Float32),
        ("DOUBLE", DataType::Float64),
        ("STRING", DataType::Utf8),
        ("VARCHAR", DataType::Utf8),
        ("BINARY", DataType::Binary),
        ("DATE", DataType::Date32),
        ("TIMESTAMP", timestamp()),
        ("TIMESTAMP_NTZ", TIMESTAMP_NTZ),
    ]
}

pub(crate) fn parse_type(text: &str) -> Option<DataType> {
    let text = text.to_ascii_uppercase().replace(' ', "");
    if let Some(item) = text.strip_prefix("ARRAY<").filter(|it| !it.contains('<')) {
        return Some(DataType::new_list(
            parse_type(item.strip_suffix('>')?)?,
            true,
        ));
    }
    if let Some(digits) = text.strip_prefix("DECIMAL(") {
        let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
        let (precision, scale): (u8, u8) = (precision.parse().ok()?, scale.parse().ok()?);
        let is_sound = (1..=MAX_DIGITS).contains(&precision) && scale <= precision;
        return is_sound.then_some(DataType::Decimal128(precision, scale as i8));
    }
    let mut types = named_types().into_iter();
    types.find_map(|(name, kind)| (name == text).then_some(kind))
}

pub fn type_name(kind: &DataType) -> String {
    let named = named_types().into_iter().find(|(_, it)| it == kind);
    match (named, kind) {
        (Some((name, _)), _) => name.to_owned(),
        (_, DataType::Decimal128(precision, scale)) => format!("DECIMAL({precision},{scale})"),
        (_, DataType::List(_)) => "ARRAY".to_owned(),
        (_, DataType::Map(..)) => "MAP".to_owned(),
        (_, DataType::Struct(_)) => "STRUCT".to_owned(),
        (_, other) => other.to_string(),
    }
}
