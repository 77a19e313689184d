//! Text, stored as a length of four bytes and then the value.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, StringArray};
use arrow::buffer::OffsetBuffer;

use super::{Gather, Wanted};
use crate::base::BATCH_ROWS;

/// Entries up to this long are copied as a block of this size, which takes no call and no branch.
const BLOCK: usize = 32;
/// The same for values outside a dictionary, which tend to be longer.
const PLAIN_BLOCK: usize = 96;
const MAX_GUESS: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Text {
    /// The dictionary's page, and a block of padding.
    dictionary: Vec<u8>,
    /// The start and the length of each entry.
    entries: Vec<(u32, u32)>,
    longest_entry: usize,
    are_entries_alike: bool,
    rows: usize,
    bytes: Vec<u8>,
    /// Empty for as long as every value of the batch is one byte.
    ends: Vec<i32>,
    is_too_long: bool,
}

fn take_value<'a>(page: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = page.split_first_chunk()?;
    let value;
    (value, *page) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some(value)
}

/// Batches share these, so they cost nothing to make and stay in the processor's cache.
fn ends_of_flags(rows: usize) -> OffsetBuffer<i32> {
    static ENDS: LazyLock<OffsetBuffer<i32>> =
        LazyLock::new(|| OffsetBuffer::from_repeated_length(1, BATCH_ROWS));
    match rows <= BATCH_ROWS {
        true => ENDS.slice(0, rows),
        false => OffsetBuffer::from_repeated_length(1, rows),
    }
}

impl Text {
    /// Makes room for the rest of the batch, if it is like these rows.
    fn expect(&mut self, bytes: usize, rows: usize) {
        if self.ends.is_empty() {
            self.ends.reserve_exact(self.rows + 1);
            self.ends.extend(0..=self.bytes.len() as i32);
        }
        if self.bytes.capacity() - self.bytes.len() < bytes + PLAIN_BLOCK {
            let rows_left = self.rows + 1 - self.ends.len();
            // One long value says little about the rows after it.
            let expected = (bytes * rows_left / rows.max(1)).min(bytes + MAX_GUESS);
            (self.bytes).reserve_exact(expected + expected / 32 + PLAIN_BLOCK);
        }
    }
}

impl Gather for Text {
    fn set_dictionary(&mut self, page: &[u8], count: usize) -> Option<()> {
        let mut rest = page;
        let entry = |_| {
            let length = take_value(&mut rest)?.len();
            let start = u32::try_from(page.len() - rest.len() - length).ok()?;
            Some((start, length as u32))
        };
        self.entries = (0..count).map(entry).collect::<Option<_>>()?;
        self.longest_entry = self.entries.iter().map(|it| it.1).max().unwrap_or(0) as usize;
        self.are_entries_alike =
            (self.entries.iter()).all(|it| it.1 as usize == self.longest_entry);
        self.dictionary = [page, &[0; BLOCK]].concat();
        Some(())
    }

    fn begin(&mut self, rows: usize) {
        self.rows = rows;
    }

    fn push_entries(&mut self, entries: &[u32]) {
        // Flags of one letter are common, and what queries group by.
        if self.are_entries_alike && self.longest_entry == 1 && self.ends.is_empty() {
            let (flags, _) = self.dictionary.as_chunks::<5>();
            self.bytes.reserve_exact(self.rows - self.bytes.len());
            return (self.bytes).extend(entries.iter().map(|it| flags[*it as usize][4]));
        }
        let lengths = entries
            .iter()
            .map(|it| self.entries[*it as usize].1 as usize);
        let (mut end, added) = match self.are_entries_alike {
            true => (self.bytes.len(), entries.len() * self.longest_entry),
            false => (self.bytes.len(), lengths.sum()),
        };
        if i32::try_from(end + added).is_err() {
            self.is_too_long = true;
            return;
        }
        self.expect(added, entries.len());
        let total = end + added;
        self.bytes.resize(total + BLOCK, 0);
        let (bytes, dictionary) = (self.bytes.as_mut_slice(), self.dictionary.as_slice());
        let places = entries.iter().map(|it| self.entries[*it as usize]);
        let places = places.map(|(start, length)| (start as usize, length as usize));
        if self.longest_entry <= BLOCK {
            self.ends.extend(places.map(move |(start, length)| {
                bytes[end..end + BLOCK].copy_from_slice(&dictionary[start..start + BLOCK]);
                end += length;
                end as i32
            }));
        } else {
            self.ends.extend(places.map(move |(start, length)| {
                bytes[end..end + length].copy_from_slice(&dictionary[start..start + length]);
                end += length;
                end as i32
            }));
        }
        self.bytes.truncate(total);
    }

    fn push_plain(&mut self, page: &[u8], wanted: Wanted) -> Option<usize> {
        let share = page.len().saturating_sub(4 * wanted.left_in_page) * wanted.rows.len()
            / wanted.left_in_page;
        self.expect(share, wanted.rows.len());
        let (mut rest, mut next) = (page, 0);
        for at in wanted.offsets() {
            for _ in next..at {
                take_value(&mut rest)?;
            }
            let block = rest.get(4..).and_then(<[u8]>::first_chunk::<PLAIN_BLOCK>);
            let value = take_value(&mut rest)?;
            let end = self.bytes.len() + value.len();
            match block {
                Some(block) if value.len() <= PLAIN_BLOCK => self.bytes.extend_from_slice(block),
                _ => self.bytes.extend_from_slice(value),
            }
            self.bytes.truncate(end);
            self.ends.push(end.try_into().ok()?);
            next = at + 1;
        }
        for _ in next..wanted.of {
            take_value(&mut rest)?;
        }
        Some(page.len() - rest.len())
    }

    fn finish(&mut self) -> Option<ArrayRef> {
        let ends = match std::mem::take(&mut self.ends) {
            ends if ends.is_empty() => ends_of_flags(self.bytes.len()),
            ends => OffsetBuffer::new(ends.into()),
        };
        let text = StringArray::try_new(ends, std::mem::take(&mut self.bytes).into(), None);
        Some(Arc::new(text.ok().filter(|_| !self.is_too_long)?))
    }
}
