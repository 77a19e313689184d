//! Bulk ingest: its modes, its types, and what it refuses.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray, TimestampMillisecondArray,
};
use arrow_flight::sql::CommandStatementIngest;
use futures::stream;
use grebe_client::{Code, Ingest, IngestMode};

use crate::support::{
    Server, TYPES, append, as_error, assert_error, batch, batch_of, create_table, ingest,
    ingest_command, put_messages, rows, state_of,
};

#[tokio::test]
async fn each_mode_treats_the_table_as_it_says() {
    let server = Server::start();
    let client = server.client().await;
    let send = async |target, row| ingest(&client, target, vec![batch(&[row])]).await;
    let keyed = |mode| Ingest::new("t", mode).option("primaryKey", "id");
    let content = async || rows(&client, "SELECT id, v FROM t ORDER BY id, v").await;

    assert_error(
        send(Ingest::new("t", IngestMode::Append), (1, "a", 1)).await,
        Code::NotFound,
        &["t"],
    );
    assert_eq!(send(keyed(IngestMode::Create), (1, "a", 1)).await, Ok(1));
    assert_error(
        send(keyed(IngestMode::Create), (9, "z", 1)).await,
        Code::AlreadyExists,
        &["t"],
    );
    send(keyed(IngestMode::CreateOrAppend), (2, "b", 1))
        .await
        .unwrap();
    send(Ingest::new("t", IngestMode::Append), (1, "c", 1))
        .await
        .unwrap();
    assert_eq!(content().await, ["1 c", "2 b"]);

    let overwrite = Ingest::new("t", IngestMode::Append).option("grebe.operation", "overwrite");
    send(overwrite, (3, "d", 1)).await.unwrap();
    assert_eq!(content().await, ["3 d"]);

    send(Ingest::new("t", IngestMode::Replace), (4, "e", 1))
        .await
        .unwrap();
    send(Ingest::new("t", IngestMode::Append), (4, "f", 1))
        .await
        .unwrap();
    assert_eq!(content().await, ["4 f"]);

    client.execute("CREATE DATABASE other").await.unwrap();
    let elsewhere = Ingest {
        database: Some("other".into()),
        ..keyed(IngestMode::CreateOrAppend)
    };
    send(elsewhere.option("grebe.partitioned_by", "v"), (5, "g", 1))
        .await
        .unwrap();
    assert_eq!(
        rows(&client, "SELECT id, _hoodie_partition_path FROM other.t").await,
        ["5 v=g"]
    );
}

#[tokio::test]
async fn options_that_cannot_be_honoured_are_refused() {
    let server = Server::start();
    let plain = || ingest_command("t");
    for (command, code, word) in [
        (
            CommandStatementIngest {
                temporary: true,
                ..plain()
            },
            Code::InvalidArgument,
            "temporary",
        ),
        (
            CommandStatementIngest {
                transaction_id: Some("1".into()),
                ..plain()
            },
            Code::Aborted,
            "transaction is gone",
        ),
        (
            CommandStatementIngest {
                catalog: Some("hive".into()),
                ..plain()
            },
            Code::NotFound,
            "hive",
        ),
        (
            CommandStatementIngest {
                table_definition_options: None,
                ..plain()
            },
            Code::InvalidArgument,
            "if_not_exist",
        ),
    ] {
        let messages = stream::iter(put_messages(&command, &batch(&[(1, "a", 1)])));
        assert_error(
            server
                .flight()
                .await
                .do_put(messages)
                .await
                .map_err(as_error),
            code,
            &[word],
        );
    }
    assert!(rows(&server.client().await, "SHOW TABLES").await.is_empty());
}

#[tokio::test]
async fn milliseconds_and_microseconds_are_ordered_as_times() {
    const MILLIS: i64 = 1_700_000_000_123;
    let server = Server::start();
    let client = server.client().await;
    let millis = |time| {
        Arc::new(TimestampMillisecondArray::from(vec![time]).with_timezone("UTC")) as ArrayRef
    };
    let micros = |time| {
        Arc::new(TimestampMicrosecondArray::from(vec![time]).with_timezone("UTC")) as ArrayRef
    };
    for table in TYPES {
        let create = format!(
            "CREATE TABLE {table} (id BIGINT, v STRING, ts TIMESTAMP) \
             TBLPROPERTIES (type = '{table}', primaryKey = 'id', orderingFields = 'ts')"
        );
        client.execute(&create).await.unwrap();
        for (id, value, time) in [
            (1, "later", millis(MILLIS)),
            (1, "earlier", micros(MILLIS * 1000 - 1)),
            (2, "earlier", millis(MILLIS)),
            (2, "later", micros(MILLIS * 1000 + 1)),
            (3, "earlier", micros(MILLIS * 1000 - 1)),
            (3, "later", millis(MILLIS)),
        ] {
            let (id, value) = (Int64Array::from(vec![id]), StringArray::from(vec![value]));
            let row = batch_of([("id", Arc::new(id)), ("v", Arc::new(value)), ("ts", time)]);
            append(&client, table, row).await.unwrap();
        }
        assert_eq!(
            rows(&client, &format!("SELECT * FROM {table} ORDER BY id")).await,
            [
                "1 later 2023-11-14T22:13:20.123Z",
                "2 later 2023-11-14T22:13:20.123001Z",
                "3 later 2023-11-14T22:13:20.123Z"
            ]
        );
    }
}

#[tokio::test]
async fn bad_rows_get_a_clear_error_and_change_nothing() {
    let server = Server::start();
    let client = server.client().await;
    let numbers =
        |values: [Option<i64>; 2]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    let texts = || Arc::new(StringArray::from(vec!["x", "y"])) as ArrayRef;
    let fine = || numbers([Some(1), Some(2)]);
    for table in TYPES {
        create_table(&client, table, table).await;
        append(&client, table, batch(&[(1, "a", 0)])).await.unwrap();
        let before = state_of(&client, table).await;

        let wrong_type = batch_of([("id", fine()), ("v", texts()), ("ts", texts())]);
        let unknown_column = batch_of([("id", fine()), ("colour", texts()), ("ts", fine())]);
        let null_key = batch_of([
            ("id", numbers([Some(3), None])),
            ("v", texts()),
            ("ts", fine()),
        ]);
        let null_ordering = batch_of([
            ("id", fine()),
            ("v", texts()),
            ("ts", numbers([None, Some(1)])),
        ]);
        let good = batch(&[(1, "b", 1), (2, "c", 1)]);
        for (batches, words) in [
            (vec![wrong_type], [table, "ts", "STRING"]),
            (vec![unknown_column], [table, "colour", "column"]),
            (vec![good.clone(), null_key], [table, "id", "row 4"]),
            (vec![good, null_ordering], [table, "ts", "row 3"]),
        ] {
            let outcome = ingest(&client, Ingest::new(table, IngestMode::Append), batches).await;
            assert_error(outcome, Code::InvalidArgument, &words);
            assert_eq!(state_of(&client, table).await, before);
        }
    }
}

#[tokio::test]
async fn a_replace_that_fails_keeps_the_old_table() {
    let server = Server::start();
    let client = server.client().await;
    create_table(&client, "t", "mor").await;
    append(&client, "t", batch(&[(1, "a", 0)])).await.unwrap();
    let before = state_of(&client, "t").await;

    let null_key = batch_of([("id", Arc::new(Int64Array::from(vec![Some(1), None])))]);
    let outcome = ingest(
        &client,
        Ingest::new("t", IngestMode::Replace).option("primaryKey", "id"),
        vec![null_key],
    )
    .await;
    assert_error(outcome, Code::InvalidArgument, &["id"]);
    assert_eq!(state_of(&client, "t").await, before);
}
