//! The pages of a column chunk.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Error, Result};
use parquet::basic::Compression;
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

use super::encodings::DataPage;
use super::header::{Header, greatest_ratio};
use super::shapes::OFFSET_INDEX;
use super::thrift::walk;
use crate::{memory, without_panic};

const LZ4_FRAME_MAGIC: [u8; 4] = [0x04, 0x22, 0x4D, 0x18];
/// The first seven bits of a Brotli stream with a window of up to 1 GiB, which is not standard.
const BROTLI_LARGE_WINDOW: u8 = 0x11;

/// Checks the pages of `row_groups` that were fetched. Within a column chunk, a range must start and
/// end where pages do.
pub fn check_fetched(
    row_groups: &[RowGroupMetaData],
    ranges: &[Range<u64>],
    contents: &[Bytes],
) -> Result<()> {
    (row_groups.iter()).try_for_each(|group| check_group(&fetched(group, ranges, contents)?))
}

/// The pages of each column of `group` that has any within `ranges`.
pub(super) fn fetched<'a>(
    group: &'a RowGroupMetaData,
    ranges: &[Range<u64>],
    contents: &'a [Bytes],
) -> Result<Vec<Pages<'a, Bytes>>> {
    // Each with the furthest end so far, since the ranges of a damaged file may overlap.
    let mut in_order = Vec::from_iter(ranges.iter().zip(contents).map(|it| (it, 0)));
    in_order.sort_by_key(|((range, _), _)| range.start);
    let mut furthest = 0;
    for ((range, _), end) in &mut in_order {
        furthest = range.end.max(furthest);
        *end = furthest;
    }
    let mut columns = Vec::new();
    for chunk in group.columns() {
        let ((start, length), mut pages) = (chunk.byte_range(), Pages::of(chunk));
        let later = in_order[in_order.partition_point(|(_, end)| *end <= start)..].iter();
        for ((range, content), _) in later.take_while(|((it, _), _)| it.start < start + length) {
            let within = |at: u64| at.clamp(range.start, range.end) - range.start;
            pages.add(*content, within(start)..within(start + length))?;
        }
        columns.extend((!pages.pages.is_empty()).then_some(pages));
    }
    Ok(columns)
}

/// The columns of a row group are decoded side by side.
pub(super) fn check_group<R: ChunkReader>(columns: &[Pages<R>]) -> Result<()> {
    memory::check("its pages", columns.iter().map(Pages::open_bytes).sum())?;
    for column in columns {
        let checked = column.pages.iter().try_for_each(StoredPage::check);
        checked.map_err(|error| column.name(error))?;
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

/// Some or all pages of a column chunk.
pub(super) struct Pages<'a, R> {
    pub chunk: &'a ColumnChunkMetaData,
    pub pages: Vec<StoredPage<'a, R>>,
}

impl<'a, R: ChunkReader> Pages<'a, R> {
    pub fn of(chunk: &'a ColumnChunkMetaData) -> Self {
        let pages = Vec::new();
        Self { chunk, pages }
    }

    /// Reads the headers of those that lie in these `bytes` of `source`.
    pub fn add(&mut self, source: &'a R, bytes: Range<u64>) -> Result<()> {
        let (chunk, mut offset) = (self.chunk, bytes.start);
        while offset < bytes.end {
            let page = source.get_read(offset).map_err(Error::data_loss)?;
            let header = Header::read(page, bytes.end - offset, chunk.compression());
            let header = header.map_err(|error| self.name(error))?;
            let next = offset + header.length + header.stored;
            self.pages.push(StoredPage {
                chunk,
                source,
                offset,
                header,
            });
            offset = next;
        }
        Ok(())
    }

    /// What the library holds for the dictionary and one page.
    pub fn open_bytes(&self) -> u64 {
        let largest = |is_dictionary| {
            let headers = self.pages.iter().map(|page| &page.header);
            let alike = headers.filter(|it| it.is_dictionary == is_dictionary);
            alike.map(Header::open_bytes).max().unwrap_or(0)
        };
        largest(true) + largest(false)
    }

    pub fn name(&self, error: Error) -> Error {
        error.context(format_args!("a page of {}", self.chunk.column_path()))
    }
}

pub(super) struct StoredPage<'a, R> {
    chunk: &'a ColumnChunkMetaData,
    source: &'a R,
    offset: u64,
    pub header: Header,
}

impl<R: ChunkReader> StoredPage<'_, R> {
    fn check(&self) -> Result<()> {
        if self.header.is_compressed {
            self.check_plain_size()?;
        }
        if self.header.has_lengths {
            self.data()?.lengths().ok_or_else(|| {
                Error::data_loss("its lengths are malformed, or more than its header counts")
            })?;
        }
        Ok(())
    }

    /// With three codecs, the library decompresses all that there is before it compares sizes.
    fn check_plain_size(&self) -> Result<()> {
        let (header, codec) = (&self.header, self.chunk.compression());
        let has_no_end = matches!(
            codec,
            Compression::GZIP(_) | Compression::BROTLI(_) | Compression::LZ4
        );
        if !has_no_end || header.stored * greatest_ratio(codec) <= memory::limit() / 4 {
            return Ok(());
        }
        let page = self.bytes()?;
        let packed = page.get((header.length + header.level_bytes) as usize..);
        let plain: Box<dyn Read> = match (codec, packed.unwrap_or_default()) {
            (Compression::GZIP(_), packed) => Box::new(flate2::read::MultiGzDecoder::new(packed)),
            (Compression::BROTLI(_), [first, ..]) if first & 0x7F == BROTLI_LARGE_WINDOW => {
                return Err(Error::data_loss("its window is larger than Brotli allows"));
            }
            (Compression::BROTLI(_), packed) => Box::new(brotli::Decompressor::new(packed, 4096)),
            (_, packed) if packed.starts_with(&LZ4_FRAME_MAGIC) => {
                Box::new(lz4_flex::frame::FrameDecoder::new(packed))
            }
            _ => return Ok(()),
        };
        // Any other fault is for the library to report.
        match io::copy(&mut plain.take(header.plain + 1), &mut io::sink()) {
            Ok(size) if size > header.plain => Err(Error::data_loss(format!(
                "it decompresses to more than the {} bytes that its header gives",
                header.plain
            ))),
            _ => Ok(()),
        }
    }

    /// With its header.
    fn bytes(&self) -> Result<Bytes> {
        let length = (self.header.length + self.header.stored) as usize;
        (self.source.get_bytes(self.offset, length)).map_err(Error::data_loss)
    }

    /// The library decompresses it as the only page of a chunk.
    pub fn decompressed(&self) -> Result<Page> {
        let bytes = self.bytes()?;
        let page = without_panic(|| {
            let chunk = ColumnChunkMetaData::builder(self.chunk.column_descr_ptr())
                .set_compression(self.chunk.compression())
                .set_total_compressed_size(bytes.len() as i64)
                .build()?;
            SerializedPageReader::new(Arc::new(bytes), &chunk, 0, None)?.get_next_page()
        })?;
        page.ok_or_else(|| Error::data_loss("it is of no known type"))
    }

    pub fn data(&self) -> Result<DataPage> {
        DataPage::split(&self.decompressed()?, self.chunk.column_descr())
            .ok_or_else(|| Error::data_loss("its levels pass its end"))
    }
}
