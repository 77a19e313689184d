//! Printing results, batch by batch, so that their size does not matter.

mod table;

use std::io::{self, BufWriter, Write};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::util::display::ArrayFormatter;
use futures::TryStreamExt;
use grebe_client::Rows;
use grebe_load::{AS_TEXT, OutputFormat, RowWriter, with_uuid_texts};

use crate::args::Format;
use crate::failure::Result;
pub use table::Table;

/// Prints to standard output, and returns the number of rows. `width` is that of a terminal.
pub async fn print_rows(mut rows: Rows, format: Format, width: Option<usize>) -> Result<u64> {
    let out = &mut BufWriter::new(io::stdout().lock());
    // A query that fails at once prints nothing, not even its header.
    let mut next = rows.try_next().await?;
    let file = match format {
        Format::Table => None,
        Format::Csv => Some(OutputFormat::Csv),
        Format::Json => Some(OutputFormat::Json),
        Format::Parquet => Some(OutputFormat::Parquet),
    };
    let mut file = file
        .map(|format| RowWriter::new(format, rows.schema().clone(), true))
        .transpose()?;
    let (mut table, mut count) = (Table::of(rows.schema()).within(width), 0);
    while let Some(batch) = next {
        count += batch.num_rows() as u64;
        match &mut file {
            Some(file) => out.write_all(&file.write(&batch)?)?,
            None => table.push_batch(out, &with_uuid_texts(&batch)?)?,
        }
        out.flush()?;
        next = rows.try_next().await?;
    }
    match file {
        Some(file) => out.write_all(&file.finish()?)?,
        None => table.finish(out)?,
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

/// `1 row`, `2 rows`.
pub fn count_of(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}
