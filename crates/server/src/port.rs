//! Accepting connections, and stopping.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Error, Result};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::auth::PeerHost;
use crate::limits;
use crate::tls::{Connection, Tls};

/// How long a stopping server waits for statements whose clients it has already let go.
const STATEMENT_GRACE: Duration = Duration::from_secs(20);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(200);
const TLS_HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// A bound port. Clients that connect before a server takes it wait for their answer.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
}

impl Listener {
    /// Allows only loopback if the flag that would keep strangers out is `missing`.
    pub async fn bind(address: &str, missing: Option<&str>) -> Result<Self> {
        let invalid = |cause| Error::invalid(format!("cannot listen on {address}: {cause}"));
        let candidates: Vec<_> = lookup_host(address).await.map_err(invalid)?.collect();
        let is_loopback = |candidate: &SocketAddr| candidate.ip().to_canonical().is_loopback();
        if let Some(flag) = missing
            && !candidates.iter().all(is_loopback)
        {
            return Err(Error::invalid(format!(
                "{address} is not a loopback address, and anyone who reaches it could read and \
                 change every table: pass {flag}, or --insecure to allow that"
            )));
        }
        let failed = |cause| Error::unavailable(format!("cannot listen on {address}: {cause}"));
        let socket = TcpListener::bind(&candidates[..]).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        Ok(Self {
            socket,
            address,
            tls: None,
        })
    }

    /// The port then speaks nothing but TLS.
    #[must_use]
    pub fn with_tls(self, tls: Tls) -> Self {
        let tls = Some(tls);
        Self { tls, ..self }
    }

    pub fn url(&self) -> String {
        let scheme = self.tls.as_ref().map_or("grpc", |_| "grpc+tls");
        format!("{scheme}://{}", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    async fn accept(&self) -> (TcpStream, PeerHost) {
        loop {
            let accepted = self.socket.accept().await;
            match accepted.and_then(|it| it.0.set_nodelay(true).map(|()| it)) {
                Ok((stream, peer)) => {
                    let host = peer.ip().to_canonical().to_string();
                    return (stream, PeerHost(host.into()));
                }
                Err(cause) => {
                    // Most likely out of file descriptors, which passes as connections close.
                    tracing::warn!("cannot accept a connection: {cause}");
                    tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
                }
            }
        }
    }
}

async fn secure(stream: TcpStream, tls: Option<Tls>) -> std::io::Result<Connection> {
    let Some(Tls(acceptor)) = tls else {
        return Ok(Connection::Left(stream));
    };
    let stream = timeout(TLS_HANDSHAKE_TIME, acceptor.accept(stream)).await??;
    Ok(Connection::Right(Box::new(stream.into())))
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
        serve: impl Fn(Connection, PeerHost) -> F + Send + Sync + 'static,
    ) {
        let (tasks, serve) = (self.clone(), Arc::new(serve));
        let accept_all = async move {
            let room = Arc::new(Semaphore::new(limits::CONNECTIONS));
            while let Ok(seat) = room.clone().acquire_owned().await {
                let (stream, peer) = listener.accept().await;
                let secured = secure(stream, listener.tls.clone());
                let secured = tasks.stopping.clone().run_until_cancelled_owned(secured);
                let serve = Arc::clone(&serve);
                tasks.spawn(async move {
                    match secured.await {
                        Some(Ok(connection)) => serve(connection, peer).await,
                        Some(Err(cause)) => tracing::debug!(host = %peer.0, "TLS failed: {cause}"),
                        None => {}
                    }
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
        let finished = timeout(STATEMENT_GRACE, self.tracker.wait()).await;
        if finished.is_err() {
            tracing::warn!("stopping with statements under way: each commits whole or not at all");
        }
    }
}
