//! From what the commits say and what the folders hold, to the snapshots that can be read.
//!
//! Hudi's readers go by the listing, so a file counts although no commit names it. But only a commit
//! can tell that a file is missing. It stays in the replay as a *fault*: if a later commit makes it
//! old it was cleaned, and the snapshots before are lost; if none does, the table is damaged.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_storage::Store;

use super::files::Piece;
use super::instants::Records;
use crate::base_file::damaged_file;
use crate::{
    Action, CommitMetadata, DataFileName, FileView, Instant, InstantTime, Operation, State,
    WriteStat, file_path,
};

/// A partition and a file id.
type Group = (String, String);

pub(super) struct Snapshots {
    pub baseline: FileView,
    pub horizon: Option<(InstantTime, InstantTime)>,
    pub commits: Vec<(Instant, Arc<CommitMetadata>)>,
    pub present: FileView,
    /// Those of the times asked for that have all their files.
    pub saved: BTreeMap<InstantTime, FileView>,
}

pub(super) struct Replay<'a> {
    store: &'a dyn Store,
    records: &'a Records,
    /// Whether commits came before the first of `records`.
    has_prehistory: bool,
    view: FileView,
    /// By path and instant.
    faults: HashMap<(String, InstantTime), Error>,
    /// The groups of the view that have a fault.
    broken: BTreeMap<Group, Error>,
    replaced: HashSet<Group>,
}

impl<'a> Replay<'a> {
    pub fn new(store: &'a dyn Store, records: &'a Records, has_prehistory: bool) -> Self {
        Self {
            store,
            records,
            has_prehistory,
            view: FileView::default(),
            faults: HashMap::new(),
            broken: BTreeMap::new(),
            replaced: HashSet::new(),
        }
    }

    /// No commit up to `opaque_through` is offered by itself.
    pub fn run(
        mut self,
        mut pieces: BTreeMap<InstantTime, Vec<Piece>>,
        savepoints: &[InstantTime],
        opaque_through: Option<InstantTime>,
    ) -> Result<Snapshots> {
        let writes = &self.records.writes;
        let recorded = writes.values().map(|it| (it.completed, it.instant));
        let unrecorded = pieces.keys().filter(|time| !writes.contains_key(time));
        let unrecorded = unrecorded.map(|time| (*time, stand_in(*time)));
        let mut order: Vec<_> = recorded.chain(unrecorded).collect();
        order.sort_by_key(|(completed, instant)| (*completed, instant.requested));
        self.has_prehistory |= order.len() > writes.len();

        let (mut commits, mut saved, mut folded) = (Vec::new(), BTreeMap::new(), 0);
        for (_, instant) in &order {
            let time = instant.requested;
            let recorded = writes.get(&time).map(|write| &*write.metadata);
            let commit = self.as_found(time, recorded, pieces.remove(&time).unwrap_or_default())?;
            let follows_gap = !self.broken.is_empty() || self.builds_on_unknown(&commit);
            self.apply(&commit)?;
            commits.push((*instant, Arc::new(commit)));
            if follows_gap || recorded.is_none() || Some(time) <= opaque_through {
                folded = commits.len();
            }
            if self.broken.is_empty() && savepoints.contains(&time) {
                saved.insert(time, self.view.clone());
            }
        }
        if let Some((_, fault)) = self.broken.pop_first() {
            return Err(fault);
        }

        let mut baseline = FileView::default();
        (commits.drain(..folded)).try_for_each(|(_, commit)| baseline.apply(&commit))?;
        let before_records = (writes.keys().next().filter(|_| self.has_prehistory))
            .map(|first| InstantTime::from_unix_millis(first.unix_millis() - 1))
            .transpose()?;
        let times = order[..folded].iter().map(|(at, it)| (it.requested, *at));
        let horizon = (times.chain(before_records.map(|time| (time, time))))
            .reduce(|one, other| (one.0.max(other.0), one.1.max(other.1)));
        Ok(Snapshots {
            baseline,
            horizon,
            commits,
            present: self.view,
            saved,
        })
    }

    /// The commit that leads from the view to the next snapshot.
    fn as_found(
        &mut self,
        time: InstantTime,
        recorded: Option<&CommitMetadata>,
        pieces: Vec<Piece>,
    ) -> Result<CommitMetadata> {
        let mut commit = CommitMetadata {
            operation: recorded.map_or(Operation::Upsert, |it| it.operation.clone()),
            stats: Vec::new(),
            replaced: recorded.map(|it| it.replaced.clone()).unwrap_or_default(),
            extra: BTreeMap::new(),
        };
        let stats = recorded.map_or(&[][..], |it| &it.stats);
        let mut pieces = self.match_up(time, stats, pieces)?;
        // The logs that a log compaction merged say the same, if they are still there.
        let merges_logs = commit.operation == Operation::LogCompact;
        pieces.retain(|it| !(it.is_redundant || (merges_logs && it.fault.is_some())));
        pieces.sort_by_key(|piece| piece.name.is_log);
        for piece in pieces {
            let (stat, name) = (piece.stat, piece.name);
            let slice = self.view.slice(&stat.partition, &stat.file_id).cloned();
            let base = slice.as_ref().and_then(|slice| slice.base.as_ref());
            let is_of_slice = !name.is_log || stat.appended_by.is_some();
            if self.replaced.contains(&group_of(&stat))
                || base.is_some_and(|base| is_of_slice && name.instant < base.instant)
            {
                continue;
            }
            if let Some(fault) = piece.fault {
                self.faults.insert((path_of(&stat), time), fault);
            }
            if name.is_log && base.is_none() {
                commit.stats.extend(self.lost_base(&stat));
            }
            commit.stats.push(stat.clone());
            // A log that completed after a compaction was planned is not in its result.
            let logs = slice.iter().flat_map(|it| &it.logs).filter(|log| {
                let write = self.records.writes.get(&log.instant);
                !name.is_log && log.instant < time && write.is_some_and(|it| it.completed >= time)
            });
            commit.stats.extend(logs.map(|log| WriteStat {
                partition: stat.partition.clone(),
                file_id: stat.file_id.clone(),
                file_name: log.name.clone(),
                size: log.size,
                rows: log.rows,
                ..WriteStat::default()
            }));
        }
        Ok(commit)
    }

    /// Gives each piece the counts of its stat, and each stat that has no piece a faulty one.
    fn match_up(
        &self,
        time: InstantTime,
        stats: &[WriteStat],
        mut pieces: Vec<Piece>,
    ) -> Result<Vec<Piece>> {
        let mut unmatched: BTreeMap<_, _> = stats.iter().map(|it| (path_of(it), it)).collect();
        let is_base = |stat: &&WriteStat| !stat.file_name.starts_with('.');
        let mut rewritten: HashSet<_> = stats.iter().filter(is_base).map(group_of).collect();
        pieces.retain_mut(|piece| {
            let path = path_of(&piece.stat);
            let Some(stat) = unmatched.remove(&path) else {
                piece.stat.inserts = piece.stat.rows;
                // A task that ran twice may have left a second base file.
                return piece.name.is_log || rewritten.insert(group_of(&piece.stat));
            };
            let is_short = match piece.name.is_log {
                true => piece.bytes < stat.size,
                false => stat.rows > 0 && piece.stat.rows != stat.rows,
            };
            if is_short && piece.fault.is_none() {
                let cause = format!("it lacks some of what the commit {time} wrote");
                piece.fault = Some(damaged_file(self.store, &path, cause));
            }
            piece.stat = WriteStat {
                size: piece.stat.size,
                rows: piece.stat.rows,
                appended_by: piece.stat.appended_by,
                ..stat.clone()
            };
            true
        });
        let has_content = |stat: &&WriteStat| stat.size + stat.rows + stat.deletes > 0;
        for stat in unmatched.into_values().filter(has_content) {
            let name = stat.parsed_name();
            let name = name.map_err(|error| error.context(self.store.location()))?;
            pieces.push(Piece {
                fault: Some(self.missing(stat, time)),
                stat: WriteStat {
                    appended_by: Some(time).filter(|it| *it != name.instant),
                    ..stat.clone()
                },
                name,
                bytes: 0,
                is_redundant: false,
            });
        }
        Ok(pieces)
    }

    fn missing(&self, stat: &WriteStat, time: InstantTime) -> Error {
        Error::data_loss(format!(
            "{}/{}, which the commit {time} wrote, is missing or damaged",
            self.store.location(),
            path_of(stat)
        ))
    }

    /// The base file that a log lies on, if it is from before the records and is gone.
    fn lost_base(&mut self, log: &WriteStat) -> Option<WriteStat> {
        let file_name = log.previous_base.clone()?;
        let name = DataFileName::parse(&file_name).filter(|it| it.file_id == log.file_id)?;
        if Some(&name.instant) >= self.records.writes.keys().next() {
            return None;
        }
        let base = WriteStat {
            partition: log.partition.clone(),
            file_id: name.file_id,
            file_name,
            ..WriteStat::default()
        };
        let fault = self.missing(&base, name.instant);
        self.faults.insert((path_of(&base), name.instant), fault);
        Some(base)
    }

    /// Whether the commit rewrites or replaces a group whose files were cleaned without a trace.
    fn builds_on_unknown(&self, commit: &CommitMetadata) -> bool {
        let is_unknown = |partition: &str, id: &str| self.view.slice(partition, id).is_none();
        let rewrites = |it: &&WriteStat| {
            it.updates + it.deletes > 0
                || it.rows > it.inserts
                || commit.operation == Operation::Compact
        };
        let mut rewritten = commit.stats.iter().filter(rewrites);
        let mut replaced = commit.replaced.iter();
        self.has_prehistory
            && (rewritten.any(|it| is_unknown(&it.partition, &it.file_id))
                || replaced.any(|(partition, ids)| ids.iter().any(|id| is_unknown(partition, id))))
    }

    fn apply(&mut self, commit: &CommitMetadata) -> Result<()> {
        self.view.apply(commit)?;
        for stat in &commit.stats {
            let slice = self.view.slice(&stat.partition, &stat.file_id);
            let mut files = slice.into_iter().flat_map(|slice| slice.files());
            let key = |name, instant| (file_path(&stat.partition, name), instant);
            match files.find_map(|it| self.faults.get(&key(&it.name, it.instant))) {
                Some(fault) => self.broken.insert(group_of(stat), fault.clone()),
                None => self.broken.remove(&group_of(stat)),
            };
        }
        for (partition, ids) in &commit.replaced {
            for group in ids.iter().map(|id| (partition.clone(), id.clone())) {
                self.broken.remove(&group);
                self.replaced.insert(group);
            }
        }
        Ok(())
    }
}

/// For an archived commit that is known only by its files.
fn stand_in(time: InstantTime) -> Instant {
    Instant {
        requested: time,
        action: Action::Commit,
        state: State::Completed(time),
    }
}

fn path_of(stat: &WriteStat) -> String {
    file_path(&stat.partition, &stat.file_name)
}

fn group_of(stat: &WriteStat) -> Group {
    (stat.partition.clone(), stat.file_id.clone())
}
