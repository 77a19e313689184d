//! Running a planned statement: a write to its end, a query for as long as it is wanted.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow_flight::FlightData;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_sql::{Output, Prepared};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Flight, encode};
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
                    within(limit, rows.batches.try_for_each(async |_| Ok(()))).await?;
                    Ok((0, RecordBatch::new_empty(rows.schema)))
                }
            }
        };
        self.tasks.spawn(run).await
    }

    /// The query has its own task, because nothing polls the reply to a client that has stopped
    /// reading, and its locks must still go at the time limit. Dropping the stream stops it.
    pub(super) fn run_query(
        &self,
        session: &Session,
        statement: Prepared,
    ) -> BoxStream<'static, Result<FlightData>> {
        let (sql, limit) = (session.sql.clone(), self.limits.query_time);
        let (sender, receiver) = mpsc::channel(MESSAGES_AHEAD);
        let task = self.tasks.spawn(async move {
            let produce = async {
                let batches = match sql.execute(&statement).await? {
                    Output::Rows(rows) => rows.batches,
                    Output::Done { result, .. } => stream::iter([Ok(result)]).boxed(),
                };
                let mut messages = encode::messages(&statement.schema(), batches);
                while let Some(message) = messages.try_next().await? {
                    if sender.send(Ok(message)).await.is_err() {
                        break;
                    }
                }
                Ok(())
            };
            tokio::select! {
                outcome = within(limit, produce) => outcome,
                () = sender.closed() => Ok(()),
            }
        });
        // Only the task's outcome tells a whole result from one that a failure or a panic ended.
        let failure = stream::once(task).filter_map(async |outcome| outcome.err().map(Err));
        ReceiverStream::new(receiver).chain(failure).boxed()
    }
}

async fn within(limit: Duration, query: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::time::timeout(limit, query)
        .await
        .unwrap_or_else(|_| {
            Err(Error::exhausted(format!(
                "the query was not run and fetched within the time limit of {} s (--query-seconds)",
                limit.as_secs()
            )))
        })
}
