//! Changing a timeline: each event is decided, then published, then shown, one at a time.
//!
//! So of all that was decided for a table, only the last event can be unpublished.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{join, join_all};
use grebe_base::{Error, ErrorKind, Result};
use grebe_cluster::{Share, Unpublished};
use grebe_hudi::{FileSlice, Instant, InstantTime, Rollback};
use grebe_worker::TableInfo;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Enactment, PUBLISH_ATTEMPTS, ReadyCommit, Table, TableState, not_yet_published};
use crate::catalog::{Decision, Event};
use crate::retry::retry;
use crate::room::is_full;
use crate::term::Term;

/// With doubling pauses, about five minutes. After that a restart rolls the instant back, unless
/// storage is merely full.
const ROLLBACK_ATTEMPTS: u32 = 15;

/// Why storage had no room for the event of each of these tables.
type Refusals = BTreeMap<Uuid, Error>;

impl Term {
    /// `event` is given a time later than all others. `show` runs along with showing the event.
    ///
    /// Any error but `Unknown` means that nothing was decided.
    pub async fn enact(
        &self,
        table: &Table,
        event: impl FnOnce(InstantTime) -> Event + Send,
        show: impl FnOnce(&mut TableState) + Send,
    ) -> Result<InstantTime> {
        let enactment = Enactment::new(table, event).showing(show);
        Ok(self.enact_together(vec![enactment]).await?[0])
    }

    /// One decision for several tables, given in the order of their ids. Queries see all of it or
    /// none. Gives each event's time.
    pub async fn enact_together(&self, parts: Vec<Enactment<'_>>) -> Result<Vec<InstantTime>> {
        let tables: Vec<_> = parts.iter().map(|part| part.table).collect();
        let mut turns = Vec::new();
        for table in &tables {
            turns.push(table.timeline_turn.lock().await);
        }
        let (mut times, mut decisions, mut to_show) = (Vec::new(), Vec::new(), Vec::new());
        let mut infos = Vec::new();
        for part in parts {
            let table = part.table;
            self.publish_backlog_in_turn(table).await?;
            if table.state.lock().is_behind {
                return Err(Self::ended());
            }
            table.check_not_dropped()?;
            let time = self.next_time(table)?;
            let event = (part.event)(time);
            times.push(time);
            if self.reservations.are_needed() && matches!(event, Event::Commit { .. }) {
                decisions.push(self.reservation(table, time)?);
            }
            decisions.extend(part.entry.as_ref().map(|entry| Decision::Redefine {
                table: Arc::clone(&entry.stored),
            }));
            decisions.push(Decision::Timeline {
                table: table.id(),
                event,
            });
            infos.push(
                part.entry
                    .as_ref()
                    .map_or_else(|| table.info(), |it| Arc::clone(&it.info)),
            );
            to_show.push((part.entry, part.show));
        }
        let published = self.decide_and_publish(&tables, &infos, decisions).await;
        let shown = published.and_then(|(decided, refusals)| {
            let _all_at_once = (tables.len() > 1).then(|| self.showing.write());
            let events = decided.iter().filter_map(|it| it.change.event());
            for ((table, event), (entry, show)) in tables.iter().zip(events).zip(to_show) {
                let mut state = table.state.lock();
                let superseded = state.apply(event).map_err(|cause| self.abandon(&cause))?;
                state.past.retire(superseded.slices);
                show(&mut state);
                if let Some(entry) = entry {
                    table.set_entry(&mut state, entry);
                }
                if matches!(event, Event::Commit { .. } | Event::Restore { .. }) {
                    table.changes.send_modify(|count| *count += 1);
                }
            }
            Ok((decided, refusals))
        });
        let is_unknown = (shown.as_ref()).is_err_and(|it| it.kind() == ErrorKind::Unknown);
        for table in &tables {
            table.state.lock().is_behind = is_unknown;
            self.forget_retired(table);
        }
        let (decided, refusals) = shown?;
        for decided in decided {
            self.reservations.add(&decided.change);
            let id = (decided.change.publisher()).filter(|id| refusals.contains_key(id));
            if let Some(table) = tables.iter().find(|it| Some(it.id()) == id) {
                table.state.lock().is_behind = true;
                table.add_to_backlog(decided);
            }
        }
        (refusals.values().next()).map_or(Ok(times), |cause| Err(not_yet_published(cause)))
    }

    async fn decide_and_publish(
        &self,
        tables: &[&Table],
        infos: &[Arc<TableInfo>],
        decisions: Vec<Decision>,
    ) -> Result<(Vec<Unpublished<Decision>>, Refusals)> {
        let is_write = |event: &Event| matches!(event, Event::Commit { instant, .. } if instant.action == instant.action.completes_as());
        let is_write = decisions.iter().filter_map(Decision::event).any(is_write);
        let reach = |point| {
            if is_write {
                self.env.fault_point(point);
            }
        };
        let leadership = self.leadership()?;
        let mut locks = Vec::new();
        for table in tables {
            locks.push(leadership.lock_commits(table.id()).await?);
        }
        reach("commit.locked");
        let events = decisions.iter().filter_map(Decision::event);
        let drafts = join_all(tables.iter().zip(events).map(|(table, it)| table.draft(it)));
        let (decided, drafts) = join(self.decide(decisions), drafts).await;
        let decided = decided?;
        reach("commit.decided");
        let events = decided.iter().filter_map(|it| it.change.event());
        let events = Vec::from_iter(events.zip(drafts));
        let (mut refusals, never) = (Refusals::new(), CancellationToken::new());
        for ((table, info), (event, draft)) in tables.iter().zip(infos).zip(events) {
            let draft = Mutex::new(draft);
            let publish = || async {
                let draft = draft.lock().take();
                // After a long pause, the next leader may have published this and moved on.
                if !leadership.holds() {
                    return Err(Error::aborted("this coordinator no longer leads"));
                }
                table.publish(event, info, draft).await.inspect_err(|_| {
                    let doubts = &mut table.state.lock().doubts;
                    doubts.add(event, self.env.unix_millis(), self.paused_node_grace);
                })
            };
            // Not even a shutdown cuts these attempts short: the change is final.
            let attempts = || retry(PUBLISH_ATTEMPTS, &never, publish);
            match self.making_room(Share::Most, attempts).await {
                Ok(()) => {}
                Err(cause) if is_full(&cause) => drop(refusals.insert(table.id(), cause)),
                Err(cause) => return Err(self.abandon(&cause)),
            }
        }
        for decided in &decided {
            if !(decided.change.publisher()).is_some_and(|id| refusals.contains_key(&id)) {
                decided.mark_published();
            }
        }
        reach("commit.published");
        Ok((decided, refusals))
    }

    /// Any error but `Unknown` means that the instant is still pending.
    pub async fn commit(self: &Arc<Self>, commit: ReadyCommit) -> Result<Instant> {
        Ok(self.commit_together(vec![commit]).await?[0])
    }

    /// As [`Self::enact_together`].
    pub async fn commit_together(
        self: &Arc<Self>,
        commits: Vec<ReadyCommit>,
    ) -> Result<Vec<Instant>> {
        let parts = commits.iter().map(ReadyCommit::enactment).collect();
        let times = self.enact_together(parts).await?;
        for commit in &commits {
            self.tend_after(&commit.table, &commit.metadata);
        }
        let completed = commits.iter().zip(times);
        Ok(completed
            .map(|(commit, time)| commit.completed_at(time))
            .collect())
    }

    /// Gives `outcome` back, having rolled the instant back if it is sure to have failed.
    pub async fn or_roll_back<T>(
        self: &Arc<Self>,
        table: &Arc<Table>,
        instant: Instant,
        outcome: Result<T>,
    ) -> Result<T> {
        if (outcome.as_ref()).is_err_and(|it| it.kind() != ErrorKind::Unknown) {
            self.roll_back_eventually(table, instant).await;
        }
        outcome
    }

    /// Deletes what an instant left. Nothing may still be writing under `target`.
    pub async fn roll_back(&self, table: &Table, target: Instant) -> Result<()> {
        let attempt = || self.decide_rollback(table, target);
        Box::pin(self.making_room(Share::Most, attempt)).await
    }

    async fn decide_rollback(&self, table: &Table, target: Instant) -> Result<()> {
        if !table.state.lock().pending.contains_key(&target.requested) {
            return Ok(());
        }
        let rollback = Rollback {
            files: table.files_written_at(target.requested).await?,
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
        // Queries must not wait for a table's load while it waits for room.
        if self.is_fenced() && self.roll_back(table, target).await.is_ok() {
            return true;
        }
        let (term, table) = (Arc::clone(self), Arc::clone(table));
        self.run(async move {
            let attempt = || async {
                let _open = table.keep_open().await?;
                term.roll_back(&table, target).await
            };
            let outcome = loop {
                match retry(ROLLBACK_ATTEMPTS, &term.ending, attempt).await {
                    Err(cause) if is_full(&cause) && !term.ending.is_cancelled() => {}
                    outcome => break outcome,
                }
            };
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
