//! Cleaning: giving up old history, and deleting the files that only it needed.
//!
//! The baseline moves first, in memory, so that no new query asks for what is about to go. It is
//! then stored as a checkpoint that lists the files, the clean is decided, and only then are they
//! deleted. After a crash the list is deleted again.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use grebe_base::{Error, Result};
use grebe_cluster::Share;
use grebe_hudi::{Clean, InstantTime};
use grebe_tasks::{TombstoneFile, TombstoneMerge};

use super::Services;
use super::policy::tombstones_to_merge;
use super::replaced::{moved_path, replaced_group};
use super::restore_points::Stored;
use super::retention::History;
use crate::commits::{Proposal, TimelineChange};
use crate::definition::Retention;
use crate::state::{Baseline, TableState};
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
    pub(super) fn history<'a>(
        &self,
        table: &Table,
        state: &'a TableState,
        retention: Retention,
    ) -> History<'a> {
        History {
            past: &state.past,
            retention,
            live_bytes: state.live_bytes,
            now_millis: self.times.clock(table),
        }
    }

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
        let history = self.history(table, state, settings.retention);
        let (commits, bytes) = history.cleanable();
        if !however_little {
            return commits >= COMMITS_WORTH_A_CLEAN || bytes >= BYTES_WORTH_A_CLEAN;
        }
        let (baseline, expired_through) = (
            &state.past.baseline,
            self.times.tombstones_expired_through(table),
        );
        let mut tombstones = baseline.contents.tombstones.values().flatten();
        commits > 0
            || history.expired_points() > 0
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

    pub(super) fn check_may_clean(&self) -> Result<()> {
        match self.cleaning_hold() {
            Duration::ZERO => Ok(()),
            hold => Err(Error::unavailable(format!(
                "queries that began under the former leader may still be running, so nothing is cleaned for another {} s",
                hold.as_secs() + 1
            ))),
        }
    }

    pub async fn clean_now(
        self: Arc<Self>,
        table: Arc<Table>,
        retention: Retention,
    ) -> Result<CleanOutcome> {
        self.check_may_clean()?;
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
        let newest_point = self.fold_and_thin(table, retention, requested).await?;
        self.thin_tombstones(table, requested, newest_point.as_ref(), false)
            .await?;
        let expired = self
            .history(table, &table.state.lock(), retention)
            .expired_points();
        self.expire_points(table, expired).await?;
        self.delete_unused(table, requested).await
    }

    /// For a table that is to be handed back. Another writer would not know of these files, and might
    /// archive the commit that replaced them. The caller has the cleaning turn.
    pub async fn give_up_restore_points(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let count = table.state.lock().past.baseline.restore_points.len();
        if count > 0 {
            let requested = self.times.next_reserved(table).await?;
            self.expire_points(table, count).await?;
            self.delete_unused(table, requested).await?;
        }
        Ok(())
    }

    pub(super) async fn delete_unused(
        self: &Arc<Self>,
        table: &Arc<Table>,
        requested: InstantTime,
    ) -> Result<CleanOutcome> {
        let due = {
            let state = &mut *table.state.lock();
            state.may_have_garbage = true;
            let garbage = unspared(state);
            (state.checkpoint_is_stale || !garbage.is_empty())
                .then(|| (state.past.baseline.clone(), garbage))
        };
        let mut outcome = CleanOutcome::default();
        if let Some((mut baseline, garbage)) = due {
            let view = table.view();
            // A move that failed half-way has left copies too.
            let may_have_moved = |path: &&String| replaced_group(path, &view).is_some();
            let moved = Vec::from_iter(
                garbage
                    .iter()
                    .filter(may_have_moved)
                    .map(|path| moved_path(path)),
            );
            drop(view);
            let data_files = garbage
                .iter()
                .filter(|it| data_file_instant(it).is_some())
                .cloned()
                .collect();
            baseline.unused.retain(|path| !garbage.contains(path));
            baseline.doomed.extend(garbage.into_iter().chain(moved));
            outcome = self
                .commit_clean(table, requested, baseline, data_files)
                .await?;
        }
        table.state.lock().may_have_garbage = false;
        self.delete_doomed(table).await.map(|()| outcome)
    }

    /// Stores `baseline` as the checkpoint, and tells other engines that `files` are about to go.
    pub(super) async fn commit_clean(
        self: &Arc<Self>,
        table: &Arc<Table>,
        requested: InstantTime,
        mut baseline: Baseline,
        files: Vec<String>,
    ) -> Result<CleanOutcome> {
        let Some(clean) = describe(&table.state.lock(), &baseline, requested, files) else {
            return Ok(CleanOutcome::default());
        };
        let outcome = CleanOutcome {
            requested: Some(requested),
            files_deleted: clean.files.len(),
            earliest_retained: Some(clean.earliest_retained),
        };
        baseline
            .doomed
            .extend(table.state.lock().ledger.checkpoint.map(checkpoint_path));
        let path = checkpoint_path(requested);
        // If the clean is not decided, the next one deletes this.
        table.state.lock().past.baseline.unused.insert(path.clone());
        table.put_side_file(&path, &baseline).await?;
        let change = TimelineChange::Clean(clean, baseline);
        self.commits.commit(Proposal::new(table, change)).await?;
        Ok(outcome)
    }

    pub(super) async fn delete_doomed(&self, table: &Table) -> Result<()> {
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
        Ok(())
    }

    /// Drops the baseline's expired tombstone files, and merges its small ones. With `hashes_keys`, it
    /// leaves none that has the keys themselves.
    pub(super) async fn thin_tombstones(
        self: &Arc<Self>,
        table: &Arc<Table>,
        instant: InstantTime,
        newest_point: Option<&Stored>,
        hashes_keys: bool,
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
            let files = match hashes_keys {
                true => live.into_iter().filter(|it| !it.is_hashed).collect(),
                false => tombstones_to_merge(&live).to_vec(),
            };
            if files.is_empty() {
                continue;
            }
            let task = TombstoneMerge {
                table: table.info(),
                instant,
                number,
                files: files.clone(),
                expired_through,
                hashes_keys,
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
        if let Some((path, contents)) = newest_point {
            state.past.baseline.leave_to_point(path, contents);
        }
        (state.checkpoint_is_stale, state.may_have_garbage) = (true, true);
        Ok(())
    }
}

/// The unused files that no savepoint or running statement needs.
fn unspared(state: &mut TableState) -> BTreeSet<String> {
    let mut garbage = state.past.baseline.unused.clone();
    state.lingering.retain(|saved| saved.strong_count() > 0);
    if !garbage.is_empty() {
        let lingering = state.lingering.iter().filter_map(Weak::upgrade);
        for contents in state
            .savepoints
            .values()
            .map(|it| Arc::clone(&it.contents))
            .chain(lingering)
        {
            contents.spare_in(&mut garbage);
        }
    }
    garbage
}

fn describe(
    state: &TableState,
    baseline: &Baseline,
    requested: InstantTime,
    files: Vec<String>,
) -> Option<Clean> {
    let horizon = baseline.horizon.map(|horizon| horizon.requested);
    let times = state
        .past
        .commits
        .iter()
        .map(|(commit, _)| commit.requested);
    let earliest_retained = times
        .clone()
        .next()
        .max(horizon)
        .max(baseline.moved_through)?;
    Some(Clean {
        requested,
        earliest_retained,
        last_commit: times.max().unwrap_or(earliest_retained),
        files,
    })
}
