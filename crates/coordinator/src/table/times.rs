//! The times of instants.
//!
//! Files are named by their instant's requested time, and are written before anything is decided.
//! If a deposed leader had taken the same time as its successor, its late files would replace
//! committed ones. So terms take turns at the milliseconds.

use grebe_base::Result;
use grebe_hudi::{Action, Instant, InstantTime, State};

use super::Table;
use crate::term::Term;

/// This many terms in a row share no requested time. With more, a table that begins instants
/// faster than one in as many milliseconds would run ahead of the clock.
const TERMS_KEPT_APART: i64 = 8;

/// The milliseconds that leave `remainder` when divided by `step`.
#[derive(Clone, Copy)]
pub(crate) struct TimeSlots {
    step: i64,
    remainder: i64,
}

impl TimeSlots {
    pub const ALL: Self = Self {
        step: 1,
        remainder: 0,
    };

    pub fn of_term(number: u64) -> Self {
        Self {
            step: TERMS_KEPT_APART,
            remainder: (number % TERMS_KEPT_APART as u64) as i64,
        }
    }

    /// The latest one up to `now`, or else the first from `least` on.
    pub(super) fn pick(self, now: i64, least: i64) -> i64 {
        let from = least.max(now - (self.step - 1));
        from + (self.remainder - from).rem_euclid(self.step)
    }
}

impl Term {
    /// The present, as the table's instants count time.
    pub fn clock(&self, table: &Table) -> i64 {
        table.info().config.clock_millis(self.env.unix_millis())
    }

    /// A time that may name files.
    pub fn next_time(&self, table: &Table) -> Result<InstantTime> {
        let now = self.clock(table);
        table.state.lock().next_time(now, self.time_slots)
    }

    /// Any time will do, since it is written only once it is decided.
    pub(super) fn completion_time(&self, table: &Table) -> Result<InstantTime> {
        let now = self.clock(table);
        table.state.lock().next_time(now, TimeSlots::ALL)
    }

    /// Takes a requested time for an instant that is rolled back unless it commits.
    pub fn request(&self, table: &Table, action: Action) -> Result<Instant> {
        let mut state = table.state.lock();
        let instant = Instant {
            requested: state.next_time(self.clock(table), self.time_slots)?,
            action,
            state: State::Inflight,
        };
        state.pending.insert(instant.requested, instant);
        Ok(instant)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn terms_in_a_row_share_no_time_whatever_their_clocks() {
        let mut takers = BTreeMap::new();
        for term in 13..21 {
            for (now, least) in (980..1020).flat_map(|now| [(now, 0), (now, 1000), (0, now)]) {
                let time = TimeSlots::of_term(term).pick(now, least);
                assert!(time >= least && time <= now.max(least + 7) && time > now - 8);
                assert_eq!(*takers.entry(time).or_insert(term), term);
                assert_eq!(TimeSlots::ALL.pick(now, least), now.max(least));
            }
        }
    }
}
