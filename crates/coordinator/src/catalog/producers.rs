//! The last sequence number of each producer, so that a batch that is sent again is applied once.
//!
//! The numbers travel in their commit's extra metadata, and so are decided with it.

use std::collections::BTreeMap;

use grebe_base::{Error, Result};
use grebe_hudi::{CommitMetadata, Instant};
use serde::{Deserialize, Serialize};

const KEY: &str = "grebe.producers";
const MAX_ID_BYTES: usize = 128;
/// For each table, of each of the two kinds.
const MAX_PRODUCERS: usize = 10_000;

/// Starts the id that an SDK makes up for its own retries, which is soon of no use.
const PASSING_MARK: char = '~';
const PASSING_MILLIS: i64 = 60 * 60 * 1000;

/// Batches of one producer that commit together, numbered from `first` to `last`.
#[derive(Clone, Debug)]
pub(crate) struct Sequenced {
    pub producer: String,
    pub first: u64,
    pub last: u64,
}

impl Sequenced {
    pub fn new(producer: &str, first: u64, last: u64) -> Result<Self> {
        if !(1..=MAX_ID_BYTES).contains(&producer.len()) {
            return Err(Error::invalid(format!(
                "a producer id has 1 to {MAX_ID_BYTES} bytes, not {}",
                producer.len()
            )));
        }
        let producer = producer.to_owned();
        Ok(Self {
            producer,
            first,
            last,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerState {
    pub sequence: u64,
    /// The commit that brought it.
    pub instant: Instant,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Producers(BTreeMap<String, ProducerState>);

impl Producers {
    pub fn get(&self, producer: &str) -> Option<ProducerState> {
        self.0.get(producer).copied()
    }

    pub fn has_reached(&self, producer: &str, sequence: u64) -> bool {
        self.get(producer).is_some_and(|it| sequence <= it.sequence)
    }

    pub fn check_room_for(&self, producer: &str) -> Result<()> {
        if is_passing(producer) || self.0.contains_key(producer) {
            return Ok(());
        }
        if self.0.keys().filter(|id| !is_passing(id)).count() >= MAX_PRODUCERS {
            return Err(Error::exhausted(format!(
                "it has its limit of {MAX_PRODUCERS} producer ids: use each id for longer"
            )));
        }
        Ok(())
    }

    pub fn add_to<'a>(
        commit: &mut CommitMetadata,
        batches: impl Iterator<Item = &'a Sequenced>,
    ) -> Result<()> {
        let last: BTreeMap<_, _> = batches.map(|it| (&it.producer, it.last)).collect();
        if !last.is_empty() {
            let json = serde_json::to_string(&last).map_err(Error::internal)?;
            commit.extra.insert(KEY.to_owned(), json);
        }
        Ok(())
    }

    pub fn apply(&mut self, instant: Instant, commit: &CommitMetadata) {
        let json = commit.extra.get(KEY);
        let Some(Ok(last)) = json.map(|it| serde_json::from_str::<BTreeMap<String, u64>>(it))
        else {
            return;
        };
        let known = self.0.len();
        for (producer, sequence) in last {
            self.0.insert(producer, ProducerState { sequence, instant });
        }
        if self.0.len() > known {
            self.forget_passing(instant.requested.unix_millis());
        }
    }

    fn forget_passing(&mut self, now_millis: i64) {
        let last_use = |state: &ProducerState| state.instant.requested.unix_millis();
        let passing = self.0.iter().filter(|(id, _)| is_passing(id));
        let mut times: Vec<_> = passing.map(|(_, state)| last_use(state)).collect();
        let mut oldest_kept = now_millis - PASSING_MILLIS;
        if let Some(surplus @ 1..) = times.len().checked_sub(MAX_PRODUCERS) {
            oldest_kept = oldest_kept.max(*times.select_nth_unstable(surplus).1);
        }
        (self.0).retain(|id, state| !is_passing(id) || last_use(state) >= oldest_kept);
    }
}

fn is_passing(producer: &str) -> bool {
    producer.starts_with(PASSING_MARK)
}
