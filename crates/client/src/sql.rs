//! Statements, over Flight SQL.

use std::sync::Arc;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{
    CommandStatementQuery, CommandStatementUpdate, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{FlightData, FlightDescriptor, FlightInfo};
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Status};

use crate::client::MESSAGE_BYTES;
use crate::error::Effect;
use crate::session::Kind;
use crate::{Channel, Client, Error, Result, Rows};

impl Client {
    /// Runs any one statement. What is not a query gives one row, which starts with its count.
    pub async fn query(&self, sql: &str) -> Result<Rows> {
        let (kind, mut attempts) = (Kind::of(sql), self.servers.attempts());
        loop {
            let (error, has_run) = match self.submit(attempts.channel(), sql).await {
                Err(error) => (error, false),
                Ok(info) => {
                    self.session.succeeded(kind);
                    let has_run = info.total_records >= 0;
                    match self.fetch(attempts.channel(), info).await {
                        Ok(rows) => return Ok(rows),
                        Err(error) => (error, has_run),
                    }
                }
            };
            let is_safe = self.session.failed(kind, &error) && !has_run;
            attempts.retry(error, is_safe).await?;
        }
    }

    /// Runs one statement, and returns how many rows it affected.
    pub async fn execute(&self, sql: &str) -> Result<u64> {
        let command = CommandStatementUpdate {
            query: sql.to_owned(),
            transaction_id: None,
        };
        let message = FlightData::new().with_descriptor(descriptor(&command));
        let (kind, mut attempts) = (Kind::of(sql), self.servers.attempts());
        loop {
            let request = self.session.request(stream::iter([message.clone()]));
            let error = match self.put(attempts.channel(), request).await {
                Ok(count) => {
                    self.session.succeeded(kind);
                    return Ok(count);
                }
                Err(status) => Error::from_status(&status, Effect::Possible),
            };
            let is_safe = self.session.failed(kind, &error);
            attempts.retry(error, is_safe).await?;
        }
    }

    /// Plans a query, and runs any other statement.
    async fn submit(&self, channel: Channel, sql: &str) -> Result<FlightInfo> {
        let command = CommandStatementQuery {
            query: sql.to_owned(),
            transaction_id: None,
        };
        let request = self.session.request(descriptor(&command));
        let info = flight(channel).get_flight_info(request).await;
        (self.session.accept(info)).map_err(|status| Error::from_status(&status, Effect::Possible))
    }

    async fn fetch(&self, channel: Channel, info: FlightInfo) -> Result<Rows> {
        let affected = u64::try_from(info.total_records).ok();
        let effect = affected.map_or(Effect::None, |_| Effect::Possible);
        let ticket = match &info.endpoint[..] {
            [endpoint] => endpoint.ticket.clone(),
            _ => None,
        };
        let ticket = ticket.ok_or_else(|| Error::bad_reply("it should hold exactly one ticket"))?;
        let schema = Arc::new(info.try_decode_schema().map_err(Error::bad_reply)?);

        let messages = flight(channel).do_get(self.session.request(ticket)).await;
        let messages = self.session.accept(messages);
        let messages = messages.map_err(|status| Error::from_status(&status, effect))?;
        let mut batches = FlightRecordBatchStream::new_from_flight_data(messages.err_into())
            .map_err(move |error| Error::from_flight(error, effect))
            .fuse();
        // Until the caller has seen a row, the query can still start again.
        let first = match self.servers.retries() {
            true => batches.try_next().await?,
            false => None,
        };
        Ok(Rows {
            schema,
            affected,
            batches: stream::iter(first.map(Ok)).chain(batches).boxed(),
        })
    }

    pub(crate) async fn put(
        &self,
        channel: Channel,
        request: Request<impl Stream<Item = FlightData> + Send + 'static>,
    ) -> Result<u64, Status> {
        let mut replies = self.session.accept(flight(channel).do_put(request).await)?;
        let mut count = None;
        while let Some(reply) = replies.message().await? {
            let result = DoPutUpdateResult::decode(reply.app_metadata).ok();
            count = result.and_then(|result| u64::try_from(result.record_count).ok());
        }
        count.ok_or_else(|| Status::unknown("the server's reply holds no count"))
    }
}

fn flight(channel: Channel) -> FlightServiceClient<Channel> {
    FlightServiceClient::new(channel).max_decoding_message_size(MESSAGE_BYTES)
}

pub(crate) fn descriptor(command: &impl ProstMessageExt) -> FlightDescriptor {
    FlightDescriptor::new_cmd(command.as_any().encode_to_vec())
}
