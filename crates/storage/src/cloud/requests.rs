//! Counts HTTP requests below the client's retries and paging, as the service bills them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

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
        let execute = |request: HttpRequest| {
            self.counter.0[Kind::of(&request) as usize].fetch_add(1, Ordering::Relaxed);
            self.client.execute(request)
        };
        super::full::send(request, execute).await
    }
}
