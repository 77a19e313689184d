//! The times of instants.

mod reservations;

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::{Action, Instant, InstantTime, State};
use parking_lot::Mutex;

use self::reservations::Reservation;
use crate::table::Table;
use crate::term::Term;
use crate::turns::Turns;

/// By the tables' folders, since a new table may follow a dropped one there.
pub(crate) type TimesByFolder = BTreeMap<String, InstantTime>;

pub(crate) struct Times {
    term: Arc<Term>,
    /// The last times that former leaders may have taken.
    inherited: TimesByFolder,
    inherited_at: tokio::time::Instant,
    /// `None` if this process cannot outlive its lead, and so needs none.
    reservations: Option<Mutex<BTreeMap<String, Reservation>>>,
    /// Lets the writes that need reserved times share one record.
    reserving: Turns<String>,
}

impl Times {
    /// `taken` are those of this process's earlier terms, which its workers may have cached files of.
    pub fn new(term: &Arc<Term>, taken: TimesByFolder, reserves: bool) -> Arc<Self> {
        let mut inherited = term.catalog().reserved_times.clone();
        for (folder, time) in taken {
            let last = inherited.entry(folder).or_insert(time);
            *last = time.max(*last);
        }
        Arc::new(Self {
            term: Arc::clone(term),
            inherited,
            inherited_at: tokio::time::Instant::now(),
            reservations: reserves.then(Mutex::default),
            reserving: Turns::default(),
        })
    }

    /// The present, as the table's instants count time.
    pub fn clock(&self, table: &Table) -> i64 {
        table.clock(self.term.env.unix_millis())
    }

    pub fn tombstones_expired_through(&self, table: &Table) -> i64 {
        let retention = table.settings().tombstone_retention;
        self.clock(table) - retention.as_millis() as i64
    }

    /// Later than every time on the timeline, and than any that a former leader may have taken.
    /// It may name a file only once it is decided or reserved.
    pub fn next(&self, table: &Table) -> Result<InstantTime> {
        let earliest = self.earliest(table);
        table.state.lock().next_time(earliest)
    }

    /// A time for files that are written before their decision.
    pub async fn next_reserved(&self, table: &Table) -> Result<InstantTime> {
        self.wait_for_clock(table).await;
        let time = self.next(table)?;
        self.reserve(table, time).await.map(|()| time)
    }

    /// Takes a requested time for an instant that is rolled back unless it commits.
    pub async fn request(&self, table: &Table, action: Action) -> Result<Instant> {
        let instant = self.request_unreserved(table, action).await?;
        if let Err(cause) = self.reserve(table, instant.requested).await {
            table.state.lock().pending.remove(&instant.requested);
            return Err(cause);
        }
        Ok(instant)
    }

    pub async fn request_unreserved(&self, table: &Table, action: Action) -> Result<Instant> {
        self.wait_for_clock(table).await;
        let earliest = self.earliest(table);
        let mut state = table.state.lock();
        let instant = Instant {
            requested: state.next_time(earliest)?,
            action,
            state: State::Inflight,
        };
        state.pending.insert(instant.requested, instant);
        Ok(instant)
    }

    fn earliest(&self, table: &Table) -> i64 {
        let inherited = self.inherited(table);
        (self.clock(table)).max(inherited.map_or(0, |time| time.unix_millis() + 1))
    }
}
