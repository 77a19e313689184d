//! One JSON object for each row.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, MapArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder,
    make_encoder,
};
use arrow::util::display::ArrayFormatter;

use super::AS_TEXT;

pub fn write_rows(out: &mut impl Write, batch: &RecordBatch) -> Result<(), ArrowError> {
    let builder = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Gaps));
    builder.build::<_, LineDelimited>(out).write(batch)
}

/// A column of arrays, maps or structs, for a format that holds them as JSON text.
pub struct Nested<'a>(NullableEncoder<'a>);

impl<'a> Nested<'a> {
    pub fn options() -> EncoderOptions {
        let options = EncoderOptions::default().with_explicit_nulls(true);
        options.with_encoder_factory(Arc::new(Gaps))
    }

    /// `None` for any other column.
    pub fn of(
        field: &'a FieldRef,
        column: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<Self>, ArrowError> {
        let encoder = || make_encoder(field, column, options).map(Self);
        field.data_type().is_nested().then(encoder).transpose()
    }

    /// With a space after each comma and colon, as people read it too.
    pub fn write(&mut self, row: usize, out: &mut String) {
        let mut json = Vec::new();
        self.0.encode(row, &mut json);
        let (mut is_in_string, mut is_escaped) = (false, false);
        for character in String::from_utf8_lossy(&json).chars() {
            out.push(character);
            match character {
                '"' if !is_escaped => is_in_string = !is_in_string,
                ',' | ':' if !is_in_string => out.push(' '),
                _ => {}
            }
            is_escaped = character == '\\' && !is_escaped;
        }
    }
}

/// What JSON has no form for. Arrow's writer prints NaN as null, and refuses keys that are not text.
#[derive(Debug)]
struct Gaps;

impl EncoderFactory for Gaps {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Float32 | DataType::Float64 => {
                Box::new(Floats(ArrayFormatter::try_new(array, &AS_TEXT)?))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let fields = map.entries().fields();
                let keys = make_encoder(&fields[0], map.keys(), options)?;
                let values = make_encoder(&fields[1], map.values(), options)?;
                Box::new(Maps { map, keys, values })
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// NaN and the infinities become strings.
struct Floats<'a>(ArrayFormatter<'a>);

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = self.0.value(row).to_string();
        let quote = if text.ends_with(char::is_alphabetic) {
            "\""
        } else {
            ""
        };
        out.extend([quote, &text, quote].into_iter().flat_map(str::bytes));
    }
}

/// A key that is not a string becomes the string of its JSON.
struct Maps<'a> {
    map: &'a MapArray,
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for Maps<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let offsets = self.map.value_offsets();
        let entries = offsets[row] as usize..offsets[row + 1] as usize;
        out.push(b'{');
        for entry in entries.clone() {
            if entry > entries.start {
                out.push(b',');
            }
            let start = out.len();
            self.keys.encode(entry, out);
            if out.get(start) != Some(&b'"') {
                let key = String::from_utf8_lossy(&out.split_off(start)).replace('\\', "\\\\");
                out.extend(format!("\"{}\"", key.replace('"', "\\\"")).bytes());
            }
            out.push(b':');
            match self.values.is_null(entry) {
                true => out.extend(b"null"),
                false => self.values.encode(entry, out),
            }
        }
        out.push(b'}');
    }
}
