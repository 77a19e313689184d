//! The socket to PostgreSQL, which asks for TLS in plain text first.

use std::sync::Arc;

use bytes::BytesMut;
use grebe_base::{Error, Result};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::address::{Address, Tls};

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

pub(super) async fn connect(address: &Address) -> Result<Box<dyn Socket>> {
    let mut socket = TcpStream::connect((&*address.host, address.port))
        .await
        .map_err(Error::unavailable)?;
    socket.set_nodelay(true).map_err(Error::unavailable)?;
    if address.tls == Tls::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket
        .write_all(&request)
        .await
        .map_err(Error::unavailable)?;
    match (
        socket.read_u8().await.map_err(Error::unavailable)?,
        address.tls,
    ) {
        (b'S', _) => {}
        (b'N', Tls::Prefer) => return Ok(Box::new(socket)),
        (b'N', _) => {
            return Err(Error::invalid(
                "it offers no TLS. On a network that you trust, add ?sslmode=disable to the URL",
            ));
        }
        _ => return Err(Error::unavailable("it does not answer as PostgreSQL does")),
    }
    let name = ServerName::try_from(address.host.clone()).map_err(Error::invalid)?;
    let secured = TlsConnector::from(Arc::new(config(address)?))
        .connect(name, socket)
        .await;
    let advice = |cause| {
        Error::unavailable(format!(
            "TLS failed: {cause}. In the URL, sslrootcert names the file of a private authority"
        ))
    };
    Ok(Box::new(secured.map_err(advice)?))
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but is what tonic links"
)]
fn config(address: &Address) -> Result<ClientConfig> {
    let provider = Arc::new(ring::default_provider());
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()
        .map_err(Error::internal)?;
    if address.tls != Tls::VerifyFull {
        return Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyServer(provider)))
            .with_no_client_auth());
    }
    let authorities = match &address.authorities {
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|_| {
                Error::invalid(format!(
                    "sslrootcert: the server cannot read certificates in PEM from {file}"
                ))
            })?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// What `sslmode=require` means: encryption, to whoever answers.
#[derive(Debug)]
struct AnyServer(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
