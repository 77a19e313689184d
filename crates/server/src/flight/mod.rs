//! The Flight service: unpacks each call and hands it to the module that answers it.

mod actions;
mod closing;
mod decode;
mod direct;
mod encode;
mod expansion;
mod ingest;
mod metadata;
mod parameters;
mod session_options;
mod sql_info;
mod statements;
mod types;
mod wire;

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use grebe_base::{Env, Error, Result};
use grebe_coordinator::Coordinator;
use http::header::AUTHORIZATION;
use prost::Message;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, Streaming};

use crate::api::ApiContext;
use crate::auth::Gate;
use crate::delivery::Delivery;
use crate::limits::{DIRECT_READS, Limits};
use crate::port::Tasks;
use crate::sessions::{Answer, Job, Parameters, Session};
use crate::status::to_status;
pub use actions::END_TRANSACTION;
pub use closing::never_fail_to_close;
pub(crate) use decode::Decoder;
pub use direct::WorkerFlight;
use encode::schema_bytes;
pub(crate) use expansion::bounded_slices;
use ingest::Upload;
use parameters::{UNIT_BYTES, job_of};
pub use wire::with_messages;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Flight {
    coordinator: Coordinator,
    gate: Arc<Gate>,
    /// Of the URLs at which clients reach the workers.
    scheme: &'static str,
    tasks: Tasks,
    limits: Limits,
    delivery: Arc<Delivery>,
    direct_reads: Arc<Semaphore>,
    parameter_room: Arc<Semaphore>,
    env: Env,
}

impl Flight {
    pub fn new(context: &ApiContext, gate: Arc<Gate>, workers_have_tls: bool) -> Self {
        Self {
            coordinator: context.engine.coordinator().clone(),
            gate,
            scheme: if workers_have_tls {
                "grpc+tls"
            } else {
                "grpc+tcp"
            },
            tasks: context.tasks.clone(),
            limits: context.limits,
            delivery: Arc::clone(&context.delivery),
            direct_reads: Arc::new(Semaphore::new(DIRECT_READS)),
            parameter_room: Arc::new(Semaphore::new(
                context.limits.parameter_bytes() / UNIT_BYTES,
            )),
            env: context.env.clone(),
        }
    }

    /// Works out what a command will return, and changes nothing.
    async fn plan(&self, session: &Session, descriptor: &FlightDescriptor) -> Result<Answer> {
        Ok(match command_of(descriptor)? {
            Command::CommandStatementQuery(command) => Answer::Query(
                plan_statement(session, &command.query, command.transaction_id).await?,
            ),
            Command::CommandPreparedStatementQuery(command) => {
                Answer::Query(job_of(session, &command.prepared_statement_handle, None).await?)
            }
            other => Answer::Ready(metadata::answer(&self.coordinator, session, other).await?),
        })
    }

    async fn flight_info(
        &self,
        session: &Session,
        descriptor: FlightDescriptor,
    ) -> Result<FlightInfo> {
        let (answer, total_records) = match self.plan(session, &descriptor).await? {
            // Drivers fetch in the background and may cancel that, so a write cannot wait for DoGet.
            Answer::Query(job) if !job.statement.is_query() => {
                let (count, result) = self.run_update(session, job).await?;
                (Answer::Receipt(result), count)
            }
            answer => (answer, -1),
        };
        let schema = schema_bytes(&schema_of(&answer))?;
        let on_workers = match &answer {
            Answer::Query(job) => self.worker_endpoints(session, job).await?,
            _ => None,
        };
        // Unasked, several endpoints would lose rows in some drivers.
        let endpoint = on_workers.unwrap_or_else(|| {
            let ticket = Ticket::new(session.handles.issue_ticket(answer));
            vec![FlightEndpoint::new().with_ticket(ticket)]
        });
        let info = FlightInfo {
            schema,
            endpoint,
            ..FlightInfo::new()
        };
        Ok(info
            .with_total_records(total_records)
            .with_descriptor(descriptor))
    }

    /// Returns the metadata of the one reply.
    async fn put(&self, session: &Session, messages: Streaming<FlightData>) -> Result<Vec<u8>> {
        let (descriptor, upload) = Upload::open(messages, self.limits).await?;
        let record_count = match command_of(&descriptor)? {
            Command::CommandStatementIngest(command) => {
                self.ingest(session, command, upload).await?
            }
            Command::CommandStatementUpdate(command) => {
                let job = plan_statement(session, &command.query, command.transaction_id).await?;
                self.run_update(session, job).await?.0
            }
            Command::CommandPreparedStatementUpdate(command) => {
                let handle = &command.prepared_statement_handle;
                let values = self.read_parameters(upload).await?;
                let job = job_of(session, handle, Some(values)).await?;
                self.run_update(session, job).await?.0
            }
            Command::CommandPreparedStatementQuery(command) => {
                let handle = &command.prepared_statement_handle;
                // The old values go first: they hold memory, and must not outlive a failure here.
                (session.statements.bind(handle, Parameters::default())).await?;
                let values = self.read_parameters(upload).await?;
                session.statements.bind(handle, values).await?;
                let prepared_statement_handle = Some(command.prepared_statement_handle);
                return Ok(DoPutPreparedStatementResult {
                    prepared_statement_handle,
                }
                .encode_to_vec());
            }
            other => return Err(unsupported(&other)),
        };
        Ok(DoPutUpdateResult { record_count }.encode_to_vec())
    }
}

#[tonic::async_trait]
impl FlightService for Flight {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let (session, descriptor) = unpack(request)?;
        reply(self.flight_info(&session, descriptor).await)
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let (session, descriptor) = unpack(request)?;
        let answer = self.plan(&session, &descriptor).await.map_err(to_status)?;
        reply(schema_bytes(&schema_of(&answer)).map(|schema| SchemaResult { schema }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let (session, ticket) = unpack(request)?;
        let answer = session.handles.redeem_ticket(&ticket.ticket);
        let messages = match answer.map_err(to_status)? {
            Answer::Query(job) => self.run_query(&session, job, ticket.ticket),
            Answer::Ready(batch) | Answer::Receipt(batch) => {
                encode::messages(batch.schema(), stream::iter([Ok(batch)]))
            }
        };
        Ok(wire::reply_with(messages))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let (session, messages) = unpack(request)?;
        let metadata = self.put(&session, messages).await;
        reply(metadata.map(|metadata| {
            replies([PutResult {
                app_metadata: metadata.into(),
            }])
        }))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let (session, action) = unpack(request)?;
        let body = self.perform(&session, action).await;
        reply(body.map(|body| replies(body.map(arrow_flight::Result::new))))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        reply(Ok(replies(actions::list())))
    }

    /// The layers around it have checked the credentials, and add the session's token.
    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        if !self.gate.has_users() && request.metadata().contains_key(AUTHORIZATION.as_str()) {
            return reply(Err(Error::invalid(
                "this server checks no credentials: connect without a user, password or token",
            )));
        }
        reply(Ok(replies([HandshakeResponse::default()])))
    }

    // Drivers fall back to another call on UNIMPLEMENTED, and on no other code.

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Err(Status::unimplemented(
            "PollFlightInfo is not supported: use GetFlightInfo",
        ))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Err(Status::unimplemented(
            "ListFlights is not supported: use GetTables",
        ))
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        Err(Status::unimplemented("DoExchange is not supported"))
    }
}

fn unpack<T>(mut request: Request<T>) -> Result<(Arc<Session>, T), Status> {
    let session = request.extensions_mut().remove();
    let session = session.ok_or_else(|| to_status(Error::internal("the call has no session")))?;
    Ok((session, request.into_inner()))
}

fn reply<T>(outcome: Result<T>) -> Reply<T> {
    outcome.map(Response::new).map_err(to_status)
}

fn replies<T: Send + 'static>(items: impl IntoIterator<Item = T>) -> Replies<T> {
    stream::iter(items.into_iter().map(Ok).collect::<Vec<_>>()).boxed()
}

fn schema_of(answer: &Answer) -> Arc<Schema> {
    match answer {
        Answer::Query(job) => job.statement.schema(),
        Answer::Ready(batch) | Answer::Receipt(batch) => batch.schema(),
    }
}

fn command_of(descriptor: &FlightDescriptor) -> Result<Command> {
    let malformed = |cause: String| {
        Error::invalid(format!(
            "the descriptor holds no Flight SQL command: {cause}"
        ))
    };
    let any = Any::decode(descriptor.cmd.clone()).map_err(|cause| malformed(cause.to_string()))?;
    if any.type_url.is_empty() {
        return Err(malformed("it is empty, or a path".to_owned()));
    }
    Command::try_from(any).map_err(|cause| malformed(cause.to_string()))
}

fn unsupported(command: &Command) -> Error {
    let name = command.type_url().rsplit('.').next().unwrap_or_default();
    Error::invalid(format!("{name} is not supported in this call"))
}

async fn plan_statement(session: &Session, sql: &str, transaction: Option<Bytes>) -> Result<Job> {
    let transaction = transaction.filter(|id| !id.is_empty());
    session.runner.check_transaction(transaction.as_ref())?;
    Ok(Job {
        transaction,
        ..Job::new(session.sql.prepare(sql).await?)
    })
}
