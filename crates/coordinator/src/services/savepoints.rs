//! Savepoints, and restoring a table to one.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_cluster::Share;
use grebe_hudi::{InstantTime, Restore, Savepoint};
use grebe_tasks::{KEY_FILE_FOLDER, SIDE_FOLDER};

use super::Services;
use super::compaction::Priority;
use crate::commits::{Proposal, TimelineChange};
use crate::locks::Locks;
use crate::state::{Baseline, Contents, Horizon, Saved, TableState};
use crate::table::{Table, checkpoint_path, data_file_instant, savepoint_path};

/// Each is kept in memory with all of its file names.
const MOST_SAVEPOINTS: usize = 100;

impl Services {
    /// Of the latest commit, unless another is named.
    pub async fn create_savepoint(
        self: Arc<Self>,
        table: Arc<Table>,
        commit: Option<InstantTime>,
        user: String,
        comments: String,
    ) -> Result<InstantTime> {
        let _services = self.stop(&table).await;
        let _open = table.keep_open().await?;
        // Nothing requested before the commit may complete after the savepoint.
        self.run_plans(&table, Priority::Foreground).await?;
        let no_writes = self.writes.turn_alone(&table).await?;
        let (commit, replay) = {
            let state = table.state.lock();
            let commit = savable_commit(&state, commit)
                .map_err(|it| it.context(format!("table {}", table.info().name)))?;
            (commit, state.past.replay_through(state.past.latest()))
        };
        drop(no_writes);

        let saved = Saved {
            contents: Arc::new(replay.contents_with(|it| it.requested <= commit)?),
            savepoint: Savepoint {
                commit,
                user,
                comments,
                at_unix_millis: self.term.env.unix_millis(),
            },
        };
        table.put_side_file(&savepoint_path(commit), &saved).await?;
        let change = TimelineChange::Savepoint(saved);
        self.commits.commit(Proposal::new(&table, change)).await?;
        Ok(commit)
    }

    pub async fn delete_savepoint(
        self: Arc<Self>,
        table: Arc<Table>,
        commit: Option<InstantTime>,
    ) -> Result<InstantTime> {
        let _turn = self.cleaning_turn(&table).await;
        let _open = table.keep_open().await?;
        let (commit, completed) = find_savepoint(&table, commit)?;
        let change = || TimelineChange::DeleteSavepoint { commit, completed };
        let delete = || self.commits.commit(Proposal::new(&table, change()));
        self.term.making_room(Share::Most, delete).await?;
        Ok(commit)
    }

    /// Undoes every commit after the savepoint. What came before it stays readable only through
    /// other savepoints.
    pub async fn restore(
        self: Arc<Self>,
        table: Arc<Table>,
        commit: Option<InstantTime>,
        _exclusive: Locks,
    ) -> Result<InstantTime> {
        let _services = self.stop(&table).await;
        let _open = table.keep_open().await?;
        let _no_writes = self.writes.turn_alone(&table).await?;
        self.commits.publish_backlog(&table).await?;
        let (savepoint, _) = find_savepoint(&table, commit)?;
        let saved = self.restorable(&table, savepoint)?;
        let requested = self.times.next_reserved(&table).await?;
        let (files, unused) = table.files_outside(&saved).await?;

        let (restore, baseline, superseded) = {
            let state = table.state.lock();
            let completed = state.active.values().map(|entry| entry.instant);
            let mut undone: Vec<_> = completed.chain(state.pending.values().copied()).collect();
            undone.retain(|it| it.is_commit() && it.requested > savepoint);
            undone.sort_by_key(|it| std::cmp::Reverse(it.requested));
            let restore = Restore {
                requested,
                savepoint,
                undone,
                files,
            };
            let baseline = Baseline {
                contents: Contents::clone(&saved.contents),
                commits: state.past.latest(),
                horizon: Some(Horizon {
                    requested,
                    completed: requested,
                }),
                unused,
                moved_through: state.past.baseline.moved_through,
                ..Baseline::default()
            };
            (
                restore,
                baseline,
                state.current.view.slices().cloned().collect(),
            )
        };
        table
            .put_side_file(&checkpoint_path(requested), &baseline)
            .await?;
        let columns_then = table.entry().as_of(savepoint);
        let deleted = restore.files.clone();
        let proposal = Proposal::new(&table, TimelineChange::Restore(restore, baseline));
        (self.commits.commit(proposal.redefining(columns_then))).await?;
        self.workers.forget_slices(table.id(), superseded);
        self.workers.forget(table.id(), Some(deleted));
        Ok(savepoint)
    }

    fn restorable(&self, table: &Table, savepoint: InstantTime) -> Result<Arc<Saved>> {
        let (state, name) = (table.state.lock(), &table.info().name);
        if table
            .late_files
            .lock()
            .repeatable(self.term.env.unix_millis())
            .is_some()
        {
            return Err(Error::unavailable(format!(
                "table {name}: a former leader or a failed request may still repeat a commit; try the restore again later"
            )));
        }
        if let Some(time) = table
            .entry()
            .definition
            .rebucketed
            .filter(|it| *it > savepoint)
        {
            return Err(Error::invalid(format!(
                "table {name} got other buckets at {time}, so it cannot be restored to before that; \
                 copy the savepoint's rows with INSERT OVERWRITE … TIMESTAMP AS OF '{savepoint}'"
            )));
        }
        match state.savepoints.last_key_value() {
            Some((latest, saved)) if *latest == savepoint => Ok(Arc::clone(saved)),
            latest => Err(Error::invalid(format!(
                "table {name} has the later savepoint {}, which the restore would undo: delete it first",
                latest.map_or(savepoint, |(latest, _)| *latest)
            ))),
        }
    }
}

fn savable_commit(state: &TableState, asked: Option<InstantTime>) -> Result<InstantTime> {
    let mut commits = state
        .active
        .values()
        .map(|it| it.instant)
        .filter(|it| it.is_commit());
    let found = commits.rfind(|commit| asked.is_none_or(|asked| commit.requested == asked));
    let Some(commit) = found.map(|commit| commit.requested) else {
        let asked = asked.map(|time| time.to_string()).unwrap_or_default();
        return Err(Error::not_found(format!(
            "the active timeline has no commit requested at {asked}"
        )));
    };
    if state.savepoints.contains_key(&commit) {
        return Err(Error::already_exists(format!(
            "commit {commit} has a savepoint already"
        )));
    }
    if state.savepoints.len() >= MOST_SAVEPOINTS {
        return Err(Error::exhausted(format!(
            "a table may have at most {MOST_SAVEPOINTS} savepoints"
        )));
    }
    // With no commit since a restore, the baseline is the table after its latest commit.
    let is_latest = !commits_after(state, commit);
    if !is_latest {
        state.past.check_as_of(commit)?;
    }
    if Some(commit) < state.past.baseline.moved_through {
        return Err(Error::invalid(format!(
            "commit {commit} is about to be archived, so it can get no savepoint"
        )));
    }
    Ok(commit)
}

fn commits_after(state: &TableState, time: InstantTime) -> bool {
    let mut later = state
        .active
        .values()
        .map(|it| it.instant)
        .filter(|it| it.requested > time);
    later.any(|instant| instant.is_commit())
}

/// The latest, unless another is named. Gives its commit and its completion time.
fn find_savepoint(table: &Table, asked: Option<InstantTime>) -> Result<(InstantTime, InstantTime)> {
    let state = table.state.lock();
    let mut savepoints = state.ledger.savepoints.iter();
    let found = savepoints.rfind(|(commit, _)| asked.is_none_or(|asked| **commit == asked));
    found
        .map(|(commit, completed)| (*commit, *completed))
        .ok_or_else(|| {
            let at = asked.map(|time| format!(" at {time}")).unwrap_or_default();
            Error::not_found(format!("table {} has no savepoint{at}", table.info().name))
        })
}

impl Table {
    /// The files that a savepoint lacks: the data files of later instants, and the rest.
    async fn files_outside(&self, saved: &Saved) -> Result<(Vec<String>, BTreeSet<String>)> {
        let kept: BTreeSet<_> = saved.contents.paths().collect();
        let savepoints = format!("{SIDE_FOLDER}/savepoints/");
        let (mut later, mut unused) = (Vec::new(), BTreeSet::new());
        for file in self.store.list("").await? {
            let is_side_file = file.path.starts_with(SIDE_FOLDER)
                && !file.path.starts_with(&savepoints)
                && !file.path.starts_with(KEY_FILE_FOLDER);
            match data_file_instant(&file.path) {
                _ if kept.contains(&file.path) => {}
                Some(time) if time > saved.savepoint.commit => later.push(file.path),
                time if time.is_some() || is_side_file => drop(unused.insert(file.path)),
                _ => {}
            }
        }
        Ok((later, unused))
    }
}
