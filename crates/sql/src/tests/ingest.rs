use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::{StreamExt, stream};
use grebe_base::{Error, ErrorKind, Result};

use super::Fixture;
use crate::{IfExists, IfMissing, IngestTarget, Output};

/// Sends one column, and then `ending` if there is one.
async fn send(
    db: &Fixture,
    if_exists: IfExists,
    column: &str,
    values: &[Option<i64>],
    ending: Option<Error>,
) -> Result<u64> {
    let values: ArrayRef = Arc::new(Int64Array::from(values.to_vec()));
    let batch = RecordBatch::try_from_iter_with_nullable([(column, values, true)]).unwrap();
    let target = IngestTarget {
        database: None,
        table: "t".to_owned(),
        if_missing: IfMissing::Create,
        if_exists,
        options: vec![("primaryKey".to_owned(), column.to_owned())],
    };
    let schema = batch.schema();
    let batches = stream::iter([Ok(batch)].into_iter().chain(ending.map(Err)));
    db.session.ingest(target, schema, batches.boxed()).await
}

fn cut() -> Option<Error> {
    Some(Error::unavailable("the stream was cut"))
}

#[tokio::test]
async fn a_failed_ingest_leaves_no_table_that_it_created() {
    let db = Fixture::new().await;
    assert_eq!(
        send(&db, IfExists::Fail, "id", &[Some(1)], cut())
            .await
            .err(),
        cut()
    );
    assert_eq!(db.run("SHOW TABLES").await, "");
    assert_eq!(
        send(&db, IfExists::Fail, "id", &[Some(1), Some(1)], None).await,
        Ok(2)
    );
    let again = send(&db, IfExists::Fail, "id", &[Some(2)], None).await;
    assert_eq!(again.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(
        send(&db, IfExists::Append, "id", &[Some(3)], cut())
            .await
            .err(),
        cut()
    );
    assert_eq!(db.run("SELECT id FROM t").await, "1");
}

#[tokio::test]
async fn a_table_is_replaced_only_by_a_whole_and_valid_stream() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE t AS SELECT 'old' AS v").await;
    assert_eq!(
        send(&db, IfExists::Replace, "id", &[Some(1)], cut())
            .await
            .err(),
        cut()
    );
    let null_key = send(&db, IfExists::Replace, "id", &[Some(1), None], None).await;
    assert_eq!(null_key.unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(db.run("SELECT * FROM t").await, "old");
    assert_eq!(
        send(&db, IfExists::Replace, "id", &[Some(7), Some(8)], None).await,
        Ok(2)
    );
    assert_eq!(db.run("SELECT * FROM t ORDER BY id").await, "7; 8");
}

#[tokio::test]
async fn options_must_agree_with_a_table_that_exists() {
    let db = Fixture::new().await;
    for (definition, agrees) in [
        ("(id BIGINT)", false),
        ("(id BIGINT, v INT) TBLPROPERTIES (primaryKey = 'v')", false),
        ("(id BIGINT, v INT PRIMARY KEY)", false),
        (
            "(ID BIGINT) TBLPROPERTIES (type = 'mor', PRIMARYKEY = 'ID')",
            true,
        ),
        (
            "(id BIGINT) TBLPROPERTIES (hoodie.table.recordkey.fields = 'id')",
            true,
        ),
        ("(id BIGINT PRIMARY KEY)", true),
    ] {
        db.run(&format!("CREATE TABLE t {definition}")).await;
        let sent = send(&db, IfExists::Append, "id", &[Some(1)], None).await;
        let expected = if agrees {
            Ok(1)
        } else {
            Err(ErrorKind::InvalidArgument)
        };
        assert_eq!(sent.map_err(|error| error.kind()), expected, "{definition}");
        db.run("DROP TABLE t").await;
    }
}

/// Sends the rows of a query.
async fn send_query(
    db: &Fixture,
    if_exists: IfExists,
    query: &str,
    options: &[(&str, &str)],
) -> Result<u64> {
    let statement = db.session.prepare(query).await.unwrap();
    let Ok(Output::Rows(rows)) = db.engine.session().execute(&statement).await else {
        panic!("{query} gives no rows");
    };
    let options = options
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()));
    let target = IngestTarget {
        database: None,
        table: "t".to_owned(),
        if_missing: IfMissing::Fail,
        if_exists,
        options: options.collect(),
    };
    db.session.ingest(target, rows.schema, rows.batches).await
}

#[tokio::test]
async fn replacing_a_table_by_one_like_it_is_an_overwrite() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE t AS SELECT 1 AS id").await;
    send_query(&db, IfExists::Replace, "SELECT 2 AS id", &[])
        .await
        .unwrap();
    assert_eq!(db.run("SELECT * FROM t").await, "2");
    let changes = "SELECT op FROM hudi_table_changes('t', 'cdc', 'earliest') ORDER BY op";
    assert_eq!(db.run(changes).await, "d; i; i");
}

#[tokio::test]
async fn a_partial_upsert_keeps_the_columns_that_it_leaves_out() {
    let db = Fixture::new().await;
    db.run(
        "CREATE TABLE t TBLPROPERTIES (primaryKey = 'id') AS SELECT 1 AS id, 'a' AS a, 'b' AS b",
    )
    .await;
    let append = async |query, options| send_query(&db, IfExists::Append, query, options).await;
    let two_rows = "SELECT * FROM (VALUES (1, 'x'), (2, 'y')) s (id, a)";
    assert_eq!(append(two_rows, &[("grebe.partial", "true")]).await, Ok(2));
    assert_eq!(db.run("SELECT * FROM t ORDER BY id").await, "1 x b; 2 y ");
    db.run("SET grebe.partial = true").await;
    append("SELECT 2 AS id, 'z' AS b", &[]).await.unwrap();
    append("SELECT 1 AS id, 'w' AS b", &[("grebe.partial", "false")])
        .await
        .unwrap();
    assert_eq!(db.run("SELECT * FROM t ORDER BY id").await, "1  w; 2 y z");
    for options in [
        &[("grebe.partial", "yes")],
        &[("grebe.operation", "overwrite")],
    ] {
        let error = append(two_rows, options).await.unwrap_err();
        assert!(error.message().contains("grebe.partial"), "{error}");
    }
}

#[tokio::test]
async fn columns_are_added_only_on_request_and_only_for_valid_rows() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE t (id INT PRIMARY KEY, at STRUCT<x: INT>)")
        .await;
    db.run("INSERT INTO t VALUES (1, named_struct('x', 1))")
        .await;
    let wider =
        |id| format!("SELECT {id} AS ID, named_struct('x', 2, 'y', 3) AS at, 'new' AS note");
    let asked = [("grebe.add_columns", "true")];
    for (id, options) in [("2", &[][..]), ("NULL", &asked), ("5000000000", &asked)] {
        let error = send_query(&db, IfExists::Append, &wider(id), options)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert_eq!(db.run("SELECT * FROM t").await, "1 {x: 1}");
    }
    assert_eq!(
        send_query(&db, IfExists::Append, &wider("2"), &asked).await,
        Ok(1)
    );
    assert_eq!(
        db.run("SELECT * FROM t ORDER BY id").await,
        "1 {x: 1, y: } ; 2 {x: 2, y: 3} new"
    );
}
