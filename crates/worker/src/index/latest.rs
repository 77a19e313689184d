//! The merge of Grebe's own logs, in which a key's last record wins.
//!
//! Grebe drops late rows before it writes, so no ordering value need be compared. A record that
//! replaces a base row says which, and only the others are told apart by their keys.

use arrow::array::UInt32Array;
use grebe_tasks::{Hit, OrderingKey};
use hashbrown::HashMap;

use super::records::{Kind, Records};
use super::{DELETE, KeyId, Row};
use crate::ordering::Orderings;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity {
    Position(u32),
    Key(KeyId),
}

impl Identity {
    fn of(id: KeyId, position: Option<u32>) -> Self {
        position.map_or(Self::Key(id), Self::Position)
    }
}

/// For each key that a log names, the number of its last row, or [`DELETE`].
#[derive(Default)]
pub(super) struct LatestRecords {
    by_position: HashMap<u32, u32>,
    by_key: HashMap<KeyId, u32>,
    /// Of all log rows, of which the first has the number `first_row`.
    orderings: Orderings,
    first_row: Option<u32>,
    /// The greatest value that a key has had in a log, if it has been lowered or deleted since.
    peaks: HashMap<Identity, OrderingKey>,
}

impl LatestRecords {
    pub fn memory_bytes(&self) -> usize {
        self.by_position.allocation_size()
            + self.by_key.allocation_size()
            + self.orderings.memory_bytes()
            + self.peaks.allocation_size()
    }

    /// What its tables take on top while they grow for `records` more.
    pub fn growth(&self, records: usize) -> usize {
        let grows = |len: usize, capacity, bytes| usize::from(len + records > capacity) * 2 * bytes;
        let (positions, keys) = (&self.by_position, &self.by_key);
        grows(
            positions.len(),
            positions.capacity(),
            positions.allocation_size(),
        ) + grows(keys.len(), keys.capacity(), keys.allocation_size())
    }

    /// Gives the rows that appear or disappear. The block's own are numbered from `first`.
    pub fn merge(&mut self, records: &Records, positions: &UInt32Array, first: u32) -> Vec<u32> {
        let ids = &records.keys.ids;
        if let Kind::Rows {
            orderings: Some(orderings),
            ..
        } = &records.kind
        {
            self.first_row.get_or_insert(first);
            (self.orderings).extend_from(orderings, 0..ids.len(), ids.len());
        }
        let mut flips = Vec::with_capacity(2 * ids.len());
        for (at, (id, position)) in ids.iter().zip(positions).enumerate() {
            let row = match records.is_delete(at) {
                true => DELETE,
                false => first + at as u32,
            };
            let earlier = match position {
                Some(position) => self.by_position.insert(position, row),
                None => self.by_key.insert(*id, row),
            };
            if let Some(lost) = earlier.and_then(|it| self.ordering(it))
                && self.ordering(row).is_none_or(|new| new < lost)
            {
                let peak = self.peaks.entry(Identity::of(*id, position));
                let peak = peak.or_insert_with(|| lost.clone());
                *peak = lost.max(peak.clone());
            }
            let changed = earlier.or(position).into_iter().chain([row]);
            flips.extend(changed.filter(|row| *row != DELETE));
        }
        flips
    }

    fn ordering(&self, row: u32) -> Option<OrderingKey> {
        let first = self.first_row.filter(|_| row != DELETE)?;
        Some(self.orderings.get((row - first) as usize))
    }

    /// `position` is that of the key in the base file.
    pub fn last_row(&self, id: KeyId, position: Option<u32>) -> Option<u32> {
        match position {
            Some(position) => self.by_position.get(&position).copied(),
            None => self.by_key.get(&id).copied(),
        }
    }

    pub fn hit(&self, key: u32, id: KeyId, base: Option<&Row>, compacting: bool) -> Option<Hit> {
        let position = base.map(|(position, _)| *position);
        let current = self.ordering(self.last_row(id, position)?);
        let mut floor = base.map(|(_, ordering)| ordering);
        if compacting {
            let peak = self.peaks.get(&Identity::of(id, position));
            floor = floor.max(peak).max(current.as_ref());
        }
        Some(Hit {
            key,
            copies: 0,
            position,
            floor: floor.cloned(),
            current,
        })
    }
}
