//! The steps of an instant: begin, then commit or roll back.
//!
//! Each change to a timeline after the first two files is decided, then published, then shown.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_cluster::Unpublished;
use grebe_hudi::{
    Action, CommitMetadata, CompactionPlan, FileSlice, Instant, InstantTime, Rollback, State,
};

use super::publish::rollback_instant;
use super::{PUBLISH_ATTEMPTS, Table};
use crate::catalog::{Decision, Event};
use crate::retry::retry;
use crate::term::Term;

/// With doubling pauses, about five minutes. After that a restart rolls the instant back.
const ROLLBACK_ATTEMPTS: u32 = 15;

impl Term {
    /// Takes a requested time for a write.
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

    fn next_time(&self, table: &Table) -> Result<InstantTime> {
        table.state.lock().next_time(self.env.unix_millis())
    }

    async fn decide_event(&self, table: &Table, event: Event) -> Result<Unpublished<Decision>> {
        let table = table.id();
        let mut decided = self
            .decide(vec![Decision::Timeline { table, event }])
            .await?;
        decided
            .pop()
            .ok_or_else(|| Error::internal("a decision was lost"))
    }

    async fn decide_and_publish(&self, table: &Table, event: Event) -> Result<()> {
        let is_write =
            matches!(&event, Event::Commit { instant, .. } if instant.action != Action::Compaction);
        let reach = |point| {
            if is_write {
                self.env.fault_point(point);
            }
        };
        let _lock = self.leadership()?.lock_commits(table.id()).await?;
        reach("commit.locked");
        let decided = self.decide_event(table, event).await?;
        reach("commit.decided");
        let publish = || table.publish(&decided.change);
        // Not even a shutdown cuts these attempts short: the change is final.
        let published = retry(PUBLISH_ATTEMPTS, &Default::default(), publish).await;
        published.map_err(|cause| self.abandon(&cause))?;
        decided.mark_published();
        reach("commit.published");
        Ok(())
    }

    /// Any error but `Unknown` means that the instant is still pending.
    pub async fn commit(
        &self,
        table: &Table,
        pending: Instant,
        metadata: CommitMetadata,
    ) -> Result<Instant> {
        let _turn = table.commit_turn.lock().await;
        // An earlier commit may be decided but unpublished, and a later one must not pass it.
        if table.state.lock().is_behind {
            return Err(Self::ended());
        }
        let instant = Instant {
            state: State::Completed(self.next_time(table)?),
            ..pending
        };
        let metadata = Arc::new(metadata);
        let event = Event::Commit {
            instant,
            metadata: Arc::clone(&metadata),
        };
        let shown = self.decide_and_publish(table, event).await.and_then(|()| {
            let completed = table.state.lock().complete(instant, Some(&metadata));
            completed.map_err(|cause| self.abandon(&cause))
        });
        let unknown = (shown.as_ref()).is_err_and(|it| it.kind() == grebe_base::ErrorKind::Unknown);
        table.state.lock().is_behind = unknown;
        self.forget(table, shown?);
        Ok(instant)
    }

    pub async fn plan_compaction(&self, table: &Table, plan: CompactionPlan) -> Result<()> {
        let requested = self.next_time(table)?;
        let event = Event::PlanCompaction {
            requested,
            plan: plan.clone(),
        };
        self.decide_and_publish(table, event).await?;
        let instant = Instant {
            requested,
            action: Action::Compaction,
            state: State::Requested,
        };
        let mut state = table.state.lock();
        state.pending.insert(requested, instant);
        state.compactions.insert(requested, Arc::new(plan));
        Ok(())
    }

    /// Deletes what a write left. Nothing may still be writing under `target`.
    pub async fn roll_back(&self, table: &Table, target: Instant) -> Result<()> {
        let files = table.files_written_at(target.requested).await?;
        let _turn = table.commit_turn.lock().await;
        let rollback = Rollback {
            requested: self.next_time(table)?,
            target,
            files,
        };
        let completed = self.next_time(table)?;
        let instant = rollback_instant(&rollback, State::Completed(completed));
        (self.decide_and_publish(
            table,
            Event::RollBack {
                rollback,
                completed,
            },
        ))
        .await?;
        let mut state = table.state.lock();
        state.pending.remove(&target.requested);
        state.complete(instant, None).map(drop)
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
