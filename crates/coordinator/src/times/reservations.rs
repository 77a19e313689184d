//! Reserving the times that name files.
//!
//! Files are named by their instant's requested time, and are written before anything is decided.
//! If a deposed leader had taken the same time as its successor, its late files would replace
//! committed ones. So a leader first reserves a table's times in the decision log, and its
//! successor starts above them, whatever their clocks say.
//!
//! Each commit's record reserves the next few seconds. Only the first write after a quiet time
//! needs a record of its own, and a leader that stops in good order releases what it has not used.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::Result;
use grebe_hudi::InstantTime;
use tokio::time::Instant;

use super::Times;
use crate::catalog::Decision;
use crate::table::Table;
use crate::term::Term;

/// Less than a failover takes, so that a successor seldom finds the reserved times still ahead.
const AHEAD_OF_CLOCK: Duration = Duration::from_secs(3);

/// For a timeline that is ahead of the clock, and so moves by a millisecond for each time taken.
const AHEAD_OF_TIMELINE_MILLIS: i64 = 100;

/// Reserved times that are further ahead show a clock that went back, and are not waited for.
const LONGEST_WAIT: Duration = AHEAD_OF_CLOCK.saturating_mul(2);

pub(super) struct Reservation {
    through: InstantTime,
    last_used: Option<InstantTime>,
    made_at: Instant,
}

impl Times {
    pub fn are_reserved(&self) -> bool {
        self.reservations.is_some()
    }

    pub fn inherited(&self, table: &Table) -> Option<InstantTime> {
        self.inherited.get(&table.folder).copied()
    }

    /// While a former leader's files may still land: the table's time before which it had no put
    /// under way.
    pub fn earlier_puts_since(&self, table: &Table) -> Option<i64> {
        let (until, grace) = (self.term.earlier_puts_until, self.term.grace);
        let since = table.clock(until) - 2 * grace.as_millis() as i64;
        (!grace.is_zero() && self.term.env.unix_millis() < until).then_some(since)
    }

    /// The last time that a former leader reserved, if a file of such a time may still land.
    pub fn unsettled_reservation(&self, table: &Table) -> Option<InstantTime> {
        let since = self.earlier_puts_since(table)?;
        self.inherited(table).filter(|it| it.unix_millis() > since)
    }

    /// The decision that reserves `time` and those that will soon follow it, if one is needed.
    pub fn reservation(&self, table: &Table, time: InstantTime) -> Result<Option<Decision>> {
        let by_clock = self.clock(table) + AHEAD_OF_CLOCK.as_millis() as i64;
        let by_timeline = time.unix_millis() + AHEAD_OF_TIMELINE_MILLIS;
        let through = InstantTime::from_unix_millis(by_clock.max(by_timeline))?;
        Ok(self.are_reserved().then(|| Decision::ReserveTimes {
            folder: table.folder.clone(),
            through,
        }))
    }

    /// For when this term's [`Self::reservation`] has been decided.
    pub fn note_reserved(&self, table: &Table) {
        let Some(reservations) = &self.reservations else {
            return;
        };
        let Some(through) = self
            .term
            .catalog()
            .reserved_times
            .get(&table.folder)
            .copied()
        else {
            return;
        };
        let mut reservations = reservations.lock();
        let earlier = reservations.get(&table.folder);
        let reservation = Reservation {
            through,
            last_used: earlier.map_or(self.inherited(table), |it| it.last_used),
            made_at: Instant::now(),
        };
        reservations.insert(table.folder.clone(), reservation);
    }

    pub async fn reserve(&self, table: &Table, time: InstantTime) -> Result<()> {
        if self.try_use(table, time) {
            return Ok(());
        }
        let _turn = self.reserving.exclusive(table.folder.clone()).await;
        if self.try_use(table, time) {
            return Ok(());
        }
        let decisions = Vec::from_iter(self.reservation(table, time)?);
        self.term.decide_ahead(decisions).await?;
        self.note_reserved(table);
        self.try_use(table, time)
            .then_some(())
            .ok_or_else(Term::ended)
    }

    /// Reserves times while a write's rows are staged, so that its commit need not wait for that.
    pub fn reserve_ahead(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let time = InstantTime::from_unix_millis(self.earliest(table))?;
        if !self.try_use(table, time) {
            let (times, table) = (Arc::clone(self), Arc::clone(table));
            self.term
                .run(async move { times.reserve(&table, time).await });
        }
        Ok(())
    }

    /// Gives up the times that a successor would have to wait for.
    pub fn release(&self) -> Vec<Decision> {
        let all = self
            .reservations
            .iter()
            .flat_map(|it| std::mem::take(&mut *it.lock()));
        let release = |(folder, it): (String, Reservation)| {
            let after = it
                .last_used
                .filter(|_| it.made_at.elapsed() < AHEAD_OF_CLOCK)?;
            Some(Decision::ReleaseTimes { folder, after })
        };
        all.filter_map(release).collect()
    }

    /// Notes that `time` is used, if it is reserved.
    fn try_use(&self, table: &Table, time: InstantTime) -> bool {
        let Some(reservations) = &self.reservations else {
            return true;
        };
        let mut reservations = reservations.lock();
        let reserved = reservations
            .get_mut(&table.folder)
            .filter(|it| time <= it.through);
        reserved
            .map(|it| it.last_used = it.last_used.max(Some(time)))
            .is_some()
    }

    /// Keeps instants from lying in the future when a leader follows another within moments.
    pub(super) async fn wait_for_clock(&self, table: &Table) {
        let ahead = self
            .inherited(table)
            .map(|it| it.unix_millis() - self.clock(table));
        if let Some(Ok(ahead)) = ahead.map(u64::try_from) {
            let ahead = Duration::from_millis(ahead);
            if self.inherited_at.elapsed() + ahead <= LONGEST_WAIT {
                self.term.pause(ahead).await;
            }
        }
    }
}
