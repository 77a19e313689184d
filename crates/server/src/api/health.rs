//! `grpc.health.v1`, which says what `/readyz` says.

use std::sync::Arc;
use std::time::Duration;

use async_stream::stream;
use axum::Router;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use http::HeaderMap;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::Mount;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// Callers need no credentials, and send only a name.
const REQUEST_BYTES: usize = 1 << 10;

/// The empty name stands for the whole server.
const SERVICES: [&str; 8] = [
    "",
    "arrow.flight.protocol.FlightService",
    grebe_proto::v1::cluster_service_server::SERVICE_NAME,
    grebe_proto::v1::maintenance_service_server::SERVICE_NAME,
    grebe_proto::v1::sql_service_server::SERVICE_NAME,
    grebe_proto::v1::subscribe_service_server::SERVICE_NAME,
    grebe_proto::v1::table_service_server::SERVICE_NAME,
    grebe_proto::v1::write_service_server::SERVICE_NAME,
];

pub fn health_routes<F: Future<Output = bool> + Send + 'static>(
    is_ready: impl Fn(HeaderMap) -> F + Send + Sync + 'static,
    stopping: CancellationToken,
) -> Router {
    let is_ready = Arc::new(move |headers| is_ready(headers).boxed());
    let service = HealthServer::new(Readiness { is_ready, stopping });
    Router::new().mount(service.max_decoding_message_size(REQUEST_BYTES))
}

#[derive(Clone)]
struct Readiness {
    is_ready: Arc<dyn Fn(HeaderMap) -> BoxFuture<'static, bool> + Send + Sync>,
    stopping: CancellationToken,
}

impl Readiness {
    async fn of(&self, service: &str) -> ServingStatus {
        if !SERVICES.contains(&service) {
            ServingStatus::ServiceUnknown
        } else if !self.stopping.is_cancelled() && (self.is_ready)(HeaderMap::new()).await {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        }
    }
}

#[tonic::async_trait]
impl Health for Readiness {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self.of(&request.get_ref().service).await {
            ServingStatus::ServiceUnknown => Err(Status::not_found("there is no such service")),
            status => Ok(Response::new(response(status))),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let (server, service) = (self.clone(), request.into_inner().service);
        let changes = stream! {
            let mut last = None;
            loop {
                let is_last_look = server.stopping.is_cancelled();
                let status = server.of(&service).await;
                if last.replace(status) != Some(status) {
                    yield Ok(response(status));
                }
                if is_last_look {
                    break;
                }
                server.stopping.run_until_cancelled(sleep(WATCH_INTERVAL)).await;
            }
        };
        Ok(Response::new(changes.boxed()))
    }
}

fn response(status: ServingStatus) -> HealthCheckResponse {
    let status = status.into();
    HealthCheckResponse { status }
}
