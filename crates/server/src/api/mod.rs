//! The gRPC API of `proto/grebe/v1`, with reflection and the standard health service.
//!
//! A call arrives authenticated, and on the leader. Each handler checks the right that it needs.

mod health;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::response::IntoResponse;
use grebe_base::Env;
use grebe_cluster::Roster;
use grebe_coordinator::Worker;
use grebe_sql::Engine;
use tokio::sync::watch;
use tonic::server::NamedService;
use tonic_reflection::server::Builder;
use tower::Service;

pub use self::health::health_routes;
use crate::limits::Limits;
use crate::port::Tasks;

#[derive(Clone)]
pub struct ApiContext {
    pub engine: Engine,
    /// Reads the changes that subscriptions send.
    pub worker: Arc<Worker>,
    /// `None` outside a cluster.
    pub roster: Option<watch::Receiver<Arc<Roster>>>,
    pub tasks: Tasks,
    pub limits: Limits,
    pub env: Env,
}

/// The services that need no session.
pub fn routes(_context: ApiContext) -> Router {
    reflection()
}

/// Its calls must come with their session.
pub fn sql_routes(_context: ApiContext) -> Router {
    Router::new().route(
        "/grebe.v1.SqlService/{method}",
        axum::routing::any(http::StatusCode::NOT_IMPLEMENTED),
    )
}

/// Older tools know only v1alpha.
fn reflection() -> Router {
    let described = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(grebe_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let compiled_in = "the descriptors are protoc's own output";
    Router::new()
        .mount(described().build_v1().expect(compiled_in))
        .mount(described().build_v1alpha().expect(compiled_in))
}

trait Mount {
    /// Routes all the methods of a gRPC service.
    fn mount<S>(self, service: S) -> Self
    where
        S: NamedService + Service<axum::extract::Request, Error = Infallible>,
        S: Clone + Send + Sync + 'static,
        S::Response: IntoResponse,
        S::Future: Send + 'static;
}

impl Mount for Router {
    fn mount<S>(self, service: S) -> Self
    where
        S: NamedService + Service<axum::extract::Request, Error = Infallible>,
        S: Clone + Send + Sync + 'static,
        S::Response: IntoResponse,
        S::Future: Send + 'static,
    {
        self.route_service(&format!("/{}/{{method}}", S::NAME), service)
    }
}
