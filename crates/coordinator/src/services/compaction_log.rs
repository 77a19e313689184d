//! What `SHOW COMPACTIONS` shows: a table's recent compactions in this term.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::InstantTime;

use super::CompactionKind;

const RECORDS_KEPT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompactionState {
    Initiated,
    Working,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug)]
pub struct CompactionRecord {
    /// Its requested time.
    pub id: InstantTime,
    pub kind: CompactionKind,
    pub state: CompactionState,
    /// The workers that were given each partition's file groups.
    pub partitions: BTreeMap<String, BTreeSet<Arc<str>>>,
    pub attempts: u32,
    /// Of the latest attempt.
    pub started_unix_millis: Option<i64>,
    pub duration_millis: Option<u64>,
    /// Of the latest attempt that failed, until one succeeds.
    pub error: Option<String>,
}

#[derive(Default)]
pub(super) struct CompactionLog(BTreeMap<InstantTime, CompactionRecord>);

impl CompactionLog {
    pub fn records(&self) -> Vec<CompactionRecord> {
        self.0.values().cloned().collect()
    }

    /// Whether the latest attempt, if there was one, has not failed.
    pub fn is_making_progress(&self) -> bool {
        self.0
            .values()
            .next_back()
            .is_none_or(|it| it.error.is_none())
    }

    pub fn initiate<'a>(
        &mut self,
        id: InstantTime,
        kind: CompactionKind,
        partitions: impl Iterator<Item = &'a String>,
    ) {
        if self.0.len() >= RECORDS_KEPT && !self.0.contains_key(&id) {
            self.0.pop_first();
        }
        self.0.entry(id).or_insert_with(|| CompactionRecord {
            id,
            kind,
            state: CompactionState::Initiated,
            partitions: partitions.map(|it| (it.clone(), BTreeSet::new())).collect(),
            attempts: 0,
            started_unix_millis: None,
            duration_millis: None,
            error: None,
        });
    }

    pub fn start(&mut self, id: InstantTime, now_millis: i64) {
        if let Some(record) = self.0.get_mut(&id) {
            record.state = CompactionState::Working;
            record.attempts += 1;
            (record.started_unix_millis, record.duration_millis) = (Some(now_millis), None);
            record.partitions.values_mut().for_each(BTreeSet::clear);
        }
    }

    pub fn assign(&mut self, id: InstantTime, partition: &str, worker: &Arc<str>) {
        if let Some(workers) = self
            .0
            .get_mut(&id)
            .and_then(|it| it.partitions.get_mut(partition))
        {
            workers.insert(Arc::clone(worker));
        }
    }

    pub fn end(&mut self, id: InstantTime, now_millis: i64, outcome: &Result<()>) {
        if let Some(record) = self.0.get_mut(&id) {
            let started = record.started_unix_millis;
            record.duration_millis = started.map(|started| (now_millis - started).max(0) as u64);
            record.error = outcome.as_ref().err().map(ToString::to_string);
            record.state = match outcome {
                Ok(()) => CompactionState::Succeeded,
                Err(_) => CompactionState::Failed,
            };
        }
    }
}
