//! A table at one moment, and its history up to then.

mod change_feed;
mod earlier;
mod overlay;
mod read;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use grebe_base::{Env, Error, Result};
use grebe_cluster::Membership;
use grebe_hudi::{FileSlice, FileView, InstantTime};
use grebe_tasks::TableInfo;
use tokio_util::sync::CancellationToken;

pub use self::change_feed::{ChangeFeed, CommitChanges};
pub use self::earlier::WayBack;
pub(crate) use self::overlay::Overlay;
pub use self::read::{QueryKind, TableRead};
use crate::state::{Commit, Contents, Past, Replay, TimelineEntry};
use crate::table::{Pin, TableEntry, Version};
use crate::workers::Workers;

/// Nothing tells of another writer's commits, so a watcher looks again after this long.
const FOLLOWING_PAUSE: Duration = Duration::from_millis(500);

/// Its files are not cleaned while it lives.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) version: Version,
    /// The version's, or in a transaction the one that the table has now.
    entry: Arc<TableEntry>,
    /// A transaction's own writes.
    overlay: Option<Arc<Overlay>>,
    /// What [`Self::recall`] has fetched or pinned.
    recalled: BTreeMap<InstantTime, Arc<Contents>>,
    recall_pins: Vec<Arc<Pin>>,
    membership: Arc<Membership>,
    env: Env,
    term_ending: CancellationToken,
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.version.pin.fmt(f)
    }
}

impl Snapshot {
    pub(crate) fn new(workers: &Workers, version: Version) -> Self {
        Self {
            entry: Arc::clone(&version.entry),
            version,
            overlay: None,
            recalled: BTreeMap::new(),
            recall_pins: Vec::new(),
            membership: workers.membership(),
            env: workers.term.env.clone(),
            term_ending: workers.term.ending.clone(),
        }
    }

    /// The same rows, with these columns.
    pub(crate) fn defined_by(self, entry: Arc<TableEntry>) -> Self {
        Self { entry, ..self }
    }

    pub(crate) fn overlaid(self, overlay: Arc<Overlay>) -> Self {
        let overlay = Some(overlay);
        Self { overlay, ..self }
    }

    /// What workers need to scan it, with a transaction's own writes.
    pub(crate) fn files(&self) -> (&Arc<TableInfo>, &FileView) {
        match &self.overlay {
            Some(overlay) => (&overlay.table, &overlay.view),
            None => (&self.entry.info, &self.version.view),
        }
    }

    pub fn table(&self) -> &Arc<TableEntry> {
        &self.entry
    }

    /// The changes after this time are those that the snapshot lacks.
    pub fn last_completion(&self) -> Option<InstantTime> {
        self.version.last_completion
    }

    /// Whether a commit of the table's readable history completed at just that time.
    pub fn has_completion(&self, time: InstantTime) -> bool {
        self.version.table.state.lock().past.has_completion(time)
    }

    /// Ends once a later snapshot may differ, or fail. It keeps no file from the cleaner.
    pub fn watch(&self) -> impl Future<Output = ()> + Send + use<> {
        let (mut changes, seen) = (self.version.table.changes.subscribe(), self.version.changes);
        let (dropped, ending) = (self.version.table.dropped.clone(), self.term_ending.clone());
        let is_followed = self.version.table.following.is_some();
        async move {
            if is_followed {
                return tokio::time::sleep(FOLLOWING_PAUSE).await;
            }
            tokio::select! {
                biased;
                _ = changes.wait_for(|count| *count != seen) => {}
                () = dropped.cancelled() => {}
                () = ending.cancelled() => {}
            }
        }
    }

    pub fn owner(&self, slice: &FileSlice) -> String {
        let owner = self.membership.owner(&slice.file_id);
        owner.map(|owner| owner.to_string()).unwrap_or_default()
    }

    /// Fails if this snapshot does not simply continue the other.
    pub(crate) fn commits_since(&self, earlier: &Self) -> Result<Vec<Arc<Commit>>> {
        let state = self.version.table.state.lock();
        let continues = Arc::ptr_eq(&self.version.table, &earlier.version.table)
            && state.restores == earlier.version.restores;
        let count = self
            .version
            .pin
            .commit
            .checked_sub(earlier.version.pin.commit)
            .filter(|_| continues);
        let count = count.ok_or_else(|| {
            let name = &self.entry.info.name;
            Error::aborted(format!(
                "table {name} was restored, replaced or changed hands since the snapshot"
            ))
        })?;
        let commits = state.past.commits_after(earlier.version.pin.commit);
        Ok(commits.take(count as usize).cloned().collect())
    }

    /// The changes of the commits completed after `after`, up to and including `until`.
    pub fn changes(
        &self,
        after: Option<InstantTime>,
        until: Option<InstantTime>,
    ) -> Result<ChangeFeed> {
        check_order(after, until)?;
        let before_the_start = |commit: &Commit| Some(commit.completed) <= after;
        let (mut replay, pin) = self.look_back(|past| past.check_range(after), before_the_start)?;
        replay
            .commits
            .retain(|commit| until.is_none_or(|until| commit.completed <= until));
        let is_whole = until.is_none_or(|until| Some(until) >= self.last_completion());
        Ok(ChangeFeed::new(self, is_whole, replay, after, pin))
    }

    /// The past up to this snapshot, pinned from just before the first commit that is not `early`.
    fn look_back(
        &self,
        check: impl FnOnce(&Past) -> Result<()>,
        early: impl Fn(&Commit) -> bool,
    ) -> Result<(Replay, Pin)> {
        let mut state = self.version.table.state.lock();
        let name = &self.version.table.info().name;
        check(&state.past).map_err(|error| error.context(format!("table {name}")))?;
        let oldest = state.past.last_in_a_row(early).min(self.version.pin.commit);
        let pin = self.version.table.pin(&mut state, oldest);
        Ok((state.past.replay_through(self.version.pin.commit), pin))
    }

    /// The active timeline as it is now, oldest first, with what is pending.
    pub fn timeline(&self) -> Vec<TimelineEntry> {
        self.version.table.timeline()
    }

    /// The archived instants and the active ones, oldest first.
    pub async fn whole_timeline(&self) -> Result<Vec<TimelineEntry>> {
        let table = &self.version.table;
        let _files_stay = table.history_files.read().await;
        let history = table.state.lock().ledger.history.clone();
        let active = table.timeline();
        let mut entries = BTreeMap::new();
        let mut archived = history.read(Arc::clone(&table.store), &self.env, None);
        while let Some((instant, content)) = archived.try_next().await? {
            let commit = instant
                .is_commit()
                .then(|| table.decode_archived(&instant, &content));
            let entry = TimelineEntry::new(instant, commit.transpose()?.as_ref());
            entries.insert(instant.requested, entry);
        }
        active
            .iter()
            .for_each(|entry| drop(entries.remove(&entry.instant.requested)));
        let mut whole = Vec::from_iter(entries.into_values().chain(active));
        whole.sort_by_key(|entry| entry.instant.requested);
        Ok(whole)
    }
}

fn check_order(after: Option<InstantTime>, until: Option<InstantTime>) -> Result<()> {
    match after.zip(until) {
        Some((after, until)) if until < after => Err(Error::invalid(format!(
            "the range ends at {until}, before its start {after}"
        ))),
        _ => Ok(()),
    }
}
