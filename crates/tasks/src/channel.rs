//! The channel to a worker.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use async_trait::async_trait;
use futures::stream::BoxStream;
use grebe_base::{Error, Result};
use grebe_hudi::WriteStat;
use uuid::Uuid;

use crate::services::*;
use crate::write::*;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

#[async_trait]
pub trait WorkerChannel: Send + Sync {
    /// Checks a client's rows and keeps them, by lane, until their job is discarded.
    async fn stage(&self, request: StageRequest, rows: RecordBatch) -> Result<StageReceipt>;

    /// Decides what becomes of each staged row of one lane.
    async fn place(&self, request: PlaceRequest) -> Result<Placement>;

    /// For each slice of the request, what it knows of `keys`.
    async fn lookup(&self, request: LookupRequest, keys: StringArray) -> Result<Vec<Vec<Hit>>>;

    async fn fetch(&self, run: Run) -> Result<Batches>;

    /// Makes one file of one file group.
    async fn write(&self, task: WriteTask) -> Result<Written>;

    /// Folds a slice into a base file. Every attempt writes the same rows in the same order.
    async fn compact(&self, task: CompactionTask) -> Result<WriteStat>;

    /// Callers use `run`, which has each task's own result.
    async fn service(&self, task: ServiceTask) -> Result<ServiceOutput>;

    /// Frees the runs of a job.
    async fn discard(&self, job: Uuid) -> Result<()>;

    /// Frees what is cached of the files at these `paths`, or without any of the whole table.
    async fn forget(&self, table: Uuid, paths: Option<Vec<String>>) -> Result<()>;
}

impl dyn WorkerChannel {
    /// One piece of a table service, or of a write's rarer steps.
    pub async fn run<T: Task>(&self, task: T) -> Result<T::Output> {
        let output = T::output(self.service(task.into()).await?);
        output.ok_or_else(|| Error::internal("a worker answered another task"))
    }
}

/// How a node reaches workers.
pub trait Peers: Send + Sync {
    fn channel(&self, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>>;

    /// For the leader of `epoch`. A worker that has seen a later epoch refuses its calls.
    fn channel_under(&self, worker: &WorkerId, _epoch: u64) -> Result<Arc<dyn WorkerChannel>> {
        self.channel(worker)
    }
}
