//! Running a planned statement: a write to its end, a query for as long as it is wanted.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow_flight::{FlightData, FlightEndpoint, Ticket};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_sql::{Output, Prepared, RowStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Flight, encode};
use crate::port::Tasks;
use crate::sessions::Session;

/// Enough for the next message to be computed while the last is sent.
const MESSAGES_AHEAD: usize = 2;

impl Flight {
    /// Returns the count of rows affected and the result. A cancelled call does not stop the
    /// statement, which would leave its client unable to tell how far it got.
    pub(super) async fn run_update(
        &self,
        session: &Session,
        statement: Prepared,
    ) -> Result<(i64, RecordBatch)> {
        let (sql, limit) = (session.sql.clone(), self.limits.query_time);
        let run = async move {
            match sql.execute(&statement).await? {
                Output::Done { count, result } => Ok((count as i64, result)),
                // Scripts hold queries too. Their errors matter, and their rows do not.
                Output::Rows(rows) => {
                    tokio::select! {
                        outcome = rows.batches.try_for_each(async |_| Ok(())) => outcome?,
                        error = time_limit(limit) => return Err(error),
                    }
                    Ok((0, RecordBatch::new_empty(rows.schema)))
                }
            }
        };
        self.tasks.spawn(run).await
    }

    pub(super) fn run_query(
        &self,
        session: &Session,
        statement: Prepared,
    ) -> BoxStream<'static, Result<FlightData>> {
        let (sql, limit) = (session.sql.clone(), self.limits.query_time);
        let rows = async move {
            Ok(match sql.execute(&statement).await? {
                Output::Rows(rows) => rows,
                Output::Done { result, .. } => RowStream {
                    schema: statement.schema(),
                    batches: stream::iter([Ok(result)]).boxed(),
                },
            })
        };
        send_rows(&self.tasks, rows, time_limit(limit))
    }

    /// `None` unless the client is to fetch the rows from the workers.
    pub(super) async fn worker_endpoints(
        &self,
        session: &Session,
        statement: &Prepared,
    ) -> Result<Option<Vec<FlightEndpoint>>> {
        let Ok(seat) = self.direct_reads.clone().try_acquire_owned() else {
            return Ok(None);
        };
        let Some(mut read) = session.sql.offer(statement).await? else {
            return Ok(None);
        };
        let endpoints = read.endpoints.iter().map(|endpoint| {
            FlightEndpoint::new()
                .with_ticket(Ticket::new(endpoint.ticket.clone()))
                .with_location(format!("grpc+tcp://{}", endpoint.address))
        });
        let endpoints = endpoints.collect();
        let (limit, stopping) = (self.limits.query_time, self.tasks.stopping.clone());
        self.tasks.spawn(async move {
            let wait = tokio::time::timeout(limit, read.finished());
            stopping.run_until_cancelled(wait).await;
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
    rows: impl Future<Output = Result<RowStream>> + Send + 'static,
    stop: impl Future<Output = Error> + Send + 'static,
) -> BoxStream<'static, Result<FlightData>> {
    let (sender, receiver) = mpsc::channel(MESSAGES_AHEAD);
    let task = tasks.spawn(async move {
        let produce = async {
            let rows = rows.await?;
            let mut messages = encode::messages(&rows.schema, rows.batches);
            while let Some(message) = messages.try_next().await? {
                if sender.send(Ok(message)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        tokio::select! {
            outcome = produce => outcome,
            error = stop => Err(error),
            () = sender.closed() => Ok(()),
        }
    });
    // Only the task's outcome tells a whole result from one that a failure or a panic ended.
    let failure = stream::once(task).filter_map(async |outcome| outcome.err().map(Err));
    ReceiverStream::new(receiver).chain(failure).boxed()
}

async fn time_limit(limit: Duration) -> Error {
    tokio::time::sleep(limit).await;
    Error::exhausted(format!(
        "the query was not run and fetched within the time limit of {} s (--query-seconds)",
        limit.as_secs()
    ))
}
