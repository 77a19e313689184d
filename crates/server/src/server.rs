//! Starting, accepting connections, and stopping.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Error, Result};
use grebe_coordinator::{Node, NodeOptions};
use grebe_sql::Engine;
use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::Endpoint;
use crate::flight::Flight;
use crate::limits::{self, Limits};
use crate::sessions::Sessions;

/// How long a stopping server waits for statements whose clients it has already let go.
const STATEMENT_GRACE: Duration = Duration::from_secs(20);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(200);
const PIPE_BYTES: usize = 4 << 20;

pub struct ServerOptions {
    pub node: NodeOptions,
    /// How long a query may take, fetching included, and how long an ingest may be silent.
    pub query_time: Duration,
}

/// A bound port. Clients that connect before a server takes it wait for their answer.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// The server checks no credentials, so any address but loopback needs `insecure`.
    pub async fn bind(address: &str, insecure: bool) -> Result<Self> {
        let invalid = |cause| Error::invalid(format!("cannot listen on {address}: {cause}"));
        let candidates: Vec<_> = lookup_host(address).await.map_err(invalid)?.collect();
        let is_loopback = |candidate: &SocketAddr| candidate.ip().to_canonical().is_loopback();
        if !insecure && !candidates.iter().all(is_loopback) {
            return Err(Error::invalid(format!(
                "{address} is not a loopback address, and anyone who reaches it could read and \
                 change every table: pass --insecure to allow that"
            )));
        }
        let failed = |cause| Error::unavailable(format!("cannot listen on {address}: {cause}"));
        let socket = TcpListener::bind(&candidates[..]).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        Ok(Self { socket, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    async fn accept(&self) -> TcpStream {
        loop {
            let accepted = self.socket.accept().await;
            match accepted.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) => return stream,
                Err(cause) => {
                    // Most likely out of file descriptors, which passes as connections close.
                    tracing::warn!("cannot accept a connection: {cause}");
                    tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
                }
            }
        }
    }
}

/// A coordinator and a worker behind Flight SQL.
pub struct Server {
    node: Node,
    endpoint: Endpoint,
    tasks: Tasks,
    stopping: CancellationToken,
}

impl Server {
    /// Claims the warehouse and recovers it.
    pub async fn start(options: ServerOptions) -> Result<Self> {
        let env = options.node.env.clone();
        let limits = Limits::new(options.node.memory_bytes, options.query_time);
        let node = Node::start(options.node).await?;
        let coordinator = node.coordinator.clone();
        let engine = Engine::new(coordinator.clone(), node.worker.clone(), env.clone())?;
        let sessions = Sessions::new(engine, env.clone());
        let tasks = Tasks {
            env,
            tracker: TaskTracker::new(),
        };
        let stopping = CancellationToken::new();
        let flight = Flight {
            coordinator: coordinator.clone(),
            tasks: tasks.clone(),
            limits,
        };
        let endpoint = Endpoint::new(flight, sessions, coordinator, stopping.clone());
        Ok(Self {
            node,
            endpoint,
            tasks,
            stopping,
        })
    }

    /// Serves the port in the background, until [`Self::shutdown`].
    pub fn listen(&self, listener: Listener) {
        let (endpoint, tasks) = (self.endpoint.clone(), self.tasks.clone());
        let accept_all = async move {
            let room = Arc::new(Semaphore::new(limits::CONNECTIONS));
            while let Ok(seat) = room.clone().acquire_owned().await {
                let connection = endpoint.clone().serve(listener.accept().await);
                tasks.spawn(async move {
                    connection.await;
                    drop(seat);
                    Ok(())
                });
            }
        };
        let stopping = self.stopping.clone();
        self.tasks
            .spawn(async move { Ok(stopping.run_until_cancelled(accept_all).await) });
    }

    /// A connection for a client in this process, which needs no port.
    pub fn open_pipe(&self) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        let connection = self.endpoint.clone().serve(ours);
        self.tasks.spawn(async move {
            connection.await;
            Ok(())
        });
        theirs
    }

    /// Takes no more calls, lets those under way finish for a while, and frees the warehouse.
    pub async fn shutdown(self) {
        self.stopping.cancel();
        self.tasks.tracker.close();
        let finished = tokio::time::timeout(STATEMENT_GRACE, self.tasks.tracker.wait()).await;
        if finished.is_err() {
            tracing::warn!("stopping with statements under way: each commits whole or not at all");
        }
        self.node.shutdown().await;
    }
}

/// Work that goes on when its caller goes away, and that a shutdown waits for.
#[derive(Clone)]
pub(crate) struct Tasks {
    env: Env,
    tracker: TaskTracker,
}

impl Tasks {
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> grebe_base::Task<T> {
        self.env.spawn(self.tracker.track_future(work))
    }
}
