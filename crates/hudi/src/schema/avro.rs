//! A schema as Avro JSON. Avro wants every record and fixed type to have a name of its own, and
//! compares them when it resolves schemas, so they are named after their path just as Spark does.

use serde_json::{Value, json};

use super::{Column, ColumnType, decimal_bytes};

pub(super) fn record_json<'a>(table: &str, columns: impl Iterator<Item = &'a Column>) -> String {
    let mut name = table.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "__");
    if name.starts_with(|first: char| first.is_ascii_digit()) {
        name.replace_range(..1, "__");
    }
    let namespace = format!("hoodie.{name}");
    let columns = Vec::from_iter(columns.map(Column::stored));
    record(&namespace, &format!("{name}_record"), columns.iter()).to_string()
}

fn record<'a>(namespace: &str, name: &str, columns: impl Iterator<Item = &'a Column>) -> Value {
    let inner_namespace = format!("{namespace}.{name}");
    let fields = columns.map(|column| {
        let kind = column_type(column, &inner_namespace, &column.name);
        match column.nullable {
            true => json!({"name": column.name, "type": kind, "default": null}),
            false => json!({"name": column.name, "type": kind}),
        }
    });
    let fields: Vec<Value> = fields.collect();
    json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
}

/// `name` is that of the nearest record field, which list elements and map values share.
fn column_type(column: &Column, namespace: &str, name: &str) -> Value {
    let kind = match &column.kind {
        ColumnType::Boolean => json!("boolean"),
        ColumnType::Int8 | ColumnType::Int16 | ColumnType::Int32 => json!("int"),
        ColumnType::Int64 | ColumnType::Time | ColumnType::Duration => json!("long"),
        ColumnType::Float32 => json!("float"),
        ColumnType::Float64 => json!("double"),
        ColumnType::Decimal { precision, scale } => json!({
            "type": "fixed",
            "name": "fixed",
            "namespace": format!("{namespace}.{name}"),
            "size": decimal_bytes(*precision),
            "logicalType": "decimal",
            "precision": precision,
            "scale": scale,
        }),
        ColumnType::String | ColumnType::Interval | ColumnType::Uuid => json!("string"),
        ColumnType::Binary => json!("bytes"),
        ColumnType::Date => json!({"type": "int", "logicalType": "date"}),
        ColumnType::Timestamp => json!({"type": "long", "logicalType": "timestamp-micros"}),
        ColumnType::TimestampNtz => {
            json!({"type": "long", "logicalType": "local-timestamp-micros"})
        }
        ColumnType::List(element) | ColumnType::KeyedMap(element) => {
            json!({"type": "array", "items": column_type(element, namespace, name)})
        }
        ColumnType::Map(value) => {
            json!({"type": "map", "values": column_type(value, namespace, name)})
        }
        ColumnType::Struct(columns) => record(namespace, name, columns.iter()),
    };
    match column.nullable {
        true => json!(["null", kind]),
        false => kind,
    }
}
