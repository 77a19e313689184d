//! The coordinators that a client knows, and trying a call again on the next one.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Endpoint;

use crate::error::root_cause;
use crate::options::{Credentials, tuned};
use crate::{Code, ConnectOptions, Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A connection with its credentials, as the generated clients of [`crate::api`] take it.
pub type Channel = InterceptedService<tonic::transport::Channel, Credentials>;

pub(crate) struct Servers {
    channels: Vec<Channel>,
    current: AtomicUsize,
    retry_for: Duration,
}

impl Servers {
    /// Starts with the first that answers. The others are connected to when their turn comes.
    pub async fn connect(urls: &str, options: &ConnectOptions) -> Result<Self> {
        let credentials = options.credentials()?;
        let urls: Vec<_> = urls.split(',').map(str::trim).collect();
        let endpoints = urls.iter().map(|url| options.endpoint(url));
        let endpoints = endpoints.collect::<Result<Vec<_>>>()?;
        let mut channels: Vec<_> = endpoints.iter().map(Endpoint::connect_lazy).collect();
        let mut failures = Vec::new();
        for (at, endpoint) in endpoints.iter().enumerate() {
            match endpoint.connect().await {
                Ok(channel) => channels[at] = channel,
                Err(cause) => {
                    failures.push(cannot_reach(urls[at], &cause));
                    continue;
                }
            }
            let with_credentials = |channel| Channel::new(channel, credentials.clone());
            return Ok(Self {
                channels: channels.into_iter().map(with_credentials).collect(),
                current: AtomicUsize::new(at),
                retry_for: options.retry_for,
            });
        }
        Err(Error::new(Code::Unavailable, failures.join("; ")))
    }

    pub async fn over(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        let mut io = Some(TokioIo::new(io));
        let connector = tower::service_fn(move |_| {
            let closed = || io::Error::other("the connection is closed");
            std::future::ready(io.take().ok_or_else(closed))
        });
        let endpoint = tuned(Endpoint::from_static("http://localhost"));
        let channel = (endpoint.connect_with_connector(connector).await)
            .map_err(|cause| Error::new(Code::Unavailable, cannot_reach("the server", &cause)))?;
        Ok(Self {
            channels: vec![Channel::new(channel, Credentials::default())],
            current: AtomicUsize::new(0),
            retry_for: Duration::ZERO,
        })
    }

    pub fn attempts(&self) -> Attempts<'_> {
        Attempts {
            servers: self,
            server: self.current.load(Relaxed),
            first_failure: None,
            pause: FIRST_PAUSE,
        }
    }

    pub fn retries(&self) -> bool {
        !self.retry_for.is_zero()
    }
}

fn cannot_reach(server: &str, cause: &tonic::transport::Error) -> String {
    format!("cannot reach {server}: {}", root_cause(cause))
}

/// The attempts at one call.
pub(crate) struct Attempts<'a> {
    servers: &'a Servers,
    server: usize,
    first_failure: Option<Instant>,
    pause: Duration,
}

impl Attempts<'_> {
    pub fn channel(&self) -> Channel {
        self.servers.channels[self.server].clone()
    }

    /// Turns to the next server if this one is in doubt, for later calls too.
    pub fn note(&mut self, error: &Error) {
        let Servers {
            channels, current, ..
        } = self.servers;
        if matches!(error.code(), Code::Unavailable | Code::Unknown) {
            // Calls that fail together move on once.
            let next = (self.server + 1) % channels.len();
            let _ = current.compare_exchange(self.server, next, Relaxed, Relaxed);
        }
        self.server = current.load(Relaxed);
    }

    /// Waits for the next attempt if that `is_safe` and there is time left. Else gives `error`.
    pub async fn retry(&mut self, error: Error, is_safe: bool) -> Result<()> {
        self.note(&error);
        let spent = self
            .first_failure
            .get_or_insert_with(Instant::now)
            .elapsed();
        if !is_safe || spent >= self.servers.retry_for {
            return Err(error);
        }
        sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }

    /// For a call that can be repeated whatever became of it.
    pub async fn retry_if_passing(&mut self, error: Error) -> Result<()> {
        let may_pass = matches!(
            error.code(),
            Code::Unavailable | Code::Unknown | Code::Aborted
        );
        self.retry(error, may_pass).await
    }

    /// A long call that has got somewhere has its full time again.
    pub fn progressed(&mut self) {
        (self.first_failure, self.pause) = (None, FIRST_PAUSE);
    }
}
