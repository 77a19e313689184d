//! PostgreSQL's dates and times after, and before, all others.

use arrow::datatypes::DataType;

use crate::value::Value;

/// What Debezium counts for them: its driver's two marks, in the unit of the column.
const LAST_TIMES: [i64; 3] = [9_223_372_036_825_200_000, 9_223_372_036_825_200, i64::MAX];
const FIRST_TIMES: [i64; 3] = [-9_223_372_036_832_400_000, -9_223_372_036_832_400, i64::MIN];
/// Older versions send the first, whose year is negative by an overflow.
const LAST_DAYS: [i64; 3] = [-2_147_472_692, 2_146_033_979, i32::MAX as i64];
const FIRST_DAYS: [i64; 2] = [-2_147_472_691, i32::MIN as i64];

#[derive(Clone, Copy)]
pub(crate) enum Infinity {
    Positive,
    Negative,
}

impl Infinity {
    /// `None` too if `kind` is no date or time.
    pub fn of(value: &Value, kind: &DataType, is_event: bool) -> Option<Self> {
        let (last, first) = match kind {
            DataType::Date32 => (&LAST_DAYS[..], &FIRST_DAYS[..]),
            DataType::Timestamp(..) => (&LAST_TIMES[..], &FIRST_TIMES[..]),
            _ => return None,
        };
        let text = value.text()?.trim();
        let count = is_event.then(|| text.parse().ok()).flatten();
        match count {
            Some(count) if last.contains(&count) => Some(Self::Positive),
            Some(count) if first.contains(&count) => Some(Self::Negative),
            _ => Self::spelled(text),
        }
    }

    pub fn spelled(text: &str) -> Option<Self> {
        let word = text.strip_prefix(['+', '-']).unwrap_or(text);
        (word.eq_ignore_ascii_case("infinity")).then(|| match text.starts_with('-') {
            true => Self::Negative,
            false => Self::Positive,
        })
    }
}
