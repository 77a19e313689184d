//! A table at one moment, and its history up to then.

mod read;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use grebe_base::{Env, Error, Result};
use grebe_cluster::Membership;
use grebe_hudi::{FileSlice, FileView, InstantTime};
use grebe_worker::TableInfo;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::read::{QueryKind, TableRead};
use crate::table::{Commit, Past, Pin, Replay, Table};
use crate::term::Term;
use crate::transaction::Overlay;
use crate::{ChangeFeed, TableEntry, TimelineEntry};

/// Nothing tells of another writer's commits, so a watcher looks again after this long.
const FOLLOWING_PAUSE: Duration = Duration::from_millis(500);

/// Its files are not cleaned while it lives.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) table: Arc<Table>,
    pub(crate) view: FileView,
    entry: Arc<TableEntry>,
    pin: Arc<Pin>,
    moment: Moment,
    /// A transaction's own writes.
    overlay: Option<Arc<Overlay>>,
    membership: Arc<Membership>,
    env: Env,
    term_ending: CancellationToken,
}

/// Where a table's history stood.
#[derive(Clone, Copy)]
struct Moment {
    changes: u64,
    restores: u64,
    last_completion: Option<InstantTime>,
    rebucketed: Option<InstantTime>,
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.pin.fmt(f)
    }
}

impl Term {
    /// Of every table that Grebe writes, at one moment.
    pub(crate) fn snapshot_of_all(&self) -> BTreeMap<Uuid, Snapshot> {
        let mut tables: Vec<_> = self.directory.read().tables.values().cloned().collect();
        tables.retain(|table| table.is_loaded());
        let snapshots = self.snapshots_of(tables).into_iter();
        snapshots.map(|it| (it.table.id(), it)).collect()
    }

    pub(crate) fn snapshots_of(&self, tables: Vec<Arc<Table>>) -> Vec<Snapshot> {
        let _whole_decisions = self.showing.read();
        tables
            .into_iter()
            .map(|table| Snapshot::of(self, table))
            .collect()
    }
}

impl Snapshot {
    pub(crate) fn of(term: &Term, table: Arc<Table>) -> Self {
        let membership = term.membership();
        let mut state = table.state.lock();
        let (entry, latest) = (table.entry(), state.past.latest());
        Self {
            view: state.current.view.clone(),
            pin: Arc::new(table.pin(&mut state, latest)),
            moment: Moment {
                changes: *table.changes.borrow(),
                restores: state.restores,
                last_completion: state.past.last_completion(),
                rebucketed: entry.definition.rebucketed,
            },
            entry,
            overlay: None,
            membership,
            env: term.env.clone(),
            term_ending: term.ending.clone(),
            table: Arc::clone(&table),
        }
    }

    /// The table after its first commit, which is empty.
    pub(crate) fn at_creation(term: &Term, table: Arc<Table>) -> Result<Self> {
        let mut snapshot = Self::of(term, Arc::clone(&table));
        let pin = {
            let mut state = table.state.lock();
            (state.past.baseline.commits <= 1).then(|| table.pin(&mut state, 1))
        };
        snapshot.pin = Arc::new(pin.ok_or_else(|| {
            Error::aborted(format!(
                "table {} was created after the transaction's snapshot, and has been cleaned since",
                snapshot.entry.info.name
            ))
        })?);
        snapshot.view = FileView::default();
        Ok(snapshot)
    }

    /// The same rows, for a later statement of a transaction: with the columns that `table` has now.
    pub(crate) fn carried_over_to(&self, term: &Term, table: &Arc<Table>) -> Result<Self> {
        if self.table.state.lock().restores != self.moment.restores {
            return Err(Error::aborted(format!(
                "table {} was restored or replaced since the transaction's snapshot",
                self.entry.info.name
            )));
        }
        if !Arc::ptr_eq(&self.table, table) {
            let present = Self::of(term, Arc::clone(table));
            if present.view == self.view {
                return Ok(present);
            }
        }
        Ok(Self {
            entry: table.entry(),
            membership: term.membership(),
            ..self.clone()
        })
    }

    pub(crate) fn overlaid(self, overlay: Arc<Overlay>) -> Self {
        let overlay = Some(overlay);
        Self { overlay, ..self }
    }

    /// What workers need to scan it, with a transaction's own writes.
    pub(crate) fn files(&self) -> (&Arc<TableInfo>, &FileView) {
        match &self.overlay {
            Some(overlay) => (&overlay.table, &overlay.view),
            None => (&self.entry.info, &self.view),
        }
    }

    pub fn table(&self) -> &Arc<TableEntry> {
        &self.entry
    }

    /// The changes after this time are those that the snapshot lacks.
    pub fn last_completion(&self) -> Option<InstantTime> {
        self.moment.last_completion
    }

    /// Whether a commit of the table's readable history completed at just that time.
    pub fn has_completion(&self, time: InstantTime) -> bool {
        self.table.state.lock().past.has_completion(time)
    }

    /// Ends once a later snapshot may differ, or fail. It keeps no file from the cleaner.
    pub fn watch(&self) -> impl Future<Output = ()> + Send + use<> {
        let (mut changes, seen) = (self.table.changes.subscribe(), self.moment.changes);
        let (dropped, ending) = (self.table.dropped.clone(), self.term_ending.clone());
        let is_followed = self.table.following.is_some();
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
        let state = self.table.state.lock();
        let continues =
            Arc::ptr_eq(&self.table, &earlier.table) && state.restores == earlier.moment.restores;
        let count = self
            .pin
            .commit
            .checked_sub(earlier.pin.commit)
            .filter(|_| continues);
        let count = count.ok_or_else(|| {
            let name = &self.entry.info.name;
            Error::aborted(format!(
                "table {name} was restored, replaced or changed hands since the snapshot"
            ))
        })?;
        let commits = state.past.commits_after(earlier.pin.commit);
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
        let mut state = self.table.state.lock();
        let name = &self.table.info().name;
        check(&state.past).map_err(|error| error.context(format!("table {name}")))?;
        let oldest = state.past.last_in_a_row(early).min(self.pin.commit);
        let pin = self.table.pin(&mut state, oldest);
        Ok((state.past.replay_through(self.pin.commit), pin))
    }

    /// The active timeline as it is now, oldest first, with what is pending.
    pub fn timeline(&self) -> Vec<TimelineEntry> {
        self.table.state.lock().timeline()
    }

    /// The archived instants, then the active ones.
    pub async fn whole_timeline(&self) -> Result<Vec<TimelineEntry>> {
        let table = &self.table;
        let _files_stay = table.history_files.read().await;
        let (history, active) = {
            let state = table.state.lock();
            (state.ledger.history.clone(), state.timeline())
        };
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
        Ok(entries.into_values().chain(active).collect())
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
