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
use bytes::Bytes;
use grebe_base::{Env, Result};
use grebe_cluster::{Etcd, EtcdOptions};
use grebe_rpc::{HostOptions, Peering, WorkerHost, WorkerService};
use grebe_sql::QueryHost;
use grebe_storage::Stores;
use http::Extensions;
use hyper::body::Frame;

use crate::auth::{self, Gate, Users, members_only};
use crate::cluster::check_memory;
use crate::connection::{methods_of, node_routes, serve_http};
use crate::delivery::Delivery;
use crate::flight::WorkerFlight;
use crate::metrics;
use crate::port::{Listener, Tasks};
use crate::tls;

/// All of a node's calls share one connection, and some wait for others.
const CALLS_PER_CONNECTION: u32 = 1 << 16;
const OFFER_BYTES: usize = 256 << 20;

pub struct WorkerOptions {
    pub etcd: EtcdOptions,
    /// The `host:port` at which other nodes reach this one.
    pub address: String,
    pub peering: Peering,
    /// Who may fetch results from this worker, and read its metrics.
    pub users: Option<Users>,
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
        let WorkerOptions {
            peering,
            address,
            env,
            ..
        } = &options;
        (peering.authority.as_deref().map(tls::connector)).transpose()?;
        // With a secret, strangers get nothing even if no users are given.
        let users = options
            .users
            .clone()
            .or_else(|| peering.secret.as_ref().map(|_| Users::default()));
        let gate = Arc::new(Gate::in_cluster(users, peering, address, env.clone())?);
        let tasks = Tasks::new(options.env.clone());
        let host = WorkerHost::join(HostOptions {
            etcd: Etcd::connect(options.etcd, &options.env).await?,
            address: options.address,
            peering: options.peering,
            memory_bytes: options.memory_bytes,
            stores: Arc::clone(&options.stores),
            env: options.env.clone(),
        })
        .await?;
        let (worker, peers) = (Arc::clone(host.worker()), host.peers().clone());
        let queries = QueryHost::new(worker, peers, options.env.clone())?;
        let flight = WorkerFlight::new(
            queries.clone(),
            Delivery::new(options.memory_bytes, queries.memory_demand()),
            gate.clone(),
            tasks.clone(),
            options.env.clone(),
        );

        let leased = Arc::clone(&host);
        let is_ready = move |_| std::future::ready(leased.holds_lease());
        let node = metrics::Node {
            env: options.env,
            stores: options.stores,
            worker: Arc::clone(host.worker()),
            engine: None,
        };
        let routes = grpc_services(&host, &queries, flight)
            .route_layer(middleware::from_fn_with_state(host.clone(), delay_drain))
            .merge(node_routes(node, is_ready, tasks.stopping.clone()));
        let routes = auth::guard(routes, gate);
        let stopping = tasks.stopping.clone();
        tasks.accept_all(listener, move |stream, peer| {
            let (routes, stopping) = (routes.clone(), stopping.clone());
            let mut state = Extensions::new();
            state.insert(peer);
            serve_http(stream, routes, state, CALLS_PER_CONNECTION, stopping)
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

fn grpc_services(host: &Arc<WorkerHost>, queries: &QueryHost, flight: WorkerFlight) -> Router {
    let flight = Arc::new(flight);
    let for_clients = FlightServiceServer::from_arc(Arc::clone(&flight));
    // An offer names every file of the worker's share.
    let flight = FlightServiceServer::from_arc(flight).max_decoding_message_size(OFFER_BYTES);
    let flight_methods = methods_of::<FlightServiceServer<WorkerFlight>>();
    let method = |name| flight_methods.replace("{method}", name);
    (queries.routes())
        .route_service(&methods_of::<WorkerService>(), host.grpc_service())
        .route_service(&flight_methods, flight)
        .route_layer(middleware::from_fn(members_only))
        .route_service(&method("Handshake"), for_clients.clone())
        .route_service(&method("DoGet"), for_clients)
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
