//! Any coordinator's address works: one that does not lead passes each call on, unread.
//!
//! Each client connection gets a connection of its own to the leader, which closes with it. So
//! the leader sees the same sessions as if it were called directly, and sees them end. While
//! the leader is out of reach, those connections go through a worker.

mod reply;
mod unrepeatable;
mod upstream;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use grebe_base::{Env, Error, Result};
use grebe_cluster::{Leader, Roster};
use grebe_coordinator::Coordinator;
use grebe_rpc::{Peering, RemoteWorkers};
use http::{HeaderMap, HeaderName};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::sessions::{names_session, session_ended};
use crate::status::Protocol;
use unrepeatable::Unrepeatable;
use upstream::Upstream;

/// Marks a call that has been passed on, so that two nodes never pass one back and forth.
const FORWARDED: HeaderName = HeaderName::from_static("grebe-forwarded");
/// How long a call waits for a leader.
const LEADER_WAIT: Duration = Duration::from_secs(3);
const LEADER_CHECK_INTERVAL: Duration = Duration::from_millis(25);
const READINESS_WAIT: Duration = Duration::from_secs(2);

/// A coordinator's way to the leader.
pub struct Gateway {
    pub coordinator: Coordinator,
    pub roster: watch::Receiver<Arc<Roster>>,
    pub workers: RemoteWorkers,
    pub address: String,
    pub peering: Peering,
    pub tls: Option<TlsConnector>,
    pub env: Env,
}

impl Gateway {
    /// Whether this node leads, or can reach one that does.
    pub async fn is_ready(&self, headers: &HeaderMap) -> bool {
        if self.coordinator.is_ready() {
            return true;
        }
        let ask_leader = async {
            let upstream = Upstream::connect(self, self.other_leader(headers)?).await?;
            upstream.ask_readiness().await
        };
        timeout(READINESS_WAIT, ask_leader).await == Ok(Ok(true))
    }

    fn other_leader(&self, headers: &HeaderMap) -> Result<Leader> {
        match self.roster.borrow().leader.clone() {
            None => Err(Error::unavailable("none is elected")),
            Some(leader) if leader.address == self.address => Err(Error::unavailable(
                "the elected one is taking over, or has lost etcd; its log has the cause",
            )),
            Some(_) if headers.contains_key(FORWARDED) => {
                Err(Error::unavailable("the lead is changing hands"))
            }
            Some(leader) => Ok(leader),
        }
    }
}

/// Among a request's extensions: its route works in a session.
#[derive(Clone, Copy)]
pub struct NeedsSession;

/// Where one client connection's calls go, and so where its sessions are.
pub struct ConnectionRoute {
    gateway: Arc<Gateway>,
    destination: Mutex<Option<Destination>>,
    /// The destination has changed since the last call that had a session.
    has_lost_session: AtomicBool,
}

#[derive(Clone)]
enum Destination {
    Here,
    Leader(Upstream),
}

impl ConnectionRoute {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self {
            gateway,
            destination: Mutex::default(),
            has_lost_session: AtomicBool::new(false),
        }
    }

    /// Has the leader answer, which is `here` if this node leads. Calls `end_sessions` when the
    /// connection's sessions on this node are left behind.
    pub async fn call(&self, request: Request, here: Next, end_sessions: impl Fn()) -> Response {
        match unrepeatable::mark(request).await {
            Ok(request) if request.extensions().get() == Some(&Unrepeatable::Receipt) => {
                unrepeatable::explain_lost_receipt(self.route(request, here, end_sessions).await)
            }
            Ok(request) => self.route(request, here, end_sessions).await,
            Err(error) => Protocol::Grpc.failure(error),
        }
    }

    async fn route(&self, mut request: Request, here: Next, end_sessions: impl Fn()) -> Response {
        let (deadline, protocol) = (
            Instant::now() + LEADER_WAIT,
            Protocol::of(request.headers()),
        );
        loop {
            let cause = match self.find_leader(request.headers()).await {
                Ok((destination, has_moved)) => {
                    if has_moved {
                        end_sessions();
                        self.has_lost_session.store(true, Relaxed);
                    }
                    // A client that names its session hears this from the leader. One that does
                    // not must not find itself in another database in silence.
                    if request.extensions().get::<NeedsSession>().is_some()
                        && self.has_lost_session.swap(false, Relaxed)
                        && !names_session(&request)
                    {
                        return protocol.failure(session_ended());
                    }
                    let Destination::Leader(upstream) = destination else {
                        return here.run(request).await;
                    };
                    match upstream.pass_on(request).await {
                        Ok(response) => return response,
                        Err(unsent) => request = *unsent,
                    }
                    Error::unavailable("the leader closed the connection")
                }
                Err(cause) => cause,
            };
            if Instant::now() >= deadline {
                return protocol.failure(cause.context("no coordinator can take the call"));
            }
            sleep(LEADER_CHECK_INTERVAL).await;
        }
    }

    /// Also says whether earlier calls went elsewhere.
    async fn find_leader(&self, headers: &HeaderMap) -> Result<(Destination, bool)> {
        let mut current = self.destination.lock().await;
        let found = if self.gateway.coordinator.is_ready() {
            if let Some(Destination::Here) = *current {
                return Ok((Destination::Here, false));
            }
            Destination::Here
        } else {
            let leader = self.gateway.other_leader(headers)?;
            if let Some(Destination::Leader(upstream)) = &*current
                && upstream.reaches(&leader)
            {
                return Ok((Destination::Leader(upstream.clone()), false));
            }
            Destination::Leader(Upstream::connect(&self.gateway, leader).await?)
        };
        let has_moved = current.replace(found.clone()).is_some();
        Ok((found, has_moved))
    }
}
