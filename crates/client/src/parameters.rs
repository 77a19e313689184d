//! Statements with parameters, which the gRPC API runs in one call.

use arrow::array::RecordBatch;
use futures::stream::{self, StreamExt};
use grebe_proto::v1::sql_service_client::SqlServiceClient;
use grebe_proto::v1::{ExecuteRequest, ExecuteResponse, RowFormat};

use crate::client::MESSAGE_BYTES;
use crate::error::Effect;
use crate::session::Kind;
use crate::{Channel, Client, Error, Result, Rows, ipc};

impl Client {
    /// As [`Self::query`], with a column of `parameters` for each `?` or `$1`. A query runs for each
    /// row in turn; so does a write, which still makes one commit.
    pub async fn query_with(&self, sql: &str, parameters: &RecordBatch) -> Result<Rows> {
        let request = ExecuteRequest {
            sql: sql.to_owned(),
            parameters_arrow_ipc: ipc::encode(parameters)
                .map_err(|cause| Error::invalid(format!("cannot encode the values: {cause}")))?,
            format: RowFormat::Arrow.into(),
        };
        let (kind, mut attempts) = (Kind::of(sql), self.servers.attempts());
        loop {
            let error = match self.start(attempts.channel(), request.clone()).await {
                Ok(rows) => {
                    self.session.succeeded(kind);
                    return Ok(rows);
                }
                Err(error) => error,
            };
            let is_safe = self.session.failed(kind, &error);
            attempts.retry(error, is_safe).await?;
        }
    }

    async fn start(&self, channel: Channel, request: ExecuteRequest) -> Result<Rows> {
        let mut service = SqlServiceClient::new(channel).max_decoding_message_size(MESSAGE_BYTES);
        let in_doubt = |status| Error::from_status(&status, Effect::Possible);
        let replies = service.execute(self.session.request(request)).await;
        let mut replies = self.session.accept(replies).map_err(in_doubt)?;
        let first = replies.message().await.map_err(in_doubt)?;
        let first = first.ok_or_else(|| Error::bad_reply("it has no message"))?;

        let affected = first.affected_rows.map(|count| count as u64);
        let effect = affected.map_or(Effect::None, |_| Effect::Possible);
        let first = batch_of(first)?;
        let rest = replies
            .map(move |reply| batch_of(reply.map_err(|it| Error::from_status(&it, effect))?));
        Ok(Rows {
            schema: first.schema(),
            affected,
            batches: stream::iter([Ok(first)]).chain(rest).boxed(),
        })
    }
}

fn batch_of(reply: ExecuteResponse) -> Result<RecordBatch> {
    ipc::decode(&reply.rows.unwrap_or_default().arrow_ipc).map_err(Error::bad_reply)
}
