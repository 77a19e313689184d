use std::time::Duration;

use arrow::datatypes::{DataType, Field};
use grebe_base::ErrorKind;
use serde_json::json;

use super::*;

fn spec(properties: &[(&str, &str)]) -> TableSpec {
    let columns = [
        ("Id", DataType::Int64),
        ("city", DataType::Utf8),
        ("ts", DataType::Int64),
        ("score", DataType::Float64),
        ("photo", DataType::Binary),
    ];
    let columns = columns.map(|(name, kind)| Field::new(name, kind, true));
    let mut spec = TableSpec::new(TableName::new("db", "t"), Schema::new(columns.to_vec()));
    let owned = properties
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()));
    spec.properties = owned.collect();
    spec
}

fn define(properties: &[(&str, &str)]) -> (TableDefinition, Vec<String>) {
    TableDefinition::from_spec(&spec(properties)).unwrap()
}

#[track_caller]
fn assert_refused(spec: &TableSpec, problem: &str) {
    let error = TableDefinition::from_spec(spec).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(error.message().starts_with("table db.t: "), "{error}");
    assert!(
        error.message().contains(problem),
        "{error}\nlacks: {problem}"
    );
}

#[test]
fn a_plain_table_is_keyless_copy_on_write_with_safe_paths() {
    let (table, notes) = define(&[]);
    let expected = TableConfig {
        database: "db".to_owned(),
        name: "t".to_owned(),
        hive_style: true,
        url_encode: true,
        ..TableConfig::default()
    };
    assert_eq!(
        (table.config, table.settings, notes),
        (expected, TableSettings::default(), vec![])
    );
}

#[test]
fn hudis_spellings_mean_the_same_in_any_case() {
    let (short, _) = define(&[
        ("TYPE", "MOR"),
        ("primarykey", "id, CITY"),
        ("orderingFields", "TS"),
    ]);
    assert_eq!(short.config.table_type, TableType::MergeOnRead);
    assert_eq!(short.config.key_fields, ["Id", "city"]);
    assert_eq!(short.config.ordering_fields, ["ts"]);
    let (long, notes) = define(&[
        ("hoodie.table.type", "MERGE_ON_READ"),
        ("transactional", "true"),
        ("hoodie.datasource.write.recordkey.field", "ID,city"),
        ("hoodie.datasource.write.precombine.field", "ts"),
        ("preCombineField", "Ts"),
        ("hoodie.table.version", "9"),
        (
            "hoodie.table.keygenerator.class",
            "org.apache.hudi.keygen.NonpartitionedKeyGenerator",
        ),
    ]);
    assert_eq!((long.config, notes), (short.config, vec![]));
}

#[test]
fn a_constraint_or_a_global_index_makes_the_key_table_wide() {
    let with_index = |index| define(&[("primaryKey", "id"), ("hoodie.index.type", index)]).0;
    assert!(with_index("global_bloom").config.table_wide_key);
    assert!(!with_index("BLOOM").config.table_wide_key);

    let constrained = |properties| TableSpec {
        primary_key: vec!["ID".to_owned()],
        ..spec(properties)
    };
    let (table, _) = TableDefinition::from_spec(&constrained(&[("primaryKey", "id")])).unwrap();
    assert!(table.config.table_wide_key);
    assert_refused(
        &constrained(&[("primaryKey", "ts")]),
        "contradicts PRIMARY KEY (Id)",
    );
    assert_refused(
        &constrained(&[("hoodie.index.type", "SIMPLE")]),
        "contradicts PRIMARY KEY",
    );
}

#[test]
fn column_comments_are_kept() {
    let comment = ("comment".to_owned(), "in cents".to_owned());
    let fare = Field::new("Fare", DataType::Int64, true).with_metadata([comment].into());
    let spec = TableSpec::new(TableName::new("db", "t"), Schema::new(vec![fare]));
    let (table, _) = TableDefinition::from_spec(&spec).unwrap();
    assert_eq!(table.column_comments["Fare"], "in cents");
}

#[test]
fn settings_take_effect() {
    let (table, _) = define(&[
        ("hoodie.parquet.max.file.size", "4096"),
        ("grebe.tombstone.retention", "36 hours"),
        ("NO_AUTO_COMPACTION", "TRUE"),
        ("hoodie.datasource.write.hive_style_partitioning", "false"),
        ("hoodie.datasource.write.partitionpath.field", "City"),
    ]);
    let expected = TableSettings {
        target_file_bytes: 4096,
        tombstone_retention: Duration::from_secs(36 * 3600),
        auto_compaction: false,
        ..TableSettings::default()
    };
    assert_eq!(table.settings, expected);
    assert_eq!(table.config.partition_fields, ["city"]);
    assert!(!table.config.hive_style && table.config.url_encode);
}

#[test]
fn a_property_without_effect_is_kept_with_a_note() {
    for name in [
        "hoodie.upsert.shuffle.parallelism",
        "hoodie.clean.fileversions.retained",
        "Owner",
    ] {
        let (table, notes) = define(&[(name, "2")]);
        assert_eq!(table.properties, [(name.to_owned(), "2".to_owned())]);
        assert!(
            notes[0].contains(name) && notes[0].contains("no effect"),
            "{notes:?}"
        );
    }
    let (table, notes) = define(&[
        ("orderingFields", "ts"),
        ("recordMergeMode", "COMMIT_TIME_ORDERING"),
    ]);
    assert!(table.config.ordering_fields.is_empty() && notes[0].contains("no effect"));
}

#[test]
fn what_would_change_results_is_refused() {
    let cases: &[(&[(&str, &str)], &str)] = &[
        (
            &[("hoodie.compaction.payload.class", "my.Payload")],
            "merged by orderingFields alone",
        ),
        (
            &[("hoodie.record.merge.mode", "CUSTOM")],
            "only EVENT_TIME_ORDERING",
        ),
        (
            &[("hoodie.table.keygenerator.type", "TIMESTAMP")],
            "only the NON_PARTITION",
        ),
        (&[("hoodie.write.table.version", "6")], "it can only be '9'"),
        (
            &[("hoodie.table.base.file.format", "ORC")],
            "it can only be 'parquet'",
        ),
        (
            &[("hoodie.sql.bulk.insert.enable", "true")],
            "it can only be 'false'",
        ),
        (
            &[("hoodie.simple.index.update.partition.path", "false")],
            "it can only be 'true'",
        ),
        (
            &[("hoodie.index.type", "BUCKET")],
            "buckets need CLUSTERED BY or a key",
        ),
        (&[("hoodie.made.up", "1")], "might change results"),
        (&[("grebe.tombstones", "1")], "no such setting"),
        (&[("primary_key", "id")], "did you mean 'primaryKey'"),
        (&[("orderingField", "ts")], "did you mean 'orderingFields'"),
    ];
    for (properties, problem) in cases {
        assert_refused(&spec(properties), problem);
    }
}

#[test]
fn mistakes_are_refused() {
    let cases: &[(&[(&str, &str)], &str)] = &[
        (&[("type", "mor"), ("Type", "mor")], "'Type' is given twice"),
        (
            &[("type", "mor"), ("hoodie.table.type", "cow")],
            "contradicts 'type' = 'mor'",
        ),
        (
            &[("type", "cow"), ("transactional", "true")],
            "which means 'mor'",
        ),
        (
            &[("type", "moo")],
            "'type' = 'moo': expected 'cow' or 'mor'",
        ),
        (&[("primaryKey", "nope")], "no column 'nope'"),
        (&[("primaryKey", "id,ID")], "column Id is given twice"),
        (&[("primaryKey", "score")], "the key column score is DOUBLE"),
        (
            &[("orderingFields", "ts,photo")],
            "the ordering column photo is BINARY",
        ),
        (
            &[("hoodie.table.partition.fields", "score")],
            "the partition column score is DOUBLE",
        ),
        (
            &[("recordMergeMode", "EVENT_TIME_ORDERING")],
            "needs orderingFields",
        ),
        (
            &[("hoodie.index.type", "GLOBAL_SIMPLE")],
            "there is no primaryKey",
        ),
        (
            &[("hoodie.parquet.max.file.size", "0")],
            "a number of bytes",
        ),
        (&[("grebe.tombstone.retention", "7")], "such as '7d'"),
        (
            &[("grebe.tombstone.retention", "9999999999999999999d")],
            "at most",
        ),
        (&[("no_auto_compaction", "yes")], "'true' or 'false'"),
    ];
    for (properties, problem) in cases {
        assert_refused(&spec(properties), problem);
    }
}

#[test]
fn the_stored_form_stays_readable() {
    let (table, _) = define(&[("type", "mor")]);
    let stored = json!({
        "name": table.name,
        "config": {
            "database": "db", "name": "t", "table_type": "merge_on_read", "key_fields": [],
            "table_wide_key": false, "partition_fields": [], "ordering_fields": [],
            "hive_style": true, "url_encode": true,
        },
        "schema": table.schema,
        "settings": {"tombstone_retention": {"secs": 604_800, "nanos": 0}},
        "comment": null,
        "properties": [["type", "mor"]],
    });
    assert_eq!(
        serde_json::from_value::<TableDefinition>(stored).unwrap(),
        table
    );
}
