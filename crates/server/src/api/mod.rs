//! The gRPC API of `proto/grebe/v1`, with reflection and the standard health service.
//!
//! A call arrives authenticated, and on the leader. Each handler checks the right that it needs.

mod call;
mod cluster;
mod health;
mod maintenance;
mod messages;
pub(crate) mod resume;
pub(crate) mod rows;
mod sql;
mod subscribe;
mod tables;
mod write;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::response::IntoResponse;
use grebe_base::Env;
use grebe_cluster::Roster;
use grebe_coordinator::{Coordinator, Worker};
use grebe_proto::v1::cluster_service_server::ClusterServiceServer;
use grebe_proto::v1::maintenance_service_server::MaintenanceServiceServer;
use grebe_proto::v1::sql_service_server::SqlServiceServer;
use grebe_proto::v1::subscribe_service_server::SubscribeServiceServer;
use grebe_proto::v1::table_service_server::TableServiceServer;
use grebe_proto::v1::write_service_server::WriteServiceServer;
use grebe_sql::Engine;
use tokio::sync::watch;
use tonic::server::NamedService;
use tonic_reflection::server::Builder;
use tower::Service;

pub use self::health::health_routes;
use self::subscribe::Subscriptions;
use crate::delivery::Delivery;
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
    pub delivery: Arc<Delivery>,
    pub env: Env,
}

impl ApiContext {
    pub fn coordinator(&self) -> &Coordinator {
        self.engine.coordinator()
    }
}

/// The services that need no session.
pub fn routes(context: ApiContext) -> Router {
    let write = WriteServiceServer::new(context.clone());
    reflection()
        .mount(write.max_decoding_message_size(context.limits.message_bytes))
        .mount(TableServiceServer::new(context.clone()))
        .mount(MaintenanceServiceServer::new(context.clone()))
        .mount(ClusterServiceServer::new(context.clone()))
        .mount(SubscribeServiceServer::new(Subscriptions::new(context)))
}

/// Its calls must come with their session.
pub fn sql_routes(context: ApiContext) -> Router {
    let limit = context.limits.message_bytes;
    Router::new().mount(SqlServiceServer::new(context).max_decoding_message_size(limit))
}

/// Older tools know only v1alpha.
fn reflection() -> Router {
    let described = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(grebe_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let compiled_in = "the descriptors are the protobuf compiler's own output";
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
