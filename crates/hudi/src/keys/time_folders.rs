//! Hudi's timestamp key generator, which names a partition's folder by formatting a time.
//!
//! Its patterns are Joda's. Those with numeric fields alone are translated into chrono's.

use std::fmt::Write;

use arrow::array::timezone::Tz;
use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, FixedOffset, Local, NaiveDate, NaiveTime, TimeZone, Utc};
use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

use super::KeyField;
use crate::properties::Properties;
use crate::schema::ColumnType;

pub(super) const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimeFolders {
    pub fields: Vec<String>,
    /// How many microseconds a number counts.
    unit: Option<i64>,
    /// The ways in which text may give a time.
    inputs: Vec<String>,
    input_zone: Option<String>,
    output: String,
    output_zone: Option<String>,
}

impl TimeFolders {
    pub fn new(fields: Vec<String>, properties: &Properties) -> Result<Self> {
        let setting = |name: &str| {
            let prefixes = ["hoodie.keygen", "hoodie.deltastreamer.keygen"].iter();
            let mut values = prefixes.map(|it| properties.get(&format!("{it}.timebased.{name}")));
            values.find_map(|value| value)
        };
        let required = |name: &str| {
            let missing = format!("it does not record hoodie.keygen.timebased.{name}");
            setting(name).ok_or_else(|| Error::invalid(missing))
        };
        let zone = |name| setting("timezone").or(setting(name)).map(zone_name);
        let kind = required("timestamp.type")?;
        let scalar_unit = setting("timestamp.scalar.time.unit").unwrap_or("SECONDS");
        let unit = match (kind, &*scalar_unit.to_ascii_uppercase()) {
            ("EPOCHMICROSECONDS", _) | ("SCALAR", "MICROSECONDS") => Some(1),
            ("EPOCHMILLISECONDS", _) | ("SCALAR", "MILLISECONDS") => Some(1000),
            ("UNIX_TIMESTAMP", _) | ("SCALAR", "SECONDS") => Some(1_000_000),
            ("SCALAR", "MINUTES") => Some(60_000_000),
            ("SCALAR", "HOURS") => Some(3_600_000_000),
            ("SCALAR", "DAYS") => Some(DAY_MICROS),
            _ => None,
        };
        let mut inputs = Vec::new();
        if matches!(kind, "DATE_STRING" | "MIXED") {
            for pattern in required("input.dateformat")?.split(',') {
                inputs.push(translate(pattern.trim(), Use::Parse)?);
            }
        }
        Ok(Self {
            fields,
            unit,
            inputs,
            input_zone: zone("input.timezone").transpose()?,
            output: translate(required("output.dateformat")?, Use::Format)?,
            output_zone: zone("output.timezone").transpose()?,
        })
    }

    /// Refuses a column whose values Spark's ways of writing would not all put in one folder.
    pub(super) fn check(&self, field: &KeyField) -> Result<()> {
        match (&field.kind, self.unit) {
            // Spark's SQL turns a column of numbers into text.
            (ColumnType::Int32 | ColumnType::Int64 | ColumnType::String, Some(_))
            | (ColumnType::Timestamp, Some(1))
            | (ColumnType::Date, Some(DAY_MICROS)) => Ok(()),
            (ColumnType::String, _) if !self.inputs.is_empty() => Ok(()),
            (kind, _) => Err(Error::invalid(format!(
                "the settings of its timestamp key generator do not suit {}, which is {kind}",
                field.name
            ))),
        }
    }

    /// `value` is the text of a value of `field`, and `None` for a null.
    pub(super) fn folder(&self, field: &KeyField, value: Option<&str>) -> Option<String> {
        let time = match (&field.kind, value) {
            (_, None) if !self.inputs.is_empty() => DateTime::UNIX_EPOCH.fixed_offset(),
            (_, Some(text)) if !self.inputs.is_empty() => self.parse(text)?,
            (_, None) => self.counted(1)?,
            (ColumnType::Date, Some(text)) => {
                self.counted(text.parse::<NaiveDate>().ok()?.to_epoch_days().into())?
            }
            (_, Some(text)) => self.counted(text.parse().ok()?)?,
        };
        let time = match &self.output_zone {
            Some(zone) => time.with_timezone(&zone.parse::<Tz>().ok()?).fixed_offset(),
            None => time,
        };
        let mut folder = String::new();
        write!(folder, "{}", time.format(&self.output)).ok()?;
        Some(folder)
    }

    /// With no zone given, Java takes that of the host.
    fn counted(&self, count: i64) -> Option<DateTime<FixedOffset>> {
        let time = Utc.timestamp_micros(count.checked_mul(self.unit?)?);
        Some(time.single()?.with_timezone(&Local).fixed_offset())
    }

    fn parse(&self, text: &str) -> Option<DateTime<FixedOffset>> {
        let parsed = self.inputs.iter().find_map(|pattern| {
            let mut parsed = Parsed::new();
            parse(&mut parsed, text, StrftimeItems::new(pattern)).ok()?;
            Some(parsed)
        })?;
        let (month, day) = (parsed.month().unwrap_or(1), parsed.day().unwrap_or(1));
        let hour = 12 * parsed.hour_div_12().unwrap_or(0) + parsed.hour_mod_12().unwrap_or(0);
        let (minute, second) = (parsed.minute().unwrap_or(0), parsed.second().unwrap_or(0));
        let clock = NaiveTime::from_hms_opt(hour, minute, second)?;
        let reading = NaiveDate::from_ymd_opt(parsed.year()?, month, day)?.and_time(clock);
        let zone: Option<Tz> = self.input_zone.as_ref().and_then(|it| it.parse().ok());
        let time = match (parsed.offset(), zone) {
            (Some(offset), _) => (FixedOffset::east_opt(offset)?.from_local_datetime(&reading))
                .earliest()?
                .fixed_offset(),
            (None, Some(zone)) => (zone.from_local_datetime(&reading).earliest()?).fixed_offset(),
            (None, None) => (Local.from_local_datetime(&reading).earliest()?).fixed_offset(),
        };
        Some(zone.map_or(time, |zone| time.with_timezone(&zone).fixed_offset()))
    }
}

/// Arrow's name for a zone of Java's.
fn zone_name(java: &str) -> Result<String> {
    let name = match java.strip_prefix("GMT") {
        Some(offset) if offset.starts_with(['+', '-']) => {
            let (hours, minutes) = offset[1..].split_once(':').unwrap_or((&offset[1..], "00"));
            format!("{}{hours:0>2}:{minutes}", &offset[..1])
        }
        _ => java.to_owned(),
    };
    // Java takes a bare offset for GMT.
    match name.parse::<Tz>() {
        Ok(_) if !java.starts_with(['+', '-']) => Ok(name),
        _ => Err(Error::invalid(format!("the time zone {java} is unknown"))),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Parse,
    Format,
}

fn translate(joda: &str, purpose: Use) -> Result<String> {
    let (mut pattern, mut rest, mut quoted) = (String::new(), joda, false);
    while let Some(first) = rest.chars().next() {
        let is_field = first.is_ascii_alphabetic() && !quoted;
        let length = match is_field {
            true => rest.len() - rest.trim_start_matches(first).len(),
            false if rest.starts_with("''") => 2,
            false => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        quoted ^= token == "'";
        pattern.push_str(match token {
            "'" => "",
            "''" => "'",
            "%" => "%%",
            literal if !is_field => literal,
            "yyyy" | "YYYY" => "%Y",
            "MM" => "%m",
            "M" => "%-m",
            "dd" => "%d",
            "d" => "%-d",
            "HH" => "%H",
            "H" => "%-H",
            "mm" => "%M",
            "ss" => "%S",
            "hh" if purpose == Use::Format => "%I",
            "yy" if purpose == Use::Format => "%y",
            "SSS" if purpose == Use::Parse => "%3f",
            "SSSSSS" if purpose == Use::Parse => "%6f",
            "Z" | "ZZ" if purpose == Use::Parse => "%#z",
            _ => {
                return Err(Error::invalid(format!(
                    "Grebe does not know the {token} of the time pattern {joda}"
                )));
            }
        });
    }
    Ok(pattern)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_invalid;

    fn folder(settings: &str, kind: ColumnType, value: &str) -> Result<Option<String>> {
        let lines = settings.split(';');
        let lines = lines.map(|line| format!("hoodie.keygen.timebased.{line}\n"));
        let properties = Properties::parse(lines.collect::<String>().as_bytes())?;
        let field = KeyField {
            name: "at".to_owned(),
            label: "at".to_owned(),
            period: None,
            index: 0,
            kind,
        };
        let folders = TimeFolders::new(Vec::new(), &properties)?;
        folders.check(&field)?;
        Ok(folders.folder(&field, Some(value)))
    }

    #[test]
    fn numbers_and_text_give_the_folder_in_the_tables_zone() {
        let millis = "timestamp.type=EPOCHMILLISECONDS;output.dateformat=yyyy/MM/dd/HH";
        let east = format!("{millis};timezone=GMT+8:00");
        let found = folder(&east, ColumnType::Int64, "1578283932000");
        assert_eq!(found, Ok(Some("2020/01/06/12".to_owned())));

        let text = "timestamp.type=DATE_STRING;output.dateformat='d'=yyyyMMddHH;\
                    input.dateformat=yyyy-MM-dd'T'HH:mm:ss.SSSZ,yyyyMMdd;\
                    input.timezone=Asia/Seoul;output.timezone=UTC";
        for (value, expected) in [
            ("2020-04-01T13:01:33.428Z", Some("d=2020040113")),
            ("2020-04-01T13:01:33.428-05:00", Some("d=2020040118")),
            ("20200401", Some("d=2020033115")),
            ("yesterday", None),
        ] {
            let found = folder(text, ColumnType::String, value).unwrap();
            assert_eq!(found.as_deref(), expected);
        }
        assert_invalid(folder(millis, ColumnType::Date, ""), "do not suit at");
        let weeks = "timestamp.type=SCALAR;output.dateformat=yyyy-ww";
        assert_invalid(folder(weeks, ColumnType::Int64, "1"), "the ww of");
    }
}
