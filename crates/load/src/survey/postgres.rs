//! Tells a column that PostgreSQL's COPY wrote as `t` and `f`, or as `{1,2}`, from one of text.

use arrow::datatypes::DataType;

use crate::options::Mark;
use crate::scalars::{Number, parse_array};

#[derive(Default)]
pub(super) struct PostgresClues {
    is_ruled_out: bool,
    trues: u64,
    falses: u64,
    arrays: u64,
    /// `{a}` alone may be a placeholder, or a GUID.
    has_long_array: bool,
    has_fraction: bool,
    has_text: bool,
}

impl PostgresClues {
    pub fn add(&mut self, text: &str) {
        match text {
            _ if self.is_ruled_out => {}
            "t" => self.trues += 1,
            "f" => self.falses += 1,
            _ => match parse_array(text) {
                Some(items)
                    if items
                        .iter()
                        .all(|it| !matches!(it, crate::value::Value::List(_))) =>
                {
                    self.arrays += 1;
                    self.has_long_array |= items.len() > 1;
                    for item in items.iter().filter_map(|it| it.text()) {
                        // `{a:1,b:2}` is an object.
                        self.is_ruled_out |= item.contains(':') && !text.contains('"');
                        match Number::parse(item, Mark::Point)
                            .filter(|it| !it.is_code && item.parse::<f64>().is_ok())
                        {
                            Some(number) if number.is_integer => {
                                self.has_text |= item.parse::<i64>().is_err()
                            }
                            Some(number) if number.fits_double() => self.has_fraction = true,
                            _ => self.has_text = true,
                        }
                    }
                }
                _ => self.is_ruled_out = true,
            },
        }
    }

    /// For a column of this many values. An `f` alone may be a sex, so both letters must occur.
    pub fn infer(&self, values: u64) -> Option<DataType> {
        let item = match (self.has_text, self.has_fraction) {
            (true, _) => DataType::Utf8,
            (_, true) => DataType::Float64,
            _ => DataType::Int64,
        };
        match values {
            _ if self.is_ruled_out => None,
            _ if self.trues + self.falses == values && self.trues.min(self.falses) > 0 => {
                Some(DataType::Boolean)
            }
            _ => (self.arrays == values && self.has_long_array)
                .then(|| DataType::new_list(item, true)),
        }
    }
}
