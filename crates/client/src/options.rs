//! Where the servers are, and how to speak to them.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use crate::error::root_cause;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A frozen server keeps its connections open, so only pings find it out.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
/// Results that are open and not being read must leave room for other calls.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 1 << 20;

#[derive(Clone)]
pub struct ConnectOptions {
    pub user: Option<String>,
    pub password: Option<String>,
    /// In place of a user and password.
    pub token: Option<String>,
    /// The certificates to trust, in place of the system's.
    pub ca_pem: Option<Vec<u8>>,
    /// How long after its first failure a call is still tried again, where that is safe.
    pub retry_for: Duration,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            user: None,
            password: None,
            token: None,
            ca_pem: None,
            retry_for: Duration::from_secs(30),
        }
    }
}

impl fmt::Debug for ConnectOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectOptions")
            .field("user", &self.user)
            .field("retry_for", &self.retry_for)
            .finish_non_exhaustive()
    }
}

/// Adds the `authorization` header to each call.
#[derive(Clone, Default)]
pub struct Credentials(Option<AsciiMetadataValue>);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = self.0.clone() {
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }
}

impl ConnectOptions {
    pub(crate) fn credentials(&self) -> Result<Credentials> {
        let header = match (&self.user, &self.password, &self.token) {
            (None, None, None) => return Ok(Credentials(None)),
            (None, None, Some(token)) => format!("Bearer {token}"),
            (Some(user), Some(_), None) if user.contains(':') => {
                return Err(Error::invalid("a user's name cannot hold a colon"));
            }
            (Some(user), Some(password), None) => {
                format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
            }
            _ => {
                return Err(Error::invalid(
                    "give a user and a password, or else a token",
                ));
            }
        };
        let mut header = AsciiMetadataValue::try_from(header)
            .map_err(|_| Error::invalid("the token holds a character that no token has"))?;
        header.set_sensitive(true);
        Ok(Credentials(Some(header)))
    }

    pub(crate) fn endpoint(&self, url: &str) -> Result<Endpoint> {
        if url.contains('@') {
            return Err(Error::invalid("credentials do not go in a server's URL"));
        }
        let invalid = |cause: &str| Error::invalid(format!("server {url}: {cause}"));
        let (is_tls, address) = match url.split_once("://") {
            None => (self.ca_pem.is_some(), url),
            Some(("grpc+tls" | "https", address)) => (true, address),
            Some(("grpc" | "grpc+tcp" | "http", _)) if self.ca_pem.is_some() => {
                return Err(invalid("a CA is given, so the scheme must be grpc+tls"));
            }
            Some(("grpc" | "grpc+tcp" | "http", address)) => (false, address),
            Some(_) => {
                return Err(invalid(
                    "the scheme must be grpc, grpc+tcp or http, or for TLS grpc+tls or https",
                ));
            }
        };
        let scheme = if is_tls { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"));
        let endpoint = tuned(endpoint.map_err(|cause| invalid(&root_cause(&cause)))?)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        if !is_tls {
            return Ok(endpoint);
        }
        let host = endpoint.uri().host().unwrap_or_default();
        let tls = ClientTlsConfig::new()
            .domain_name(host.trim_matches(['[', ']']))
            .ca_certificates(self.trusted()?)
            .timeout(CONNECT_TIMEOUT);
        (endpoint.tls_config(tls)).map_err(|cause| invalid(&root_cause(&cause)))
    }

    fn trusted(&self) -> Result<Vec<Certificate>> {
        const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
        let Some(pem) = &self.ca_pem else {
            let system = rustls_native_certs::load_native_certs().certs;
            let system = system.iter().map(|der| STANDARD.encode(der));
            let as_pem = |text| format!("{BEGIN}\n{text}\n-----END CERTIFICATE-----\n");
            return Ok(system.map(as_pem).map(Certificate::from_pem).collect());
        };
        match String::from_utf8_lossy(pem).contains(BEGIN) {
            true => Ok(vec![Certificate::from_pem(pem)]),
            false => Err(Error::invalid("the CA holds no certificate in PEM")),
        }
    }
}

pub(crate) fn tuned(endpoint: Endpoint) -> Endpoint {
    endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_shows_in_no_message_and_a_ca_is_never_ignored() {
        let options = ConnectOptions {
            password: Some("sesame".into()),
            token: Some("sesame".into()),
            ca_pem: Some(b"not a certificate".to_vec()),
            ..ConnectOptions::default()
        };
        assert!(!format!("{options:?}").contains("sesame"));
        assert!(options.credentials().is_err());
        for (url, cause) in [
            ("grpc://me:sesame@host:1", "do not go in a server's URL"),
            ("grpc://host:1", "the scheme must be grpc+tls"),
            ("host:1", "no certificate in PEM"),
        ] {
            let refusal = options.endpoint(url).unwrap_err().to_string();
            assert!(refusal.contains(cause) && !refusal.contains("sesame"));
        }
    }
}
