//! What a table holds after some commits: its file slices and its tombstones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{
    CommitMetadata, DataFile, FileSlice, FileView, InstantTime, Operation, WriteStat, file_path,
};
use grebe_tasks::TombstoneFile;
use serde::{Deserialize, Serialize};

use super::USERS;

/// Stored in a commit's extra metadata, so that tombstones come and go with their commit.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TombstoneChanges {
    /// Lanes whose earlier tombstones are void.
    pub cleared: Vec<String>,
    pub added: Vec<TombstoneFile>,
}

impl TombstoneChanges {
    const KEY: &str = "grebe.tombstones";

    pub fn add_to(&self, commit: &mut CommitMetadata) -> Result<()> {
        if *self != Self::default() {
            let json = serde_json::to_string(self).map_err(Error::internal)?;
            commit.extra.insert(Self::KEY.to_owned(), json);
        }
        Ok(())
    }

    fn of(commit: &CommitMetadata) -> Result<Self> {
        let json = commit.extra.get(Self::KEY);
        let changes = json.map(|json| serde_json::from_str(json)).transpose();
        Ok((changes.map_err(|it| Error::data_loss(it).context(Self::KEY))?).unwrap_or_default())
    }
}

/// A completed commit, as it is kept in memory.
pub(crate) struct Commit {
    pub requested: InstantTime,
    pub completed: InstantTime,
    /// Of its extra metadata only the users, since the schema would be most of the size.
    pub metadata: CommitMetadata,
    /// It gave the table another definition, by which no earlier file can be read.
    pub replaces_table: bool,
    tombstones: TombstoneChanges,
}

impl Commit {
    const REPLACEMENT_KEY: &str = "grebe.replaces_table";

    pub fn mark_as_replacement(metadata: &mut CommitMetadata) {
        (metadata.extra).insert(Self::REPLACEMENT_KEY.to_owned(), true.to_string());
    }

    pub fn new(
        requested: InstantTime,
        completed: InstantTime,
        metadata: &CommitMetadata,
    ) -> Result<Self> {
        Ok(Self {
            requested,
            completed,
            replaces_table: metadata.extra.contains_key(Self::REPLACEMENT_KEY),
            tombstones: TombstoneChanges::of(metadata)?,
            metadata: CommitMetadata {
                extra: metadata
                    .extra
                    .get(USERS)
                    .map(|it| (USERS.to_owned(), it.clone()))
                    .into_iter()
                    .collect(),
                ..metadata.clone()
            },
        })
    }

    pub fn added_tombstones(&self) -> &[TombstoneFile] {
        &self.tombstones.added
    }

    /// Whether it only moved rows between files.
    pub fn is_service(&self) -> bool {
        self.is_compaction() || self.metadata.operation == Operation::Cluster
    }

    pub fn is_compaction(&self) -> bool {
        matches!(
            self.metadata.operation,
            Operation::Compact | Operation::LogCompact
        )
    }

    /// The partition and id of each file group that it wrote or replaced.
    pub fn groups(&self) -> BTreeSet<(&str, &str)> {
        let written = self
            .metadata
            .stats
            .iter()
            .map(|it| (&*it.partition, &*it.file_id));
        let replaced = self.metadata.replaced.iter();
        let replaced =
            replaced.flat_map(|(partition, ids)| ids.iter().map(|id| (&**partition, &**id)));
        written.chain(replaced).collect()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub view: FileView,
    /// By lane, oldest first.
    pub tombstones: BTreeMap<String, Vec<TombstoneFile>>,
}

/// The files that a commit made old.
#[derive(Default)]
pub(crate) struct Superseded {
    /// Each with only those of its files.
    pub slices: Vec<Arc<FileSlice>>,
    pub tombstones: Vec<TombstoneFile>,
}

impl Superseded {
    pub fn bytes(&self) -> u64 {
        self.slices.iter().map(|slice| slice.bytes()).sum()
    }

    pub fn paths(&self) -> impl Iterator<Item = String> {
        files(self.slices.iter(), self.tombstones.iter()).map(|(path, _)| path)
    }
}

fn files<'a>(
    slices: impl Iterator<Item = &'a Arc<FileSlice>>,
    tombstones: impl Iterator<Item = &'a TombstoneFile>,
) -> impl Iterator<Item = (String, u64)> {
    let data = slices.flat_map(|it| {
        it.files()
            .map(|file| (file_path(&it.partition, &file.name), file.size))
    });
    data.chain(tombstones.map(|file| (file.path.clone(), file.size)))
}

impl Contents {
    /// The path of each from the table's root, and its size.
    pub fn files(&self) -> impl Iterator<Item = (String, u64)> {
        files(self.view.slices(), self.tombstones.values().flatten())
    }

    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.files().map(|(path, _)| path)
    }

    /// Takes its files out of those that are to be deleted.
    pub fn spare_in(&self, garbage: &mut BTreeSet<String>) {
        for path in self.paths() {
            garbage.remove(&path);
        }
    }

    pub fn apply(&mut self, commit: &Commit) -> Result<Superseded> {
        let mut superseded = Superseded::default();
        let before = commit.groups().into_iter();
        let before = before.filter_map(|(partition, id)| self.view.slice(partition, id).cloned());
        let before: Vec<_> = before.collect();

        // A compaction may complete after an overwrite has replaced a group, which stays gone.
        let is_late = |stat: &WriteStat| {
            commit.is_compaction() && self.view.slice(&stat.partition, &stat.file_id).is_none()
        };
        if commit.metadata.stats.iter().any(is_late) {
            let mut metadata = commit.metadata.clone();
            let late = metadata.stats.extract_if(.., |stat| is_late(stat));
            superseded
                .slices
                .extend(late.map(|stat| lone_file(stat, commit.requested)));
            self.view.apply(&metadata)?;
        } else {
            self.view.apply(&commit.metadata)?;
        }
        let gone = before.iter().filter_map(|old| self.files_gone_from(old));
        superseded.slices.extend(gone);

        for lane in &commit.tombstones.cleared {
            superseded
                .tombstones
                .extend(self.tombstones.remove(lane).unwrap_or_default());
        }
        for file in &commit.tombstones.added {
            self.tombstones
                .entry(file.lane.clone())
                .or_default()
                .push(file.clone());
        }
        Ok(superseded)
    }

    fn files_gone_from(&self, old: &Arc<FileSlice>) -> Option<Arc<FileSlice>> {
        let Some(new) = self.view.slice(&old.partition, &old.file_id) else {
            return Some(Arc::clone(old));
        };
        if new.base == old.base && new.logs.first() == old.logs.first().or(new.logs.first()) {
            return None;
        }
        let mut gone = FileSlice::clone(old);
        gone.base.take_if(|base| Some(&*base) == new.base.as_ref());
        gone.logs.retain(|log| {
            new.logs
                .binary_search_by_key(&log.instant, |it| it.instant)
                .is_err()
        });
        Some(Arc::new(gone))
    }

    /// Puts `merged` in the place of `files`, if the lane still has them.
    pub fn replace_tombstones(&mut self, files: &[TombstoneFile], merged: Option<&TombstoneFile>) {
        let Some((first, lane)) = files
            .first()
            .and_then(|it| Some((it, self.tombstones.get_mut(&it.lane)?)))
        else {
            return;
        };
        if let Some(at) = lane.iter().position(|file| file == first) {
            lane.retain(|file| !files.contains(file));
            lane.splice(at..at, merged.cloned());
        }
        if lane.is_empty() {
            self.tombstones.remove(&first.lane);
        }
    }
}

fn lone_file(stat: WriteStat, instant: InstantTime) -> Arc<FileSlice> {
    Arc::new(FileSlice {
        partition: stat.partition,
        file_id: stat.file_id,
        base: Some(DataFile {
            name: stat.file_name,
            instant,
            size: stat.size,
            rows: stat.rows,
        }),
        logs: Vec::new(),
        live_rows: 0,
    })
}
