//! `grebe sql`: its inputs, its formats and its failures.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{Server, fails, grebe, succeeds};

const AWKWARD: &str = "SELECT * FROM (VALUES (1, '서울', [1, 2]), (20, 'a,\"b\"', NULL), (3, '', [3]), \
                       (NULL, NULL, NULL), (5, 'two' || chr(10) || 'lines' || chr(27), [5])) AS t (n, text, list)";

#[test]
fn each_format_keeps_awkward_values_apart() {
    let server = Server::start();
    let print = |format, sql| succeeds(server.cli("sql").args(["--format", format, "-c", sql]));
    let table = r#"
┌──────┬─────────────┬────────┐
│    n │ text        │ list   │
├──────┼─────────────┼────────┤
│    1 │ 서울        │ [1, 2] │
│   20 │ a,"b"       │ NULL   │
│    3 │             │ [3]    │
│ NULL │ NULL        │ NULL   │
│    5 │ two         │ [5]    │
│      │ lines\u{1b} │        │
└──────┴─────────────┴────────┘
"#;
    assert_eq!(print("table", AWKWARD), table.trim_start());
    let csv = "n,text,list\n1,서울,\"[1, 2]\"\n20,\"a,\"\"b\"\"\",\n3,\"\",[3]\n,,\n5,\"two\nlines\u{1b}\",[5]\n";
    assert_eq!(print("csv", AWKWARD), csv);
    let json = r#"
{"n":1,"text":"서울","list":[1,2]}
{"n":20,"text":"a,\"b\"","list":null}
{"n":3,"text":"","list":[3]}
{"n":null,"text":null,"list":null}
{"n":5,"text":"two\nlines\u001b","list":[5]}
"#;
    assert_eq!(print("json", AWKWARD), json.trim_start());

    let unusual =
        "SELECT CAST('NaN' AS DOUBLE) AS a, CAST(0.5 AS DOUBLE) AS b, make_map(7, 'x') AS c";
    assert_eq!(
        print("json", unusual),
        "{\"a\":\"NaN\",\"b\":0.5,\"c\":{\"7\":\"x\"}}\n"
    );
    let empty = "SELECT 1 AS n WHERE false";
    assert_eq!(print("table", empty), "┌───┐\n│ n │\n├───┤\n└───┘\n");
    assert_eq!(print("csv", empty), "n\n");
    assert_eq!(print("json", empty), "");
}

#[test]
fn a_script_runs_from_a_file_or_a_pipe_and_stops_at_an_error() {
    let server = Server::start();
    let path = server.folder().join("script.sql");
    fs::write(
        &path,
        "-- it's a script;\nSELECT 'a;b' AS x; /* ; */\nSELECT\n  2 AS y",
    )
    .unwrap();
    let sql = || {
        let mut command = server.cli("sql");
        command.env("GREBE_FORMAT", "csv");
        command
    };
    assert_eq!(succeeds(sql().arg("-f").arg(&path)), "x\na;b\ny\n2\n");
    assert_eq!(
        succeeds(sql().stdin(File::open(&path).unwrap())),
        "x\na;b\ny\n2\n"
    );
    fails(
        sql().args(["-f", "absent.sql"]),
        &["INVALID_ARGUMENT: ", "absent.sql"],
    );

    let script = "CREATE TABLE t (n INT); INSERT INTO t VALUES (1); SELECT * FROM absent; INSERT INTO t VALUES (2)";
    fails(sql().args(["-c", script]), &["NOT_FOUND: ", "absent"]);
    assert_eq!(succeeds(sql().args(["-c", "SELECT * FROM t"])), "n\n1\n");
}

#[test]
fn a_warehouse_opens_without_a_server_and_flags_beat_variables() {
    let server = Server::start();
    let lake = server.folder().join("lake");
    let embedded = || {
        let mut command = grebe();
        command
            .env("GREBE_SERVER", &server.address)
            .args(["sql", "--format", "csv", "--warehouse"])
            .arg(&lake);
        command
    };
    succeeds(embedded().args(["-c", "CREATE TABLE t (n INT); INSERT INTO t VALUES (7)"]));
    assert_eq!(
        succeeds(embedded().args(["-c", "SELECT * FROM t"])),
        "n\n7\n"
    );
    assert!(lake.join("default/t/.hoodie/hoodie.properties").is_file());

    fails(
        server
            .cli("sql")
            .env("GREBE_WAREHOUSE", &lake)
            .args(["-c", "SELECT * FROM t"]),
        &["NOT_FOUND"],
    );
    fails(
        embedded().args(["--server", &server.address]),
        &["not both"],
    );
    fails(
        server.cli("sql").args(["--memory", "1GiB"]),
        &["--memory", "--warehouse"],
    );
}

#[test]
fn a_closed_pipe_ends_the_output_quietly() {
    let server = Server::start();
    for format in ["table", "csv", "json"] {
        let mut command = server.cli("sql");
        command.args([
            "--format",
            format,
            "-c",
            "SELECT * FROM generate_series(1, 10000000)",
        ]);
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.take().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (
                output.status.code(),
                &*String::from_utf8_lossy(&output.stderr)
            ),
            (Some(141), ""),
            "{format}"
        );
    }
}
