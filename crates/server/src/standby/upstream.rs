//! One connection from a standby to the leader.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use grebe_base::{Error, Result};
use grebe_cluster::{Leader, Roster};
use http::HeaderValue;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{FORWARDED, Gateway, failure, receipts, reply};
use crate::connection::{FRAME_BYTES, STREAM_WINDOW_BYTES};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// For a leader that is cut off from this node but not from etcd, and so keeps the lead.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Results that are open and not being read must leave room for other calls.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// The connection closes when the last clone is dropped and the last call has ended.
#[derive(Clone)]
pub struct Upstream {
    leader: Leader,
    sender: SendRequest<Body>,
    roster: watch::Receiver<Arc<Roster>>,
}

impl Upstream {
    pub async fn connect(gateway: &Gateway, leader: Leader) -> Result<Self> {
        let unreachable = |cause: &dyn Display| {
            let address = &leader.address;
            Error::unavailable(format!("cannot reach the leader at {address}: {cause}"))
        };
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(&leader.address)).await;
        let stream = stream.unwrap_or_else(|late| Err(late.into()));
        let stream = stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        let stream = stream.map_err(|cause| unreachable(&cause))?;
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let opened = http.handshake(TokioIo::new(stream)).await;
        let (sender, connection) = opened.map_err(|cause| unreachable(&cause))?;
        (gateway.env).spawn(async move { connection.await.map_err(Error::unavailable) });
        Ok(Self {
            leader,
            sender,
            roster: gateway.roster.clone(),
        })
    }

    pub fn reaches(&self, leader: &Leader) -> bool {
        self.leader == *leader && !self.sender.is_closed()
    }

    pub async fn ask_readiness(mut self) -> Result<bool> {
        let request = http::Request::get(format!("http://{}/readyz", self.leader.address));
        let request = request.header(FORWARDED, "1").body(Body::empty());
        let response = (self.sender).send_request(request.map_err(Error::unavailable)?);
        let response = response.await.map_err(Error::unavailable)?;
        Ok(response.status().is_success())
    }

    /// Gives the request back if none of it was sent.
    ///
    /// A request body that fails, as one does when its client cancels or vanishes, resets the
    /// stream to the leader. Only the client's own end of the stream is passed on as an end.
    pub async fn pass_on(mut self, mut request: Request) -> Result<Response, Box<Request>> {
        let loss = Loss {
            address: self.leader.address.clone(),
            may_write: may_write(&request),
        };
        (request.headers_mut()).insert(FORWARDED, HeaderValue::from_static("1"));
        let response = self.sender.try_send_request(request);
        let mut deposed = Box::pin(self.deposed());
        let outcome = tokio::select! {
            biased;
            outcome = response => outcome,
            () = &mut deposed => return Ok(failure(loss.deposed())),
        };
        match outcome {
            Ok(response) => Ok(reply::relay(response, deposed, loss)),
            Err(mut failed) => match failed.take_message() {
                Some(mut request) => {
                    request.headers_mut().remove(FORWARDED);
                    Err(Box::new(request))
                }
                None => Ok(failure(loss.error(failed.into_error()))),
            },
        }
    }

    /// A frozen leader answers nothing, so only its lease can end the wait.
    async fn deposed(mut self) {
        let registration = self.leader.registration;
        drop(self.roster.wait_for(|it| !it.is_led_by(registration)).await);
    }
}

/// `GetFlightInfo` runs any statement that is not a query, and a standby reads no statement.
fn may_write(request: &Request) -> bool {
    let path = request.uri().path();
    path.ends_with("/DoPut") || path.ends_with("/GetFlightInfo") || receipts::is_marked(request)
}

/// What to tell a client whose call was sent and not answered in full.
pub struct Loss {
    address: String,
    may_write: bool,
}

impl Loss {
    pub fn deposed(&self) -> Error {
        self.error("its term ended")
    }

    pub fn error(&self, cause: impl Display) -> Error {
        let lost = format!("lost the leader at {} ({cause})", self.address);
        match self.may_write {
            true => Error::unknown(format!("{lost}: a write may have committed")),
            false => Error::unavailable(lost),
        }
    }
}
