//! A table's decisions that are not yet on its timeline.
//!
//! They are final, so the table's state has them, queries see them, and the next write builds on
//! them. Each is here for a round trip, or for as long as storage refuses it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use grebe_base::Result;
use grebe_cluster::Unpublished;
use grebe_hudi::{Action, Instant};
use grebe_storage::Upload;
use grebe_tasks::{InlineFile, TableInfo};
use parking_lot::Mutex;

use crate::catalog::{Decision, Event, Succession};

/// In the order decided.
#[derive(Default)]
pub(crate) struct Backlog(Mutex<Vec<Arc<Decided>>>);

pub(crate) struct Decided {
    decision: Unpublished<Decision>,
    /// The table's, as of the decision.
    pub info: Arc<TableInfo>,
    /// Locked by whoever is publishing it.
    pub progress: tokio::sync::Mutex<Progress>,
    pub inline_files_are_stored: AtomicBool,
    pub has_failed: AtomicBool,
}

pub(crate) enum Progress {
    /// Perhaps with a draft of its completed file.
    Waiting(Option<Box<dyn Upload>>),
    Published,
    /// Its table was closed first.
    Abandoned,
}

impl Decided {
    pub fn new(
        decision: Unpublished<Decision>,
        info: Arc<TableInfo>,
        inline_files_are_stored: bool,
        draft: Option<Box<dyn Upload>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            decision,
            info,
            progress: Progress::Waiting(draft).into(),
            inline_files_are_stored: inline_files_are_stored.into(),
            has_failed: (!inline_files_are_stored).into(),
        })
    }

    /// `None` for the table's creation.
    pub fn event(&self) -> Option<&Event> {
        self.decision.change.event()
    }

    pub fn succession(&self) -> Option<Succession> {
        self.decision.change.succession()
    }

    /// Whether later commits must wait for it. They pass the table services' events, whose I/O can
    /// take seconds.
    pub fn precedes_commits(&self) -> bool {
        self.event().is_none_or(Event::changes_files)
    }

    fn unstored_files(&self) -> &[InlineFile] {
        let event = self
            .event()
            .filter(|_| !self.inline_files_are_stored.load(Relaxed));
        event.map_or(&[], Event::inline_files)
    }
}

impl Backlog {
    pub fn push(&self, decided: Arc<Decided>) {
        self.0.lock().push(decided);
    }

    pub fn all(&self) -> Vec<Arc<Decided>> {
        self.0.lock().clone()
    }

    /// Those that the next commit must follow.
    pub fn commits(&self) -> Vec<Arc<Decided>> {
        let mut all = self.all();
        all.retain(|it| it.precedes_commits());
        all
    }

    pub fn has_failure(&self) -> bool {
        self.0.lock().iter().any(|it| it.has_failed.load(Relaxed))
    }

    /// No later leader is given it.
    pub fn remove(&self, decided: &Arc<Decided>) {
        decided.decision.mark_published();
        self.0.lock().retain(|it| !Arc::ptr_eq(it, decided));
    }

    /// Returns once none is being published.
    pub(super) async fn abandon(&self) {
        for decided in self.all() {
            let mut progress = decided.progress.lock().await;
            if let Progress::Waiting(_) = *progress {
                *progress = Progress::Abandoned;
                self.remove(&decided);
            }
        }
    }

    pub(super) fn unstored_files(&self) -> Vec<InlineFile> {
        let all = self.0.lock();
        all.iter()
            .flat_map(|it| it.unstored_files())
            .cloned()
            .collect()
    }

    /// The content of a commit or a compaction's plan, if it is here.
    pub fn timeline_file(&self, path: &str) -> Option<Result<Bytes>> {
        let is_at = |instant: &Instant| instant.path() == path;
        self.all().iter().find_map(|it| match it.event()? {
            Event::Commit {
                instant, metadata, ..
            } if is_at(instant) => Some(metadata.to_avro(instant.action.completes_as())),
            Event::Commit {
                emptying: Some(first),
                ..
            } if is_at(&first.instant) => Some(first.metadata.to_avro(first.instant.action)),
            event @ Event::PlanCompaction { plan, .. } if is_at(&event.outcome()?) => {
                Some(plan.to_avro())
            }
            _ => None,
        })
    }

    /// Makes a listing what it will be once all are published. Savepoints are not read from it.
    pub fn add_to_listing(&self, timeline: &mut Vec<Instant>) {
        let since = self
            .all()
            .iter()
            .find_map(|it| Some(it.succession()?.since));
        timeline.retain(|it| Some(it.requested) >= since);
        for event in self.all().iter().filter_map(|it| it.event()) {
            let mut added =
                Vec::from_iter(event.outcome().filter(|it| it.action != Action::Savepoint));
            let mut removed = Vec::new();
            match event {
                Event::Commit { emptying, .. } => {
                    added.extend(emptying.as_ref().map(|it| it.instant))
                }
                Event::RollBack { rollback, .. } => removed.push(rollback.target),
                Event::Restore { restore, .. } => removed.extend(&restore.undone),
                Event::Archive { archival, .. } => removed.extend(&archival.instants),
                _ => {}
            }
            removed.extend(&added);
            timeline.retain(|listed| removed.iter().all(|it| it.requested != listed.requested));
            timeline.append(&mut added);
        }
        timeline.sort_by_key(|it| it.requested);
    }
}
