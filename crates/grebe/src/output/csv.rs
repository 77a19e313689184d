//! CSV as in RFC 4180. Arrow's writer has no nested values, and prints NULL and `''` alike.

use std::io::{self, Write};

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;

use super::formatters;
use crate::failure::Result;

pub fn write_header(out: &mut impl Write, schema: &Schema) -> io::Result<()> {
    for (index, field) in schema.fields().iter().enumerate() {
        write_cell(out, index, Some(field.name()))?;
    }
    out.write_all(b"\n")
}

pub fn write_rows(out: &mut impl Write, batch: &RecordBatch) -> Result<()> {
    let formatters = formatters(batch)?;
    let nulls: Vec<_> = batch
        .columns()
        .iter()
        .map(|column| column.logical_nulls())
        .collect();
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        for (index, (formatter, nulls)) in formatters.iter().zip(&nulls).enumerate() {
            text.clear();
            formatter.value(row).write(&mut text)?;
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            write_cell(out, index, is_valid.then_some(&text))?;
        }
        out.write_all(b"\n")?;
    }
    Ok(())
}

fn write_cell(out: &mut impl Write, index: usize, text: Option<&str>) -> io::Result<()> {
    if index > 0 {
        out.write_all(b",")?;
    }
    match text {
        None => Ok(()),
        Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
            write!(out, "\"{}\"", text.replace('"', "\"\""))
        }
        Some(text) => out.write_all(text.as_bytes()),
    }
}
