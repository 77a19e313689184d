//! Flight SQL's transaction ids, and the locks of clients that give up.

use arrow_flight::sql::{
    ActionBeginTransactionRequest, ActionBeginTransactionResult, ActionEndTransactionRequest,
    CommandStatementIngest, CommandStatementQuery, CommandStatementUpdate, EndTransaction,
    ProstMessageExt,
};
use bytes::Bytes;
use grebe_client::{Code, Error};
use grebe_cluster::testing::until;
use prost::Message;

use crate::driver::{Driver, query, run, unpack};
use crate::support::{Server, assert_error, batch, create_table, ingest_command, rows};

const INSERT: &str = "INSERT INTO t VALUES (1, 'a', 1)";

async fn begin(driver: &mut Driver) -> Result<Bytes, Error> {
    let request = ActionBeginTransactionRequest {}.as_any().encode_to_vec();
    let results = driver.act("BeginTransaction", request).await?;
    Ok(unpack::<ActionBeginTransactionResult>(&results).transaction_id)
}

async fn end(driver: &mut Driver, id: &Bytes, action: EndTransaction) -> Result<(), Error> {
    let request = ActionEndTransactionRequest {
        transaction_id: id.clone(),
        action: action.into(),
    };
    let request = request.as_any().encode_to_vec();
    driver.act("EndTransaction", request).await.map(drop)
}

/// Each call that can name a transaction. They write the ids 1, 2, 3 and 4.
async fn write_in(driver: &mut Driver, id: &Bytes) -> [Result<(), Error>; 4] {
    let transaction_id = Some(id.clone());
    let as_query = CommandStatementQuery {
        query: INSERT.into(),
        transaction_id: transaction_id.clone(),
    };
    let as_update = CommandStatementUpdate {
        query: INSERT.replace("(1", "(2"),
        transaction_id: transaction_id.clone(),
    };
    let ingest = CommandStatementIngest {
        transaction_id: transaction_id.clone(),
        ..ingest_command("t")
    };
    let row = batch(&[(3, "a", 1)]);
    [
        driver.info(&as_query).await.map(drop),
        driver.put(&as_update, &row).await,
        driver.put(&ingest, &row).await,
        match (driver.prepare_in(transaction_id, &INSERT.replace("(1", "(4"))).await {
            Ok(prepared) => driver.info(&run(&prepared)).await.map(drop),
            Err(error) => Err(error),
        },
    ]
}

#[tokio::test]
async fn an_id_is_honoured_while_it_is_open_and_refused_otherwise() {
    let server = Server::start();
    let client = server.client().await;
    create_table(&client, "t", "mor").await;
    let (mut owner, mut other) = (Driver(server.flight().await), Driver(server.flight().await));
    let count = async || rows(&client, "SELECT count(*) FROM t").await.concat();
    let assert_refused = async |driver: &mut Driver, id: &Bytes| {
        for outcome in write_in(driver, id).await {
            assert_error(outcome, Code::Aborted, &["transaction is gone"]);
        }
        let commit = end(driver, id, EndTransaction::Commit).await;
        assert_error(commit, Code::Aborted, &["transaction is gone"]);
        end(driver, id, EndTransaction::Rollback).await.unwrap();
    };

    let first = begin(&mut owner).await.unwrap();
    assert!(begin(&mut owner).await.is_err());
    let prepared = owner.prepare_in(Some(first.clone()), INSERT).await.unwrap();
    assert!(write_in(&mut owner, &first).await.iter().all(Result::is_ok));
    assert_refused(&mut other, &first).await;
    end(&mut owner, &first, EndTransaction::Rollback)
        .await
        .unwrap();
    assert_refused(&mut owner, &first).await;
    assert_error(owner.info(&run(&prepared)).await, Code::Aborted, &["gone"]);

    let second = begin(&mut owner).await.unwrap();
    assert!(
        write_in(&mut owner, &second)
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_refused(&mut owner, &first).await;
    assert_eq!(count().await, "0");
    end(&mut owner, &second, EndTransaction::Commit)
        .await
        .unwrap();
    assert_eq!(count().await, "4");
}

#[tokio::test]
async fn a_cancelled_wait_takes_no_lock_and_a_closed_connection_keeps_none() {
    let server = Server::start();
    let client = server.client().await;
    create_table(&client, "t", "cow").await;
    let locks_are = async |count| {
        let matches = async || rows(&client, "SHOW LOCKS").await.len() == count;
        until("the locks", matches).await;
    };
    let (mut holder, mut waiter) = (Driver(server.flight().await), Driver(server.flight().await));
    let lock = query("LOCK TABLE t EXCLUSIVE");
    holder.info(&lock).await.unwrap();
    tokio::select! {
        outcome = waiter.info(&lock) => panic!("it did not wait: {outcome:?}"),
        () = locks_are(2) => {}
    }
    locks_are(1).await;

    let update = query("UPDATE t SET v = 'b'");
    tokio::select! {
        outcome = waiter.info(&update) => panic!("it did not wait: {outcome:?}"),
        () = locks_are(2) => {}
    }
    drop(waiter);
    locks_are(1).await;
    drop(holder);
    locks_are(0).await;
    Driver(server.flight().await)
        .info(&query(INSERT))
        .await
        .unwrap();
}
