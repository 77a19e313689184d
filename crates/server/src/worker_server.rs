//! A worker's port: the internal services, and health checks.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use bytes::Bytes;
use grebe_base::{Env, Result};
use grebe_cluster::{Etcd, EtcdOptions};
use grebe_rpc::{HostOptions, WorkerHost, WorkerService};
use grebe_sql::QueryHost;
use grebe_storage::Stores;
use http::Extensions;
use hyper::body::Frame;

use crate::cluster::check_memory;
use crate::connection::{methods_of, readiness, serve_http};
use crate::flight::WorkerFlight;
use crate::metrics;
use crate::port::{Listener, Tasks};

/// All of a node's calls share one connection, and some wait for others.
const CALLS_PER_CONNECTION: u32 = 1 << 16;
const OFFER_BYTES: usize = 256 << 20;

pub struct WorkerOptions {
    pub etcd: EtcdOptions,
    /// The `host:port` at which other nodes reach this one.
    pub address: String,
    pub memory_bytes: usize,
    pub stores: Arc<dyn Stores>,
    pub env: Env,
}

pub struct WorkerServer {
    host: Arc<WorkerHost>,
    tasks: Tasks,
}

impl WorkerServer {
    /// Returns once the worker is a member of the cluster.
    pub async fn start(options: WorkerOptions, listener: Listener) -> Result<Self> {
        check_memory(options.memory_bytes)?;
        let tasks = Tasks::new(options.env.clone());
        let host = WorkerHost::join(HostOptions {
            etcd: Etcd::connect(options.etcd, &options.env).await?,
            address: options.address,
            memory_bytes: options.memory_bytes,
            stores: Arc::clone(&options.stores),
            env: options.env.clone(),
        })
        .await?;
        let (worker, peers) = (Arc::clone(host.worker()), host.peers().clone());
        let queries = QueryHost::new(worker, peers, options.env.clone())?;
        let flight = WorkerFlight::new(queries.clone(), tasks.clone(), options.env);

        let leased = Arc::clone(&host);
        let is_ready = move || async move { readiness(leased.holds_lease()) };
        let routes = grpc_services(&host, flight)
            .merge(queries.routes())
            .route_layer(middleware::from_fn_with_state(host.clone(), delay_drain))
            .route("/healthz", get(async || "ok\n"))
            .route("/metrics", metrics::route(options.stores))
            .route("/readyz", get(is_ready));
        let stopping = tasks.stopping.clone();
        tasks.accept_all(listener, move |stream| {
            let (routes, stopping) = (routes.clone(), stopping.clone());
            serve_http(
                stream,
                routes,
                Extensions::new(),
                CALLS_PER_CONNECTION,
                stopping,
            )
        });
        Ok(Self { host, tasks })
    }

    pub fn name(&self) -> &str {
        self.host.worker().id()
    }

    /// Takes on nothing new, finishes what it holds within `limit`, and leaves the cluster.
    pub async fn drain(self, limit: Duration) {
        self.host.drain(limit).await;
        self.tasks.stop().await;
    }
}

fn grpc_services(host: &Arc<WorkerHost>, flight: WorkerFlight) -> Router {
    // An offer names every file of the worker's share.
    let flight = FlightServiceServer::new(flight).max_decoding_message_size(OFFER_BYTES);
    Router::new()
        .route_service(&methods_of::<WorkerService>(), host.grpc_service())
        .route_service(&methods_of::<FlightServiceServer<WorkerFlight>>(), flight)
}

async fn delay_drain(
    State(host): State<Arc<WorkerHost>>,
    request: Request,
    next: Next,
) -> Response {
    let _call = host.begin_call();
    let response = next.run(request).await;
    response.map(|body| Body::new(CountedBody { body, _call }))
}

/// Keeps its call counted until the last of the reply has gone.
struct CountedBody<T> {
    body: Body,
    _call: T,
}

impl<T: Unpin> hyper::body::Body for CountedBody<T> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
