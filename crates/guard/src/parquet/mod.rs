//! Parquet files that may be damaged. An error is `DataLoss`, or `ResourceExhausted` for what would
//! take too much [`memory`](crate::memory). Naming the file is left to the caller.
//!
//! The `parquet` crate allocates for the number of row groups, of a group's fields, of an index's
//! pages, of a dictionary's entries and of a page's lengths, and for a page's size, before it has
//! seen any of them. It also walks the schema by recursion.

use parquet::file::metadata::ParquetMetaData;

mod batches;
mod encodings;
mod footer;
mod header;
mod pages;
mod shapes;
#[cfg(test)]
mod tests;
mod thrift;

use std::sync::Arc;

use grebe_base::{Error, Result};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::reader::ChunkReader;

pub use batches::plan_fetched;
pub use footer::{TAIL_BYTES, decode_footer, decode_foreign_footer, footer_range};
use pages::{Pages, check_group};
pub use pages::{check_fetched, check_offset_indexes};

use crate::memory::BATCH_BYTES;
use crate::without_panic;

const BATCH_ROWS: usize = 1024;

/// `decode` is [`decode_footer`] or [`decode_foreign_footer`].
pub fn read_metadata(
    file: &impl ChunkReader,
    options: ArrowReaderOptions,
    decode: fn(&[u8], u64) -> Result<ParquetMetaData>,
) -> Result<ArrowReaderMetadata> {
    let size = file.len();
    let read = |start, end: u64| file.get_bytes(start, (end - start) as usize);
    let tail = read(size.saturating_sub(TAIL_BYTES), size).map_err(Error::data_loss)?;
    let range = footer_range(&tail, size)?;
    let footer = read(range.start, range.end).map_err(Error::data_loss)?;
    let footer = Arc::new(decode(&footer, size)?);
    without_panic(|| ArrowReaderMetadata::try_new(footer, options))
}

/// Checks the footer and every page, and sets a size of batch that is safe. What the pages hold must
/// still be read [`without_panic`].
pub fn open<F: ChunkReader + 'static>(
    file: F,
    options: ArrowReaderOptions,
) -> Result<ParquetRecordBatchReaderBuilder<F>> {
    let metadata = read_metadata(&file, options, decode_footer)?;
    open_with(file, metadata, BATCH_ROWS)
}

/// As [`open`], for batches of up to `most_rows`.
pub fn open_with<F: ChunkReader + 'static>(
    file: F,
    metadata: ArrowReaderMetadata,
    mut most_rows: usize,
) -> Result<ParquetRecordBatchReaderBuilder<F>> {
    let row_groups = metadata.metadata().row_groups();
    for group in row_groups {
        let mut columns = Vec::new();
        for chunk in group.columns() {
            let ((start, length), mut pages) = (chunk.byte_range(), Pages::of(chunk));
            pages.add(&file, start..start + length)?;
            columns.push(pages);
        }
        check_group(&columns)?;
        // A batch runs on into the next row groups, so a small group gets only its share.
        let rows = most_rows.min(group.num_rows() as usize).max(1);
        let share = BATCH_BYTES / (most_rows / rows).clamp(1, row_groups.len()) as u64;
        let planned = batches::plan(&columns, most_rows, share)?.rows;
        most_rows = planned.min(most_rows);
    }
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
    Ok(builder.with_batch_size(most_rows))
}
