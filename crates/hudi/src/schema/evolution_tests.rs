//! Evolving a schema, and reading older files with the result.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use grebe_base::ErrorKind;

use super::*;
use crate::testing::{assert_fails, assert_invalid, list_of, mapping, rows, schema_of, struct_of};
use crate::{Action, Instant, InstantTime, State, TableConfig};

fn at(millis: i64) -> InstantTime {
    InstantTime::from_unix_millis(millis).unwrap()
}

fn path(dotted: &str) -> Vec<String> {
    dotted.split('.').map(str::to_owned).collect()
}

fn add(name: &str, kind: DataType) -> ColumnChange {
    let (path, place) = (path(name), Place::Last);
    ColumnChange::Add { path, kind, place }
}

fn drop(name: &str) -> ColumnChange {
    ColumnChange::Drop { path: path(name) }
}

fn rename(name: &str, to: &str) -> ColumnChange {
    let (path, to) = (path(name), to.to_owned());
    ColumnChange::Rename { path, to }
}

fn widen(name: &str, to: DataType) -> ColumnChange {
    let path = path(name);
    ColumnChange::Widen { path, to }
}

fn evolve(schema: &TableSchema, changes: &[ColumnChange], millis: i64) -> (TableSchema, bool) {
    let evolved = schema.evolve(&TableConfig::default(), changes, at(millis));
    let (schema, notes) = evolved.unwrap();
    (schema, !notes.is_empty())
}

#[track_caller]
fn assert_reads(table: &TableSchema, file: &RecordBatch, written: i64, expected: &str) {
    let wanted: Vec<_> = (META_COLUMNS.len()..table.with_meta().fields().len()).collect();
    let mapping = mapping(file.schema_ref(), at(written), table, &wanted).unwrap();
    let read = mapping.apply(&file.project(mapping.file_columns()).unwrap());
    assert_eq!(read.unwrap(), rows(table.columns(), expected));
}

#[test]
fn a_files_instant_says_what_its_names_mean() {
    let first = schema_of(&[("a", DataType::Utf8), ("b", DataType::Utf8)]);
    let file = rows(first.columns(), r#"{"a": "keep", "b": "gone"}"#);
    let (second, needs_option) = evolve(&first, &[drop("B")], 10);
    assert!(!needs_option);
    let (third, needs_option) = evolve(&second, &[rename("a", "b"), add("a", DataType::Utf8)], 20);
    assert!(needs_option);

    assert_reads(&third, &file, 5, r#"{"b": "keep"}"#);
    assert_reads(&third, &file, 25, r#"{"a": "keep", "b": "gone"}"#);
    assert_eq!(third.as_of(at(9)).columns(), first.columns());
    assert_eq!(third.as_of(at(10)).columns(), second.columns());
    let stored = serde_json::to_string(&third).unwrap();
    assert_eq!(serde_json::from_str::<TableSchema>(&stored).unwrap(), third);
}

#[test]
fn nested_fields_change_and_values_widen() {
    let point = struct_of(&[("x", DataType::Float32, true), ("y", DataType::Int8, true)]);
    let first = schema_of(&[("p", list_of(point)), ("d", DataType::Decimal128(10, 2))]);
    let file = rows(
        first.columns(),
        r#"{"p": [{"x": 1.1, "y": 2}], "d": "-0.05"}"#,
    );
    let changes = [
        widen("p.element.x", DataType::Float64),
        rename("p.element.x", "w"),
        drop("p.element.y"),
        add("p.element.y", DataType::Utf8),
        widen("d", DataType::Decimal128(20, 4)),
    ];
    let (second, _) = evolve(&first, &changes, 10);
    assert_reads(&second, &file, 5, r#"{"p": [{"w": 1.1}], "d": "-0.0500"}"#);
}

#[test]
fn a_name_used_again_needs_ids_until_a_rewrite() {
    let first = schema_of(&[("a", DataType::Utf8), ("b", DataType::Utf8)]);
    let (dropped, _) = evolve(&first, &[drop("b")], 10);
    let again = [add("b", DataType::Int32)];
    let (with_ids, needs_option) = evolve(&dropped, &again, 30);
    assert!(needs_option && !evolve(&dropped.rewritten(at(20)), &again, 30).1);

    let (config, requested) = (TableConfig::default(), at(30));
    let (action, state) = (Action::Commit, State::Completed(at(31)));
    let commit = Instant {
        requested,
        action,
        state,
    };
    let history = with_ids.history_files(&config, &commit).unwrap();
    let mut trail = SchemaTrail::new(Some(&history[0].1)).unwrap();
    let latest = &with_ids.commit_extra(&config)["latest_schema"];
    trail.add_with_ids(requested, latest).unwrap();
    let file = rows(first.columns(), r#"{"a": "keep", "b": "gone"}"#);
    assert_reads(
        &trail.finish().unwrap().unwrap(),
        &file,
        5,
        r#"{"a": "keep"}"#,
    );

    let rewritten = with_ids.rewritten(at(40));
    assert_eq!(rewritten.commit_extra(&config).len(), 1);
    assert_eq!(rewritten.history_files(&config, &commit), Ok(Vec::new()));
}

#[test]
fn changes_that_would_lose_or_misplace_values_are_refused() {
    let columns = [
        ("id", DataType::Int32),
        ("n", DataType::Int64),
        ("d", DataType::Decimal128(10, 2)),
    ];
    let config = TableConfig {
        key_fields: path("id"),
        ..TableConfig::default()
    };
    let evolve = |change| schema_of(&columns).evolve(&config, &[change], at(1));
    for (change, part) in [
        (
            widen("n", DataType::Int32),
            "BIGINT cannot be changed to INT",
        ),
        (widen("n", DataType::Float64), "holds every value"),
        (widen("d", DataType::Decimal128(10, 4)), "holds every value"),
        (widen("id", DataType::Float64), "key columns"),
        (drop("id"), "cannot be dropped"),
        (rename("id", "key"), "cannot be renamed"),
        (rename("n", "D"), "already exists"),
        (rename("n", IS_DELETED), "marks deletes"),
        (add(RECORD_KEY, DataType::Utf8), "keeps this name"),
        (add("n.x", DataType::Utf8), "only a struct"),
        (drop("nothing"), "no column or field nothing"),
    ] {
        assert_invalid(evolve(change), part);
    }
    evolve(widen("id", DataType::Int64)).unwrap();
}

#[test]
fn only_another_writers_file_may_lack_a_column() {
    let own = schema_of(&[("a", DataType::Utf8), ("b", DataType::Utf8)]);
    let file = Schema::new(vec![Field::new("A", DataType::Float64, true)]);
    assert_fails(
        mapping(&file, at(1), &own, &[6]),
        ErrorKind::DataLoss,
        "lacks the column b",
    );

    let mut trail = SchemaTrail::new(None).unwrap();
    let fields = AvroColumns::parse(&own.avro_json("t", true))
        .unwrap()
        .fields;
    trail.add_by_name(None, fields).unwrap();
    let foreign = trail.finish().unwrap().unwrap();
    for (number, text) in [
        ("1e10", "1.0E10"),
        ("100", "100.0"),
        ("-0.00025", "-2.5E-4"),
    ] {
        let file = rows(&file, &format!(r#"{{"A": {number}}}"#));
        assert_reads(&foreign, &file, 1, &format!(r#"{{"a": "{text}"}}"#));
    }
}

#[test]
fn a_schema_that_was_stored_without_a_history_still_opens() {
    let stored = r#"{"columns":[{"id":5,"name":"a","nullable":true,"type":{"decimal":{"precision":3,"scale":1}}}],"next_id":6}"#;
    let schema: TableSchema = serde_json::from_str(stored).unwrap();
    assert_eq!(schema, schema_of(&[("a", DataType::Decimal128(3, 1))]));
    assert_eq!(serde_json::to_string(&schema).unwrap(), stored);
}
