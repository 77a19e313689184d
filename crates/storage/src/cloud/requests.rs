//! Counts HTTP requests below the client's retries and paging, as the service bills them.
//!
//! Only here are the tokens of an instance role or a service account seen, so here they are taken
//! out of a refusal that repeats them. And only here is a request already signed, so here a
//! put's [`Permit`] is checked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

use super::redact::redact;
use crate::Permit;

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

impl HttpConnector for RequestCounter {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(CountingClient {
            client: ReqwestConnector::default().connect(options)?,
            counter: self.clone(),
        }))
    }
}

#[derive(Debug)]
struct CountingClient {
    client: HttpClient,
    counter: RequestCounter,
}

#[async_trait]
impl HttpService for CountingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let refused = |cause| HttpError::new(HttpErrorKind::Unknown, cause);
        Permit::current().check().map_err(refused)?;
        let execute = |request: HttpRequest| {
            self.counter.0[Kind::of(&request) as usize].fetch_add(1, Ordering::Relaxed);
            self.client.execute(request)
        };
        let tokens = ["x-amz-security-token", "authorization"];
        let tokens = tokens.map(|name| request.headers().get(name).cloned());
        let response = super::full::send(request, execute).await?;
        if response.status().as_u16() < 300 {
            return Ok(response);
        }
        let [session, authorization] = tokens.each_ref().map(|it| it.as_ref()?.to_str().ok());
        let bearer = authorization.and_then(|it| it.strip_prefix("Bearer "));
        let (head, body) = response.into_parts();
        let text = body.bytes().await?;
        let text = redact(
            &String::from_utf8_lossy(&text),
            session.into_iter().chain(bearer),
        );
        Ok(HttpResponse::from_parts(head, text.into()))
    }
}
