//! Decoding just the rows of a column that no log has replaced.
//!
//! The Parquet library decodes every row, and dropping some takes a second copy of all the others.
//! Here it only opens the pages, and the wanted values go from those straight into their array.
//! That is done where it pays: for text and decimals without nulls, in files like Grebe's own.

mod decimals;
mod runs;
mod text;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bytes::{Buf, Bytes};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunk::StoredChunk;
use super::write::ROW_GROUP_ROWS;

/// Builds arrays of one type. `None` says that a page is malformed.
trait Gather: Send {
    fn set_dictionary(&mut self, page: &[u8], count: usize) -> Option<()>;
    fn begin(&mut self, rows: usize);
    /// The dictionary has all of them.
    fn push_entries(&mut self, entries: &[u32]);
    /// Gives the number of bytes that the values took, wanted or not.
    fn push_plain(&mut self, page: &[u8], wanted: Wanted) -> Option<usize>;
    fn finish(&mut self) -> Option<ArrayRef>;
}

/// Some of the next values of a page.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    /// Ascending, and counted from the start of the batch.
    rows: &'a [u32],
    /// The row of the page's next value.
    first: usize,
    of: usize,
    left_in_page: usize,
}

impl Wanted<'_> {
    fn offsets(self) -> impl Iterator<Item = usize> {
        self.rows.iter().map(move |row| *row as usize - self.first)
    }
}

enum PageValues {
    Plain(Bytes),
    Entries(Vec<u32>),
}

pub(super) struct FlatColumn {
    pages: SerializedPageReader<StoredChunk>,
    has_levels: bool,
    gather: Box<dyn Gather>,
    dictionary_size: usize,
    page: PageValues,
    left_in_page: usize,
    /// In the pages that are not open yet.
    rows_unopened: usize,
}

fn malformed() -> ParquetError {
    ParquetError::General("a page disagrees with its header or the footer".to_owned())
}

impl FlatColumn {
    /// `None` if the column is for the library to decode.
    pub fn open(
        footer: &ParquetMetaData,
        row_group: usize,
        leaf: usize,
        data_type: &DataType,
        stored: &StoredChunk,
    ) -> Result<Option<Self>> {
        // Other writers' counts of nulls are not to be relied on.
        let writer = footer.file_metadata().created_by().unwrap_or_default();
        let rows = footer.row_group(row_group).num_rows() as usize;
        let chunk = footer.row_group(row_group).column(leaf);
        if !writer.starts_with("parquet-rs") || rows > ROW_GROUP_ROWS || !is_simple(chunk) {
            return Ok(None);
        }
        let gather = match (data_type, chunk.column_type()) {
            (DataType::Utf8, Type::BYTE_ARRAY) => Some(Box::<text::Text>::default() as _),
            (DataType::Decimal128(..), Type::FIXED_LEN_BYTE_ARRAY) => {
                decimals::of_width(chunk.column_descr().type_length(), data_type)
            }
            _ => None,
        };
        let Some(gather) = gather else {
            return Ok(None);
        };
        Ok(Some(Self {
            pages: SerializedPageReader::new(Arc::new(stored.clone()), chunk, rows, None)?,
            has_levels: chunk.column_descr().max_def_level() > 0,
            gather,
            dictionary_size: 0,
            page: PageValues::Plain(Bytes::new()),
            left_in_page: 0,
            rows_unopened: rows,
        }))
    }

    /// Of the next `count` rows, those at the `wanted` offsets, which ascend.
    pub fn read(&mut self, count: usize, mut wanted: &[u32]) -> Result<ArrayRef> {
        self.gather.begin(wanted.len());
        let mut first = 0;
        while first < count {
            if self.left_in_page == 0 {
                let page = self.pages.get_next_page()?;
                page.and_then(|page| self.turn_to(page))
                    .ok_or_else(malformed)?;
                continue;
            }
            let of = self.left_in_page.min(count - first);
            let in_page = wanted.partition_point(|row| (*row as usize) < first + of);
            let rows;
            (rows, wanted) = wanted.split_at(in_page);
            let part = Wanted {
                rows,
                first,
                of,
                left_in_page: self.left_in_page,
            };
            self.take(part).ok_or_else(malformed)?;
            self.left_in_page -= of;
            first += of;
        }
        self.gather.finish().ok_or_else(malformed)
    }

    fn take(&mut self, wanted: Wanted) -> Option<()> {
        match &mut self.page {
            PageValues::Plain(page) => {
                let used = self.gather.push_plain(page, wanted)?;
                page.advance(used);
            }
            PageValues::Entries(all) => {
                let entries = &all[all.len() - wanted.left_in_page..][..wanted.of];
                if wanted.rows.len() == wanted.of {
                    self.gather.push_entries(entries);
                } else {
                    let kept: Vec<_> = wanted.offsets().map(|at| entries[at]).collect();
                    self.gather.push_entries(&kept);
                }
            }
        }
        Some(())
    }

    fn turn_to(&mut self, page: Page) -> Option<()> {
        let count = page.num_values() as usize;
        let (levels, values) = match &page {
            Page::DictionaryPage { buf, .. } => {
                self.dictionary_size = count;
                return self.gather.set_dictionary(buf, count);
            }
            Page::DataPage { buf, .. } if self.has_levels => {
                let length = u32::from_le_bytes(*buf.first_chunk()?) as usize;
                (buf[4..].get(..length)?, buf.slice(4 + length..))
            }
            Page::DataPage { buf, .. } => (&[][..], buf.clone()),
            Page::DataPageV2 {
                buf,
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            } => {
                let start = *rep_levels_byte_len as usize;
                let end = start + *def_levels_byte_len as usize;
                (buf.get(start..end)?, buf.slice(end..))
            }
        };
        self.rows_unopened = self.rows_unopened.checked_sub(count)?;
        if self.has_levels && !runs::are_all_set(levels, count) {
            return None;
        }
        self.page = match page.encoding() {
            Encoding::PLAIN => PageValues::Plain(values),
            Encoding::RLE_DICTIONARY => {
                let (bits, packed) = values.split_first()?;
                let entries = runs::unpack(packed, *bits, count)?;
                let last = entries.iter().copied().fold(0, u32::max) as usize;
                (last < self.dictionary_size).then_some(PageValues::Entries(entries))?
            }
            _ => return None,
        };
        self.left_in_page = count;
        Some(())
    }
}

fn is_simple(chunk: &ColumnChunkMetaData) -> bool {
    let column = chunk.column_descr();
    let has_no_null = match column.max_def_level() {
        0 => true,
        1 => chunk.statistics().and_then(|it| it.null_count_opt()) == Some(0),
        _ => false,
    };
    let is_known = |it| {
        matches!(
            it,
            Encoding::PLAIN | Encoding::RLE | Encoding::RLE_DICTIONARY
        )
    };
    has_no_null && column.max_rep_level() == 0 && chunk.encodings().all(is_known)
}
