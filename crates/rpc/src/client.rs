//! Calls to workers in other processes.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use async_stream::try_stream;
use async_trait::async_trait;
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_hudi::WriteStat;
use grebe_worker::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Response, Status};
use uuid::Uuid;

use crate::wire::proto::worker_client::WorkerClient;
use crate::wire::proto::{Call, Mandate, Reply};
use crate::wire::{self, MESSAGE_BYTES};
use crate::{Link, MemberChannel, RemoteWorkers};

impl Peers for RemoteWorkers {
    fn channel(&self, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>> {
        Ok(Arc::new(Remote::Peer(self.clone(), worker.clone())))
    }

    fn channel_under(&self, worker: &WorkerId, epoch: u64) -> Result<Arc<dyn WorkerChannel>> {
        let leader = self.roster().leader.as_ref().map(|it| it.registration);
        let leader = leader.ok_or_else(|| Error::unavailable("no coordinator leads"))?;
        let mandate = Mandate { epoch, leader };
        Ok(Arc::new(Remote::Led(self.link(worker)?, mandate)))
    }
}

/// Reports a failure only once the caller's next attempt would not meet the same.
async fn answer_or_reroute<T>(
    link: &Link,
    answer: impl Future<Output = Result<T, Status>>,
) -> Result<T> {
    let answer = link.await_answer(answer).await;
    if answer.is_err() {
        Box::pin(link.await_rerouting()).await;
    }
    answer
}

enum Remote {
    Led(Link, Mandate),
    Peer(RemoteWorkers, WorkerId),
}

type Client = WorkerClient<MemberChannel>;

impl Remote {
    async fn send<T, F>(
        &self,
        arguments: Bytes,
        rows: Bytes,
        method: impl FnOnce(Client, Call) -> F,
    ) -> Result<(Link, T)>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (link, mandate) = match self {
            Self::Led(link, mandate) => (link.clone(), Some(*mandate)),
            Self::Peer(workers, name) => (workers.link_soon(name).await?, None),
        };
        let call = Call {
            registration: link.member.registration,
            mandate,
            arguments,
            rows,
        };
        let client = Client::new(link.channel.clone()).max_decoding_message_size(MESSAGE_BYTES);
        let answer = answer_or_reroute(&link, method(client, call)).await?;
        Ok((link, answer.into_inner()))
    }

    async fn call<T: DeserializeOwned, F>(
        &self,
        arguments: impl Serialize,
        rows: Bytes,
        method: impl FnOnce(Client, Call) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<Reply>, Status>>,
    {
        let (_, reply) = self.send(wire::encode(&arguments)?, rows, method).await?;
        reply.into_result()
    }
}

/// The generated client's method of this name, as a value.
macro_rules! method {
    ($name:ident) => {
        |mut client: Client, call: Call| async move { client.$name(call).await }
    };
}

const NO_ROWS: Bytes = Bytes::new();

#[async_trait]
impl WorkerChannel for Remote {
    async fn stage(&self, request: StageRequest, rows: RecordBatch) -> Result<StageReceipt> {
        let encoded = wire::encode_rows(&rows)?;
        drop(rows);
        self.call(request, encoded, method!(stage)).await
    }

    async fn place(&self, request: PlaceRequest) -> Result<Placement> {
        self.call(request, NO_ROWS, method!(place)).await
    }

    async fn lookup(&self, request: LookupRequest, keys: StringArray) -> Result<Vec<Vec<Hit>>> {
        let keys = wire::encode_keys(keys)?;
        self.call(request, keys, method!(lookup)).await
    }

    async fn fetch(&self, run: Run) -> Result<Batches> {
        let opened = self.send(wire::encode(&run)?, NO_ROWS, method!(fetch));
        let (link, mut replies) = opened.await?;
        Ok(Box::pin(try_stream! {
            let mut received = 0;
            while let Some(reply) = answer_or_reroute(&link, replies.message()).await? {
                let batch = reply.into_rows()?;
                received += batch.num_rows() as u64;
                yield batch;
            }
            // gRPC can report a stream that was reset as one that ended.
            if received != run.row_count() {
                Err(link.unreachable(&Status::aborted("its rows stopped short")))?;
            }
        }))
    }

    async fn write(&self, task: WriteTask) -> Result<Written> {
        self.call(task, NO_ROWS, method!(write)).await
    }

    async fn compact(&self, task: CompactionTask) -> Result<WriteStat> {
        self.call(task, NO_ROWS, method!(compact)).await
    }

    async fn service(&self, task: ServiceTask) -> Result<ServiceOutput> {
        self.call(task, NO_ROWS, method!(service)).await
    }

    async fn discard(&self, job: Uuid) -> Result<()> {
        self.call(job, NO_ROWS, method!(discard)).await
    }

    async fn forget(&self, table: Uuid, paths: Option<Vec<String>>) -> Result<()> {
        self.call((table, paths), NO_ROWS, method!(forget)).await
    }
}
