//! CSV as in RFC 4180, which `grebe load` reads back as it was. Arrow's writer has no nested values,
//! and prints NULL and `''` alike.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::util::display::ArrayFormatter;

use super::AS_TEXT;
use super::json::Nested;
use crate::delimited::needs_quotes;

pub fn header(schema: &Schema) -> Vec<u8> {
    let mut out = Vec::new();
    for (index, field) in schema.fields().iter().enumerate() {
        write_cell(&mut out, index, Some(field.name()), None);
    }
    out.push(b'\n');
    out
}

pub fn write_rows(out: &mut Vec<u8>, batch: &RecordBatch) -> Result<(), ArrowError> {
    let formatters = batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &AS_TEXT));
    let (formatters, fields) = (
        formatters.collect::<Result<Vec<_>, _>>()?,
        batch.schema_ref().fields(),
    );
    let options = Nested::options();
    let mut columns = Vec::new();
    for (field, column) in fields.iter().zip(batch.columns()) {
        columns.push((column.logical_nulls(), Nested::of(field, column, &options)?));
    }
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        for (index, (nulls, nested)) in columns.iter_mut().enumerate() {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            text.clear();
            match nested {
                _ if !is_valid => {}
                Some(nested) => nested.write(row, &mut text),
                None => formatters[index].value(row).write(&mut text)?,
            }
            let name = Some(fields[index].name().as_str());
            write_cell(out, index, is_valid.then_some(&text), name);
        }
        out.push(b'\n');
    }
    Ok(())
}

/// A value has the `name` of its column.
fn write_cell(out: &mut Vec<u8>, index: usize, text: Option<&str>, name: Option<&str>) {
    if index > 0 {
        out.push(b',');
    }
    match text {
        None => {}
        Some(text) if needs_quotes(text, name) => {
            out.extend_from_slice(format!("\"{}\"", text.replace('"', "\"\"")).as_bytes())
        }
        Some(text) => out.extend_from_slice(text.as_bytes()),
    }
}
