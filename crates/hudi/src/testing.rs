//! Tables and rows for this crate's tests and fuzz targets.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use arrow::json::ReaderBuilder;
use grebe_base::{ErrorKind, Result};
use serde_json::{Value, json};

use crate::{ColumnMapping, InstantTime, META_COLUMNS, StoredRows, TableConfig, TableSchema};

pub fn time(text: &str) -> InstantTime {
    text.parse().unwrap()
}

pub fn schema_of(columns: &[(&str, DataType)]) -> TableSchema {
    let fields = columns
        .iter()
        .map(|(name, kind)| Field::new(*name, kind.clone(), true));
    TableSchema::from_arrow(&Schema::new(fields.collect::<Fields>())).unwrap()
}

/// For a file that was written at `instant`.
pub fn mapping(
    file: &Schema,
    instant: InstantTime,
    table: &TableSchema,
    wanted: &[usize],
) -> Result<ColumnMapping> {
    let rows = StoredRows {
        schema: file,
        partition: "",
        instant,
    };
    ColumnMapping::new(rows, &TableConfig::default(), table, wanted)
}

pub fn list_of(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let key = Field::new("keys", key, false);
    let map = Field::new_map(
        "",
        "entries",
        key,
        Field::new("values", value, true),
        false,
        true,
    );
    map.data_type().clone()
}

pub fn struct_of(fields: &[(&str, DataType, bool)]) -> DataType {
    let fields = fields
        .iter()
        .map(|(name, kind, nullable)| Field::new(*name, kind.clone(), *nullable));
    DataType::Struct(fields.collect())
}

/// Parses one JSON object for each row.
pub fn rows(schema: &Schema, json: &str) -> RecordBatch {
    let builder = ReaderBuilder::new(Arc::new(schema.clone()));
    builder
        .build(json.as_bytes())
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
}

/// Every type, with its extremes and with nulls at each level, after null meta columns.
pub fn all_types() -> (TableSchema, RecordBatch) {
    let point = struct_of(&[
        ("x", DataType::Int8, false),
        ("price", DataType::Decimal128(5, 2), true),
        (
            "at",
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            true,
        ),
    ]);
    let mut fields = [
        ("flag", DataType::Boolean),
        ("tiny", DataType::Int8),
        ("small", DataType::Int16),
        ("int", DataType::Int32),
        ("float", DataType::Float32),
        ("double", DataType::Float64),
        ("digit", DataType::Decimal128(1, 0)),
        ("wide", DataType::Decimal128(38, 10)),
        ("text", DataType::Utf8),
        ("bytes", DataType::Binary),
        ("day", DataType::Date32),
        (
            "at",
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ),
        ("local", DataType::Timestamp(TimeUnit::Microsecond, None)),
        ("point", point.clone()),
        ("points", list_of(point.clone())),
        ("grid", list_of(DataType::new_list(DataType::Int16, false))),
        ("by_name", map_of(DataType::Utf8, point)),
        (
            "prices",
            map_of(DataType::Utf8, list_of(DataType::Decimal128(10, 2))),
        ),
    ]
    .map(|(name, kind)| Field::new(name, kind, true))
    .to_vec();
    fields.insert(0, Field::new("id", DataType::Int64, false));
    let given = Schema::new(fields);
    let batch = rows(
        &given,
        r#"
        {"id": -9223372036854775808, "flag": false, "tiny": -128, "small": -32768, "int": -2147483648,
         "float": -3.4e38, "double": 5e-324, "digit": "-9", "text": "", "bytes": "",
         "wide": "-9999999999999999999999999999.9999999999", "day": "0001-01-01",
         "at": "0001-01-01T00:00:00Z", "local": "1969-12-31T23:59:59.999999",
         "point": {"x": -128}, "points": [], "grid": [[], null, [1]], "by_name": {}, "prices": {"": []}}
        {"id": 0}
        {"id": 9223372036854775807, "flag": true, "tiny": 127, "small": 32767, "int": 2147483647,
         "float": 1.1, "double": 1.7e308, "digit": "9", "text": "서울😀", "bytes": "00ff",
         "wide": "9999999999999999999999999999.9999999999", "day": "9999-12-31",
         "at": "9999-12-31T23:59:59.999999Z", "local": "2026-03-08T02:30:00",
         "point": {"x": 127, "price": "-0.05", "at": "2026-01-01T00:00:00.000001Z"},
         "points": [null, {"x": 1, "price": "999.99"}], "grid": [[-32768, 32767]],
         "by_name": {"a": null, "b": {"x": 2, "price": "-999.99"}},
         "prices": {"a": ["345.67", null, "-0.05"], "b": null}}
        {"id": 1, "points": [{"x": 3}], "grid": [[4], [5, 6]], "prices": {"c": ["1.00"]}}
        "#,
    );
    let schema = TableSchema::from_arrow(&given).unwrap();
    let meta = META_COLUMNS.map(|_| new_null_array(&DataType::Utf8, batch.num_rows()));
    let columns: Vec<ArrayRef> = [meta.to_vec(), schema.conform(&batch, 0).unwrap()].concat();
    let batch = RecordBatch::try_new(schema.with_meta().clone(), columns).unwrap();
    (schema, batch)
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, part: &str) {
    let Err(error) = result else {
        panic!("expected an error with: {part}");
    };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.message().contains(part), "{error}\nlacks: {part}");
}

#[track_caller]
pub fn assert_invalid<T>(result: Result<T>, part: &str) {
    assert_fails(result, ErrorKind::InvalidArgument, part);
}

pub fn avro_record(name: &str, kinds: Vec<Value>) -> Value {
    let field = |(at, kind)| json!({"name": format!("f{at}"), "type": kind});
    let fields: Vec<_> = kinds.into_iter().enumerate().map(field).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

/// A record of `count` records, each of which holds the one before it `copies` times.
pub fn chained_records(count: usize, copies: usize) -> Value {
    let link = |at: usize| {
        let held = at
            .checked_sub(1)
            .map_or(json!("int"), |before| json!(format!("r{before}")));
        avro_record(&format!("r{at}"), vec![held; copies])
    };
    avro_record("all", (0..count).map(link).collect())
}

/// Flips each bit of `file` in turn. That must be damage, unless it hit the checksum's `label` and
/// `read` still gives the same.
pub fn assert_flips_are_caught<T: PartialEq + std::fmt::Debug>(
    file: &[u8],
    label: &str,
    read: impl Fn(&bytes::Bytes) -> grebe_base::Result<T>,
) {
    let intact = read(&file.to_vec().into()).unwrap();
    let mut places = file.windows(label.len());
    let start = places.position(|it| it == label.as_bytes()).unwrap();
    for bit in 0..file.len() * 8 {
        let mut damaged = file.to_vec();
        damaged[bit / 8] ^= 1 << (bit % 8);
        match read(&damaged.into()) {
            Err(error) => assert_eq!(error.kind(), grebe_base::ErrorKind::DataLoss, "bit {bit}"),
            Ok(found) => {
                assert!(
                    (start..start + label.len()).contains(&(bit / 8)),
                    "bit {bit}"
                );
                assert_eq!(found, intact, "bit {bit}");
            }
        }
    }
}
