//! The current slice of every file group.
//!
//! A file group is a partition and a file id, and a key stays in its group from one version to the
//! next. Each new base file opens a slice; logs add to the open one; a replace commit ends the group.
//!
//! Hudi's Java reader works this out by listing folders. Here it is folded from the commits alone,
//! so a file that no commit names, such as one left by a crash, can never be read.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{CommitMetadata, DataFileName, InstantTime, WriteStat};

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
    pub fn bytes(&self) -> u64 {
        let files = self.base.iter().chain(self.logs.iter().map(Arc::as_ref));
        files.fold(0, |sum, file| sum.saturating_add(file.size))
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

    fn add(&mut self, stat: &WriteStat, name: &DataFileName) {
        let file = DataFile {
            name: stat.file_name.clone(),
            instant: name.instant,
            size: stat.size,
            rows: stat.rows,
        };
        if name.is_log {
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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileView {
    partitions: Arc<BTreeMap<Arc<str>, Arc<Groups>>>,
}

impl FileView {
    /// Takes commits in the order of their completion, and changes nothing if it fails.
    ///
    /// A base file keeps the logs whose instant is later than its own, which were written while its
    /// compaction was pending. So no write to a group may be under way when its compaction is planned.
    pub fn apply(&mut self, commit: &CommitMetadata) -> Result<()> {
        let names = commit.stats.iter().map(WriteStat::parsed_name);
        let names = names.collect::<Result<Vec<_>>>()?;
        for (stat, name) in commit.stats.iter().zip(&names) {
            let partitions = Arc::make_mut(&mut self.partitions);
            let groups = partitions.entry(stat.partition.as_str().into());
            let group = Arc::make_mut(groups.or_default()).entry(stat.file_id.as_str().into());
            let slice = group.or_insert_with(|| {
                Arc::new(FileSlice {
                    partition: stat.partition.clone(),
                    file_id: stat.file_id.clone(),
                    base: None,
                    logs: Vec::new(),
                    live_rows: 0,
                })
            });
            Arc::make_mut(slice).add(stat, name);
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

    /// Refuses a write to the partitions `written` if it would leave one partition inside another,
    /// as `a/b` is in `a`. Hudi's readers stop descending at a partition, and would miss the inner one.
    pub fn check_nesting<'a>(&self, written: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let is_new = |partition: &&str| !self.has_partition(partition);
        let new: BTreeSet<&str> = written.into_iter().filter(is_new).collect();
        let refuse = |inner: &str, outer: &str| {
            Err(Error::invalid(format!(
                "partition '{inner}' would lie inside partition '{outer}', where other Hudi \
                 readers would not find it"
            )))
        };
        for &partition in &new {
            for (end, _) in partition.match_indices('/') {
                let outer = &partition[..end];
                if self.has_partition(outer) || new.contains(outer) {
                    return refuse(partition, outer);
                }
            }
            let prefix = format!("{partition}/");
            let after = (Bound::Included(prefix.as_str()), Bound::Unbounded);
            if let Some((inner, _)) = self.partitions.range::<str, _>(after).next()
                && inner.starts_with(&prefix)
            {
                return refuse(inner, partition);
            }
        }
        Ok(())
    }
}
