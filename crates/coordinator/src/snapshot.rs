//! A table at one moment, and the slices that each kind of query reads from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_cluster::Membership;
use grebe_hudi::{FileSlice, FileView, Instant, InstantTime, Operation, WriteStat};
use grebe_worker::TableInfo;

use crate::TableEntry;
use crate::table::{Completed, Table, apply_commit};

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

#[derive(Clone)]
pub struct Snapshot {
    table: Arc<Table>,
    view: FileView,
    /// How much of the table's history it covers.
    completed: usize,
    membership: Arc<Membership>,
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} after {} instants",
            self.table.info().name,
            self.completed
        )
    }
}

/// The files of one query on one table.
#[derive(Clone, Debug)]
pub struct TableRead {
    pub table: Arc<TableInfo>,
    /// If set, only the rows that these commits wrote.
    pub commit_times: Option<Arc<BTreeSet<InstantTime>>>,
    view: FileView,
    /// If set, only these file groups, by partition and id.
    groups: Option<BTreeSet<(String, String)>>,
    base_files_only: bool,
}

#[derive(Clone, Debug)]
pub struct TimelineEntry {
    pub instant: Instant,
    pub operation: Option<Operation>,
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
    pub files: u64,
    pub bytes: u64,
}

impl Snapshot {
    pub(crate) fn of(table: Arc<Table>, membership: Arc<Membership>) -> Self {
        let state = table.state.lock();
        let (view, completed) = (state.view.clone(), state.history.len());
        drop(state);
        Self {
            table,
            view,
            completed,
            membership,
        }
    }

    pub fn table(&self) -> &Arc<TableEntry> {
        &self.table.entry
    }

    pub fn owner(&self, slice: &FileSlice) -> String {
        let owner = self.membership.owner(&slice.file_id);
        owner.map(|owner| owner.to_string()).unwrap_or_default()
    }

    fn history(&self) -> Vec<Arc<Completed>> {
        self.table.state.lock().history[..self.completed].to_vec()
    }

    pub fn read(&self, kind: &QueryKind) -> Result<TableRead> {
        let mut read = TableRead {
            table: Arc::clone(self.table.info()),
            commit_times: None,
            view: self.view.clone(),
            groups: None,
            base_files_only: *kind == QueryKind::ReadOptimized,
        };
        match *kind {
            QueryKind::Snapshot | QueryKind::ReadOptimized => {}
            QueryKind::AsOf(time) => read.view = self.view_of(|it| it.instant.requested <= time)?,
            QueryKind::Incremental { after, until } => {
                if let (Some(after), Some(until)) = (after, until)
                    && until < after
                {
                    let message = format!("the range ends at {until}, before its start {after}");
                    return Err(Error::invalid(message));
                }
                let by_the_end = |it: &Completed| until.is_none_or(|until| it.completed <= until);
                read.view = self.view_of(by_the_end)?;
                if after.is_some() {
                    self.restrict(&mut read, |it| Some(it.completed) > after && by_the_end(it));
                }
            }
        }
        Ok(read)
    }

    fn view_of(&self, counts: impl Fn(&Completed) -> bool) -> Result<FileView> {
        let history = self.history();
        if history.iter().all(|it| counts(it)) {
            return Ok(self.view.clone());
        }
        let mut view = FileView::default();
        for commit in history
            .iter()
            .filter(|it| counts(it))
            .flat_map(|it| &it.commit)
        {
            apply_commit(&mut view, commit)?;
        }
        Ok(view)
    }

    fn restrict(&self, read: &mut TableRead, in_range: impl Fn(&Completed) -> bool) {
        let (mut times, mut groups) = (BTreeSet::new(), BTreeSet::new());
        for completed in self.history().iter().filter(|it| in_range(it)) {
            // A compaction writes no row of its own.
            let writes = completed
                .commit
                .iter()
                .filter(|it| it.operation != Operation::Compact);
            for stat in writes.flat_map(|commit| &commit.stats) {
                times.insert(completed.instant.requested);
                groups.insert((stat.partition.clone(), stat.file_id.clone()));
            }
        }
        (read.commit_times, read.groups) = (Some(Arc::new(times)), Some(groups));
    }

    /// As it is now, oldest first, with what is pending.
    pub fn timeline(&self) -> Vec<TimelineEntry> {
        let state = self.table.state.lock();
        let (history, pending) = (state.history.clone(), state.pending.clone());
        drop(state);
        let completed = history.iter().map(|it| (it.instant, it.commit.as_ref()));
        let instants = completed.chain(pending.into_values().map(|instant| (instant, None)));
        let entry = |(instant, commit): (_, Option<&grebe_hudi::CommitMetadata>)| {
            let stats = commit.map_or(&[][..], |commit| &commit.stats);
            let sum = |count: fn(&WriteStat) -> u64| stats.iter().map(count).sum();
            TimelineEntry {
                instant,
                operation: commit.map(|commit| commit.operation.clone()),
                inserts: sum(|stat| stat.inserts),
                updates: sum(|stat| stat.updates),
                deletes: sum(|stat| stat.deletes),
                files: stats.len() as u64,
                bytes: sum(|stat| stat.size),
            }
        };
        let mut entries: Vec<_> = instants.map(entry).collect();
        entries.sort_by_key(|entry| entry.instant.requested);
        entries
    }
}

impl TableRead {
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
