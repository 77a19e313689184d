//! What the options of a Kafka source mean.

use grebe_base::{Error, Result};
use grebe_coordinator::{SourceDefinition, TableName};
use rdkafka::ClientConfig;

use super::registry::Registry;
use crate::job::Host;
use crate::network::{is_loopback, password_in_sql};
use crate::options::{choice, get};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Json,
    Avro,
    Debezium,
}

pub(super) struct Settings {
    pub topic: String,
    pub format: Format,
    /// Of the table, if the source creates it.
    pub key: Vec<String>,
    pub starts_at_end: bool,
    /// In the database of the source's table.
    pub rejects: Option<String>,
    pub client: ClientConfig,
    pub registry: Option<Registry>,
}

impl Settings {
    pub fn of(host: &Host, source: &SourceDefinition) -> Result<Self> {
        let topic = get(source, "topic")
            .ok_or_else(|| Error::invalid("a Kafka source needs WITH (topic = 'name')"))?;
        if topic.is_empty()
            || !topic
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
        {
            return Err(Error::invalid(format!("{topic:?} cannot name a topic")));
        }
        let format = match choice(source, "format", &["json", "avro", "debezium"])? {
            Some("avro") => Format::Avro,
            Some("debezium") => Format::Debezium,
            _ => Format::Json,
        };
        let registry = Registry::of(host, source)?;
        match (format, &registry) {
            (Format::Avro, None) => {
                return Err(Error::invalid(
                    "the format avro needs the option schema_registry",
                ));
            }
            (Format::Json, Some(_)) => {
                return Err(Error::invalid(
                    "schema_registry goes with the formats avro and debezium",
                ));
            }
            _ => {}
        }
        let rejects = get(source, "rejects").map(str::to_owned);
        if let Some(name) = &rejects {
            TableName::check(name)?;
            if source
                .tables
                .values()
                .any(|it| it.name.table.eq_ignore_ascii_case(name))
            {
                return Err(Error::invalid(
                    "rejects must name another table than the source's own",
                ));
            }
        }
        Ok(Self {
            topic: topic.to_owned(),
            format,
            key: get(source, "key")
                .iter()
                .flat_map(|it| it.split(','))
                .map(|it| it.trim().to_owned())
                .collect(),
            starts_at_end: choice(source, "start", &["earliest", "latest"])? == Some("latest"),
            rejects,
            client: client(host, source)?,
            registry,
        })
    }
}

fn client(host: &Host, source: &SourceDefinition) -> Result<ClientConfig> {
    if source.address.contains('@') {
        return Err(password_in_sql());
    }
    let hosts: Option<Vec<_>> = source
        .address
        .split(',')
        .map(|broker| {
            broker
                .trim()
                .rsplit_once(':')
                .filter(|(host, port)| !host.contains('/') && port.parse::<u16>().is_ok())
        })
        .collect();
    let hosts =
        hosts.ok_or_else(|| Error::invalid("expected brokers such as 'host:9092,other:9092'"))?;
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &source.address)
        .set("client.id", "grebe")
        // The library wants a group, though the source joins none and stores no offset there.
        .set("group.id", format!("grebe-{}", source.name))
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "error")
        .set("isolation.level", "read_committed")
        .set("check.crcs", "true")
        .set("enable.metrics.push", "false")
        .set("queued.max.messages.kbytes", "32768")
        .set("fetch.queue.backoff.ms", "10");

    let (user, password, authority) = (
        get(source, "user"),
        host.password(source)?,
        get(source, "tls_ca"),
    );
    let sends_password_far = password.is_some() && !hosts.iter().all(|(host, _)| is_loopback(host));
    let has_tls = choice(source, "tls", &["true", "false"])?
        .map_or(sends_password_far || authority.is_some(), |it| it == "true");
    if has_tls {
        config.set("ssl.ca.location", authority.unwrap_or("probe"));
    }
    let mechanism = choice(
        source,
        "sasl_mechanism",
        &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"],
    )?;
    let protocol = match (user, password) {
        (Some(user), Some(password)) => {
            config
                .set("sasl.mechanism", mechanism.unwrap_or("PLAIN"))
                .set("sasl.username", user)
                .set("sasl.password", password);
            if has_tls {
                "sasl_ssl"
            } else {
                "sasl_plaintext"
            }
        }
        (None, None) if mechanism.is_none() => {
            if has_tls {
                "ssl"
            } else {
                "plaintext"
            }
        }
        _ => {
            return Err(Error::invalid(
                "SASL needs both the options user and secret",
            ));
        }
    };
    config.set("security.protocol", protocol);
    Ok(config)
}
