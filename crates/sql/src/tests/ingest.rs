use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::{StreamExt, stream};
use grebe_base::{Error, ErrorKind, Result};

use super::Fixture;
use crate::{IfExists, IfMissing, IngestTarget};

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
