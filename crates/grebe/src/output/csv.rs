//! CSV as in RFC 4180, which `grebe load` reads back as it was. Arrow's writer has no nested values,
//! and prints NULL and `''` alike.

use std::io::{self, Write};

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use grebe_load::needs_quotes;

use super::formatters;
use super::json::Nested;
use crate::failure::Result;

pub fn write_header(out: &mut impl Write, schema: &Schema) -> io::Result<()> {
    for (index, field) in schema.fields().iter().enumerate() {
        write_cell(out, index, Some(field.name()), None)?;
    }
    out.write_all(b"\n")
}

pub fn write_rows(out: &mut impl Write, batch: &RecordBatch) -> Result<()> {
    let (formatters, fields) = (formatters(batch)?, batch.schema_ref().fields());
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
            write_cell(out, index, is_valid.then_some(&text), name)?;
        }
        out.write_all(b"\n")?;
    }
    Ok(())
}

/// A value has the `name` of its column.
fn write_cell(
    out: &mut impl Write,
    index: usize,
    text: Option<&str>,
    name: Option<&str>,
) -> io::Result<()> {
    if index > 0 {
        out.write_all(b",")?;
    }
    match text {
        None => Ok(()),
        Some(text) if needs_quotes(text, name) => {
            write!(out, "\"{}\"", text.replace('"', "\"\""))
        }
        Some(text) => out.write_all(text.as_bytes()),
    }
}
