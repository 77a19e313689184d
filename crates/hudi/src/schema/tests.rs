use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, DictionaryArray, Float32Array, Float64Array,
    Int8Array, Int32Array, Int64Array, ListArray, NullArray, RecordBatch, StringArray,
    StringViewArray, StructArray, TimestampMicrosecondArray, TimestampMillisecondArray,
    TimestampNanosecondArray, TimestampSecondArray, UInt64Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int8Type, TimeUnit};
use serde_json::json;

use super::*;
use crate::testing::{all_types, assert_invalid, list_of, map_of, rows, schema_of, struct_of};

fn one_column(name: &str, kind: DataType) -> Schema {
    Schema::new(vec![Field::new(name, kind, true)])
}

/// Sends `array` to a column `c` of type `kind`, as rows 11 and on.
fn conform(array: impl Array + 'static, kind: DataType) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter([("C", Arc::new(array) as ArrayRef)]).unwrap();
    Ok(schema_of(&[("c", kind)]).conform(&batch, 10)?.remove(0))
}

fn conform_json(given: DataType, json: &str, kind: DataType) -> Result<ArrayRef> {
    let batch = rows(&one_column("c", given), json);
    Ok(schema_of(&[("c", kind)]).conform(&batch, 10)?.remove(0))
}

fn decimals(values: Vec<i128>, precision: u8, scale: i8) -> Decimal128Array {
    Decimal128Array::from(values)
        .with_precision_and_scale(precision, scale)
        .unwrap()
}

#[track_caller]
fn assert_becomes(given: impl Array + 'static, expected: impl Array) {
    let converted = conform(given, expected.data_type().clone()).unwrap();
    assert_eq!(converted.to_data(), expected.to_data());
}

#[test]
fn arrow_types_become_sql_types() {
    let dictionary = DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::LargeUtf8));
    for (given, expected) in [
        (dictionary, "STRING"),
        (DataType::UInt32, "BIGINT"),
        (DataType::UInt64, "DECIMAL(20,0)"),
        (
            DataType::Timestamp(TimeUnit::Second, Some("+09:00".into())),
            "TIMESTAMP",
        ),
        (
            DataType::Timestamp(TimeUnit::Nanosecond, None),
            "TIMESTAMP_NTZ",
        ),
        (
            map_of(DataType::Utf8View, list_of(DataType::BinaryView)),
            "MAP<STRING, ARRAY<BINARY>>",
        ),
    ] {
        let schema = schema_of(&[("c", given)]);
        assert_eq!(type_name(schema.columns().field(0).data_type()), expected);
    }
}

#[test]
fn what_hudi_cannot_hold_is_refused_by_name() {
    let twice = struct_of(&[("a", DataType::Int8, true), ("A", DataType::Int8, true)]);
    let deep = (0..20).fold(DataType::Int8, |inner, _| list_of(inner));
    for (name, kind, problem) in [
        (
            "c",
            DataType::Union(
                arrow::datatypes::UnionFields::empty(),
                arrow::datatypes::UnionMode::Dense,
            ),
            "column c: Hudi cannot hold",
        ),
        ("c", DataType::Decimal256(39, 0), "DECIMAL(39,0)"),
        ("c", DataType::Decimal128(5, -1), "DECIMAL(5,-1)"),
        (
            "c",
            struct_of(&[
                ("a b", DataType::Int8, true),
                ("a_x20b", DataType::Int8, true),
            ]),
            "would both be a_x20b",
        ),
        ("c", twice, "column c: field A is given twice"),
        ("c", deep, "nested more than 16"),
        ("_HOODIE_record_key", DataType::Utf8, "of its own"),
        (IS_DELETED, DataType::Utf8, "BOOLEAN"),
    ] {
        assert_invalid(TableSchema::from_arrow(&one_column(name, kind)), problem);
    }
}

#[test]
fn the_stored_form_stays_readable() {
    let stored = json!({"next_id": 8, "columns": [
        {"id": 5, "name": "a", "nullable": true, "type": {"list":
            {"id": 7, "name": "element", "nullable": true, "type": "int16"}}},
        {"id": 6, "name": "b", "nullable": true, "type": {"decimal": {"precision": 9, "scale": 2}}},
    ]});
    let schema = schema_of(&[
        ("a", list_of(DataType::Int16)),
        ("b", DataType::Decimal128(9, 2)),
    ]);
    assert_eq!(serde_json::to_value(&schema).unwrap(), stored);
    assert_eq!(
        serde_json::from_value::<TableSchema>(stored).unwrap(),
        schema
    );
}

#[test]
fn avro_names_are_sparks() {
    let schema = schema_of(&[("amount", DataType::Decimal128(15, 2))]);
    let avro: serde_json::Value = serde_json::from_str(&schema.avro_json("t", false)).unwrap();
    let amount = json!({"type": "fixed", "name": "fixed", "namespace": "hoodie.t.t_record.amount",
        "size": 7, "logicalType": "decimal", "precision": 15, "scale": 2});
    let fields = json!([{"name": "amount", "type": ["null", amount], "default": null}]);
    assert_eq!(
        avro,
        json!({"type": "record", "name": "t_record", "namespace": "hoodie.t", "fields": fields})
    );
    assert!(apache_avro::Schema::parse_str(&all_types().0.avro_json("1-t", true)).is_ok());
}

#[test]
fn decimal_sizes_are_parquets() {
    let greatest_precisions = [2, 4, 6, 9, 11, 14, 16, 18, 21, 23, 26, 28, 31, 33, 35, 38];
    for precision in 1..=38 {
        let size = 1 + greatest_precisions.partition_point(|&it| it < precision);
        assert_eq!(decimal_bytes(precision) as usize, size);
    }
}

#[test]
fn columns_match_by_name_and_absent_ones_are_null() {
    let schema = schema_of(&[("a", DataType::Int8), ("b", DataType::Int8)]);
    let one: ArrayRef = Arc::new(Int8Array::from(vec![1]));
    let send = |names: &[&str]| {
        let batch = RecordBatch::try_from_iter(names.iter().map(|name| (name, one.clone())));
        schema.conform(&batch.unwrap(), 0)
    };
    let columns = send(&["B"]).unwrap();
    assert_eq!((columns[0].null_count(), &columns[1]), (1, &one));
    assert_invalid(send(&["a", "z"]), "unknown column z: the table has a, b");
    assert_invalid(send(&["a", "A"]), "column A is given twice");
}

#[test]
fn values_that_fit_are_cast() {
    let utc = |micros: i64| TimestampMicrosecondArray::from(vec![micros]).with_timezone("UTC");
    assert_becomes(
        Int64Array::from(vec![Some(-128), None]),
        Int8Array::from(vec![Some(-128), None]),
    );
    assert_becomes(Float64Array::from(vec![3.0]), Int32Array::from(vec![3]));
    assert_becomes(
        Float64Array::from(vec![1.1, f64::INFINITY]),
        Float32Array::from(vec![1.1, f32::INFINITY]),
    );
    assert_becomes(
        Float64Array::from(vec![345.67]),
        decimals(vec![34_567], 10, 2),
    );
    assert_becomes(
        UInt64Array::from(vec![u64::MAX]),
        decimals(vec![u64::MAX.into()], 20, 0),
    );
    assert_becomes(decimals(vec![-500], 20, 4), decimals(vec![-5], 10, 2));
    assert_becomes(
        TimestampMillisecondArray::from(vec![7]).with_timezone("+09:00"),
        utc(7000),
    );
    assert_becomes(TimestampNanosecondArray::from(vec![-7000]), utc(-7));
    assert_becomes(
        StringViewArray::from(vec!["a"]),
        StringArray::from(vec!["a"]),
    );
    assert_becomes(
        DictionaryArray::<Int8Type>::from_iter([Some("a"), None]),
        StringArray::from(vec![Some("a"), None]),
    );
    assert_becomes(NullArray::new(1), Int8Array::from(vec![None]));
}

#[test]
fn values_that_would_change_are_refused_with_their_row() {
    let local = DataType::Timestamp(TimeUnit::Microsecond, None);
    let money = DataType::Decimal128(4, 2);
    for (result, problem) in [
        (
            conform(Int64Array::from(vec![1, 128]), DataType::Int8),
            "column C, row 12: 128 does not fit TINYINT",
        ),
        (
            conform(Int64Array::from(vec![(1 << 53) + 1]), DataType::Float64),
            "9007199254740993",
        ),
        (
            conform(Float64Array::from(vec![1.5]), DataType::Int64),
            "1.5 does not fit BIGINT",
        ),
        (
            conform(Float64Array::from(vec![f64::NAN]), money.clone()),
            "NaN does not fit",
        ),
        (
            conform(Float64Array::from(vec![1e300]), DataType::Float32),
            "does not fit FLOAT",
        ),
        (
            conform(decimals(vec![1234], 4, 3), money.clone()),
            "1.234 does not fit DECIMAL(4,2)",
        ),
        (
            conform(decimals(vec![12_345], 5, 2), money.clone()),
            "123.45 does not fit",
        ),
        (
            conform(decimals(vec![12_345], 4, 2), money),
            "123.45 does not fit",
        ),
        (
            conform(TimestampNanosecondArray::from(vec![1]), local.clone()),
            "holds microseconds",
        ),
        (
            conform(TimestampSecondArray::from(vec![i64::MAX]), local.clone()),
            "row 11",
        ),
        (
            conform(
                TimestampSecondArray::from(vec![0]).with_timezone("+09:00"),
                local,
            ),
            "expected TIMESTAMP_NTZ",
        ),
        (
            conform(StringArray::from(vec!["1"]), DataType::Int32),
            "column C: expected INT, but got STRING",
        ),
        (
            conform(Int32Array::from(vec![1]), DataType::Utf8),
            "expected STRING, but got INT",
        ),
    ] {
        assert_invalid(result, problem);
    }
}

#[test]
fn nested_values_are_checked_and_blamed_on_their_row() {
    let loose = list_of(struct_of(&[("X", DataType::Int64, true)]));
    let strict = list_of(struct_of(&[
        ("y", DataType::Utf8, true),
        ("x", DataType::Int8, false),
    ]));
    let send = |json| conform_json(loose.clone(), json, strict.clone());
    let list = send(r#"{"c": [null, {"X": 1}]}"#).unwrap();
    let items = list.as_list::<i32>().values().as_struct();
    assert_eq!(items.column(1).as_primitive::<Int8Type>().value(1), 1);
    assert_invalid(
        send(r#"{"c": [null]} {} {"c": [{"X": 300}]}"#),
        "row 13: element: x: 300 does not fit",
    );
    assert_invalid(
        send(r#"{"c": [{}]}"#),
        "row 11: element: x: must not be null",
    );
    assert_invalid(conform_json(strict, "{}", loose), "unknown field y");

    let map = map_of(DataType::Utf8, DataType::Int8);
    let twice = r#"{"c": {"k": 1}} {"c": {"k": 1, "k": 2}}"#;
    assert_invalid(
        conform_json(map.clone(), twice, map),
        "row 12: map key 'k' is given twice",
    );
}

#[test]
fn what_lies_under_a_null_or_outside_a_slice_is_not_checked() {
    let field = Arc::new(Field::new("x", DataType::Int64, true));
    let values: ArrayRef = Arc::new(Int64Array::from(vec![300, 1, 300, 2]));
    let nulls = Some(vec![true, true, false, true].into());
    let offsets = OffsetBuffer::from_lengths([1; 4]);

    let list = ListArray::new(field.clone(), offsets, values.clone(), nulls.clone());
    let list = conform(list.slice(1, 3), list_of(DataType::Int8)).unwrap();
    assert_eq!(
        list.as_list::<i32>()
            .values()
            .as_primitive::<Int8Type>()
            .values(),
        &[1, 2]
    );

    let records = StructArray::new([field].into(), vec![values], nulls);
    let records = conform(
        records.slice(1, 3),
        struct_of(&[("x", DataType::Int8, false)]),
    );
    assert_eq!(records.unwrap().null_count(), 1);
}
