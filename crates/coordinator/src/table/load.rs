//! Opening a table: publish what was decided, read the timeline, settle what is pending.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{
    Action, CommitMetadata, CompactionPlan, Instant, InstantTime, State, TIMELINE_FOLDER,
    begin_files, list_timeline, read_mark,
};

use super::{Table, TableState};
use crate::catalog::{Decision, Event};
use crate::partitions::may_nest;
use crate::term::Term;

const FILES_READ_AT_ONCE: usize = 16;

type Timeline = BTreeMap<InstantTime, Instant>;

impl Term {
    /// Does nothing once it has succeeded.
    pub async fn load(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        if table.loaded.initialized() {
            return Ok(());
        }
        // A caller that goes away must not stop a rollback halfway.
        let (term, table) = (Arc::clone(self), Arc::clone(table));
        let load = async move {
            let loaded = table.loaded.get_or_try_init(|| term.recover(&table)).await;
            let name = &table.info().name;
            loaded
                .copied()
                .map_err(|error| error.context(format!("table {name}")))
        };
        self.run(load).await
    }

    async fn recover(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let _open = table.keep_open().await?;
        table.store.sweep_scratch().await?;
        table.store.sync_folder(TIMELINE_FOLDER).await?;
        let timeline = self.publish_inherited(table).await?;
        let mut state = table.read_history(&timeline).await?;

        let mut failed_writes = Vec::new();
        for instant in timeline.values().filter(|it| completion(it).is_none()) {
            state.note_time(instant.requested);
            state.pending.insert(instant.requested, *instant);
            if instant.action == Action::Compaction {
                let plan = table.read_instant(requested(instant), CompactionPlan::from_avro);
                (state.compactions).insert(instant.requested, Arc::new(plan.await?));
            } else if self.is_own_write(table, instant).await? {
                failed_writes.push(*instant);
            } else {
                return Err(foreign_writer(&instant.path()));
            }
        }
        let resumes_compaction = !state.compactions.is_empty();
        *table.state.lock() = state;
        for target in failed_writes {
            self.roll_back_eventually(table, target).await;
        }
        if resumes_compaction {
            self.compact_in_background(table);
        }
        Ok(())
    }

    /// Gives the timeline that results.
    async fn publish_inherited(&self, table: &Table) -> Result<Timeline> {
        let listed = list_timeline(&*table.store).await?.into_iter();
        let mut timeline: Timeline = listed.map(|it| (it.requested, it)).collect();
        let unpublished = table.inherited.lock().unpublished.clone();
        for decided in &unpublished {
            let decision = &*decided.change;
            let outcome = decision.outcome();
            let listed = outcome.and_then(|outcome| timeline.get(&outcome.requested));
            let is_published = |listed: &Instant| {
                completion(listed).is_some() || outcome.is_some_and(|it| completion(&it).is_none())
            };
            if listed.is_some_and(is_published) {
                continue;
            }
            match decision {
                // A table's first commit is decided before it has any file.
                Decision::Timeline {
                    event: Event::Commit { instant, metadata },
                    ..
                } if listed.is_none() => {
                    let (time, operation) = (instant.requested, &metadata.operation);
                    let files = begin_files(time, instant.action, operation, &self.mark())?;
                    table.store.put_all(files).await?;
                }
                Decision::Timeline {
                    event: Event::RollBack { rollback, .. },
                    ..
                } => {
                    timeline.remove(&rollback.target.requested);
                }
                _ => {}
            }
            table.publish(decision).await?;
            timeline.extend(outcome.map(|outcome| (outcome.requested, outcome)));
        }
        unpublished.iter().for_each(|it| it.mark_published());
        table.inherited.lock().unpublished.clear();
        Ok(timeline)
    }

    async fn is_own_write(&self, table: &Table, instant: &Instant) -> Result<bool> {
        if !has_commit_metadata(instant) {
            return Ok(false);
        }
        match table.store.get(&requested(instant).path()).await {
            Ok(content) => Ok(read_mark(instant.action, &content)
                .is_some_and(|mark| mark.starts_with(&self.mark_prefix()))),
            // Only Grebe makes both files durable at once, so that a crash can keep either.
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(true),
            Err(cause) => Err(cause),
        }
    }
}

impl Table {
    async fn read_history(&self, timeline: &Timeline) -> Result<TableState> {
        let completed = timeline.values().filter(|it| completion(it).is_some());
        let mut completed: Vec<Instant> = completed.copied().collect();
        completed.sort_by_key(completion);
        self.check_commit_count(&completed)?;

        let read = async |instant: Instant| {
            let mut commit = None;
            if has_commit_metadata(&instant) {
                commit = Some(
                    self.read_instant(instant, CommitMetadata::from_avro)
                        .await?,
                );
            }
            Result::<_>::Ok((instant, commit))
        };
        let mut commits = stream::iter(completed)
            .map(read)
            .buffered(FILES_READ_AT_ONCE)
            .boxed();
        let mut state = TableState::default();
        while let Some((instant, commit)) = commits.try_next().await? {
            let applied = state.complete(instant, commit.as_ref());
            applied.map_err(|cause| self.damaged(&instant, &cause))?;
        }
        if may_nest(self.info()) {
            state.folders = state.view.partitions().map(str::to_owned).collect();
        }
        Ok(state)
    }

    /// A commit whose completed file is lost looks unfinished, and a rollback would delete it.
    fn check_commit_count(&self, completed: &[Instant]) -> Result<()> {
        let found = completed
            .iter()
            .filter(|it| has_commit_metadata(it))
            .count() as u64;
        let decided = self.inherited.lock().commits;
        let folder = format!("{}/{TIMELINE_FOLDER}", self.info().location);
        let counts = format!("{folder} has {found} completed commits, but Grebe made {decided}");
        match found.cmp(&decided) {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Less => Err(Error::data_loss(counts)),
            std::cmp::Ordering::Greater => Err(foreign_writer(&counts)),
        }
    }

    async fn read_instant<T>(&self, instant: Instant, decode: fn(&[u8]) -> Result<T>) -> Result<T> {
        let content = self.store.get(&instant.path()).await;
        let content = content.map_err(Error::missing_is_data_loss)?;
        decode(&content).map_err(|cause| self.damaged(&instant, &cause))
    }

    fn damaged(&self, instant: &Instant, cause: &Error) -> Error {
        self.info().damaged(&instant.path(), cause)
    }
}

fn completion(instant: &Instant) -> Option<InstantTime> {
    match instant.state {
        State::Completed(time) => Some(time),
        _ => None,
    }
}

fn requested(instant: &Instant) -> Instant {
    let state = State::Requested;
    Instant { state, ..*instant }
}

fn has_commit_metadata(instant: &Instant) -> bool {
    use Action::*;
    matches!(
        instant.action,
        Commit | DeltaCommit | ReplaceCommit | Compaction
    )
}

fn foreign_writer(evidence: &str) -> Error {
    Error::invalid(format!(
        "another program has written to it, which is not supported yet: {evidence}"
    ))
}
