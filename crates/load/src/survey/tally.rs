//! Infers the type of a column of single values from all of them.

use arrow::datatypes::DataType;
use grebe_base::Result;

use super::postgres::PostgresClues;
use super::{Place, Sighting};
use crate::options::Mark;
use crate::scalars::{Infinity, Number, Time};
use crate::text::Context;
use crate::types::{MAX_DIGITS, TIMESTAMP_NTZ, timestamp, type_name};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Boolean,
    Number,
    Time,
    Text,
}

#[derive(Default)]
pub(super) struct Tally {
    /// How many values each class has, and the first.
    classes: Vec<(Class, u64, Sighting)>,
    /// What the file says the type is.
    stated: Option<DataType>,
    /// Some number is written with more than digits, so another text may give it too.
    pub has_formatted_numbers: bool,
    pub postgres: PostgresClues,
    /// The fewest and the most digits that a number is written with after its mark.
    written_decimals: Option<(usize, usize)>,
    has_exponents: bool,
    infinities: u64,
    has_codes: bool,
    has_sure_number: bool,
    has_fractions: bool,
    /// Each mark that would give a value a fraction, with the file that has the value.
    fractions_with: Vec<(usize, Mark)>,
    exceeds_bigint: bool,
    exceeds_double: Option<Sighting>,
    has_no_decimal: bool,
    /// The most digits before the mark, and after it.
    extent: (u32, u32),
    has_clock: bool,
    zoned: bool,
    unzoned: Option<Sighting>,
}

impl Tally {
    pub fn count(&mut self, class: Class, at: Place, text: &str) {
        match self.classes.iter_mut().find(|it| it.0 == class) {
            Some((_, count, _)) => *count += 1,
            None => self.classes.push((class, 1, at.sight(text))),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.classes.is_empty() && self.stated.is_none()
    }

    pub fn add_number(&mut self, number: &Number, is_sure: bool, at: Place, text: &str) {
        self.count(Class::Number, at, text);
        self.has_codes |= number.is_code;
        self.has_exponents |= number.has_exponent;
        let (fewest, most) = self.written_decimals.unwrap_or((usize::MAX, 0));
        self.written_decimals = Some((fewest.min(number.decimals), most.max(number.decimals)));
        self.has_sure_number |= is_sure || !number.is_doubtful;
        self.has_fractions |= !number.is_integer;
        let open = number.fraction_with.map(|mark| (at.file, mark));
        if let Some(open) = open.filter(|it| !self.fractions_with.contains(it)) {
            self.fractions_with.push(open);
        }
        let (whole, fraction) = number.extent();
        self.extent = (self.extent.0.max(whole), self.extent.1.max(fraction));
        self.exceeds_bigint |=
            whole > 18 && number.scaled(0).is_none_or(|it| i64::try_from(it).is_err());
        if self.exceeds_double.is_none() && !number.fits_double() {
            self.exceeds_double = Some(at.sight(text));
        }
    }

    /// Makes room for the fraction of a `1,234`, unless its file is known to group thousands so.
    pub fn allow_for_marks(&mut self, may_use: impl Fn(usize, Mark) -> bool) {
        if self
            .fractions_with
            .iter()
            .any(|(file, mark)| may_use(*file, *mark))
        {
            (self.has_fractions, self.extent.1) = (true, self.extent.1.max(3));
        }
    }

    /// NaN or an infinity, which may as well be a word.
    pub fn add_non_finite(&mut self, at: Place, text: &str) {
        self.count(Class::Number, at, text);
        (self.has_fractions, self.has_no_decimal) = (true, true);
        self.infinities += u64::from(Infinity::spelled(text).is_some());
    }

    pub fn add_time(&mut self, time: &Time, at: Place, text: &str) {
        self.count(Class::Time, at, text);
        self.has_clock |= time.clock.is_some();
        self.zoned |= time.offset.is_some();
        if time.offset.is_none() && self.unzoned.is_none() {
            self.unzoned = Some(at.sight(text));
        }
    }

    /// A source's column may have been widened between two events.
    pub fn state(&mut self, kind: &DataType) -> Result<(), String> {
        use DataType::{Decimal128, Float32, Float64};
        self.stated = Some(match (self.stated.take(), kind) {
            (None, _) => kind.clone(),
            (Some(earlier), _) if earlier == *kind => earlier,
            (Some(Decimal128(_, earlier)), Decimal128(_, scale)) => {
                Decimal128(MAX_DIGITS, earlier.max(*scale))
            }
            (Some(Float32 | Float64), Float32 | Float64) => Float64,
            (Some(earlier), _) if earlier.is_integer() && kind.is_integer() => DataType::Int64,
            (Some(earlier), _) => {
                let (earlier, now) = (type_name(&earlier), type_name(kind));
                return Err(format!(
                    "it was {earlier} and is now {now}: choose with --column-type"
                ));
            }
        });
        Ok(())
    }

    pub fn infer(&self, column: &str, context: &Context) -> Result<DataType> {
        if let Some(stated) = &self.stated {
            return Ok(stated.clone());
        }
        // Among dates, `infinity` is one too.
        let has_times = self.classes.iter().any(|it| it.0 == Class::Time);
        let classes = self.classes.iter().filter(|(class, count, _)| {
            !(has_times && *class == Class::Number && *count == self.infinities)
        });
        let total: u64 = classes.clone().map(|(_, count, _)| count).sum();
        let Some((class, count, _)) = classes
            .clone()
            .max_by_key(|(class, count, _)| (*count, *class == Class::Text))
        else {
            return Ok(DataType::Utf8);
        };
        let (kind, plural) = match class {
            _ if 2 * count <= total => return Ok(DataType::Utf8),
            Class::Text => return Ok(self.postgres.infer(total).unwrap_or(DataType::Utf8)),
            Class::Number if self.has_codes || !self.has_sure_number => return Ok(DataType::Utf8),
            Class::Boolean => (Ok(DataType::Boolean), "true or false"),
            Class::Number => (
                self.money_type(context)
                    .map_or_else(|| self.number_type(column), Ok),
                "numbers",
            ),
            Class::Time => (self.time_type(column, context), "dates"),
        };
        // A stray value is likelier a mistake than a reason to make the whole column text.
        match classes.clone().find(|(other, ..)| other != class) {
            Some((_, _, stray)) => Err(stray.refuse(column, format!(
                "{stray} is unlike most of the column's values, which are {plural}. Correct it, \
                 give --null {stray} if it means no value, or --column-type {column}=STRING to \
                 load the column as text"
            ))),
            None => kind,
        }
    }

    /// Money has cents, or is written with three or four decimals throughout. A database's events
    /// have their own way to say that a number is exact.
    fn money_type(&self, context: &Context) -> Option<DataType> {
        let (fewest, most) = self.written_decimals?;
        let (whole, needed) = (self.extent.0, self.extent.1 as usize);
        let is_written_so = !self.has_exponents
            && needed <= most
            && (most == 2 || (fewest == most && (3..=4).contains(&most)));
        let scale = if is_written_so { most } else { 2 };
        ((is_written_so || needed == 2)
            && !self.has_no_decimal
            && whole <= 30
            && !context.options.is_debezium()
            && !context.options.is_stream)
            .then_some(DataType::Decimal128(
                if whole <= 12 { 18 } else { MAX_DIGITS },
                scale as i8,
            ))
    }

    fn number_type(&self, column: &str) -> Result<DataType> {
        let (whole, fraction) = self.extent;
        let fits_decimal = whole + fraction <= MAX_DIGITS.into() && !self.has_no_decimal;
        Ok(match &self.exceeds_double {
            _ if !self.has_fractions && !self.exceeds_bigint => DataType::Int64,
            _ if !self.has_fractions && !fits_decimal => DataType::Utf8,
            None if self.has_fractions => DataType::Float64,
            Some(long) if !fits_decimal => {
                return Err(long.refuse(column, format!(
                    "no number type holds both {long} and the column's other values exactly: give \
                     --column-type {column}=DOUBLE to round them, or {column}=STRING"
                )));
            }
            _ => DataType::Decimal128(MAX_DIGITS, fraction as i8),
        })
    }

    fn time_type(&self, column: &str, context: &Context) -> Result<DataType> {
        let has_zone = context.options.time_zone.is_some();
        Ok(match &self.unzoned {
            _ if !self.has_clock => DataType::Date32,
            Some(unzoned) if self.zoned && !has_zone => {
                return Err(unzoned.refuse(
                    column,
                    format!(
                        "{unzoned} names no time zone, but other values of the column do: \
                     give --time-zone"
                    ),
                ));
            }
            _ if self.zoned || has_zone => timestamp(),
            _ => TIMESTAMP_NTZ,
        })
    }
}
