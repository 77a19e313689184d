//! A worker's side of a query.

use std::sync::Arc;

use arrow::datatypes::Schema;
use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedConfig, DistributedExt, WorkerQueryContext, WorkerSessionBuilder,
};
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use futures::StreamExt;
use grebe_base::{Env, Error, Result};
use grebe_rpc::RemoteWorkers;
use grebe_worker::Worker;
use prost::Message;
use tokio_util::task::TaskTracker;
use tonic::server::NamedService;

use super::channels::Channels;
use super::codec::Codec;
use super::direct::Offer;
use super::task::{Task, TaskOwner};
use crate::RowStream;
use crate::error::Classify;
use crate::functions::add_builtins;
use crate::restraints::{Budget, MemoryDemand, restrain};
use crate::runtime::{Runtime, start};
use crate::scan::DivisibleScans;

/// How far one stream from another node may run ahead of its reader, beyond HTTP/2's window.
const STREAM_BUFFER_BYTES: usize = 256 << 10;

/// The most rows that a task's batches may have, if its worker allows as many.
pub(super) const BATCH_ROWS_HEADER: &str = "grebe-batch-rows";

tokio::task_local! {
    /// The task that the current call brings, for the session that the library builds in it.
    static ARRIVING: Arc<Task>;
}

/// Runs the parts of queries that coordinators send to one worker.
#[derive(Clone)]
pub struct QueryHost {
    state: Arc<SessionState>,
    budget: Arc<Budget>,
    worker: Arc<Worker>,
    peers: RemoteWorkers,
    tasks: TaskTracker,
    env: Env,
}

impl QueryHost {
    pub fn new(worker: Arc<Worker>, peers: RemoteWorkers, env: Env) -> Result<Self> {
        let runtime = Runtime::new(Arc::clone(worker.memory()), env.clone())?;
        Ok(Self {
            state: Arc::new(cluster_state(&runtime, &worker, &peers).classify()?),
            budget: runtime.budget,
            worker,
            peers,
            tasks: TaskTracker::new(),
            env,
        })
    }

    /// The tasks of queries that are running here, or waiting to be read.
    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    pub fn memory_demand(&self) -> MemoryDemand {
        MemoryDemand(Arc::clone(&self.budget))
    }

    /// The gRPC service that takes tasks and gives their rows.
    pub fn routes(&self) -> Router {
        fn name_of<S: NamedService>(_: &S) -> &'static str {
            S::NAME
        }
        let service = datafusion_distributed::Worker::from_session_builder(self.clone())
            .with_runtime_env(Arc::clone(self.state.runtime_env()))
            .into_worker_server();
        let name = name_of(&service);
        Router::new()
            .route_service(&format!("/{name}/CoordinatorChannel"), service.clone())
            .route_layer(middleware::from_fn_with_state(self.clone(), own_task))
            .route_service(&format!("/{name}/ExecuteTask"), service)
    }

    /// The rows of a coordinator's offer to a client. Nothing is read until they are polled.
    pub fn open(&self, offer: &[u8]) -> Result<RowStream> {
        let malformed = |cause| Error::invalid(format!("the offer is malformed: {cause}"));
        let offer = Offer::decode(offer).map_err(|cause| malformed(cause.to_string()))?;
        let schema = Schema::try_from(&offer.schema).map_err(|it| malformed(it.to_string()))?;
        let (context, codec) = (self.state.task_ctx(), Codec(Arc::clone(&self.worker)));
        let plan = physical_plan_from_bytes_with_extension_codec(&offer.plan, &context, &codec);
        let (plan, counted) = (plan.classify()?, self.tasks.token());
        let budget = Arc::clone(&self.budget);
        let batches = async_stream::try_stream! {
            let allowance = budget.admit(&plan, false).await;
            for await batch in start(restrain(plan, &allowance).classify()?, &context)? {
                yield batch?;
            }
            drop(counted);
        };
        Ok(RowStream::new(Arc::new(schema), batches.boxed()))
    }
}

/// A coordinator keeps this call's request open for as long as it wants the task.
async fn own_task(State(host): State<QueryHost>, request: Request, next: Next) -> Response {
    let owner = TaskOwner::new(&host.tasks);
    let task = Arc::clone(&owner.0);
    let request = request.map(|body| {
        Body::from_stream(body.into_data_stream().inspect(move |_| {
            let _held = &owner;
        }))
    });
    ARRIVING.scope(task, next.run(request)).await
}

#[async_trait]
impl WorkerSessionBuilder for QueryHost {
    async fn build_session_state(
        &self,
        mut query: WorkerQueryContext,
    ) -> DataFusionResult<SessionState> {
        self.env.fault_point("worker.query");
        let task = ARRIVING.try_with(Arc::clone);
        let task = task.map_err(|_| internal_datafusion_err!("a task came by another call"))?;
        // The library's settings and extensions are the query's; DataFusion's are this node's.
        let mut config = query.builder.config().take().unwrap_or_default();
        let mut options = self.state.config_options().as_ref().clone();
        options.extensions = config.options().extensions.clone();
        *config.options_mut() = options;
        let asked = query.headers.get(BATCH_ROWS_HEADER);
        let asked = asked.and_then(|rows| rows.to_str().ok()?.parse().ok());
        let rows = asked.unwrap_or(usize::MAX).clamp(1, config.batch_size());
        let mut config = (config.with_batch_size(rows)).with_extension(Arc::clone(&self.budget));
        connect(&mut config, &self.worker, &self.peers);
        let mut state = SessionState::clone(&self.state);
        *state.config_mut() = config.with_extension(task);
        Ok(state)
    }
}

/// The functions and settings under which coordinators plan and workers run.
pub(super) fn cluster_state(
    runtime: &Runtime,
    worker: &Arc<Worker>,
    peers: &RemoteWorkers,
) -> DataFusionResult<SessionState> {
    let mut state = runtime.state.clone();
    add_builtins(&mut state)?;
    let config = state.config_mut();
    connect(config, worker, peers);
    config.set_extension(Arc::new(DivisibleScans));
    let options = config.options_mut();
    // With one partition nothing is hashed, and so nothing is shuffled.
    options.execution.target_partitions = options.execution.target_partitions.max(2);
    let distributed = DistributedConfig::from_config_options_mut(options)?;
    // It would give each arm of a union only some of the workers, whoever owns its slices.
    distributed.children_isolator_unions = false;
    distributed.worker_connection_buffer_budget_bytes = STREAM_BUFFER_BYTES;
    Ok(state)
}

fn connect(config: &mut SessionConfig, worker: &Arc<Worker>, peers: &RemoteWorkers) {
    config.set_distributed_user_codec(Codec(Arc::clone(worker)));
    config.set_distributed_channel_resolver(Channels(peers.clone()));
}
