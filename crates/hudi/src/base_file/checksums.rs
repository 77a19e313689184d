//! The checksums of a Parquet file. They lie just before the footer, where nothing in the footer
//! points, so other readers never see them. Numbers are little-endian.
//!
//! ```text
//! pages  page index  (length:4 crc:4)*  tail start:8  pages:4  crc:4  label:8  footer  length:4  PAR1
//!        |<----------------------------------- the tail ------------------------------------------>|
//! ```
//!
//! Each page has a checksum, header included, so that a lookup checks only what it reads. The last
//! checksum covers the rest of the tail, and with it the statistics and the key filter.

use bytes::BufMut;
use grebe_base::{Error, Result};
use grebe_guard::parquet::footer_range;

use crate::checksum::{crc32, mismatch};

const LABEL: [u8; 8] = *b"GREBECRC";
const MAGIC_BYTES: usize = b"PAR1".len();
const ENTRY_BYTES: usize = 8;
const CRC_START: usize = 12;
const CRC_END: usize = 16;
pub(super) const TRAILER_BYTES: usize = CRC_END + LABEL.len();

/// Empty for a file that has none.
#[derive(Debug, Default)]
pub struct PageChecksums {
    /// From the start of the file, with no gaps: where each ends, and its checksum.
    pages: Vec<(u64, u32)>,
}

impl PageChecksums {
    /// Takes the next `bytes` of a file that is being written. A reader must fetch each of
    /// `lengths` whole. They leave out the magic with which the file starts.
    pub fn add(
        &mut self,
        mut bytes: &[u8],
        lengths: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        let misfit = || Error::internal("the pages of a row group do not add up to its bytes");
        let magic = (self.pages.is_empty() && !bytes.is_empty()).then_some(MAGIC_BYTES);
        for length in magic.into_iter().chain(lengths).filter(|it| *it > 0) {
            let page = bytes.split_off(..length).ok_or_else(misfit)?;
            let end = self.end() + length as u64;
            self.pages.push((end, crc32(&[page])));
        }
        bytes.is_empty().then_some(()).ok_or_else(misfit)
    }

    /// Puts the checksums into `tail`, which is all of the file that was not added.
    pub fn seal(&self, mut tail: Vec<u8>) -> Result<Vec<u8>> {
        let footer = tail.split_off(footer_range(&tail, tail.len() as u64)?.start as usize);
        let mut start = 0;
        for (end, crc) in &self.pages {
            tail.put_u32_le(u32::try_from(end - start).map_err(Error::internal)?);
            tail.put_u32_le(*crc);
            start = *end;
        }
        tail.put_u64_le(self.end());
        tail.put_u32_le(self.pages.len() as u32);
        tail.put_u32_le(crc32(&[&tail, &LABEL, &footer]));
        tail.put_slice(&LABEL);
        tail.put_slice(&footer);
        Ok(tail)
    }

    /// Checks the `bytes` that were read from `start` on: whole pages, and perhaps the tail, which
    /// was checked with the footer.
    pub fn verify(&self, mut start: u64, mut bytes: &[u8]) -> Result<()> {
        let first = self.pages.partition_point(|(end, _)| *end <= start);
        for (end, crc) in &self.pages[first..] {
            if bytes.is_empty() {
                break;
            }
            let page = bytes.split_off(..(end - start) as usize);
            if page.is_none_or(|page| crc32(&[page]) != *crc) {
                return Err(mismatch(format_args!("the page at byte {start}")));
            }
            start = *end;
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.pages)
    }

    fn end(&self) -> u64 {
        self.pages.last().map_or(0, |(end, _)| *end)
    }
}

/// The fields between the pages' checksums and the footer.
pub(super) struct Trailer<'a> {
    /// To the end of the file.
    bytes: &'a [u8],
    pub tail_start: u64,
    pages: usize,
    crc: u32,
}

impl<'a> Trailer<'a> {
    /// `bytes` are those of the file from `position` on, which is where a trailer would be.
    pub fn find(bytes: &'a [u8], position: u64) -> Result<Option<Self>> {
        let parse = || {
            let (tail_start, rest) = bytes.split_first_chunk()?;
            let (pages, rest) = rest.split_first_chunk()?;
            let (crc, rest) = rest.split_first_chunk()?;
            rest.starts_with(&LABEL).then(|| Self {
                bytes,
                tail_start: u64::from_le_bytes(*tail_start),
                pages: u32::from_le_bytes(*pages) as usize,
                crc: u32::from_le_bytes(*crc),
            })
        };
        match parse() {
            Some(trailer) if trailer.tail_start > position => Err(mismatch("its footer")),
            found => Ok(found),
        }
    }

    /// Checks the tail, of which `front` is the part before the trailer.
    pub fn open(&self, front: &[u8]) -> Result<PageChecksums> {
        let crc = crc32(&[front, &self.bytes[..CRC_START], &self.bytes[CRC_END..]]);
        let entries_start = front.len().checked_sub(self.pages * ENTRY_BYTES);
        let entries_start = entries_start.filter(|_| crc == self.crc);
        let entries = &front[entries_start.ok_or_else(|| mismatch("its footer"))?..];
        let mut end = 0;
        let page = |entry: &[u8; ENTRY_BYTES]| {
            let entry = u64::from_le_bytes(*entry);
            end += u64::from(entry as u32);
            (end, (entry >> 32) as u32)
        };
        let pages = entries.as_chunks().0.iter().map(page).collect();
        Ok(PageChecksums { pages })
    }
}

/// For a file that is in memory.
pub(crate) fn verify_whole(file: &[u8]) -> Result<()> {
    let footer_start = footer_range(file, file.len() as u64)?.start as usize;
    let (before, rest) = file.split_at(footer_start.saturating_sub(TRAILER_BYTES));
    match Trailer::find(rest, before.len() as u64)? {
        Some(trailer) => (trailer.open(&before[trailer.tail_start as usize..])?).verify(0, file),
        None => Ok(()),
    }
}
