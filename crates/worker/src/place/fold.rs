//! Folding the staged rows of each key, in arrival order, before anything stored is known.
//!
//! An upsert or delete event applies if its ordering value reaches both the current row's and
//! the key's tombstone. So only the last of the greatest can matter, and the outcome is the same
//! whether writes share an instant or follow one another.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use grebe_base::{Error, Result};
use grebe_tasks::{OrderingKey, PlaceRequest, TABLE_WIDE_LANE};
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashMap, HashTable};

use crate::index::{KeyHasher, KeyId, Keys};
use crate::ordering::Orderings;
use crate::stage::{Intent, StagedRows};

/// A staged row that may decide its key's fate.
#[derive(Clone)]
pub(super) struct Candidate {
    pub row: u32,
    pub deletes: bool,
    pub ordering: OrderingKey,
    /// By position in [`Folded::partitions`].
    pub partition: u32,
}

#[derive(Default)]
pub(super) struct KeyChanges {
    /// The best upsert or delete event since the last forced change.
    pub event: Option<Candidate>,
    /// The last UPDATE or DELETE.
    pub forced: Option<Box<Candidate>>,
    /// The greatest delete event.
    pub tombstone: Option<Box<Candidate>>,
}

impl KeyChanges {
    /// Whether the row is still in the running.
    fn add(&mut self, intent: Intent, row: Candidate) -> bool {
        if matches!(intent, Intent::Update | Intent::Delete) {
            (self.forced, self.event) = (Some(Box::new(row)), None);
            return true;
        }
        let reaches =
            |other: Option<&Candidate>| other.is_none_or(|it| row.ordering >= it.ordering);
        let passes_tombstone = reaches(self.tombstone.as_deref());
        let wins = passes_tombstone
            && reaches(self.event.as_ref())
            && reaches(self.forced.as_deref().filter(|forced| !forced.deletes));
        if row.deletes && passes_tombstone {
            self.tombstone = Some(Box::new(row.clone()));
        }
        if wins {
            self.event = Some(row);
        }
        wins
    }
}

pub(super) struct Fold {
    hasher: KeyHasher,
    ordering_columns: Vec<usize>,
    table_wide: bool,
    partitions: Vec<Arc<String>>,
    partition_numbers: HashMap<String, u32>,
    /// Positions in `key_ids`. Without the keys, the table stays in the processor's cache.
    numbers: HashTable<u32>,
    id_hasher: DefaultHashBuilder,
    key_text: StringBuilder,
    key_ids: Vec<KeyId>,
    changes: Vec<KeyChanges>,
    rows: u32,
    ignored: u64,
}

pub(super) struct Folded {
    pub keys: Keys,
    /// In the order of `keys`.
    pub changes: Vec<KeyChanges>,
    /// The lane's own name, then the partitions of a table-wide lane.
    pub partitions: Vec<Arc<String>>,
    /// Upserts that lost to an earlier staged row.
    pub ignored: u64,
}

impl Fold {
    pub fn new(request: &PlaceRequest, hasher: KeyHasher, expected_keys: usize) -> Result<Self> {
        let table = &request.table;
        Ok(Self {
            hasher,
            ordering_columns: table.user_columns(&table.config.ordering_fields)?,
            table_wide: request.lane == TABLE_WIDE_LANE,
            partitions: vec![Arc::new(request.lane.clone())],
            partition_numbers: HashMap::new(),
            numbers: HashTable::with_capacity(expected_keys),
            id_hasher: DefaultHashBuilder::default(),
            key_text: StringBuilder::with_capacity(expected_keys, 8 * expected_keys),
            key_ids: Vec::with_capacity(expected_keys),
            changes: Vec::with_capacity(expected_keys),
            rows: 0,
            ignored: 0,
        })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let staged = StagedRows::of(batch)?;
        let field = |at: &usize| Arc::clone(&staged.user_columns[*at]);
        let fields: Vec<ArrayRef> = self.ordering_columns.iter().map(field).collect();
        let orderings = Orderings::encode(&fields, batch.num_rows())?;
        let first = self.rows;
        self.rows = (u32::try_from(first as usize + batch.num_rows()))
            .map_err(|_| Error::exhausted("a write has over 2^32 rows for a few keys"))?;

        for (at, key) in staged.keys.iter().enumerate() {
            let Some(key) = key else { continue };
            let number = self.number_of(key);
            let intent = staged.intent(at);
            let row = Candidate {
                row: first + at as u32,
                deletes: intent.deletes(),
                ordering: orderings.get(at),
                partition: match self.table_wide {
                    true => self.intern(staged.partitions.value(at)),
                    false => 0,
                },
            };
            if !self.changes[number].add(intent, row) && intent == Intent::Upsert {
                self.ignored += 1;
            }
        }
        Ok(())
    }

    #[inline]
    fn number_of(&mut self, key: &str) -> usize {
        let (id, ids) = (self.hasher.id(key), &self.key_ids);
        let entry = self.numbers.entry(
            self.id_hasher.hash_one(id),
            |number| ids[*number as usize] == id,
            |number| self.id_hasher.hash_one(ids[*number as usize]),
        );
        match entry {
            Entry::Occupied(known) => *known.get() as usize,
            Entry::Vacant(new) => {
                new.insert(self.key_ids.len() as u32);
                self.key_text.append_value(key);
                self.key_ids.push(id);
                self.changes.push(KeyChanges::default());
                self.changes.len() - 1
            }
        }
    }

    fn intern(&mut self, partition: &str) -> u32 {
        if let Some(number) = self.partition_numbers.get(partition) {
            return *number;
        }
        let number = self.partitions.len() as u32;
        self.partitions.push(Arc::new(partition.to_owned()));
        self.partition_numbers.insert(partition.to_owned(), number);
        number
    }

    pub fn finish(mut self) -> Folded {
        Folded {
            keys: Keys {
                text: self.key_text.finish(),
                ids: self.key_ids,
            },
            changes: self.changes,
            partitions: self.partitions,
            ignored: self.ignored,
        }
    }
}
