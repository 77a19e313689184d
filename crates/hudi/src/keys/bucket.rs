//! Hudi's bucket index: a row's file group follows from a hash of some of its key fields.

use arrow::array::{Array, ArrayRef, StringArray};
use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::record::{EMPTY_PART, KeyFormat, NULL_PART};
use super::text::TextColumn;
use super::{KeyField, excerpt, select};

/// A file id starts with its bucket, in this many digits.
const DIGITS: usize = 8;
const MAX_BUCKETS: u32 = 100_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buckets {
    pub fields: Vec<String>,
    /// In each partition. Zero for an attached table that does not record it.
    pub count: u32,
}

pub fn bucket_file_id(bucket: u32, id: Uuid) -> String {
    format!("{bucket:0DIGITS$}{}-0", &id.to_string()[DIGITS..])
}

pub fn bucket_of(file_id: &str) -> Option<u32> {
    let digits = file_id.get(..DIGITS)?;
    let is_number = digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_number)
}

#[derive(Clone, Debug)]
pub(super) struct BucketHash {
    fields: Vec<KeyField>,
    count: u32,
}

impl BucketHash {
    pub fn new(fields: Vec<KeyField>, count: u32, key_fields: &[KeyField]) -> Result<Self> {
        if fields.is_empty() || count > MAX_BUCKETS {
            return Err(Error::invalid(format!(
                "a table needs a bucket column, and can have {MAX_BUCKETS} buckets at most"
            )));
        }
        let is_key = |field: &KeyField| key_fields.iter().any(|it| it.index == field.index);
        match fields.iter().find(|field| !is_key(field)) {
            Some(field) if !key_fields.is_empty() => Err(Error::invalid(format!(
                "the bucket column {} must be part of the key, or a key could be in two buckets",
                field.name
            ))),
            _ => Ok(Self { fields, count }),
        }
    }

    pub fn buckets(
        &self,
        format: &KeyFormat,
        columns: &[ArrayRef],
        keys: Option<&StringArray>,
    ) -> Result<Vec<u32>> {
        if self.count == 0 {
            return Err(Error::invalid("the table's number of buckets is not known"));
        }
        if let Some(keys) = keys.filter(|_| !format.fields.is_empty()) {
            let of_row = |row| self.of_key(format, keys.value(row));
            return (0..keys.len()).map(of_row).collect();
        }
        let arrays = select(&self.fields, columns)?;
        let (texts, rows) = (TextColumn::all(&self.fields, &arrays)?, arrays[0].len());
        let mut text = String::new();
        let of_row = |row| {
            if format.fields.is_empty() {
                return Ok(self.bucket(texts.iter().map(|column| {
                    text.clear();
                    column.push(row, &mut text);
                    text_hash(&text)
                })));
            }
            text.clear();
            format.push_partial(&texts, row, &mut text);
            self.of_key(format, &text)
        };
        (0..rows).map(of_row).collect()
    }

    fn of_key(&self, format: &KeyFormat, key: &str) -> Result<u32> {
        let is_hashed = |name: &str| self.fields.iter().any(|field| field.label == name);
        let values = || parts(key).filter(|(name, _)| is_hashed(name));
        let count = match key.contains(',') {
            true => values().count(),
            false => 0,
        };
        if count > self.fields.len() && self.fields.len() < format.fields.len() {
            return Err(Error::invalid(format!(
                "the key {} has no one bucket, as Hudi would take part of a value in it for a \
                 bucket column",
                excerpt(key)
            )));
        }
        Ok(match count {
            0 => self.bucket([text_hash(key)].into_iter()),
            _ => self.bucket(values().map(|(_, value)| match value {
                NULL_PART | EMPTY_PART => 0,
                _ => text_hash(value),
            })),
        })
    }

    /// By Java's `List.hashCode`.
    fn bucket(&self, hashes: impl Iterator<Item = u32>) -> u32 {
        (hashes.fold(1, hash_step) & i32::MAX as u32) % self.count
    }
}

/// Java's `String.hashCode`.
fn text_hash(text: &str) -> u32 {
    text.encode_utf16().map(u32::from).fold(0, hash_step)
}

fn hash_step(hash: u32, item: u32) -> u32 {
    hash.wrapping_mul(31).wrapping_add(item)
}

/// The names and values that Hudi sees in a key. It takes a value to end at the last comma before
/// the first colon that has a comma before it.
fn parts(key: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = key;
    std::iter::from_fn(move || {
        let (name, after) = rest.split_once(':')?;
        let next_colon = (after.find(',')).and_then(|at| Some(at + after[at..].find(':')?));
        let end = next_colon.and_then(|colon| after[..colon].rfind(','));
        rest = end.map_or("", |end| &after[end + 1..]);
        Some((name, &after[..end.unwrap_or(after.len())]))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::datatypes::DataType;

    use super::*;
    use crate::testing::{assert_invalid, schema_of};
    use crate::{KeyGenerator, TableConfig};

    fn generator(key: &[&str], hashed: &[&str]) -> Result<KeyGenerator> {
        let names = |names: &[&str]| names.iter().map(|it| (*it).to_owned()).collect();
        let config = TableConfig {
            key_fields: names(key),
            buckets: Some(Buckets {
                fields: names(hashed),
                count: MAX_BUCKETS,
            }),
            ..TableConfig::default()
        };
        let schema = schema_of(&[("a", DataType::Utf8), ("b", DataType::Utf8)]);
        KeyGenerator::new(&config, &schema)
    }

    fn bucket(key: &[&str], hashed: &[&str], row: [&str; 2]) -> Result<u32> {
        let generator = generator(key, hashed)?;
        let columns = row.map(|it| Arc::new(StringArray::from(vec![it])) as ArrayRef);
        let keys = generator.record_keys(&columns, 0).ok();
        let by_key = generator.buckets(&columns, keys.as_ref())?;
        assert_eq!(generator.buckets(&columns, None)?, by_key, "{row:?}");
        Ok(by_key[0])
    }

    #[test]
    fn hashes_are_javas() {
        assert_eq!(bucket(&["a"], &["a"], ["TXN-001", ""]), Ok(81_169_741));
        assert_eq!(bucket(&[], &["b"], ["", "é😀"]), Ok(1_996_843));
        let row = ["1", "Alice"];
        assert_eq!(bucket(&["a", "b"], &["b", "a"], row), Ok(63_352_848));
        assert_eq!(bucket(&[], &["a", "b"], row), Ok(63_352_848));
    }

    #[test]
    fn other_key_columns_do_not_move_a_row() {
        for other in ["", "x,y", "12:30:00", "p:,q:r,"] {
            assert_eq!(bucket(&["a", "b"], &["a"], ["é😀", other]), Ok(1_996_843));
            assert_eq!(bucket(&["a", "b"], &["b"], [other, "é😀"]), Ok(1_996_843));
        }
        assert_invalid(bucket(&["a", "b"], &["a"], ["1", "2,a:3"]), "no one bucket");
        assert_invalid(generator(&["a"], &["b"]), "must be part of the key");
    }

    #[test]
    fn a_file_id_starts_with_its_bucket() {
        let id = bucket_file_id(12, Uuid::max());
        assert_eq!(id, "00000012-ffff-ffff-ffff-ffffffffffff-0");
        assert_eq!((bucket_of(&id), bucket_of("+0000012-")), (Some(12), None));
    }
}
