//! Reading a table's state from its checkpoint and its timeline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Env, Error, Result};
use grebe_hudi::{CommitMetadata, Instant, InstantTime, TIMELINE_FOLDER, is_written_by_grebe};
use grebe_tasks::{KEY_FILE_FOLDER, REPLACED_FOLDER, SIDE_FOLDER, tombstone_instant};

use super::{Table, checkpoint_path, inheritance_path, savepoint_path};
use crate::state::{Inheritance, TableState, TimelineEntry};

const FILES_READ_AT_ONCE: usize = 32;

impl Table {
    /// Takes in the commits since the checkpoint, whether they are archived or active.
    pub async fn read_commits(
        &self,
        env: &Env,
        active: Vec<Instant>,
        state: &mut TableState,
    ) -> Result<()> {
        let after = state.past.baseline.horizon.map(|horizon| horizon.completed);
        let after = after.max(state.ledger.taken_over);
        let mut commits = BTreeMap::new();
        let mut keep = |instant: Instant, mut metadata: CommitMetadata| {
            metadata.extra.remove("schema");
            if instant.completion() > after {
                commits.insert(instant.completion(), (instant, metadata));
            }
        };
        let mut archived = state
            .ledger
            .history
            .read(Arc::clone(&self.store), env, after);
        while let Some((instant, content)) = archived.try_next().await? {
            if instant.is_commit() {
                keep(instant, self.decode_archived(&instant, &content)?);
            }
        }
        let taken_over = state.ledger.taken_over;
        let read = async |instant: Instant| {
            let mut commit = None;
            if instant.is_commit() {
                let path = instant.path();
                let (metadata, is_ours) =
                    self.read_instant(&path, CommitMetadata::from_avro).await?;
                // Counting the commits would miss one that is older than the checkpoint.
                if !is_ours && instant.completion() > taken_over {
                    return Err(self.note_intrusion(path));
                }
                commit = Some(metadata);
            }
            Result::<_>::Ok((instant, commit))
        };
        let mut active = stream::iter(active)
            .map(read)
            .buffered(FILES_READ_AT_ONCE)
            .boxed();
        while let Some((instant, commit)) = active.try_next().await? {
            state.note_time(instant.completion().unwrap_or(instant.requested));
            state.active.insert(
                instant.requested,
                TimelineEntry::new(instant, commit.as_ref()),
            );
            commit.into_iter().for_each(|commit| keep(instant, commit));
        }

        self.check_commit_count(
            state.past.latest() + commits.len() as u64,
            state.ledger.commits,
        )?;
        for (instant, metadata) in commits.into_values() {
            let added = state.add_commit(&instant, &metadata);
            added.map_err(|cause| self.info().damaged(&instant.path(), cause))?;
        }
        Ok(())
    }

    pub async fn read_side_files(&self, state: &mut TableState) -> Result<()> {
        if let Some(time) = state.ledger.checkpoint {
            state
                .past
                .restart_from(self.read_side_file(&checkpoint_path(time)).await?);
            state.set_current(state.past.baseline.contents.clone());
        }
        if let Some(path) = inheritance_in_use(state) {
            let inheritance: Inheritance = self.read_side_file(&path).await?;
            let folded = state.past.latest().saturating_sub(inheritance.after);
            for (instant, metadata) in inheritance.commits.iter().skip(folded as usize) {
                state.add_commit(instant, metadata)?;
            }
        }
        for (commit, completed) in state.ledger.savepoints.clone() {
            let saved = self.read_side_file(&savepoint_path(commit)).await?;
            state.savepoints.insert(commit, Arc::new(saved));
            state.note_time(completed);
        }
        Ok(())
    }

    /// A clean that was never decided may have left a checkpoint and merged tombstones.
    pub async fn find_stray_side_files(&self, state: &mut TableState) -> Result<()> {
        let listed = Vec::from_iter(
            self.store
                .list(SIDE_FOLDER)
                .await?
                .into_iter()
                .map(|it| it.path),
        );
        let is_key_file = |path: &&String| path.starts_with(KEY_FILE_FOLDER);
        state.key_files = listed.iter().find(is_key_file).map(|_| 0);
        // Their names must not be used again.
        let times = listed
            .iter()
            .filter(|it| !is_key_file(it))
            .filter_map(|path| time_in_name(path));
        times.for_each(|time| state.note_time(time));
        let mut stray = unknown_side_files(state, listed);
        state.past.baseline.unused.append(&mut stray);
        state.may_have_garbage = true;
        Ok(())
    }

    /// A commit whose completed file is lost looks unfinished, and a rollback would delete it.
    fn check_commit_count(&self, found: u64, decided: u64) -> Result<()> {
        let folder = format!("{}/{TIMELINE_FOLDER}", self.info().location);
        let counts = format!("{folder} has {found} completed commits, but Grebe made {decided}");
        match found.cmp(&decided) {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Less => Err(Error::data_loss(counts)),
            std::cmp::Ordering::Greater => Err(self.note_intrusion(counts)),
        }
    }

    /// Also says whether Grebe wrote the file.
    pub async fn read_instant<T>(
        &self,
        path: &str,
        decode: fn(&[u8]) -> Result<T>,
    ) -> Result<(T, bool)> {
        let content = match self.backlog.timeline_file(path) {
            Some(content) => content,
            None => self.store.get(path).await,
        };
        let content = content.map_err(Error::missing_is_data_loss)?;
        let decoded = decode(&content).map_err(|cause| self.info().damaged(path, cause))?;
        Ok((decoded, is_written_by_grebe(&content)))
    }

    pub fn decode_archived(&self, instant: &Instant, content: &[u8]) -> Result<CommitMetadata> {
        let damaged = |cause: Error| {
            let folder = format!("{TIMELINE_FOLDER}/history");
            self.info()
                .damaged(&folder, cause.context(instant.requested))
        };
        CommitMetadata::from_avro(content).map_err(damaged)
    }
}

/// Those of the `listed` side files that nothing in `state` accounts for.
pub(crate) fn unknown_side_files(state: &TableState, listed: Vec<String>) -> BTreeSet<String> {
    let (baseline, mut unknown) = (&state.past.baseline, BTreeSet::from_iter(listed));
    let commits = state.past.commits.iter();
    let tombstones = commits.flat_map(|(commit, _)| commit.added_tombstones());
    let tombstones = tombstones.chain(baseline.contents.tombstones.values().flatten());
    let known = (tombstones.map(|file| file.path.clone()))
        .chain(baseline.doomed.iter().cloned())
        .chain(baseline.restore_points.iter().map(|it| it.path.clone()))
        .chain(state.ledger.checkpoint.map(checkpoint_path))
        .chain(inheritance_in_use(state));
    for path in known {
        unknown.remove(&path);
    }
    // Restore points are not read for this, and may have any earlier tombstone file.
    let last_point = baseline
        .restore_points
        .last()
        .and_then(|it| time_in_name(&it.path));
    let may_count = |time| Some(time) <= last_point || state.pending.contains_key(&time);
    // A savepoint's file is named after its commit, and is written again if it is needed.
    unknown.retain(|path| {
        !(path.starts_with(KEY_FILE_FOLDER)
            || path.starts_with(REPLACED_FOLDER)
            || path.contains("/savepoints/")
            || tombstone_instant(path).is_some_and(may_count))
    });
    unknown
}

fn time_in_name(side_file: &str) -> Option<InstantTime> {
    side_file
        .rsplit('/')
        .next()?
        .split('_')
        .next()?
        .parse()
        .ok()
}

/// The file of the commits from before Grebe took a table over, until the checkpoint has passed them.
fn inheritance_in_use(state: &TableState) -> Option<String> {
    let folded_through = state.past.baseline.horizon.map(|it| it.completed);
    let taken_over = state.ledger.taken_over;
    taken_over
        .filter(|_| folded_through < taken_over)
        .map(inheritance_path)
}
