use std::cmp::Ordering;

use arrow::array::StringArray;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use grebe_base::{Error, Result};
use parquet::file::metadata::{KeyValue, ParquetMetaData};

use crate::RECORD_KEY;

const FILTER_KEY: &str = "org.apache.hudi.bloomfilter";
const KIND_KEY: &str = "hoodie_bloom_filter_type_code";
const MIN_KEY: &str = "hoodie_min_record_key";
const MAX_KEY: &str = "hoodie_max_record_key";

const SERIAL_VERSION: i32 = -1;
const MURMUR_HASH: u8 = 1;
/// It ends with the number of parts.
const DYNAMIC_HEADER_BYTES: usize = 25;

/// About one false positive in 400 when full. Spark's default, 43 bits and 30 hashes, is ten times
/// the work to fill.
const BITS_PER_KEY: u64 = 20;
const HASHES: u32 = 3;
const MAX_HASHES: u32 = 255;
/// Keeps the footer below the 100 MB that Java's Parquet reader accepts.
const MAX_BITS: u64 = 1 << 28;

/// Which keys a base file may hold: a bloom filter, and their range. Grebe writes Hudi's `SIMPLE`
/// kind, and also reads the `DYNAMIC_V0` kind, which is several of those.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyFilter {
    bits: Vec<u8>,
    bit_count: u32,
    hashes: u32,
    /// The least and the greatest key, in Java's order. None while there are no keys.
    range: Option<(String, String)>,
    /// Of a dynamic filter, which Spark's writers do not all give a range in Java's order.
    parts: Vec<KeyFilter>,
}

/// One record key of a base file, if its footer has any.
pub(crate) fn least_key(footer: &ParquetMetaData) -> Option<String> {
    let mut entries = footer
        .file_metadata()
        .key_value_metadata()
        .into_iter()
        .flatten();
    let noted = entries.find(|it| it.key == MIN_KEY);
    noted.and_then(|it| it.value.clone()).or_else(|| {
        let mut columns = footer.row_groups().first()?.columns().iter();
        let keys = columns.find(|it| it.column_descr().name() == RECORD_KEY)?;
        Some(String::from_utf8_lossy(keys.statistics()?.min_bytes_opt()?).into_owned())
    })
}

impl KeyFilter {
    pub fn with_capacity(keys: u64) -> Self {
        let bit_count = keys.saturating_mul(BITS_PER_KEY).clamp(256, MAX_BITS) as u32;
        Self {
            bits: vec![0; bit_count.div_ceil(8) as usize],
            bit_count,
            hashes: HASHES,
            range: None,
            parts: Vec::new(),
        }
    }

    /// What the footer of a file with so many `keys` takes for one with [room](Self::with_room_beyond).
    pub fn footer_bytes(keys: u64) -> u64 {
        let bits = keys.saturating_mul(BITS_PER_KEY * 5 / 4).min(MAX_BITS);
        bits / 6
    }

    /// For so many `keys`, and those that later files of the group may add.
    pub fn with_room_beyond(keys: u64) -> Self {
        Self::with_capacity(keys + keys / 4 + 64)
    }

    /// How many keys it takes before false positives grow more common than intended. None for
    /// another writer's, which is not to be added to.
    pub fn capacity(&self) -> u64 {
        match self.hashes {
            HASHES => u64::from(self.bit_count) / BITS_PER_KEY,
            _ => 0,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let range = self.range.as_ref();
        let parts: usize = self.parts.iter().map(Self::memory_bytes).sum();
        parts + self.bits.len() + range.map_or(0, |(min, max)| min.len() + max.len())
    }

    pub fn insert_all(&mut self, keys: &StringArray) {
        let Some(first) = keys.iter().flatten().next() else {
            return;
        };
        let range = self.range.take();
        let (mut min, mut max) = range.as_ref().map_or((first, first), |it| (&it.0, &it.1));
        for key in keys.iter().flatten() {
            if java_order(key, max).is_gt() {
                max = key;
            } else if java_order(key, min).is_lt() {
                min = key;
            }
            for bit in bits_of(key, self.hashes, self.bit_count) {
                self.bits[bit / 8] |= 1 << (bit % 8);
            }
        }
        self.range = Some((min.to_owned(), max.to_owned()));
    }

    pub fn may_contain(&self, key: &str) -> bool {
        let is_within = |(min, max): &(String, String)| {
            java_order(key, min).is_ge() && java_order(key, max).is_le()
        };
        (self.range.as_ref().is_some_and(is_within) && self.has_bits_of(key))
            || self.parts.iter().any(|part| part.has_bits_of(key))
    }

    fn has_bits_of(&self, key: &str) -> bool {
        let is_set = |bit: usize| self.bits[bit / 8] & (1 << (bit % 8)) != 0;
        bits_of(key, self.hashes, self.bit_count).all(is_set)
    }

    pub fn to_footer(&self) -> Vec<KeyValue> {
        let serialized = [
            &SERIAL_VERSION.to_be_bytes()[..],
            &self.hashes.to_be_bytes(),
            &[MURMUR_HASH],
            &self.bit_count.to_be_bytes(),
            &self.bits,
        ];
        let mut entries = vec![(FILTER_KEY, BASE64.encode(serialized.concat()))];
        if let Some((min, max)) = self.range.clone() {
            entries.extend([(MIN_KEY, min), (MAX_KEY, max)]);
        }
        let entry = |(key, value): (&str, String)| KeyValue::new(key.to_owned(), value);
        entries.into_iter().map(entry).collect()
    }

    /// None if the file has no filter of these kinds, and so may hold any key.
    pub fn from_footer(entries: &[KeyValue]) -> Result<Option<Self>> {
        let find = |key| entries.iter().find(|it| it.key == key)?.value.as_deref();
        let Some(encoded) = find(FILTER_KEY) else {
            return Ok(None);
        };
        let range = find(MIN_KEY).zip(find(MAX_KEY));
        let range = range.map(|(min, max)| (min.to_owned(), max.to_owned()));
        let bytes = BASE64.decode(encoded).unwrap_or_default();
        let filter = match &*find(KIND_KEY).unwrap_or("SIMPLE").to_ascii_uppercase() {
            "SIMPLE" => Self::simple(&bytes, range),
            "DYNAMIC_V0" => Self::dynamic(&bytes),
            _ => return Ok(None),
        };
        let filter = filter.ok_or_else(|| Error::data_loss("the bloom filter is damaged"))?;
        Ok(Some(filter))
    }

    fn simple(mut bytes: &[u8], range: Option<(String, String)>) -> Option<Self> {
        let filter = Self::take_part(&mut bytes)?;
        let is_sound = match &range {
            Some((min, max)) => java_order(min, max).is_le(),
            None => filter.bits.iter().all(|&byte| byte == 0),
        };
        (is_sound && bytes.is_empty()).then_some(Self { range, ..filter })
    }

    fn dynamic(bytes: &[u8]) -> Option<Self> {
        let (header, mut rest) = bytes.split_first_chunk::<DYNAMIC_HEADER_BYTES>()?;
        let count = u32::from_be_bytes(*header.last_chunk()?);
        let parts = (0..count).map(|_| Self::take_part(&mut rest));
        let parts = parts.collect::<Option<Vec<_>>>()?;
        (rest.is_empty() && count > 0).then_some(Self {
            bits: Vec::new(),
            bit_count: 0,
            hashes: 0,
            range: None,
            parts,
        })
    }

    /// Takes one vector of bits, with its header, off the front of `bytes`.
    fn take_part(bytes: &mut &[u8]) -> Option<Self> {
        let rest = bytes.strip_prefix(&SERIAL_VERSION.to_be_bytes())?;
        let (hashes, rest) = rest.split_first_chunk()?;
        let (bit_count, rest) = rest.strip_prefix(&[MURMUR_HASH])?.split_first_chunk()?;
        let (hashes, bit_count) = (u32::from_be_bytes(*hashes), u32::from_be_bytes(*bit_count));
        let bits;
        (bits, *bytes) = rest.split_at_checked(bit_count.div_ceil(8) as usize)?;
        ((1..=MAX_HASHES).contains(&hashes) && bit_count > 0).then(|| Self {
            bits: bits.to_vec(),
            bit_count,
            hashes,
            range: None,
            parts: Vec::new(),
        })
    }
}

impl std::fmt::Debug for KeyFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "KeyFilter({} bits, {:?})", self.bit_count, self.range)
    }
}

/// Each hash is the seed of the next.
#[inline]
fn bits_of(key: &str, hashes: u32, bit_count: u32) -> impl Iterator<Item = usize> {
    (0..hashes).scan(0, move |hash, _| {
        *hash = murmur(key.as_bytes(), *hash);
        Some((hash.unsigned_abs() % bit_count) as usize)
    })
}

/// Hadoop's MurmurHash2, which unlike the reference takes its last bytes reversed and signed.
#[inline]
pub(super) fn murmur(bytes: &[u8], seed: i32) -> i32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = seed as u32 ^ bytes.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (mixed ^ (mixed >> 24)).wrapping_mul(M);
    }
    if !tail.is_empty() {
        let signed = tail.iter().map(|&byte| byte as i8 as u32);
        hash = (hash ^ signed.fold(0, |sum, byte| (sum << 8) ^ byte)).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    (hash ^ (hash >> 15)) as i32
}

/// The order of UTF-16 code units. It is that of UTF-8 bytes, except that U+E000 to U+FFFF, whose
/// first bytes are EE and EF, come after the characters that need two units.
#[inline]
pub(super) fn java_order(left: &str, right: &str) -> Ordering {
    let rank = |byte: u8| (matches!(byte, 0xEE | 0xEF), byte);
    match left.bytes().zip(right.bytes()).find(|(a, b)| a != b) {
        Some((a, b)) => rank(a).cmp(&rank(b)),
        None => left.len().cmp(&right.len()),
    }
}
