//! Reading the footer of a Parquet file, which may lie inside a log.

use std::fmt::Display;
use std::ops::Range;

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_guard::parquet::{TAIL_BYTES, decode_footer, footer_range};
use grebe_storage::Store;
use parquet::file::metadata::ParquetMetaData;

use super::checksums::{PageChecksums, TRAILER_BYTES, Trailer};

pub struct Footer {
    /// Without the page index.
    pub metadata: ParquetMetaData,
    pub checksums: PageChecksums,
    /// If the file has checksums: checked bytes that hold the page index, and where they start.
    pub page_index: Option<(u64, Bytes)>,
}

pub(crate) async fn read_range(store: &dyn Store, path: &str, range: Range<u64>) -> Result<Bytes> {
    let read = store.get_ranges(path, std::slice::from_ref(&range)).await;
    Ok((read.map_err(Error::missing_is_data_loss)?.pop()).unwrap_or_default())
}

pub(crate) fn damaged_file(store: &dyn Store, path: &str, cause: impl Display) -> Error {
    Error::data_loss(format!("{}/{path} is damaged: {cause}", store.location()))
}

/// Of the Parquet file that takes up the bytes `within` of `path`. `tail` is the last of those
/// bytes, if some have been read already.
pub async fn read_footer(
    store: &dyn Store,
    path: &str,
    within: Range<u64>,
    tail: Option<&Bytes>,
) -> Result<Footer> {
    let damaged = |cause| damaged_file(store, path, cause);
    let (offset, size) = (within.start, within.end.saturating_sub(within.start));
    let read = |range: Range<u64>| async move {
        let known = tail.and_then(|tail| Some((tail, size.checked_sub(tail.len() as u64)?)));
        match known.filter(|(_, start)| *start <= range.start && range.end <= size) {
            Some((tail, start)) => {
                Ok(tail.slice((range.start - start) as usize..(range.end - start) as usize))
            }
            None => read_range(store, path, offset + range.start..offset + range.end).await,
        }
    };
    let end = read(size.saturating_sub(TAIL_BYTES)..size).await?;
    let footer = footer_range(&end, size).map_err(damaged)?;
    let start = footer.start.saturating_sub(TRAILER_BYTES as u64);
    let back = read(start..size).await?;
    let (mut checksums, mut page_index) = Default::default();
    if let Some(trailer) = Trailer::find(&back, start).map_err(damaged)? {
        let front = read(trailer.tail_start..start).await?;
        checksums = trailer.open(&front).map_err(damaged)?;
        page_index = Some((trailer.tail_start, front));
    }
    let footer = &back[(footer.start - start) as usize..(footer.end - start) as usize];
    Ok(Footer {
        metadata: decode_footer(footer, size).map_err(damaged)?,
        checksums,
        page_index,
    })
}

pub(crate) fn rows_in(footer: &ParquetMetaData) -> u64 {
    footer.file_metadata().num_rows().try_into().unwrap_or(0)
}
