//! What each key's staged changes come to, given what the table holds.
//!
//! Hudi's readers compare a slice's surviving log row with its base row, even if a delete lies
//! between them. A row that must win with a lower ordering value therefore needs care: over a log
//! row it follows a delete of its key, and over a base row it moves to another file group.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use arrow::array::StringArray;
use grebe_hudi::TableType;
use grebe_tasks::{GroupChanges, Hit, OrderingKey, PlaceRequest};
use hashbrown::HashMap;

use super::fold::{Candidate, Folded, KeyChanges};
use super::route::Target;
use crate::index::KeyId;

/// As [`Target`], but small and without a count of references: there is one for each row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Way {
    Slice(u32),
    Partition(u32),
    Tombstones,
}

/// A staged row, and where it goes.
pub(super) struct Routing {
    pub row: u32,
    pub way: Way,
    pub position: Option<u32>,
}

pub(super) struct Verdicts {
    pub keys: StringArray,
    partitions: Vec<Arc<String>>,
    /// By row.
    pub routings: VecDeque<Routing>,
    /// By slice: each key's number, and its position in the base file.
    pub deleted: BTreeMap<usize, Vec<(u32, Option<u32>)>>,
    /// By slice; only the counts are filled.
    pub counts: BTreeMap<usize, GroupChanges>,
    pub barred: BTreeSet<usize>,
    pub ignored: u64,
    /// How many staged rows have been routed.
    pub next_row: u32,
}

impl Verdicts {
    pub fn reach(
        request: &PlaceRequest,
        folded: Folded,
        mut hits: Vec<(usize, Hit)>,
        tombstones: &HashMap<KeyId, OrderingKey>,
    ) -> Self {
        let mut verdicts = Self {
            keys: folded.keys.text,
            partitions: folded.partitions,
            routings: VecDeque::with_capacity(folded.changes.len()),
            deleted: BTreeMap::new(),
            counts: BTreeMap::new(),
            barred: BTreeSet::new(),
            ignored: folded.ignored,
            next_row: 0,
        };
        // With no ordering field the later write wins, and a tombstone would hold off nothing.
        let keeps_tombstones = !request.table.config.ordering_fields.is_empty();
        hits.sort_by_key(|(_, hit)| hit.key);
        let mut later_hits = hits.as_slice();

        for ((key, changes), id) in (0..).zip(folded.changes).zip(&folded.keys.ids) {
            let count = later_hits.iter().take_while(|it| it.1.key == key).count();
            let hits;
            (hits, later_hits) = later_hits.split_at(count);
            if let Some(event) = changes.tombstone.as_ref().filter(|_| keeps_tombstones) {
                verdicts.send(event.row, Way::Tombstones, None);
            }
            let stored = hits.iter().filter_map(|(_, hit)| hit.current.as_ref());
            let stored = stored.max().filter(|_| !request.overwrites);
            match verdicts.winner(changes, stored, tombstones.get(id)) {
                Some(winner) if winner.deletes => verdicts.delete_copies(hits, None),
                Some(winner) => verdicts.put(request, &winner, hits),
                None => {}
            }
        }
        (verdicts.routings.make_contiguous()).sort_unstable_by_key(|routing| routing.row);
        verdicts
    }

    fn winner(
        &mut self,
        changes: KeyChanges,
        stored: Option<&OrderingKey>,
        tombstone: Option<&OrderingKey>,
    ) -> Option<Candidate> {
        let bar = stored.filter(|_| changes.forced.is_none()).max(tombstone);
        match changes.event {
            Some(event) if Some(&event.ordering) >= bar => return Some(event),
            Some(event) => self.ignored += u64::from(!event.deletes),
            None => {}
        }
        changes.forced.map(|forced| *forced)
    }

    pub fn target_of(&self, way: Way) -> Target {
        match way {
            Way::Slice(slice) => Target::Rows(slice as usize),
            Way::Partition(at) => Target::Unplaced(Arc::clone(&self.partitions[at as usize])),
            Way::Tombstones => Target::Tombstones,
        }
    }

    fn put(&mut self, request: &PlaceRequest, row: &Candidate, hits: &[(usize, Hit)]) {
        if hits.is_empty() {
            return self.send(row.row, Way::Partition(row.partition), None);
        }
        let partition = Arc::clone(&self.partitions[row.partition as usize]);
        let merges = request.table.config.table_type == TableType::MergeOnRead;
        let is_local =
            |(slice, _): &&(usize, Hit)| request.slices[*slice].1.slice.partition == *partition;
        let home = (hits.iter().filter(is_local))
            .filter(|(_, hit)| !merges || hit.floor.as_ref() <= Some(&row.ordering))
            .max_by_key(|(_, hit)| hit.current.is_some());
        self.delete_copies(hits, home.map(|(slice, _)| *slice));

        let Some((slice, hit)) = home else {
            let unfit = hits.iter().filter(is_local).map(|(slice, _)| *slice);
            self.barred.extend(unfit);
            return self.send(row.row, Way::Partition(row.partition), None);
        };
        let counts = self.counts.entry(*slice).or_default();
        match &hit.current {
            Some(_) => counts.updates += 1,
            None => counts.inserts += 1,
        }
        counts.deletes += u64::from(hit.copies);
        if merges && hit.current.as_ref() > Some(&row.ordering) {
            let deleted = self.deleted.entry(*slice).or_default();
            deleted.push((hit.key, hit.position));
        }
        self.send(row.row, Way::Slice(*slice as u32), hit.position);
    }

    fn delete_copies(&mut self, hits: &[(usize, Hit)], except: Option<usize>) {
        for (slice, hit) in hits {
            if hit.current.is_some() && Some(*slice) != except {
                self.counts.entry(*slice).or_default().deletes += 1 + u64::from(hit.copies);
                let deleted = self.deleted.entry(*slice).or_default();
                deleted.push((hit.key, hit.position));
            }
        }
    }

    fn send(&mut self, row: u32, way: Way, position: Option<u32>) {
        self.routings.push_back(Routing { row, way, position });
    }
}
