//! From a listing of the directory to the files that each partition's rows are in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Weak;

use futures::lock::Mutex;
use grebe_base::{Error, Result};
use grebe_storage::{FileInfo, Store};
use serde::{Deserialize, Serialize};

use crate::deletes::Deletes;
use crate::layout::{Folder, choose};
use crate::names::{self, FolderKind, FolderName, SIDE_FILE_SUFFIX};
use crate::{DataFile, Settings};

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const COMPACTION_MARKER: &str = "_metadata_acid";
/// Their files would pass for originals, every old version of a row included.
const OTHER_FORMATS: [(&str, &str); 2] = [(".hoodie/", "Hudi"), ("_delta_log/", "Delta Lake")];

#[derive(Debug, Serialize, Deserialize)]
pub struct Partition {
    /// From the table's root.
    pub path: String,
    pub(crate) values: Vec<(String, Option<String>)>,
    /// Those with rows, oldest first.
    pub files: Vec<DataFile>,
    pub(crate) delete_files: Vec<DataFile>,
    /// Shared by the readers that are in this partition at one time.
    #[serde(skip)]
    pub(crate) deletes: Mutex<Weak<Deletes>>,
}

#[derive(Default)]
struct Contents {
    originals: Vec<FileInfo>,
    folders: BTreeMap<String, Folder>,
}

/// The table as it is now, in the order of the partitions' paths.
pub async fn partitions(store: &dyn Store, settings: &Settings) -> Result<Vec<Partition>> {
    let entries = store.list_with_empty_folders().await?;
    if entries.is_empty() {
        let location = store.location();
        return Err(Error::not_found(format!("{location} is missing or empty")));
    }
    let here = |error: Error| error.context(store.location());
    let mut partitions = Vec::new();
    for (path, contents) in sort_out(entries, settings).map_err(here)? {
        let folders: Vec<_> = contents.folders.into_values().collect();
        let chosen = choose(&folders, settings).map_err(here)?;
        let (mut files, mut delete_files) = (Vec::new(), Vec::new());
        if !chosen.iter().any(|it| it.name.kind == FolderKind::Base) {
            files.extend(contents.originals.into_iter().map(DataFile::original));
        }
        for folder in chosen {
            match folder.name.kind {
                FolderKind::DeleteDelta => delete_files.extend(files_of(store, folder).await?),
                _ => files.extend(files_of(store, folder).await?),
            }
        }
        if !files.is_empty() {
            partitions.push(Partition {
                values: values_in(&path),
                path,
                files,
                delete_files,
                deletes: Mutex::default(),
            });
        }
    }
    Ok(partitions)
}

fn sort_out(entries: Vec<FileInfo>, settings: &Settings) -> Result<BTreeMap<String, Contents>> {
    let mut partitions = BTreeMap::<_, Contents>::new();
    for entry in entries {
        if let Some((_, format)) = OTHER_FORMATS.iter().find(|it| {
            entry.path.starts_with(it.0)
                || (settings.are_plain && entry.path.contains(&format!("/{}", it.0)))
        }) {
            return Err(Error::invalid(format!(
                "this is a {format} table, not {}",
                if settings.are_plain {
                    "plain files"
                } else {
                    "Hive's"
                }
            )));
        }
        let segments: Vec<_> = entry.path.split('/').collect();
        let parents = &segments[..segments.len() - 1];
        let depth = parents.iter().take_while(|it| it.contains('=')).count();
        let (partition, inside) = segments.split_at(depth);
        if segments[..=depth].iter().any(|it| names::is_hidden(it)) {
            continue;
        }
        let is_shown = !inside.iter().any(|it| names::is_hidden(it));
        let name = match FolderName::parse(inside[0]) {
            Ok(Some(_)) if settings.are_plain && inside.len() > 1 => {
                return Err(Error::invalid(
                    "this is a Hive ACID table, not plain files: read it USING hive_acid",
                ));
            }
            _ if settings.are_plain => None,
            name => name?,
        };
        let contents = partitions.entry(partition.join("/")).or_default();
        let Some(name) = name else {
            if is_shown && entry.size > 0 {
                check_not_nested(&entry.path, &inside[..inside.len() - 1])?;
                contents.originals.push(entry);
            }
            continue;
        };
        let path = segments[..=depth].join("/");
        let folder = contents.folders.entry(path.clone()).or_insert(Folder {
            path,
            name,
            is_marked_compacted: false,
            files: Vec::new(),
        });
        folder.is_marked_compacted |= inside[1..] == [COMPACTION_MARKER];
        if inside.len() > 1 && is_shown {
            folder.files.push(entry);
        } else if inside.len() == 1 && entry.size > 0 {
            let path = entry.path;
            return Err(Error::invalid(format!("{path} is a file, not a folder")));
        }
    }
    Ok(partitions)
}

/// As when the location is a database's, or a replication dump's.
fn check_not_nested(path: &str, folders: &[&str]) -> Result<()> {
    let is_hives = |name: &&str| name.contains('=') || FolderName::parse(name) != Ok(None);
    if folders.iter().any(is_hives) {
        return Err(Error::invalid(format!(
            "{path} belongs to a table further down: give that table's own directory"
        )));
    }
    Ok(())
}

fn values_in(path: &str) -> Vec<(String, Option<String>)> {
    let pairs = path.split('/').filter_map(|it| it.split_once('='));
    let value = |text: &str| (text != NULL_PARTITION).then(|| names::unescape(text));
    let pair = |(name, text)| (names::unescape(name), value(text));
    pairs.map(pair).collect()
}

async fn files_of(store: &dyn Store, folder: &Folder) -> Result<Vec<DataFile>> {
    let (side_files, data): (Vec<_>, Vec<_>) =
        (folder.files.iter()).partition(|it| it.path.ends_with(SIDE_FILE_SUFFIX));
    let (mut files, mut buckets) = (Vec::new(), BTreeSet::new());
    for file in data {
        let is_its =
            |side: &&&FileInfo| side.path.strip_suffix(SIDE_FILE_SUFFIX) == Some(&file.path);
        let size = match side_files.iter().find(is_its) {
            Some(side) => flushed_length(store, &side.path).await?,
            None => file.size,
        };
        if size == 0 {
            continue;
        }
        let parent = file.path.rsplit_once('/').map(|(parent, _)| parent);
        if folder.name.kind != FolderKind::DeleteDelta
            && names::is_bucket_file(&file.path)
            && !buckets.insert((parent, names::bucket_number(&file.path)))
        {
            return Err(Error::invalid(format!(
                "{}/{} is one of two files of its bucket, and the files do not say which task \
                 attempt committed: remove the other, or compact the partition in Hive",
                store.location(),
                file.path
            )));
        }
        files.push(DataFile {
            path: file.path.clone(),
            size,
            folder: Some(folder.name),
        });
    }
    Ok(files)
}

/// Streaming appends the file's length after each footer that it writes.
async fn flushed_length(store: &dyn Store, path: &str) -> Result<u64> {
    let lengths = store.get(path).await.map_err(Error::missing_is_data_loss)?;
    let last =
        lengths.as_chunks::<8>().0.last().ok_or_else(|| {
            Error::data_loss(format!("{}/{path} holds no length", store.location()))
        })?;
    Ok(u64::from_be_bytes(*last))
}
