//! What SET and USE change.

use std::time::Duration;

use grebe_base::{Error, Result};
use grebe_coordinator::{Caller, confirm_hudi_setting};

use crate::plan::Environment;
use crate::write::{ADD_COLUMNS, Manner, PARTIAL, truth};

const MAX_LOCK_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// What Hive's scripts turn on to get transactional tables, and why it cannot be otherwise here.
const HIVE_SETTINGS: &[(&str, &str, &str)] = &[
    (
        "hive.support.concurrency",
        "true",
        "every statement takes its locks",
    ),
    (
        "hive.txn.manager",
        "org.apache.hadoop.hive.ql.lockmgr.DbTxnManager",
        "every table is transactional",
    ),
    (
        "hive.enforce.bucketing",
        "true",
        "every row goes to its bucket",
    ),
    (
        "hive.exec.dynamic.partition",
        "true",
        "rows may always name their partitions",
    ),
    (
        "hive.exec.dynamic.partition.mode",
        "nonstrict",
        "rows may always name their partitions",
    ),
    (
        "hive.compactor.initiator.on",
        "true",
        "it is turned off by table, with no_auto_compaction",
    ),
    (
        "hive.compactor.cleaner.on",
        "true",
        "it is turned off by table, with hoodie.clean.automatic",
    ),
];

/// Spark's settings that change results, with the values that Grebe behaves as.
const SPARK_SETTINGS: &[(&str, &[&str])] = &[
    (
        "spark.sql.session.timezone",
        &["UTC", "GMT", "Etc/UTC", "Z", "+00:00"],
    ),
    ("spark.sql.ansi.enabled", &["false"]),
    ("spark.sql.casesensitive", &["false"]),
    ("spark.sql.storeassignmentpolicy", &["ANSI"]),
    ("spark.sql.sources.partitionoverwritemode", &["static"]),
];

/// How the names start of those that only tune it.
const SPARK_TUNING: [&str; 8] = [
    "spark.default.parallelism",
    "spark.driver.",
    "spark.executor.",
    "spark.sql.adaptive.",
    "spark.sql.autobroadcast",
    "spark.sql.cbo.",
    "spark.sql.files.max",
    "spark.sql.shuffle.",
];

pub(super) struct Settings {
    pub environment: Environment,
    pub caller: Caller,
    pub worker_endpoints: bool,
    pub ingest: Manner,
}

impl Settings {
    pub fn new(caller: Caller, environment: Environment) -> Self {
        Self {
            environment,
            caller,
            worker_endpoints: false,
            ingest: Manner::default(),
        }
    }

    /// Gives a message for the user.
    pub fn set(&mut self, name: &str, value: &str) -> Result<String> {
        let name = name.to_ascii_lowercase();
        let switch = match &*name {
            "lock_timeout" => {
                self.caller.lock_timeout = lock_timeout(value)?;
                return Ok(format!("{name} is {:?}", self.caller.lock_timeout));
            }
            "dialect" => {
                self.environment.dialect = value.trim().parse()?;
                return Ok(format!("{name} is {}", self.environment.dialect));
            }
            _ if name.starts_with("hoodie.") => return confirm_hudi_setting(&name, value),
            _ if name.starts_with("spark.") => return confirm_spark_setting(&name, value),
            "worker_endpoints" => &mut self.worker_endpoints,
            PARTIAL => &mut self.ingest.partial,
            ADD_COLUMNS => &mut self.ingest.add_columns,
            _ => return confirm_hive_setting(&name, value),
        };
        *switch = truth(&name, value)?;
        Ok(format!("{name} is {switch}"))
    }

    pub fn list(&self) -> Vec<(String, String)> {
        let timeout = self.caller.lock_timeout.as_millis();
        let settings = [
            ("schema", self.environment.database.clone()),
            ("dialect", self.environment.dialect.to_string()),
            ("lock_timeout", format!("{timeout}ms")),
            ("worker_endpoints", self.worker_endpoints.to_string()),
            (PARTIAL, self.ingest.partial.to_string()),
            (ADD_COLUMNS, self.ingest.add_columns.to_string()),
        ];
        settings
            .map(|(name, value)| (name.to_owned(), value))
            .into()
    }
}

fn confirm_spark_setting(name: &str, value: &str) -> Result<String> {
    match SPARK_SETTINGS.iter().find(|(known, _)| *known == name) {
        Some((_, values))
            if values
                .iter()
                .any(|it| it.eq_ignore_ascii_case(value.trim())) =>
        {
            Ok(format!("{name} is already {value}"))
        }
        Some((_, values)) => Err(Error::invalid(format!(
            "SET {name} = {value} is not supported: it can only be {}",
            values[0]
        ))),
        None if SPARK_TUNING.iter().any(|it| name.starts_with(it)) => {
            Ok(format!("{name} has no effect: it only tunes Spark"))
        }
        None => Err(Error::invalid(format!(
            "SET {name} is not supported: Grebe does not know it, and it might change results"
        ))),
    }
}

fn confirm_hive_setting(name: &str, value: &str) -> Result<String> {
    let refusal = |why| Error::invalid(format!("SET {name} = {value} is not supported: {why}"));
    if name == "hive.compactor.worker.threads" {
        return match value.parse::<u32>() {
            Ok(1..) => Ok(format!(
                "{name} has no effect: every worker compacts already"
            )),
            _ => Err(refusal("every worker compacts")),
        };
    }
    match HIVE_SETTINGS.iter().find(|(known, ..)| *known == name) {
        Some((_, always, _)) if always.eq_ignore_ascii_case(value.trim()) => {
            Ok(format!("{name} is already {always}"))
        }
        Some((_, _, why)) => Err(refusal(why)),
        None => Err(Error::invalid(format!(
            "SET {name} is not supported: the settings are dialect, lock_timeout, worker_endpoints, {PARTIAL} and {ADD_COLUMNS}"
        ))),
    }
}

fn lock_timeout(text: &str) -> Result<Duration> {
    let timeout = duration(text).filter(|timeout| *timeout <= MAX_LOCK_TIMEOUT);
    timeout.ok_or_else(|| {
        Error::invalid(format!(
            "lock_timeout cannot be '{text}': give a whole number of ms, s, min or h, up to 24h"
        ))
    })
}

fn duration(text: &str) -> Option<Duration> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let count: u64 = text[..digits].parse().ok()?;
    let millis = match text[digits..].trim().to_ascii_lowercase().as_str() {
        "ms" => 1,
        "s" => 1_000,
        "m" | "min" => 60_000,
        "h" => 3_600_000,
        _ => return None,
    };
    count.checked_mul(millis).map(Duration::from_millis)
}
