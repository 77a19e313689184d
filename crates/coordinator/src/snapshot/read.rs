//! The slices that each kind of query reads from a snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::{FileSlice, FileView, InstantTime, TableType};
use grebe_tasks::TableInfo;

use super::{Overlay, Snapshot, check_order};
use crate::state::{Commit, Contents, Past, Replay};
use crate::table::Pin;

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
    /// Of a savepoint or a restore point.
    kept: Option<Arc<Contents>>,
    /// Workers hold its rows while it lives.
    overlay: Option<Arc<Overlay>>,
}

impl std::fmt::Debug for TableRead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.pin.fmt(f)
    }
}

impl Snapshot {
    pub fn read(&self, kind: &QueryKind) -> Result<TableRead> {
        let mut read = TableRead {
            table: self.info_for(kind),
            overlay: None,
            commit_times: None,
            view: self.version.view.clone(),
            groups: None,
            base_files_only: *kind == QueryKind::ReadOptimized,
            pin: Arc::clone(&self.version.pin),
            kept: None,
        };
        match *kind {
            // Uncommitted rows of a merge-on-read table are bound for logs.
            QueryKind::ReadOptimized if read.table.config.table_type == TableType::MergeOnRead => {}
            QueryKind::Snapshot | QueryKind::ReadOptimized => {
                if let Some(overlay) = &self.overlay {
                    (read.table, read.view) = (Arc::clone(&overlay.table), overlay.view.clone());
                    (read.overlay, read.base_files_only) = (Some(Arc::clone(overlay)), false);
                }
            }
            QueryKind::AsOf(time) => {
                read.kept = self.kept_contents(time);
                if let Some(contents) = &read.kept {
                    read.view = contents.view.clone();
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

    /// With buckets only if the slices to read are sure to lie in those.
    fn info_for(&self, kind: &QueryKind) -> Arc<TableInfo> {
        let is_present = matches!(kind, QueryKind::Snapshot | QueryKind::ReadOptimized)
            && self.entry.definition.rebucketed == self.version.entry.definition.rebucketed;
        let mut info = match kind {
            QueryKind::AsOf(time) => Arc::clone(&self.entry.as_of(*time).info),
            _ => Arc::clone(&self.entry.info),
        };
        if (info.config.buckets.as_ref()).is_some_and(|it| !is_present || it.count == 0) {
            Arc::make_mut(&mut info).config.buckets = None;
        }
        info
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

    /// By partition.
    pub fn slices(&self) -> Vec<Arc<FileSlice>> {
        self.view
            .partitions()
            .flat_map(|it| self.slices_in(it))
            .collect()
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
