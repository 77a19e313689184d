//! The header of a page.

use std::io::Read;

use grebe_base::{Error, Result};
use parquet::basic::Compression;

use super::shapes::PAGE_HEADER;
use super::thrift::{Note, walk};

/// The format's numbers for a type of page, and for encodings.
const DICTIONARY_PAGE: u64 = 2;
const PLAIN_DICTIONARY: u64 = 2;
const DELTA_LENGTH_BYTE_ARRAY: u64 = 6;
const DELTA_BYTE_ARRAY: u64 = 7;
const RLE_DICTIONARY: u64 = 8;

#[derive(Default)]
pub(super) struct Header {
    /// Of the header itself.
    pub length: u64,
    pub stored: u64,
    pub plain: u64,
    pub is_dictionary: bool,
    pub entries: u64,
    /// With the nulls.
    pub values: u64,
    /// Its values are entries of the dictionary.
    pub has_indices: bool,
    /// It starts with the lengths of all its values, delta-encoded.
    pub has_lengths: bool,
    /// A page of the second version does not compress its levels, and may compress nothing.
    pub level_bytes: u64,
    pub is_compressed: bool,
}

impl Header {
    /// Of a page that has at most `room` bytes.
    pub fn read(page: impl Read, room: u64, codec: Compression) -> Result<Self> {
        let (mut page, mut header) = (page.take(room), Self::default());
        let (mut levels, mut flag, mut is_compressed) = ([0, 0], None, true);
        walk(&mut page, PAGE_HEADER, |note, number| {
            let number = u64::try_from(number);
            let number = number.map_err(|_| Error::data_loss("a size is negative"))?;
            match note {
                Note::PageType => header.is_dictionary = number == DICTIONARY_PAGE,
                Note::PlainSize => header.plain = number,
                Note::StoredSize => header.stored = number,
                Note::DictionaryEntries => header.entries = number,
                // A header may describe its page twice, and the library picks one description.
                Note::Values => header.values = header.values.max(number),
                Note::Encoding => {
                    header.has_indices |= matches!(number, PLAIN_DICTIONARY | RLE_DICTIONARY);
                    header.has_lengths |=
                        matches!(number, DELTA_LENGTH_BYTE_ARRAY | DELTA_BYTE_ARRAY);
                }
                Note::DefinitionBytes => levels[0] = number,
                Note::RepetitionBytes => levels[1] = number,
                Note::IsCompressed => flag = Some(number != 0),
                Note::SecondVersion => is_compressed = flag.take().unwrap_or(true),
                Note::SchemaElement | Note::Name | Note::Children => {}
            }
            Ok(())
        })?;
        header.length = room - page.limit();
        header.level_bytes = levels[0] + levels[1];
        header.is_compressed = is_compressed && codec != Compression::UNCOMPRESSED;
        if !header.is_compressed {
            header.plain = header.stored;
        }
        let (stored, plain, entries) = (header.stored, header.plain, header.entries);
        Err(Error::data_loss(if stored > page.limit() {
            format!("its {stored} bytes pass the end of the column")
        } else if plain > stored * greatest_ratio(codec) {
            format!("its {stored} bytes cannot decompress to {plain}")
        } else if entries > plain {
            format!("its {plain} bytes cannot hold {entries} values")
        } else {
            return Ok(header);
        }))
    }

    /// What the library holds while this page is open, beside the stored bytes.
    pub fn open_bytes(&self) -> u64 {
        let decompressed = if self.is_compressed { self.plain } else { 0 };
        // Two lengths for each value. A value, or the dictionary, is copied out of the page.
        let lengths = if self.has_lengths { 8 * self.values } else { 0 };
        decompressed + lengths + self.plain
    }
}

/// A little more than the codec's format allows.
pub(super) fn greatest_ratio(codec: Compression) -> u64 {
    match codec {
        Compression::UNCOMPRESSED => 1,
        Compression::SNAPPY => 32,
        Compression::LZ4 | Compression::LZ4_RAW | Compression::LZO => 1 << 9,
        Compression::GZIP(_) => 1040,
        Compression::ZSTD(_) => 1 << 16,
        Compression::BROTLI(_) => 1 << 23,
    }
}
