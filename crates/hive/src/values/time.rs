//! Hive's dates and times: nanoseconds in any year, and days that may be of the Julian calendar.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, StringArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int64Type, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate};
use grebe_base::{Error, Result};

use super::{Converter, cast};
use crate::settings::PROLEPTIC;

/// No timestamp type of Arrow's holds both every digit and every year.
pub(crate) const NANOSECONDS: DataType = DataType::Decimal128(38, 9);

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// 1582-10-15, in days from 1970.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// 1899-12-31. For earlier times Java and the time zone database give different offsets.
const FIRST_ZONED_DAY: i128 = -25_568;

impl Converter<'_> {
    pub(super) fn dates(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let days = values.as_primitive::<Date32Type>();
        Ok(Arc::new(
            days.try_unary::<_, Date32Type, _>(|day| self.day(day))?,
        ))
    }

    pub(super) fn timestamps(
        &self,
        values: &ArrayRef,
        stored: &DataType,
        wanted: &DataType,
    ) -> Result<ArrayRef> {
        if values.data_type() == wanted && self.proleptic == Some(true) && !self.is_zoned {
            return Ok(Arc::clone(values));
        }
        let is_wall_clock = matches!(stored, DataType::Timestamp(_, None));
        let times = nanoseconds(values)?.try_unary::<_, Decimal128Type, _>(|time| {
            let day = time.div_euclid(DAY);
            if is_wall_clock && self.is_zoned && day < FIRST_ZONED_DAY {
                return Err(Error::invalid(format!(
                    "{} is from before 1900 and was written in a local time zone, whose offset \
                     then is uncertain: copy the column as STRING in Hive",
                    spell(time)?
                )));
            }
            let day = self.day(day.try_into().map_err(|_| out_of_range())?)?;
            Ok(i128::from(day) * DAY + time.rem_euclid(DAY))
        })?;
        if *wanted == DataType::Utf8 {
            let texts = times.iter().map(|time| time.map(spell).transpose());
            return Ok(Arc::new(texts.collect::<Result<StringArray>>()?));
        }
        let microseconds = times.try_unary::<_, Int64Type, _>(|time| match time % 1000 {
            0 => (time / 1000).try_into().map_err(|_| out_of_range()),
            _ => Err(Error::invalid(format!(
                "{} has nanoseconds, and a timestamp holds microseconds: declare the column as \
                 STRING to keep them",
                spell(time)?
            ))),
        })?;
        cast(&(Arc::new(microseconds) as ArrayRef), wanted)
    }

    /// The day that is spelled as the writer spelled `day`.
    fn day(&self, day: i32) -> Result<i32> {
        match self.proleptic {
            _ if day >= FIRST_GREGORIAN_DAY => Ok(day),
            Some(true) => Ok(day),
            Some(false) => respell_julian(day).ok_or_else(out_of_range),
            None => Err(Error::invalid(format!(
                "it has a day before 1582-10-15, and does not name its calendar: set \
                 '{PROLEPTIC}' = 'true' if Hive 3.1 or later wrote it, and 'false' otherwise"
            ))),
        }
    }
}

fn nanoseconds(values: &ArrayRef) -> Result<Decimal128Array> {
    let factor = match values.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => SECOND,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        _ => return Ok(values.as_primitive().clone()),
    };
    let counts = cast(values, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    Ok(counts.unary(|count| i128::from(count) * factor))
}

fn respell_julian(day: i32) -> Option<i32> {
    /// From 1 March of the Julian year 0, so that a leap day ends its year, to 1970.
    const DAYS_TO_1970: i64 = 719_470;
    let days = i64::from(day) + DAYS_TO_1970;
    let year = (4 * days + 3).div_euclid(1461);
    let day_of_year = days - (1461 * year).div_euclid(4);
    // A 29 February that only the Julian calendar has becomes 1 March, as in Hive.
    let march = NaiveDate::from_ymd_opt(year.try_into().ok()?, 3, 1)?;
    Some(march.num_days_from_ce() - 719_163 + day_of_year as i32)
}

fn spell(time: i128) -> Result<String> {
    let seconds = time.div_euclid(SECOND).try_into().ok();
    let time = seconds.and_then(|it| DateTime::from_timestamp(it, time.rem_euclid(SECOND) as u32));
    Ok(time.ok_or_else(out_of_range)?.naive_utc().to_string())
}

fn out_of_range() -> Error {
    Error::data_loss("a date or time is far outside any calendar")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_julian_day_keeps_its_spelling() {
        for (day, date) in [
            (FIRST_GREGORIAN_DAY - 1, "1582-10-04"),
            (-719_164, "0001-01-01"),
            (-354_280, "1000-01-01"),
        ] {
            let respelled = i128::from(respell_julian(day).unwrap());
            assert_eq!(spell(respelled * DAY).unwrap(), format!("{date} 00:00:00"));
        }
    }
}
