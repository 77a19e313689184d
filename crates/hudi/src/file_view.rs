//! The current slice of every file group.
//!
//! A file group is a partition and a file id, and a key stays in its group from one version to the
//! next. Each new base file opens a slice; logs add to the open one; a replace commit ends the group.
//!
//! Hudi's Java reader works this out by listing folders. Here it is folded from the commits alone,
//! so a file that no commit names, such as one left by a crash, can never be read.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::Result;
use serde::{Deserialize, Serialize};

use crate::{CommitMetadata, DataFileName, InstantTime, Operation, WriteStat};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFile {
    pub name: String,
    pub instant: InstantTime,
    pub size: u64,
    pub rows: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSlice {
    pub partition: String,
    pub file_id: String,
    pub base: Option<DataFile>,
    /// In the order of their instants, which is the order of merging.
    pub logs: Vec<Arc<DataFile>>,
    /// By the write stats: the base file's rows, plus the logs' inserts, less their deletes.
    pub live_rows: u64,
}

impl FileSlice {
    /// A file group that has no files yet.
    pub fn empty(partition: &str, file_id: String) -> Self {
        Self {
            partition: partition.to_owned(),
            file_id,
            base: None,
            logs: Vec::new(),
            live_rows: 0,
        }
    }

    /// The base file, then the logs.
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.base.iter().chain(self.logs.iter().map(Arc::as_ref))
    }

    pub fn bytes(&self) -> u64 {
        self.files()
            .fold(0, |sum, file| sum.saturating_add(file.size))
    }

    /// What a read-optimized query sees.
    #[must_use]
    pub fn without_logs(&self) -> Self {
        Self {
            partition: self.partition.clone(),
            file_id: self.file_id.clone(),
            base: self.base.clone(),
            logs: Vec::new(),
            live_rows: self.base.as_ref().map_or(0, |base| base.rows),
        }
    }

    fn add(&mut self, stat: &WriteStat, name: &DataFileName, operation: &Operation) {
        let file = DataFile {
            name: stat.file_name.clone(),
            instant: stat.appended_by.unwrap_or(name.instant),
            size: stat.size,
            rows: stat.rows,
        };
        if name.is_log && *operation == Operation::LogCompact {
            self.logs.retain(|log| log.instant >= file.instant);
            let place = self.logs.partition_point(|log| log.instant == file.instant);
            self.logs.insert(place, Arc::new(file));
        } else if name.is_log {
            let place = self.logs.partition_point(|log| log.instant <= file.instant);
            self.logs.insert(place, Arc::new(file));
            let with_inserts = self.live_rows.saturating_add(stat.inserts);
            self.live_rows = with_inserts.saturating_sub(stat.deletes);
        } else {
            self.logs.retain(|log| log.instant > file.instant);
            // Logs outlive a base file only in a compaction, which leaves the count as it was.
            if self.logs.is_empty() {
                self.live_rows = file.rows;
            }
            self.base = Some(file);
        }
    }
}

type Groups = BTreeMap<Arc<str>, Arc<FileSlice>>;

/// Cloning is O(1), and a clone is a snapshot: `apply` copies what it changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FileView {
    partitions: Arc<BTreeMap<Arc<str>, Arc<Groups>>>,
}

impl FileView {
    /// Takes commits in the order of their completion, and changes nothing if it fails.
    ///
    /// The result of a compaction, a base file or a merged log, keeps the logs whose instant is later
    /// than its own, which were written while it was pending. So no write to a group may be under
    /// way when its compaction is planned.
    pub fn apply(&mut self, commit: &CommitMetadata) -> Result<()> {
        let names = commit.stats.iter().map(WriteStat::parsed_name);
        let names = names.collect::<Result<Vec<_>>>()?;
        for (stat, name) in commit.stats.iter().zip(&names) {
            let group = self
                .groups_mut(&stat.partition)
                .entry(stat.file_id.as_str().into());
            let slice = group.or_insert_with(|| {
                Arc::new(FileSlice::empty(&stat.partition, stat.file_id.clone()))
            });
            Arc::make_mut(slice).add(stat, name, &commit.operation);
        }
        for (partition, file_ids) in &commit.replaced {
            if let Some(groups) = Arc::make_mut(&mut self.partitions).get_mut(partition.as_str()) {
                let groups = Arc::make_mut(groups);
                for file_id in file_ids {
                    groups.remove(file_id.as_str());
                }
            }
        }
        Ok(())
    }

    /// Adds a file group, or replaces its slice.
    pub fn insert(&mut self, slice: FileSlice) {
        let groups = self.groups_mut(&slice.partition);
        groups.insert(slice.file_id.as_str().into(), Arc::new(slice));
    }

    /// Adds the partition if it is new.
    pub(crate) fn groups_mut(&mut self, partition: &str) -> &mut Groups {
        let partitions = Arc::make_mut(&mut self.partitions);
        Arc::make_mut(partitions.entry(partition.into()).or_default())
    }

    /// Sorted. One that a replace commit emptied stays, as its folder does.
    pub fn partitions(&self) -> impl Iterator<Item = &str> {
        self.partitions.keys().map(Arc::as_ref)
    }

    pub fn has_partition(&self, partition: &str) -> bool {
        self.partitions.contains_key(partition)
    }

    pub fn slices_in(&self, partition: &str) -> impl Iterator<Item = &Arc<FileSlice>> + use<'_> {
        let groups = self.partitions.get(partition);
        groups.into_iter().flat_map(|groups| groups.values())
    }

    pub fn slices(&self) -> impl Iterator<Item = &Arc<FileSlice>> {
        self.partitions.values().flat_map(|groups| groups.values())
    }

    pub fn slice(&self, partition: &str, file_id: &str) -> Option<&Arc<FileSlice>> {
        self.partitions.get(partition)?.get(file_id)
    }
}

#[cfg(test)]
mod tests {
    use grebe_base::ErrorKind;

    use super::*;
    use crate::testing::assert_fails;
    use crate::{base_file_name, log_file_name};

    fn commit(partition: &str, file_name: String, rows: u64, deletes: u64) -> CommitMetadata {
        let mut commit = CommitMetadata::new(Operation::Upsert, String::new());
        commit.stats.push(WriteStat {
            partition: partition.to_owned(),
            file_id: "g".to_owned(),
            file_name,
            size: 100,
            rows,
            inserts: rows,
            deletes,
            ..WriteStat::default()
        });
        commit
    }

    fn base(partition: &str, millis: i64, rows: u64) -> CommitMetadata {
        let instant = InstantTime::from_unix_millis(millis).unwrap();
        commit(partition, base_file_name("g", 0, instant), rows, 0)
    }

    fn log(millis: i64, inserts: u64, deletes: u64) -> CommitMetadata {
        let instant = InstantTime::from_unix_millis(millis).unwrap();
        commit("p", log_file_name("g", 0, instant), inserts, deletes)
    }

    fn view_of(commits: &[CommitMetadata]) -> FileView {
        let mut view = FileView::default();
        commits.iter().for_each(|it| view.apply(it).unwrap());
        view
    }

    #[test]
    fn a_log_written_during_a_compaction_stays_on_its_result() {
        let before = view_of(&[base("p", 1, 5), log(2, 2, 1), log(4, 1, 0)]);
        let mut after = before.clone();
        after.apply(&base("p", 3, 6)).unwrap();
        let slice = after.slice("p", "g").unwrap();
        let logs: Vec<_> = slice
            .logs
            .iter()
            .map(|it| it.instant.unix_millis())
            .collect();
        assert_eq!((logs, slice.live_rows, slice.bytes()), (vec![4], 7, 200));
        assert_eq!(slice.without_logs().live_rows, 6);
        assert_eq!(before.slice("p", "g").unwrap().logs.len(), 2);
    }

    #[test]
    fn a_merged_log_replaces_only_the_logs_before_it() {
        let mut merged = log(4, 9, 0);
        merged.operation = Operation::LogCompact;
        let view = view_of(&[
            base("p", 1, 5),
            log(2, 2, 1),
            log(3, 1, 0),
            log(5, 1, 0),
            merged,
        ]);
        let slice = view.slice("p", "g").unwrap();
        let files: Vec<_> = slice.files().map(|it| it.instant.unix_millis()).collect();
        assert_eq!((files, slice.live_rows), (vec![1, 4, 5], 8));
    }

    #[test]
    fn a_replace_commit_ends_groups_but_not_their_partition() {
        let mut replace = base("q", 2, 1);
        replace
            .replaced
            .insert("p".to_owned(), vec!["g".to_owned()]);
        let view = view_of(&[base("p", 1, 5), replace]);
        assert_eq!(view.partitions().collect::<Vec<_>>(), ["p", "q"]);
        assert_eq!((view.slices_in("p").count(), view.slices().count()), (0, 1));
        let stored = serde_json::to_string(&view).unwrap();
        assert_eq!(serde_json::from_str::<FileView>(&stored).unwrap(), view);
    }

    #[test]
    fn a_commit_with_a_bad_name_changes_nothing() {
        let mut bad = base("p", 1, 5);
        bad.stats
            .extend(commit("p", "g.txt".to_owned(), 1, 0).stats);
        let mut view = FileView::default();
        assert_fails(view.apply(&bad), ErrorKind::DataLoss, "p/g.txt");
        assert_eq!(view, FileView::default());
    }
}
