use std::io::Read;
use std::ops::Range;

use bytes::Bytes;
use grebe_base::{Error, Result};
use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;

use super::shapes::{OFFSET_INDEX, PAGE_HEADER};
use super::thrift::{Note, walk};

/// Checks the headers of the pages of `row_groups` that were fetched. Within a column chunk, a range
/// must start and end where pages do.
pub fn check_fetched(
    row_groups: &[RowGroupMetaData],
    ranges: &[Range<u64>],
    contents: &[Bytes],
) -> Result<()> {
    for chunk in row_groups.iter().flat_map(RowGroupMetaData::columns) {
        let (start, length) = chunk.byte_range();
        for (range, content) in ranges.iter().zip(contents) {
            let within = |at: u64| at.clamp(range.start, range.end) - range.start;
            check_pages(chunk, content, within(start)..within(start + length))?;
        }
    }
    Ok(())
}

/// `pages` are some or all of those of `chunk`, as they lie in `source`.
pub(super) fn check_pages(
    chunk: &ColumnChunkMetaData,
    source: &impl ChunkReader,
    pages: Range<u64>,
) -> Result<()> {
    let mut offset = pages.start;
    while offset < pages.end {
        let page = source.get_read(offset).map_err(Error::data_loss)?;
        offset += page_length(page, pages.end - offset, chunk.compression())
            .map_err(|error| error.context(format_args!("a page of {}", chunk.column_path())))?;
    }
    Ok(())
}

/// Checks the offset indexes of `row_groups`, which lie in the bytes `content` from `start` on.
pub fn check_offset_indexes(
    row_groups: &[RowGroupMetaData],
    start: u64,
    content: &[u8],
) -> Result<()> {
    for chunk in row_groups.iter().flat_map(RowGroupMetaData::columns) {
        let (Some(offset), Some(length)) =
            (chunk.offset_index_offset(), chunk.offset_index_length())
        else {
            continue;
        };
        let rest = content.get((offset as u64).wrapping_sub(start) as usize..);
        let index = rest.and_then(|rest| rest.get(..length as usize));
        walk(index.unwrap_or_default(), OFFSET_INDEX, |_, _| Ok(()))
            .map_err(|error| error.context(format_args!("the index of {}", chunk.column_path())))?;
    }
    Ok(())
}

/// With its header. It is at most `room`.
fn page_length(page: impl Read, room: u64, codec: Compression) -> Result<u64> {
    let (mut page, mut plain, mut stored, mut entries) = (page.take(room), 0, 0, 0);
    walk(&mut page, PAGE_HEADER, |note, number| {
        let number = u64::try_from(number).map_err(|_| Error::data_loss("a size is negative"))?;
        match note {
            Note::PlainSize => plain = number,
            Note::StoredSize => stored = number,
            _ => entries = number,
        }
        Ok(())
    })?;
    if codec == Compression::UNCOMPRESSED {
        plain = stored;
    }
    Err(Error::data_loss(if stored > page.limit() {
        format!("its {stored} bytes pass the end of the column")
    } else if plain > stored * greatest_ratio(codec) {
        format!("its {stored} bytes cannot decompress to {plain}")
    } else if entries > plain {
        format!("its {plain} bytes cannot hold {entries} values")
    } else {
        return Ok(room - page.limit() + stored);
    }))
}

/// A little more than the codec's format allows.
fn greatest_ratio(codec: Compression) -> u64 {
    match codec {
        Compression::UNCOMPRESSED => 1,
        Compression::SNAPPY => 32,
        Compression::LZ4 | Compression::LZ4_RAW | Compression::LZO => 1 << 9,
        Compression::GZIP(_) => 1 << 11,
        Compression::ZSTD(_) => 1 << 16,
        Compression::BROTLI(_) => 1 << 23,
    }
}
