//! Accepting connections, and stopping.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Error, Result};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::limits;

/// How long a stopping server waits for statements whose clients it has already let go.
const STATEMENT_GRACE: Duration = Duration::from_secs(20);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(200);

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

/// Work that goes on when its caller goes away, and that a shutdown waits for.
#[derive(Clone)]
pub(crate) struct Tasks {
    env: Env,
    tracker: TaskTracker,
    pub stopping: CancellationToken,
}

impl Tasks {
    pub fn new(env: Env) -> Self {
        Self {
            env,
            tracker: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> grebe_base::Task<T> {
        self.env.spawn(self.tracker.track_future(work))
    }

    /// Serves each connection to the port in the background, until [`Self::stop`].
    pub fn accept_all<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: Listener,
        serve: impl Fn(TcpStream) -> F + Send + Sync + 'static,
    ) {
        let tasks = self.clone();
        let accept_all = async move {
            let room = Arc::new(Semaphore::new(limits::CONNECTIONS));
            while let Ok(seat) = room.clone().acquire_owned().await {
                let connection = serve(listener.accept().await);
                tasks.spawn(async move {
                    connection.await;
                    drop(seat);
                    Ok(())
                });
            }
        };
        let stopping = self.stopping.clone();
        self.spawn(async move { Ok(stopping.run_until_cancelled(accept_all).await) });
    }

    /// Takes no more calls, and lets those under way finish for a while.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tracker.close();
        let finished = tokio::time::timeout(STATEMENT_GRACE, self.tracker.wait()).await;
        if finished.is_err() {
            tracing::warn!("stopping with statements under way: each commits whole or not at all");
        }
    }
}
