use super::{Trial, new_table, table};

fn events(mut trial: Trial) -> Trial {
    trial.target.key = vec!["id".to_owned()];
    trial.with("--format debezium")
}

fn event(op: &str, before: &str, after: &str) -> String {
    format!(r#"{{"before":{before},"after":{after},"source":{{"table":"t","lsn":9}},"op":"{op}"}}"#)
        + "\n"
}

#[test]
fn events_become_upserts_and_deletes_in_order() {
    let content = [
        event("r", "null", r#"{"id":1,"v":"a"}"#),
        event("u", r#"{"id":1,"v":"a"}"#, r#"{"id":1,"v":"b"}"#),
        format!(
            r#"{{"schema":null,"payload":{}}}"#,
            event("d", r#"{"id":1,"v":null}"#, "null").trim()
        ),
        "\nnull\n{\"schema\":null,\"payload\":null}\n".to_owned(),
        event("u", r#"{"id":2,"v":"c"}"#, r#"{"id":3,"v":"c"}"#),
    ];
    let loaded = events(new_table()).load(content.concat());
    assert_eq!(
        loaded.columns,
        "id BIGINT, v STRING, _hoodie_is_deleted BOOLEAN"
    );
    assert_eq!(
        loaded.rows,
        [
            "1|a|false",
            "1|b|false",
            "1|NULL|true",
            "2|c|true",
            "3|c|false"
        ]
    );
    new_table().refuses(content.concat(), &["line 1", "--format debezium"]);
}

#[test]
fn a_schema_gives_the_types_and_their_encodings() {
    let money = r#""bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2","connect.decimal.precision":"10"}"#;
    for (schema, value, kind, expected) in [
        (r#""int16""#, "null", "SMALLINT", "NULL"),
        (r#""string""#, r#""2024-01-31""#, "STRING", "2024-01-31"),
        (r#""bytes""#, r#""AP8=""#, "BINARY", "00ff"),
        (
            r#""int32","name":"io.debezium.time.Date""#,
            "-1",
            "DATE",
            "1969-12-31",
        ),
        (
            r#""int64","name":"io.debezium.time.Timestamp""#,
            "1500",
            "TIMESTAMP_NTZ",
            "1970-01-01T00:00:01.500",
        ),
        (
            r#""int64","name":"io.debezium.time.MicroTimestamp""#,
            "-1",
            "TIMESTAMP_NTZ",
            "1969-12-31T23:59:59.999999",
        ),
        (
            r#""int64","name":"io.debezium.time.NanoTimestamp""#,
            "2000",
            "TIMESTAMP_NTZ",
            "1970-01-01T00:00:00.000002",
        ),
        (
            r#""string","name":"io.debezium.time.ZonedTimestamp""#,
            r#""2024-01-31T10:00:00+01:00""#,
            "TIMESTAMP",
            "2024-01-31T09:00:00Z",
        ),
        (
            r#""int64","name":"io.debezium.time.MicroTime""#,
            "37800000005",
            "STRING",
            "10:30:00.000005",
        ),
        (money, r#""MDk=""#, "DECIMAL(10,2)", "123.45"),
        (money, r#""+w==""#, "DECIMAL(10,2)", "-0.05"),
        (money, "1.5", "DECIMAL(10,2)", "1.50"),
        (
            r#""struct","name":"io.debezium.data.VariableScaleDecimal""#,
            r#"{"scale":3,"value":"MDk="}"#,
            "DECIMAL(38,3)",
            "12.345",
        ),
        (
            r#""array","items":{"type":"int32","name":"io.debezium.time.Date"}"#,
            "[1]",
            "ARRAY",
            "[1970-01-02]",
        ),
    ] {
        let row = format!(
            r#"{{"type":"struct","field":"after","fields":[{{"type":"int32","field":"id"}},{{"type":{schema},"field":"v"}}]}}"#
        );
        let payload = event("c", "null", &format!(r#"{{"id":1,"v":{value}}}"#));
        let content = format!(
            r#"{{"schema":{{"fields":[{row}]}},"payload":{}}}"#,
            payload.trim()
        );
        let loaded = events(new_table()).load(&content);
        assert_eq!(
            loaded.columns,
            format!("id INT, v {kind}, _hoodie_is_deleted BOOLEAN")
        );
        assert_eq!(loaded.rows, [format!("1|{expected}|false")]);
        if kind != "ARRAY" {
            assert_eq!(
                events(table(&format!("id INT, v {kind}"))).load(&content),
                loaded
            );
        }
    }
}

#[test]
fn without_a_schema_the_tables_types_say_what_a_number_is() {
    let trial = events(table("id INT, day DATE, at TIMESTAMP, price DECIMAL(10,2)"));
    let create = |at: &str, price: &str| {
        event(
            "c",
            "null",
            &format!(r#"{{"id":1,"day":19753,"at":{at},"price":{price}}}"#),
        )
    };
    let expected = "1|2024-01-31|2024-01-31T10:30:00Z|123.45|false";
    for (at, price) in [
        ("1706697000000", r#""MDk=""#),
        ("1706697000000000", r#""123.45""#),
        (r#""2024-01-31T10:30:00Z""#, "123.45"),
    ] {
        assert_eq!(trial.rows(create(at, price)), [expected]);
    }
    trial.refuses(
        create("86400000", "1"),
        &["line 1, column at", "--epoch-unit"],
    );
    let settled = trial.rows(create("86400000", "1") + &create("1706697000000", "1"));
    assert_eq!(settled[0], "1|2024-01-31|1970-01-02T00:00:00Z|1.00|false");
    trial.refuses(create("0", r#""1234""#), &["column price", "--decimals"]);
    assert!(trial.with("--decimals text").rows(create("0", r#""1234""#))[0].contains("|1234.00|"));
}

#[test]
fn a_row_that_changes_its_partition_leaves_the_old_one() {
    let mut trial = events(table("id INT, city STRING"));
    trial.target.partition = vec!["city".to_owned()];
    let update = event("u", r#"{"id":1,"city":"a"}"#, r#"{"id":1,"city":"b"}"#);
    assert_eq!(trial.rows(&update), ["1|a|true", "1|b|false"]);
    trial.target.is_key_table_wide = true;
    assert_eq!(trial.rows(&update), ["1|b|false"]);
}

#[test]
fn a_delete_that_could_miss_its_row_is_refused() {
    let delete = event("d", r#"{"id":1,"ts":0}"#, "null");
    let mut trial = events(table("id INT, ts BIGINT, __source_lsn BIGINT"));
    trial.target.ordering = vec!["ts".to_owned()];
    trial.refuses(&delete, &["line 1", "column ts", "REPLICA IDENTITY FULL"]);
    trial.target.ordering = vec!["__source_lsn".to_owned()];
    assert_eq!(trial.rows(&delete), ["1|0|9|true"]);
}

#[test]
fn an_event_that_cannot_be_applied_is_refused() {
    let first = event("c", "null", r#"{"id":1}"#);
    for (second, cause) in [
        (event("t", "null", "null"), "truncate"),
        (event("d", "null", "null"), "no `before`"),
        (
            event(
                "u",
                "null",
                r#"{"id":1,"v":"__debezium_unavailable_value"}"#,
            ),
            "left its value out",
        ),
        (first.replace("\"t\"", "\"other\""), "one table's events"),
        (r#"{"id":1}"#.to_owned(), "no change event"),
    ] {
        events(new_table()).refuses(first.clone() + &second, &["line 2", cause]);
    }
}
