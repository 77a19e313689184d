use std::fmt::{self, Debug};

use super::redact::redact;
use crate::HdfsOptions;

/// How to reach object storage. By default there are no credentials, and every bucket is refused.
#[derive(Clone, Debug, Default)]
pub struct CloudOptions {
    pub s3: S3Options,
    pub gcs: GcsOptions,
    pub azure: AzureOptions,
    pub hdfs: HdfsOptions,
    /// Allows an `http://` endpoint that is not on loopback.
    pub allow_http: bool,
    /// Where no key is given, asks the machine, container or pod for its identity.
    pub instance_role: bool,
    pub cache: Option<std::sync::Arc<crate::FileCache>>,
}

#[derive(Clone, Debug, Default)]
pub struct S3Options {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<Secret>,
    pub session_token: Option<Secret>,
    /// New objects are encrypted with this key of the Key Management Service.
    pub sse_kms_key: Option<String>,
    /// The bucket's name goes in the host name, and not in the path.
    pub virtual_hosts: bool,
    pub requester_pays: bool,
}

#[derive(Clone, Debug, Default)]
pub struct GcsOptions {
    pub endpoint: Option<String>,
    /// The path of a service account's JSON key, or of a user's login.
    pub service_account_file: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct AzureOptions {
    pub endpoint: Option<String>,
    /// For `az://` URLs, which do not name one.
    pub account: Option<String>,
    pub access_key: Option<Secret>,
    pub sas_token: Option<Secret>,
    /// These three name a service principal.
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    pub tenant_id: Option<String>,
    /// Where it logs in, outside Azure's public cloud.
    pub authority_host: Option<String>,
}

impl CloudOptions {
    pub(super) fn redact(&self, text: &str) -> String {
        let keys = [
            &self.s3.secret_access_key,
            &self.s3.session_token,
            &self.azure.access_key,
            &self.azure.client_secret,
        ];
        // The rest of a SAS token says what it allows and until when, which explains a refusal.
        let signature = self.azure.sas_token.iter().map(|token| {
            let mut pairs = token.expose().split(['?', '&']);
            (pairs.find_map(|it| it.trim().strip_prefix("sig="))).unwrap_or(token.expose())
        });
        let keys = keys.into_iter().flatten().map(Secret::expose);
        redact(text, keys.chain(signature))
    }
}

/// Text that `Debug` does not show.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub(super) fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
