use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    BooleanArray, Date32Array, Decimal128Array, Float64Array, Int8Array, Int64Array,
    TimestampMicrosecondArray,
};
use proptest::prelude::*;

use super::*;
use crate::testing::{assert_invalid, schema_of};

const NAMES: [&str; 3] = ["a", "b", "c"];

fn strings(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn decimals(values: &[i128], scale: i8) -> ArrayRef {
    let array = Decimal128Array::from(values.to_vec());
    Arc::new(array.with_precision_and_scale(20, scale).unwrap())
}

fn names(count: usize) -> Vec<String> {
    NAMES[..count].iter().map(ToString::to_string).collect()
}

fn generator(columns: &[ArrayRef], config: &TableConfig) -> Result<KeyGenerator> {
    let types = columns.iter().map(|it| it.data_type().clone());
    KeyGenerator::new(
        config,
        &schema_of(&NAMES.into_iter().zip(types).collect::<Vec<_>>()),
    )
}

/// The keys of rows whose every column is in the key. The first row is the table's eleventh.
fn keys(columns: &[ArrayRef]) -> Result<Vec<String>> {
    let config = TableConfig {
        key_fields: names(columns.len()),
        ..TableConfig::default()
    };
    let keys = generator(columns, &config)?.record_keys(columns, 10)?;
    Ok(keys.iter().map(|key| key.unwrap().to_owned()).collect())
}

fn partitioned(columns: &[ArrayRef], hive_style: bool, url_encode: bool) -> Result<KeyGenerator> {
    let partition_fields = names(columns.len());
    generator(
        columns,
        &TableConfig {
            partition_fields,
            hive_style,
            url_encode,
            ..TableConfig::default()
        },
    )
}

fn paths(columns: &[ArrayRef], hive_style: bool, url_encode: bool) -> Result<Vec<String>> {
    let generator = partitioned(columns, hive_style, url_encode)?;
    let (paths, indices) = generator.partition_paths(columns, 10)?;
    Ok(indices
        .iter()
        .map(|&it| paths[it as usize].clone())
        .collect())
}

#[test]
fn values_are_printed_as_java_prints_them() {
    let cases: [(ArrayRef, &[&str]); 7] = [
        (
            Arc::new(Int64Array::from(vec![i64::MIN, 0])),
            &["-9223372036854775808", "0"],
        ),
        (
            Arc::new(BooleanArray::from(vec![true, false])),
            &["true", "false"],
        ),
        (
            Arc::new(Date32Array::from(vec![-719_162, 20_812])),
            &["0001-01-01", "2026-12-25"],
        ),
        (Arc::new(TimestampMicrosecondArray::from(vec![-1])), &["-1"]),
        (
            decimals(&[34_567, -5, 0, 100], 2),
            &["345.67", "-0.05", "0.00", "1.00"],
        ),
        (
            decimals(&[1, -12, 100, 0], 8),
            &["1E-8", "-1.2E-7", "0.00000100", "0E-8"],
        ),
        (decimals(&[-10], 0), &["-10"]),
    ];
    for (column, expected) in cases {
        assert_eq!(keys(&[column]).unwrap(), expected);
    }
}

#[test]
fn a_composite_key_names_its_fields() {
    let columns = [strings(&["1", "1", ""]), strings(&["x,y", "2,b:3", "z"])];
    assert_eq!(
        keys(&columns).unwrap(),
        ["a:1,b:x,y", "a:1,b:2,b:3", "a:__empty__,b:z"]
    );
}

#[test]
fn one_key_field_is_named_only_under_several_partition_fields() {
    let columns = [strings(&["k"]), strings(&["p"])];
    for (partitions, expected) in [(0, "k"), (1, "k"), (2, "a:k")] {
        let config = TableConfig {
            key_fields: names(1),
            partition_fields: names(partitions),
            ..TableConfig::default()
        };
        let generator = generator(&columns, &config).unwrap();
        assert_eq!(
            generator.record_keys(&columns, 0).unwrap().value(0),
            expected
        );
        assert_eq!(
            generator.record_keys_of(&columns[..1]).unwrap().value(0),
            expected
        );
    }
}

#[test]
fn missing_and_ambiguous_keys_are_refused() {
    let null: ArrayRef = Arc::new(Int8Array::from(vec![Some(1), None]));
    let far_day: ArrayRef = Arc::new(Date32Array::from(vec![i32::MAX]));
    let float: ArrayRef = Arc::new(Float64Array::from(vec![1.0]));
    for (columns, problem) in [
        (
            vec![null.clone()],
            "column a, row 12: a key must not be null",
        ),
        (vec![null], "column a, row 12: a key must not be null"),
        (
            vec![strings(&[""])],
            "column a, row 11: a key must not be empty",
        ),
        (vec![strings(&[""]), strings(&[""])], "must not be empty"),
        (
            vec![strings(&["1,b:2"]), strings(&["3"])],
            "row 11: '1,b:2' cannot be part of a key",
        ),
        (vec![strings(&["1"]), strings(&["__empty__"])], "column b"),
        (vec![far_day], "years 1 to 9999"),
        (vec![float], "the key column a is DOUBLE"),
    ] {
        assert_invalid(keys(&columns), problem);
    }
}

#[test]
fn partition_values_are_escaped_as_in_hive() {
    let values = [
        "x", "x/", "x/y", "x=", "x%", "x y+}", "..", "서울", "\n\\", "x",
    ];
    let expected = [
        "x", "x%2F", "x%2Fy", "x%3D", "x%25", "x y+}", "..", "서울", "%0A%5C", "x",
    ];
    let expected = expected.map(|folder| format!("a={folder}"));
    assert_eq!(paths(&[strings(&values)], true, true).unwrap(), expected);
}

#[test]
fn null_and_empty_share_the_default_partition() {
    let columns: [ArrayRef; 1] = [Arc::new(StringArray::from(vec![Some(""), Some("x"), None]))];
    let generator = partitioned(&columns, false, true).unwrap();
    let (paths, indices) = generator.partition_paths(&columns, 0).unwrap();
    assert_eq!(
        (paths, indices),
        (vec![DEFAULT_PARTITION.into(), "x".into()], vec![0, 1, 0])
    );
    assert!(generator.partition_values(&[DEFAULT_PARTITION]).unwrap()[0].is_null(0));
}

#[test]
fn without_encoding_one_column_makes_nested_folders() {
    let value = "americas/brazil/sao_paulo";
    assert_eq!(paths(&[strings(&[value])], false, false).unwrap(), [value]);
    assert_invalid(
        paths(&[strings(&[value]), strings(&["x"])], false, false),
        "ambiguous",
    );
}

#[test]
fn a_partition_stays_in_its_table_and_apart_from_hudis_files() {
    let (long, deep) = ("é".repeat(128), "a/".repeat(400) + "a");
    for value in [
        "..",
        ".",
        "../x",
        "/x",
        "x/",
        "x//y",
        "x/./y",
        ".hoodie",
        "x/.hoodie_partition_metadata",
        "x\0",
        "x%2Fy",
        "x=y",
        "a=x/y",
        "x:y",
        &long,
        &deep,
    ] {
        assert_invalid(
            paths(&[strings(&[value])], false, false),
            "column a, row 11",
        );
    }
    for value in ["..", ".", ".hoodie", &"%".repeat(86)] {
        assert_invalid(
            paths(&[strings(&[value])], false, true),
            "cannot name a partition",
        );
    }
}

#[test]
fn typed_partition_values_come_back_from_their_paths() {
    let columns: [ArrayRef; 3] = [
        Arc::new(BooleanArray::from(vec![Some(true), None, Some(false)])),
        Arc::new(Date32Array::from(vec![
            Some(-719_162),
            Some(2_932_896),
            None,
        ])),
        decimals(&[-1, 0, 123_456_789_012], 6),
    ];
    let paths = paths(&columns, true, true).unwrap();
    assert_eq!(paths[0], "a=true/b=0001-01-01/c=-0.000001");
    let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
    let generator = partitioned(&columns, true, true).unwrap();
    assert_eq!(generator.partition_values(&paths).unwrap(), columns);
}

proptest! {
    #[test]
    fn different_values_never_share_a_key(
        rows in prop::collection::vec(prop::array::uniform3("(1|,|,b:|,c:|__empty__){0,2}"), 60),
    ) {
        let mut row_by_key = HashMap::new();
        for row in &rows {
            if let Ok(keys) = keys(&row.each_ref().map(|value| strings(&[value]))) {
                prop_assert_eq!(*row_by_key.entry(keys).or_insert(row), row);
            }
        }
    }

    #[test]
    fn an_accepted_partition_value_comes_back_from_its_path(
        values in prop::collection::vec("[a./%=2Fé\n]{1,5}", 1..3),
        hive_style: bool,
        url_encode: bool,
    ) {
        let columns: Vec<_> = values.iter().map(|value| strings(&[value])).collect();
        if let Ok(paths) = paths(&columns, hive_style, url_encode) {
            prop_assert!(paths[0].split('/').all(|folder| !matches!(folder, "" | "." | "..")));
            let generator = partitioned(&columns, hive_style, url_encode).unwrap();
            prop_assert_eq!(generator.partition_values(&[&paths[0]]).unwrap(), columns);
        } else {
            prop_assert!(!(hive_style && url_encode));
        }
    }
}
