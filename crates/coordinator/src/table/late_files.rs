//! Timeline files that may yet be written again: by a put that was reported as failed, or by a
//! former leader that is only paused.
//!
//! A commit that came back after its archival would leave a gap in the active timeline, and other
//! readers would take the commits in that gap for unfinished. A history's version that came back
//! would name files that are gone.

use std::collections::BTreeMap;

use grebe_base::Result;
use grebe_hudi::InstantTime;

use crate::catalog::Event;

/// By requested time: until when, in Unix milliseconds, an instant's files may land.
#[derive(Default)]
pub(crate) struct LateFiles {
    repeatable: BTreeMap<InstantTime, i64>,
    unarchivable: BTreeMap<InstantTime, i64>,
    /// Up to this time there may be data files that no rollback knows of.
    pub strays_through: Option<InstantTime>,
}

impl LateFiles {
    pub fn expect(&mut self, event: &Event, until: i64) {
        match event {
            Event::Archive { archival, .. } => {
                let oldest = archival.instants.iter().map(|it| it.requested).min();
                self.hold_archival(oldest, until);
            }
            _ => (self.repeatable).extend(event.outcome().map(|it| (it.requested, until))),
        }
    }

    /// Any file of a time up to `through` may still land.
    pub fn expect_any(&mut self, through: InstantTime, until: i64) -> Result<()> {
        self.repeatable
            .insert(InstantTime::from_unix_millis(0)?, until);
        self.strays_through = Some(through);
        Ok(())
    }

    pub fn hold_archival(&mut self, from: Option<InstantTime>, until: i64) {
        self.unarchivable.extend(from.map(|it| (it, until)));
    }

    /// The oldest instant that must be neither archived nor undone.
    pub fn repeatable(&mut self, now: i64) -> Option<InstantTime> {
        oldest(&mut self.repeatable, now)
    }

    pub fn unarchivable(&mut self, now: i64) -> Option<InstantTime> {
        oldest(&mut self.unarchivable, now)
    }

    pub fn until(&self) -> Option<i64> {
        let all = self.repeatable.values().chain(self.unarchivable.values());
        all.copied().max()
    }
}

fn oldest(instants: &mut BTreeMap<InstantTime, i64>, now: i64) -> Option<InstantTime> {
    instants.retain(|_, until| *until > now);
    instants.keys().next().copied()
}
