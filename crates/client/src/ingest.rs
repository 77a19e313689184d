//! Bulk ingest. The server commits when the request ends, so it ends in one case only: all of the
//! input was read without an error.

use std::collections::HashMap;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::sql::{
    CommandStatementIngest, TableDefinitionOptions, TableExistsOption, TableNotExistOption,
};
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tonic::CancellationHandle;

use crate::error::Effect;
use crate::session::Kind;
use crate::sql::descriptor;
use crate::{Client, Code, Error, Result};

/// Asks the server to undo the ingest, and to answer when it has.
const ABORT: &str = "grebe.abort";
/// How long to wait for that answer before resetting the call.
const ABORT_WAIT: Duration = Duration::from_secs(10);

/// What to do about the table. Rows that are appended to a table with a key are upserts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IngestMode {
    /// It must exist.
    #[default]
    Append,
    /// It must not exist.
    Create,
    CreateOrAppend,
    /// A table of that name gives way to a new one.
    Replace,
}

#[derive(Clone, Debug, Default)]
pub struct Ingest {
    /// The session's, if `None`.
    pub database: Option<String>,
    pub table: String,
    pub mode: IngestMode,
    /// `grebe.operation`, `grebe.partial` and `grebe.add_columns`; for a new table,
    /// `grebe.partitioned_by` and its properties.
    pub options: HashMap<String, String>,
}

impl Ingest {
    pub fn new(table: impl Into<String>, mode: IngestMode) -> Self {
        Self {
            table: table.into(),
            mode,
            ..Self::default()
        }
    }

    #[must_use]
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(name.into(), value.into());
        self
    }

    fn into_command(self) -> CommandStatementIngest {
        let (if_missing, if_exists) = match self.mode {
            IngestMode::Append => (TableNotExistOption::Fail, TableExistsOption::Append),
            IngestMode::Create => (TableNotExistOption::Create, TableExistsOption::Fail),
            IngestMode::CreateOrAppend => (TableNotExistOption::Create, TableExistsOption::Append),
            IngestMode::Replace => (TableNotExistOption::Create, TableExistsOption::Replace),
        };
        CommandStatementIngest {
            table_definition_options: Some(TableDefinitionOptions {
                if_not_exist: if_missing.into(),
                if_exists: if_exists.into(),
            }),
            table: self.table,
            schema: self.database,
            options: self.options,
            ..CommandStatementIngest::default()
        }
    }
}

impl Client {
    /// Writes all of `batches` as one commit, and returns the number of rows. Nothing is written
    /// if the stream gives an error, which is then returned, or if this future is dropped before
    /// the stream has ended. It is tried once, since the stream cannot be read again.
    pub async fn ingest(
        &self,
        target: Ingest,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<u64> {
        let mut messages = FlightDataEncoderBuilder::new()
            .with_flight_descriptor(Some(descriptor(&target.into_command())))
            .with_schema(schema.clone())
            .build(batches.map(move |batch| {
                let batch = batch.and_then(|batch| check_columns(batch, &schema));
                batch.map_err(|error| FlightError::ExternalError(Box::new(error)))
            }));

        let (outbox, outgoing) = mpsc::channel(1);
        let mut request = self.session.request(());
        let cancel = request.cancellation_handle();
        let request = request.map(|()| request_stream(outgoing, cancel));
        let mut attempts = self.servers.attempts();
        let mut reply = pin!(self.put(attempts.channel(), request));

        let send_all = async {
            while let Some(message) = messages.try_next().await.map_err(input_error)? {
                if outbox.send(Outgoing::Message(message)).await.is_err() {
                    return Ok(Effect::None);
                }
            }
            Ok(outbox
                .send(Outgoing::End)
                .await
                .map_or(Effect::None, |()| Effect::Possible))
        };
        let (reply, effect) = tokio::select! {
            refusal = &mut reply => (refusal, Effect::None),
            sent = send_all => match sent {
                Ok(effect) => (reply.await, effect),
                Err(error) => {
                    let abort = Outgoing::Message(FlightData::new().with_app_metadata(ABORT));
                    let undone = futures::future::join(outbox.send(abort), reply);
                    drop(tokio::time::timeout(ABORT_WAIT, undone).await);
                    return Err(error);
                }
            },
        };
        let reply = reply.map_err(|status| Error::from_status(&status, effect));
        reply.inspect_err(|error| {
            self.session.failed(Kind::Change, error);
            attempts.note(error);
        })
    }
}

enum Outgoing {
    Message(FlightData),
    End,
}

/// Ends on [`Outgoing::End`] alone. If the sender just goes away, the call is reset.
fn request_stream(
    mut outgoing: mpsc::Receiver<Outgoing>,
    cancel: CancellationHandle,
) -> impl Stream<Item = FlightData> {
    let mut cancel = Some(cancel);
    stream::poll_fn(move |context| match ready!(outgoing.poll_recv(context)) {
        Some(Outgoing::Message(message)) => Poll::Ready(Some(message)),
        Some(Outgoing::End) => Poll::Ready(None),
        None => {
            if let Some(cancel) = cancel.take() {
                cancel.cancel();
            }
            Poll::Pending
        }
    })
    .fuse()
}

/// The encoder would match columns by position and cast them, turning what does not fit into null.
fn check_columns(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (given, declared) = (batch.schema_ref().fields(), schema.fields());
    let same = given.len() == declared.len()
        && given.iter().zip(declared).all(|(given, declared)| {
            given.name() == declared.name() && given.data_type() == declared.data_type()
        });
    if !same {
        let message = format!(
            "a batch has the columns {}, and the ingest {schema}",
            batch.schema()
        );
        return Err(Error::new(Code::InvalidArgument, message));
    }
    Ok(batch)
}

fn input_error(error: FlightError) -> Error {
    let own = match &error {
        FlightError::ExternalError(cause) => cause.downcast_ref::<Error>().cloned(),
        _ => None,
    };
    own.unwrap_or_else(|| {
        Error::new(
            Code::InvalidArgument,
            format!("cannot encode a batch: {error}"),
        )
    })
}
