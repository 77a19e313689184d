//! TLS on a node's port, and from a standby to the leader.

use std::fmt::Display;
use std::sync::Arc;

use grebe_base::{Error, Result};
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

pub type Connection = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A certificate with its key.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

impl Tls {
    /// `chain` starts with the node's own certificate.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key);
        let key = key.map_err(|_| unusable("--tls-key", "it holds no unencrypted key in PEM"))?;
        let chain = certificates("--tls-cert", chain)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| unusable("--tls-cert with --tls-key", cause))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self(Arc::new(config).into()))
    }
}

/// Trusts the certificates in `authority`, and no others.
pub fn connector(authority: &[u8]) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates("--tls-ca", authority)? {
        (roots.add(certificate)).map_err(|cause| unusable("--tls-ca", cause))?;
    }
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(Error::internal)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but is what tonic links"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn certificates(flag: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| unusable(flag, "it holds no certificate in PEM"))
}

fn unusable(flag: &str, cause: impl Display) -> Error {
    Error::invalid(format!("cannot use {flag}: {cause}"))
}
