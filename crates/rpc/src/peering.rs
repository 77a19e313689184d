//! How a node calls another: over TLS, and with proof that it is a member.

use std::task::{Context, Poll};

use grebe_base::{Error, Result};
use grebe_cluster::Secret;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::channel::ResponseFuture;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

pub const MEMBER_PROOF: HeaderName = HeaderName::from_static("grebe-member");
const PURPOSE: &str = "call";

/// The same on every node of a cluster.
#[derive(Clone, Default)]
pub struct Peering {
    /// Without it, anyone counts as a member.
    pub secret: Option<Secret>,
    /// In PEM: who signed the nodes' certificates. Without it, calls are in plain text.
    pub authority: Option<Vec<u8>>,
}

impl Peering {
    /// Good for one address only, so that whoever receives it cannot use it on others.
    pub fn proof_for(&self, address: &str) -> Option<HeaderValue> {
        let signature = self.secret.as_ref()?.sign(&[PURPOSE, address]);
        let mut proof = HeaderValue::try_from(signature).ok()?;
        proof.set_sensitive(true);
        Some(proof)
    }

    pub fn is_from_member(&self, own_address: &str, headers: &HeaderMap) -> bool {
        self.secret.as_ref().is_none_or(|secret| {
            let proof = headers.get(MEMBER_PROOF);
            proof.is_some_and(|proof| secret.has_signed(&[PURPOSE, own_address], proof))
        })
    }

    pub(crate) fn endpoint(&self, address: &str) -> Result<Endpoint> {
        let scheme = self.authority.as_ref().map_or("http", |_| "https");
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"));
        let endpoint = endpoint.map_err(|_| Error::unavailable(format!("{address} is no address")));
        let Some(authority) = &self.authority else {
            return endpoint;
        };
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority))
            .domain_name(host_of(address));
        (endpoint?.tls_config(tls))
            .map_err(|cause| Error::unavailable(format!("cannot use TLS to {address}: {cause}")))
    }
}

/// The name that the certificate of the node at `host:port` must hold.
pub fn host_of(address: &str) -> &str {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    host.trim_matches(['[', ']'])
}

/// A channel whose every call carries the proof.
#[derive(Clone)]
pub struct MemberChannel {
    pub(crate) channel: Channel,
    pub(crate) proof: Option<HeaderValue>,
}

impl Service<Request<Body>> for MemberChannel {
    type Response = Response<Body>;
    type Error = tonic::transport::Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(proof) = &self.proof {
            request.headers_mut().insert(MEMBER_PROOF, proof.clone());
        }
        self.channel.call(request)
    }
}
