//! Parquet files that may be damaged. Every error is `DataLoss`, and leaves naming the file to the
//! caller.
//!
//! The `parquet` crate allocates for the number of row groups, of a group's fields, of an index's
//! pages and of a dictionary's entries, and for a page's size, before it has seen any of them. It
//! also walks the schema by recursion.

mod footer;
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

pub use footer::{TAIL_BYTES, decode_footer, footer_range};
use pages::check_pages;
pub use pages::{check_fetched, check_offset_indexes};

use crate::without_panic;

pub fn read_metadata(
    file: &impl ChunkReader,
    options: ArrowReaderOptions,
) -> Result<ArrowReaderMetadata> {
    let size = file.len();
    let read = |start, end: u64| file.get_bytes(start, (end - start) as usize);
    let tail = read(size.saturating_sub(TAIL_BYTES), size).map_err(Error::data_loss)?;
    let range = footer_range(&tail, size)?;
    let footer = read(range.start, range.end).map_err(Error::data_loss)?;
    let footer = Arc::new(decode_footer(&footer, size)?);
    without_panic(|| ArrowReaderMetadata::try_new(footer, options))
}

/// Checks the footer and the header of every page. What the pages hold must still be read
/// [`without_panic`].
pub fn open<F: ChunkReader + 'static>(
    file: F,
    options: ArrowReaderOptions,
) -> Result<ParquetRecordBatchReaderBuilder<F>> {
    let metadata = read_metadata(&file, options)?;
    let row_groups = metadata.metadata().row_groups();
    for chunk in row_groups.iter().flat_map(|group| group.columns()) {
        let (start, length) = chunk.byte_range();
        check_pages(chunk, &file, start..start + length)?;
    }
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(
        file, metadata,
    ))
}
