//! Running a planned statement: a write to its end, a query for as long as it is wanted.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_flight::{FlightEndpoint, Ticket};
use bytes::Bytes;
use futures::stream::{self, StreamExt, TryStreamExt};
use grebe_base::{Env, Error, Result};
use grebe_sql::{Control, Output, RowStream};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;

use super::wire::Messages;
use super::{Flight, encode};
use crate::computing::{apart, time_limit};
use crate::delivery::Delivery;
use crate::port::Tasks;
use crate::sessions::{Job, Session};

/// Enough for the next message to be computed while the last is sent.
const MESSAGES_AHEAD: usize = 2;

impl Flight {
    /// Returns the count of rows affected and the result. A cancelled call does not stop the
    /// statement, which would leave its client unable to tell how far it got.
    pub(super) async fn run_update(
        &self,
        session: &Session,
        job: Job,
    ) -> Result<(i64, RecordBatch)> {
        let (runner, limit) = (session.runner.clone(), self.limits.query_time);
        let is_lock = job.statement.control() == Some(Control::Lock);
        let is_light = job.is_light();
        let run = async move {
            match runner.execute(&job).await? {
                Output::Done { count, result } => Ok((count as i64, result)),
                // Scripts hold queries too. Their errors matter, and their rows do not.
                Output::Rows(rows) => {
                    rows.batches.try_for_each(async |_| Ok(())).await?;
                    Ok((0, RecordBatch::new_empty(rows.schema)))
                }
            }
        };
        // A client that has given up waiting must not come to hold the lock unawares.
        match is_lock {
            true => run.await,
            false => self.tasks.run_to_end(is_light, limit, run).await,
        }
    }

    pub(super) fn run_query(&self, session: &Session, job: Job, ticket: Bytes) -> Messages {
        let (runner, limit) = (session.runner.clone(), self.limits.query_time);
        let is_light = job.is_light();
        let rows = async move {
            Ok(match runner.execute(&job).await? {
                Output::Rows(rows) => rows,
                Output::Done { result, .. } => RowStream {
                    schema: job.statement.schema(),
                    batches: stream::iter([Ok(result)]).boxed(),
                },
            })
        };
        let cancelled = session.handles.cancellation(ticket);
        let stop = async move {
            tokio::select! {
                error = time_limit(limit) => error,
                () = cancelled => Error::aborted("the query was cancelled"),
            }
        };
        send_rows(&self.tasks, &self.delivery, &self.env, is_light, rows, stop)
    }

    /// `None` unless the client is to fetch the rows from the workers.
    pub(super) async fn worker_endpoints(
        &self,
        session: &Session,
        job: &Job,
    ) -> Result<Option<Vec<FlightEndpoint>>> {
        let Ok(seat) = self.direct_reads.clone().try_acquire_owned() else {
            return Ok(None);
        };
        let offer = session.sql.offer(&job.statement);
        let Some(mut read) = session.runner.read(job.transaction.as_ref(), offer).await? else {
            return Ok(None);
        };
        let endpoints = read.endpoints.iter().map(|endpoint| {
            let ticket = self.gate.seal_ticket(&session.who, &endpoint.ticket);
            FlightEndpoint::new()
                .with_ticket(Ticket::new(ticket))
                .with_location(format!("{}://{}", self.scheme, endpoint.address))
        });
        let endpoints: Vec<_> = endpoints.collect();
        let tickets = endpoints.iter().filter_map(|it| it.ticket.clone());
        let cancelled = tickets.map(|it| Box::pin(session.handles.cancellation(it.ticket)));
        let mut cancelled: stream::FuturesUnordered<_> = cancelled.collect();
        let (limit, stopping) = (self.limits.query_time, self.tasks.stopping.clone());
        self.tasks.spawn(async move {
            tokio::select! {
                _ = tokio::time::timeout(limit, read.finished()) => {}
                _ = cancelled.next() => {}
                () = stopping.cancelled() => {}
            }
            drop((read, seat));
            Ok(())
        });
        Ok(Some(endpoints))
    }
}

/// The query has its own task, because nothing polls the reply to a client that has stopped
/// reading, and what it holds must still go when `stop` comes. Dropping the stream stops it.
pub(super) fn send_rows(
    tasks: &Tasks,
    delivery: &Arc<Delivery>,
    env: &Env,
    is_light: bool,
    rows: impl Future<Output = Result<RowStream>> + Send + 'static,
    stop: impl Future<Output = Error> + Send + 'static,
) -> Messages {
    let (sender, receiver) = mpsc::channel(MESSAGES_AHEAD);
    let (env, started) = (env.clone(), Instant::now());
    let (delivery, share) = (Arc::clone(delivery), delivery.share());
    let (client, unsent) = (sender.clone(), Arc::clone(&share));
    let send = move |rows: RowStream| async move {
        let returned = env.metrics().rows_returned.clone();
        let batches = rows.batches.inspect_ok(move |batch| {
            returned.inc_by(batch.num_rows() as u64);
        });
        let mut messages = encode::messages(rows.schema, batches);
        while let Some(message) = messages.try_next().await? {
            if client.send(Ok(message)).await.is_err() {
                break;
            }
        }
        let seconds = started.elapsed().as_secs_f64();
        env.metrics().query_seconds.observe(seconds);
        Ok(())
    };
    let produce = apart(is_light, async move {
        delivery.deliver(rows.await?, share, send).await
    });
    let task = tasks.spawn(async move {
        tokio::select! {
            outcome = produce => outcome,
            error = stop => Err(error),
            () = sender.closed() => Ok(()),
        }
    });
    // Only the task's outcome tells a whole result from one that a failure or a panic ended.
    let failure = stream::once(task).filter_map(async |outcome| outcome.err().map(Err));
    unsent.kept_by(ReceiverStream::new(receiver).chain(failure))
}
