//! Who waits for whom.

use std::process::{Child, Stdio};

use grebe_client::{Client, Code};

use super::{eventually, impatient, run};
use crate::support::{Server, assert_error, batches, column, rows};

const MODES: [&str; 5] = [
    "SHARED_READ",
    "SHARED_WRITE",
    "SHARED",
    "EXCL_WRITE",
    "EXCLUSIVE",
];

/// Whether the mode of the row waits behind that of the column.
const WAITS: [[bool; 5]; 5] = [
    [false, false, false, false, true],
    [false, false, true, true, true],
    [false, true, false, true, true],
    [false, true, true, true, true],
    [true, true, true, true, true],
];

async fn with_tables(server: &Server) -> Client {
    let client = server.client().await;
    let tables = [
        "CREATE TABLE t (id INT, n INT) TBLPROPERTIES (type = 'mor', primaryKey = 'id')",
        "CREATE TABLE gate (id INT)",
    ];
    run(&client, &tables).await.unwrap();
    client
}

/// Each lock on `t` as `mode state`, in the order of arrival.
async fn locks_on_t(client: &Client) -> Vec<String> {
    let locks = rows(client, "SHOW LOCKS t").await;
    let brief = |lock: &String| {
        let cells: Vec<_> = lock.split(' ').collect();
        format!("{} {}", cells[6], cells[4])
    };
    locks.iter().map(brief).collect()
}

async fn until_locks_are(client: &Client, expected: &[&str]) {
    eventually(&format!("the locks {expected:?}"), async || {
        locks_on_t(client).await == expected
    })
    .await;
}

/// A statement takes all its locks at once, so one that needs `gate` too stays in the queue of `t`.
fn queueing(mode: &str) -> &'static [&'static str] {
    match mode {
        "SHARED_READ" => &["SELECT * FROM t, gate"],
        "SHARED_WRITE" => &[
            "BEGIN",
            "INSERT INTO t VALUES (1, 1)",
            "INSERT INTO gate VALUES (1)",
            "COMMIT",
        ],
        "SHARED" => &[
            "LOCK TABLE t SHARED",
            "SELECT * FROM gate",
            "UNLOCK TABLE t",
        ],
        "EXCL_WRITE" => &["DELETE FROM t WHERE id IN (SELECT id FROM gate)"],
        _ => &[
            "LOCK TABLE t EXCLUSIVE",
            "SELECT * FROM gate",
            "UNLOCK TABLE t",
        ],
    }
}

/// Every kind of statement that takes `mode`.
fn taking(mode: &str) -> &'static [&'static [&'static str]] {
    match mode {
        "SHARED_READ" => &[&["SELECT * FROM t"]],
        "SHARED_WRITE" => &[&["INSERT INTO t VALUES (2, 2)"]],
        "SHARED" => &[&["LOCK TABLE t SHARED", "UNLOCK TABLE t"]],
        "EXCL_WRITE" => &[
            &["UPDATE t SET n = 3"],
            &["DELETE FROM t"],
            &[
                "MERGE INTO t USING (SELECT 4 AS id, 4 AS n) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *",
            ],
            &["INSERT OVERWRITE t VALUES (5, 5)"],
            &["TRUNCATE TABLE t"],
        ],
        _ => &[
            &["LOCK TABLE t EXCLUSIVE", "UNLOCK TABLE t"],
            &["ALTER TABLE t ADD COLUMN more INT"],
            &["DROP TABLE t"],
        ],
    }
}

#[tokio::test]
async fn each_cell_of_the_matrix() {
    let server = Server::start();
    let keeper = with_tables(&server).await;
    let (earlier, later) = (server.client().await, impatient(&server).await);
    for (held, held_mode) in MODES.into_iter().enumerate() {
        keeper.execute("LOCK TABLE gate EXCLUSIVE").await.unwrap();
        let try_each = async {
            let is_queued = |lock: &String| lock.starts_with(&format!("{held_mode} "));
            eventually(held_mode, async || {
                locks_on_t(&keeper).await.iter().any(is_queued)
            })
            .await;
            for (wanted, wanted_mode) in MODES.into_iter().enumerate() {
                for statements in taking(wanted_mode) {
                    let outcome = run(&later, statements).await.map_err(|it| it.code());
                    let expected = if WAITS[wanted][held] {
                        Err(Code::Aborted)
                    } else {
                        Ok(())
                    };
                    assert_eq!(outcome, expected, "{statements:?} behind {held_mode}");
                }
            }
            keeper.execute("UNLOCK TABLE gate").await.unwrap();
        };
        let (outcome, ()) = tokio::join!(run(&earlier, queueing(held_mode)), try_each);
        outcome.unwrap();
        until_locks_are(&keeper, &[]).await;
    }
}

#[tokio::test]
async fn waiters_are_served_in_order_and_shown_with_their_blockers() {
    let server = Server::start();
    let holder = with_tables(&server).await;
    let (writer, reader) = (server.client().await, server.client().await);
    holder.execute("LOCK TABLE t SHARED").await.unwrap();
    let write = run(
        &writer,
        &[
            "LOCK TABLE t EXCLUSIVE",
            "INSERT INTO t VALUES (1, 1)",
            "UNLOCK TABLE t",
        ],
    );
    let read = async {
        until_locks_are(&reader, &["SHARED ACQUIRED", "EXCLUSIVE WAITING"]).await;
        rows(&reader, "SELECT * FROM t").await
    };
    let release = async {
        until_locks_are(
            &holder,
            &[
                "SHARED ACQUIRED",
                "EXCLUSIVE WAITING",
                "SHARED_READ WAITING",
            ],
        )
        .await;
        let ids = column(&holder, "SHOW LOCKS", "lockid").await;
        let blockers = column(&holder, "SHOW LOCKS DATABASE default", "blocked_by").await;
        assert_eq!(blockers, ["NULL", &ids[0], &ids[1]]);
        holder.execute("UNLOCK TABLE t").await.unwrap();
    };
    let (written, read, ()) = tokio::join!(write, read, release);
    written.unwrap();
    assert_eq!(read, ["1 1"]);
}

#[tokio::test]
async fn a_deadlock_aborts_the_one_that_closes_it() {
    let server = Server::start();
    let (first, second) = (with_tables(&server).await, server.client().await);
    first.execute("LOCK TABLE gate EXCLUSIVE").await.unwrap();
    second.execute("LOCK TABLE t EXCLUSIVE").await.unwrap();
    let close_the_circle = async {
        until_locks_are(&second, &["EXCLUSIVE ACQUIRED", "EXCLUSIVE WAITING"]).await;
        let outcome = batches(&second, "SELECT * FROM gate").await;
        assert_error(outcome, Code::Aborted, &["deadlock"]);
        second.execute("UNLOCK TABLE t").await.unwrap();
    };
    let (locked, ()) = tokio::join!(first.execute("LOCK TABLE t EXCLUSIVE"), close_the_circle);
    locked.unwrap();
}

#[tokio::test]
async fn an_update_that_waited_also_changes_a_partition_that_is_new_since() {
    let server = Server::start();
    let (holder, updater) = (server.client().await, server.client().await);
    let setup = [
        "CREATE TABLE t (id INT, n INT, p INT) PARTITIONED BY (p) TBLPROPERTIES (primaryKey = 'id')",
        "INSERT INTO t VALUES (1, 0, 1)",
        "LOCK TABLE t PARTITION (p = 1) SHARED",
    ];
    run(&holder, &setup).await.unwrap();
    let add_a_partition = async {
        until_locks_are(&holder, &["SHARED ACQUIRED", "EXCL_WRITE WAITING"]).await;
        let steps = [
            "INSERT INTO t VALUES (2, 0, 2)",
            "LOCK TABLE t PARTITION (p = 2) SHARED",
            "UNLOCK TABLE t PARTITION (p = 1)",
        ];
        run(&holder, &steps).await.unwrap();
        eventually("the update to wait for the new partition", async || {
            let states = column(&holder, "SHOW LOCKS t PARTITION (p = 2)", "lock_state").await;
            states == ["ACQUIRED", "WAITING"]
        })
        .await;
        holder.execute("UNLOCK TABLE t").await.unwrap();
    };
    let update = updater.execute("UPDATE t SET n = 1 WHERE p > 0");
    assert_eq!(tokio::join!(update, add_a_partition).0, Ok(2));
}

/// A client in a process of its own, which dropping kills.
struct Doomed(Child);

impl Doomed {
    fn start(server: &Server, script: &str) -> Self {
        let mut command = server.cli("sql");
        Self(
            command
                .args(["-c", script])
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Doomed {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[tokio::test]
async fn a_waiter_that_leaves_and_a_holder_that_dies_hold_up_nobody() {
    let server = Server::start();
    let (watcher, third) = (with_tables(&server).await, server.client().await);
    watcher.execute("LOCK TABLE gate EXCLUSIVE").await.unwrap();
    let holder = Doomed::start(&server, "LOCK TABLE t EXCLUSIVE; SELECT * FROM gate");
    until_locks_are(&watcher, &["EXCLUSIVE ACQUIRED"]).await;
    let waiter = Doomed::start(&server, "LOCK TABLE t EXCLUSIVE");
    until_locks_are(&watcher, &["EXCLUSIVE ACQUIRED", "EXCLUSIVE WAITING"]).await;
    drop(waiter);
    until_locks_are(&watcher, &["EXCLUSIVE ACQUIRED"]).await;
    let kill_the_holder = async {
        until_locks_are(&watcher, &["EXCLUSIVE ACQUIRED", "SHARED WAITING"]).await;
        drop(holder);
    };
    let (locked, ()) = tokio::join!(third.execute("LOCK TABLE t SHARED"), kill_the_holder);
    locked.unwrap();
    assert_eq!(locks_on_t(&watcher).await, ["SHARED ACQUIRED"]);
}

#[tokio::test]
async fn an_idle_session_loses_its_lock_and_its_transaction_and_is_told() {
    let server = Server::start_with(|command| command.args(["--idle-seconds", "3"]));
    let other = with_tables(&server).await;
    let (locker, writer) = (server.client().await, server.client().await);
    run(&writer, &["BEGIN", "INSERT INTO t VALUES (1, 1)"])
        .await
        .unwrap();
    locker.execute("LOCK TABLE t EXCLUSIVE").await.unwrap();
    other.execute("INSERT INTO t VALUES (2, 2)").await.unwrap();
    assert_error(
        locker.execute("DELETE FROM t").await,
        Code::Aborted,
        &["idle"],
    );
    assert_error(writer.execute("COMMIT").await, Code::Aborted, &["idle"]);
    locker.execute("ROLLBACK").await.unwrap();
    assert_eq!(rows(&locker, "SELECT * FROM t").await, ["2 2"]);
}
