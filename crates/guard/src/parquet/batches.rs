//! How many rows can be decoded at a time.
//!
//! A few bytes of a page can repeat a long value, or give one row a list of millions. The headers
//! alone give a rough bound on what rows take. Pages are opened only where that is too high.

use std::cmp::Reverse;
use std::ops::Range;

use bytes::Bytes;
use grebe_base::{Error, Result};
use parquet::basic::{Encoding, Type};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::ChunkReader;

use super::encodings::{bits_for, entry_lengths, runs};
use super::pages::{Pages, fetched};
use crate::memory::BatchPlan;

/// For the whole column chunks of `group` that were fetched, and have passed
/// [`check_fetched`](super::check_fetched).
pub fn plan_fetched(
    group: &RowGroupMetaData,
    ranges: &[Range<u64>],
    contents: &[Bytes],
    most_rows: usize,
    wanted_bytes: u64,
) -> Result<BatchPlan> {
    plan(&fetched(group, ranges, contents)?, most_rows, wanted_bytes)
}

pub(super) fn plan<R: ChunkReader>(
    columns: &[Pages<R>],
    most_rows: usize,
    wanted_bytes: u64,
) -> Result<BatchPlan> {
    let mut bounds: Vec<_> = columns.iter().map(|it| (Bounds::rough(it), it)).collect();
    let bytes_of = |bounds: &[(Bounds, _)], rows| {
        (bounds.iter()).fold(0, |sum: u64, it| sum.saturating_add(it.0.bytes_of(rows)))
    };
    let most = most_rows as u64;
    bounds.sort_by_key(|(it, _)| Reverse(it.bytes_of(most)));
    for refine in [Bounds::read_dictionary, Bounds::read_pages] {
        for at in 0..bounds.len() {
            if bytes_of(&bounds, most) <= wanted_bytes {
                break;
            }
            let (bounds, pages) = &mut bounds[at];
            refine(bounds, pages).map_err(|error| pages.name(error))?;
        }
    }
    let open_bytes = columns.iter().map(Pages::open_bytes).sum();
    BatchPlan::new(most_rows, wanted_bytes, open_bytes, |rows| {
        bytes_of(&bounds, rows)
    })
}

/// Upper bounds for one column chunk.
struct Bounds {
    /// With nulls, in all and in one row.
    values: u64,
    row_values: u64,
    /// What any value takes, with its levels and offsets.
    slot_bytes: u64,
    /// What byte arrays take on top, one and all.
    longest: u64,
    total: u64,
}

impl Bounds {
    fn bytes_of(&self, rows: u64) -> u64 {
        let values = rows.saturating_mul(self.row_values).min(self.values);
        let contents = values.saturating_mul(self.longest).min(self.total);
        (values.saturating_mul(self.slot_bytes)).saturating_add(contents)
    }

    fn rough<R>(column: &Pages<R>) -> Self {
        let layout = column.chunk.column_descr();
        let headers = column.pages.iter().map(|page| &page.header);
        let values = headers.clone().map(|it| it.values).sum();
        let width = match layout.physical_type() {
            Type::FIXED_LEN_BYTE_ARRAY => layout.type_length().max(16) as u64,
            _ => 8,
        };
        let mut bounds = Self {
            values,
            row_values: if layout.max_rep_level() > 0 {
                values
            } else {
                1
            },
            slot_bytes: width + 8 * layout.max_rep_level() as u64,
            longest: 0,
            total: 0,
        };
        let dictionaries = headers.filter(|it| it.is_dictionary);
        bounds.bound_contents(column, dictionaries.map(|it| it.plain).max().unwrap_or(0));
        bounds
    }

    fn bound_contents<R>(&mut self, column: &Pages<R>, longest_entry: u64) {
        (self.longest, self.total) = (0, 0);
        if column.chunk.column_type() != Type::BYTE_ARRAY {
            return;
        }
        for header in column.pages.iter().map(|page| &page.header) {
            let longest = match header {
                it if it.is_dictionary => continue,
                it if it.has_lengths => longest_entry.max(it.plain),
                it if it.has_indices => longest_entry,
                // The mean will do, as a copy of an open page is counted besides.
                it => it.plain.div_ceil(it.values.max(1)),
            };
            self.add(longest, header.values);
        }
    }

    fn add(&mut self, length: u64, times: u64) {
        self.longest = self.longest.max(length);
        self.total = self.total.saturating_add(length.saturating_mul(times));
    }

    fn read_dictionary<R: ChunkReader>(&mut self, column: &Pages<R>) -> Result<()> {
        let mut longest = None;
        for page in column.pages.iter().filter(|it| it.header.is_dictionary) {
            if self.longest > 0 {
                longest = longest.max(entry_lengths(page.decompressed()?.buffer()).max());
            }
        }
        longest.inspect(|it| self.bound_contents(column, (*it).into()));
        Ok(())
    }

    fn read_pages<R: ChunkReader>(&mut self, column: &Pages<R>) -> Result<()> {
        let level_bits = bits_for(column.chunk.column_descr().max_rep_level());
        let mut headers = column.pages.iter().map(|page| &page.header);
        let has_contents = self.longest > 0;
        if level_bits == 0 && !(has_contents && headers.any(|it| it.has_indices || it.has_lengths))
        {
            return Ok(());
        }
        let malformed = || Error::data_loss("its levels or values are malformed");
        let (mut entries, mut in_row) = (Vec::new(), 0);
        (self.longest, self.total, self.row_values) = (0, 0, 1);
        for page in &column.pages {
            if page.header.is_dictionary {
                if has_contents {
                    entries = entry_lengths(page.decompressed()?.buffer()).collect();
                }
                continue;
            }
            let page = page.data()?;
            // Level 0 starts a row.
            let mut count_levels = |level, times| {
                in_row = if level == 0 && times > 0 {
                    1
                } else {
                    in_row + times
                };
                self.row_values = self.row_values.max(in_row);
            };
            match &page.repetition_levels {
                Some(levels) => {
                    runs(levels, level_bits, page.count, count_levels).ok_or_else(malformed)?
                }
                None => count_levels(level_bits, page.count),
            }
            match (page.encoding, &page.values[..]) {
                _ if !has_contents => {}
                (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, [bits, indices @ ..]) => {
                    let length = |index| entries.get(index as usize).copied().unwrap_or(0);
                    let add = |index, times| self.add(length(index).into(), times);
                    runs(indices, (*bits).into(), page.count, add).ok_or_else(malformed)?;
                }
                (Encoding::DELTA_BYTE_ARRAY, _) => {
                    let lengths = page.lengths().ok_or_else(malformed)?;
                    lengths.into_iter().for_each(|it| self.add(it.into(), 1));
                }
                (_, values) => self.add(
                    (values.len() as u64).div_ceil(page.count.max(1)),
                    page.count,
                ),
            }
        }
        Ok(())
    }
}
