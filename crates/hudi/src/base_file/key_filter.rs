use std::cmp::Ordering;

use arrow::array::StringArray;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use grebe_base::{Error, Result};
use parquet::file::metadata::KeyValue;

const FILTER_KEY: &str = "org.apache.hudi.bloomfilter";
const KIND_KEY: &str = "hoodie_bloom_filter_type_code";
const MIN_KEY: &str = "hoodie_min_record_key";
const MAX_KEY: &str = "hoodie_max_record_key";

const SERIAL_VERSION: i32 = -1;
const MURMUR_HASH: u8 = 1;

/// About one false positive in a thousand. Spark's default, 43 bits and 30 hashes, is five times
/// the work to fill.
const BITS_PER_KEY: u64 = 16;
const HASHES: u32 = 6;
const MAX_HASHES: u32 = 255;
/// Keeps the footer below the 100 MB that Java's Parquet reader accepts.
const MAX_BITS: u64 = 1 << 28;

/// Which keys a base file may hold: a bloom filter of Hudi's `SIMPLE` kind, and their range.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyFilter {
    bits: Vec<u8>,
    bit_count: u32,
    hashes: u32,
    /// The least and the greatest key, in Java's order. None while there are no keys.
    range: Option<(String, String)>,
}

impl KeyFilter {
    pub fn with_capacity(keys: u64) -> Self {
        let bit_count = keys.saturating_mul(BITS_PER_KEY).clamp(256, MAX_BITS) as u32;
        Self {
            bits: vec![0; bit_count.div_ceil(8) as usize],
            bit_count,
            hashes: HASHES,
            range: None,
        }
    }

    /// How many keys it takes before false positives grow more common than intended.
    pub fn capacity(&self) -> u64 {
        u64::from(self.bit_count) / BITS_PER_KEY
    }

    pub fn memory_bytes(&self) -> usize {
        let range = self.range.as_ref();
        self.bits.len() + range.map_or(0, |(min, max)| min.len() + max.len())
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
        let is_set = |bit: usize| self.bits[bit / 8] & (1 << (bit % 8)) != 0;
        self.range.as_ref().is_some_and(is_within)
            && bits_of(key, self.hashes, self.bit_count).all(is_set)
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

    /// None if the file has no filter of this kind, and so may hold any key.
    pub fn from_footer(entries: &[KeyValue]) -> Result<Option<Self>> {
        let find = |key| entries.iter().find(|it| it.key == key)?.value.as_deref();
        let is_simple = find(KIND_KEY).is_none_or(|kind| kind.eq_ignore_ascii_case("SIMPLE"));
        let Some(encoded) = find(FILTER_KEY).filter(|_| is_simple) else {
            return Ok(None);
        };
        let range = find(MIN_KEY).zip(find(MAX_KEY));
        let range = range.map(|(min, max)| (min.to_owned(), max.to_owned()));
        let filter = BASE64.decode(encoded).ok();
        let filter = filter.and_then(|bytes| Self::deserialize(&bytes, range));
        let filter = filter.ok_or_else(|| Error::data_loss("the bloom filter is damaged"))?;
        Ok(Some(filter))
    }

    fn deserialize(bytes: &[u8], range: Option<(String, String)>) -> Option<Self> {
        let rest = bytes.strip_prefix(&SERIAL_VERSION.to_be_bytes())?;
        let (hashes, rest) = rest.split_first_chunk()?;
        let (bit_count, bits) = rest.strip_prefix(&[MURMUR_HASH])?.split_first_chunk()?;
        let (hashes, bit_count) = (u32::from_be_bytes(*hashes), u32::from_be_bytes(*bit_count));
        let is_sound = (1..=MAX_HASHES).contains(&hashes)
            && bit_count > 0
            && bits.len() == bit_count.div_ceil(8) as usize
            && match &range {
                Some((min, max)) => java_order(min, max).is_le(),
                None => bits.iter().all(|&byte| byte == 0),
            };
        is_sound.then(|| Self {
            bits: bits.to_vec(),
            bit_count,
            hashes,
            range,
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
