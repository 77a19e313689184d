//! One connection from a standby to the leader.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use grebe_base::{Error, Result};
use grebe_cluster::{Leader, Roster};
use grebe_rpc::{MEMBER_PROOF, RemoteWorkers, host_of};
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderValue, Uri, Version};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::either::Either;

use super::unrepeatable::Unrepeatable;
use super::{FORWARDED, Gateway, reply};
use crate::auth::{CLIENT_HOST, PeerHost};
use crate::connection::{FRAME_BYTES, STREAM_WINDOW_BYTES};
use crate::status::Protocol;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(2);
const TLS_HANDSHAKE_TIME: Duration = Duration::from_secs(3);
/// For a connection that is dead though the leader can be reached by a new one.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Results that are open and not being read must leave room for other calls.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// The connection closes when the last clone is dropped and the last call has ended.
#[derive(Clone)]
pub struct Upstream {
    leader: Leader,
    sender: SendRequest<Body>,
    scheme: Scheme,
    proof: Option<HeaderValue>,
    roster: watch::Receiver<Arc<Roster>>,
    workers: RemoteWorkers,
    /// Otherwise it goes through a worker.
    is_direct: bool,
}

impl Upstream {
    pub async fn connect(gateway: &Gateway, leader: Leader) -> Result<Self> {
        let unreachable = |cause: &dyn Display| {
            let address = &leader.address;
            Error::unavailable(format!("cannot reach the leader at {address}: {cause}"))
        };
        let is_direct = gateway.workers.reaches(leader.registration);
        let stream = dial(gateway, leader.clone(), is_direct).await;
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
            scheme: gateway.tls.as_ref().map_or(Scheme::HTTP, |_| Scheme::HTTPS),
            proof: gateway.peering.proof_for(&leader.address),
            leader,
            sender,
            roster: gateway.roster.clone(),
            workers: gateway.workers.clone(),
            is_direct,
        })
    }

    pub fn reaches(&self, leader: &Leader) -> bool {
        let is_cut = self.is_direct && !self.workers.reaches(leader.registration);
        self.leader == *leader && !self.sender.is_closed() && !is_cut
    }

    pub async fn ask_readiness(mut self) -> Result<bool> {
        let request = http::Request::get(self.uri(PathAndQuery::from_static("/readyz"))?);
        let request = request.header(FORWARDED, "1").body(Body::empty());
        let response = (self.sender).send_request(request.map_err(Error::unavailable)?);
        let response = response.await.map_err(Error::unavailable)?;
        Ok(response.status().is_success())
    }

    fn uri(&self, path: PathAndQuery) -> Result<Uri> {
        let uri = Uri::builder().scheme(self.scheme.clone());
        let uri = uri.authority(&*self.leader.address).path_and_query(path);
        uri.build().map_err(Error::unavailable)
    }

    /// The client's credentials go along, for the leader to check for itself. This node vouches
    /// only for the client's address.
    fn readdress(&self, request: &mut Request) -> Result<()> {
        let path = request.uri().path_and_query().cloned();
        *request.uri_mut() = self.uri(path.unwrap_or(PathAndQuery::from_static("/")))?;
        *request.version_mut() = Version::HTTP_2;
        let host = request
            .extensions()
            .get::<PeerHost>()
            .map_or("", |it| &it.0);
        let host = HeaderValue::try_from(host).map_err(Error::internal)?;
        let headers = request.headers_mut();
        headers.insert(FORWARDED, HeaderValue::from_static("1"));
        headers.insert(CLIENT_HOST, host);
        if let Some(proof) = &self.proof {
            headers.insert(MEMBER_PROOF, proof.clone());
        }
        Ok(())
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
        let protocol = Protocol::of(request.headers());
        let failure = |error| protocol.failure(error);
        if let Err(error) = self.readdress(&mut request) {
            return Ok(failure(error));
        }
        let response = self.sender.try_send_request(request);
        let mut deposed = Box::pin(self.deposed());
        let outcome = tokio::select! {
            biased;
            outcome = response => outcome,
            () = &mut deposed => return Ok(failure(loss.deposed())),
        };
        match outcome {
            Ok(response) if protocol == Protocol::Http => Ok(response.map(Body::new)),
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

    /// A frozen leader answers nothing, and nor does one that is cut off.
    async fn deposed(mut self) {
        let registration = self.leader.registration;
        let ended = async { drop(self.roster.wait_for(|it| !it.is_led_by(registration)).await) };
        tokio::select! {
            () = ended => {}
            () = self.workers.cut_off_from(registration), if self.is_direct => {}
        }
    }
}

async fn dial(
    gateway: &Gateway,
    leader: Leader,
    is_direct: bool,
) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
    let stream = if is_direct {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(&leader.address)).await??;
        stream.set_nodelay(true)?;
        Either::Left(stream)
    } else {
        let tunnel = gateway.workers.tunnel(leader.registration, &gateway.env);
        Either::Right((timeout(TUNNEL_TIMEOUT, tunnel).await?).map_err(io::Error::other)?)
    };
    let Some(tls) = &gateway.tls else {
        return Ok(Either::Left(stream));
    };
    let name = ServerName::try_from(host_of(&leader.address).to_owned());
    let handshake = tls.connect(name.map_err(io::Error::other)?, stream);
    let stream = timeout(TLS_HANDSHAKE_TIME, handshake).await??;
    Ok(Either::Right(Box::new(stream)))
}

/// A method counts as a write unless its name says that it reads. `GetFlightInfo` runs any
/// statement that is not a query, and a standby reads no statement.
fn may_write(request: &Request) -> bool {
    const READING: [&str; 5] = ["Get", "List", "Describe", "Subscribe", "Handshake"];
    let method = request.uri().path().rsplit('/').next().unwrap_or_default();
    match method {
        _ if request.method().is_safe() => false,
        "GetFlightInfo" => true,
        "DoGet" | "DoAction" => request.extensions().get::<Unrepeatable>().is_some(),
        _ => !READING.iter().any(|verb| method.starts_with(verb)),
    }
}

/// What to tell a client whose call was sent and not answered in full.
pub struct Loss {
    address: String,
    may_write: bool,
}

impl Loss {
    pub fn deposed(&self) -> Error {
        self.error("its term ended, or it is out of reach")
    }

    pub fn error(&self, cause: impl Display) -> Error {
        let lost = format!("lost the leader at {} ({cause})", self.address);
        match self.may_write {
            true => Error::unknown(format!("{lost}: a write may have committed")),
            false => Error::unavailable(lost),
        }
    }
}
