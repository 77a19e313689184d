//! The levels, indices and lengths inside a page, read without building its values.

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

/// The parts of a decompressed data page.
pub(super) struct DataPage {
    /// With the nulls.
    pub count: u64,
    pub encoding: Encoding,
    /// `None` if there are none, or they are in the encoding that the format has given up.
    pub repetition_levels: Option<Bytes>,
    pub values: Bytes,
}

impl DataPage {
    /// `None` if it is malformed.
    pub fn split(page: &Page, column: &ColumnDescriptor) -> Option<Self> {
        let (count, mut rest) = (u64::from(page.num_values()), &page.buffer()[..]);
        let repetition_levels = match page {
            Page::DataPage {
                rep_level_encoding,
                def_level_encoding,
                ..
            } => {
                let mut levels = |greatest, encoding| {
                    let length = match encoding {
                        _ if greatest == 0 => 0,
                        Encoding::RLE => little_endian(take(&mut rest, 4)?),
                        _ => (count * bits_for(greatest)).div_ceil(8),
                    };
                    let levels = take(&mut rest, length)?;
                    Some((greatest > 0 && encoding == Encoding::RLE).then_some(levels))
                };
                let repetition = levels(column.max_rep_level(), *rep_level_encoding)?;
                levels(column.max_def_level(), *def_level_encoding)?;
                repetition
            }
            Page::DataPageV2 {
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => {
                let repetition = take(&mut rest, (*rep_levels_byte_len).into())?;
                take(&mut rest, (*def_levels_byte_len).into())?;
                (column.max_rep_level() > 0).then_some(repetition)
            }
            Page::DictionaryPage { .. } => return None,
        };
        Some(Self {
            count,
            encoding: page.encoding(),
            repetition_levels: repetition_levels.map(|it| page.buffer().slice_ref(it)),
            values: page.buffer().slice_ref(rest),
        })
    }

    /// The length of each value, if the page starts with them. `None` if they are malformed, or
    /// more than its header counts.
    pub fn lengths(&self) -> Option<Vec<u32>> {
        let rest = &mut &self.values[..];
        match self.encoding {
            _ if rest.is_empty() => Some(Vec::new()),
            Encoding::DELTA_LENGTH_BYTE_ARRAY => deltas(rest, self.count),
            Encoding::DELTA_BYTE_ARRAY => {
                // Each value is a prefix of the one before, and a suffix of its own.
                let (mut lengths, mut last) = (deltas(rest, self.count)?, 0);
                for (length, suffix) in lengths.iter_mut().zip(deltas(rest, self.count)?) {
                    last = last.min(*length).checked_add(suffix)?;
                    *length = last;
                }
                Some(lengths)
            }
            _ => Some(Vec::new()),
        }
    }
}

/// The length of each entry of a dictionary of byte arrays.
pub(super) fn entry_lengths(mut page: &[u8]) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let length = little_endian(take(&mut page, 4)?);
        take(&mut page, length).map(|_| length as u32)
    })
}

pub(super) fn bits_for(greatest_level: i16) -> u64 {
    (i16::BITS - greatest_level.leading_zeros()).into()
}

/// Gives `each` up to `count` values of the RLE and bit-packing hybrid, each with how often it
/// repeats. `None` if they are malformed.
pub(super) fn runs(
    mut rest: &[u8],
    bits: u64,
    mut count: u64,
    mut each: impl FnMut(u64, u64),
) -> Option<()> {
    while count > 0 && !rest.is_empty() {
        let header = varint(&mut rest).filter(|it| *it <= u32::MAX.into() && bits <= 32)?;
        let is_packed = header & 1 == 1;
        let length = count.min((header >> 1) * if is_packed { 8 } else { 1 });
        count -= length;
        if is_packed && bits > 0 {
            // Some writers cut the last group short.
            let bytes = ((header >> 1) * bits).min(rest.len() as u64);
            let packed = take(&mut rest, bytes)?;
            (0..length.min(bytes * 8 / bits)).for_each(|at| each(unpack(packed, bits, at), 1));
        } else {
            each(little_endian(take(&mut rest, bits.div_ceil(8))?), length);
        }
    }
    Some(())
}

/// At most `most` integers in DELTA_BINARY_PACKED.
fn deltas(rest: &mut &[u8], most: u64) -> Option<Vec<u32>> {
    let zigzag = |number: u64| (number >> 1) as u32 ^ ((number & 1) as u32).wrapping_neg();
    let (block, miniblocks) = (varint(rest)?, varint(rest)?);
    let count = varint(rest).filter(|it| *it <= most)? as usize;
    let per_miniblock = block.checked_div(miniblocks).filter(|it| *it > 0)?;
    let mut last = zigzag(varint(rest)?);
    let mut values = Vec::with_capacity(count);
    values.extend((count > 0).then_some(last));
    while values.len() < count {
        let least = zigzag(varint(rest)?);
        for bits in take(rest, miniblocks)?.iter().map(|it| u64::from(*it)) {
            let wanted = per_miniblock.min((count - values.len()) as u64);
            if wanted == 0 {
                break;
            }
            let bytes = per_miniblock.checked_mul(bits).filter(|_| bits <= 32)? / 8;
            let packed = take(rest, bytes.min(rest.len() as u64))?;
            for at in 0..wanted {
                last = (last.wrapping_add(least)).wrapping_add(unpack(packed, bits, at) as u32);
                values.push(last);
            }
        }
    }
    Some(values)
}

fn take<'a>(rest: &mut &'a [u8], bytes: u64) -> Option<&'a [u8]> {
    rest.split_off(..usize::try_from(bytes).ok()?)
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let last = rest.iter().take(10).position(|byte| *byte < 0x80)?;
    let bytes = take(rest, last as u64 + 1)?.iter().rev();
    Some(bytes.fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7F)))
}

fn little_endian(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// Value number `at`, of up to 32 `bits`. Bytes past the end count as zero.
fn unpack(packed: &[u8], bits: u64, at: u64) -> u64 {
    let from = packed.get((at * bits / 8) as usize..).unwrap_or_default();
    little_endian(&from[..from.len().min(5)]) >> (at * bits % 8) & ((1 << bits) - 1)
}
