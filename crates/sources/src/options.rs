//! The options of a source, as its statements gave them.

use std::time::Duration;

use arrow::datatypes::IntervalMonthDayNano;
use grebe_base::{Error, Result};
use grebe_coordinator::{SourceDefinition, SourceKind};
use grebe_load::{interval_micros, parse_interval};
use grebe_sql::SourceOptions;

use crate::network::password_in_sql;

const ON_DISK: Duration = Duration::from_millis(20);
/// Each commit costs requests.
const ON_OBJECT_STORAGE: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

/// Another value would not go with the position that the source has reached.
const FIXED: [&str; 5] = ["tables", "topic", "format", "key", "start"];
const OF_POSTGRES: [&str; 3] = ["tables", "secret", "commit_interval"];
const OF_KAFKA: [&str; 14] = [
    "topic",
    "format",
    "key",
    "start",
    "rejects",
    "commit_interval",
    "user",
    "secret",
    "sasl_mechanism",
    "tls",
    "tls_ca",
    "schema_registry",
    "registry_user",
    "registry_secret",
];

pub(crate) fn check_names(kind: SourceKind, options: &SourceOptions) -> Result<()> {
    let known = match kind {
        SourceKind::Postgres => &OF_POSTGRES[..],
        SourceKind::Kafka => &OF_KAFKA[..],
    };
    match options.keys().find(|it| !known.contains(&it.as_str())) {
        Some(name) if name.contains("password") => Err(password_in_sql()),
        Some(name) => Err(Error::invalid(format!(
            "there is no option {name}, only {}",
            known.join(", ")
        ))),
        None => Ok(()),
    }
}

/// An empty value removes its option.
pub(crate) fn set(source: &mut SourceDefinition, options: &SourceOptions) -> Result<()> {
    check_names(source.kind, options)?;
    if let Some(name) = FIXED.iter().find(|it| options.contains_key(**it)) {
        return Err(Error::invalid(format!(
            "the option {name} cannot be changed"
        )));
    }
    source.options.extend(options.clone());
    source.options.retain(|_, value| !value.is_empty());
    Ok(())
}

pub(crate) fn get<'a>(source: &'a SourceDefinition, name: &str) -> Option<&'a str> {
    source.options.get(name).map(String::as_str)
}

/// The choice that the option names, if it is given.
pub(crate) fn choice(
    source: &SourceDefinition,
    name: &str,
    choices: &[&'static str],
) -> Result<Option<&'static str>> {
    let find = |given: &str| {
        let found = choices
            .iter()
            .copied()
            .find(|it| it.eq_ignore_ascii_case(given));
        found.ok_or_else(|| {
            Error::invalid(format!(
                "{name} is one of {}, not '{given}'",
                choices.join(", ")
            ))
        })
    };
    get(source, name).map(find).transpose()
}

pub(crate) fn commit_interval(source: &SourceDefinition, is_on_disk: bool) -> Result<Duration> {
    let Some(text) = get(source, "commit_interval") else {
        return Ok(if is_on_disk {
            ON_DISK
        } else {
            ON_OBJECT_STORAGE
        });
    };
    let length = |span: IntervalMonthDayNano| {
        Some(Duration::from_micros(
            interval_micros(span)?.try_into().ok()?,
        ))
    };
    let interval = parse_interval(text)
        .and_then(length)
        .filter(|it| *it <= LONGEST_INTERVAL);
    interval.ok_or_else(|| {
        Error::invalid(format!(
            "commit_interval is a time of up to an hour, such as '100ms' or '5s', not '{text}'"
        ))
    })
}
