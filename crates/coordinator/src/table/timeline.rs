//! Changing a timeline: each event is decided, then published, then shown, one at a time.
//!
//! So of all that was decided for a table, only the last event can be unpublished.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_cluster::Unpublished;
use grebe_hudi::{Action, CommitMetadata, FileSlice, Instant, InstantTime, Rollback, State};

use super::{PUBLISH_ATTEMPTS, Table, TableState};
use crate::catalog::{Decision, Event};
use crate::retry::retry;
use crate::term::Term;

/// With doubling pauses, about five minutes. After that a restart rolls the instant back.
const ROLLBACK_ATTEMPTS: u32 = 15;

impl Term {
    pub fn next_time(&self, table: &Table) -> Result<InstantTime> {
        table.state.lock().next_time(self.env.unix_millis())
    }

    /// Takes a requested time for an instant that is rolled back unless it commits.
    pub fn request(&self, table: &Table, action: Action) -> Result<Instant> {
        let mut state = table.state.lock();
        let instant = Instant {
            requested: state.next_time(self.env.unix_millis())?,
            action,
            state: State::Inflight,
        };
        state.pending.insert(instant.requested, instant);
        Ok(instant)
    }

    /// `event` is given a time later than all others. `show` runs along with showing the event.
    ///
    /// Any error but `Unknown` means that nothing was decided.
    pub async fn enact(
        &self,
        table: &Table,
        event: impl FnOnce(InstantTime) -> Event,
        show: impl FnOnce(&mut TableState),
    ) -> Result<InstantTime> {
        let _turn = table.timeline_turn.lock().await;
        if table.state.lock().is_behind {
            return Err(Self::ended());
        }
        let time = self.next_time(table)?;
        let shown = self
            .decide_and_publish(table, event(time))
            .await
            .and_then(|decided| {
                let mut state = table.state.lock();
                let applied = decided
                    .change
                    .event()
                    .map(|event| state.apply(event))
                    .transpose();
                show(&mut state);
                applied.map_err(|cause| self.abandon(&cause))
            });
        table.state.lock().is_behind =
            (shown.as_ref()).is_err_and(|it| it.kind() == ErrorKind::Unknown);
        let superseded = shown?.unwrap_or_default();
        table.state.lock().past.retire(superseded.slices);
        self.forget_retired(table);
        Ok(time)
    }

    async fn decide_and_publish(
        &self,
        table: &Table,
        event: Event,
    ) -> Result<Unpublished<Decision>> {
        let is_write = matches!(&event, Event::Commit { instant, .. } if instant.action == instant.action.completes_as());
        let reach = |point| {
            if is_write {
                self.env.fault_point(point);
            }
        };
        let leadership = self.leadership()?;
        let _lock = leadership.lock_commits(table.id()).await?;
        reach("commit.locked");
        let decision = Decision::Timeline {
            table: table.id(),
            event,
        };
        let decided = self.decide(vec![decision]).await?.pop();
        let decided =
            decided.ok_or_else(|| self.abandon(&Error::internal("a decision was lost")))?;
        reach("commit.decided");
        let publish = || async {
            // After a long pause, the next leader may have published this and moved on.
            match decided.change.event().filter(|_| leadership.holds()) {
                Some(event) => table.publish(event).await,
                None => Err(Error::aborted("this coordinator no longer leads")),
            }
        };
        // Not even a shutdown cuts these attempts short: the change is final.
        let published = retry(PUBLISH_ATTEMPTS, &Default::default(), publish).await;
        published.map_err(|cause| self.abandon(&cause))?;
        decided.mark_published();
        reach("commit.published");
        Ok(decided)
    }

    /// Any error but `Unknown` means that the instant is still pending.
    pub async fn commit(
        self: &Arc<Self>,
        table: &Arc<Table>,
        pending: Instant,
        metadata: CommitMetadata,
    ) -> Result<Instant> {
        let completed_at = |time| Instant {
            state: State::Completed(time),
            ..pending
        };
        let metadata = Arc::new(metadata);
        let event = |time| Event::Commit {
            instant: completed_at(time),
            metadata: Arc::clone(&metadata),
        };
        let time = self.enact(table, event, |_| {}).await?;
        self.tend_after(table, &metadata);
        Ok(completed_at(time))
    }

    /// Deletes what an instant left. Nothing may still be writing under `target`.
    async fn roll_back(&self, table: &Table, target: Instant) -> Result<()> {
        if !table.state.lock().pending.contains_key(&target.requested) {
            return Ok(());
        }
        let rollback = Rollback {
            files: table.files_written_at(&[target.requested]).await?,
            requested: self.next_time(table)?,
            target,
        };
        let event = |completed| Event::RollBack {
            rollback,
            completed,
        };
        self.enact(table, event, |_| {}).await.map(drop)
    }

    /// Rolls back now, and says so, or else in the background. No reader is misled meanwhile, as
    /// the instant stays pending.
    pub async fn roll_back_eventually(
        self: &Arc<Self>,
        table: &Arc<Table>,
        target: Instant,
    ) -> bool {
        if !self.leads() {
            return false;
        }
        if self.roll_back(table, target).await.is_ok() {
            return true;
        }
        let (term, table) = (Arc::clone(self), Arc::clone(table));
        self.run(async move {
            let attempt = || async {
                let _open = table.keep_open().await?;
                term.roll_back(&table, target).await
            };
            let outcome = retry(ROLLBACK_ATTEMPTS, &term.ending, attempt).await;
            outcome.inspect_err(|cause| tracing::warn!(%cause, "cannot roll back a failed write"))
        });
        false
    }

    pub fn forget_retired(&self, table: &Table) {
        let retired = table.state.lock().past.take_retired();
        self.forget(table, retired);
    }

    /// Tells the owners of `slices` that they need not cache them any more.
    pub fn forget(&self, table: &Table, slices: Vec<Arc<FileSlice>>) {
        let membership = self.membership();
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for slice in slices {
            if let Ok(owner) = membership.owner(&slice.file_id) {
                by_owner.entry(owner).or_default().push(slice);
            }
        }
        for (owner, slices) in by_owner {
            let (channel, table) = (self.worker(owner), table.id());
            self.env
                .spawn(async move { channel?.forget(table, slices).await });
        }
    }
}
