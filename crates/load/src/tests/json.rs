use arrow::datatypes::{DataType, Field};

use super::{fields, new_table, table};

#[test]
fn the_columns_are_those_of_all_lines() {
    let content = r#"{"id":1,"tags":[],"at":"2024-01-31T10:00:00+01:00","zip":"12345","none":null}

{"home":{"city":"K\u00f6ln","floor":2},"tags":["a",null],"id":12345678901234567890}
{"id":3,"home":{"floor":2.5}}"#;
    let loaded = new_table().load(content);
    assert_eq!(
        loaded.columns,
        "id DECIMAL(38,0), tags ARRAY, at TIMESTAMP, zip STRING, none STRING, home STRUCT"
    );
    let rows = [
        "1|[]|2024-01-31T09:00:00Z|12345|NULL|NULL",
        "12345678901234567890|[a, NULL]|NULL|NULL|NULL|{city: Köln, floor: 2.0}",
        "3|NULL|NULL|NULL|NULL|{city: NULL, floor: 2.5}",
    ];
    assert_eq!(loaded.rows, rows);
}

#[test]
fn the_numbers_that_python_writes_beyond_json() {
    let loaded =
        new_table().load("{\"n\": NaN}\n{\"n\": 1.5}\n{\"n\": -Infinity}\n{\"n\": Infinity}");
    assert_eq!(loaded.columns, "n DOUBLE");
    assert_eq!(loaded.rows, ["NaN", "1.5", "-inf", "inf"]);
}

#[test]
fn values_take_the_tables_types_with_every_digit() {
    let trial = table("id INT, exact DECIMAL(30,10), text STRING");
    let content = r#"{"ID":"7","exact":12345678901234567890.0123456789,"text":{"a":[1.10,"\""]}}"#;
    assert_eq!(
        trial.rows(content),
        [r#"7|12345678901234567890.0123456789|{"a":[1.10,"\""]}"#]
    );
}

#[test]
fn nested_columns_load_from_json_and_from_json_in_csv() {
    let mut trial = new_table();
    let (key, value) = (
        Field::new("key", DataType::Utf8, false),
        Field::new("value", DataType::Date32, true),
    );
    let columns = vec![
        Field::new_map("m", "key_value", key, value, false, true),
        Field::new_struct("s", fields("a INT, b STRING"), true),
    ];
    trial.target.columns = Some(columns.into());
    let expected = ["{k: 2024-01-31}|{a: 1, b: NULL}"];
    assert_eq!(
        trial.rows(r#"{"m":{"k":"2024-01-31"},"s":{"A":1}}"#),
        expected
    );
    assert_eq!(
        trial.rows("m,s\n\"{\"\"k\"\":\"\"2024-01-31\"\"}\",\"{\"\"a\"\":1}\"\n"),
        expected
    );
    trial.refuses(
        r#"{"s":{"c":1}}"#,
        &["line 1, column s.c", "no such column"],
    );
    trial.refuses(r#"{"s":[1]}"#, &["column s", "not a JSON object"]);
}

#[test]
fn what_is_no_row_is_refused_by_its_line() {
    let jsonl = new_table().with("--format jsonl");
    for (content, words) in [
        ("{\"a\":1}\n{\"a\":2,}\n", &["line 2", "character 8"][..]),
        ("{\"a\":1}\n{\"a\":", &["line 2", "not JSON"]),
        ("{\"a\":1} {\"a\":2}", &["line 1"]),
        ("{}\n[{\"a\":1}]", &["line 2", "jq -c '.[]'"]),
        ("{\"a\":\n1}", &["line 1", "not JSON"]),
        ("{\"a\":1,\"A\":2}", &["line 1, column a", "second time"]),
        (
            "{\"a\":1}\n{\"a\":[1]}",
            &["line 2, column a", "--column-type a=STRING"],
        ),
        (
            "{\"a\":1}\n{\"a\":2}\n{\"a\":\"x\"}",
            &["line 3, column a", "--column-type"],
        ),
        (
            &format!("{{\"a\":{}", "[".repeat(10_000)),
            &["nested more than"],
        ),
    ] {
        jsonl.refuses(content, words);
    }
    jsonl
        .with("--delimiter ;")
        .refuses("{}", &["--delimiter does not apply"]);
}

#[test]
fn a_partial_upsert_cannot_null_what_a_line_leaves_out() {
    let mut trial = table("id INT, a INT, b INT");
    trial.target.partial = true;
    assert_eq!(
        trial.rows("{\"id\":1,\"a\":2}\n{\"a\":null,\"id\":2}"),
        ["1|2", "2|NULL"]
    );
    for second in [
        "{\"id\":2}",
        "{\"id\":2,\"b\":1}",
        "{\"id\":2,\"a\":1,\"b\":1}",
    ] {
        trial.refuses(
            format!("{{\"id\":1,\"a\":2}}\n{second}"),
            &["line 2", "--partial"],
        );
    }
}
