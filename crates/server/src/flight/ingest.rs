//! Bulk ingest: what its command asks for, and its messages as a stream of batches.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use arrow_flight::{FlightData, FlightDescriptor};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_sql::{IfExists, IfMissing, IngestTarget};
use tonic::{Code, Streaming};

use super::Flight;
use super::decode::Decoder;
use super::expansion::bounded_slices;
use super::session_options::check_catalog;
use crate::limits::Limits;
use crate::sessions::Session;

/// As a message's `app_metadata`, gives the ingest up. Unlike a cancel, it gets an answer, which
/// comes when all is undone.
const ABORT: &[u8] = b"grebe.abort";

impl Flight {
    pub(super) async fn ingest(
        &self,
        session: &Session,
        command: CommandStatementIngest,
        mut upload: Upload,
    ) -> Result<i64> {
        let transaction = command.transaction_id.clone().filter(|id| !id.is_empty());
        let target = target_of(command)?;
        let schema = upload.schema().await?;
        let schema = schema.ok_or_else(|| Error::invalid("the ingest ended before its schema"))?;
        let (sql, runner) = (session.sql.clone(), session.runner.clone());
        // On a task of its own, a cancelled ingest still gets to drop the table that it created.
        let ingest = async move {
            let ingest = sql.ingest(target, schema, upload.into_batches());
            runner.ingest(transaction.as_ref(), ingest).await
        };
        Ok(self.tasks.spawn(ingest).await? as i64)
    }
}

fn target_of(command: CommandStatementIngest) -> Result<IngestTarget> {
    if command.temporary {
        return Err(Error::invalid("temporary tables are not supported"));
    }
    check_catalog(command.catalog.as_deref().unwrap_or_default())?;
    let modes = command.table_definition_options.unwrap_or_default();
    let unset = |name| {
        Error::invalid(format!(
            "the ingest sets no table_definition_options.{name}"
        ))
    };
    let if_missing = match modes.if_not_exist() {
        TableNotExistOption::Create => IfMissing::Create,
        TableNotExistOption::Fail => IfMissing::Fail,
        TableNotExistOption::Unspecified => return Err(unset("if_not_exist")),
    };
    let if_exists = match modes.if_exists() {
        TableExistsOption::Append => IfExists::Append,
        TableExistsOption::Replace => IfExists::Replace,
        TableExistsOption::Fail => IfExists::Fail,
        TableExistsOption::Unspecified => return Err(unset("if_exists")),
    };
    let mut options: Vec<_> = command.options.into_iter().collect();
    options.sort();
    Ok(IngestTarget {
        database: command.schema.filter(|name| !name.is_empty()),
        table: command.table,
        if_missing,
        if_exists,
        options,
    })
}

/// The messages of one `DoPut`. They end without an error only if the client ended them.
pub struct Upload {
    messages: Streaming<FlightData>,
    /// The message that brought the descriptor may hold the schema too.
    first: Option<FlightData>,
    limits: Limits,
    decoder: Decoder,
}

impl Upload {
    pub async fn open(
        messages: Streaming<FlightData>,
        limits: Limits,
    ) -> Result<(FlightDescriptor, Self)> {
        let decoder = Decoder::new(limits.message_bytes);
        let mut upload = Self {
            messages,
            first: None,
            limits,
            decoder,
        };
        let mut first = upload.next_message().await?.ok_or_else(|| {
            Error::invalid("the call sent no command: an ingest needs a batch, even an empty one")
        })?;
        let descriptor = first.flight_descriptor.take();
        upload.first = Some(first);
        match descriptor {
            Some(descriptor) => Ok((descriptor, upload)),
            None => Err(Error::invalid(
                "the first message of DoPut has no descriptor",
            )),
        }
    }

    /// Reads up to the schema, if one comes.
    async fn schema(&mut self) -> Result<Option<SchemaRef>> {
        while self.decoder.schema().is_none() {
            match self.next_message().await? {
                Some(message) => self.decoder.decode(message)?,
                None => break,
            };
        }
        Ok(self.decoder.schema().cloned())
    }

    pub fn into_batches(self) -> BoxStream<'static, Result<RecordBatch>> {
        let limit = self.limits.message_bytes;
        let batches = stream::try_unfold(self, async |mut upload| {
            while let Some(message) = upload.next_message().await? {
                if let Some(batch) = upload.decoder.decode(message)? {
                    return Ok(Some((batch, upload)));
                }
            }
            Ok::<_, Error>(None)
        });
        batches
            .map_ok(move |batch| stream::iter(bounded_slices(batch, limit)))
            .try_flatten()
            .boxed()
    }

    async fn next_message(&mut self) -> Result<Option<FlightData>> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        let Limits {
            message_bytes,
            query_time,
        } = self.limits;
        // A stalled client holds staged rows, and perhaps a table that it has half created.
        let received = tokio::time::timeout(query_time, self.messages.message()).await;
        match received.map_err(|_| silent(query_time))? {
            Ok(Some(message)) if message.app_metadata == ABORT => {
                Err(Error::aborted("the client gave the ingest up"))
            }
            Ok(message) => Ok(message),
            Err(status) => Err(match status.code() {
                Code::Aborted => Error::aborted(status.message()),
                Code::OutOfRange => Error::exhausted(format!(
                    "a message is over the limit of {message_bytes} bytes: send smaller batches"
                )),
                _ => Error::invalid(format!(
                    "a message of the stream is cut short or malformed: {}",
                    status.message()
                )),
            }),
        }
    }
}

fn silent(limit: Duration) -> Error {
    Error::exhausted(format!(
        "the client sent nothing for the time limit of {} s (--query-seconds)",
        limit.as_secs()
    ))
}
