//! A schema registry that speaks Confluent's protocol.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use grebe_base::{Error, Result};
use grebe_coordinator::SourceDefinition;
use grebe_load::{AvroSchema, Payload};
use reqwest::redirect::Policy;
use serde::Deserialize;
use url::Url;

use crate::job::Host;
use crate::network::password_in_sql;
use crate::options::get;

const REQUEST_TIME: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_REFERENCES: usize = 256;
const MAX_KEPT_SCHEMAS: usize = 256;
const SCHEMA_NOT_FOUND: u32 = 40403;

pub(super) struct Registry {
    url: Url,
    login: Option<(String, Option<String>)>,
    client: reqwest::Client,
    schemas: HashMap<u32, Result<Arc<AvroSchema>>>,
}

#[derive(Deserialize)]
struct Reply {
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
    error_code: Option<u32>,
}

#[derive(Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

impl Registry {
    pub fn of(host: &Host, source: &SourceDefinition) -> Result<Option<Self>> {
        let Some(text) = get(source, "schema_registry") else {
            return Ok(None);
        };
        let url = Url::parse(text)
            .ok()
            .filter(|it| matches!(it.scheme(), "http" | "https") && it.query().is_none());
        let url = url
            .ok_or_else(|| Error::invalid("schema_registry is a URL such as https://host:8081"))?;
        if url.password().is_some() {
            return Err(password_in_sql());
        }
        let password = get(source, "registry_secret")
            .map(|it| host.secrets.get(it))
            .transpose()?;
        let mut client = reqwest::Client::builder()
            .timeout(REQUEST_TIME)
            .redirect(Policy::none());
        if let Some(file) = get(source, "tls_ca") {
            let authorities = std::fs::read(file)
                .ok()
                .and_then(|pem| reqwest::Certificate::from_pem_bundle(&pem).ok());
            let authorities = authorities.ok_or_else(|| {
                Error::invalid(format!(
                    "tls_ca: the server cannot read certificates in PEM from {file}"
                ))
            })?;
            client = authorities
                .into_iter()
                .fold(client, reqwest::ClientBuilder::add_root_certificate);
        }
        Ok(Some(Self {
            url,
            login: get(source, "registry_user").map(|user| (user.to_owned(), password)),
            client: client.build().map_err(Error::invalid)?,
            schemas: HashMap::new(),
        }))
    }

    /// Reads the zero byte and the schema's id that `bytes` start with. The error is
    /// `InvalidArgument` only if the message is at fault.
    pub async fn unframe(&mut self, mut bytes: Bytes) -> Result<Payload> {
        let (Ok(0), Ok(id)) = (bytes.try_get_u8(), bytes.try_get_u32()) else {
            return Err(Error::invalid("it does not start with the id of a schema"));
        };
        if let Some(schema) = self.schemas.get(&id) {
            return Ok(Payload {
                bytes,
                avro: Some(schema.clone()?),
            });
        }
        let (text, references) = self.fetch(id).await?;
        let schema = AvroSchema::parse(&text, &references)
            .map(Arc::new)
            .map_err(|error| Error::invalid(format!("its schema {id}: {error}")));
        if self.schemas.len() == MAX_KEPT_SCHEMAS {
            self.schemas.clear();
        }
        self.schemas.insert(id, schema.clone());
        Ok(Payload {
            bytes,
            avro: Some(schema?),
        })
    }

    /// Its text, and those of all that it refers to, each after its own references.
    async fn fetch(&self, id: u32) -> Result<(String, Vec<String>)> {
        let (text, mut waiting) = self.get(&["schemas", "ids", &id.to_string()]).await?;
        let mut references = Vec::new();
        while let Some(Reference { subject, version }) = waiting.pop() {
            if references.len() == MAX_REFERENCES {
                return Err(Error::invalid(format!(
                    "its schema {id} has over {MAX_REFERENCES} references"
                )));
            }
            let (text, further) = self
                .get(&["subjects", &subject, "versions", &version.to_string()])
                .await?;
            references.insert(0, text);
            waiting.extend(further);
        }
        Ok((text, references))
    }

    async fn get(&self, path: &[&str]) -> Result<(String, Vec<Reference>)> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format!("the schema registry, at {url}: {cause}"))
        };
        let mut request = self.client.get(url.clone());
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, password.as_ref());
        }
        let (mut response, mut body) = (
            request
                .send()
                .await
                .map_err(|it| failed(&root_cause(&it)))?,
            Vec::new(),
        );
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|it| failed(&root_cause(&it)))?
        {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(failed(&"its answer is too long"));
            }
        }
        match serde_json::from_slice(&body) {
            Ok(Reply {
                error_code: Some(SCHEMA_NOT_FOUND),
                ..
            }) => Err(Error::invalid(format!(
                "the registry does not have its schema, {url}"
            ))),
            Ok(Reply {
                kind: Some(kind), ..
            }) if kind != "AVRO" => Err(Error::invalid(format!(
                "its schema is {kind}, and not Avro"
            ))),
            Ok(Reply {
                schema: Some(text),
                references,
                ..
            }) => Ok((text, references)),
            _ => Err(failed(&format_args!(
                "it gave no schema, and the status {}",
                response.status()
            ))),
        }
    }
}

fn root_cause<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, root_cause)
}
