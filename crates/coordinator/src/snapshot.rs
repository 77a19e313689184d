//! A table at one moment, and the slices that each kind of query reads from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use grebe_base::{Env, Error, Result};
use grebe_cluster::Membership;
use grebe_hudi::{FileSlice, FileView, InstantTime};
use grebe_worker::TableInfo;

use crate::table::{Commit, Past, Pin, Replay, Saved, Table, is_commit};
use crate::{ChangeFeed, TableEntry, TimelineEntry};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum QueryKind {
    Snapshot,
    /// Base files only.
    ReadOptimized,
    /// The completed commits that were requested up to this time.
    AsOf(InstantTime),
    /// The rows written by commits completed in this range, as they stood at its end.
    Incremental {
        after: Option<InstantTime>,
        until: Option<InstantTime>,
    },
}

/// Its files are not cleaned while it lives.
#[derive(Clone)]
pub struct Snapshot {
    table: Arc<Table>,
    view: FileView,
    pin: Arc<Pin>,
    membership: Arc<Membership>,
    env: Env,
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.pin.fmt(f)
    }
}

/// The files of one query on one table. Keep it until the query ends: only then are they cleaned.
#[derive(Clone)]
pub struct TableRead {
    pub table: Arc<TableInfo>,
    /// If set, only the rows that these commits wrote.
    pub commit_times: Option<Arc<BTreeSet<InstantTime>>>,
    view: FileView,
    /// If set, only these file groups, by partition and id.
    groups: Option<BTreeSet<(String, String)>>,
    base_files_only: bool,
    pin: Arc<Pin>,
    savepoint: Option<Arc<Saved>>,
}

impl std::fmt::Debug for TableRead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.pin.fmt(f)
    }
}

impl Snapshot {
    pub(crate) fn of(table: Arc<Table>, membership: Arc<Membership>, env: Env) -> Self {
        let (view, pin) = table.pinned_view();
        Self {
            table,
            view,
            pin: Arc::new(pin),
            membership,
            env,
        }
    }

    pub fn table(&self) -> &Arc<TableEntry> {
        &self.table.entry
    }

    pub fn owner(&self, slice: &FileSlice) -> String {
        let owner = self.membership.owner(&slice.file_id);
        owner.map(|owner| owner.to_string()).unwrap_or_default()
    }

    pub fn read(&self, kind: &QueryKind) -> Result<TableRead> {
        let mut read = TableRead {
            table: Arc::clone(self.table.info()),
            commit_times: None,
            view: self.view.clone(),
            groups: None,
            base_files_only: *kind == QueryKind::ReadOptimized,
            pin: Arc::clone(&self.pin),
            savepoint: None,
        };
        match *kind {
            QueryKind::Snapshot | QueryKind::ReadOptimized => {}
            QueryKind::AsOf(time) => {
                read.savepoint = self.table.state.lock().savepoints.get(&time).cloned();
                if let Some(saved) = &read.savepoint {
                    read.view = saved.contents.view.clone();
                    return Ok(read);
                }
                let counts = |commit: &Commit| commit.requested <= time;
                let (replay, pin) = self.look_back(|past| past.check_as_of(time), counts)?;
                read.travel(replay, pin, counts)?;
            }
            QueryKind::Incremental { after, until } => {
                check_order(after, until)?;
                let by_the_end =
                    |commit: &Commit| until.is_none_or(|until| commit.completed <= until);
                // From the very beginning it is all the rows, for which no older file is needed.
                let check = |past: &Past| {
                    after
                        .or(until)
                        .map_or(Ok(()), |it| past.check_range(Some(it)))
                };
                let (replay, pin) = self.look_back(check, by_the_end)?;
                if after.is_some() {
                    let commits = replay.commits.iter().map(|commit| &**commit);
                    read.restrict(
                        commits.filter(|it| Some(it.completed) > after && by_the_end(it)),
                    );
                }
                read.travel(replay, pin, by_the_end)?;
            }
        }
        Ok(read)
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
        Ok(ChangeFeed::new(
            Arc::clone(self.table.info()),
            replay,
            after,
            pin,
        ))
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
            let commit = is_commit(&instant).then(|| table.decode_archived(&instant, &content));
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

impl TableRead {
    fn travel(&mut self, replay: Replay, pin: Pin, counts: impl Fn(&Commit) -> bool) -> Result<()> {
        if !replay.commits.iter().all(|commit| counts(commit)) {
            self.view = replay.contents_with(counts)?.view;
            self.pin = Arc::new(pin);
        }
        Ok(())
    }

    fn restrict<'a>(&mut self, in_range: impl Iterator<Item = &'a Commit>) {
        let (mut times, mut groups) = (BTreeSet::new(), BTreeSet::new());
        for commit in in_range.filter(|commit| !commit.is_compaction()) {
            if !commit.is_service() {
                times.insert(commit.requested);
            }
            // Clustering writes no row of its own, but takes earlier ones to new groups.
            for stat in commit.metadata.stats.iter().filter(|_| !times.is_empty()) {
                groups.insert((stat.partition.clone(), stat.file_id.clone()));
            }
        }
        (self.commit_times, self.groups) = (Some(Arc::new(times)), Some(groups));
    }

    /// Those with a slice to read, sorted.
    pub fn partitions(&self) -> Vec<&str> {
        let has_slices = |partition: &&str| self.chosen_in(partition).next().is_some();
        self.view.partitions().filter(has_slices).collect()
    }

    pub fn slices_in(&self, partition: &str) -> Vec<Arc<FileSlice>> {
        let to_read = |slice: &Arc<FileSlice>| match self.base_files_only {
            true => Arc::new(slice.without_logs()),
            false => Arc::clone(slice),
        };
        self.chosen_in(partition).map(to_read).collect()
    }

    fn chosen_in<'a>(&'a self, partition: &'a str) -> impl Iterator<Item = &'a Arc<FileSlice>> {
        self.view.slices_in(partition).filter(|slice| {
            let group = || (slice.partition.clone(), slice.file_id.clone());
            (self.groups.as_ref()).is_none_or(|groups| groups.contains(&group()))
        })
    }
}
