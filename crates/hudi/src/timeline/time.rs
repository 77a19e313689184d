use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Timelike};
use grebe_base::{Error, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The years 1 to 9999, in which an instant has 17 digits and sorts the same as text and as time.
const MILLIS_RANGE: std::ops::RangeInclusive<i64> = -62_135_596_800_000..=253_402_300_799_999;

/// A UTC millisecond, written `yyyyMMddHHmmssSSS`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstantTime(i64);

impl InstantTime {
    pub fn from_unix_millis(millis: i64) -> Result<Self> {
        if MILLIS_RANGE.contains(&millis) {
            return Ok(Self(millis));
        }
        Err(Error::invalid(format!(
            "the time {millis} ms is outside the years 1 to 9999"
        )))
    }

    pub fn unix_millis(self) -> i64 {
        self.0
    }

    /// As in the name of a file. Those from before Hudi 0.10 have no milliseconds.
    pub(crate) fn parse_stored(text: &str) -> Option<Self> {
        match text.len() {
            14 => format!("{text}000").parse().ok(),
            _ => text.parse().ok(),
        }
    }

    /// Reads the time of a time-travel or incremental query, selecting the instants that Spark would.
    pub fn parse_query_time(text: &str) -> Result<Self> {
        let millis = if text.bytes().all(|byte| byte.is_ascii_digit()) {
            match text.len() {
                17 => instant_millis(text),
                // Spark compares text, where 14 digits come before every instant of that second.
                14 => instant_millis(&format!("{text}000")).map(|millis| millis - 1),
                12 => instant_millis(&format!("{text}00000")).map(|millis| millis - 1),
                13 => text.parse().ok(),
                10 => text.parse().ok().map(|seconds: i64| seconds * 1000),
                _ => None,
            }
        } else {
            calendar_millis(text)
        };
        let millis = millis.ok_or_else(|| {
            Error::invalid(format!(
                "'{text}' is not a time: use an instant (yyyyMMddHHmmssSSS or yyyyMMddHHmmss), \
                 yyyy-MM-dd, yyyy-MM-dd HH:mm:ss[.SSS] in UTC or with an offset, or epoch seconds or milliseconds"
            ))
        })?;
        Self::from_unix_millis(millis)
    }
}

fn instant_millis(text: &str) -> Option<i64> {
    if text.len() != 17 || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let part = |from: usize, to: usize| text[from..to].parse::<u32>().ok();
    let day = NaiveDate::from_ymd_opt(part(0, 4)? as i32, part(4, 6)?, part(6, 8)?)?;
    let time = day.and_hms_milli_opt(part(8, 10)?, part(10, 12)?, part(12, 14)?, part(14, 17)?)?;
    Some(time.and_utc().timestamp_millis())
}

fn calendar_millis(text: &str) -> Option<i64> {
    // chrono would read the 26 of `26-12-25` as a year of the first century.
    if text.find('-') != Some(4) {
        return None;
    }
    if let Ok(day) = NaiveDate::parse_from_str(text, "%Y-%m-%d") {
        return Some(day.and_hms_opt(0, 0, 0)?.and_utc().timestamp_millis());
    }
    let spaced = text.replacen('T', " ", 1);
    let zoned = || {
        Some(
            DateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M:%S%.f%#z")
                .ok()?
                .naive_utc(),
        )
    };
    let time = NaiveDateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M:%S%.f")
        .ok()
        .or_else(zoned)?;
    let rest_of_second = if text.contains('.') { 0 } else { 999 };
    Some(time.and_utc().timestamp_millis() + rest_of_second)
}

impl FromStr for InstantTime {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let millis = instant_millis(text).ok_or_else(|| {
            Error::invalid(format!(
                "'{text}' is not an instant time (yyyyMMddHHmmssSSS)"
            ))
        })?;
        Self::from_unix_millis(millis)
    }
}

impl fmt::Display for InstantTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp_millis(self.0).ok_or(fmt::Error)?;
        let day = time.year() as u32 * 10_000 + time.month() * 100 + time.day();
        let second = time.hour() * 10_000 + time.minute() * 100 + time.second();
        write!(f, "{day:08}{second:06}{:03}", self.0.rem_euclid(1000))
    }
}

impl fmt::Debug for InstantTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for InstantTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for InstantTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}
