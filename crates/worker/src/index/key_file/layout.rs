//! The bytes of a key file. Where each part lies follows from the base file's number of rows, so a
//! reader starts with no footer to find. Numbers are little-endian.
//!
//! ```text
//! page*      (fingerprint:12  position:4  [ordering:8])*
//! filter     word:8*  checksum:8
//! directory  (end:4  checksum:4) for each page  flags:8  checksum:8
//! ```
//!
//! A key's hash picks its page and its word of the filter, and 96 more bits of it are the
//! fingerprint. A page's end is counted in entries.

use std::ops::Range;

use arrow::datatypes::DataType;
use grebe_base::Result;
use grebe_hudi::DataFile;
use grebe_tasks::TableInfo;
use siphasher::sip128::SipHasher13;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const FORMAT: u32 = 1;
/// On average.
pub(super) const KEYS_PER_PAGE: u64 = 160;
/// With four bits set for each, about one absent key in fifty passes the filter.
const KEYS_PER_WORD: u64 = 6;
pub(super) const FINGERPRINT_BYTES: usize = 12;
/// The flag for a base file in which some key has several rows.
pub(super) const REPEATS_KEYS: u64 = 1;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub rows: u64,
    pub orderings: StoredOrderings,
    hasher: SipHasher13,
    /// Of every checksum. It binds the file to its base file, and to this layout.
    seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StoredOrderings {
    /// The table has no ordering field.
    None,
    InEntries,
    /// They are longer than 64 bits.
    InBaseFile,
}

#[derive(Clone, Copy)]
pub(super) struct KeyHash(u128);

impl KeyHash {
    pub fn fingerprint(self) -> [u8; FINGERPRINT_BYTES] {
        std::array::from_fn(|at| self.0.to_le_bytes()[at])
    }

    pub fn filter_bits(self) -> u64 {
        (0..4).fold(0, |bits, at| bits | 1 << ((self.0 >> (6 * at)) & 63))
    }

    fn one_of(self, count: usize) -> usize {
        (((self.0 >> 96) as u64 * count as u64) >> 32) as usize
    }
}

impl Layout {
    pub fn of(table: &TableInfo, partition: &str, base: &DataFile) -> Result<Self> {
        let fields = table.user_columns(&table.config.ordering_fields)?;
        let is_long = |at: usize| {
            let kind = table.schema.columns().field(at).data_type();
            matches!(kind, DataType::Utf8 | DataType::Decimal128(..))
        };
        let orderings = match fields[..] {
            [] => StoredOrderings::None,
            [field] if !is_long(field) => StoredOrderings::InEntries,
            _ => StoredOrderings::InBaseFile,
        };
        let (id, name, size, rows) = (table.index_id(), &base.name, base.size, base.rows);
        let kind = orderings as u8;
        let binding = format!("{FORMAT} {id} {partition}/{name} {size} {rows} {kind}");
        Ok(Self {
            rows,
            orderings,
            hasher: SipHasher13::new_with_key(table.id.as_bytes()),
            seed: xxh3_64(binding.as_bytes()),
        })
    }

    #[inline]
    pub fn hash(&self, key: &str) -> KeyHash {
        KeyHash(self.hasher.hash(key.as_bytes()).as_u128())
    }

    pub fn checksum(&self, bytes: &[u8]) -> u64 {
        xxh3_64_with_seed(bytes, self.seed)
    }

    /// The words of the filter or the directory, followed by their checksum.
    pub fn seal(&self, words: &[u64]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(size_of_val(words) + 8);
        (words.iter()).for_each(|word| bytes.extend(word.to_le_bytes()));
        bytes.extend(self.checksum(&bytes).to_le_bytes());
        bytes
    }

    /// `None` if the checksum does not match.
    pub fn unseal(&self, bytes: &[u8]) -> Option<Vec<u64>> {
        let (words, checksum) = bytes.split_last_chunk()?;
        let is_sound = self.checksum(words) == u64::from_le_bytes(*checksum);
        let words = words.as_chunks().0.iter();
        is_sound.then(|| words.copied().map(u64::from_le_bytes).collect())
    }

    pub fn entry_bytes(&self) -> usize {
        FINGERPRINT_BYTES + 4 + 8 * usize::from(self.orderings == StoredOrderings::InEntries)
    }

    pub fn pages(&self) -> usize {
        self.rows.div_ceil(KEYS_PER_PAGE) as usize
    }

    pub fn words(&self) -> usize {
        self.rows.div_ceil(KEYS_PER_WORD) as usize
    }

    #[inline]
    pub fn page_of(&self, hash: KeyHash) -> usize {
        hash.one_of(self.pages())
    }

    #[inline]
    pub fn word_of(&self, hash: KeyHash) -> usize {
        hash.one_of(self.words())
    }

    pub fn filter(&self) -> Range<u64> {
        let start = self.rows * self.entry_bytes() as u64;
        start..start + 8 * (self.words() as u64 + 1)
    }

    /// It ends the file.
    pub fn directory(&self) -> Range<u64> {
        let start = self.filter().end;
        start..start + 8 * (self.pages() as u64 + 2)
    }
}
