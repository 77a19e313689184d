//! Builds a bucket's client.
//!
//! Left without keys, each of `object_store`'s builders turns to a metadata address. So no builder
//! is finished here unless it has keys, or the instance role is switched on.

use std::str::FromStr;
use std::time::Duration;

use grebe_base::{Error, Result};
use object_store::aws::AmazonS3Builder;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use url::{Host, Url};

use super::CloudOptions;
use super::requests::Connector;
use crate::location::{BucketUrl, Service};

/// A key, even in base64, is longer.
const MAX_PATH_BYTES: usize = 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Only for a failure that S3 reports inside a 200. Every other has been through `retry`.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_millis(500),
        base: 3.0,
    },
    max_retries: 3,
    retry_timeout: Duration::from_secs(20),
};

/// What ECS and EKS set to give a container its role.
const AWS_ROLE_VARIABLES: [&str; 6] = [
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];

/// What AKS and App Service set.
const AZURE_ROLE_VARIABLES: [&str; 5] = [
    "AZURE_CLIENT_ID",
    "AZURE_TENANT_ID",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_AUTHORITY_HOST",
    "IDENTITY_ENDPOINT",
];

pub(super) fn client(
    url: &BucketUrl,
    options: &CloudOptions,
    connector: Connector,
) -> Result<Box<dyn ObjectStore>> {
    let built = match url.service {
        Service::S3 => (s3(options, url.bucket)?.with_bucket_name(url.bucket))
            .with_retry(RETRY)
            .with_http_connector(connector)
            .build()
            .map(|it| Box::new(it) as _),
        Service::Gcs => (gcs(options)?.with_bucket_name(url.bucket))
            .with_retry(RETRY)
            .with_http_connector(connector)
            .build()
            .map(|it| Box::new(it) as _),
        Service::Azure { account } => (azure(options, account)?.with_container_name(url.bucket))
            .with_retry(RETRY)
            .with_http_connector(connector)
            .build()
            .map(|it| Box::new(it) as _),
    };
    built.map_err(|cause| Error::invalid(options.redact(&cause.to_string())))
}

fn s3(options: &CloudOptions, bucket: &str) -> Result<AmazonS3Builder> {
    let s3 = &options.s3;
    let mut builder = AmazonS3Builder::new().with_client_options(http(&s3.endpoint, options)?);
    if let Some(endpoint) = &s3.endpoint {
        builder = builder.with_endpoint(match s3.virtual_hosts {
            true => endpoint.replacen("://", &format!("://{bucket}."), 1),
            false => endpoint.clone(),
        });
    }
    if let Some(key) = &s3.sse_kms_key {
        builder = builder.with_sse_kms_encryption(plain_word("KMS key", key)?);
    }
    builder = builder
        .with_virtual_hosted_style_request(s3.virtual_hosts)
        .with_request_payer(s3.requester_pays);
    if let Some(region) = &s3.region {
        builder = builder.with_region(plain_word("region", region)?);
    }
    if let Some(token) = &s3.session_token {
        builder = builder.with_token(plain_word("session token", token.expose())?);
    }
    match (&s3.access_key_id, &s3.secret_access_key) {
        (Some(id), Some(secret)) => Ok(builder
            .with_access_key_id(plain_word("access key id", id)?)
            .with_secret_access_key(secret.expose())),
        (None, None) if options.instance_role => Ok(role_settings(&AWS_ROLE_VARIABLES)
            .fold(builder, |it, (key, value)| it.with_config(key, value))),
        (None, None) => Err(no_credentials(
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        )),
        _ => Err(Error::invalid(
            "an access key id and its secret access key must be given together",
        )),
    }
}

fn gcs(options: &CloudOptions) -> Result<GoogleCloudStorageBuilder> {
    let gcs = &options.gcs;
    let http = http(&gcs.endpoint, options)?;
    let mut builder = GoogleCloudStorageBuilder::new().with_client_options(http);
    if let Some(endpoint) = &gcs.endpoint {
        builder = builder.with_base_url(endpoint.trim_end_matches('/'));
    }
    match &gcs.service_account_file {
        // The builder would print it as the name of a file that it cannot open.
        Some(key) if key.contains("private_key") || key.len() > MAX_PATH_BYTES => {
            Err(Error::invalid(
                "the service account must be the name of a file, and not the key itself",
            ))
        }
        Some(path) if is_a_users_login(path) => Ok(builder.with_application_credentials(path)),
        Some(path) => Ok(builder.with_service_account_path(path)),
        None if options.instance_role => Ok(builder),
        None => Err(no_credentials("GOOGLE_APPLICATION_CREDENTIALS")),
    }
}

/// As `gcloud auth application-default login` stores it. The builder reports a file that is neither.
fn is_a_users_login(path: &str) -> bool {
    let json = std::fs::read(path).ok();
    let json = json.and_then(|it| serde_json::from_slice::<serde_json::Value>(&it).ok());
    json.is_some_and(|it| it["type"] == "authorized_user")
}

fn azure(options: &CloudOptions, account: Option<&str>) -> Result<MicrosoftAzureBuilder> {
    let azure = &options.azure;
    let account = account.or(azure.account.as_deref()).ok_or_else(|| {
        Error::invalid("no storage account: set AZURE_STORAGE_ACCOUNT, or use an abfss:// URL")
    })?;
    let mut builder = MicrosoftAzureBuilder::new()
        .with_client_options(http(&azure.endpoint, options)?)
        .with_account(plain_word("storage account", account)?);
    if let Some(endpoint) = &azure.endpoint {
        builder = builder.with_endpoint(endpoint.clone());
    }
    match (&azure.access_key, &azure.sas_token) {
        (Some(key), _) => Ok(builder.with_access_key(key.expose())),
        (None, Some(token)) => Ok(builder.with_config(AzureConfigKey::SasKey, token.expose())),
        (None, None) if azure.client_secret.is_some() => service_principal(builder, options),
        (None, None) if options.instance_role => Ok(role_settings(&AZURE_ROLE_VARIABLES)
            .fold(builder, |it, (key, value)| it.with_config(key, value))),
        (None, None) => Err(no_credentials(
            "AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_CLIENT_SECRET",
        )),
    }
}

fn service_principal(
    builder: MicrosoftAzureBuilder,
    options: &CloudOptions,
) -> Result<MicrosoftAzureBuilder> {
    let azure = &options.azure;
    let (Some(id), Some(secret), Some(tenant)) =
        (&azure.client_id, &azure.client_secret, &azure.tenant_id)
    else {
        return Err(Error::invalid(
            "a service principal needs AZURE_CLIENT_ID and AZURE_TENANT_ID with its secret",
        ));
    };
    let builder = builder.with_client_secret_authorization(
        id,
        secret.expose(),
        plain_word("tenant id", tenant)?,
    );
    // The secret goes there, so it is held to the rules of an endpoint.
    http(&azure.authority_host, options)?;
    Ok(match &azure.authority_host {
        Some(host) => builder.with_authority_host(host.trim_end_matches('/')),
        None => builder,
    })
}

fn no_credentials(variables: &str) -> Error {
    Error::invalid(format!(
        "no credentials: set {variables}, or pass --instance-role to use this machine's identity"
    ))
}

/// The signers panic on text that cannot go in a header or a host name.
fn plain_word<'a>(what: &str, text: &'a str) -> Result<&'a str> {
    if text.is_empty() || !text.bytes().all(|it| it.is_ascii_graphic()) {
        return Err(Error::invalid(format!(
            "the {what} is empty, or has a space, a line break or a letter outside ASCII"
        )));
    }
    Ok(text)
}

fn role_settings<Key: FromStr>(variables: &[&str]) -> impl Iterator<Item = (Key, String)> {
    variables.iter().filter_map(|name| {
        let key = name.to_ascii_lowercase().parse().ok()?;
        Some((key, std::env::var(name).ok()?))
    })
}

fn http(endpoint: &Option<String>, options: &CloudOptions) -> Result<ClientOptions> {
    let client = ClientOptions::new()
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_timeout_disabled();
    let Some(endpoint) = endpoint else {
        return Ok(client);
    };
    let url = Url::parse(plain_word("endpoint", endpoint)?).ok();
    let url = url.filter(|it| matches!(it.scheme(), "http" | "https"));
    let has_no_login = |url: &Url| url.username().is_empty() && url.password().is_none();
    let Some(url) = url.filter(|it| has_no_login(it) && it.query().is_none()) else {
        return Err(Error::invalid(
            "the endpoint must be an http:// or https:// URL, with no user, password or query",
        ));
    };
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let is_plain = url.scheme() == "http";
    if is_plain && !is_loopback && !options.allow_http {
        return Err(Error::invalid(format!(
            "the endpoint {endpoint} is not encrypted: use https://, or pass --allow-http"
        )));
    }
    Ok(client.with_allow_http(is_plain))
}
