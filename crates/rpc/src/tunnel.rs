//! A connection to the leader by way of a worker, for a standby that is cut off from it.
//!
//! The worker only copies bytes, so TLS and the leader's checks work as on a direct connection.

use std::time::Duration;

use async_stream::stream;
use bytes::BytesMut;
use futures::stream::{BoxStream, Stream, StreamExt};
use grebe_base::{Env, Error, Result};
use grebe_cluster::Registration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::{Request, Status, Streaming};

use crate::wire::proto::Piece;
use crate::wire::proto::worker_client::WorkerClient;
use crate::{RemoteWorkers, WorkerHost};

/// The registration of the leader that the caller means.
const LEADER_HEADER: &str = "grebe-leader";
const PIECE_BYTES: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

impl RemoteWorkers {
    /// Goes through any one of the workers that both this node and the leader reach.
    pub async fn tunnel(&self, leader: Registration, env: &Env) -> Result<DuplexStream> {
        let roster = self.roster();
        let mut relays = (*roster.membership).clone();
        (relays.workers)
            .retain(|name| (roster.worker(name)).is_some_and(|it| self.reaches(it.registration)));
        let link = self.link(relays.owner(&env.new_uuid().to_string())?)?;

        let (near, far) = tokio::io::duplex(PIECE_BYTES);
        let (outgoing, incoming) = tokio::io::split(far);
        let mut request = Request::new(pieces_of(outgoing));
        request.metadata_mut().insert(LEADER_HEADER, leader.into());
        let mut client = WorkerClient::new(link.channel.clone());
        let replies = link.await_answer(client.tunnel(request)).await?;
        let replies = replies.into_inner();
        env.spawn(pour(replies, incoming, async move {
            link.departed().await;
        }));
        Ok(near)
    }
}

impl WorkerHost {
    /// Connects to the leader that etcd names, and never to an address of the caller's.
    pub(crate) async fn relay(
        &self,
        request: Request<Streaming<Piece>>,
    ) -> Result<BoxStream<'static, Result<Piece, Status>>> {
        let meant = request.metadata().get(LEADER_HEADER);
        let meant = meant.and_then(|it| it.to_str().ok()?.parse::<Registration>().ok());
        let leader = self.peers().roster().leader.clone();
        let leader = leader.filter(|it| Some(it.registration) == meant);
        let leader = leader.ok_or_else(|| Error::unavailable("the lead is changing hands"))?;
        let connect = async {
            let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(&leader.address)).await??;
            socket.set_nodelay(true).map(|()| socket)
        };
        let (incoming, outgoing) = connect.await.map_err(Error::unavailable)?.into_split();
        // A client's idle connection must not keep this worker from leaving.
        let drained = || self.draining.clone().cancelled_owned();
        (self.env).spawn(pour(request.into_inner(), outgoing, drained()));
        Ok(pieces_of(incoming).take_until(drained()).map(Ok).boxed())
    }
}

/// A failure ends it as a close does: HTTP/2 inside the tunnel notices a call that is cut short.
fn pieces_of(mut source: impl AsyncRead + Unpin) -> impl Stream<Item = Piece> {
    stream! {
        let mut buffer = BytesMut::with_capacity(PIECE_BYTES);
        while source.read_buf(&mut buffer).await.is_ok_and(|count| count > 0) {
            yield Piece { bytes: buffer.split().freeze() };
            buffer.reserve(PIECE_BYTES / 2);
        }
    }
}

async fn pour(
    mut pieces: Streaming<Piece>,
    mut sink: impl AsyncWrite + Unpin,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let copy = async {
        while let Ok(Some(piece)) = pieces.message().await {
            if sink.write_all(&piece.bytes).await.is_err() {
                break;
            }
        }
    };
    tokio::select! {
        () = copy => {}
        () = stop => {}
    }
    sink.shutdown().await.map_err(Error::unavailable)
}
