//! A row as a JSON object, from which every value can be read back exactly.
//!
//! Decimals are numbers with all their digits, binary is hexadecimal text, and dates and times are
//! ISO 8601 text. What JSON or ISO 8601 cannot say is left to the encoders here.

use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray, StringBuilder, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use grebe_base::{Error, Result};

use crate::batches::OrInternal;

/// The years 1 to 9999.
const DAYS: RangeInclusive<i64> = -719_162..=2_932_896;
const MICROS: RangeInclusive<i64> = -62_135_596_800_000_000..=253_402_300_799_999_999;

/// Half of what a text column can hold, since an update has two.
const MAX_BYTES: usize = 1 << 30;

const AS_TEXT: FormatOptions = FormatOptions::new();

/// Each row as a JSON object.
pub fn json_rows(rows: RecordBatch) -> Result<StringArray> {
    let rows = StructArray::from(rows);
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Exact));
    let mut encoder = make_encoder(&field, &rows, &options).or_internal()?;
    let (mut images, mut image) = (StringBuilder::with_capacity(rows.len(), 0), Vec::new());
    for row in 0..rows.len() {
        image.clear();
        encoder.encode(row, &mut image);
        if images.values_slice().len() + image.len() > MAX_BYTES {
            return Err(Error::exhausted("a changed row takes over 1 GiB as JSON"));
        }
        images.append_value(str::from_utf8(&image).or_internal()?);
    }
    Ok(images.finish())
}

#[derive(Debug)]
struct Exact;

impl EncoderFactory for Exact {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let text = || ArrayFormatter::try_new(array, &AS_TEXT);
        let times = |writable| -> Result<_, ArrowError> {
            let counts = cast(array, &DataType::Int64)?;
            let counts = counts.as_primitive::<Int64Type>().values().to_vec();
            Ok(Box::new(Times {
                text: text()?,
                counts,
                writable,
            }))
        };
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Float32 | DataType::Float64 => Box::new(Floats(text()?)),
            DataType::Date32 => times(DAYS)?,
            // Every such value has a year of four digits.
            DataType::Timestamp(TimeUnit::Nanosecond, _) => return Ok(None),
            DataType::Timestamp(..) => times(MICROS)?,
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// NaN and the infinities become text, spelt as Spark spells them.
struct Floats<'a>(ArrayFormatter<'a>);

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = self.0.value(row).to_string();
        out.extend(
            match text.as_str() {
                "NaN" => "\"NaN\"",
                "inf" => "\"Infinity\"",
                "-inf" => "\"-Infinity\"",
                finite => finite,
            }
            .as_bytes(),
        );
    }
}

/// A time whose year has no four digits becomes its count of days or microseconds from 1970.
struct Times<'a> {
    text: ArrayFormatter<'a>,
    counts: Vec<i64>,
    writable: RangeInclusive<i64>,
}

impl Encoder for Times<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        // Writing to memory cannot fail.
        let _ = match self.counts[row] {
            count if self.writable.contains(&count) => write!(out, "\"{}\"", self.text.value(row)),
            count => write!(out, "{count}"),
        };
    }
}
