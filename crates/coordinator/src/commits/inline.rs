//! Storing the files that a commit's record holds, while that record is on its way.

use std::sync::Arc;

use futures::future::{OptionFuture, join};
use grebe_base::Result;
use grebe_hudi::{CommitMetadata, Instant};
use grebe_storage::{Upload, watch_puts};
use grebe_tasks::InlineFile;
use tokio::sync::OwnedSemaphorePermit;

use super::Commits;
use crate::catalog::Event;
use crate::table::Table;
use crate::workers::{SMALL_TASKS_AT_ONCE, all};

/// Of all commits that are being decided. This also bounds a record.
pub(super) const MOST_BYTES: usize = 16 << 20;

type Draft = Option<Box<dyn Upload>>;

/// What an event has to write.
#[derive(Default)]
pub(super) struct CommitFiles {
    inline: Vec<InlineFile>,
    completed: Option<(Instant, Arc<CommitMetadata>)>,
    /// For each inline file.
    drafts: Vec<Draft>,
    pub completed_draft: Draft,
    pub are_stored: bool,
    /// A put failed or was repeated, and so may land again.
    pub may_land_late: bool,
}

impl Commits {
    /// `None` if too many files are inline already.
    pub fn room_for_inline_files(&self, bytes: u64) -> Option<OwnedSemaphorePermit> {
        let room = Arc::clone(&self.inline_bytes);
        room.try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }
}

impl CommitFiles {
    pub fn of(event: &Event) -> Self {
        let completed = match event {
            Event::Commit {
                instant, metadata, ..
            } => Some((*instant, Arc::clone(metadata))),
            _ => None,
        };
        Self {
            inline: event.inline_files().to_vec(),
            completed,
            ..Self::default()
        }
    }

    /// Runs beside the decision. A file may appear before its record only if its time is reserved,
    /// for only then does a successor know to look for it. On a disk the others get their drafts.
    pub async fn begin(&mut self, table: &Table, is_time_reserved: bool) {
        let (store, completed) = (&table.store, self.completed.take());
        let is_local = store.location().is_local();
        let completed = completed
            .filter(|_| is_local)
            .map(async |(instant, metadata)| {
                let content = metadata.to_avro(instant.action.completes_as()).ok()?;
                store.prepare_put(&instant.path(), content).await
            });
        let inline = async {
            if is_time_reserved {
                return self.store(table).await;
            }
            let draft = |file: &InlineFile| {
                let InlineFile { path, content } = file.clone();
                async move { Ok(store.prepare_put(&path, content).await) }
            };
            let drafts = self.inline.iter().map(draft).collect();
            self.drafts = all(drafts, SMALL_TASKS_AT_ONCE).await.unwrap_or_default();
        };
        let ((), completed) = join(inline, OptionFuture::from(completed)).await;
        self.completed_draft = completed.flatten();
    }

    /// Runs after the decision. What fails here is tried again when the commit is published.
    pub async fn finish(&mut self, table: &Table) {
        if !self.are_stored && !self.may_land_late {
            self.store(table).await;
        }
    }

    async fn store(&mut self, table: &Table) {
        let mut drafts = std::mem::take(&mut self.drafts).into_iter();
        let put = |file: &InlineFile| put(table, file.clone(), drafts.next().flatten());
        let puts = self.inline.iter().map(put).collect();
        let (outcome, was_repeated) = watch_puts(all(puts, SMALL_TASKS_AT_ONCE)).await;
        self.are_stored = outcome.is_ok();
        self.may_land_late = was_repeated || outcome.is_err();
    }
}

async fn put(table: &Table, file: InlineFile, draft: Draft) -> Result<()> {
    match draft {
        Some(draft) => draft.finish().await.map(drop),
        None => table.store.put(&file.path, file.content).await,
    }
}
