//! Calls to this process's worker.

use std::sync::Arc;

use async_stream::try_stream;
use futures::stream::{BoxStream, Stream, StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_worker::{PlaceRequest, StageRequest, WorkerChannel};
use serde::Serialize;
use tonic::{Request, Response, Status, Streaming};
use uuid::Uuid;

use crate::WorkerHost;
use crate::term::WorkerTerm;
use crate::wire::proto::reply::Outcome;
use crate::wire::proto::worker_server::{self, WorkerServer};
use crate::wire::proto::{Call, Piece, Reply};
use crate::wire::{self, MESSAGE_BYTES, decode};

pub type WorkerService = WorkerServer<WorkerHost>;

type Answer<T = Reply> = Result<Response<T>, Status>;

impl WorkerHost {
    pub fn grpc_service(self: &Arc<Self>) -> WorkerService {
        WorkerServer::from_arc(Arc::clone(self)).max_decoding_message_size(MESSAGE_BYTES)
    }

    fn admit_reader(&self, call: &Call) -> Result<WorkerTerm> {
        self.admission.lock().admit(call, &self.worker)
    }

    fn admit_leader(&self, call: &Call) -> Result<WorkerTerm> {
        if call.mandate.is_none() {
            return Err(Error::internal("only the leader may ask this of a worker"));
        }
        self.admit_reader(call)
    }

    /// Runs `work`, which keeps rows for `job`.
    async fn for_job<T>(
        &self,
        term: &WorkerTerm,
        job: Uuid,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        {
            let mut admission = self.admission.lock();
            term.check()?;
            admission.open_job(job)?;
        }
        let outcome = term.run(work).await;
        if let Err(over) = term.check() {
            // The rows may have come in just after the end of the term freed all others.
            self.worker.channel().discard(job).await?;
            return Err(over);
        }
        outcome
    }

    fn fetch_rows(&self, call: Call) -> impl Stream<Item = Result<Outcome>> + use<> {
        let (term, worker) = (self.admit_reader(&call), Arc::clone(&self.worker));
        try_stream! {
            let term = term?;
            let mut batches = worker.channel().fetch(decode(&call.arguments)?).await?;
            while let Some(batch) = term.run(batches.try_next()).await? {
                yield Outcome::Rows(wire::encode_rows(&batch)?);
            }
        }
    }
}

async fn answer<T: Serialize>(work: impl Future<Output = Result<T>>) -> Answer {
    let result = work.await.and_then(|result| wire::encode(&result));
    Ok(Response::new(Reply::of(result.map(Outcome::Result))))
}

#[tonic::async_trait]
impl worker_server::Worker for WorkerHost {
    type FetchStream = BoxStream<'static, Result<Reply, Status>>;
    type TunnelStream = BoxStream<'static, Result<Piece, Status>>;

    async fn stage(&self, call: Request<Call>) -> Answer {
        answer(async move {
            let call = call.into_inner();
            let term = self.admit_leader(&call)?;
            let request: StageRequest = decode(&call.arguments)?;
            let rows = wire::decode_rows(&call.rows)?;
            drop(call);
            (self.for_job(
                &term,
                request.job,
                self.worker.channel().stage(request, rows),
            ))
            .await
        })
        .await
    }

    async fn place(&self, call: Request<Call>) -> Answer {
        let call = call.get_ref();
        answer(async {
            let term = self.admit_leader(call)?;
            let request: PlaceRequest = decode(&call.arguments)?;
            (self.for_job(&term, request.job, self.worker.channel().place(request))).await
        })
        .await
    }

    async fn lookup(&self, call: Request<Call>) -> Answer {
        let call = call.get_ref();
        answer(async {
            let term = self.admit_reader(call)?;
            let (request, keys) = (decode(&call.arguments)?, wire::decode_keys(&call.rows)?);
            term.run(self.worker.channel().lookup(request, keys)).await
        })
        .await
    }

    async fn fetch(&self, call: Request<Call>) -> Answer<Self::FetchStream> {
        let replies = self.fetch_rows(call.into_inner()).map(Reply::of);
        Ok(Response::new(replies.map(Ok).boxed()))
    }

    async fn write(&self, call: Request<Call>) -> Answer {
        let call = call.get_ref();
        answer(async {
            let term = self.admit_leader(call)?;
            term.run(self.worker.channel().write(decode(&call.arguments)?))
                .await
        })
        .await
    }

    async fn compact(&self, call: Request<Call>) -> Answer {
        let call = call.get_ref();
        answer(async {
            let term = self.admit_leader(call)?;
            (term.run(self.worker.channel().compact(decode(&call.arguments)?))).await
        })
        .await
    }

    async fn service(&self, call: Request<Call>) -> Answer {
        let call = call.get_ref();
        answer(async {
            let term = self.admit_leader(call)?;
            (term.run(self.worker.channel().service(decode(&call.arguments)?))).await
        })
        .await
    }

    async fn discard(&self, call: Request<Call>) -> Answer {
        let call = call.get_ref();
        answer(async {
            self.admit_leader(call)?;
            let job = decode(&call.arguments)?;
            self.admission.lock().close_job(job);
            self.worker.channel().discard(job).await
        })
        .await
    }

    async fn forget(&self, call: Request<Call>) -> Answer {
        let call = call.get_ref();
        answer(async {
            self.admit_leader(call)?;
            let (table, paths) = decode(&call.arguments)?;
            self.worker.channel().forget(table, paths).await
        })
        .await
    }

    async fn tunnel(&self, pieces: Request<Streaming<Piece>>) -> Answer<Self::TunnelStream> {
        let replies = self.relay(pieces).await.map(Response::new);
        replies.map_err(|cause| Status::unavailable(cause.message()))
    }
}
