//! Opening a table: publish what was decided, read the timeline, settle what is pending.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use grebe_hudi::{
    Action, CommitMetadata, CompactionPlan, Instant, InstantTime, State, TIMELINE_FOLDER,
    begin_files, is_written_by_grebe,
};
use grebe_worker::SIDE_FOLDER;

use super::publish::path_in;
use super::side_files::{checkpoint_path, inheritance_path, savepoint_path};
use super::{Inheritance, Table, TableState, TimelineEntry};
use crate::catalog::{Decision, Event};
use crate::partitions::may_nest;
use crate::term::Term;

const FILES_READ_AT_ONCE: usize = 16;

impl Term {
    /// Does nothing once it has succeeded.
    pub async fn load(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        if table.is_loaded() || table.following.is_some() {
            return Ok(());
        }
        // A caller that goes away must not stop a rollback halfway.
        let (term, table) = (Arc::clone(self), Arc::clone(table));
        let load = async move {
            let loaded = table.loaded.get_or_try_init(|| term.recover(&table)).await;
            // A deposed leader finds its successor's changes, which are no damage.
            if loaded.is_err() && !term.leads() {
                return Err(Self::ended());
            }
            let name = &table.info().name;
            loaded.map_err(|error| error.context(format!("table {name}")))?;
            term.resume_services(&table);
            Ok(())
        };
        self.run(load).await
    }

    async fn recover(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let _open = table.keep_open().await?;
        self.check_not_shared_with_copy(table).await?;
        table.store.sweep_scratch().await?;
        table.store.sync_folder(TIMELINE_FOLDER).await?;
        let mut state = TableState::default();
        let mut timeline = self.decided_timeline(table, &mut state).await?;
        if self.bar_writers_at_load(table, &mut state).await? {
            timeline = self.decided_timeline(table, &mut state).await?;
        }
        timeline.retain(|instant| instant.action != Action::Savepoint);
        state.ledger = table.inherited.lock().ledger.clone();
        let latest = state.ledger.latest;
        if let Some(later) = timeline
            .iter()
            .find(|it| latest.is_some() && it.completion() > latest)
        {
            return Err(table.note_intrusion(later.path()));
        }
        latest.into_iter().for_each(|time| state.note_time(time));
        let (completed, pending) = timeline
            .into_iter()
            .partition(|it| it.completion().is_some());
        table.read_side_files(&mut state).await?;
        self.read_commits(table, completed, &mut state).await?;
        table.find_stray_side_files(&mut state).await?;
        self.inherit_doubts(table, &mut state);

        let mut failed = Vec::new();
        for instant in pending {
            if state.is_echo(&instant) && self.is_own(table, instant).await? {
                table.delete_echo(&instant).await?;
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
            } else if self.is_own_failure(table, instant).await? {
                failed.push(instant);
            } else {
                return Err(table.note_intrusion(instant.path()));
            }
        }
        if may_nest(&table.info()) {
            state.folders = state.current.view.partitions().map(str::to_owned).collect();
        }
        *table.state.lock() = state;
        for target in failed {
            self.roll_back_eventually(table, target).await;
        }
        Ok(())
    }

    /// Former terms did not say which of their puts failed, so any recent one may have. Nor is it
    /// known which of their reserved times they took.
    fn inherit_doubts(&self, table: &Table, state: &mut TableState) {
        let (now, grace) = (self.env.unix_millis(), self.paused_node_grace);
        let settled = self.clock(table) - grace.as_millis() as i64;
        let is_recent = |it: &Instant| it.completion().is_some_and(|at| at.unix_millis() > settled);
        let recent = state.active.values().map(|it| it.instant).find(is_recent);
        let recent = recent.filter(|_| self.inherited_tables.contains(&table.id()));
        let reserved = self.reservations.inherited(table);
        let reserved = reserved.filter(|it| it.unix_millis() > settled);
        (state.doubts).hold_archival(recent.map(|it| it.requested).or(reserved), now, grace);
    }

    /// Says whether the timeline may have changed.
    pub(super) async fn publish_inherited(
        &self,
        table: &Table,
        timeline: &[Instant],
        state: &mut TableState,
    ) -> Result<bool> {
        let unpublished = table.inherited.lock().unpublished.clone();
        let decisions = || unpublished.iter().map(|decided| &*decided.change);
        if decisions().any(|it| matches!(it, Decision::CreateTable { .. })) {
            table.publish_properties(&self.owner_name(table)).await?;
        }
        let last = decisions().filter_map(Decision::event).next_back();
        let listed = |outcome: Instant| {
            let is_savepoint = |it: &Instant| it.action == Action::Savepoint;
            let same = |it: &&Instant| {
                it.requested == outcome.requested && is_savepoint(it) == is_savepoint(&outcome)
            };
            timeline.iter().find(same).map(|listed| listed.state)
        };
        let is_published = |it: Instant| listed(it).is_some_and(|state| state >= it.state);
        let missing = last.filter(|event| !event.outcome().is_some_and(is_published));
        if let Some(event) = missing {
            match (event, event.outcome()) {
                // A table's first commit is decided before it has any file.
                (
                    Event::Commit {
                        instant, metadata, ..
                    },
                    _,
                ) if timeline.iter().all(|it| it.completion().is_none()) => {
                    let (time, operation) = (instant.requested, &metadata.operation);
                    let files = begin_files(time, instant.action, operation, &self.mark())?;
                    table.store.put_all(files).await?;
                }
                _ => (state.doubts).add(event, self.env.unix_millis(), self.paused_node_grace),
            }
            if !self.leads() {
                return Err(Self::ended());
            }
            table.publish(event, &table.info(), None).await?;
        }
        unpublished.iter().for_each(|it| it.mark_published());
        table.inherited.lock().unpublished.clear();
        Ok(missing.is_some())
    }

    /// Takes in the commits since the checkpoint, whether they are archived or active.
    async fn read_commits(
        &self,
        table: &Table,
        active: Vec<Instant>,
        state: &mut TableState,
    ) -> Result<()> {
        let after = state.past.baseline.horizon.map(|horizon| horizon.completed);
        let after = after.max(state.ledger.claimed);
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
            .read(Arc::clone(&table.store), &self.env, after);
        while let Some((instant, content)) = archived.try_next().await? {
            if instant.is_commit() {
                keep(instant, table.decode_archived(&instant, &content)?);
            }
        }
        let claimed = state.ledger.claimed;
        let read = async |instant: Instant| {
            let mut commit = None;
            if instant.is_commit() {
                let path = instant.path();
                let (metadata, is_ours) =
                    table.read_instant(&path, CommitMetadata::from_avro).await?;
                // Counting the commits would miss one that is older than the checkpoint.
                if !is_ours && instant.completion() > claimed {
                    return Err(table.note_intrusion(path));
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

        table.check_commit_count(
            state.past.latest() + commits.len() as u64,
            state.ledger.commits,
        )?;
        for (instant, metadata) in commits.into_values() {
            let added = state.add_commit(&instant, &metadata);
            added.map_err(|cause| table.info().damaged(&instant.path(), cause))?;
        }
        Ok(())
    }
}

impl Table {
    /// The times of the claim, if there was one, and of the last decided event. The table need not
    /// be loaded.
    pub fn first_and_last_decision(&self) -> (Option<InstantTime>, Option<InstantTime>) {
        let latest = self.state.lock().ledger.latest;
        let inherited = &self.inherited.lock().ledger;
        (inherited.claimed, inherited.latest.max(latest))
    }

    async fn read_side_files(&self, state: &mut TableState) -> Result<()> {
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
    async fn find_stray_side_files(&self, state: &mut TableState) -> Result<()> {
        let listed = self.store.list(SIDE_FOLDER).await?.into_iter();
        let mut stray: BTreeSet<_> = listed.map(|file| file.path).collect();
        let times: Vec<InstantTime> = (stray.iter())
            .filter_map(|path| path.rsplit('/').next()?.split('_').next()?.parse().ok())
            .collect();
        // Their names must not be used again.
        times.into_iter().for_each(|time| state.note_time(time));

        let baseline = &state.past.baseline;
        let commits = state.past.commits.iter();
        let tombstones = commits.flat_map(|(commit, _)| commit.added_tombstones());
        let tombstones = tombstones.chain(baseline.contents.tombstones.values().flatten());
        let known = (tombstones.map(|file| file.path.clone()))
            .chain(baseline.doomed.iter().cloned())
            .chain(state.ledger.checkpoint.map(checkpoint_path))
            .chain(inheritance_in_use(state));
        for path in known {
            stray.remove(&path);
        }
        // A savepoint's file is named after its commit, and is written again if it is needed.
        stray.retain(|path| !path.contains("/savepoints/"));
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
    async fn read_instant<T>(
        &self,
        path: &str,
        decode: fn(&[u8]) -> Result<T>,
    ) -> Result<(T, bool)> {
        let content = self.timeline_file(path).await;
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

/// The file of a claimed table's earlier commits, until the checkpoint has passed the claim.
fn inheritance_in_use(state: &TableState) -> Option<String> {
    let folded_through = state.past.baseline.horizon.map(|it| it.completed);
    let claimed = state.ledger.claimed;
    claimed
        .filter(|_| folded_through < claimed)
        .map(inheritance_path)
}
