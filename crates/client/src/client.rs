use std::io;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{
    CommandStatementQuery, CommandStatementUpdate, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{FlightData, FlightDescriptor};
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};

use crate::error::{Effect, root_cause};
use crate::{Code, Error, Result, Rows};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
/// Results that are open and not being read must leave room for other calls.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 1 << 20;
/// The server keeps messages small, except that it cannot split a row.
const MESSAGE_BYTES: usize = i32::MAX as usize;

/// One session. Clones share it, and their calls may run at once.
#[derive(Clone)]
pub struct Client {
    flight: FlightServiceClient<Channel>,
    /// The channel reconnects unseen. With the cookie, the server can say that the session is gone.
    cookie: Arc<Mutex<Option<AsciiMetadataValue>>>,
}

impl Client {
    /// Takes `grpc://host:port`, `grpc+tcp://host:port`, `http://host:port` or `host:port`.
    pub async fn connect(url: &str) -> Result<Self> {
        let invalid =
            |cause: &str| Error::new(Code::InvalidArgument, format!("server {url}: {cause}"));
        let address = match url.split_once("://") {
            None => url,
            Some(("grpc" | "grpc+tcp" | "http", address)) => address,
            Some(_) => return Err(invalid("the scheme must be grpc, grpc+tcp or http")),
        };
        let endpoint = Endpoint::from_shared(format!("http://{address}"));
        let endpoint = endpoint.map_err(|cause| invalid(&root_cause(&cause)))?;
        Self::on(tuned(endpoint).connect().await, url)
    }

    /// Speaks over a connection that is already open, such as a pipe to a server in this process.
    pub async fn over(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        let mut io = Some(TokioIo::new(io));
        let connector = tower::service_fn(move |_| {
            std::future::ready(
                io.take()
                    .ok_or_else(|| io::Error::other("the connection is closed")),
            )
        });
        let endpoint = tuned(Endpoint::from_static("http://localhost"));
        Self::on(
            endpoint.connect_with_connector(connector).await,
            "the server",
        )
    }

    fn on(channel: Result<Channel, tonic::transport::Error>, server: &str) -> Result<Self> {
        let channel = channel.map_err(|cause| {
            Error::new(
                Code::Unavailable,
                format!("cannot reach {server}: {}", root_cause(&cause)),
            )
        })?;
        let flight = FlightServiceClient::new(channel).max_decoding_message_size(MESSAGE_BYTES);
        Ok(Self {
            flight,
            cookie: Arc::default(),
        })
    }

    /// Runs any one statement. What is not a query gives one row, which starts with its count.
    pub async fn query(&self, sql: &str) -> Result<Rows> {
        let command = CommandStatementQuery {
            query: sql.to_owned(),
            transaction_id: None,
        };
        let mut flight = self.flight.clone();
        let info = flight
            .get_flight_info(self.request(descriptor(&command)))
            .await;
        let info = self
            .accept(info)
            .map_err(|status| Error::from_status(&status, Effect::Possible))?;

        let affected = u64::try_from(info.total_records).ok();
        let effect = affected.map_or(Effect::None, |_| Effect::Possible);
        let ticket = match &info.endpoint[..] {
            [endpoint] => endpoint.ticket.clone(),
            _ => None,
        };
        let ticket = ticket.ok_or_else(|| Error::bad_reply("it should hold exactly one ticket"))?;
        let schema = Arc::new(info.try_decode_schema().map_err(Error::bad_reply)?);

        let messages = self.accept(flight.do_get(self.request(ticket)).await);
        let messages = messages.map_err(|status| Error::from_status(&status, effect))?;
        let batches = FlightRecordBatchStream::new_from_flight_data(messages.err_into());
        let batches = batches
            .map_err(move |error| Error::from_flight(error, effect))
            .boxed();
        Ok(Rows {
            schema,
            affected,
            batches,
        })
    }

    /// Runs one statement, and returns how many rows it affected.
    pub async fn execute(&self, sql: &str) -> Result<u64> {
        let command = CommandStatementUpdate {
            query: sql.to_owned(),
            transaction_id: None,
        };
        let message = FlightData::new().with_descriptor(descriptor(&command));
        let count = self.put(self.request(stream::iter([message]))).await;
        count.map_err(|status| Error::from_status(&status, Effect::Possible))
    }

    pub(crate) async fn put(
        &self,
        request: Request<impl Stream<Item = FlightData> + Send + 'static>,
    ) -> Result<u64, Status> {
        let mut replies = self.accept(self.flight.clone().do_put(request).await)?;
        let mut count = None;
        while let Some(reply) = replies.message().await? {
            let result = DoPutUpdateResult::decode(reply.app_metadata).ok();
            count = result.and_then(|result| u64::try_from(result.record_count).ok());
        }
        count.ok_or_else(|| Status::unknown("the server's reply holds no count"))
    }

    pub(crate) fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(cookie) = self.cookie.lock().clone() {
            request.metadata_mut().insert("cookie", cookie);
        }
        request
    }

    fn accept<T>(&self, reply: Result<Response<T>, Status>) -> Result<T, Status> {
        let metadata = reply
            .as_ref()
            .map_or_else(Status::metadata, Response::metadata);
        if let Some(cookie) = metadata.get("set-cookie") {
            *self.cookie.lock() = Some(cookie.clone());
        }
        reply.map(Response::into_inner)
    }
}

fn tuned(endpoint: Endpoint) -> Endpoint {
    endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
}

pub(crate) fn descriptor(command: &impl ProstMessageExt) -> FlightDescriptor {
    FlightDescriptor::new_cmd(command.as_any().encode_to_vec())
}
