//! HTTP on one connection: its settings, its routes, and the session of each call.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use grebe_storage::Stores;
use http::header::SET_COOKIE;
use http::{Extensions, HeaderMap, HeaderValue, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::server::NamedService;
use tower::ServiceExt;

use crate::flight::Flight;
use crate::request_body::RequestBody;
use crate::sessions::{ConnectionSessions, Sessions};
use crate::standby::{Gateway, Passage};
use crate::status::to_status;
use crate::{limits, metrics};

/// Wide enough that a client seldom waits for a window update in the middle of a batch.
pub const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
pub const FRAME_BYTES: u32 = 1 << 20;
/// A peer that vanishes is noticed, and its session ended, within twice this time.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// How long the calls under way get to finish when the server stops.
const DRAIN_TIME: Duration = Duration::from_secs(3);

type SharedSessions = Arc<Mutex<ConnectionSessions>>;

/// What every connection is served with.
#[derive(Clone)]
pub struct Endpoint {
    routes: Router,
    sessions: Arc<Sessions>,
    gateway: Option<Arc<Gateway>>,
    stopping: CancellationToken,
}

impl Endpoint {
    pub fn new(
        flight: Flight,
        sessions: Arc<Sessions>,
        gateway: Option<Arc<Gateway>>,
        stores: Arc<dyn Stores>,
        stopping: CancellationToken,
    ) -> Self {
        let (coordinator, message_bytes) =
            (flight.coordinator.clone(), flight.limits.message_bytes);
        let flight = FlightServiceServer::new(flight).max_decoding_message_size(message_bytes);
        let to_leader = gateway.clone();
        let is_ready = move |headers: HeaderMap| async move {
            readiness(match to_leader {
                Some(gateway) => gateway.is_ready(&headers).await,
                None => coordinator.is_ready(),
            })
        };
        let routes = Router::new()
            .route_service(&methods_of::<FlightServiceServer<Flight>>(), flight)
            .route_layer(middleware::from_fn(with_session))
            .route_layer(middleware::from_fn(through_leader))
            .route("/healthz", get(async || "ok\n"))
            .route("/metrics", metrics::route(stores))
            .route("/readyz", get(is_ready));
        Self {
            routes,
            sessions,
            gateway,
            stopping,
        }
    }

    pub async fn serve(self, io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let sessions: SharedSessions = Arc::new(Mutex::new(ConnectionSessions::new(self.sessions)));
        let mut state = Extensions::new();
        state.insert(sessions);
        if let Some(gateway) = self.gateway {
            state.insert(Arc::new(Passage::new(gateway)));
        }
        let calls = limits::CALLS_PER_CONNECTION;
        serve_http(io, self.routes, state, calls, self.stopping).await;
    }
}

/// The route of a gRPC service.
pub fn methods_of<S: NamedService>() -> String {
    format!("/{}/{{method}}", S::NAME)
}

pub fn readiness(is_ready: bool) -> (StatusCode, &'static str) {
    match is_ready {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

/// Each request of the connection gets a copy of `state`.
pub async fn serve_http(
    io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    routes: Router,
    state: Extensions,
    calls_at_once: u32,
    stopping: CancellationToken,
) {
    let service = service_fn(move |request: http::Request<Incoming>| {
        let mut request = request.map(RequestBody);
        request.extensions_mut().extend(state.clone());
        routes.clone().oneshot(request)
    });

    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new());
    http.http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(calls_at_once)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL);
    let mut connection = pin!(http.serve_connection(TokioIo::new(io), service));

    let outcome = match stopping.run_until_cancelled(connection.as_mut()).await {
        Some(outcome) => outcome,
        None => {
            connection.as_mut().graceful_shutdown();
            let drained = tokio::time::timeout(DRAIN_TIME, connection).await;
            drained.unwrap_or_else(|late| Err(late.into()))
        }
    };
    if let Err(cause) = outcome {
        tracing::debug!("a connection ended: {cause}");
    }
}

/// In a cluster, lets a call through only on the leader.
async fn through_leader(mut request: Request, next: Next) -> Response {
    let Some(passage) = request.extensions_mut().remove::<Arc<Passage>>() else {
        return next.run(request).await;
    };
    let sessions = request.extensions().get::<SharedSessions>().cloned();
    let end_sessions = || sessions.iter().for_each(|it| it.lock().leave_all());
    passage.call(request, next, end_sessions).await
}

async fn with_session(mut request: Request, next: Next) -> Response {
    let resolved = match request.extensions_mut().remove::<SharedSessions>() {
        Some(sessions) => sessions.lock().resolve(request.headers()),
        None => Err(grebe_base::Error::internal("the call has no connection")),
    };
    let resolved = match resolved {
        Ok(resolved) => resolved,
        Err(error) => return to_status(error).into_http(),
    };
    request.extensions_mut().insert(resolved.session);
    let mut response = next.run(request).await;
    if let Some(Ok(cookie)) = resolved.set_cookie.map(HeaderValue::try_from) {
        response.headers_mut().insert(SET_COOKIE, cookie);
    }
    response
}
