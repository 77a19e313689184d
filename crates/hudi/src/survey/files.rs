//! The data files that lie in a table's folders, and what each instant put in them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, ErrorKind, Result};
use grebe_storage::{FileInfo, Store};

use super::CONCURRENT_READS;
use super::instants::Records;
use crate::base_file::{read_footer, rows_in};
use crate::file_names::split_path;
use crate::{DataFileName, InstantTime, LogDirectory, PARTITION_METADATA, WriteStat, file_path};

/// What one instant wrote to one file.
#[derive(Debug)]
pub(super) struct Piece {
    /// With the size and rows that a reader will find.
    pub stat: WriteStat,
    pub name: DataFileName,
    /// Of a log, only those in whole blocks.
    pub bytes: u64,
    /// The result of Hudi's log compaction, which adds nothing to the logs that it merged.
    pub is_redundant: bool,
    pub fault: Option<Error>,
}

/// What was read from files, by path and size, for the next survey to use again.
#[derive(Debug, Default)]
pub(super) struct Inspected {
    logs: HashMap<(String, u64), Arc<LogDirectory>>,
    rows: HashMap<(String, u64), u64>,
}

struct Listed<'a> {
    file: &'a FileInfo,
    partition: &'a str,
    name: DataFileName,
}

impl Listed<'_> {
    fn key(&self) -> (String, u64) {
        (self.file.path.clone(), self.file.size)
    }

    fn piece(&self, size: u64, rows: u64) -> Piece {
        Piece {
            stat: WriteStat {
                partition: self.partition.to_owned(),
                file_id: self.name.file_id.clone(),
                file_name: split_path(&self.file.path).1.to_owned(),
                size,
                rows,
                ..WriteStat::default()
            },
            name: self.name.clone(),
            bytes: size,
            is_redundant: false,
            fault: None,
        }
    }

    /// The order in which Hudi merges logs.
    fn rank(&self) -> (&str, &str, InstantTime, u64, &str) {
        let path = &self.file.path;
        let tail = path.rsplit_once(".log.").map_or("", |(_, tail)| tail);
        let (number, token) = tail.split_once('_').unwrap_or((tail, ""));
        let (name, number) = (&self.name, number.parse().unwrap_or(0));
        (self.partition, &name.file_id, name.instant, number, token)
    }
}

#[derive(Default)]
pub(super) struct Files {
    pub partitions: BTreeSet<String>,
    /// Of committed instants. Each list is in the order of merging.
    pub pieces: BTreeMap<InstantTime, Vec<Piece>>,
    /// Every data file, with the instant in its name.
    pub paths: Vec<(String, InstantTime)>,
    pub inspected: Inspected,
}

pub(super) struct Inspector<'a> {
    pub store: &'a dyn Store,
    pub version: u8,
    pub records: &'a Records,
    /// Every file from before this instant counts as committed.
    pub start: Option<InstantTime>,
    pub earlier: Option<&'a Inspected>,
}

impl Inspector<'_> {
    fn is_committed(&self, time: InstantTime) -> bool {
        Some(time) < self.start || self.records.writes.contains_key(&time)
    }

    pub async fn inspect(&self, listing: &[FileInfo]) -> Result<Files> {
        let mut files = Files {
            partitions: self.partitions(listing),
            ..Files::default()
        };
        let mut listed = Vec::new();
        for file in listing {
            let (partition, name) = split_path(&file.path);
            if files.partitions.contains(partition)
                && let Some(name) = self.data_file_name(&file.path, name)?
            {
                files.paths.push((file.path.clone(), name.instant));
                listed.push(Listed {
                    file,
                    partition,
                    name,
                });
            }
        }
        // A log of version 6 may be named after a compaction that is pending.
        listed.retain(|it| {
            self.is_committed(it.name.instant) || (it.name.is_log && self.version == 6)
        });
        listed.sort_by(|one, other| one.rank().cmp(&other.rank()));
        let (logs, bases): (Vec<_>, Vec<_>) = listed.into_iter().partition(|it| it.name.is_log);
        self.add_bases(&bases, &mut files).await?;
        self.add_logs(&logs, &mut files).await?;
        Ok(files)
    }

    /// The folders that are marked as partitions, or that a commit wrote to.
    fn partitions(&self, listing: &[FileInfo]) -> BTreeSet<String> {
        let marks = listing.iter().map(|file| split_path(&file.path));
        let marked = marks.filter(|(_, name)| name.starts_with(PARTITION_METADATA));
        let stats = (self.records.writes.values()).flat_map(|write| &write.metadata.stats);
        let folders = (marked.map(|(folder, _)| folder)).chain(stats.map(|it| &*it.partition));
        let folders = folders.filter(|it| !it.split('/').any(|name| name == ".hoodie"));
        let folders: BTreeSet<_> = folders.collect();
        folders.into_iter().map(str::to_owned).collect()
    }

    /// Refuses a file that Hudi might read and Grebe would not.
    fn data_file_name(&self, path: &str, name: &str) -> Result<Option<DataFileName>> {
        let parsed = DataFileName::parse(name);
        let format = [".parquet", ".orc", ".hfile", ".lance"];
        let format = format.into_iter().find(|it| name.ends_with(it));
        match format {
            Some(format) if parsed.is_none() && !name.starts_with(['.', '_']) => {
                Err(Error::invalid(format!(
                    "Grebe cannot read the {format} file {}/{path}: it reads only Parquet base \
                     files with Hudi's names",
                    self.store.location()
                )))
            }
            _ => Ok(parsed),
        }
    }

    async fn add_bases(&self, bases: &[Listed<'_>], files: &mut Files) -> Result<()> {
        let stats = (self.records.writes.values()).flat_map(|write| &write.metadata.stats);
        let counted = stats.filter(|stat| stat.rows > 0);
        let counted: HashMap<_, _> = counted
            .map(|it| ((file_path(&it.partition, &it.file_name), it.size), it.rows))
            .collect();
        let counts = bases.iter().map(|base| self.count_rows(base, &counted));
        let counts = stream::iter(counts.collect::<Vec<_>>()).buffered(CONCURRENT_READS);
        for (base, rows) in bases.iter().zip(counts.collect::<Vec<_>>().await) {
            let mut piece = base.piece(base.file.size, *rows.as_ref().unwrap_or(&0));
            match rows {
                Ok(rows) => _ = files.inspected.rows.insert(base.key(), rows),
                Err(error) if error.kind() == ErrorKind::DataLoss => piece.fault = Some(error),
                Err(error) => return Err(error),
            }
            let pieces = files.pieces.entry(base.name.instant).or_default();
            pieces.push(piece);
        }
        Ok(())
    }

    async fn count_rows(
        &self,
        base: &Listed<'_>,
        counted: &HashMap<(String, u64), u64>,
    ) -> Result<u64> {
        let key = base.key();
        match (counted.get(&key)).or(self.earlier.and_then(|it| it.rows.get(&key))) {
            Some(rows) => Ok(*rows),
            None => Ok(rows_in(
                &read_footer(self.store, &key.0, 0..key.1, None)
                    .await?
                    .metadata,
            )),
        }
    }

    async fn directory(&self, log: &Listed<'_>) -> Result<Arc<LogDirectory>> {
        let key = log.key();
        match self.earlier.and_then(|it| it.logs.get(&key)) {
            Some(known) => Ok(Arc::clone(known)),
            None => (LogDirectory::read(self.store, &key.0, key.1).await).map(Arc::new),
        }
    }

    async fn add_logs(&self, logs: &[Listed<'_>], files: &mut Files) -> Result<()> {
        let reads: Vec<_> = logs.iter().map(|log| self.directory(log)).collect();
        let directories = stream::iter(reads).buffered(CONCURRENT_READS);
        let directories: Vec<_> = directories.try_collect().await?;
        for (log, directory) in logs.iter().zip(directories) {
            for pieces in &directory.rolled_back {
                let is_undone = |it: &Piece| {
                    it.name.is_log
                        && (&*it.stat.partition, &it.name.file_id)
                            == (log.partition, &log.name.file_id)
                };
                if let Some(pieces) = files.pieces.get_mut(pieces) {
                    pieces.retain(|piece| !is_undone(piece));
                }
            }
            let mut pieces = BTreeMap::new();
            for block in (directory.blocks.iter()).filter(|it| self.is_committed(it.instant)) {
                let piece = (pieces.entry(block.instant)).or_insert_with(|| log.piece(0, 0));
                piece.bytes += block.bytes.end - block.bytes.start;
                piece.is_redundant |= block.is_merged;
                piece.stat.size = block.bytes.end;
                piece.stat.rows += block.rows;
                piece.stat.appended_by = Some(block.instant).filter(|it| *it != log.name.instant);
            }
            for (instant, piece) in pieces {
                files.pieces.entry(instant).or_default().push(piece);
            }
            files.inspected.logs.insert(log.key(), directory);
        }
        files.pieces.retain(|_, pieces| !pieces.is_empty());
        Ok(())
    }
}
