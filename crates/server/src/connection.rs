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
use grebe_coordinator::Coordinator;
use http::header::SET_COOKIE;
use http::{HeaderValue, StatusCode};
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
use crate::limits;
use crate::request_body::RequestBody;
use crate::sessions::{ConnectionSessions, Sessions};
use crate::status::to_status;

/// Wide enough that a client seldom waits for a window update in the middle of a batch.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const FRAME_BYTES: u32 = 1 << 20;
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
    stopping: CancellationToken,
}

impl Endpoint {
    pub fn new(
        flight: Flight,
        sessions: Arc<Sessions>,
        coordinator: Coordinator,
        stopping: CancellationToken,
    ) -> Self {
        let message_bytes = flight.limits.message_bytes;
        let flight = FlightServiceServer::new(flight).max_decoding_message_size(message_bytes);
        let readiness = move || async move {
            match coordinator.is_ready() {
                true => (StatusCode::OK, "ready\n"),
                false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            }
        };
        let routes = Router::new()
            .route_service(
                &format!("/{}/{{method}}", FlightServiceServer::<Flight>::NAME),
                flight,
            )
            .route_layer(middleware::from_fn(with_session))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness));
        Self {
            routes,
            sessions,
            stopping,
        }
    }

    pub async fn serve(self, io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let Self {
            routes,
            sessions,
            stopping,
        } = self;
        let sessions: SharedSessions = Arc::new(Mutex::new(ConnectionSessions::new(sessions)));
        let service = service_fn(move |request: http::Request<Incoming>| {
            let mut request = request.map(RequestBody);
            request.extensions_mut().insert(sessions.clone());
            routes.clone().oneshot(request)
        });

        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new());
        http.http2()
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(limits::CALLS_PER_CONNECTION)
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
