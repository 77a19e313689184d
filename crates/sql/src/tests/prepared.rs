use arrow::datatypes::DataType;
use grebe_base::{Env, ErrorKind, ManualClock};

use super::Fixture;

#[tokio::test]
async fn each_run_sees_the_data_and_the_time_of_that_run() {
    let clock = ManualClock::at(1_800_000_000_000);
    let db = Fixture::with_env(Env::simulated(1, clock.clone())).await;
    db.run("CREATE TABLE t (at TIMESTAMP)").await;
    let insert = db
        .session
        .prepare("INSERT INTO t VALUES (now())")
        .await
        .unwrap();
    let query = "SELECT count(*), max(to_unixtime(at)), to_unixtime(now()) FROM t";
    let query = db.session.prepare(query).await.unwrap();
    assert_eq!(db.execute(&query).await.unwrap(), "0  1800000000");
    for expected in ["1 1800000005 1800000005", "2 1800000010 1800000010"] {
        clock.advance(5_000);
        db.execute(&insert).await.unwrap();
        assert_eq!(db.execute(&query).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_replaced_table_is_read_only_if_the_result_keeps_its_columns() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE t AS SELECT 1 AS a").await;
    let all = db.session.prepare("SELECT * FROM t").await.unwrap();
    let named = db.session.prepare("SELECT a FROM t").await.unwrap();
    db.run("DROP TABLE t").await;
    assert_eq!(
        db.execute(&all).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    db.run("CREATE TABLE t AS SELECT 'x' AS b, 2 AS a").await;
    assert_eq!(
        db.execute(&all).await.unwrap_err().kind(),
        ErrorKind::Aborted
    );
    assert_eq!(db.execute(&named).await.unwrap(), "2");
}

#[tokio::test]
async fn a_result_holds_its_lock_until_it_is_dropped() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE t AS SELECT 1 AS a").await;
    db.run("SET lock_timeout = '10ms'").await;
    let query = db.session.prepare("SELECT * FROM t").await.unwrap();
    let unread = db.session.execute(&query).await.unwrap();
    assert_eq!(
        db.attempt("DROP TABLE t").await.unwrap_err().kind(),
        ErrorKind::Aborted
    );
    drop(unread);
    db.run("DROP TABLE t").await;
}

#[tokio::test]
async fn results_keep_the_spelling_of_columns_and_aliases() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE a (Id INT, Fare INT)").await;
    db.run("CREATE TABLE b (ID INT)").await;
    for (sql, expected) in [
        ("SELECT * FROM a JOIN b ON a.id = b.id", "Id Fare ID"),
        ("SELECT `FARE`, id AS iD FROM a ORDER BY ID", "Fare iD"),
        (
            "SELECT DISTINCT id FROM a WHERE fare IN (SELECT fare AS ID FROM a)",
            "Id",
        ),
        (
            "WITH w (One) AS (SELECT 1) SELECT * FROM w, (SELECT id AS Two FROM b)",
            "One Two",
        ),
        ("SELECT id FROM b UNION SELECT fare FROM a", "ID"),
    ] {
        let schema = db.session.prepare(sql).await.unwrap().schema();
        let names: Vec<_> = schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect();
        assert_eq!(names.join(" "), expected, "{sql}");
    }
}

#[tokio::test]
async fn results_have_no_views_or_dictionaries() {
    let db = Fixture::new().await;
    let sql = "SELECT arrow_cast('a', 'Utf8View') AS v, arrow_cast('b', 'Dictionary(Int32, Utf8)') AS d, \
               array(arrow_cast('c', 'Utf8View')) AS l";
    let query = db.session.prepare(sql).await.unwrap();
    let types: Vec<_> = query
        .schema()
        .fields()
        .iter()
        .map(|field| field.data_type().clone())
        .collect();
    assert_eq!(
        types,
        [
            DataType::Utf8,
            DataType::Utf8,
            DataType::new_list(DataType::Utf8, true)
        ]
    );
    assert_eq!(db.execute(&query).await.unwrap(), "a b [c]");
}
