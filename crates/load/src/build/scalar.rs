//! A column of single values.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Decimal128Builder, FixedSizeBinaryBuilder,
    Float32Builder, Float64Builder, Int64Builder, IntervalMonthDayNanoBuilder, StringBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::Appending;
use super::convert::Converter;
use crate::Options;
use crate::json::to_json;
use crate::options::DecimalForm;
use crate::survey::Reading;
use crate::value::{Value, quoted};

pub(crate) struct Scalar {
    kind: DataType,
    /// For each file.
    readings: Vec<Reading>,
    builder: Builder,
    /// The text of each number so far, if two texts must not give one.
    spellings: Option<HashMap<i128, Box<str>>>,
}

enum Builder {
    Boolean(BooleanBuilder),
    /// Integers of any width, days and microseconds.
    Count(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder),
    Binary(BinaryBuilder),
    Uuid(FixedSizeBinaryBuilder),
    Interval(IntervalMonthDayNanoBuilder),
    Text(StringBuilder),
}

impl Scalar {
    pub fn new(kind: DataType, readings: Vec<Reading>) -> Self {
        let builder = match kind {
            DataType::Boolean => Builder::Boolean(BooleanBuilder::new()),
            DataType::Float32 => Builder::Float(Float32Builder::new()),
            DataType::Float64 => Builder::Double(Float64Builder::new()),
            DataType::Decimal128(..) => {
                Builder::Decimal(Decimal128Builder::new().with_data_type(kind.clone()))
            }
            DataType::Binary => Builder::Binary(BinaryBuilder::new()),
            DataType::FixedSizeBinary(_) => Builder::Uuid(FixedSizeBinaryBuilder::new(16)),
            DataType::Interval(_) => Builder::Interval(IntervalMonthDayNanoBuilder::new()),
            DataType::Utf8 => Builder::Text(StringBuilder::new()),
            _ => Builder::Count(Int64Builder::new()),
        };
        Self {
            kind,
            readings,
            builder,
            spellings: None,
        }
    }

    /// For a key that may as well be text.
    pub fn with_one_spelling_each(self) -> Self {
        let spellings = Some(HashMap::new());
        Self { spellings, ..self }
    }

    pub fn of_texts<'a>(
        texts: impl IntoIterator<Item = Option<&'a str>>,
        kind: &DataType,
        options: &Options,
    ) -> Result<ArrayRef, String> {
        let reading = Reading {
            order: options.date_order,
            unit: options.epoch_unit,
            ..Reading::default()
        };
        let mut scalar = Self::new(kind.clone(), Vec::new());
        for text in texts {
            scalar.push(
                &text.map_or(Value::Null, |text| Value::String(text.into())),
                reading,
                options,
                |_| {},
            )?;
        }
        scalar.finish().map_err(|cause| cause.to_string())
    }

    pub(super) fn append(
        &mut self,
        value: &Value,
        path: &str,
        appending: &mut Appending,
    ) -> Result<(), String> {
        let (at, options) = (appending.at, &appending.context.options);
        let reading = self.readings.get(at.file).copied().unwrap_or_default();
        let note = |topic: &str| {
            appending.notes.add(
                format_args!("{}, line {}, column {path}", at.input, at.line),
                topic,
            )
        };
        *appending.bytes += self.push(value, reading, options, note)?;
        Ok(())
    }

    /// Returns the bytes that a text or a binary value takes.
    fn push(
        &mut self,
        value: &Value,
        reading: Reading,
        options: &Options,
        mut note: impl FnMut(&str),
    ) -> Result<usize, String> {
        let is_blank = || value.text().is_some_and(|text| text.trim().is_empty());
        let holds_blanks = matches!(self.builder, Builder::Text(_) | Builder::Binary(_));
        let is_null = *value == Value::Null || (!holds_blanks && is_blank());
        let converter = (!is_null).then_some(Converter {
            value,
            kind: &self.kind,
            reading,
            options,
        });
        match &mut self.builder {
            Builder::Boolean(it) => {
                it.append_option(converter.map(Converter::boolean).transpose()?)
            }
            Builder::Count(it) if converter.is_some_and(|it| it.infinity().is_some()) => {
                note(
                    "infinity became the end of the year 9999, and -infinity the start of the year 1",
                );
                it.append_option(converter.and_then(Converter::infinity));
            }
            Builder::Count(it) => {
                let count = converter.map(Converter::count).transpose()?;
                check_spelling(&mut self.spellings, count.map(i128::from), value)?;
                it.append_option(count);
            }
            Builder::Float(it) => it.append_option(converter.map(Converter::float).transpose()?),
            Builder::Double(it) => it.append_option(converter.map(Converter::float).transpose()?),
            Builder::Decimal(it) => {
                if reading.form == Some(DecimalForm::Base64) {
                    note(
                        "events without a schema do not give the scale of a decimal, so \
                         it is taken to be the column's",
                    );
                }
                let unscaled = converter.map(Converter::decimal).transpose()?;
                check_spelling(&mut self.spellings, unscaled, value)?;
                it.append_option(unscaled);
            }
            Builder::Binary(it) => {
                let bytes = converter.map(Converter::bytes).transpose()?;
                it.append_option(bytes.as_ref());
                return Ok(bytes.map_or(0, |it| it.len()));
            }
            Builder::Interval(it) => {
                it.append_option(converter.map(Converter::interval).transpose()?)
            }
            Builder::Uuid(it) => match converter.map(Converter::uuid).transpose()? {
                Some(bytes) => it.append_value(bytes).map_err(|cause| cause.to_string())?,
                None => it.append_null(),
            },
            Builder::Text(it) if is_null => it.append_null(),
            Builder::Text(it) => {
                let text = value
                    .text()
                    .map_or_else(|| to_json(value).into(), Cow::from);
                it.append_value(&text);
                return Ok(text.len());
            }
        }
        Ok(0)
    }

    pub(super) fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        Ok(match &mut self.builder {
            Builder::Boolean(it) => Arc::new(it.finish()),
            Builder::Count(it) => cast(&it.finish(), &self.kind)?,
            Builder::Float(it) => Arc::new(it.finish()),
            Builder::Double(it) => Arc::new(it.finish()),
            Builder::Decimal(it) => Arc::new(it.finish()),
            Builder::Binary(it) => Arc::new(it.finish()),
            Builder::Uuid(it) => Arc::new(it.finish()),
            Builder::Interval(it) => Arc::new(it.finish()),
            Builder::Text(it) => Arc::new(it.finish()),
        })
    }
}

fn check_spelling(
    spellings: &mut Option<HashMap<i128, Box<str>>>,
    number: Option<i128>,
    value: &Value,
) -> Result<(), String> {
    let (Some(spellings), Some(number), Some(text)) = (spellings, number, value.text()) else {
        return Ok(());
    };
    match spellings.entry(number).or_insert_with(|| text.into()) {
        first if **first == *text => Ok(()),
        first => Err(format!(
            "{value} and {} would be one key as numbers, and two as text: choose with --column-type",
            quoted(first)
        )),
    }
}
