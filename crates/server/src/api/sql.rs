//! `SqlService`: one statement, in the caller's session.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::stream::{self, StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_proto::v1::sql_service_server::SqlService;
use grebe_proto::v1::{ExecuteRequest, ExecuteResponse, RowFormat};
use grebe_sql::{Control, Output, RowStream};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::Request;

use super::call::{Replies, Reply, answer, client_gone};
use super::rows::IpcStream;
use super::{ApiContext, rows};
use crate::computing::{apart, time_limit};
use crate::delivery::Share;
use crate::flight::bounded_slices;
use crate::sessions::{Job, Parameters, Runner, Session};

#[tonic::async_trait]
impl SqlService for ApiContext {
    type ExecuteStream = Replies<ExecuteResponse>;

    async fn execute(&self, mut request: Request<ExecuteRequest>) -> Reply<Self::ExecuteStream> {
        let session = request.extensions_mut().remove::<Arc<Session>>();
        // A statement that needs more than this checks for itself.
        answer(request, |_, request| async move {
            let session = session.ok_or_else(|| Error::internal("the call has no session"))?;
            let format = rows::row_format(request.format)?;
            let batches = parameters(request.parameters_arrow_ipc, self.limits.message_bytes)?;
            let mut job = Job::new(session.sql.prepare(&request.sql).await?);
            if !batches.is_empty() {
                job.statement = session.sql.bind(&job.statement, &batches).await?;
                let room = Vec::new();
                job.parameters = Arc::new(Parameters { batches, room });
            }
            let (api, runner) = (self.clone(), Arc::clone(&session.runner));
            let share = self.delivery.share();
            let run = |client| api.run(runner, job, format, Arc::clone(&share), client);
            let reply = self.stream(run);
            Ok(share.kept_by(reply))
        })
        .await
    }
}

impl ApiContext {
    async fn run(
        self,
        runner: Arc<Runner>,
        job: Job,
        format: RowFormat,
        share: Arc<Share>,
        client: mpsc::Sender<ExecuteResponse>,
    ) -> Result<()> {
        let (is_query, control) = (job.statement.is_query(), job.statement.control());
        let (is_light, limit) = (job.is_light(), self.limits.query_time);
        let execution = async move { runner.execute(&job).await };
        if is_query {
            let (started, api) = (Instant::now(), self.clone());
            let query = async move {
                let (affected_rows, rows) = rows_of(execution.await?);
                let send = |rows| api.send(affected_rows, rows, format, &client);
                api.delivery.deliver(rows, share, send).await
            };
            tokio::select! {
                outcome = apart(is_light, query) => outcome?,
                error = time_limit(limit) => return Err(error),
            }
            let seconds = started.elapsed().as_secs_f64();
            self.env.metrics().query_seconds.observe(seconds);
            return Ok(());
        }
        // A write outlives a cancelled call. A lock must not be granted to one.
        let output = match control {
            Some(Control::Lock) => execution.await,
            _ => self.tasks.run_to_end(is_light, limit, execution).await,
        };
        let (affected_rows, rows) = rows_of(output?);
        self.send(affected_rows, rows, format, &client).await
    }

    async fn send(
        &self,
        affected_rows: Option<i64>,
        mut result: RowStream,
        format: RowFormat,
        client: &mpsc::Sender<ExecuteResponse>,
    ) -> Result<()> {
        let first = result.batches.try_next().await?;
        let mut next = Some(first.unwrap_or_else(|| RecordBatch::new_empty(result.schema.clone())));
        while let Some(batch) = next {
            for (count, rows) in rows::pieces(&batch, format)? {
                let rows = Some(rows);
                let message = ExecuteResponse {
                    rows,
                    affected_rows,
                };
                client.send(message).await.map_err(client_gone)?;
                if affected_rows.is_none() {
                    self.env.metrics().rows_returned.inc_by(count as u64);
                }
            }
            next = result.batches.try_next().await?;
        }
        Ok(())
    }
}

/// With the count of rows affected, for a statement that changes something.
fn rows_of(output: Output) -> (Option<i64>, RowStream) {
    match output {
        Output::Rows(rows) => (None, rows),
        Output::Done { count, result } => {
            let (schema, batches) = (result.schema(), stream::iter([Ok(result)]).boxed());
            (Some(count as i64), RowStream { schema, batches })
        }
    }
}

/// They are all held at once, so together they may take only what one message may.
fn parameters(ipc: Bytes, limit: usize) -> Result<Vec<RecordBatch>> {
    /// What a value is reckoned at, since a null has no bytes until it is cast.
    const LEAST_VALUE_BYTES: usize = 8;
    if ipc.is_empty() {
        return Ok(Vec::new());
    }
    let (mut stream, mut batches, mut room) = (IpcStream::open(ipc, limit)?, Vec::new(), limit);
    while let Some(batch) = stream.next_batch()? {
        for slice in bounded_slices(batch, limit) {
            let slice = slice?;
            let least = slice.num_rows() * slice.num_columns().max(1) * LEAST_VALUE_BYTES;
            room = (room.checked_sub(grebe_worker::batch_bytes(&slice).max(least))).ok_or_else(
                || {
                    Error::exhausted(format!(
                        "the parameters take over {limit} bytes: send fewer, or use WriteService"
                    ))
                },
            )?;
            batches.push(slice);
        }
    }
    if batches.is_empty() {
        batches.push(RecordBatch::new_empty(stream.schema().clone()));
    }
    Ok(batches)
}
