//! A cluster's front door: what a client sees through a coordinator that does not lead.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::CommandStatementQuery;
use arrow_flight::{FlightInfo, Ticket};
use futures::TryStreamExt;
use grebe_client::{Client, Code, Error};
use grebe_cluster::testing::{EtcdServer, soon, until};
use h2::Reason;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::transport::Channel;

use crate::cut_streams::OpenIngest;
use crate::support::{
    Server, append, as_error, assert_error, assert_says, batch, batches, column, create_table,
    descriptor, fails, grebe, rows,
};

/// Longer than any wait here, so that what happens sooner was not done by a lease running out.
const LONG_LEASE: &str = "600";
const SHORT_LEASE: &str = "5";

struct Cluster {
    leader: Server,
    standby: Server,
    worker: Server,
    folder: Arc<TempDir>,
    etcd: EtcdServer,
}

impl Cluster {
    async fn start(leader_lease: &str) -> Self {
        let (etcd, folder) = (EtcdServer::start(), Arc::new(TempDir::new().unwrap()));
        let mut first = node("coordinator", &etcd, &folder, leader_lease);
        first.env("GREBE_FAULT_DIR", folder.path());
        let leader = Server::of(first, Arc::clone(&folder));
        until("a leader", async || is_ready(&leader).await).await;
        let [standby, worker] = ["coordinator", "worker"]
            .map(|role| Server::of(node(role, &etcd, &folder, LONG_LEASE), Arc::clone(&folder)));
        let client = standby.client().await;
        create_table(&client, "t", "mor").await;
        let first_row = async || append(&client, "t", batch(&[(1, "a", 1)])).await.is_ok();
        until("the worker", first_row).await;
        Self {
            leader,
            standby,
            worker,
            folder,
            etcd,
        }
    }

    fn arm(&self, point: &str, fault: &str) {
        fs::write(self.folder.path().join(point), fault).unwrap();
    }

    async fn rows_after_failover(&self, sql: &str) -> Vec<String> {
        let answers = async || batches(&self.standby.client().await, sql).await.is_ok();
        until("a new leader", answers).await;
        rows(&self.standby.client().await, sql).await
    }
}

fn node(role: &str, etcd: &EtcdServer, folder: &TempDir, lease: &str) -> Command {
    let mut command = grebe();
    command
        .args([role, "--listen", "127.0.0.1:0", "--etcd", &etcd.url])
        .args(["--lease-seconds", lease])
        .env("GREBE_WAREHOUSE", folder.path().join("warehouse"));
    command
}

async fn is_ready(server: &Server) -> bool {
    let mut socket = TcpStream::connect(&server.address).await.unwrap();
    let request = b"GET /readyz HTTP/1.1\r\nHost: grebe\r\nConnection: close\r\n\r\n";
    socket.write_all(request).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    reply.starts_with("HTTP/1.1 200")
}

/// Runs a write, or plans a query, with no cookie.
async fn info(flight: &mut FlightServiceClient<Channel>, sql: &str) -> Result<FlightInfo, Error> {
    let command = CommandStatementQuery {
        query: sql.to_owned(),
        transaction_id: None,
    };
    let info = flight.get_flight_info(descriptor(&command)).await;
    Ok(info.map_err(as_error)?.into_inner())
}

fn ticket(mut info: FlightInfo) -> Ticket {
    info.endpoint.remove(0).ticket.unwrap()
}

async fn has_table(client: &Client, name: &str) -> bool {
    let tables = "SELECT * FROM information_schema.tables WHERE table_schema = 'default'";
    let tables = column(client, tables, "table_name").await;
    tables.iter().any(|table| table == name)
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn each_connection_keeps_its_session_and_hears_of_its_end() {
    let mut cluster = Cluster::start(LONG_LEASE).await;
    assert!(is_ready(&cluster.standby).await && is_ready(&cluster.worker).await);
    let with_cookie = cluster.standby.client().await;
    with_cookie.execute("CREATE DATABASE other").await.unwrap();
    let mut in_other = cluster.standby.flight().await;
    let mut in_default = cluster.standby.flight().await;
    info(&mut in_other, "USE other").await.unwrap();
    assert_error(
        info(&mut in_other, "SELECT * FROM t").await,
        Code::NotFound,
        &["other.t"],
    );
    let write = "INSERT INTO t VALUES (2, 'b', 1)";
    let receipt = ticket(info(&mut in_default, write).await.unwrap());
    let large = batches(&with_cookie, "SELECT repeat('x', 1000) FROM range(20000)").await;
    assert_eq!(
        large.unwrap().iter().map(|it| it.num_rows()).sum::<usize>(),
        20000
    );

    assert!(cluster.leader.stop("TERM").await.success());
    assert_eq!(
        cluster.rows_after_failover("SELECT count(*) FROM t").await,
        ["2"]
    );
    assert_error(
        info(&mut in_other, write).await,
        Code::Aborted,
        &["session has ended"],
    );
    info(&mut in_other, "SELECT * FROM t").await.unwrap();
    assert_error(
        with_cookie.execute(write).await,
        Code::Aborted,
        &["session has ended"],
    );
    with_cookie.execute(write).await.unwrap();
    let fetched = in_default.do_get(receipt).await.map_err(as_error);
    assert_error(fetched, Code::Unknown, &["has run"]);
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn an_ingest_that_is_cut_at_the_standby_fails_at_the_leader() {
    let mut cluster = Cluster::start(LONG_LEASE).await;
    let client = cluster.leader.client().await;
    // The query follows the rows to the leader. The table has no key, so each commit would show.
    let open = async |standby: &Server| {
        let ingest = OpenIngest::start(standby, "fresh").await;
        assert!(!has_table(&standby.client().await, "fresh").await);
        ingest
    };
    for reason in [Reason::CANCEL, Reason::NO_ERROR] {
        open(&cluster.standby).await.body.send_reset(reason);
    }
    let mut ingest = open(&cluster.standby).await;
    ingest.body.send_trailers(http::HeaderMap::new()).unwrap();
    open(&cluster.standby).await.connection.abort();
    let _ingest = open(&cluster.standby).await;
    cluster.standby.stop("KILL").await;

    cluster.standby.resume();
    let mut ingest = open(&cluster.standby).await;
    ingest.body.send_data(bytes::Bytes::new(), true).unwrap();
    ingest.reply.await.unwrap();
    assert_eq!(rows(&client, "SELECT count(*) FROM fresh").await, ["2"]);
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_frozen_leader_leaves_a_write_unknown_and_a_query_unavailable() {
    let cluster = Cluster::start(SHORT_LEASE).await;
    let reader = cluster.standby.client().await;
    let endless = "SELECT repeat('x', 1000) FROM range(1000000000)";
    let mut result = reader.query(endless).await.unwrap();
    result.try_next().await.unwrap();

    cluster.arm("commit.decided", "stop");
    let mut writer = cluster.standby.flight().await;
    let write = soon(
        "an answer",
        info(&mut writer, "INSERT INTO t VALUES (2, 'b', 1)"),
    )
    .await;
    assert_error(write, Code::Unknown, &["may have committed"]);
    let rest = soon("an end", result.try_for_each(async |_| Ok(()))).await;
    assert_error(rest, Code::Unavailable, &["lost the leader"]);
    assert_eq!(
        cluster.rows_after_failover("SELECT count(*) FROM t").await,
        ["2"]
    );
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_dead_leader_leaves_a_write_unknown_and_later_calls_unavailable() {
    let cluster = Cluster::start(LONG_LEASE).await;
    cluster.arm("commit.locked", "kill");
    let client = cluster.standby.client().await;
    let write = append(&client, "t", batch(&[(2, "b", 1)])).await;
    assert_error(write, Code::Unknown, &["lost the leader"]);
    until("it to be gone", async || {
        TcpStream::connect(&cluster.leader.address).await.is_err()
    })
    .await;
    let unsent = append(&client, "t", batch(&[(2, "b", 1)])).await;
    assert_error(unsent, Code::Unavailable, &["cannot reach the leader"]);
    assert!(!is_ready(&cluster.standby).await);
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_worker_drains_without_failing_a_write() {
    let mut cluster = Cluster::start(LONG_LEASE).await;
    let second = node("worker", &cluster.etcd, &cluster.folder, LONG_LEASE);
    let _second = Server::of(second, Arc::clone(&cluster.folder));
    let client = cluster.standby.client().await;
    let has_left = std::cell::Cell::new(false);
    let drain = async {
        assert!(cluster.worker.stop("TERM").await.success());
        has_left.set(true);
    };
    let write = async {
        let mut last = 1;
        while !has_left.get() {
            last += 1;
            append(&client, "t", batch(&[(last, "b", 1)]))
                .await
                .unwrap();
        }
        last
    };
    let (last, ()) = soon("the drain", futures::future::join(write, drain)).await;
    append(&client, "t", batch(&[(0, "c", 1)])).await.unwrap();
    assert_eq!(
        rows(&client, "SELECT count(*) - 1 FROM t").await,
        [last.to_string()]
    );
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn only_a_worker_has_the_internal_service() {
    let (cluster, alone) = (Cluster::start(LONG_LEASE).await, Server::start());
    for (server, status) in [
        (&cluster.worker, 200),
        (&cluster.leader, 404),
        (&alone, 404),
    ] {
        let socket = TcpStream::connect(&server.address).await.unwrap();
        let (mut calls, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let request = http::Request::post("http://grebe/grebe.internal.Worker/Discard");
        let (reply, _) = calls.send_request(request.body(()).unwrap(), true).unwrap();
        assert_eq!(reply.await.unwrap().status(), status);
    }
}

#[test]
#[ignore = "needs etcd: ./x interop"]
fn options_that_cannot_work_are_refused() {
    let (etcd, folder) = (EtcdServer::start(), Arc::new(TempDir::new().unwrap()));
    let of = |role| node(role, &etcd, &folder, LONG_LEASE);
    for role in ["coordinator", "worker"] {
        let mut open = grebe();
        open.args([role, "--etcd", &etcd.url, "--listen", "0.0.0.0:0"]);
        fails(open.env("GREBE_WAREHOUSE", folder.path()), &["--insecure"]);
        fails(of(role).args(["--advertise", "grpc://a:1"]), &["HOST:PORT"]);
        fails(
            of(role).args(["--etcd", "127.0.0.1:1"]),
            &["http://HOST:PORT"],
        );
        fails(of(role).args(["--memory", "1MiB"]), &["32MiB"]);
        fails(of(role).args(["--etcd-user", "me"]), &["--etcd-password"]);
    }
    let _first = Server::of(of("coordinator"), Arc::clone(&folder));
    let mut second = of("coordinator");
    second.arg("--warehouse").arg(folder.path().join("other"));
    fails(&mut second, &["ALREADY_EXISTS", "--etcd-prefix"]);

    let mut help = grebe();
    help.args(["worker", "--help"])
        .env("GREBE_ETCD_PASSWORD", "sesame");
    let help = crate::support::succeeds(&mut help);
    assert_says(&help, &["GREBE_ETCD_PASSWORD"]);
    assert!(!help.contains("sesame"));
}
