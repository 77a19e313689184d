//! Transactions that the SQL files cannot tell: with ingest, under contention, and cut short.

use futures::future::join_all;
use grebe_client::{Client, Code, Error, Ingest, IngestMode};

use super::{eventually, run};
use crate::support::{Server, TYPES, append, batch, create_table, ingest, rows};

#[tokio::test]
async fn every_kind_of_ingest_waits_for_the_commit() {
    let server = Server::start();
    let (writer, reader) = (server.client().await, server.client().await);
    create_table(&writer, "appended", "mor").await;
    let old = || vec![batch(&[(0, "old", 0)])];
    let new = || vec![batch(&[(1, "new", 1)])];
    let replace = || Ingest::new("replaced", IngestMode::Replace);
    ingest(&writer, replace(), old()).await.unwrap();
    let all =
        "SELECT v FROM appended UNION ALL SELECT v FROM created UNION ALL SELECT v FROM replaced";

    for (ending, expected) in [("ROLLBACK", &["old"][..]), ("COMMIT", &["new"; 3])] {
        run(&writer, &["DROP TABLE IF EXISTS created", "BEGIN"])
            .await
            .unwrap();
        append(&writer, "appended", new().remove(0)).await.unwrap();
        let create = Ingest::new("created", IngestMode::Create);
        ingest(&writer, create, new()).await.unwrap();
        ingest(&writer, replace(), new()).await.unwrap();
        assert_eq!(rows(&writer, all).await, ["new"; 3]);
        assert_eq!(rows(&reader, all).await, ["old"]);
        writer.execute(ending).await.unwrap();
        assert_eq!(rows(&reader, all).await, expected);
    }
}

#[tokio::test]
async fn a_client_that_leaves_and_a_server_that_dies_commit_nothing() {
    let mut server = Server::start();
    let (stays, leaves) = (server.client().await, server.client().await);
    create_table(&stays, "t", "mor").await;
    for client in [&stays, &leaves] {
        run(client, &["BEGIN", "INSERT INTO t VALUES (1, 'a', 1)"])
            .await
            .unwrap();
    }
    assert_eq!(rows(&stays, "SHOW TRANSACTIONS").await.len(), 2);
    drop(leaves);
    eventually("its transaction to end", async || {
        rows(&stays, "SHOW TRANSACTIONS").await.len() == 1
    })
    .await;
    server.stop("KILL").await;
    server.resume();
    assert_eq!(
        rows(&server.client().await, "SELECT count(*) FROM t").await,
        ["0"]
    );
}

async fn transfer(client: &Client, from: usize, to: usize) -> Result<(), Error> {
    let debit = format!("UPDATE cow SET n = n - 1 WHERE id = {from}");
    let credit = format!("UPDATE mor SET n = n + 1 WHERE id = {to}");
    run(client, &["BEGIN", &debit, &credit, "COMMIT"]).await
}

#[tokio::test]
async fn transfers_that_collide_lose_nothing_and_show_whole() {
    const CLIENTS: usize = 4;
    const TRANSFERS: usize = 5;
    let server = Server::start();
    let auditor = server.client().await;
    for table in TYPES {
        let create = format!(
            "CREATE TABLE {table} TBLPROPERTIES (type = '{table}', primaryKey = 'id') \
             AS SELECT value AS id, 100 AS n FROM range(2)"
        );
        auditor.execute(&create).await.unwrap();
    }
    let transfers = join_all((0..CLIENTS).map(async |number| {
        let client = server.client().await;
        for turn in 0..TRANSFERS {
            // Each loss is another client's commit, and there are only so many of those.
            for lost in 0.. {
                let Err(error) = transfer(&client, number % 2, turn % 2).await else {
                    break;
                };
                assert_eq!(error.code(), Code::Aborted, "{error}");
                assert!(lost < CLIENTS * TRANSFERS, "{error}");
            }
        }
    }));
    let audit = async {
        loop {
            let total = "SELECT (SELECT sum(n) FROM cow) + (SELECT sum(n) FROM mor)";
            assert_eq!(rows(&auditor, total).await, ["400"]);
        }
    };
    tokio::select! { _ = transfers => {}, () = audit => {} }
    let moved = 200 + CLIENTS * TRANSFERS;
    assert_eq!(
        rows(&auditor, "SELECT sum(n) FROM mor").await,
        [moved.to_string()]
    );
}
