//! `grebe serve`: starting, refusing to, stopping, and being killed.

use std::io::{Read, Write};
use std::net::TcpStream;

use chrono::{DateTime, NaiveDateTime, Utc};
use futures::{SinkExt, channel::mpsc};
use grebe_client::{Code, Ingest, IngestMode};

use crate::support::{
    Server, TYPES, append, assert_error, assert_says, batch, column, create_table, fails, grebe,
    rows,
};

#[test]
fn health_checks_share_the_port() {
    let server = Server::start();
    for (path, status) in [("/healthz", "200"), ("/readyz", "200"), ("/absent", "404")] {
        let mut socket = TcpStream::connect(&server.address).unwrap();
        write!(
            socket,
            "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
        )
        .unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert_says(&reply, &[&format!("HTTP/1.1 {status}")]);
    }
}

#[tokio::test]
async fn a_server_refuses_to_start_where_it_should_not() {
    let server = Server::start();
    let other = server.folder().join("other");
    let serve = |warehouse, address: &str| {
        let mut command = grebe();
        command
            .args(["serve", "--listen", address, "--warehouse"])
            .arg(warehouse);
        command
    };
    let taken = server.warehouse();
    fails(
        &mut serve(&taken, "127.0.0.1:0"),
        &[taken.to_str().unwrap()],
    );
    fails(
        grebe()
            .args(["sql", "-c", "SELECT 1", "--warehouse"])
            .arg(&taken),
        &[taken.to_str().unwrap()],
    );
    fails(
        &mut serve(&other, &server.address),
        &["cannot listen on", &server.address],
    );
    fails(&mut serve(&other, "0.0.0.0:0"), &["--insecure"]);
    fails(
        serve(&other, "127.0.0.1:0").args(["--memory", "1MiB"]),
        &["INVALID_ARGUMENT", "memory"],
    );

    // The first server is none the worse.
    let client = server.client().await;
    create_table(&client, "t", "mor").await;
    assert_eq!(append(&client, "t", batch(&[(1, "a", 1)])).await, Ok(1));
}

#[tokio::test]
async fn a_signal_stops_the_server_cleanly() {
    let mut server = Server::start();
    create_table(&server.client().await, "t", "mor").await;
    for (id, signal) in [(1, "TERM"), (2, "INT")] {
        let client = server.client().await;
        append(&client, "t", batch(&[(id, signal, 1)]))
            .await
            .unwrap();
        assert!(server.stop(signal).await.success());
        server.resume();
    }
    assert_eq!(
        rows(&server.client().await, "SELECT v FROM t ORDER BY id").await,
        ["TERM", "INT"]
    );
}

#[tokio::test]
async fn a_kill_loses_nothing_acknowledged_and_shows_nothing_partial() {
    const WRITERS: i64 = 3;
    const ROWS_PER_WRITE: i64 = 20;
    for table_type in TYPES {
        let mut server = Server::start();
        create_table(&server.client().await, "t", table_type).await;
        for round in 0..3 {
            // Each writer rewrites its own rows, with a rising version, until the server dies.
            let client = server.client().await;
            let (progress, mut progressed) = tokio::sync::mpsc::unbounded_channel();
            let writers = (0..WRITERS).map(async |writer| {
                for version in round * 1000.. {
                    let ids = writer * ROWS_PER_WRITE..(writer + 1) * ROWS_PER_WRITE;
                    let rows: Vec<_> = ids.map(|id| (id, "x", version)).collect();
                    if let Err(error) = append(&client, "t", batch(&rows)).await {
                        assert!(
                            matches!(error.code(), Code::Unknown | Code::Unavailable),
                            "{error}"
                        );
                        return version - 1;
                    }
                    progress.send(writer).unwrap();
                }
                unreachable!()
            });
            let kill = async {
                let mut counts = [0; WRITERS as usize];
                while counts.iter().any(|count| *count <= round) {
                    counts[progressed.recv().await.unwrap() as usize] += 1;
                }
                server.stop("KILL").await
            };
            let (acknowledged, _) = tokio::join!(futures::future::join_all(writers), kill);

            server.resume();
            let versions = format!(
                "SELECT min(ts), max(ts), count(*) FROM t GROUP BY id / {ROWS_PER_WRITE} ORDER BY min(id)"
            );
            let found = rows(&server.client().await, &versions).await;
            assert_eq!(found.len(), acknowledged.len());
            for (found, last) in found.iter().zip(acknowledged) {
                let allowed =
                    [last, last + 1].map(|version| format!("{version} {version} {ROWS_PER_WRITE}"));
                assert!(
                    allowed.contains(found),
                    "{table_type}: {found} is not among {allowed:?}"
                );
            }
        }
    }
}

#[tokio::test]
async fn an_ingest_whose_server_dies_is_told_that_nothing_changed() {
    let mut server = Server::start();
    let client = server.client().await;
    create_table(&client, "t", "mor").await;
    let rows_sent = batch(&[(1, "a", 1)]);
    let (mut sender, receiver) = mpsc::channel(0);
    let ingest = client.ingest(
        Ingest::new("t", IngestMode::Append),
        rows_sent.schema(),
        receiver,
    );
    let kill = async {
        for _ in 0..10 {
            sender.send(Ok(rows_sent.clone())).await.unwrap();
        }
        server.stop("KILL").await
    };
    assert_error(
        tokio::join!(ingest, kill).0,
        Code::Unavailable,
        &["connection"],
    );
    server.resume();
    assert_eq!(
        rows(&server.client().await, "SELECT count(*) FROM t").await,
        ["0"]
    );
}

#[tokio::test]
async fn instants_are_utc_on_a_host_that_is_not() {
    let now = || DateTime::<Utc>::from(std::time::SystemTime::now()).timestamp_millis();
    // The second form needs no time zone database on the host.
    for zone in ["Asia/Seoul", "KST-9"] {
        let server = Server::start_with(|command| command.env("TZ", zone));
        let client = server.client().await;
        let before = now();
        create_table(&client, "t", "mor").await;
        append(&client, "t", batch(&[(1, "a", 1)])).await.unwrap();
        // Instants that follow each other within a millisecond run slightly ahead of the clock.
        let span = before..now() + 1000;
        for name in ["requested_time", "completion_time"] {
            let instant = column(&client, "SHOW TIMELINE t", name)
                .await
                .pop()
                .unwrap();
            let time = NaiveDateTime::parse_from_str(&instant, "%Y%m%d%H%M%S%3f").unwrap();
            assert!(
                span.contains(&time.and_utc().timestamp_millis()),
                "{instant} in {zone}"
            );
        }
    }
}
