//! HTTP on one connection: its settings and its routes.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use futures::TryFutureExt;
use grebe_storage::Stores;
use http::{Extensions, HeaderMap, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::server::NamedService;
use tower::ServiceExt;

use crate::api::{self, ApiContext};
use crate::auth::{self, Gate, PeerHost};
use crate::cork::Cork;
use crate::flight::{Flight, never_fail_to_close, with_messages};
use crate::request_body::RequestBody;
use crate::sessions::{ConnectionSessions, Sessions, with_session};
use crate::standby::{ConnectionRoute, Gateway, NeedsSession};
use crate::{console, limits, metrics};

/// Wide enough that a client seldom waits for a window update in the middle of a batch.
pub const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
pub const FRAME_BYTES: u32 = 1 << 20;
/// A peer that vanishes is noticed, and its session ended, within twice this time.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// How long the calls under way get to finish when the server stops.
const DRAIN_TIME: Duration = Duration::from_secs(3);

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
        context: ApiContext,
        gate: Arc<Gate>,
        sessions: Arc<Sessions>,
        gateway: Option<Arc<Gateway>>,
        stores: Arc<dyn Stores>,
    ) -> Self {
        let has_tls = gateway.as_ref().is_some_and(|it| it.tls.is_some());
        let flight = FlightServiceServer::new(Flight::new(&context, Arc::clone(&gate), has_tls))
            .max_decoding_message_size(context.limits.message_bytes);
        let in_sessions = api::sql_routes(context.clone())
            .route_service(&methods_of::<FlightServiceServer<Flight>>(), flight)
            .route_layer(middleware::from_fn(with_session))
            .route_layer(middleware::from_fn(through_leader))
            .route_layer(middleware::from_fn(never_fail_to_close))
            .route_layer(Extension(NeedsSession));
        let without_sessions = api::routes(context.clone())
            .merge(console::routes(context.clone()))
            .route_layer(middleware::from_fn(through_leader));

        let coordinator = context.engine.coordinator().clone();
        let node = metrics::Node {
            env: context.env,
            stores,
            worker: context.worker,
            engine: Some(context.engine),
        };
        let to_leader = gateway.clone();
        let is_ready = move |headers: HeaderMap| {
            let (to_leader, coordinator) = (to_leader.clone(), coordinator.clone());
            async move {
                match to_leader {
                    Some(gateway) => gateway.is_ready(&headers).await,
                    None => coordinator.is_ready(),
                }
            }
        };
        let stopping = context.tasks.stopping;
        let routes = (in_sessions.merge(without_sessions)).merge(node_routes(
            node,
            is_ready,
            stopping.clone(),
        ));
        Self {
            routes: auth::guard(routes, gate),
            sessions,
            gateway,
            stopping,
        }
    }

    pub async fn serve(
        self,
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: PeerHost,
    ) {
        let mut state = Extensions::new();
        state.insert(peer);
        state.insert(ConnectionSessions::new(self.sessions));
        if let Some(gateway) = self.gateway {
            state.insert(Arc::new(ConnectionRoute::new(gateway)));
        }
        let calls = limits::CALLS_PER_CONNECTION;
        serve_http(io, self.routes, state, calls, self.stopping).await;
    }
}

/// The route of a gRPC service.
pub fn methods_of<S: NamedService>() -> String {
    format!("/{}/{{method}}", S::NAME)
}

/// What every node answers for itself.
pub fn node_routes<F: Future<Output = bool> + Send + 'static>(
    node: metrics::Node,
    is_ready: impl Fn(HeaderMap) -> F + Clone + Send + Sync + 'static,
    stopping: CancellationToken,
) -> Router {
    let health_service = api::health_routes(is_ready.clone(), stopping);
    let readiness = move |headers| async move {
        match is_ready(headers).await {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        }
    };
    health_service
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", metrics::serve(node))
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
        routes.clone().oneshot(request).map_ok(with_messages)
    });

    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new());
    http.http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(calls_at_once)
        // A query that has its answer cancels all its scans at once, which is no attack.
        .max_pending_accept_reset_streams(calls_at_once as usize)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL);
    let io = Cork::new(io);
    let serve = async {
        let mut connection = pin!(http.serve_connection(TokioIo::new(io.clone()), service));
        if let Some(outcome) = stopping.run_until_cancelled(connection.as_mut()).await {
            return outcome;
        }
        connection.as_mut().graceful_shutdown();
        let drained = tokio::time::timeout(DRAIN_TIME, connection).await;
        drained.unwrap_or_else(|late| Err(late.into()))
    };
    if let Err(cause) = (io.around(serve).await).unwrap_or_else(|cause| Err(cause.into())) {
        tracing::debug!("a connection ended: {cause}");
    }
}

/// In a cluster, lets a call through only on the leader.
async fn through_leader(mut request: Request, next: Next) -> Response {
    let Some(route) = request.extensions_mut().remove::<Arc<ConnectionRoute>>() else {
        return next.run(request).await;
    };
    let sessions = request
        .extensions()
        .get::<Arc<ConnectionSessions>>()
        .cloned();
    let end_sessions = || sessions.iter().for_each(|it| it.leave_all());
    route.call(request, next, end_sessions).await
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use hyper::client::conn::http2;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_that_are_cancelled_before_the_server_sees_them_harm_no_other() {
        let (near, far) = tokio::io::duplex(1 << 20);
        let opened = http2::handshake(TokioExecutor::new(), TokioIo::new(near)).await;
        let (mut client, connection) = opened.unwrap();
        let mut tasks = tokio::task::JoinSet::new();
        tasks.spawn(async { connection.await.unwrap() });
        let mut call = || {
            client.send_request(
                http::Request::get("http://node/")
                    .body(Body::empty())
                    .unwrap(),
            )
        };
        let let_the_client_send = || tokio::time::sleep(Duration::from_secs(1));
        let cancelled = Vec::from_iter((0..90).map(|_| call()));
        let_the_client_send().await;
        drop(cancelled);
        let_the_client_send().await;
        let wanted = call();

        let routes = Router::new().route("/", get(async || "ok"));
        tasks.spawn(serve_http(
            far,
            routes,
            Extensions::new(),
            100,
            CancellationToken::new(),
        ));
        assert_eq!(wanted.await.unwrap().status(), StatusCode::OK);
    }
}
