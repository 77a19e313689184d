//! Putting a decision on a table's timeline. Doing so twice does no harm.

use bytes::Bytes;
use grebe_base::Result;
use grebe_hudi::{Action, Instant, InstantTime, PROPERTIES_PATH, Rollback, State};

use super::Table;
use crate::catalog::{Decision, Event};

pub(crate) const PUBLISH_ATTEMPTS: u32 = 4;

impl Decision {
    /// The timeline entry that exists once the decision is wholly published.
    pub(super) fn outcome(&self) -> Option<Instant> {
        let Self::Timeline { event, .. } = self else {
            return None;
        };
        Some(match event {
            Event::Commit { instant, .. } => *instant,
            Event::PlanCompaction { requested, .. } => Instant {
                requested: *requested,
                action: Action::Compaction,
                state: State::Requested,
            },
            Event::RollBack {
                rollback,
                completed,
            } => rollback_instant(rollback, State::Completed(*completed)),
        })
    }
}

pub(super) fn rollback_instant(rollback: &Rollback, state: State) -> Instant {
    Instant {
        requested: rollback.requested,
        action: Action::Rollback,
        state,
    }
}

impl Table {
    pub(super) async fn publish(&self, decision: &Decision) -> Result<()> {
        let (Decision::Timeline { event, .. }, Some(outcome)) = (decision, decision.outcome())
        else {
            return self.publish_properties().await;
        };
        let content = match event {
            Event::Commit { instant, metadata } => metadata.to_avro(instant.action)?,
            Event::PlanCompaction { plan, .. } => plan.to_avro()?,
            Event::RollBack { rollback, .. } => self.undo(rollback).await?,
        };
        self.store.put(&outcome.path(), content).await
    }

    async fn publish_properties(&self) -> Result<()> {
        let info = self.info();
        let properties = info.config.to_properties(&info.schema)?;
        self.store
            .put_if_absent(PROPERTIES_PATH, properties)
            .await?;
        Ok(())
    }

    /// Gives the content of the rollback's completed file.
    async fn undo(&self, rollback: &Rollback) -> Result<Bytes> {
        let location = &self.info().location;
        let own = |state| rollback_instant(rollback, state).path();
        let plan = (own(State::Requested), rollback.plan_avro(location)?);
        (self
            .store
            .put_all(vec![plan, (own(State::Inflight), Bytes::new())]))
        .await?;
        // The files go first: without its instant, Hudi would one day take them as committed.
        self.store.delete(&rollback.files).await?;
        let target = |state| {
            Instant {
                state,
                ..rollback.target
            }
            .path()
        };
        (self
            .store
            .delete(&[target(State::Inflight), target(State::Requested)]))
        .await?;
        rollback.metadata_avro(location)
    }

    /// Every file that the instant at `time` wrote. Only a listing is sure to find them all.
    pub(super) async fn files_written_at(&self, time: InstantTime) -> Result<Vec<String>> {
        let side_prefix = grebe_worker::tombstone_prefix(time);
        let belongs = |path: &String| match path.starts_with(".hoodie/") {
            true => path.starts_with(&side_prefix),
            false => (path
                .rsplit('/')
                .next()
                .and_then(grebe_hudi::DataFileName::parse))
            .is_some_and(|name| name.instant == time),
        };
        let files = self.store.list("").await?.into_iter();
        Ok(files.map(|file| file.path).filter(belongs).collect())
    }
}
