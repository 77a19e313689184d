//! Putting a decision on a table's timeline. Doing so twice in a row does no harm.

use std::collections::BTreeSet;

use bytes::Bytes;
use grebe_base::Result;
use grebe_hudi::{
    CommitMetadata, DataFileName, Instant, InstantTime, PROPERTIES_PATH, Restore, Rollback, State,
    partition_metadata, replace_properties, split_path,
};
use grebe_storage::Upload;
use grebe_tasks::{InlineFile, TableInfo};

use super::Table;
use super::side_files::savepoint_path;
use crate::catalog::{Emptying, Event, savepoint_instant};
use crate::state::Saved;

pub(crate) fn path_in(state: State, instant: Instant) -> String {
    Instant { state, ..instant }.path()
}

/// The instant that wrote a base or log file, given its path from the table's root.
pub(crate) fn data_file_instant(path: &str) -> Option<InstantTime> {
    let name = DataFileName::parse(split_path(path).1)?;
    (!path.starts_with(".hoodie/")).then_some(name.instant)
}

impl Table {
    /// `info` is the table's as of the event. A commit's inline files are on storage already.
    pub(crate) async fn publish(
        &self,
        event: &Event,
        info: &TableInfo,
        draft: Option<Box<dyn Upload>>,
    ) -> Result<()> {
        let location = &info.location;
        let content = match event {
            Event::Commit {
                instant,
                metadata,
                properties,
                emptying,
                ..
            } => {
                if let Some(emptying) = emptying {
                    self.publish_emptying(emptying, metadata).await?;
                }
                for (path, text) in info.schema.history_files(&info.config, instant)? {
                    self.store.put(&path, text.into()).await?;
                }
                if let Some(text) = properties {
                    replace_properties(&*self.store, text).await?;
                }
                if let Some(draft) = draft {
                    return draft.finish().await.map(drop);
                }
                metadata.to_avro(instant.action.completes_as())?
            }
            Event::PlanCompaction { plan, .. } => plan.to_avro()?,
            Event::RollBack { rollback, .. } => {
                self.put_plan(event, rollback.plan_avro(location)?).await?;
                self.undo_write(rollback).await?;
                rollback.metadata_avro(location)?
            }
            // The files are deleted afterwards, so that no commit waits for that.
            Event::Clean { clean, .. } => {
                self.put_plan(event, clean.plan_avro(location)?).await?;
                clean.metadata_avro()?
            }
            Event::Restore { restore, .. } => {
                self.put_plan(event, restore.plan_avro()?).await?;
                self.undo_commits(restore).await?;
                restore.metadata_avro(location)?
            }
            Event::Savepoint { commit, completed } => {
                let saved: Saved = self.read_side_file(&savepoint_path(*commit)).await?;
                let inflight = path_in(State::Inflight, savepoint_instant(*commit, *completed));
                self.store.put(&inflight, Bytes::new()).await?;
                saved.savepoint.metadata_avro(&saved.contents.view)?
            }
            Event::DeleteSavepoint { commit, completed } => {
                let instant = savepoint_instant(*commit, *completed);
                let files = [
                    instant.path(),
                    path_in(State::Inflight, instant),
                    savepoint_path(*commit),
                ];
                return self.store.delete(&files).await;
            }
            Event::Archive { archival, .. } => return archival.publish(&*self.store).await,
        };
        match event.outcome() {
            Some(outcome) => self.store.put(&outcome.path(), content).await,
            None => Ok(()),
        }
    }

    pub async fn put_inline_files(&self, files: &[InlineFile]) -> Result<()> {
        let files = files.iter().map(|it| (it.path.clone(), it.content.clone()));
        self.store.put_unordered(files.collect()).await
    }

    /// Once no reader has a file to look for, the partitions become those of the `next` commit.
    async fn publish_emptying(&self, emptying: &Emptying, next: &CommitMetadata) -> Result<()> {
        let instant = emptying.instant;
        let content = emptying.metadata.to_avro(instant.action)?;
        self.store.put(&instant.path(), content).await?;
        self.store.delete(&emptying.old_markers).await?;
        let partitions: BTreeSet<_> = next.stats.iter().map(|it| &it.partition).collect();
        let markers = (partitions.iter()).map(|it| partition_metadata(it, instant.requested));
        self.store.put_unordered(markers.collect()).await
    }

    pub(crate) async fn publish_properties(&self, info: &TableInfo, owner: &str) -> Result<()> {
        let properties = info.config.to_properties(&info.schema, owner)?;
        self.store
            .put_if_absent(PROPERTIES_PATH, properties)
            .await?;
        Ok(())
    }

    async fn put_plan(&self, event: &Event, plan: Bytes) -> Result<()> {
        match event.outcome() {
            Some(instant) => self.begin(instant, plan).await,
            None => Ok(()),
        }
    }

    /// Writes the requested and inflight files of a table service.
    pub async fn begin(&self, instant: Instant, plan: Bytes) -> Result<()> {
        let requested = (path_in(State::Requested, instant), plan);
        let inflight = (path_in(State::Inflight, instant), Bytes::new());
        self.store.put_all(vec![requested, inflight]).await
    }

    pub async fn delete_leftover(&self, pending: &Instant) -> Result<()> {
        self.store.delete(&pending_paths(pending)).await
    }

    async fn undo_write(&self, rollback: &Rollback) -> Result<()> {
        // The files go first: without its instant, Hudi would one day take them as committed.
        self.store.delete(&rollback.files).await?;
        self.store.delete(&pending_paths(&rollback.target)).await
    }

    async fn undo_commits(&self, restore: &Restore) -> Result<()> {
        let completed = restore.undone.iter().filter(|it| it.completion().is_some());
        self.store
            .delete_in_order(&Vec::from_iter(completed.map(Instant::path)))
            .await?;
        self.store.delete(&restore.files).await?;
        let begun = restore.undone.iter().flat_map(pending_paths);
        self.store.delete(&Vec::from_iter(begun)).await
    }
}

fn pending_paths(instant: &Instant) -> Vec<String> {
    match instant.state {
        State::Completed(_) => instant.earlier_paths(),
        _ => [State::Inflight, State::Requested]
            .map(|state| path_in(state, *instant))
            .into(),
    }
}
