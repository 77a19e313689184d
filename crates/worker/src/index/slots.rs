//! A hash table of row numbers, whose keys are kept elsewhere.
//!
//! A general table would round its size up to a power of two, and so take up to twice the memory.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;

use super::KeyId;

const EMPTY: u32 = u32::MAX;

/// Open addressing. The bits of a slot that its row number leaves free hold part of the key's
/// hash, which spares a search nearly all its looks at other keys.
#[derive(Clone)]
pub(super) struct Slots {
    slots: Vec<u32>,
    row_mask: u32,
    hasher: DefaultHashBuilder,
}

impl Slots {
    /// Two thirds full with `rows`.
    pub fn with_room_for(rows: usize) -> Self {
        let count = rows * 3 / 2 + 1;
        // It is above every row number, so no slot in use equals `EMPTY`.
        let row_mask = u32::try_from(count.next_power_of_two() - 1).unwrap_or(u32::MAX);
        Self {
            slots: vec![EMPTY; count],
            row_mask,
            hasher: DefaultHashBuilder::default(),
        }
    }

    /// Whether searches stay short with that many rows.
    pub fn can_hold(&self, rows: usize) -> bool {
        rows <= self.slots.len() / 4 * 3
    }

    pub fn insert(&mut self, id: KeyId, row: u32) {
        let (mut at, tag) = self.start(id);
        while self.slots[at] != EMPTY {
            at = self.after(at);
        }
        self.slots[at] = tag | row;
    }

    /// The rows that may have this key, in the order of their insertion.
    #[inline]
    pub fn candidates(&self, id: KeyId) -> impl Iterator<Item = u32> {
        let (first, tag) = self.start(id);
        std::iter::successors(Some(first), |at| Some(self.after(*at)))
            .map(|at| self.slots[at])
            .take_while(|slot| *slot != EMPTY)
            .filter(move |slot| slot & !self.row_mask == tag)
            .map(|slot| slot & self.row_mask)
    }

    /// Brings the first slot of each key into the processor's cache. With no branch between them,
    /// these loads overlap.
    pub fn touch(&self, ids: &[KeyId]) {
        let first_slots = ids.iter().map(|id| self.slots[self.start(*id).0]);
        std::hint::black_box(first_slots.fold(0, u32::wrapping_add));
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.slots)
    }

    #[inline]
    fn start(&self, id: KeyId) -> (usize, u32) {
        let hash = self.hasher.hash_one(id);
        let at = (u128::from(hash) * self.slots.len() as u128) >> 64;
        (at as usize, hash as u32 & !self.row_mask)
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() {
            0
        } else {
            at + 1
        }
    }
}
