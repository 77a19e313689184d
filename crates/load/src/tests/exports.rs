//! What databases and other programs export.

use super::{new_table, table};

#[test]
fn json_may_be_an_array_or_span_lines() {
    let spellings = [
        r#"[{"id":1,"s":"],\"{"},{"id":2,"s":null}]"#,
        "\u{feff}[\r\n  {\r\n \"id\": 1, \"s\": \"],\\\"{\"},\r\n {\"id\": 2}\r\n]\r\n",
        "{\n \"id\": 1,\n \"s\": \"],\\\"{\"\n}\n{\n \"id\": 2\n}\n",
    ];
    for text in spellings {
        assert_eq!(new_table().rows(text), ["1|],\"{", "2|NULL"], "{text}");
    }
    new_table().refuses(
        "[{\"id\":1},\n{\"id\":2}",
        &["line 2", "ends in the middle"],
    );
    new_table().refuses("[{\"id\":1},\n\n3]", &["line 3", "not a JSON object"]);
    new_table().refuses("[{\"id\":1},\n{\"id\" 2}]", &["line 2", "not JSON"]);
}

#[test]
fn an_array_on_one_line_is_read_in_pieces() {
    let objects = Vec::from_iter((0..50_000).map(|id| format!(r#"{{"id":{id},"s":"é"}}"#)));
    let rows = new_table().rows(format!("[{}]", objects.join(",")));
    assert!(rows.into_iter().eq((0..50_000).map(|id| format!("{id}|é"))));
}

#[test]
fn postgresqls_csv_has_truth_values_and_arrays() {
    let text = "ok,sex,ns,words,guid\nt,f,\"{1,2}\",\"{a,\"\"b c\"\",NULL}\",{x}\nf,f,{},\"{\"\"NULL\"\"}\",{y}\n";
    let loaded = new_table().load(text);
    assert_eq!(
        loaded.columns,
        "ok BOOLEAN, sex STRING, ns ARRAY, words ARRAY, guid STRING"
    );
    assert_eq!(
        loaded.rows,
        ["true|f|[1, 2]|[a, b c, NULL]|{x}", "false|f|[]|[NULL]|{y}"]
    );
    let known = table("ns ARRAY<DOUBLE>, every INTERVAL, took DURATION, at TIME");
    let rows = known.rows(
        "ns,every,took,at\n\"{1.5,NULL}\",1 year 2 mons -3 days +04:00:00,-01:00:00.5,10:30:00\n",
    );
    assert_eq!(
        rows,
        ["[1.5, NULL]|14 mons -3 days 4 hours|-PT3600.5S|10:30:00"]
    );
    known.refuses("took\n1 mon\n", &["line 2", "does not fit DURATION"]);
}

#[test]
fn money_stays_exact() {
    let loaded =
        new_table().load("price,rate,ratio,size\n19.99,1.2500,0.5,1e2\n5,0.0100,0.125,0.5\n");
    assert_eq!(
        loaded.columns,
        "price DECIMAL(18,2), rate DECIMAL(18,4), ratio DOUBLE, size DOUBLE"
    );
    assert_eq!(
        loaded.rows,
        ["19.99|1.2500|0.5|100.0", "5.00|0.0100|0.125|0.5"]
    );
}
