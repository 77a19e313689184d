//! Which segments are in the folder, and which was used least recently.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::segment::SegmentId;

/// What a file of `bytes` takes in whole blocks.
pub(super) fn on_disk(bytes: u64) -> u64 {
    bytes.next_multiple_of(4 << 10)
}

#[derive(Debug, Default)]
pub(super) struct Inventory {
    /// Each with the size of its file and its last use.
    segments: BTreeMap<SegmentId, (u64, u64)>,
    by_last_use: BTreeMap<u64, SegmentId>,
    uses: u64,
    bytes: u64,
}

impl Inventory {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// For a segment that it lacks.
    pub fn add(&mut self, id: SegmentId, bytes: u64) {
        self.uses += 1;
        self.segments.insert(id, (bytes, self.uses));
        self.by_last_use.insert(self.uses, id);
        self.bytes += on_disk(bytes);
    }

    /// Counts a use, and gives the size of the segment's file.
    pub fn touch(&mut self, id: SegmentId) -> Option<u64> {
        let bytes = self.remove(id)?;
        self.add(id, bytes);
        Some(bytes)
    }

    pub fn remove(&mut self, id: SegmentId) -> Option<u64> {
        let (bytes, last_use) = self.segments.remove(&id)?;
        self.by_last_use.remove(&last_use);
        self.bytes -= on_disk(bytes);
        Some(bytes)
    }

    pub fn remove_all(&mut self, ids: RangeInclusive<SegmentId>) -> Vec<SegmentId> {
        let mut ids: Vec<_> = self.segments.range(ids).map(|(id, _)| *id).collect();
        ids.retain(|id| self.remove(*id).is_some());
        ids
    }

    /// Gives those that had to go.
    pub fn shrink_to(&mut self, bytes: u64) -> Vec<SegmentId> {
        let mut evicted = Vec::new();
        while self.bytes > bytes
            && let Some(&oldest) = self.by_last_use.values().next()
        {
            self.remove(oldest);
            evicted.push(oldest);
        }
        evicted
    }
}
