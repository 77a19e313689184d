//! The times of instants.

use grebe_base::Result;
use grebe_hudi::{Action, Instant, InstantTime, State};

use super::Table;
use crate::term::Term;

impl Term {
    /// The present, as the table's instants count time.
    pub fn clock(&self, table: &Table) -> i64 {
        table.info().config.clock_millis(self.env.unix_millis())
    }

    /// Later than every time on the timeline, and than any that a former leader may have taken.
    /// It may name a file only once it is decided or [reserved](Self::reserve_time).
    pub fn next_time(&self, table: &Table) -> Result<InstantTime> {
        let earliest = self.earliest_time(table);
        table.state.lock().next_time(earliest)
    }

    /// A time for files that are written before their decision.
    pub async fn reserved_time(&self, table: &Table) -> Result<InstantTime> {
        self.wait_for_clock(table).await;
        let time = self.next_time(table)?;
        self.reserve_time(table, time).await.map(|()| time)
    }

    /// Takes a requested time for an instant that is rolled back unless it commits.
    pub async fn request(&self, table: &Table, action: Action) -> Result<Instant> {
        self.wait_for_clock(table).await;
        let earliest = self.earliest_time(table);
        let instant = {
            let mut state = table.state.lock();
            let instant = Instant {
                requested: state.next_time(earliest)?,
                action,
                state: State::Inflight,
            };
            state.pending.insert(instant.requested, instant);
            instant
        };
        if let Err(cause) = self.reserve_time(table, instant.requested).await {
            table.state.lock().pending.remove(&instant.requested);
            return Err(cause);
        }
        Ok(instant)
    }

    pub(super) fn earliest_time(&self, table: &Table) -> i64 {
        let inherited = self.reservations.inherited(table);
        (self.clock(table)).max(inherited.map_or(0, |time| time.unix_millis() + 1))
    }
}
