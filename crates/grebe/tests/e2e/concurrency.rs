//! Several clients at once.

mod locks;
mod transactions;

use futures::future::try_join_all;
use grebe_client::{Client, Error};

use crate::support::{Server, TYPES, append, batch, batches, create_table, eventually, rows};

/// Stops at the first that fails.
async fn run(client: &Client, statements: &[&str]) -> Result<(), Error> {
    for statement in statements {
        batches(client, statement).await?;
    }
    Ok(())
}

/// A client that gives up soon if it has to wait for a lock at all.
async fn impatient(server: &Server) -> Client {
    let client = server.client().await;
    client.execute("SET lock_timeout = '20ms'").await.unwrap();
    client
}

#[tokio::test]
async fn two_writers_of_a_new_key_both_succeed_and_the_greater_wins() {
    let server = Server::start();
    let (first, second) = (server.client().await, server.client().await);
    for table in TYPES {
        create_table(&first, table, table).await;
        for id in 0..20 {
            let mut writes = [batch(&[(id, "early", 1)]), batch(&[(id, "late", 2)])];
            writes.rotate_left(id as usize % 2);
            let [one, other] = writes;
            assert_eq!(
                tokio::join!(append(&first, table, one), append(&second, table, other)),
                (Ok(1), Ok(1))
            );
        }
        let expected: Vec<_> = (0..20).map(|id| format!("{id} late 2")).collect();
        assert_eq!(
            rows(&first, &format!("SELECT * FROM {table} ORDER BY id")).await,
            expected
        );
    }
}

#[tokio::test]
async fn concurrent_increments_all_count() {
    const CLIENTS: usize = 4;
    const INCREMENTS: usize = 10;
    let server = Server::start();
    let client = server.client().await;
    for table in TYPES {
        let create = format!(
            "CREATE TABLE {table} (id INT, n BIGINT) TBLPROPERTIES (type = '{table}', primaryKey = 'id')"
        );
        client.execute(&create).await.unwrap();
        client
            .execute(&format!("INSERT INTO {table} VALUES (1, 0), (2, 0)"))
            .await
            .unwrap();
        let increment = format!("UPDATE {table} SET n = n + 1 WHERE id = 1");
        let counters = (0..CLIENTS).map(async |index| {
            // Two share a session, and the others have their own.
            let client = if index < 2 {
                client.clone()
            } else {
                server.client().await
            };
            for _ in 0..INCREMENTS {
                assert_eq!(client.execute(&increment).await?, 1);
            }
            Ok::<_, grebe_client::Error>(())
        });
        try_join_all(counters).await.unwrap();
        let expected = [format!("1 {}", CLIENTS * INCREMENTS), "2 0".to_owned()];
        assert_eq!(
            rows(&client, &format!("SELECT * FROM {table} ORDER BY id")).await,
            expected
        );
    }
}
