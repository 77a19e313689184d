//! Hudi's *internal schema*: JSON in which each column has an id.

use grebe_base::{Error, Result};
use serde_json::{Value, json};

use super::column::{check_depth, decimal};
use super::history::{Source, Version};
use super::{Column, ColumnType, is_meta_column, meta_columns};
use crate::InstantTime;

pub(super) fn to_json(version: &Version, next_id: u32) -> Value {
    let meta = meta_columns();
    let columns = Vec::from_iter(version.columns.iter().map(Column::stored));
    let mut schema = record(meta.iter().chain(&columns));
    let number = version.since.and_then(|it| it.to_string().parse().ok());
    schema["version_id"] = number.unwrap_or(0_u64).into();
    schema["max_column_id"] = next_id.saturating_sub(1).into();
    schema
}

fn record<'a>(columns: impl Iterator<Item = &'a Column>) -> Value {
    let field = |it: &Column| {
        let kind = type_json(&it.kind);
        json!({"id": it.id, "name": it.name, "optional": it.nullable, "type": kind})
    };
    json!({"type": "record", "fields": columns.map(field).collect::<Vec<_>>()})
}

fn type_json(kind: &ColumnType) -> Value {
    match kind {
        ColumnType::Boolean => json!("boolean"),
        ColumnType::Int8 | ColumnType::Int16 | ColumnType::Int32 => json!("int"),
        ColumnType::Int64 | ColumnType::Time | ColumnType::Duration => json!("long"),
        ColumnType::Float32 => json!("float"),
        ColumnType::Float64 => json!("double"),
        ColumnType::Decimal { precision, scale } => json!(format!("decimal({precision}, {scale})")),
        ColumnType::String | ColumnType::Interval | ColumnType::Uuid => json!("string"),
        ColumnType::Binary => json!("binary"),
        ColumnType::Date => json!("date"),
        ColumnType::Timestamp => json!("timestamp"),
        // Hudi writes this with hyphens, but can read it only with underscores.
        ColumnType::TimestampNtz => json!("local_timestamp_micros"),
        ColumnType::List(element) | ColumnType::KeyedMap(element) => json!({
            "type": "array",
            "element_id": element.id,
            "element": type_json(&element.kind),
            "element_optional": element.nullable,
        }),
        ColumnType::Map(value) => json!({
            "type": "map",
            "key_id": value.map_key().id,
            "key": "string",
            "value_id": value.id,
            "value": type_json(&value.kind),
            "value_optional": value.nullable,
        }),
        ColumnType::Struct(columns) => record(columns.iter()),
    }
}

/// The version, and the first id that it has never used.
pub(super) fn from_json(schema: &Value) -> Result<(Version, u32)> {
    let mut columns = fields_of(schema, 0)?;
    columns.retain(|column| !is_meta_column(&column.name));
    let since = schema["version_id"].as_u64().filter(|number| *number > 0);
    let version = Version {
        columns,
        since: since.and_then(|number| InstantTime::parse_stored(&number.to_string())),
        source: Source::Foreign,
        needs_ids: true,
    };
    Ok((version, id_of(&schema["max_column_id"]).unwrap_or(0) + 1))
}

fn fields_of(record: &Value, depth: usize) -> Result<Vec<Column>> {
    let field = |it: &Value| {
        let name = it["name"].as_str().ok_or_else(malformed)?;
        column(&it["id"], name, &it["optional"], &it["type"], depth)
    };
    let fields = record["fields"].as_array().ok_or_else(malformed)?;
    fields.iter().map(field).collect()
}

fn column(id: &Value, name: &str, optional: &Value, kind: &Value, depth: usize) -> Result<Column> {
    check_depth(depth)?;
    let child = |name: &str| {
        let part = |suffix| &kind[format!("{name}{suffix}")];
        column(part("_id"), name, part("_optional"), part(""), depth + 1).map(Box::new)
    };
    let kind = match (kind.as_str(), kind["type"].as_str()) {
        (Some(word), _) => scalar(word).map_err(|it| it.context(format_args!("column {name}")))?,
        (_, Some("record")) => ColumnType::Struct(fields_of(kind, depth + 1)?),
        (_, Some("array")) => ColumnType::List(child("element")?),
        (_, Some("map")) => ColumnType::Map(child("value")?),
        _ => return Err(malformed()),
    };
    Ok(Column {
        id: id_of(id).ok_or_else(malformed)?,
        name: name.to_owned(),
        nullable: optional.as_bool().ok_or_else(malformed)?,
        kind,
    })
}

fn id_of(id: &Value) -> Option<u32> {
    u32::try_from(i32::try_from(id.as_i64()?).ok()?).ok()
}

fn scalar(word: &str) -> Result<ColumnType> {
    let unknown = || Error::invalid(format!("Grebe cannot read the type {word}"));
    Ok(match &*word.to_ascii_lowercase().replace('-', "_") {
        "boolean" => ColumnType::Boolean,
        "int" => ColumnType::Int32,
        "long" => ColumnType::Int64,
        "float" => ColumnType::Float32,
        "double" => ColumnType::Float64,
        "string" | "uuid" => ColumnType::String,
        "binary" => ColumnType::Binary,
        "date" => ColumnType::Date,
        "timestamp" | "timestamp_millis" => ColumnType::Timestamp,
        "local_timestamp_micros" | "local_timestamp_millis" => ColumnType::TimestampNtz,
        fixed if fixed.starts_with("fixed[") => ColumnType::Binary,
        text if text.starts_with("decimal") => {
            let mut numbers = text.split(['(', ',', ')']).skip(1);
            let mut number = || numbers.next()?.trim().parse::<u8>().ok();
            let (precision, scale) = number().zip(number()).ok_or_else(unknown)?;
            decimal(precision, scale.try_into().map_err(|_| unknown())?)?
        }
        _ => return Err(unknown()),
    })
}

fn malformed() -> Error {
    Error::data_loss("the schema with column ids is malformed")
}
