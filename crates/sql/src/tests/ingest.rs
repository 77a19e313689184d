use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::{StreamExt, stream};
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::TableName;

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

async fn definition(db: &Fixture) -> String {
    let name = TableName::new("default", "t");
    let table = db.engine.coordinator.table(&name).await.unwrap();
    let (config, settings) = (&table.definition.config, &table.definition.settings);
    let scope = if config.table_wide_key { "wide " } else { "" };
    let buckets = config.buckets.as_ref().map_or(0, |it| it.count);
    let [key, ordering, partition] = [
        &config.key_fields,
        &config.ordering_fields,
        &config.partition_fields,
    ]
    .map(|fields| fields.join("+"));
    let (kind, retained) = (config.table_type, settings.retention.commits.unwrap_or(0));
    format!("{kind} {scope}key:{key} by:{ordering} in:{partition} /{buckets} keep:{retained}")
}

#[tokio::test]
async fn a_replaced_table_keeps_what_its_rows_and_options_allow() {
    let db = Fixture::new().await;
    let bucketed = "(id INT, ts INT, p INT) PARTITIONED BY (p) CLUSTERED BY (id) INTO 4 BUCKETS \
        TBLPROPERTIES (type = 'mor', primaryKey = 'id', preCombineField = 'ts', hoodie.cleaner.commits.retained = 7)";
    let wide = "(id INT PRIMARY KEY, ts INT, p INT) PARTITIONED BY (p)";
    let all = "1 AS id, 1 AS ts, 1 AS p, 'x' AS more";
    #[rustfmt::skip]
    let cases: [(_, _, &[(&str, &str)], _); 12] = [
        (bucketed, all, &[], "MERGE_ON_READ key:id by:ts in:p /4 keep:7"),
        (bucketed, "'a' AS \"ID\", 1 AS p", &[], "MERGE_ON_READ key:ID by: in:p /4 keep:7"),
        (bucketed, "1 AS id, 1 AS ts", &[], "MERGE_ON_READ key:id by:ts in: /4 keep:7"),
        (bucketed, "1 AS other", &[], "MERGE_ON_READ key: by: in: /0 keep:7"),
        (bucketed, all, &[("hoodie.table.type", "cow"), ("hoodie.clean.commits.retained", "2")], "COPY_ON_WRITE key:id by:ts in:p /4 keep:2"),
        (bucketed, all, &[("primaryKey", "more")], "MERGE_ON_READ key:more by:ts in:p /0 keep:7"),
        (bucketed, all, &[("primaryKey", ""), ("orderingFields", ""), ("grebe.partitioned_by", "")], "MERGE_ON_READ key: by: in: /4 keep:7"),
        (bucketed, all, &[("hoodie.index.type", "GLOBAL_SIMPLE"), ("grebe.partitioned_by", "more")], "MERGE_ON_READ wide key:id by:ts in:more /0 keep:7"),
        (wide, all, &[], "COPY_ON_WRITE wide key:id by: in:p /0 keep:0"),
        (wide, all, &[("primaryKey", "id,ts")], "COPY_ON_WRITE wide key:id+ts by: in:p /0 keep:0"),
        (wide, all, &[("hoodie.index.type", "SIMPLE")], "COPY_ON_WRITE key:id by: in:p /0 keep:0"),
        (wide, "1 AS p", &[], "COPY_ON_WRITE key: by: in:p /0 keep:0"),
    ];
    for (table, columns, options, expected) in cases {
        db.run(&format!("CREATE TABLE t {table}")).await;
        db.run("INSERT INTO t VALUES (1, 9, 1), (2, 9, 2)").await;
        let query = format!("SELECT {columns}");
        // The second time, what was kept is the table's own.
        for options in [options, &[]] {
            let sent = send_query(&db, IfExists::Replace, &query, options).await;
            assert_eq!((sent, &*definition(&db).await), (Ok(1), expected));
            assert_eq!(db.run("SELECT * FROM t").await, db.run(&query).await);
        }
        let create = db.run("SHOW CREATE TABLE t").await;
        db.run("DROP TABLE t").await;
        db.run(&create).await;
        assert_eq!(definition(&db).await, expected, "{create}");
        db.run("DROP TABLE t").await;
    }
}

#[tokio::test]
async fn a_transaction_replaces_a_table_at_its_commit() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE t TBLPROPERTIES (primaryKey = 'id') AS SELECT 1 AS id, 'old' AS v")
        .await;
    for (ending, expected) in [("ROLLBACK", "1 old"), ("COMMIT", "2 1.5; 3 3.5")] {
        db.run("BEGIN").await;
        db.run("INSERT INTO t VALUES (7, 'void')").await;
        for (mode, rows) in [
            (IfExists::Replace, "(2, 1.5), (3, 1.5)"),
            (IfExists::Append, "(3, 3.5)"),
        ] {
            let query = format!("SELECT * FROM (VALUES {rows}) s (id, n)");
            send_query(&db, mode, &query, &[]).await.unwrap();
        }
        for sql in ["SELECT id FROM t", "INSERT INTO t VALUES (8, 'a')"] {
            let error = db.attempt(sql).await.unwrap_err();
            assert!(error.message().contains("replaces table"), "{error}");
        }
        db.run(ending).await;
        assert_eq!(db.run("SELECT * FROM t ORDER BY id").await, expected);
    }
}

#[tokio::test]
async fn an_attached_table_is_not_replaced() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE u AS SELECT 1 AS id").await;
    db.run("DETACH TABLE u").await;
    db.run("CREATE TABLE t USING hudi LOCATION 'default/u'")
        .await;
    let refusal = send_query(&db, IfExists::Replace, "SELECT 'a' AS v", &[]).await;
    assert!(refusal.unwrap_err().message().contains("attached"));
    assert_eq!(db.run("SELECT * FROM t").await, "1");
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
