//! Calls to workers in other processes.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, StringArray};
use async_stream::try_stream;
use async_trait::async_trait;
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_cluster::{Member, Registration, Roster};
use grebe_hudi::{FileSlice, WriteStat};
use grebe_worker::*;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tonic::{Response, Status};
use uuid::Uuid;

use crate::wire::proto::worker_client::WorkerClient;
use crate::wire::proto::{Call, Mandate, Reply};
use crate::wire::{self, MESSAGE_BYTES};
use crate::{MemberChannel, Peering};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For a worker that is cut off from this node but not from etcd, and so stays a member.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// How far a stream may run ahead of its reader.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// Streams that are open and not being read must leave room for other calls.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 1 << 20;
/// A worker may be told of a new peer just before its own watch on etcd shows it.
const ROSTER_LAG: Duration = Duration::from_secs(1);

/// The members of the cluster, each behind one connection.
#[derive(Clone)]
pub struct RemoteWorkers {
    roster: watch::Receiver<Arc<Roster>>,
    connections: Arc<Mutex<HashMap<Registration, MemberChannel>>>,
    peering: Arc<Peering>,
}

/// The way to one registration of a worker.
#[derive(Clone)]
pub struct Link {
    pub member: Member,
    /// Connects when it is first used.
    pub channel: MemberChannel,
    roster: watch::Receiver<Arc<Roster>>,
}

impl RemoteWorkers {
    pub fn new(roster: watch::Receiver<Arc<Roster>>, peering: Peering) -> Self {
        Self {
            roster,
            connections: Arc::default(),
            peering: Arc::new(peering),
        }
    }

    pub fn roster(&self) -> Arc<Roster> {
        Arc::clone(&self.roster.borrow())
    }

    pub fn link(&self, worker: &str) -> Result<Link> {
        let roster = self.roster();
        let member = roster.worker(worker).cloned();
        let member = member.ok_or_else(|| has_left(worker))?;
        let mut connections = self.connections.lock();
        let channel = match connections.get(&member.registration) {
            Some(channel) => channel.clone(),
            None => {
                connections.retain(|id, _| roster.workers.iter().any(|it| it.registration == *id));
                let channel = connect(&self.peering, &member.worker.address)?;
                connections.insert(member.registration, channel.clone());
                channel
            }
        };
        Ok(Link {
            member,
            channel,
            roster: self.roster.clone(),
        })
    }

    /// Like [`Self::link`], for a name that came from another node.
    pub async fn link_soon(&self, worker: &str) -> Result<Link> {
        let mut roster = self.roster.clone();
        let listed = roster.wait_for(|roster| roster.worker(worker).is_some());
        drop(tokio::time::timeout(ROSTER_LAG, listed).await);
        self.link(worker)
    }
}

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

fn connect(peering: &Peering, address: &str) -> Result<MemberChannel> {
    let channel = (peering.endpoint(address)?)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .connect_lazy();
    let proof = peering.proof_for(address);
    Ok(MemberChannel { channel, proof })
}

fn has_left(worker: &str) -> Error {
    Error::unavailable(format!("worker {worker} has left the cluster"))
}

impl Link {
    /// Waits until this registration has ended, and gives the error for calls to it.
    pub async fn departed(&self) -> Error {
        let Member {
            registration,
            worker,
        } = &self.member;
        let mut roster = self.roster.clone();
        let is_gone = |roster: &Arc<Roster>| {
            (roster.worker(&worker.name)).is_none_or(|it| it.registration != *registration)
        };
        drop(roster.wait_for(is_gone).await);
        has_left(&worker.name)
    }

    /// A frozen worker answers nothing, so only its lease can end the wait.
    pub async fn await_answer<T>(
        &self,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            answer = answer => answer.map_err(|status| self.unreachable(&status)),
            error = self.departed() => Err(error),
        }
    }

    pub fn unreachable(&self, status: &Status) -> Error {
        let causes = iter::successors(status.source(), |&cause| cause.source());
        let cause = (causes.last()).map_or(status.message().to_owned(), ToString::to_string);
        let worker = &self.member.worker;
        Error::unavailable(format!(
            "no answer from worker {} at {}: {cause}",
            worker.name, worker.address
        ))
    }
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
        let answer = link.await_answer(method(client, call)).await?;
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
            while let Some(reply) = link.await_answer(replies.message()).await? {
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

    async fn write(&self, task: WriteTask) -> Result<WriteStat> {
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

    async fn forget(&self, table: Uuid, slices: Vec<Arc<FileSlice>>) -> Result<()> {
        self.call((table, slices), NO_ROWS, method!(forget)).await
    }
}
