//! One segment of a remote file, as a local one: a checksum for each unit, and then the bytes.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

/// Fetching this much takes hardly longer than fetching one byte.
pub(super) const SEGMENT_BYTES: u64 = 256 << 10;
/// The least that is read and checked.
const UNIT_BYTES: u64 = 4 << 10;
const CHECKSUM_BYTES: usize = size_of::<u64>();

/// A remote file. Files of one owner can be forgotten together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    owner: u128,
    path: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentId {
    file: FileId,
    number: u64,
}

impl FileId {
    pub fn new(owner: u128, path: &str) -> Self {
        let path = xxh3_128(path.as_bytes());
        Self { owner, path }
    }

    pub(super) fn segment(self, number: u64) -> SegmentId {
        SegmentId { file: self, number }
    }

    pub(super) fn segments(self) -> RangeInclusive<SegmentId> {
        self.segment(0)..=self.segment(u64::MAX)
    }
}

impl SegmentId {
    pub fn all_of(owner: u128) -> RangeInclusive<Self> {
        let [first, last] = [0, u128::MAX].map(|path| FileId { owner, path });
        first.segment(0)..=last.segment(u64::MAX)
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (owner, rest) = name.split_once('-')?;
        let (path, number) = rest.split_once('-')?;
        let [owner, path] = [owner, path].map(|it| u128::from_str_radix(it, 16).ok());
        let (owner, path) = owner.zip(path)?;
        Some(FileId { owner, path }.segment(number.parse().ok()?))
    }

    /// Binds each unit to its place, so that no other sound unit passes for it.
    fn checksummer(self) -> impl Fn(u64, &[u8]) -> [u8; CHECKSUM_BYTES] {
        let place = [self.file.owner, self.file.path, self.number.into()].map(u128::to_le_bytes);
        let place = xxh3_64(place.as_flattened());
        move |unit, bytes| (xxh3_64(bytes) ^ place.wrapping_add(unit)).to_le_bytes()
    }
}

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FileId { owner, path } = self.file;
        write!(f, "{owner:032x}-{path:032x}-{}", self.number)
    }
}

/// Each segment that `range` touches, and its bytes of that.
pub(super) fn split(range: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
    let numbers = range.start / SEGMENT_BYTES..range.end.div_ceil(SEGMENT_BYTES);
    let parts = numbers.map(move |number| {
        let start = number * SEGMENT_BYTES;
        let within = |at: u64| at.clamp(start, start + SEGMENT_BYTES) - start;
        (number, within(range.start)..within(range.end))
    });
    parts.filter(|(_, part)| !part.is_empty())
}

fn header_bytes(length: u64) -> u64 {
    length.div_ceil(UNIT_BYTES) * CHECKSUM_BYTES as u64
}

pub(super) fn stored_bytes(length: u64) -> u64 {
    header_bytes(length) + length
}

pub(super) fn checksums(id: SegmentId, content: &[u8]) -> Vec<u8> {
    let (checksum, units) = (id.checksummer(), content.chunks(UNIT_BYTES as usize));
    let all = (0..).zip(units).map(|(unit, bytes)| checksum(unit, bytes));
    all.flatten().collect()
}

/// What to read for `parts`: the checksums, and then the whole units of each.
pub(super) fn stored_ranges(length: u64, parts: &[Range<u64>]) -> Vec<Range<u64>> {
    let header = header_bytes(length);
    let units = parts.iter().map(|part| {
        let end = part.end.next_multiple_of(UNIT_BYTES).min(length);
        header + part.start / UNIT_BYTES * UNIT_BYTES..header + end
    });
    std::iter::once(0..header).chain(units).collect()
}

/// From the bytes of [`stored_ranges`].
pub(super) fn checked_parts(
    id: SegmentId,
    parts: &[Range<u64>],
    stored: &[Bytes],
) -> Option<Vec<Bytes>> {
    let (header, stored) = stored.split_first()?;
    let (checksum, expected) = (id.checksummer(), header.as_chunks().0);
    let check = |(part, bytes): (&Range<u64>, &Bytes)| {
        let mut units = (part.start / UNIT_BYTES..).zip(bytes.chunks(UNIT_BYTES as usize));
        let start = (part.start % UNIT_BYTES) as usize;
        units
            .all(|(unit, bytes)| expected.get(unit as usize) == Some(&checksum(unit, bytes)))
            .then(|| bytes.slice(start..start + (part.end - part.start) as usize))
    };
    parts.iter().zip(stored).map(check).collect()
}
