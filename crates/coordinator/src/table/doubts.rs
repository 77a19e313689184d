//! Timeline files that may yet be written again: by a put that was reported as failed, or by a
//! former leader that is only paused.
//!
//! A commit that came back after its archival would leave a gap in the active timeline, and other
//! readers would take the commits in that gap for unfinished. A history's version that came back
//! would name files that are gone.

use std::collections::BTreeMap;
use std::time::Duration;

use grebe_hudi::InstantTime;

use crate::catalog::Event;

/// By requested time, when each doubt ends.
#[derive(Default)]
pub(crate) struct Doubts {
    repeatable: BTreeMap<InstantTime, i64>,
    unarchivable: BTreeMap<InstantTime, i64>,
}

impl Doubts {
    /// The files of `event` may land until `grace` has passed.
    pub fn add(&mut self, event: &Event, now: i64, grace: Duration) {
        match (event, event.outcome()) {
            (Event::Archive { archival, .. }, _) => {
                let oldest = archival.instants.iter().map(|it| it.requested).min();
                self.hold_archival(oldest, now, grace);
            }
            (_, outcome) => note(
                &mut self.repeatable,
                outcome.map(|it| it.requested),
                now,
                grace,
            ),
        }
    }

    pub fn hold_archival(&mut self, from: Option<InstantTime>, now: i64, grace: Duration) {
        note(&mut self.unarchivable, from, now, grace);
    }

    /// The oldest instant that must be neither archived nor undone.
    pub fn repeatable(&self, now: i64) -> Option<InstantTime> {
        oldest(&self.repeatable, now)
    }

    pub fn unarchivable(&self, now: i64) -> Option<InstantTime> {
        oldest(&self.unarchivable, now)
    }
}

fn note(
    doubts: &mut BTreeMap<InstantTime, i64>,
    instant: Option<InstantTime>,
    now: i64,
    grace: Duration,
) {
    doubts.retain(|_, until| *until > now);
    let instant = instant.filter(|_| !grace.is_zero());
    doubts.extend(instant.map(|it| (it, now + grace.as_millis() as i64)));
}

fn oldest(doubts: &BTreeMap<InstantTime, i64>, now: i64) -> Option<InstantTime> {
    let found = doubts.iter().find(|(_, until)| **until > now);
    found.map(|(instant, _)| *instant)
}
