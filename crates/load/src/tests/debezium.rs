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
    let in_schema = |name| first.replace("\"table\"", &format!("\"schema\":\"{name}\",\"table\""));
    events(new_table()).refuses(in_schema("a") + &in_schema("b"), &["b.t", "a.t"]);
    for (second, cause) in [
        (event("t", "null", "null"), "truncate"),
        (event("d", "null", "null"), "no `before`"),
        (
            event(
                "u",
                "null",
                r#"{"id":2,"v":"__debezium_unavailable_value"}"#,
            ),
            "left its value out",
        ),
        (first.replace("\"t\"", "\"other\""), "one table's events"),
        (r#"{"id":1}"#.to_owned(), "no change event"),
    ] {
        events(new_table()).refuses(first.clone() + &second, &["line 2", cause]);
    }
}

const LEFT_OUT: &str = r#""__debezium_unavailable_value""#;

fn at_lsn(lsn: &str, op: &str, row: &str) -> String {
    let (before, after) = if op == "d" {
        (row, "null")
    } else {
        ("null", row)
    };
    event(op, before, after).replace("\"lsn\":9", &format!("\"lsn\":{lsn}"))
}

fn holding(stored: &str, trial: Trial) -> Trial {
    let stored = stored.to_owned();
    Trial { stored, ..trial }
}

fn by_lsn(mut trial: Trial) -> Trial {
    trial.target.ordering = vec!["__source_lsn".to_owned()];
    trial
}

#[test]
fn a_value_that_an_update_leaves_out_stays_in_each_of_its_spellings() {
    let marker = LEFT_OUT.trim_matches('"');
    let bytes: Vec<_> = marker.bytes().collect();
    let hex: String = bytes.iter().map(|it| format!("{it:02x}")).collect();
    let floats: Vec<_> = bytes.iter().map(|it| f64::from(*it)).collect();
    let hstore = format!("{{{LEFT_OUT}:{LEFT_OUT}}}");
    let base64 = r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#;
    for (value, placeholder, expected) in [
        (r#""long""#, LEFT_OUT.to_owned(), "long"),
        (r#""long""#, base64.to_owned(), "long"),
        (r#""long""#, format!("{hex:?}"), "long"),
        (r#""long""#, format!("{hstore:?}"), "long"),
        ("[4,5]", format!("{bytes:?}"), "[4, 5]"),
        ("[4.5]", format!("{floats:?}"), "[4.5]"),
        (r#"["a"]"#, format!("[{LEFT_OUT}]"), "[a]"),
        (
            r#"["a"]"#,
            r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#.to_owned(),
            "[a]",
        ),
        (r#"{"a":"b"}"#, hstore.clone(), "{a: b}"),
    ] {
        let row = |n, v: &str| format!(r#"{{"id":1,"n":{n},"v":{v}}}"#);
        let content =
            event("c", "null", &row(1, value)) + &event("u", "null", &row(2, &placeholder));
        let rows = events(new_table()).rows(content);
        assert_eq!(rows[1], format!("1|2|{expected}|false"), "{placeholder}");
    }
}

#[test]
fn a_value_that_is_left_out_comes_from_the_newest_row_of_its_key() {
    let trial = by_lsn(events(table("id INT, v STRING, __source_lsn BIGINT")));
    let trial = holding(r#"{"id":1,"v":"stored","__source_lsn":5}"#, trial);
    let row = |id: u32, v: &str| format!(r#"{{"id":{id},"v":{v}}}"#);
    let (old, kept) = (at_lsn("1", "c", &row(1, "\"old\"")), row(1, LEFT_OUT));
    let replayed = old + &at_lsn("2", "u", &kept) + &at_lsn("6", "u", &kept);
    assert_eq!(trial.rows(replayed), ["1|old|1|false", "1|stored|6|false"]);

    let delete = at_lsn("7", "d", &row(1, "null")) + "null\n";
    let rekeyed = delete.clone() + &at_lsn("7", "c", &row(2, LEFT_OUT));
    assert_eq!(trial.rows(rekeyed), ["1|NULL|7|true", "2|stored|7|false"]);
    let unrelated = delete + &at_lsn("8", "c", &row(2, LEFT_OUT));
    trial.refuses(unrelated, &["line 3, column v", "left its value out"]);
    let in_one_event = event("u", &row(1, "null"), &row(2, LEFT_OUT));
    assert_eq!(trial.rows(in_one_event)[1], "2|stored|9|false");

    let gone = at_lsn("6", "u", &row(3, LEFT_OUT)) + &at_lsn("7", "d", &row(3, "null"));
    assert_eq!(trial.rows(gone), ["3|NULL|7|true"]);
    let from_before = event("u", &row(3, "\"full\""), &row(3, LEFT_OUT));
    assert_eq!(trial.rows(from_before), ["3|full|9|false"]);

    let swapped = at_lsn("8", "u", &kept) + &at_lsn("7", "u", &row(1, "\"new\""));
    let error = trial.batches(&[swapped.as_bytes()]).unwrap_err();
    assert!(error.message().contains("in their order"), "{error}");
}

#[test]
fn values_that_are_filled_in_do_not_swell_a_batch() {
    let long = format!(r#"{{"id":1,"v":"{}"}}"#, "x".repeat(1 << 20));
    let update = event("u", "null", &format!(r#"{{"id":1,"v":{LEFT_OUT}}}"#));
    let trial = holding(&long, events(table("id INT, v STRING")));
    let (_, batches, _) = trial.batches(&[update.repeat(6).as_bytes()]).unwrap();
    let sizes: Vec<_> = batches.iter().map(|it| it.num_rows()).collect();
    assert_eq!(sizes, [2, 2, 2]);
}

#[test]
fn a_delete_with_the_columns_defaults_is_not_lost_in_silence() {
    let mut trial = events(table("id INT, state STRING, version INT"));
    trial.target.ordering = vec!["version".to_owned()];
    let (paid, defaults) = (
        r#"{"id":1,"state":"paid","version":5}"#,
        r#"{"id":1,"state":"new","version":1}"#,
    );
    let (create, delete) = (event("c", "null", paid), event("d", defaults, "null"));
    let words = [
        "column version",
        "would miss its row",
        "REPLICA IDENTITY FULL",
    ];
    trial.refuses(create.clone() + &delete, &words);
    let stored = holding(paid, trial.clone());
    stored.refuses(&delete, &words);
    assert_eq!(stored.rows(event("d", paid, "null")), ["1|paid|5|true"]);
    // The events of a row that was deleted, before its key was used again.
    assert_eq!(stored.rows(event("c", "null", defaults) + &delete).len(), 2);
    let of_mysql = delete.replace("\"lsn\":9", "\"connector\":\"mysql\"");
    assert_eq!(stored.rows(of_mysql), ["1|new|1|true"]);

    (trial.target.ordering, trial.target.partition) = (Vec::new(), vec!["state".to_owned()]);
    trial.refuses(create + &delete, &["column state", "would miss its row"]);
}

#[test]
fn a_snapshot_is_ordered_before_the_changes_that_follow_it() {
    let mut trial = by_lsn(events(table("id INT, __source_lsn BIGINT")));
    let row = r#"{"id":1}"#;
    let overlapping = at_lsn("100", "r", row) + &at_lsn("90", "u", row);
    assert_eq!(trial.rows(&overlapping), ["1|100|false", "1|100|false"]);

    let stored = holding(r#"{"id":1,"__source_lsn":50}"#, trial.clone());
    let incremental = |row, sequence| at_lsn(&format!("null,\"sequence\":{sequence}"), "r", row);
    for (row, sequence, expected) in [
        (row, "null", "1|50|false"),
        (row, r#""[\"55\",\"60\"]""#, "1|50|false"),
        (row, r#""[null,\"40\"]""#, "1|0|false"),
        (r#"{"id":2}"#, "null", "2|0|false"),
    ] {
        assert_eq!(stored.rows(incremental(row, sequence)), [expected]);
    }
    trial.target.is_unwritten = true;
    assert_eq!(trial.rows(&overlapping), ["1|0|false", "1|90|false"]);
}

#[test]
fn an_infinite_time_becomes_the_last_or_the_first() {
    let (last, first) = ("9999-12-31T23:59:59.999999", "0001-01-01T00:00:00");
    for (kind, name, value, expected) in [
        (
            "TIMESTAMP_NTZ",
            "MicroTimestamp",
            "9223372036825200000",
            last,
        ),
        (
            "TIMESTAMP_NTZ",
            "MicroTimestamp",
            "-9223372036832400000",
            first,
        ),
        ("TIMESTAMP_NTZ", "Timestamp", "9223372036825200", last),
        (
            "TIMESTAMP_NTZ",
            "NanoTimestamp",
            "9223372036854775807",
            last,
        ),
        (
            "TIMESTAMP",
            "ZonedTimestamp",
            "\"infinity\"",
            &format!("{last}Z"),
        ),
        (
            "TIMESTAMP",
            "ZonedTimestamp",
            "\"-infinity\"",
            &format!("{first}Z"),
        ),
        ("DATE", "Date", "-2147472692", "9999-12-31"),
        ("DATE", "Date", "-2147472691", "0001-01-01"),
    ] {
        let bare = event("c", "null", &format!(r#"{{"id":1,"v":{value}}}"#));
        let fields = format!(r#"[{{"field":"v","name":"io.debezium.time.{name}"}}]"#);
        let schema = format!(r#"{{"fields":[{{"field":"after","fields":{fields}}}]}}"#);
        let wrapped = format!(r#"{{"schema":{schema},"payload":{}}}"#, bare.trim());
        let known = table(&format!("id INT, v {kind}"));
        for (trial, content) in [(events(known), bare), (events(new_table()), wrapped)] {
            assert_eq!(trial.rows(&content), [format!("1|{expected}|false")]);
            assert!(trial.notes(&content).contains("column v: infinity became"));
        }
    }
    let exported = new_table().rows("day\n2024-01-31\ninfinity\ninfinity\n");
    assert_eq!(exported, ["2024-01-31", "9999-12-31", "9999-12-31"]);
}
