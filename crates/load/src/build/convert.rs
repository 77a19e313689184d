//! One value as its column's type: exactly, or not at all.

use std::str::FromStr;

use arrow::compute::kernels::cast_utils::string_to_time_nanoseconds;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike};

use crate::Options;
use crate::options::{DecimalForm, EpochUnit, Mark, spelled};
use crate::scalars::{self, Infinity, Moment, Number, Time};
use crate::survey::Reading;
use crate::types::type_name;
use crate::value::Value;

const SECONDS_A_DAY: i64 = 86_400;
/// The years 1 to 9999, which Spark and SQL have, in microseconds from 1970.
const FIRST_TIME: i64 = -62_135_596_800_000_000;
const LAST_TIME: i64 = 253_402_300_799_999_999;

#[derive(Clone, Copy)]
pub(super) struct Converter<'a> {
    pub value: &'a Value<'a>,
    pub kind: &'a DataType,
    pub reading: Reading,
    pub options: &'a Options,
}

impl Converter<'_> {
    fn text(&self) -> &str {
        self.value.text().unwrap_or_default().trim()
    }

    fn unlike(&self, what: &str, advice: &str) -> String {
        format!(
            "{} is not {what}. Correct it, or give {advice}--null {0} if it means no value",
            self.value
        )
    }

    fn unfit(&self, why: &str) -> String {
        format!("{} does not fit {}{why}", self.value, type_name(self.kind))
    }

    /// JSON's own numbers are spelled in one way everywhere.
    fn mark(&self) -> Mark {
        match self.value {
            Value::Cell(_) | Value::String(_) => self.reading.mark.unwrap_or(Mark::Point),
            _ => Mark::Point,
        }
    }

    fn number(&self) -> Result<Number, String> {
        Number::parse(self.text(), self.mark()).ok_or_else(|| match self.options.decimal_mark {
            Some(mark) => self.unlike(
                &format!("a number with --decimal-mark {}", spelled(&mark)),
                "",
            ),
            None => self.unlike("a number", ""),
        })
    }

    pub fn boolean(self) -> Result<bool, String> {
        match self.value.plain() {
            Value::Boolean(value) => Ok(*value),
            _ => scalars::boolean(self.text()).ok_or_else(|| self.unlike("true or false", "")),
        }
    }

    pub fn float<T: FromStr + Into<f64> + Copy>(self) -> Result<T, String> {
        let text = self.text();
        let is_word = !text.contains(|it: char| it.is_ascii_digit());
        let plain = text
            .parse()
            .ok()
            .filter(|_| is_word || self.mark() == Mark::Point);
        let float: T = match plain {
            Some(float) => float,
            None => self
                .number()?
                .scientific()
                .parse()
                .map_err(|_| self.unfit(""))?,
        };
        if !is_word && float.into().is_infinite() {
            return Err(self.unfit(""));
        }
        Ok(float)
    }

    pub fn decimal(self) -> Result<i128, String> {
        let &DataType::Decimal128(precision, scale) = self.kind else {
            return Err(self.unfit(""));
        };
        let unscaled = match self.value {
            Value::String(text) if self.reading.form == Some(DecimalForm::Base64) => Some(
                scalars::unscaled_from_base64(text)
                    .ok_or_else(|| self.unlike("a decimal in base64", ""))?,
            ),
            _ => self.exact(scale)?,
        };
        let fits = |it: &i128| it.unsigned_abs() < 10_u128.pow(precision.into());
        unscaled.filter(fits).ok_or_else(|| self.unfit(""))
    }

    fn exact(&self, scale: i8) -> Result<Option<i128>, String> {
        let number = self.number()?;
        if matches!(self.value, Value::Cell(_)) && number.is_rounded_id() {
            return Err(format!(
                "{} has lost its last digits to a spreadsheet: export it in full",
                self.value
            ));
        }
        Ok(number.scaled(scale))
    }

    pub fn bytes(self) -> Result<Vec<u8>, String> {
        let text = self.value.text();
        // Only Kafka Connect's schemas state types, and its bytes are base64.
        match self.options.is_debezium() || matches!(self.value, Value::Typed(_)) {
            true => text
                .and_then(scalars::from_base64)
                .ok_or_else(|| self.unlike("base64", "")),
            false => text
                .and_then(scalars::from_hex)
                .ok_or_else(|| self.unlike("hexadecimal", "")),
        }
    }

    pub fn uuid(self) -> Result<Vec<u8>, String> {
        let bytes = scalars::from_hex(&self.text().replace(['-', '{', '}'], ""));
        bytes
            .filter(|it| it.len() == 16)
            .ok_or_else(|| self.unlike("a UUID", ""))
    }

    pub fn interval(self) -> Result<IntervalMonthDayNano, String> {
        scalars::parse_interval(self.text())
            .ok_or_else(|| self.unlike("a length of time, such as 2 days 03:00:00", ""))
    }

    fn time_of_day(&self) -> Result<i64, String> {
        let nanos = string_to_time_nanoseconds(self.text())
            .map_err(|_| self.unlike("a time of day", ""))?;
        (nanos % 1000 == 0)
            .then_some(nanos / 1000)
            .ok_or_else(|| self.unfit(", which holds microseconds"))
    }

    /// The count that stands in for it, if it is an infinite date or time.
    pub fn infinity(self) -> Option<i64> {
        let sign = Infinity::of(self.value, self.kind, self.options.is_debezium())?;
        let time = match sign {
            Infinity::Positive => LAST_TIME,
            Infinity::Negative => FIRST_TIME,
        };
        Some(match self.kind {
            DataType::Date32 => time / (SECONDS_A_DAY * 1_000_000),
            _ => time,
        })
    }

    pub fn count(self) -> Result<i64, String> {
        match self.kind {
            DataType::Date32 => self.days(),
            DataType::Timestamp(_, zone) => self.microseconds(zone.is_some()),
            DataType::Time64(_) => self.time_of_day(),
            DataType::Duration(_) => scalars::interval_micros(self.interval()?)
                .ok_or_else(|| self.unfit(", which holds no months or nanoseconds")),
            _ => self.integer(),
        }
    }

    fn integer(&self) -> Result<i64, String> {
        let integer = match (self.value, self.text().parse()) {
            (Value::Typed(typed), _) if typed.count.is_some() => typed.count,
            (_, Ok(plain)) => Some(plain),
            _ => self.exact(0)?.and_then(|it| it.try_into().ok()),
        };
        let unused_bits = 64 - 8 * self.kind.primitive_width().unwrap_or(8);
        let fits = |it: &i64| (i64::MIN >> unused_bits..=i64::MAX >> unused_bits).contains(it);
        integer.filter(fits).ok_or_else(|| self.unfit(""))
    }

    /// `None` if it is not spelled as a date.
    fn moment(&self) -> Result<Option<Moment>, String> {
        let text = self.text();
        let Some(time) =
            Time::parse_as(text, &self.options.date_format).or_else(|| Time::parse(text))
        else {
            return Ok(None);
        };
        let disordered = || {
            format!(
                "{} is not a date in the order that --date-order gives",
                self.value
            )
        };
        time.in_order(self.reading.order)
            .map(Some)
            .ok_or_else(disordered)
    }

    fn days(&self) -> Result<i64, String> {
        let days =
            |day: NaiveDate| day.and_time(NaiveTime::MIN).and_utc().timestamp() / SECONDS_A_DAY;
        let text = self.text();
        match (self.moment()?, text.parse::<i32>()) {
            (
                Some(Moment {
                    local,
                    offset: None | Some(0),
                }),
                _,
            ) if local.time() == NaiveTime::MIN => Ok(days(local.date())),
            (Some(_), _) => Err(self.unfit(", which holds no time of day")),
            (None, Ok(count)) if self.options.is_debezium() => Ok(count.into()),
            _ => {
                let is_compact =
                    text.len() == 8 && (text.starts_with("19") || text.starts_with("20"));
                let compact = NaiveDate::parse_from_str(text, "%Y%m%d")
                    .ok()
                    .filter(|_| is_compact);
                compact
                    .map(days)
                    .ok_or_else(|| self.unlike("a date", FORMAT_ADVICE))
            }
        }
    }

    fn microseconds(&self, is_instant: bool) -> Result<i64, String> {
        let Moment { local, offset } =
            match (self.moment()?, self.text().parse(), self.reading.unit) {
                (Some(moment), ..) => moment,
                (None, Ok(count), unit)
                    if unit.is_some() || (count == 0 && self.options.is_debezium()) =>
                {
                    Moment {
                        local: unit
                            .unwrap_or(EpochUnit::S)
                            .since_1970(count)
                            .ok_or_else(|| self.unfit(""))?,
                        // Debezium counts a wall clock's time as if it were UTC.
                        offset: (!self.options.is_debezium()).then_some(0),
                    }
                }
                (None, Ok(_), _) => {
                    return Err(self.unlike(
                        "a time",
                        &format!("--epoch-unit if it counts from 1970, {FORMAT_ADVICE}"),
                    ));
                }
                _ => return Err(self.unlike("a time", FORMAT_ADVICE)),
            };
        if local.nanosecond() % 1000 != 0 {
            return Err(self.unfit(", which holds microseconds; a STRING column would keep it"));
        }
        let as_utc = local.and_utc().timestamp_micros();
        match (offset, is_instant) {
            (Some(offset), true) => Ok(as_utc - i64::from(offset) * 1_000_000),
            (None, true) => self.in_zone(local),
            (None | Some(0), false) => Ok(as_utc),
            (Some(_), false) => Err(self.unfit(", which holds no offset")),
        }
    }

    fn in_zone(&self, local: NaiveDateTime) -> Result<i64, String> {
        let Some(zone) = self.options.time_zone else {
            return Ok(local.and_utc().timestamp_micros());
        };
        let instant = zone.from_local_datetime(&local).single();
        instant.map(|it| it.timestamp_micros()).ok_or_else(|| {
            format!(
                "{} comes twice or never in {zone}, whose clocks change then: add its offset",
                self.value
            )
        })
    }
}

const FORMAT_ADVICE: &str = "--date-format with its spelling (such as %d.%m.%y, or `excel` for a spreadsheet's day \
     numbers), or";
