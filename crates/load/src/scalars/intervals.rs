//! Lengths of time as text.

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::IntervalMonthDayNano;

/// `1 year 2 days 3.5 secs`, PostgreSQL's and pandas' `2 days 03:00:00`, or ISO 8601's `P2DT3H`.
pub fn parse_interval(text: &str) -> Option<IntervalMonthDayNano> {
    let text = text.trim();
    let (sign, unsigned) = split_sign(text);
    let words = match unsigned.strip_prefix('P') {
        Some(parts) => iso_words(sign, parts)?,
        None => match text.rsplit_once(' ').unwrap_or(("", text)) {
            (days, clock) if clock.contains(':') => {
                let (sign, clock) = split_sign(clock);
                let parts = clock.splitn(3, ':').zip(["hours", "minutes", "seconds"]);
                parts.fold(days.to_owned(), |words, (count, unit)| {
                    format!("{words} {sign}{count} {unit}")
                })
            }
            // Arrow would count a bare number as months.
            _ => Some(text.to_owned()).filter(|it| it.ends_with(char::is_alphabetic))?,
        },
    };
    parse_interval_month_day_nano(words.trim()).ok()
}

fn split_sign(text: &str) -> (&str, &str) {
    text.strip_prefix('-')
        .map_or(("", text.trim_start_matches('+')), |rest| ("-", rest))
}

fn iso_words(sign: &str, parts: &str) -> Option<String> {
    let (mut words, mut is_time) = (String::new(), false);
    for part in parts.split_inclusive(|it: char| it.is_ascii_uppercase()) {
        let (count, letter) = part.split_at_checked(part.len() - 1)?;
        let unit = match (letter, is_time) {
            ("T", false) if count.is_empty() => {
                is_time = true;
                continue;
            }
            ("Y", false) => "years",
            ("M", false) => "months",
            ("W", false) => "weeks",
            ("D", false) => "days",
            ("H", true) => "hours",
            ("M", true) => "minutes",
            ("S", true) => "seconds",
            _ => return None,
        };
        words += &format!(" {sign}{count} {unit}");
    }
    Some(words).filter(|it| !it.is_empty())
}

/// `None` if it has months, whose length varies, or nanoseconds.
pub fn interval_micros(span: IntervalMonthDayNano) -> Option<i64> {
    let days = i64::from(span.days).checked_mul(86_400_000_000)?;
    days.checked_add(span.nanoseconds / 1000)
        .filter(|_| span.months == 0 && span.nanoseconds % 1000 == 0)
}
