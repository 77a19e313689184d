//! Loading a table: publish what was decided, read the timeline, settle what is pending.

use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::{Action, CompactionPlan, Instant, State, TIMELINE_FOLDER, list_timeline};

use super::Directory;
use crate::catalog::Event;
use crate::partitions::may_nest;
use crate::state::TableState;
use crate::table::{Table, path_in};
use crate::term::{Term, is_full};

impl Directory {
    /// Does nothing once it has succeeded.
    pub async fn load(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        if table.is_loaded() || table.following.is_some() {
            return Ok(());
        }
        // A caller that goes away must not stop a rollback halfway.
        let (directory, table) = (Arc::clone(self), Arc::clone(table));
        let load = async move {
            let mut was_unloaded = false;
            let recover = || {
                was_unloaded = true;
                directory.recover(&table)
            };
            let loaded = table.loaded.get_or_try_init(recover).await;
            // A deposed leader finds its successor's changes, which are no damage.
            if loaded.is_err() && !directory.term.leads() {
                return Err(Term::ended());
            }
            let name = &table.info().name;
            loaded.map_err(|error| error.context(format!("table {name}")))?;
            if was_unloaded {
                directory.services.resume(&table);
                directory.start_watching(&table);
            }
            Ok(())
        };
        self.term.run(load).await
    }

    async fn recover(&self, table: &Arc<Table>) -> Result<()> {
        let _open = table.keep_open().await?;
        self.other_writers.check_not_shared_with_copy(table).await?;
        table.store.sweep_scratch().await?;
        table.store.sync_folder(TIMELINE_FOLDER).await?;
        let mut timeline = self.decided_timeline(table).await?;
        if self.other_writers.bar_at_load(table).await? {
            timeline = self.decided_timeline(table).await?;
        }
        timeline.retain(|instant| instant.action != Action::Savepoint);
        let mut state = TableState::default();
        state.ledger = self.term.catalog().ledger(table.id());
        let latest = state.ledger.latest;
        let is_undecided = |it: &&Instant| latest.is_some() && it.completion() > latest;
        if let Some(later) = timeline.iter().find(is_undecided) {
            return Err(table.note_intrusion(later.path()));
        }
        latest.into_iter().for_each(|time| state.note_time(time));
        let (completed, pending) = timeline
            .into_iter()
            .partition(|it| it.completion().is_some());
        table.read_side_files(&mut state).await?;
        table
            .read_commits(&self.term.env, completed, &mut state)
            .await?;
        table.find_stray_side_files(&mut state).await?;
        self.expect_earlier_puts(table, &state);
        let failed = self.sort_pending(table, pending, &mut state).await?;
        if may_nest(&table.info()) {
            state.folders = state.current.view.partitions().map(str::to_owned).collect();
        }
        *table.state.lock() = state;
        table.refresh_entry();
        for target in failed {
            self.commits.roll_back_eventually(table, target, None).await;
        }
        Ok(())
    }

    /// The timeline with all that was decided, whether or not storage has room to publish it.
    async fn decided_timeline(&self, table: &Table) -> Result<Vec<Instant>> {
        let mut timeline = list_timeline(&*table.store).await?;
        for decided in table.backlog.all() {
            match decided.event() {
                Some(event) if is_listed(event, &timeline) => table.backlog.remove(&decided),
                // The former leader may have been publishing it.
                Some(event) => self.commits.expect_late_files(table, event),
                None => {}
            }
        }
        if self.term.is_fenced() && !table.backlog.all().is_empty() {
            match self.commits.publish_backlog(table).await {
                Err(cause) if !is_full(&cause) => return Err(cause),
                _ => timeline = list_timeline(&*table.store).await?,
            }
        }
        table.backlog.add_to_listing(&mut timeline);
        Ok(timeline)
    }

    /// A leader that did not hand over has not said which of its puts failed, so any recent one may
    /// have. Nor is it known which of its reserved times it took.
    fn expect_earlier_puts(&self, table: &Table, state: &TableState) {
        let Some(since) = self.times.earlier_puts_since(table) else {
            return;
        };
        let is_recent = |it: &Instant| {
            let completed = it
                .completion()
                .filter(|at| Some(*at) > state.ledger.taken_over);
            completed.is_some_and(|at| at.unix_millis() > since)
        };
        let recent = state.active.values().map(|it| it.instant).find(is_recent);
        let from = (recent.map(|it| it.requested)).or(self.times.unsettled_reservation(table));
        (table.late_files.lock()).hold_archival(from, self.term.earlier_puts_until);
    }

    /// Takes in the compactions that are planned, and gives the writes that failed.
    async fn sort_pending(
        &self,
        table: &Table,
        pending: Vec<Instant>,
        state: &mut TableState,
    ) -> Result<Vec<Instant>> {
        let (latest, mut failed) = (state.ledger.latest, Vec::new());
        for instant in pending {
            if state.is_archived_leftover(&instant)
                && self.other_writers.is_own(table, instant).await?
            {
                table.delete_leftover(&instant).await?;
                continue;
            }
            state.note_time(instant.requested);
            state.pending.insert(instant.requested, instant);
            if instant.action == Action::Compaction
                && latest.is_none_or(|it| instant.requested <= it)
            {
                let requested = path_in(State::Requested, instant);
                let read = table.read_instant(&requested, CompactionPlan::from_avro);
                let (plan, is_ours) = read.await?;
                if !is_ours {
                    return Err(table.note_intrusion(requested));
                }
                state.compactions.insert(instant.requested, Arc::new(plan));
            } else if self.other_writers.is_own_failure(table, instant).await? {
                failed.push(instant);
            } else {
                return Err(table.note_intrusion(instant.path()));
            }
        }
        Ok(failed)
    }
}

/// A commit's completed file comes after all its others, so it shows that they are there too.
fn is_listed(event: &Event, timeline: &[Instant]) -> bool {
    let is_savepoint = |it: &Instant| it.action == Action::Savepoint;
    event.outcome().is_some_and(|outcome| {
        timeline.iter().any(|it| {
            it.requested == outcome.requested
                && is_savepoint(it) == is_savepoint(&outcome)
                && it.state >= outcome.state
        })
    })
}
