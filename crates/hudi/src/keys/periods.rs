//! Partitions by time: a folder for each hour, day, month or year, in UTC.
//!
//! Hudi's timestamp key generator names such folders too, but Spark then applies a filter on the
//! time to the folder's text, and misses rows. So other engines are told that the table is
//! partitioned by its path alone, and they read the time from the files.

use std::ops::RangeInclusive;

use chrono::{DateTime, Datelike, Months, NaiveDateTime, TimeDelta};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    /// Each distinct timestamp has a folder.
    Instant,
    Hour,
    Day,
    Month,
    Year,
}

impl Period {
    pub const ALL: [Self; 5] = [
        Self::Instant,
        Self::Hour,
        Self::Day,
        Self::Month,
        Self::Year,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Instant => "instant",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    /// The form of its folders, and what makes one of them the period's first moment.
    fn format(self) -> (&'static str, &'static str) {
        match self {
            Self::Instant => ("%Y-%m-%d %H:%M:%S%.f", ""),
            Self::Hour => ("%Y-%m-%d-%H", ":00:00"),
            Self::Day => ("%Y-%m-%d", "-00:00:00"),
            Self::Month => ("%Y-%m", "-01-00:00:00"),
            Self::Year => ("%Y", "-01-01-00:00:00"),
        }
    }

    /// Times that give the same number share a folder.
    pub(super) fn grain(self, micros: i64) -> i64 {
        match self {
            Self::Instant => micros,
            _ => micros.div_euclid(3_600_000_000),
        }
    }

    /// `None` outside the years 1 to 9999.
    pub(super) fn folder(self, micros: i64) -> Option<String> {
        let time =
            DateTime::from_timestamp_micros(micros).filter(|it| (1..=9999).contains(&it.year()))?;
        Some(time.format(self.format().0).to_string())
    }

    /// The microseconds that a folder can hold.
    pub(super) fn span(self, folder: &str) -> Option<RangeInclusive<i64>> {
        let (format, rest) = self.format();
        let format = if self == Self::Instant {
            format
        } else {
            "%Y-%m-%d-%H:%M:%S"
        };
        let first = NaiveDateTime::parse_from_str(&format!("{folder}{rest}"), format)
            .ok()?
            .and_utc();
        let next = match self {
            Self::Instant => first.checked_add_signed(TimeDelta::microseconds(1)),
            Self::Hour => first.checked_add_signed(TimeDelta::hours(1)),
            Self::Day => first.checked_add_signed(TimeDelta::days(1)),
            Self::Month => first.checked_add_months(Months::new(1)),
            Self::Year => first.checked_add_months(Months::new(12)),
        };
        Some(first.timestamp_micros()..=next?.timestamp_micros() - 1)
    }
}
