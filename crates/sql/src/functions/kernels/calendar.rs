//! Dates and times, as Spark reads and counts them in a session whose zone is UTC.

use std::sync::{Arc, LazyLock};

use arrow::array::timezone::Tz;
use arrow::array::{Date32Array, Float64Array, TimestampMicrosecondArray};
use arrow::datatypes::DataType::{self, Date32, Float64, Int64, Utf8};
use arrow::datatypes::{Date32Type, TimeUnit};
use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{
    DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone,
    Timelike,
};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use regex::Regex;

use super::run;
use crate::functions::builtin::Builtin;
use crate::functions::patterns::Patterns;

/// The zones' rules are tabulated up to this year.
const LAST_ZONED_YEAR: i32 = 2099;

fn timestamp(_: &DataType) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("a date or time is out of range")
}

fn naive(micros: i64) -> Result<NaiveDateTime> {
    Ok(DateTime::from_timestamp_micros(micros)
        .ok_or_else(out_of_range)?
        .naive_utc())
}

pub(super) static ADD_MONTHS: Builtin = Builtin::new(
    "AddMonths",
    |_| Date32,
    |call| {
        run(&call, &[Date32, Int64], |it| {
            let (days, months) = (it.numbers::<Date32Type>(0), it.integers(1));
            let add = |day, months: i64| {
                let (date, step) = (
                    Date32Type::to_naive_date_opt(day)?,
                    Months::new(months.unsigned_abs().try_into().ok()?),
                );
                (if months < 0 {
                    date.checked_sub_months(step)
                } else {
                    date.checked_add_months(step)
                })
                .map(Date32Type::from_naive_date)
            };
            it.try_each::<Date32Array, _>(|row| {
                Some(add(days(row)?, months(row)?).ok_or_else(out_of_range))
            })
        })
    },
);

/// Whole months between the same days of two months, or their last. Otherwise a month has 31 days.
pub(super) static MONTHS_BETWEEN: Builtin = Builtin::new(
    "MonthsBetween",
    |_| Float64,
    |call| {
        run(&call, &[Int64, Int64], |it| {
            let (ends, starts) = (it.integers(0), it.integers(1));
            let between = |end: i64, start: i64| {
                let times = [naive(end)?, naive(start)?];
                let difference =
                    |part: fn(&NaiveDateTime) -> f64| part(&times[0]) - part(&times[1]);
                let months = difference(|it| f64::from(it.year()) * 12.0 + f64::from(it.month()));
                if times[0].day() == times[1].day()
                    || times
                        .iter()
                        .all(|it| it.day() == u32::from(it.num_days_in_month()))
                {
                    return Ok(months);
                }
                let seconds =
                    difference(|it| f64::from(it.day() * 86_400 + it.num_seconds_from_midnight()));
                Ok(((months + seconds / (31.0 * 86_400.0)) * 1e8 + 0.5).floor() / 1e8)
            };
            it.try_each::<Float64Array, _>(|row| Some(between(ends(row)?, starts(row)?)))
        })
    },
);

/// What the clocks of the second zone show when those of the first show this time.
pub(super) static REZONE: Builtin = Builtin::new("Rezone", timestamp, |call| {
    run(&call, &[Int64, Utf8, Utf8], |it| {
        let (times, from, to) = (it.integers(0), it.texts(1), it.texts(2));
        let mut known = None;
        let moved = (0..it.rows).map(|row| {
            let (Some(time), Some(from), Some(to)) = (times(row), from(row), to(row)) else {
                return Ok(None);
            };
            let zones = match known {
                Some((names, zones)) if names == (from, to) => zones,
                _ => (zone(from)?, zone(to)?),
            };
            known = Some(((from, to), zones));
            let instant = in_utc(naive(time)?, &zones.0)?;
            Ok(Some(
                instant
                    .with_timezone(&zones.1)
                    .naive_local()
                    .and_utc()
                    .timestamp_micros(),
            ))
        });
        Ok(Arc::new(
            moved
                .collect::<Result<TimestampMicrosecondArray>>()?
                .with_timezone("UTC"),
        ))
    })
})
.always_nullable();

fn zone(name: &str) -> Result<Tz> {
    let known = if name == "Z" { "UTC" } else { name };
    known.parse().map_err(|_| {
        exec_datafusion_err!("'{name}' is no time zone: write it as 'Europe/Berlin' or '+01:00'")
    })
}

/// A time that the clocks show twice, or skip, has the offset from before they changed.
fn in_utc(local: NaiveDateTime, zone: &Tz) -> Result<DateTime<chrono::Utc>> {
    if local.year() > LAST_ZONED_YEAR {
        return exec_err!("time zones are known only up to the year {LAST_ZONED_YEAR}");
    }
    let day_before = local
        .checked_sub_signed(TimeDelta::days(1))
        .ok_or_else(out_of_range)?;
    let offset = zone
        .offset_from_local_datetime(&local)
        .earliest()
        .unwrap_or_else(|| zone.offset_from_utc_datetime(&day_before));
    Ok(local
        .checked_sub_offset(offset.fix())
        .ok_or_else(out_of_range)?
        .and_utc())
}

/// Reads text by one of Java's patterns.
pub(crate) static PARSE_TIME: Builtin = Builtin::new("ParseTime", timestamp, |call| {
    run(&call, &[Utf8, Utf8], |it| {
        let mut pattern = Patterns::Java.to_strftime(it.texts(1)(0).unwrap_or_default())?;
        // Spark takes fewer digits than the pattern has.
        for fraction in [".%3f", ".%6f", ".%9f"] {
            pattern = pattern.replace(fraction, "%.f");
        }
        let (items, texts, has_fraction) = (
            Vec::from_iter(StrftimeItems::new(&pattern)),
            it.texts(0),
            pattern.contains("%.f"),
        );
        let times = (0..it.rows).map(|row| {
            let mut fields = Parsed::new();
            parse(&mut fields, texts(row)?, items.iter())
                .ok()
                .filter(|()| !has_fraction || fields.nanosecond().is_some())?;
            moment(&fields)
        });
        Ok(Arc::new(
            TimestampMicrosecondArray::from_iter(times).with_timezone("UTC"),
        ))
    })
})
.always_nullable();

/// The fields that a pattern lacks are those of 1970's first moment.
fn moment(fields: &Parsed) -> Option<i64> {
    let year = fields
        .year()
        .or(fields.year_mod_100().map(|it| 2000 + it))
        .unwrap_or(1970);
    let date = match fields.ordinal() {
        Some(day) => NaiveDate::from_yo_opt(year, day),
        None => {
            NaiveDate::from_ymd_opt(year, fields.month().unwrap_or(1), fields.day().unwrap_or(1))
        }
    };
    let hour = fields.hour_div_12().unwrap_or(0) * 12 + fields.hour_mod_12().unwrap_or(0);
    let time = date?.and_hms_nano_opt(
        hour,
        fields.minute().unwrap_or(0),
        fields.second().unwrap_or(0),
        fields.nanosecond().unwrap_or(0),
    )?;
    Some(time.and_utc().timestamp_micros() - i64::from(fields.offset().unwrap_or(0)) * 1_000_000)
}

/// The date that `text` starts with, and what follows its day.
fn leading_date(text: &str) -> Result<Option<(NaiveDate, &str)>> {
    if ["epoch", "now", "today", "tomorrow", "yesterday"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(text))
    {
        return exec_err!("'{text}' as a date is not supported: use current_date()");
    }
    let (date, rest) = text.split_at(text.find([' ', 'T']).unwrap_or(text.len()));
    let mut parts = date.strip_prefix(['+', '-']).unwrap_or(date).split('-');
    let mut number = |digits: std::ops::RangeInclusive<usize>| match parts.next() {
        Some(part) => part
            .parse::<u32>()
            .ok()
            .filter(|_| digits.contains(&part.len()) && !part.starts_with('+')),
        None => rest.is_empty().then_some(1),
    };
    let (Some(year), Some(month), Some(day), None) =
        (number(4..=7), number(1..=2), number(1..=2), parts.next())
    else {
        return Ok(None);
    };
    if year > 200_000 {
        return Err(out_of_range());
    }
    let year = if date.starts_with('-') {
        -(year as i32)
    } else {
        year as i32
    };
    Ok(NaiveDate::from_ymd_opt(year, month, day)
        .map(|date| (date, rest.get(1..).unwrap_or_default())))
}

/// As CAST reads a date: `2024`, `2024-1`, or `2024-01-31` with anything after a space or a T.
pub(super) fn date_of(text: &str) -> Result<Option<i32>> {
    Ok(leading_date(text)?.map(|(date, _)| Date32Type::from_naive_date(date)))
}

/// As CAST reads a timestamp. One that is no instant passes over a zone.
pub(super) fn time_of(text: &str, is_instant: bool) -> Result<Option<i64>> {
    static CLOCK: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?s-u:^(\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))?(?u:(\D.*))?)?)?$)").ok()
    });
    let clock = |text| CLOCK.as_ref()?.captures(text);
    let Some((date, rest)) = leading_date(text)? else {
        return match clock(text.trim_start_matches('T')).filter(|_| text.contains([':', 'T'])) {
            Some(_) => exec_err!("the time '{text}' needs a date"),
            None => Ok(None),
        };
    };
    if rest.is_empty() {
        return Ok((!text.ends_with('T'))
            .then(|| date.and_time(NaiveTime::MIN).and_utc().timestamp_micros()));
    }
    let Some(parts) = clock(rest) else {
        return Ok(None);
    };
    let part = |at| parts.get(at).map_or("", |it| it.as_str());
    let number = |at| part(at).parse().unwrap_or(0);
    let micros = part(4)
        .bytes()
        .chain([b'0'; 6])
        .take(6)
        .fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
    let Some(local) = date.and_hms_micro_opt(number(1), number(2), number(3), micros) else {
        return Ok(None);
    };
    Ok(Some(
        match part(5).trim() {
            "" => local.and_utc(),
            name if is_instant => in_utc(local, &zone(name)?)?,
            name => zone(name).map(|_| local.and_utc())?,
        }
        .timestamp_micros(),
    ))
}
