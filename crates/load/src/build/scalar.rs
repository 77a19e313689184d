//! A column of single values.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float32Builder, Float64Builder,
    Int64Builder, StringBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use icu_normalizer::ComposingNormalizerBorrowed;

use super::Appending;
use super::convert::Converter;
use crate::json::to_json;
use crate::options::DecimalForm;
use crate::survey::Reading;
use crate::value::Value;

pub(crate) struct Scalar {
    kind: DataType,
    /// For each file.
    readings: Vec<Reading>,
    builder: Builder,
}

enum Builder {
    Boolean(BooleanBuilder),
    /// Integers of any width, days and microseconds.
    Count(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder),
    Binary(BinaryBuilder),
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
            DataType::Utf8 => Builder::Text(StringBuilder::new()),
            _ => Builder::Count(Int64Builder::new()),
        };
        Self {
            kind,
            readings,
            builder,
        }
    }

    pub(super) fn append(
        &mut self,
        value: &Value,
        path: &str,
        appending: &mut Appending,
    ) -> Result<(), String> {
        let (at, options) = (appending.at, &appending.context.options);
        let reading = self.readings.get(at.file).copied().unwrap_or_default();
        let mut note = |topic| {
            appending.notes.add(
                format_args!("{}, line {}, column {path}", at.input, at.line),
                topic,
            )
        };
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
            Builder::Count(it) => it.append_option(converter.map(Converter::count).transpose()?),
            Builder::Float(it) => it.append_option(converter.map(Converter::float).transpose()?),
            Builder::Double(it) => it.append_option(converter.map(Converter::float).transpose()?),
            Builder::Decimal(it) => {
                if reading.form == Some(DecimalForm::Base64) {
                    note(
                        "events without a schema do not give the scale of a decimal, so \
                         it is taken to be the column's",
                    );
                }
                it.append_option(converter.map(Converter::decimal).transpose()?);
            }
            Builder::Binary(it) => {
                let bytes = converter.map(Converter::bytes).transpose()?;
                *appending.bytes += bytes.as_ref().map_or(0, Vec::len);
                it.append_option(bytes);
            }
            Builder::Text(it) if is_null => it.append_null(),
            Builder::Text(it) => {
                let mut text = value
                    .text()
                    .map_or_else(|| to_json(value).into(), Cow::from);
                if !options.exact_text
                    && !options.is_debezium()
                    && let Some(joined) = with_accents_joined(&text)
                {
                    note(
                        "joined letters and their separate accents; --exact-text keeps them apart",
                    );
                    text = joined.into();
                }
                *appending.bytes += text.len();
                it.append_value(text);
            }
        }
        Ok(())
    }

    pub(super) fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        Ok(match &mut self.builder {
            Builder::Boolean(it) => Arc::new(it.finish()),
            Builder::Count(it) => cast(&it.finish(), &self.kind)?,
            Builder::Float(it) => Arc::new(it.finish()),
            Builder::Double(it) => Arc::new(it.finish()),
            Builder::Decimal(it) => Arc::new(it.finish()),
            Builder::Binary(it) => Arc::new(it.finish()),
            Builder::Text(it) => Arc::new(it.finish()),
        })
    }
}

/// macOS saves `é` as two characters, which would equal no `é` that is typed. Text in which nothing
/// joins is left alone, though Unicode would swap some of its characters for others.
fn with_accents_joined(text: &str) -> Option<String> {
    if text.is_ascii() {
        return None;
    }
    match ComposingNormalizerBorrowed::new_nfc().normalize(text) {
        Cow::Owned(joined) if joined.chars().count() < text.chars().count() => Some(joined),
        _ => None,
    }
}
