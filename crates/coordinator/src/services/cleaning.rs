//! Cleaning: giving up old history, and deleting the files that only it needed.
//!
//! The baseline moves first, in memory, so that no new query asks for what is about to go. It is
//! then stored as a checkpoint that lists the files, the clean is decided, and only then are they
//! deleted. After a crash the list is deleted again.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use grebe_base::{Error, Result};
use grebe_cluster::Share;
use grebe_hudi::{Clean, InstantTime};
use grebe_tasks::{TombstoneFile, TombstoneMerge};

use super::Services;
use super::policy::{cleanable, tombstones_to_merge};
use crate::commits::{Proposal, TimelineChange};
use crate::definition::Retention;
use crate::state::TableState;
use crate::table::{Table, checkpoint_path, data_file_instant};
use crate::term::is_full;

/// A clean costs a checkpoint, so under load it waits for this many commits or bytes.
const COMMITS_WORTH_A_CLEAN: usize = 10;
const BYTES_WORTH_A_CLEAN: u64 = 64 << 20;

#[derive(Clone, Debug, Default)]
pub struct CleanOutcome {
    /// `None` if there was nothing to clean.
    pub requested: Option<InstantTime>,
    pub files_deleted: usize,
    /// The requested time of the oldest commit that was kept.
    pub earliest_retained: Option<InstantTime>,
}

impl Services {
    /// With `however_little`, any work at all counts.
    pub(super) fn cleaning_is_due(
        &self,
        table: &Table,
        state: &TableState,
        however_little: bool,
    ) -> bool {
        let settings = &table.settings();
        if !settings.auto_clean || !self.cleaning_hold().is_zero() {
            return false;
        }
        let (commits, bytes) = cleanable(
            &state.past,
            settings.retention,
            state.live_bytes,
            self.times.clock(table),
        );
        if !however_little {
            return commits >= COMMITS_WORTH_A_CLEAN || bytes >= BYTES_WORTH_A_CLEAN;
        }
        let (baseline, expired_through) = (
            &state.past.baseline,
            self.times.tombstones_expired_through(table),
        );
        let mut tombstones = baseline.contents.tombstones.values().flatten();
        commits > 0
            || (state.may_have_garbage && !baseline.unused.is_empty())
            || !state.lingering.is_empty()
            || !baseline.doomed.is_empty()
            || tombstones.any(|file| file.newest <= expired_through)
    }

    /// One round of the background loop.
    pub(super) async fn clean_and_archive(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let _turn = self.cleaning_turn(table).await;
        let _open = table.keep_open().await?;
        if self.cleaning_is_due(table, &table.state.lock(), true) {
            self.clean(table, table.settings().retention).await?;
        }
        self.archive_if_room(table).await
    }

    /// Archival writes before it deletes, and frees little.
    async fn archive_if_room(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let archive = async {
            self.term.check_room().await?;
            self.archive(table).await
        };
        match archive.await {
            Err(cause) if is_full(&cause) => Ok(()),
            outcome => outcome,
        }
    }

    pub async fn clean_now(
        self: Arc<Self>,
        table: Arc<Table>,
        retention: Retention,
    ) -> Result<CleanOutcome> {
        let hold = self.cleaning_hold();
        if !hold.is_zero() {
            return Err(Error::unavailable(format!(
                "queries that began under the former leader may still be running, so nothing is cleaned for another {} s",
                hold.as_secs() + 1
            )));
        }
        let _turn = self.cleaning_turn(&table).await;
        let _open = table.keep_open().await?;
        let mut outcome = self.clean(&table, retention).await?;
        let rolled_back = Vec::from_iter(table.state.lock().ledger.rolled_back.keys().copied());
        outcome.files_deleted += table.sweep(&rolled_back, None).await?;
        self.archive_if_room(&table).await?;
        Ok(outcome)
    }

    async fn clean(
        self: &Arc<Self>,
        table: &Arc<Table>,
        retention: Retention,
    ) -> Result<CleanOutcome> {
        (self
            .term
            .making_room(Share::Most, || self.clean_once(table, retention)))
        .await
    }

    async fn clean_once(
        self: &Arc<Self>,
        table: &Arc<Table>,
        retention: Retention,
    ) -> Result<CleanOutcome> {
        let requested = self.times.next_reserved(table).await?;
        {
            let state = &mut *table.state.lock();
            let (count, _) = cleanable(
                &state.past,
                retention,
                state.live_bytes,
                self.times.clock(table),
            );
            state.past.fold(count)?;
            state.checkpoint_is_stale |= count > 0;
            state.may_have_garbage = true;
        }
        self.thin_tombstones(table, requested).await?;

        let (mut baseline, garbage, clean) = {
            let state = &mut *table.state.lock();
            let garbage = unspared(state);
            let is_due = state.checkpoint_is_stale || !garbage.is_empty();
            let clean = is_due
                .then(|| describe(state, requested, &garbage))
                .flatten();
            (state.past.baseline.clone(), garbage, clean)
        };
        let mut outcome = CleanOutcome::default();
        if let Some(clean) = clean {
            outcome = CleanOutcome {
                requested: Some(requested),
                files_deleted: clean.files.len(),
                earliest_retained: Some(clean.earliest_retained),
            };
            baseline.unused.retain(|path| !garbage.contains(path));
            baseline.doomed.extend(garbage);
            baseline
                .doomed
                .extend(table.state.lock().ledger.checkpoint.map(checkpoint_path));
            let path = checkpoint_path(requested);
            // If the clean is not decided, the next one deletes this.
            table.state.lock().past.baseline.unused.insert(path.clone());
            table.put_side_file(&path, &baseline).await?;
            let change = TimelineChange::Clean(clean, baseline);
            self.commits.commit(Proposal::new(table, change)).await?;
        }
        table.state.lock().may_have_garbage = false;
        // Other engines must hear of an earlier clean before its files go.
        if table.backlog.has_failure() {
            self.commits.publish_backlog(table).await?;
        }
        let doomed = table.state.lock().past.baseline.doomed.clone();
        if !doomed.is_empty() {
            table.store.delete(&doomed).await?;
            table.state.lock().past.baseline.doomed.clear();
            self.workers.forget(table.id(), Some(doomed));
        }
        Ok(outcome)
    }

    /// Drops the baseline's expired tombstone files, and merges its small ones.
    async fn thin_tombstones(
        self: &Arc<Self>,
        table: &Arc<Table>,
        instant: InstantTime,
    ) -> Result<()> {
        let expired_through = self.times.tombstones_expired_through(table);
        let lanes = table.state.lock().past.baseline.contents.tombstones.clone();
        let mut replacements = Vec::<(Vec<TombstoneFile>, Option<TombstoneFile>)>::new();
        for (number, (lane, files)) in (0..).zip(lanes) {
            let (expired, live): (Vec<_>, Vec<_>) = files
                .into_iter()
                .partition(|it| it.newest <= expired_through);
            if !expired.is_empty() {
                replacements.push((expired, None));
            }
            let files = tombstones_to_merge(&live).to_vec();
            if files.is_empty() {
                continue;
            }
            let task = TombstoneMerge {
                table: table.info(),
                instant,
                number,
                files: files.clone(),
                expired_through,
            };
            let merged = self.workers.run_at_owner(lane, task).await?;
            replacements.push((files, merged));
        }
        if replacements.is_empty() {
            return Ok(());
        }
        // A write under way may still read the old files.
        let _no_writes = self.writes.turn_alone(table).await?;
        let _no_previews = table.tombstone_files.write().await;
        let state = &mut *table.state.lock();
        for (files, merged) in replacements {
            state.current.replace_tombstones(&files, merged.as_ref());
            state
                .past
                .baseline
                .contents
                .replace_tombstones(&files, merged.as_ref());
            state
                .past
                .baseline
                .unused
                .extend(files.into_iter().map(|file| file.path));
        }
        state.checkpoint_is_stale = true;
        Ok(())
    }
}

/// The unused files that no savepoint needs.
fn unspared(state: &mut TableState) -> BTreeSet<String> {
    let mut garbage = state.past.baseline.unused.clone();
    state.lingering.retain(|saved| saved.strong_count() > 0);
    if !garbage.is_empty() {
        let lingering = state.lingering.iter().filter_map(Weak::upgrade);
        for saved in state.savepoints.values().cloned().chain(lingering) {
            for path in saved.contents.paths() {
                garbage.remove(&path);
            }
        }
    }
    garbage
}

fn describe(
    state: &TableState,
    requested: InstantTime,
    garbage: &BTreeSet<String>,
) -> Option<Clean> {
    let horizon = state.past.baseline.horizon.map(|horizon| horizon.requested);
    let times = state
        .past
        .commits
        .iter()
        .map(|(commit, _)| commit.requested);
    let earliest_retained = times.clone().next().max(horizon)?;
    Some(Clean {
        requested,
        earliest_retained,
        last_commit: times.max().unwrap_or(earliest_retained),
        files: (garbage
            .iter()
            .filter(|it| data_file_instant(it).is_some())
            .cloned())
        .collect(),
    })
}
