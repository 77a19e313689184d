//! The calls of etcd's gRPC API that Grebe makes, to one endpoint.
//!
//! The `etcd-client` crate has them too, but nobody could then build Grebe without `protoc`.

use std::sync::Arc;

use futures::channel::oneshot;
use futures::{StreamExt, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tokio::sync::Mutex;
use tonic::client::Grpc;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::Channel;
use tonic::{Code, Extensions, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::Login;
use super::messages::*;

type Result<T> = std::result::Result<T, Status>;

#[derive(Clone)]
pub(super) struct Client {
    channel: Channel,
    session: Option<Arc<Session>>,
}

struct Session {
    login: Login,
    token: Mutex<AsciiMetadataValue>,
}

/// The replies to one request on a two-way stream, which ends when this is dropped.
pub(super) struct Replies<R> {
    stream: Streaming<R>,
    _keep_open: oneshot::Sender<()>,
}

impl<R> Replies<R> {
    pub async fn next(&mut self) -> Result<Option<R>> {
        self.stream.message().await
    }
}

impl Client {
    pub fn anonymous(channel: Channel) -> Self {
        let session = None;
        Self { channel, session }
    }

    pub async fn log_in(channel: Channel, login: Login) -> Result<Self> {
        let token = Mutex::new(new_token(&channel, &login).await?);
        let session = Some(Arc::new(Session { login, token }));
        Ok(Self { channel, session })
    }

    pub async fn range(self, request: RangeRequest) -> Result<RangeResponse> {
        self.call("/etcdserverpb.KV/Range", request).await
    }

    pub async fn put(self, request: PutRequest) -> Result<PutResponse> {
        self.call("/etcdserverpb.KV/Put", request).await
    }

    pub async fn delete(self, request: DeleteRangeRequest) -> Result<Empty> {
        self.call("/etcdserverpb.KV/DeleteRange", request).await
    }

    pub async fn txn(self, request: TxnRequest) -> Result<TxnResponse> {
        self.call("/etcdserverpb.KV/Txn", request).await
    }

    pub async fn compact(self, revision: i64) -> Result<Empty> {
        let request = CompactionRequest { revision };
        self.call("/etcdserverpb.KV/Compact", request).await
    }

    pub async fn grant_lease(self, seconds: i64) -> Result<LeaseResponse> {
        let request = LeaseGrantRequest { ttl: seconds };
        self.call("/etcdserverpb.Lease/LeaseGrant", request).await
    }

    pub async fn revoke_lease(self, id: i64) -> Result<Empty> {
        let request = LeaseRequest { id };
        self.call("/etcdserverpb.Lease/LeaseRevoke", request).await
    }

    /// False if the lease is gone. A stream for each renewal leaves none to mend after a restart.
    pub async fn renew_lease(self, id: i64) -> Result<bool> {
        let renew = |headers| async {
            let method = "/etcdserverpb.Lease/LeaseKeepAlive";
            let mut replies = open(&self.channel, method, headers, LeaseRequest { id }).await?;
            let reply: Option<LeaseResponse> = replies.next().await?;
            reply.ok_or_else(|| Status::unavailable("no answer to the lease's renewal"))
        };
        Ok(self.authorized(renew).await?.ttl > 0)
    }

    pub async fn watch(self, request: WatchCreateRequest) -> Result<Replies<WatchResponse>> {
        let create_request = Some(request);
        let request = WatchRequest { create_request };
        let method = "/etcdserverpb.Watch/Watch";
        self.authorized(|headers| open(&self.channel, method, headers, request.clone()))
            .await
    }

    async fn call<Q, R>(&self, method: &'static str, request: Q) -> Result<R>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        self.authorized(|headers| unary(&self.channel, method, headers, request.clone()))
            .await
    }

    /// If the token has expired, logs in again and repeats the call, which had no effect.
    async fn authorized<T, F>(&self, send: impl Fn(MetadataMap) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let Some(session) = &self.session else {
            return send(headers(None)).await;
        };
        let tried = session.token.lock().await.clone();
        match send(headers(Some(&tried))).await {
            Err(status) if status.code() == Code::Unauthenticated => {}
            outcome => return outcome,
        }
        let mut token = session.token.lock().await;
        // Of the calls that are refused together, only the first logs in.
        if *token == tried {
            *token = new_token(&self.channel, &session.login).await?;
        }
        let renewed = headers(Some(&token));
        drop(token);
        send(renewed).await
    }
}

fn headers(token: Option<&AsciiMetadataValue>) -> MetadataMap {
    let mut headers = MetadataMap::new();
    // A member that is cut off from the others then fails calls and watches at once.
    headers.insert("hasleader", AsciiMetadataValue::from_static("true"));
    if let Some(token) = token {
        headers.insert("token", token.clone());
    }
    headers
}

async fn new_token(channel: &Channel, login: &Login) -> Result<AsciiMetadataValue> {
    let request = AuthenticateRequest {
        name: login.user.clone(),
        password: login.password.clone(),
    };
    let method = "/etcdserverpb.Auth/Authenticate";
    let reply: AuthenticateResponse = unary(channel, method, headers(None), request).await?;
    (reply.token.parse()).map_err(|_| Status::internal("the login gave a malformed token"))
}

async fn ready(channel: &Channel) -> Result<Grpc<Channel>> {
    let mut grpc = Grpc::new(channel.clone());
    (grpc.ready().await).map_err(|cause| Status::from_error(cause.into()))?;
    Ok(grpc)
}

async fn unary<R: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    headers: MetadataMap,
    request: impl Message + 'static,
) -> Result<R> {
    let request = Request::from_parts(headers, Extensions::new(), request);
    let (mut grpc, path) = (ready(channel).await?, PathAndQuery::from_static(method));
    let reply = grpc.unary(request, path, ProstCodec::default()).await?;
    Ok(reply.into_inner())
}

async fn open<R: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    headers: MetadataMap,
    request: impl Message + 'static,
) -> Result<Replies<R>> {
    // etcd's proxy ends a stream as soon as its requests end.
    let (keep_open, dropped) = oneshot::channel();
    let requests = stream::iter([request]).chain(stream::pending());
    let requests = requests.take_until(dropped);
    let requests = Request::from_parts(headers, Extensions::new(), requests);
    let (mut grpc, path) = (ready(channel).await?, PathAndQuery::from_static(method));
    let replies = grpc.streaming(requests, path, ProstCodec::default());
    Ok(Replies {
        stream: replies.await?.into_inner(),
        _keep_open: keep_open,
    })
}
