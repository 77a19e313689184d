//! Dates, with or without a time of day and an offset.

use chrono::{DateTime, Month, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use super::Number;
use crate::options::{DateOrder, EpochUnit, Mark};

#[derive(Clone, Copy)]
pub(crate) struct Time {
    pub day: Day,
    pub clock: Option<NaiveTime>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Day {
    Plain(NaiveDate),
    /// Its year is last, and only one order of the rest gives a date.
    Ordered(NaiveDate, DateOrder),
    Either {
        dmy: NaiveDate,
        mdy: NaiveDate,
    },
}

pub(crate) struct Moment {
    pub local: NaiveDateTime,
    pub offset: Option<i32>,
}

/// What is left of a text.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn run(&mut self, is_part: fn(&u8) -> bool) -> &'a str {
        let (run, rest) = self.0.split_at(self.0.bytes().take_while(is_part).count());
        self.0 = rest;
        run
    }

    fn digits(&mut self) -> &'a str {
        self.run(u8::is_ascii_digit)
    }

    fn part(&mut self) -> &'a str {
        match self.digits() {
            "" => self.run(u8::is_ascii_alphabetic),
            digits => digits,
        }
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self
            .0
            .split_at_checked(word.len())
            .filter(|it| it.0.eq_ignore_ascii_case(word));
        found.inspect(|it| self.0 = it.1).is_some()
    }

    fn skip_spaces(&mut self) {
        self.0 = self.0.trim_start();
    }

    /// `2024-01-31`, which is worth a short cut.
    fn iso_day(&mut self) -> Option<NaiveDate> {
        let (day, rest) = self.0.split_at_checked(10)?;
        let &[a, b, c, d, b'-', e, f, b'-', g, h] = day.as_bytes() else {
            return None;
        };
        let add = |sum: u32, digit: &u8| Some(10 * sum + char::from(*digit).to_digit(10)?);
        let number = |digits: &[u8]| digits.iter().try_fold(0, add);
        let year = number(&[a, b, c, d])?.try_into().ok()?;
        let day = NaiveDate::from_ymd_opt(year, number(&[e, f])?, number(&[g, h])?)?;
        (!rest.starts_with(|it: char| it.is_ascii_digit())).then(|| {
            self.0 = rest;
            day
        })
    }

    fn day(&mut self) -> Option<Day> {
        if let Some(day) = self.iso_day() {
            return Some(Day::Plain(day));
        }
        // ISO 8601 gives a sign to the years outside 0 to 9999.
        if self.0.starts_with(['+', '-']) {
            let (day, rest) = NaiveDate::parse_and_remainder(self.0, "%Y-%m-%d").ok()?;
            let is_in_full = self.0.len() - rest.len() >= "-0001-01-01".len();
            self.0 = rest;
            return is_in_full.then_some(Day::Plain(day));
        }
        let separator = |rest: &mut Self| rest.run(|it| b"-/., ".contains(it));
        let (first, between) = (self.part(), separator(self));
        let (second, again, third) = (self.part(), separator(self), self.digits());
        if third.is_empty() {
            return None;
        }
        let small = |text: &str| text.parse::<u32>().ok().filter(|_| text.len() <= 2);
        let named = |text: &str| match text.to_ascii_lowercase().as_str() {
            "sept" => Some(9),
            name => name.parse::<Month>().ok().map(|it| it.number_from_month()),
        };
        let date = |year: &str, month: Option<u32>, day: &str| {
            NaiveDate::from_ymd_opt(
                year.parse().ok().filter(|_| year.len() == 4)?,
                month?,
                small(day)?,
            )
        };
        if small(second).is_none() || first.starts_with(char::is_alphabetic) {
            let found =
                date(third, named(second), first).or_else(|| date(third, named(first), second));
            return found
                .or_else(|| date(first, named(second), third))
                .map(Day::Plain);
        }
        if between != again || !matches!(between, "-" | "/" | "." | ". ") {
            return None;
        }
        if first.len() == 4 {
            return date(first, small(second), third).map(Day::Plain);
        }
        Some(
            match (
                date(third, small(second), first),
                date(third, small(first), second),
            ) {
                (Some(dmy), Some(mdy)) if dmy == mdy => Day::Plain(dmy),
                (Some(dmy), Some(mdy)) => Day::Either { dmy, mdy },
                (Some(dmy), None) => Day::Ordered(dmy, DateOrder::Dmy),
                (None, mdy) => Day::Ordered(mdy?, DateOrder::Mdy),
            },
        )
    }

    fn clock(&mut self) -> Option<NaiveTime> {
        let two = |rest: &mut Self| Some(rest.digits()).filter(|it| it.len() == 2)?.parse().ok();
        let hour: u32 = self.digits().parse().ok()?;
        self.eat(":").then_some(())?;
        let minute = two(self)?;
        let second = if self.eat(":") { two(self)? } else { 0 };
        let mut nanoseconds = 0;
        if self.eat(".") || self.eat(",") {
            let digits = self.digits();
            let zeros = 9_u32.checked_sub(digits.len().try_into().ok()?)?;
            nanoseconds = digits.parse::<u32>().ok()? * 10_u32.pow(zeros);
        }
        self.skip_spaces();
        let hour = match (self.eat("am"), self.eat("pm")) {
            (false, false) => hour,
            (_, is_pm) if (1..=12).contains(&hour) => hour % 12 + 12 * u32::from(is_pm),
            _ => return None,
        };
        NaiveTime::from_hms_nano_opt(hour, minute, second, nanoseconds)
    }

    /// The outer `None` is for one that is malformed.
    fn offset(&mut self) -> Option<Option<i32>> {
        self.skip_spaces();
        let is_utc = self.eat("Z") || self.eat("UTC") || self.eat("GMT");
        let sign = match (self.eat("+"), self.eat("-")) {
            (true, false) => 1,
            (false, true) => -1,
            (false, false) => return Some(is_utc.then_some(0)),
            (true, true) => return None,
        };
        let digits = self.digits();
        let (hours, minutes) = match digits.len() {
            4 => digits.split_at(2),
            1 | 2 if self.eat(":") => (digits, self.digits()),
            1 | 2 => (digits, "0"),
            _ => return None,
        };
        let (hours, minutes): (i32, i32) = (hours.parse().ok()?, minutes.parse().ok()?);
        (hours < 24 && minutes < 60).then(|| Some(sign * (hours * 60 + minutes) * 60))
    }
}

impl Time {
    /// A year needs its four digits, since two do not tell the century.
    pub fn parse(text: &str) -> Option<Self> {
        let mut rest = Rest(text);
        let day = rest.day()?;
        let (mut clock, mut offset) = (None, None);
        if !rest.0.is_empty() {
            (rest.eat("T") || rest.eat(", ") || rest.eat(" ")).then_some(())?;
            rest.skip_spaces();
            (clock, offset) = (Some(rest.clock()?), rest.offset()?);
        }
        rest.0.is_empty().then_some(Self { day, clock, offset })
    }

    /// In one of the user's `formats`, if it fits one.
    pub fn parse_as(text: &str, formats: &[String]) -> Option<Self> {
        formats.iter().find_map(|format| {
            if format == "excel" {
                return Self::from_day_number(text);
            }
            let zoned = DateTime::parse_from_str(text, format).ok();
            let local = zoned
                .map(|it| it.naive_local())
                .or(NaiveDateTime::parse_from_str(text, format).ok());
            let day = local
                .map(|it| it.date())
                .or(NaiveDate::parse_from_str(text, format).ok())?;
            Some(Self {
                day: Day::Plain(day),
                clock: local.map(|it| it.time()),
                offset: zoned.map(|it| it.offset().local_minus_utc()),
            })
        })
    }

    /// A spreadsheet's days since 1899-12-30, which holds from March 1900. Its fractions are not
    /// exact, so they are rounded to the second.
    fn from_day_number(text: &str) -> Option<Self> {
        let number = Number::parse(text, Mark::Point).filter(|_| !text.contains(','));
        let number = number.or_else(|| Number::parse(text, Mark::Comma))?;
        let days: Option<f64> = number
            .scientific()
            .parse()
            .ok()
            .filter(|it| (61.0..2_958_466.0).contains(it));
        let seconds = TimeDelta::seconds(f64::round(days? * 86_400.0) as i64);
        let local = NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN) + seconds;
        Some(Self {
            day: Day::Plain(local.date()),
            clock: (!number.is_integer).then_some(local.time()),
            offset: None,
        })
    }

    /// `None` if its day is not in that order, or needs one.
    pub fn in_order(self, order: Option<DateOrder>) -> Option<Moment> {
        let day = match (self.day, order) {
            (Day::Plain(day), _) | (Day::Ordered(day, _), None) => day,
            (Day::Ordered(day, its), Some(order)) if its == order => day,
            (Day::Either { dmy, .. }, Some(DateOrder::Dmy)) => dmy,
            (Day::Either { mdy, .. }, Some(DateOrder::Mdy)) => mdy,
            _ => return None,
        };
        Some(Moment {
            local: day.and_time(self.clock.unwrap_or(NaiveTime::MIN)),
            offset: self.offset,
        })
    }
}

impl EpochUnit {
    pub fn per_second(self) -> i64 {
        match self {
            Self::S => 1,
            Self::Ms => 1_000,
            Self::Us => 1_000_000,
            Self::Ns => 1_000_000_000,
        }
    }

    pub fn since_1970(self, count: i64) -> Option<NaiveDateTime> {
        let per_second = self.per_second();
        let nanoseconds = count.rem_euclid(per_second) * (1_000_000_000 / per_second);
        Some(
            DateTime::from_timestamp(count.div_euclid(per_second), nanoseconds as u32)?.naive_utc(),
        )
    }
}

/// The unit in which `count` is a time from 1990 to 2100. There is at most one.
pub(crate) fn unit_of_recent(count: i64) -> Option<EpochUnit> {
    let mut units = [EpochUnit::S, EpochUnit::Ms, EpochUnit::Us, EpochUnit::Ns].into_iter();
    units.find(|unit| (631_152_000..4_102_444_800).contains(&(count / unit.per_second())))
}
