//! Sends the client's HTTP requests, and counts them as the service bills them.
//!
//! Only here are the tokens of an instance role or a service account seen, so here they are taken
//! out of a refusal that repeats them. And only here is a request already signed, so here a
//! put's [`Permit`](crate::Permit) is checked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use grebe_base::Env;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

use super::redact::redact;

#[derive(Clone, Copy)]
enum Kind {
    Get,
    Head,
    List,
    Put,
    Delete,
}

const NAMES: [&str; 5] = ["get", "head", "list", "put", "delete"];

impl Kind {
    fn of(request: &HttpRequest) -> Self {
        let query = request.uri().query().unwrap_or_default();
        let has = |pair| query.split('&').any(|it| it == pair);
        match request.method().as_str() {
            "GET" if has("list-type=2") || has("comp=list") => Self::List,
            "GET" => Self::Get,
            "HEAD" => Self::Head,
            "DELETE" => Self::Delete,
            "POST" if has("delete") || has("comp=batch") => Self::Delete,
            _ => Self::Put,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct RequestCounter(Arc<[AtomicU64; NAMES.len()]>);

impl RequestCounter {
    pub(super) fn totals(&self) -> Vec<(&'static str, u64)> {
        let totals = self.0.iter().map(|it| it.load(Ordering::Relaxed));
        NAMES.into_iter().zip(totals).collect()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Connector {
    pub counter: RequestCounter,
    pub env: Env,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Sender {
            client: ReqwestConnector::default().connect(options)?,
            connector: self.clone(),
        }))
    }
}

#[derive(Debug)]
struct Sender {
    client: HttpClient,
    connector: Connector,
}

#[async_trait]
impl HttpService for Sender {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Connector { counter, env } = &self.connector;
        let execute = |request: HttpRequest| {
            counter.0[Kind::of(&request) as usize].fetch_add(1, Ordering::Relaxed);
            self.client.execute(request)
        };
        let tokens = ["x-amz-security-token", "authorization"];
        let tokens = tokens.map(|name| request.headers().get(name).cloned());
        let [session, authorization] = tokens.each_ref().map(|it| it.as_ref()?.to_str().ok());
        let bearer = authorization.and_then(|it| it.strip_prefix("Bearer "));
        let hide_tokens = |text: &str| redact(text, session.into_iter().chain(bearer));
        let sent = super::retry::send(request, env, execute, hide_tokens).await;
        // The client does not repeat a request that fails in this way.
        sent.map_err(|cause| HttpError::new(HttpErrorKind::Unknown, cause))
    }
}
