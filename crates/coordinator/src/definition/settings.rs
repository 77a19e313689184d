use std::time::Duration;

use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

use super::properties::{Properties, boolean};
use super::vocabulary::Subject;

/// How much history to keep. With neither set, the default rule applies; with both, a commit
/// stays if either says so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub commits: Option<u64>,
    pub hours: Option<u64>,
}

/// Rows of a file are numbered in 32 bits.
const MAX_FILE_BYTES: u64 = 4 << 30;
const DAY_MILLIS: u64 = 24 * 60 * 60 * 1000;
/// Far enough for "forever", and near enough for arithmetic on times.
const MAX_RETENTION_DAYS: u64 = 365_000;

/// How Grebe looks after a table. Other readers need none of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableSettings {
    /// A file group takes no more new keys once it is this large.
    pub target_file_bytes: u64,
    /// How long a delete event holds off rows with a lower ordering value.
    pub tombstone_retention: Duration,
    pub auto_compaction: bool,
    /// More logs than this in a slice call for a compaction.
    pub most_logs: Option<u64>,
    /// Logs larger than this share of their base file call for a major compaction.
    pub log_share_millionths: Option<u64>,
    pub major_after_commits: Option<u64>,
    pub auto_clean: bool,
    pub retention: Retention,
    pub auto_archive: bool,
    /// Archival starts above the second number of commits, and leaves the first.
    pub fewest_active_commits: u64,
    pub most_active_commits: u64,
}

impl Default for TableSettings {
    fn default() -> Self {
        Self {
            target_file_bytes: 120 << 20,
            tombstone_retention: Duration::from_millis(7 * DAY_MILLIS),
            auto_compaction: true,
            most_logs: None,
            log_share_millionths: None,
            major_after_commits: None,
            auto_clean: true,
            retention: Retention::default(),
            auto_archive: true,
            fewest_active_commits: 20,
            most_active_commits: 30,
        }
    }
}

impl TableSettings {
    pub(super) fn from_properties(properties: &Properties) -> Result<Self> {
        let mut settings = Self::default();
        if let Some(size) = properties.value(Subject::FileSize, file_size)? {
            settings.target_file_bytes = size.value;
        }
        if let Some(retention) = properties.value(Subject::TombstoneRetention, retention)? {
            settings.tombstone_retention = retention.value;
        }
        if let Some(is_off) = properties.value(Subject::NoAutoCompaction, boolean)? {
            settings.auto_compaction = !is_off.value;
        }
        let number =
            |subject, parse| Ok::<_, Error>(properties.value(subject, parse)?.map(|it| it.value));
        let is_on = |subject| {
            Ok::<_, Error>(
                properties
                    .value(subject, boolean)?
                    .is_none_or(|it| it.value),
            )
        };
        let positive: fn(&str) -> Result<u64> = positive;
        settings.most_logs = number(Subject::MostLogs, positive)?;
        settings.log_share_millionths = number(Subject::LogShare, millionths)?;
        settings.major_after_commits = number(Subject::MajorAfterCommits, positive)?;
        settings.auto_clean = is_on(Subject::AutoClean)?;
        settings.retention.commits = number(Subject::RetainedCommits, positive)?;
        settings.retention.hours = number(Subject::RetainedHours, positive)?;
        settings.auto_archive = is_on(Subject::AutoArchive)?;
        let (fewest, most) = (
            number(Subject::FewestActive, positive)?,
            number(Subject::MostActive, positive)?,
        );
        (settings.fewest_active_commits, settings.most_active_commits) = match (fewest, most) {
            (None, None) => (settings.fewest_active_commits, settings.most_active_commits),
            (Some(fewest), None) => (fewest, fewest + 10),
            (None, Some(most)) => ((most * 2 / 3).max(1), most),
            (Some(fewest), Some(most)) if fewest < most => (fewest, most),
            (Some(_), Some(_)) => {
                return Err(Error::invalid(
                    "hoodie.keep.min.commits must be less than hoodie.keep.max.commits",
                ));
            }
        };
        Ok(settings)
    }
}

fn positive(text: &str) -> Result<u64> {
    match text.parse::<u32>() {
        Ok(number @ 1..) => Ok(number.into()),
        _ => Err(Error::invalid("expected a whole number of at least 1")),
    }
}

fn millionths(text: &str) -> Result<u64> {
    match text.parse::<f64>() {
        Ok(share @ 0.0..=1e6) => Ok((share * 1e6).round() as u64),
        _ => Err(Error::invalid("expected a fraction such as 0.1")),
    }
}

fn file_size(text: &str) -> Result<u64> {
    match text.parse() {
        Ok(bytes @ 1..=MAX_FILE_BYTES) => Ok(bytes),
        _ => Err(Error::invalid(format!(
            "expected a number of bytes from 1 to {MAX_FILE_BYTES}"
        ))),
    }
}

fn retention(text: &str) -> Result<Duration> {
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit());
    let count = text[..text.len() - unit.len()].parse::<u64>().ok();
    let unit_millis = match &*unit.trim().to_ascii_lowercase() {
        "" if count == Some(0) => Some(0),
        "ms" | "millisecond" | "milliseconds" => Some(1),
        "s" | "second" | "seconds" => Some(1000),
        "m" | "min" | "minute" | "minutes" => Some(60 * 1000),
        "h" | "hour" | "hours" => Some(60 * 60 * 1000),
        "d" | "day" | "days" => Some(DAY_MILLIS),
        _ => None,
    };
    match count.zip(unit_millis).map(|(a, b)| a.saturating_mul(b)) {
        Some(millis) if millis <= MAX_RETENTION_DAYS * DAY_MILLIS => {
            Ok(Duration::from_millis(millis))
        }
        _ => Err(Error::invalid(format!(
            "expected a time such as '7d', '12h', '30m' or '10s', of at most {MAX_RETENTION_DAYS} days"
        ))),
    }
}
