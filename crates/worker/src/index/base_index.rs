//! The keys of one base file in memory: 22 bytes for each, and its ordering value.

use std::ops::Range;
use std::sync::OnceLock;

use arrow::array::{Array, RecordBatch};
use grebe_base::{Error, Result};
use grebe_tasks::{OrderingKey, TableInfo};

use super::slots::Slots;
use super::{KeyHasher, KeyId};
use crate::batches::text_column;
use crate::cache::{Item, Key};
use crate::ordering::Orderings;

/// Keys and ordering values by row number.
#[derive(Default)]
pub(crate) struct IndexEntries {
    ids: Vec<KeyId>,
    orderings: Orderings,
}

impl IndexEntries {
    /// `rows` has the table's [`TableInfo::index_columns`].
    pub fn of(rows: &RecordBatch, hasher: &KeyHasher) -> Result<Self> {
        let keys = text_column(rows, 0)?;
        if keys.null_count() > 0 {
            return Err(Error::data_loss("a row has no record key"));
        }
        Ok(Self {
            ids: hasher.identify(keys.clone()).ids,
            orderings: Orderings::encode(&rows.columns()[1..], rows.num_rows())?,
        })
    }

    pub fn with_capacity(rows: usize) -> Self {
        Self {
            ids: Vec::with_capacity(rows),
            orderings: Orderings::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    #[inline]
    pub fn ordering(&self, row: usize) -> OrderingKey {
        self.orderings.get(row)
    }

    pub fn into_parts(self) -> (Vec<KeyId>, Orderings) {
        (self.ids, self.orderings)
    }

    pub fn extend_from(&mut self, other: &Self, rows: Range<usize>) {
        self.ids.extend_from_slice(&other.ids[rows.clone()]);
        self.orderings
            .extend_from(&other.orderings, rows, self.ids.capacity());
    }

    pub fn extend(&mut self, other: &Self) {
        self.extend_from(other, 0..other.len());
    }
}

pub(crate) struct BaseIndex {
    pub entries: IndexEntries,
    slots: Slots,
    repeats_keys: OnceLock<bool>,
}

/// How many keys are searched for side by side.
const KEYS_AT_ONCE: usize = 256;

impl BaseIndex {
    pub fn new(entries: IndexEntries) -> Self {
        Self::filling(Slots::with_room_for(entries.len()), entries, 0)
    }

    /// The index of a file that starts with the keys of this one, in their order.
    pub fn followed_by(&self, entries: IndexEntries) -> Self {
        match self.slots.can_hold(entries.len()) {
            true => Self::filling(self.slots.clone(), entries, self.entries.len()),
            false => Self::new(entries),
        }
    }

    fn filling(mut slots: Slots, mut entries: IndexEntries, first_row: usize) -> Self {
        entries.ids.shrink_to_fit();
        entries.orderings.shrink_to_fit();
        for (row, id) in entries.ids.iter().enumerate().skip(first_row) {
            slots.insert(*id, row as u32);
        }
        Self {
            entries,
            slots,
            repeats_keys: OnceLock::new(),
        }
    }

    /// The first row with this key.
    pub fn position(&self, id: KeyId) -> Option<u32> {
        id.copy_position().or_else(|| self.positions(id).next())
    }

    /// Ascending. There are several where another writer inserted a key again.
    fn positions(&self, id: KeyId) -> impl Iterator<Item = u32> {
        (self.slots.candidates(id)).filter(move |row| self.entries.ids[*row as usize] == id)
    }

    /// The rows with this key after the first.
    pub fn copies(&self, id: KeyId) -> impl Iterator<Item = KeyId> {
        self.positions(id).skip(1).map(KeyId::of_copy)
    }

    /// The other rows that have the key of this one.
    pub fn namesakes(&self, row: u32) -> impl Iterator<Item = u32> {
        let ids = self.entries.ids.get(row as usize).into_iter();
        (ids.flat_map(|id| self.positions(*id))).filter(move |other| *other != row)
    }

    /// Whether some key has several rows, which none of Grebe's own tables needs to be asked.
    pub fn repeats_keys(&self, table: &TableInfo) -> bool {
        let is_copy = |(row, id): (u32, &KeyId)| self.position(*id) != Some(row);
        let look = || (0..).zip(&self.entries.ids).any(is_copy);
        table.config.dialect.attached && *self.repeats_keys.get_or_init(look)
    }

    /// The row number and ordering value of a key.
    pub fn find(&self, id: KeyId) -> Option<(u32, OrderingKey)> {
        let row = self.position(id)?;
        Some((row, self.entries.ordering(row as usize)))
    }

    /// As [`Self::find`] for each. A large index is slow to reach, so all keys take each step
    /// together, and wait for memory at the same time.
    pub fn find_all(&self, ids: &[KeyId]) -> Vec<Option<(u32, OrderingKey)>> {
        let mut found = Vec::with_capacity(ids.len());
        for ids in ids.chunks(KEYS_AT_ONCE) {
            self.slots.touch(ids);
            let likely: Vec<_> = ids
                .iter()
                .map(|id| self.slots.candidates(*id).next())
                .collect();
            found.extend(ids.iter().zip(likely).map(|(id, row)| match row {
                Some(row) if self.entries.ids[row as usize] == *id => {
                    Some((row, self.entries.ordering(row as usize)))
                }
                _ => self.find(*id),
            }));
        }
        found
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.entries.ids)
            + self.slots.memory_bytes()
            + self.entries.orderings.memory_bytes()
    }

    pub fn cache_key(table: &TableInfo, path: &str) -> Key {
        Key::new(table.index_id(), path, Item::BaseIndex)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};

    use super::*;

    #[test]
    fn finds_every_long_key_in_under_32_bytes_each() {
        let rows = 10_000;
        let key = |row: i64| format!("{row:032}");
        let keys: ArrayRef = Arc::new(StringArray::from_iter_values((0..rows).map(key)));
        let ordering: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows));
        let batch = RecordBatch::try_from_iter([("key", keys), ("ts", ordering)]).unwrap();
        let hasher = KeyHasher::new([1; 16]);
        let index = BaseIndex::new(IndexEntries::of(&batch, &hasher).unwrap());

        for row in 0..2 * rows {
            let expected = (row < rows).then_some(row as u32);
            assert_eq!(index.position(hasher.id(&key(row))), expected);
        }
        let ids: Vec<_> = (0..2 * rows).map(|row| hasher.id(&key(row))).collect();
        let one_by_one: Vec<_> = ids.iter().map(|id| index.find(*id)).collect();
        assert_eq!(index.find_all(&ids), one_by_one);
        assert!(index.memory_bytes() <= 32 * rows as usize);
    }
}
