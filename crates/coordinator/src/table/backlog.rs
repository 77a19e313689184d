//! A table's last event, while it is decided but storage has no room to publish it.
//!
//! The event is final, so queries see it. Its client is told `UNKNOWN`, since other engines do not.

use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_cluster::Unpublished;
use grebe_hudi::{Action, Instant, TIMELINE_FOLDER, list_timeline};

use super::{Table, TableState};
use crate::catalog::{Decision, Event};
use crate::room::{is_full, refused};
use crate::term::Term;

pub(crate) fn not_yet_published(cause: &Error) -> Error {
    Error::unknown(format!(
        "the change is made, but other engines will see it only when storage has room: {cause}"
    ))
}

impl Term {
    /// The timeline with all that was decided, published now or else left as the backlog.
    pub(super) async fn decided_timeline(
        &self,
        table: &Table,
        state: &mut TableState,
    ) -> Result<Vec<Instant>> {
        let mut timeline = list_timeline(&*table.store).await?;
        if self.is_fenced() {
            match self.publish_inherited(table, &timeline, state).await {
                Ok(true) => return list_timeline(&*table.store).await,
                Ok(false) => return Ok(timeline),
                Err(cause) if !is_full(&cause) => return Err(cause),
                Err(_) => timeline = list_timeline(&*table.store).await?,
            }
        }
        state.is_behind = table.has_backlog();
        if let Some(event) = table
            .last_unpublished()
            .as_deref()
            .and_then(Decision::event)
        {
            list_as_published(&mut timeline, event);
        }
        Ok(timeline)
    }

    pub async fn publish_backlog(&self, table: &Table) -> Result<()> {
        if !table.has_backlog() {
            return Ok(());
        }
        let _open = table.keep_open().await?;
        let _turn = table.timeline_turn.lock().await;
        self.publish_backlog_in_turn(table).await
    }

    /// The caller has the timeline's turn.
    pub async fn publish_backlog_in_turn(&self, table: &Table) -> Result<()> {
        if !table.has_backlog() {
            return Ok(());
        }
        table.check_not_dropped()?;
        let publish = async {
            self.fence().await?;
            if let Some(event) = table
                .last_unpublished()
                .as_deref()
                .and_then(Decision::event)
            {
                let doubts = &mut table.state.lock().doubts;
                doubts.add(event, self.env.unix_millis(), self.paused_node_grace);
            }
            table.store.sync_folder(TIMELINE_FOLDER).await?;
            let timeline = list_timeline(&*table.store).await?;
            (self.publish_inherited(table, &timeline, &mut TableState::default())).await
        };
        Box::pin(publish).await.map_err(refused)?;
        table.state.lock().is_behind = false;
        Ok(())
    }
}

impl Table {
    pub(super) fn add_to_backlog(&self, decided: Unpublished<Decision>) {
        self.inherited.lock().unpublished.push(Arc::new(decided));
    }

    fn has_backlog(&self) -> bool {
        !self.inherited.lock().unpublished.is_empty()
    }

    fn last_unpublished(&self) -> Option<Arc<Decision>> {
        let inherited = self.inherited.lock();
        (inherited.unpublished.last()).map(|it| Arc::clone(&it.change))
    }

    /// The content of a commit or a compaction's plan, from the backlog if it is there.
    pub(super) async fn timeline_file(&self, path: &str) -> Result<Bytes> {
        let last = self.last_unpublished();
        let is_at = |instant: &Instant| instant.path() == path;
        match last.as_deref().and_then(Decision::event) {
            Some(Event::Commit {
                instant, metadata, ..
            }) if is_at(instant) => metadata.to_avro(instant.action.completes_as()),
            Some(Event::Commit {
                emptying: Some(first),
                ..
            }) if is_at(&first.instant) => first.metadata.to_avro(first.instant.action),
            Some(event @ Event::PlanCompaction { plan, .. })
                if event.outcome().as_ref().is_some_and(is_at) =>
            {
                plan.to_avro()
            }
            _ => self.store.get(path).await,
        }
    }
}

/// Makes a listing what it will be once `event` is published. Savepoints are not read from it.
fn list_as_published(timeline: &mut Vec<Instant>, event: &Event) {
    let mut added = Vec::from_iter(event.outcome().filter(|it| it.action != Action::Savepoint));
    let mut removed = Vec::new();
    match event {
        Event::Commit { emptying, .. } => added.extend(emptying.as_ref().map(|it| it.instant)),
        Event::RollBack { rollback, .. } => removed.push(rollback.target),
        Event::Restore { restore, .. } => removed.extend(&restore.undone),
        Event::Archive { archival, .. } => removed.extend(&archival.instants),
        _ => {}
    }
    removed.extend(&added);
    timeline.retain(|listed| removed.iter().all(|it| it.requested != listed.requested));
    timeline.append(&mut added);
    timeline.sort_by_key(|it| it.requested);
}
