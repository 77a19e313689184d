//! From staged rows to a proposal: stage, queue, place, write.
//!
//! Rows are staged under no instant and no lock, so a slow or dead client holds up nobody and a
//! bad write fails alone. Only a complete write joins its table's queue.

mod attempt;
mod balance;
mod changes;
mod groups;
mod instant;
mod placing;
mod queue;
mod redefine;
mod restage;
mod restore;
mod sizing;
mod staged;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grebe_hudi::Instant;
use parking_lot::Mutex;
use uuid::Uuid;

pub(crate) use self::changes::{Changes, slices_of};
pub(crate) use self::groups::{fresh_file_id, successor_id};
pub(crate) use self::instant::{Attempts, Failure, TableWrites};
pub(crate) use self::placing::{Placed, PlacedRows, Placer};
use self::queue::Queue;
pub(crate) use self::queue::widen;
pub(crate) use self::redefine::replaced_in_transaction;
pub(crate) use self::staged::{Redefinition, Staged};
use self::turns::Job;
pub(crate) use self::turns::{Answer, Turn};
use crate::commits::Commits;
use crate::definition::TableDefinition;
use crate::table::Table;
use crate::term::Term;
use crate::times::Times;
use crate::workers::Workers;

pub(crate) struct Writes {
    term: Arc<Term>,
    workers: Arc<Workers>,
    times: Arc<Times>,
    commits: Arc<Commits>,
    inline_bytes: u64,
    /// Of the tables that have writes running or waiting.
    queues: Mutex<BTreeMap<Uuid, Queue<Job>>>,
    /// After an instant, the next waits this many times as long as it took.
    slowdowns: Mutex<BTreeMap<Uuid, f64>>,
}

impl Writes {
    pub fn new(
        workers: &Arc<Workers>,
        times: &Arc<Times>,
        commits: &Arc<Commits>,
        inline_bytes: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            term: Arc::clone(&workers.term),
            workers: Arc::clone(workers),
            times: Arc::clone(times),
            commits: Arc::clone(commits),
            inline_bytes,
            queues: Mutex::default(),
            slowdowns: Mutex::default(),
        })
    }

    /// A commit of up to this size has its files inline. A disk has far less of a wait to save.
    fn inline_limit(&self, table: &Table) -> u64 {
        match table.store.location().is_local() {
            true => self.inline_bytes / 8,
            false => self.inline_bytes,
        }
    }

    /// Makes a table's writes leave `factor` times their own time to others.
    pub fn slow_down(&self, table: Uuid, factor: f64) {
        match factor > 0.0 {
            true => self.slowdowns.lock().insert(table, factor),
            false => self.slowdowns.lock().remove(&table),
        };
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteMode {
    Merge,
    Overwrite(Overwrite),
    /// The rows are the changes that lead back to an earlier version, whose tombstones it gets too.
    Restore,
}

/// The partitions whose rows an overwrite replaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overwrite {
    Table,
    /// All, and the table gets this definition, which the rows have too.
    Definition(Arc<TableDefinition>),
    /// Those with these values, as text, in these columns.
    Matching(Vec<(String, Option<String>)>),
    /// Those that get rows.
    Written,
    /// Those with these paths, for DROP PARTITION.
    Dropped(BTreeSet<String>),
}

#[derive(Clone, Debug, Default)]
pub struct WriteOutcome {
    /// `None` if there was nothing to commit, or the write is part of a transaction.
    pub instant: Option<Instant>,
    /// Its producer had committed this sequence number or a later one, so nothing changed.
    pub duplicate: bool,
    pub rows_sent: u64,
    /// Upserts that lost to a greater ordering value, in all the writes that shared the instant.
    pub rows_ignored: u64,
    /// Rows that an overwrite removed.
    pub rows_replaced: u64,
}
