//! An ingest commits only if its client really ends it.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use grebe_client::{Code, Error, Ingest, IngestMode};
use h2::Reason;
use prost::Message;
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use crate::support::{
    Server, append, assert_error, assert_says, batch, column, create_table, ingest_command,
    put_messages, rows, state_of,
};

/// An ingest made with bare HTTP/2, whose rows have reached the server.
pub struct OpenIngest {
    pub body: h2::SendStream<Bytes>,
    pub reply: h2::client::ResponseFuture,
    pings: h2::PingPong,
    pub connection: tokio::task::JoinHandle<Result<(), h2::Error>>,
}

impl OpenIngest {
    pub async fn start(server: &Server, table: &str) -> Self {
        let socket = TcpStream::connect(&server.address).await.unwrap();
        let (mut calls, mut connection) = h2::client::handshake(socket).await.unwrap();
        let pings = connection.ping_pong().unwrap();
        let connection = tokio::spawn(connection);
        let request =
            http::Request::post("http://localhost/arrow.flight.protocol.FlightService/DoPut");
        let request = request
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let (reply, body) = calls
            .send_request(request.body(()).unwrap(), false)
            .unwrap();

        let mut ingest = Self {
            body,
            reply,
            pings,
            connection,
        };
        for message in put_messages(
            &ingest_command(table),
            &batch(&[(1, "cut", 5), (2, "cut", 5)]),
        ) {
            let length = (message.encoded_len() as u32).to_be_bytes();
            let framed = [&[0], &length[..], &message.encode_to_vec()].concat();
            ingest.body.send_data(framed.into(), false).unwrap();
        }
        ingest.flush().await;
        ingest
    }

    /// The first ping may overtake what was queued before it. The second cannot.
    async fn flush(&mut self) {
        for _ in 0..2 {
            self.pings.ping(h2::Ping::opaque()).await.unwrap();
        }
    }

    async fn error(self) -> String {
        let reply = self.reply.await.unwrap();
        let [code, message] =
            ["grpc-status", "grpc-message"].map(|name| reply.headers()[name].to_str().unwrap());
        format!(
            "{:?}: {}",
            Code::from_bytes(code.as_bytes()),
            message.replace("%20", " ")
        )
    }
}

/// Has `cut` break an ingest into an existing table and one into a new table, and checks that
/// neither left a trace. A clean stop waits for whatever the server still does about them.
async fn leaves_no_trace(server: &mut Server, cut: impl AsyncFn(&Server, &str)) {
    let client = server.client().await;
    create_table(&client, "t", "mor").await;
    append(&client, "t", batch(&[(1, "a", 1)])).await.unwrap();
    let before = state_of(&client, "t").await;
    for table in ["t", "fresh"] {
        cut(server, table).await;
    }
    assert!(server.stop("TERM").await.success());
    server.resume();
    let client = server.client().await;
    assert_eq!(state_of(&client, "t").await, before);
    assert_eq!(
        column(
            &client,
            "SELECT * FROM information_schema.tables WHERE table_schema = 'default'",
            "table_name"
        )
        .await,
        ["t"]
    );
}

#[tokio::test]
async fn the_same_bytes_commit_when_the_stream_ends() {
    let server = Server::start();
    let mut ingest = OpenIngest::start(&server, "fresh").await;
    ingest.body.send_data(Bytes::new(), true).unwrap();
    assert!(
        !ingest
            .reply
            .await
            .unwrap()
            .headers()
            .contains_key("grpc-status")
    );
    assert_eq!(
        rows(&server.client().await, "SELECT id FROM fresh ORDER BY id").await,
        ["1", "2"]
    );
}

#[tokio::test]
async fn a_reset_of_any_kind() {
    leaves_no_trace(&mut Server::start(), async |server, table| {
        for reason in [Reason::CANCEL, Reason::NO_ERROR, Reason::INTERNAL_ERROR] {
            let mut ingest = OpenIngest::start(server, table).await;
            ingest.body.send_reset(reason);
            ingest.flush().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_dropped_connection() {
    leaves_no_trace(&mut Server::start(), async |server, table| {
        let ingest = OpenIngest::start(server, table).await;
        ingest.connection.abort();
        assert!(ingest.connection.await.unwrap_err().is_cancelled());
    })
    .await;
}

#[tokio::test]
async fn an_end_in_the_middle_of_a_message() {
    leaves_no_trace(&mut Server::start(), async |server, table| {
        for fragment in [&[0, 0][..], &[0, 0, 0, 0, 9], &[0, 0, 0, 0, 9, 1, 2]] {
            let mut ingest = OpenIngest::start(server, table).await;
            ingest
                .body
                .send_data(Bytes::copy_from_slice(fragment), true)
                .unwrap();
            assert_says(&ingest.error().await, &["InvalidArgument", "cut short"]);
        }
    })
    .await;
}

#[tokio::test]
async fn trailers_in_place_of_the_end() {
    leaves_no_trace(&mut Server::start(), async |server, table| {
        let mut ingest = OpenIngest::start(server, table).await;
        ingest.body.send_trailers(http::HeaderMap::new()).unwrap();
        assert_says(&ingest.error().await, &["Aborted", "cut short"]);
    })
    .await;
}

#[tokio::test]
async fn a_client_that_falls_silent() {
    let mut server = Server::start_with(|command| command.args(["--query-seconds", "3"]));
    leaves_no_trace(&mut server, async |server, table| {
        let ingest = OpenIngest::start(server, table).await;
        assert_says(
            &ingest.error().await,
            &["ResourceExhausted", "--query-seconds"],
        );
    })
    .await;
}

#[tokio::test]
async fn a_server_that_stops_first() {
    let open = std::cell::RefCell::new(Vec::new());
    leaves_no_trace(&mut Server::start(), async |server, table| {
        let ingest = OpenIngest::start(server, table).await;
        open.borrow_mut().push(ingest);
    })
    .await;
    for ingest in open.take() {
        assert!(ingest.reply.await.is_err());
    }
}

#[tokio::test]
async fn a_source_that_fails() {
    leaves_no_trace(&mut Server::start(), async |server, table| {
        let rows = batch(&[(1, "cut", 5)]);
        let source = stream::iter([
            Ok(rows.clone()),
            Err(Error::new(Code::DataLoss, "the disk is on fire")),
        ]);
        let target = Ingest::new(table, IngestMode::CreateOrAppend);
        assert_error(
            server
                .client()
                .await
                .ingest(target, rows.schema(), source)
                .await,
            Code::DataLoss,
            &["on fire"],
        );
    })
    .await;
}

#[tokio::test]
async fn a_caller_that_gives_up() {
    leaves_no_trace(&mut Server::start(), async |server, table| {
        let (client, rows) = (server.client().await, batch(&[(1, "cut", 5)]));
        let (stalled, has_stalled) = oneshot::channel();
        let stall = stream::once(async move {
            // Lets the rows reach the server, so that there is something to commit by mistake.
            tokio::time::sleep(Duration::from_millis(100)).await;
            stalled.send(()).unwrap();
            std::future::pending().await
        });
        let source = stream::iter([Ok(rows.clone())]).chain(stall);
        tokio::select! {
            outcome = client.ingest(Ingest::new(table, IngestMode::CreateOrAppend), rows.schema(), source) => {
                panic!("the ingest ended by itself: {outcome:?}")
            }
            _ = has_stalled => {}
        }
        client.execute("SELECT 1").await.unwrap();
    })
    .await;
}
