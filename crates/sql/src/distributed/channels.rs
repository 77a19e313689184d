//! Calls to workers. Each ends when its worker leaves the cluster or is out of reach.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow_flight::Action;
use arrow_flight::flight_service_client::FlightServiceClient;
use async_stream::try_stream;
use async_trait::async_trait;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use grebe_base::ErrorKind;
use grebe_rpc::{Link, RemoteWorkers};
use http::HeaderMap;
use url::Url;

use super::errors::incoming;
use crate::error::{from_datafusion, into_datafusion};

/// A Flight action of workers. Its one result is the number of query tasks, as 8 bytes.
pub const COUNT_TASKS_ACTION: &str = "grebe.internal.CountTasks";
/// A Flight action of workers, whose body is for [`super::QueryHost::open`]. Its one result is a
/// ticket, which is good while the call lasts. The call ends when the ticket has been read.
pub const OFFER_ACTION: &str = "grebe.internal.Offer";

const COUNT_TIMEOUT: Duration = Duration::from_secs(5);

/// The library knows workers by URL. These hold a name, which unlike an address is never reused.
pub(super) fn url_of(worker: &str) -> Result<Url> {
    Url::parse(&format!("grebe://{worker}"))
        .map_err(|cause| internal_datafusion_err!("worker {worker} has no URL: {cause}"))
}

/// `None` if the worker does not answer.
pub(super) async fn count_tasks(workers: &RemoteWorkers, worker: &str) -> Option<u64> {
    let link = workers.link(worker).ok()?;
    let ask = async {
        let mut client = FlightServiceClient::new(link.channel.clone());
        let action = Action::new(COUNT_TASKS_ACTION, "");
        client.do_action(action).await?.into_inner().message().await
    };
    let answer = tokio::time::timeout(COUNT_TIMEOUT, link.await_answer(ask)).await;
    let body = answer.ok()?.ok()??.body;
    Some(u64::from_le_bytes(body[..].try_into().ok()?))
}

pub(super) struct Channels(pub RemoteWorkers);

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let link = self.0.link_soon(url.host_str().unwrap_or_default()).await;
        Ok(Box::new(Channel(link.map_err(into_datafusion)?)))
    }
}

#[derive(Clone)]
struct Channel(Link);

impl Channel {
    fn client(&self) -> Box<dyn WorkerChannel> {
        create_worker_client(BoxCloneSyncChannel::new(self.0.channel.clone()))
    }

    async fn watch<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        let error = tokio::select! {
            biased;
            answer = answer => match answer {
                Ok(answer) => return Ok(answer),
                Err(error) => incoming(error, &self.0),
            },
            error = self.0.departed() => into_datafusion(error),
        };
        // The leader sees for itself which workers it cannot reach, but not a cut between two.
        if self.0.is_from_worker() && from_datafusion(&error).kind() == ErrorKind::Unavailable {
            Box::pin(self.0.await_rerouting()).await;
        }
        Err(error)
    }

    fn watch_all<T: Send + 'static>(
        &self,
        mut items: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let channel = self.clone();
        let watched = try_stream! {
            while let Some(item) = channel.watch(items.try_next()).await? {
                yield item;
            }
        };
        watched.boxed()
    }
}

#[async_trait]
impl WorkerChannel for Channel {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let mut client = self.client();
        let replies = client.coordinator_channel(headers, plan, messages, metrics, task);
        Ok(self.watch_all(self.watch(replies).await?))
    }

    /// One call for each partition. In a shared call, a partition that its reader does not want
    /// yet fills the buffer and stops the one that it is waiting for, as in a sorted merge.
    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let (mut client, mut streams) = (self.client(), Vec::new());
        for partition in request.target_partition_start..request.target_partition_end {
            let request = ExecuteTaskRequest {
                task_key: request.task_key,
                target_partition_start: partition,
                target_partition_end: partition + 1,
                producer_head: request.producer_head.clone(),
            };
            let opened = client.execute_task(headers.clone(), request, metrics.clone(), task);
            let opened = self.watch(opened).await?;
            streams.extend(opened.into_iter().map(|rows| self.watch_all(rows)));
        }
        Ok(streams)
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        self.watch(self.client().get_worker_info(request)).await
    }
}
