//! Printing results, batch by batch, so that their size does not matter.

mod csv;
mod json;
mod table;

use std::io::{self, BufWriter, Write};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;
use grebe_client::Rows;

use crate::args::Format;
use crate::failure::Result;
pub use table::Table;

/// Prints to standard output, and returns the number of rows.
pub async fn print_rows(mut rows: Rows, format: Format) -> Result<u64> {
    let out = &mut BufWriter::new(io::stdout().lock());
    // A query that fails at once prints nothing, not even its header.
    let mut next = rows.try_next().await?;
    let mut table = Table::of(rows.schema());
    if format == Format::Csv {
        csv::write_header(out, rows.schema())?;
    }
    let mut count = 0;
    while let Some(batch) = next {
        count += batch.num_rows() as u64;
        match format {
            Format::Table => table.push_batch(out, &batch)?,
            Format::Csv => csv::write_rows(out, &batch)?,
            Format::Json => json::write_rows(out, &batch)?,
        }
        out.flush()?;
        next = rows.try_next().await?;
    }
    if format == Format::Table {
        table.finish(out)?;
    }
    out.flush()?;
    Ok(count)
}

/// For each column, what turns its values into text.
pub fn formatters(batch: &RecordBatch) -> Result<Vec<ArrayFormatter<'_>>, ArrowError> {
    batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &AS_TEXT))
        .collect()
}

const AS_TEXT: FormatOptions = FormatOptions::new().with_null("NULL");

/// `1 row`, `2 rows`.
pub fn count_of(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}
