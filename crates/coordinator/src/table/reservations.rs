//! Reserving the times that name files.
//!
//! Files are named by their instant's requested time, and are written before anything is decided.
//! If a deposed leader had taken the same time as its successor, its late files would replace
//! committed ones. So a leader first reserves a table's times in the decision log, and its
//! successor starts above them, whatever their clocks say.
//!
//! Each commit's record reserves the next few seconds. Only the first write after a quiet time
//! needs a record of its own, and a leader that stops in good order releases what it has not used.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::InstantTime;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Table;
use crate::catalog::Decision;
use crate::term::Term;

/// Less than a failover takes, so that a successor seldom finds the reserved times still ahead.
const AHEAD_OF_CLOCK: Duration = Duration::from_secs(3);

/// For a timeline that is ahead of the clock, and so moves by a millisecond for each time taken.
const AHEAD_OF_TIMELINE_MILLIS: i64 = 100;

/// Reserved times that are further ahead show a clock that went back, and are not waited for.
const LONGEST_WAIT: Duration = AHEAD_OF_CLOCK.saturating_mul(2);

/// By the tables' folders, since a new table may follow a dropped one there.
pub(crate) struct Reservations {
    /// The last times that former leaders reserved.
    inherited: BTreeMap<String, InstantTime>,
    inherited_at: Instant,
    /// `None` if this process cannot outlive its lead, and so needs none.
    own: Option<Mutex<BTreeMap<String, Reservation>>>,
}

struct Reservation {
    through: InstantTime,
    last_used: Option<InstantTime>,
    made_at: Instant,
}

impl Reservations {
    pub fn new(inherited: BTreeMap<String, InstantTime>, are_needed: bool) -> Self {
        Self {
            inherited,
            inherited_at: Instant::now(),
            own: are_needed.then(Mutex::default),
        }
    }

    pub fn are_needed(&self) -> bool {
        self.own.is_some()
    }

    pub fn inherited(&self, table: &Table) -> Option<InstantTime> {
        self.inherited.get(&table.folder).copied()
    }

    /// Notes that `time` is used, if it is reserved.
    fn try_use(&self, table: &Table, time: InstantTime) -> bool {
        let Some(own) = &self.own else {
            return true;
        };
        let mut own = own.lock();
        let reserved = own.get_mut(&table.folder).filter(|it| time <= it.through);
        reserved
            .map(|it| it.last_used = it.last_used.max(Some(time)))
            .is_some()
    }

    /// Takes in a decision, if it is a reservation.
    pub(super) fn add(&self, decision: &Decision) {
        let (Some(own), Decision::ReserveTimes { folder, through }) = (&self.own, decision) else {
            return;
        };
        let mut own = own.lock();
        let earlier = own.get(folder);
        let reservation = Reservation {
            through: earlier.map_or(*through, |it| it.through.max(*through)),
            last_used: earlier.map_or(self.inherited.get(folder).copied(), |it| it.last_used),
            made_at: Instant::now(),
        };
        own.insert(folder.clone(), reservation);
    }

    /// Gives up the times that a successor would have to wait for.
    pub fn release(&self) -> Vec<Decision> {
        let own = self
            .own
            .as_ref()
            .map(|own| std::mem::take(&mut *own.lock()));
        let own = own.into_iter().flatten();
        own.filter(|(_, it)| it.made_at.elapsed() < AHEAD_OF_CLOCK)
            .filter_map(|(folder, it)| {
                Some(Decision::ReleaseTimes {
                    folder,
                    after: it.last_used?,
                })
            })
            .collect()
    }
}

impl Term {
    /// Keeps instants from lying in the future when a leader follows another within moments.
    pub(super) async fn wait_for_clock(&self, table: &Table) {
        let Some(inherited) = self.reservations.inherited(table) else {
            return;
        };
        if let Ok(ahead) = u64::try_from(inherited.unix_millis() - self.clock(table)) {
            let caught_up = Instant::now() + Duration::from_millis(ahead);
            if caught_up <= self.reservations.inherited_at + LONGEST_WAIT {
                (self.ending.run_until_cancelled(sleep_until(caught_up))).await;
            }
        }
    }

    /// The decision that reserves `time` and those that will soon follow it.
    pub(super) fn reservation(&self, table: &Table, time: InstantTime) -> Result<Decision> {
        let by_clock = self.clock(table) + AHEAD_OF_CLOCK.as_millis() as i64;
        let by_timeline = time.unix_millis() + AHEAD_OF_TIMELINE_MILLIS;
        Ok(Decision::ReserveTimes {
            folder: table.folder.clone(),
            through: InstantTime::from_unix_millis(by_clock.max(by_timeline))?,
        })
    }

    pub(super) async fn reserve_time(&self, table: &Table, time: InstantTime) -> Result<()> {
        if self.reservations.try_use(table, time) {
            return Ok(());
        }
        let _turn = table.reserving_turn.lock().await;
        if self.reservations.try_use(table, time) {
            return Ok(());
        }
        let decided = self.decide(vec![self.reservation(table, time)?]).await;
        let decided = decided.map_err(|cause| match cause.kind() {
            // The record may be there, but it holds no change of the caller's.
            ErrorKind::Unknown => Error::unavailable(format!(
                "cannot reserve a time for the instant, and nothing was changed: {cause}"
            )),
            _ => cause,
        })?;
        for reservation in decided {
            self.reservations.add(&reservation.change);
            reservation.mark_published();
        }
        match self.reservations.try_use(table, time) {
            true => Ok(()),
            false => Err(Self::ended()),
        }
    }

    /// Reserves times while a write's rows are staged, so that its commit need not wait for that.
    pub fn reserve_ahead(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let time = InstantTime::from_unix_millis(self.earliest_time(table))?;
        if !self.reservations.try_use(table, time) {
            let (term, table) = (Arc::clone(self), Arc::clone(table));
            self.run(async move { term.reserve_time(&table, time).await });
        }
        Ok(())
    }
}
