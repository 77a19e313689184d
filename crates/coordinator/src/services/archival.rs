//! Archival: moving old instants from the active timeline to Hudi's history files.
//!
//! Hudi's readers take every file older than the active timeline as committed, and learn of
//! replaced file groups from the active timeline alone. Both limit how far archival may go.

use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::{Action, Instant, InstantTime, TableType};

use super::Services;
use crate::commits::{Proposal, TimelineChange};
use crate::definition::Retention;
use crate::state::TableState;
use crate::table::Table;

/// Bounds the memory of one step.
const MOST_INSTANTS: usize = 100;

impl Services {
    /// The instants to archive now, if there are enough.
    pub(super) fn archivable(&self, table: &Table, state: &TableState) -> Option<Vec<Instant>> {
        let settings = &table.settings();
        let (fewest, most) = (
            settings.fewest_active_commits as usize,
            settings.most_active_commits as usize,
        );
        if !settings.auto_archive || state.active.len() <= most {
            return None;
        }
        let active = || state.active.values().map(|entry| entry.instant);
        let commits: Vec<_> = active()
            .filter(Instant::is_commit)
            .map(|it| it.requested)
            .collect();
        if commits.len() <= most {
            return None;
        }

        // One commit must stay before an instant whose files may lie about uncommitted.
        let unsettled = self
            .unsettled(table, state)
            .chain(
                table
                    .late_files
                    .lock()
                    .unarchivable(self.term.env.unix_millis()),
            )
            .chain(state.pending.keys().copied())
            .min();
        let last_before = |time| {
            commits
                .partition_point(|commit| *commit < time)
                .saturating_sub(1)
        };
        let savepoint = state.savepoints.keys().next();
        // The files of replaced groups are moved away first, unless a retention is set for them.
        let moves_files = settings.auto_clean && settings.retention == Retention::default();
        let uncleaned = active().find(|it| !moves_files && hides_files(state, it));
        let count = (commits.len() - fewest)
            .min(unsettled.map_or(usize::MAX, last_before))
            .min(savepoint.map_or(usize::MAX, |time| commits.partition_point(|it| it < time)))
            .min(uncleaned.map_or(usize::MAX, |time| {
                commits.partition_point(|it| *it < time.requested)
            }));
        if count < (most - fewest).clamp(1, MOST_INSTANTS) {
            return None;
        }
        let archived = active().take_while(|instant| instant.requested < commits[count]);
        // Without it, Spark would travel to cleaned times, and miss rows there.
        let last_clean = active().rfind(|it| it.action == Action::Clean);
        Some(
            archived
                .filter(|it| Some(*it) != last_clean)
                .take(MOST_INSTANTS)
                .collect(),
        )
    }

    /// Instants under which a paused node may still write a file.
    pub fn unsettled(
        &self,
        table: &Table,
        state: &TableState,
    ) -> impl Iterator<Item = InstantTime> {
        let now = self.term.env.unix_millis();
        let (zone, grace) = (table.clock(now) - now, self.term.grace.as_millis() as i64);
        let rolled_back = state.ledger.rolled_back.iter();
        let rolled_back = rolled_back.map(move |(instant, at)| (*instant, at.unix_millis() - zone));
        let recent = rolled_back.filter(move |(_, at)| (now - at).max(0) < grace);
        (recent.map(|(instant, _)| instant)).chain(table.late_files.lock().repeatable(now))
    }

    /// Whether archiving these may uncover a file that no rollback knew of: one under a time of a
    /// former leader or from before an UNDROP, or a compaction's in a group that was replaced.
    fn may_pass_strays(&self, table: &Table, instants: &[Instant]) -> bool {
        let inherited = self
            .times
            .inherited(table)
            .max(table.late_files.lock().strays_through);
        let compacts = table.info().config.table_type == TableType::MergeOnRead;
        let hides_groups = |it: &Instant| compacts && it.action == Action::ReplaceCommit;
        instants.iter().any(|it| Some(it.requested) <= inherited)
            || (self.times.are_reserved() && instants.iter().any(hides_groups))
    }

    pub(super) async fn archive(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        loop {
            let (history, instants, swept, first_staying) = {
                let state = table.state.lock();
                let Some(instants) = self.archivable(table, &state).filter(|_| self.term.leads())
                else {
                    return Ok(());
                };
                let mut staying = state
                    .active
                    .values()
                    .map(|it| it.instant)
                    .filter(|it| !instants.contains(it));
                let first_staying = staying.find(Instant::is_commit).map(|it| it.requested);
                let rolled_back = state.ledger.rolled_back.keys().copied();
                let passed: Vec<_> = rolled_back
                    .filter(|time| Some(*time) < first_staying)
                    .collect();
                (
                    state.ledger.history.clone(),
                    instants,
                    passed,
                    first_staying,
                )
            };
            self.other_writers.check_none(table).await?;
            let may_have_strays = !swept.is_empty() || self.may_pass_strays(table, &instants);
            let strays_before = first_staying.filter(|_| may_have_strays);
            table.sweep(&swept, strays_before).await?;
            let uncleaned = instants
                .iter()
                .rfind(|it| hides_files(&table.state.lock(), it));
            if let Some(replace) = uncleaned {
                self.move_replaced(table, replace.requested).await?;
                continue;
            }

            let archival = history
                .prepare(&*table.store, &self.term.env, instants)
                .await?;
            let _no_readers = table.history_files.write().await;
            let change = TimelineChange::Archive { archival, swept };
            self.commits.commit(Proposal::new(table, change)).await?;
        }
    }
}

/// Whether it is a replace commit, and files of the groups that it hid may lie in their partitions.
fn hides_files(state: &TableState, instant: &Instant) -> bool {
    let baseline = &state.past.baseline;
    // An earlier compaction that completed later has a file in such a group too.
    let is_cleaned = || {
        baseline.unused.is_empty()
            && state
                .past
                .commits
                .iter()
                .all(|(commit, _)| commit.requested > instant.requested)
            && baseline
                .restore_points
                .iter()
                .all(|it| Some(it.since) > instant.completion())
    };
    instant.action == Action::ReplaceCommit
        && !(baseline.doomed.is_empty()
            && (Some(instant.requested) <= baseline.moved_through || is_cleaned()))
}
