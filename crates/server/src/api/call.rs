//! What all handlers share: who calls, which table they may name, and the shapes of a reply.

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use grebe_base::{Error, Identity, Result};
use grebe_coordinator::{DEFAULT_DATABASE, Privilege, TableName};
use grebe_proto::v1;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::ApiContext;
use crate::status::to_status;

/// Enough for the next message to be computed while the last is sent.
const MESSAGES_AHEAD: usize = 2;
/// Keeps a message of a long listing far below what clients accept.
const ITEMS_PER_MESSAGE: usize = 200;

pub type Reply<T> = Result<Response<T>, Status>;
pub type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub async fn answer<In, Out, F: Future<Output = Result<Out>>>(
    request: Request<In>,
    handler: impl FnOnce(Identity, In) -> F,
) -> Reply<Out> {
    let (_, mut extensions, message) = request.into_parts();
    let who = extensions.remove::<Identity>();
    let who = who.ok_or_else(|| Status::unauthenticated("the call has no identity"))?;

    let reply = handler(who, message).await;
    reply.map(Response::new).map_err(to_status)
}

impl ApiContext {
    /// `produce` gets a task of its own, because nothing polls the reply to a client that has
    /// stopped reading. It is dropped when the client goes away.
    pub(super) fn stream<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        produce: impl FnOnce(mpsc::Sender<T>) -> F,
    ) -> Replies<T> {
        let (sender, receiver) = mpsc::channel(MESSAGES_AHEAD);
        let producing = produce(sender.clone());
        let task = self.tasks.spawn(async move {
            tokio::select! {
                outcome = producing => outcome,
                () = sender.closed() => Ok(()),
            }
        });
        let failure = stream::once(task).filter_map(async |outcome| outcome.err().map(Err));
        let messages = ReceiverStream::new(receiver).map(Ok).chain(failure);
        messages.map_err(to_status).boxed()
    }

    /// The table that a request names, if its caller may do this with it.
    pub(super) async fn permitted(
        &self,
        who: &Identity,
        needed: Privilege,
        name: &Option<v1::TableName>,
    ) -> Result<TableName> {
        let name = table_name(name)?;
        self.coordinator()
            .authorize(who, needed, &name)
            .await
            .map(|()| name)
    }

    /// For a wait that has no end of its own.
    pub(super) async fn unless_stopping<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let outcome = self.tasks.stopping.run_until_cancelled(wait).await;
        outcome.ok_or_else(|| Error::unavailable("the server is shutting down"))
    }
}

pub fn client_gone<E>(_: E) -> Error {
    Error::aborted("the client has gone away")
}

pub fn in_messages<Item: Send + 'static, T: 'static>(
    items: impl Iterator<Item = Item> + Send + 'static,
    message: fn(Vec<Item>) -> T,
) -> Replies<T> {
    let groups = stream::iter(items).chunks(ITEMS_PER_MESSAGE);
    groups.map(message).map(Ok).boxed()
}

pub fn database(name: &str) -> &str {
    Some(name)
        .filter(|name| !name.is_empty())
        .unwrap_or(DEFAULT_DATABASE)
}

pub fn table_name(name: &Option<v1::TableName>) -> Result<TableName> {
    match name {
        Some(name) if !name.table.is_empty() => {
            Ok(TableName::new(database(&name.database), &name.table))
        }
        _ => Err(Error::invalid("the request names no table")),
    }
}
