//! Requests to etcd, each with a time limit, over one connection that moves on to the next
//! endpoint when it fails.

use std::error::Error as StdError;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{io, iter};

use grebe_base::{Env, Error, ErrorKind, Result, Task};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};

use super::client::Client;
use crate::Secret;

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A lasting failure is logged once in this many attempts.
const ATTEMPTS_PER_WARNING: u64 = 50;
const LEAST_LEASE: Duration = Duration::from_secs(2);

/// Leases are renewed on a thread of their own, where no query can keep them waiting.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("etcd");
    builder.enable_all().build()
});

#[derive(Clone)]
pub struct EtcdOptions {
    /// `http://host:port` or `https://host:port`, all of one etcd cluster.
    pub endpoints: Vec<String>,
    pub prefix: String,
    /// In whole seconds.
    pub lease: Duration,
    /// In PEM: who signed etcd's certificate.
    pub authority: Option<Vec<u8>>,
    pub certificate: Option<ClientCertificate>,
    pub login: Option<Login>,
    /// The cluster's, not etcd's. Nodes that have different ones do not see each other.
    pub secret: Option<Secret>,
}

/// In PEM.
#[derive(Clone)]
pub struct ClientCertificate {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl EtcdOptions {
    fn check(&self) -> Result<()> {
        if self.endpoints.is_empty() {
            return Err(Error::invalid("no etcd URL is given"));
        }
        if self.lease < LEAST_LEASE {
            let least = LEAST_LEASE.as_secs();
            return Err(Error::invalid(format!("a lease is at least {least} s")));
        }
        if self.prefix.trim_end_matches('/').is_empty() {
            return Err(Error::invalid("the etcd prefix is empty"));
        }
        let has_tls = self.authority.is_some() || self.certificate.is_some();
        for url in &self.endpoints {
            if url.contains('@') {
                return Err(Error::invalid(
                    "an etcd URL takes no user or password: use --etcd-user",
                ));
            }
            let fault = match url.split_once("://") {
                Some(("https", _)) if self.authority.is_none() => "needs --etcd-ca",
                Some(("http", _)) if has_tls => "must be https, as certificates are given",
                Some(("http" | "https", address)) if !address.is_empty() => continue,
                _ => "must be http://HOST:PORT or https://HOST:PORT",
            };
            return Err(Error::invalid(format!("the etcd URL {url} {fault}")));
        }
        Ok(())
    }

    /// Dials nothing yet, so it fails only on a malformed URL, certificate or key.
    fn channel(&self, url: &str) -> Result<Channel, transport::Error> {
        let mut endpoint = Endpoint::from_shared(url.to_owned())?;
        if let Some(authority) = &self.authority {
            let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
            if let Some(client) = &self.certificate {
                tls = tls.identity(Identity::from_pem(&client.certificate, &client.key));
            }
            endpoint = endpoint.tls_config(tls)?;
        }
        Ok(endpoint.connect_lazy())
    }

    async fn connect(&self, url: &str) -> Result<Client> {
        let channel = (self.channel(url)).map_err(|cause| Error::invalid(root_cause(&cause)))?;
        if let Some(login) = &self.login {
            match Client::log_in(channel.clone(), login.clone()).await {
                // An etcd that comes back empty has no users either.
                Err(status) if status.message().contains("authentication is not enabled") => {
                    tracing::warn!("etcd at {url} checks no passwords");
                }
                outcome => return outcome.map_err(|cause| describe(&cause)),
            }
        }
        Ok(Client::anonymous(channel))
    }
}

pub(super) struct Connection {
    options: EtcdOptions,
    pub env: Env,
    runtime: Handle,
    current: Mutex<Current>,
    pub closing: CancellationToken,
    /// What gives leases back, which closing waits for.
    pub farewells: TaskTracker,
}

#[derive(Default)]
struct Current {
    endpoint: usize,
    client: Option<Client>,
    broken: CancellationToken,
}

impl Connection {
    pub fn new(options: EtcdOptions, env: Env) -> Result<Arc<Self>> {
        options.check()?;
        let runtime = RUNTIME.as_ref().map_err(Error::exhausted)?.handle().clone();
        Ok(Arc::new(Self {
            options,
            env,
            runtime,
            current: Mutex::default(),
            closing: CancellationToken::new(),
            farewells: TaskTracker::new(),
        }))
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.options.prefix.trim_end_matches('/'))
    }

    /// Shows, in a member's record, that the node at `address` has the cluster's secret.
    pub fn seal(&self, address: &str) -> Option<String> {
        let secret = self.options.secret.as_ref();
        secret.map(|secret| secret.sign(&["member", address]))
    }

    pub fn lease_time(&self) -> Duration {
        self.options.lease
    }

    /// Short enough to try another endpoint within a lease, and long enough for a slow disk.
    fn patience(&self) -> Duration {
        (self.options.lease / 3).clamp(Duration::from_millis(1500), Duration::from_secs(5))
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        let _on_etcd_thread = self.runtime.enter();
        self.env.spawn(work)
    }

    /// Is cancelled when the connection now in use is given up.
    pub async fn broken(&self) -> CancellationToken {
        self.current.lock().await.broken.clone()
    }

    /// One attempt. After a failure, the request may still take effect.
    pub async fn request<T, F>(&self, send: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut used = None;
        let attempt = async {
            let mut current = self.current.lock().await;
            let url = &self.options.endpoints[current.endpoint];
            used = Some((url, current.broken.clone()));
            let client = match &current.client {
                Some(client) => client.clone(),
                None => current.client.insert(self.dial(url).await?).clone(),
            };
            drop(current);
            send(client).await.map_err(|cause| describe(&cause))
        };
        let patience = self.patience();
        let silent = || Error::unavailable(format!("no answer in {patience:.1?}"));
        let error = match timeout(patience, attempt).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => error,
            Err(_) => silent(),
        };
        let Some((url, broken)) = used else {
            return Err(error.context("etcd"));
        };
        // Of the requests that fail together, only the first moves on.
        if !broken.is_cancelled() {
            let mut current = self.current.lock().await;
            if !broken.is_cancelled() {
                broken.cancel();
                *current = Current {
                    endpoint: (current.endpoint + 1) % self.options.endpoints.len(),
                    ..Current::default()
                };
            }
        }
        Err(error.context(format!("etcd at {url}")))
    }

    /// The connection's own tasks stay on the thread that makes it.
    async fn dial(&self, url: &str) -> Result<Client> {
        let (options, url) = (self.options.clone(), url.to_owned());
        let patience = self.patience();
        self.spawn(async move {
            let connected = timeout(patience, options.connect(&url)).await;
            connected.map_err(|_| Error::unavailable("no answer to the login"))?
        })
        .await
    }

    /// Tries again for as long as etcd is unavailable and this node stays.
    pub async fn persist<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempts = async {
            let mut failures = 0;
            loop {
                match attempt().await {
                    Err(cause) if cause.kind() == ErrorKind::Unavailable => {
                        pause_after(&cause, &mut failures).await;
                    }
                    outcome => return outcome,
                }
            }
        };
        let outcome = self.closing.run_until_cancelled(attempts).await;
        outcome.unwrap_or_else(|| Err(super::left()))
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.farewells.close();
        if timeout(self.patience(), self.farewells.wait())
            .await
            .is_err()
        {
            tracing::warn!("etcd does not answer: this node stays listed until its lease ends");
        }
    }
}

pub(super) async fn pause_after(cause: &Error, failures: &mut u64) {
    if failures.is_multiple_of(ATTEMPTS_PER_WARNING) {
        tracing::warn!("{cause}; trying again");
    }
    *failures += 1;
    sleep(RETRY_PAUSE).await;
}

fn describe(status: &Status) -> Error {
    let message = status.source().map_or(status.message().into(), root_cause);
    let is_refusal = status.code() == Code::PermissionDenied
        || message.contains("authentication failed")
        || message.contains("user name is empty");
    if is_refusal || message.contains("certificate") || message.contains("Certificate") {
        return Error::permission_denied(message);
    }
    Error::unavailable(message)
}

fn root_cause(error: &(dyn StdError + 'static)) -> String {
    let causes = iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}
