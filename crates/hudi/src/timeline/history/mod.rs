//! Archived instants: Parquet files under `timeline/history`, and a manifest that lists them.
//!
//! Each archival writes one file. When three files of one level precede it, it takes them in and
//! goes up a level, as a counter carries, so their number grows with the logarithm of the history.

mod adopt;
mod file;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use grebe_base::{Env, Error, ErrorKind, Result};
use grebe_storage::Store;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Action, Instant, InstantTime, State, TIMELINE_FOLDER};
use crate::file_names::checksum_path;
use crate::schema::{HISTORY_FOLDER, history_instant};
use file::{Entry, FileReader, FileWriter};

const FILES_IN_A_LEVEL: usize = 3;
/// A level is one digit of a file's name.
const TOP_LEVEL: u8 = 9;
/// Files are read and merged in memory, so those that would pass this size stay apart.
const MAX_MERGED_BYTES: u64 = 8 << 20;
/// A manifest and its files outlive this many successors, for readers who have begun with it.
const KEPT_VERSIONS: u32 = 3;
const CONCURRENT_READS: usize = 16;

/// The current manifest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Zero until something is archived.
    version: u32,
    /// In the order of archival.
    files: Vec<HistoryFile>,
    /// Files that only older manifests list, each with the last version that does.
    retired: Vec<(u32, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HistoryFile {
    first_requested: InstantTime,
    last_requested: InstantTime,
    pub last_completed: InstantTime,
    level: u8,
    pub size: u64,
    /// If another writer named it in a way that its times do not give back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    odd_name: Option<String>,
}

impl HistoryFile {
    pub fn name(&self) -> String {
        let (first, last) = (self.first_requested, self.last_requested);
        let usual = || format!("{first}_{last}_{}.parquet", self.level);
        self.odd_name.clone().unwrap_or_else(usual)
    }

    fn take_in(&mut self, other: &Self) {
        self.first_requested = self.first_requested.min(other.first_requested);
        self.last_requested = self.last_requested.max(other.last_requested);
        self.last_completed = self.last_completed.max(other.last_completed);
    }
}

/// A move of instants from the active timeline into the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archival {
    /// As it is afterwards.
    pub history: History,
    pub instants: Vec<Instant>,
    /// History files that no kept manifest lists.
    obsolete: Vec<String>,
}

impl History {
    /// Writes the history file for `instants`, which are completed and on the active timeline.
    /// No reader sees it before [`Archival::publish`].
    pub async fn prepare(
        &self,
        store: &dyn Store,
        env: &Env,
        mut instants: Vec<Instant>,
    ) -> Result<Archival> {
        instants.sort_by_key(|instant| instant.state);
        let mut file = span_of(&instants)?;
        let mut files = self.files.clone();
        let mut merged = Vec::new();
        while let Some(start) = files.len().checked_sub(FILES_IN_A_LEVEL)
            && file.level < TOP_LEVEL
            && files[start..].iter().all(|it| it.level == file.level)
            && (files[start..].iter().chain(&merged).map(|it| it.size)).sum::<u64>()
                <= MAX_MERGED_BYTES
        {
            merged.splice(..0, files.drain(start..));
            file.level += 1;
        }

        let mut writer = FileWriter::new()?;
        for older in &merged {
            file.take_in(older);
            let reader = self.open(store, older).await?;
            writer = env.blocking(move || writer.copy(reader)).await?;
        }
        let entries = stream::iter(instants.clone()).map(|instant| read_active(store, instant));
        let mut entries = entries.buffered(CONCURRENT_READS).chunks(CONCURRENT_READS);
        while let Some(chunk) = entries.next().await {
            let chunk = chunk.into_iter().collect::<Result<Vec<_>>>()?;
            writer = env.blocking(move || writer.add(&chunk)).await?;
        }
        let content = env.blocking(move || writer.finish()).await?;
        file.size = content.len() as u64;
        let name = file.name();
        if self.files.iter().any(|it| it.name() == name) {
            return Err(Error::internal(format!("{name} is archived already")));
        }
        store.put(&path_of(&name), content).await?;

        files.push(file);
        let version = self.version + 1;
        let newly_retired = merged.iter().map(|it| (self.version, it.name()));
        let retired = self.retired.iter().cloned().chain(newly_retired);
        let (retired, obsolete): (_, Vec<_>) =
            retired.partition(|(listed, _)| listed + KEPT_VERSIONS > version);
        Ok(Archival {
            history: Self {
                version,
                files,
                retired,
            },
            instants,
            obsolete: obsolete.into_iter().map(|(_, name)| name).collect(),
        })
    }

    /// The archived instants that completed after `after`, each with the content of its completed
    /// file. They come archival by archival, and within one by completion time.
    ///
    /// Fails with `Aborted` if later archivals have deleted a file that is still to be read.
    pub fn read(
        &self,
        store: Arc<dyn Store>,
        env: &Env,
        after: Option<InstantTime>,
    ) -> BoxStream<'static, Result<(Instant, Bytes)>> {
        let (history, env) = (self.clone(), env.clone());
        let bound = after.map(State::Completed);
        Box::pin(try_stream! {
            for file in history.files.iter().filter(|it| Some(it.last_completed) > after) {
                let mut reader = history.open(&*store, file).await?;
                loop {
                    let read = move || Ok((reader.next_entries()?, reader));
                    let (Some(entries), rest) = env.blocking(read).await? else { break };
                    reader = rest;
                    for entry in entries.into_iter().filter(|it| Some(it.instant.state) > bound) {
                        yield (entry.instant, entry.metadata);
                    }
                }
            }
        })
    }

    async fn open(&self, store: &dyn Store, file: &HistoryFile) -> Result<FileReader> {
        let path = path_of(&file.name());
        match store.get(&path).await {
            Ok(content) => FileReader::new(format!("{}/{path}", store.location()), content),
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && store.size(&manifest_path(self.version)).await?.is_none() =>
            {
                Err(Error::aborted(format!(
                    "the history of {} was reorganised while it was being read",
                    store.location()
                )))
            }
            Err(error) => Err(error.missing_is_data_loss()),
        }
    }
}

impl Archival {
    /// Can be repeated. Each step is durable before the next, so an instant is never in neither
    /// place, and never looks pending.
    pub async fn publish(&self, store: &dyn Store) -> Result<()> {
        let History { version, files, .. } = &self.history;
        let entry = |file: &HistoryFile| json!({"fileName": file.name(), "fileLen": file.size});
        let manifest = json!({"files": files.iter().map(entry).collect::<Vec<_>>()});
        store
            .put(&manifest_path(*version), manifest.to_string().into())
            .await?;
        // Hadoop would refuse the new version beside the checksum of one that it wrote.
        store
            .delete(&[checksum_path(&path_of("_version_"))])
            .await?;
        store
            .put(&path_of("_version_"), version.to_string().into())
            .await?;

        let earlier = self.instants.iter().flat_map(Instant::earlier_paths);
        store.delete(&earlier.collect::<Vec<_>>()).await?;
        let mut by_age = self.instants.clone();
        by_age.sort_by_key(|instant| instant.requested);
        // A reader who met a gap in the timeline would take that instant's files for uncommitted.
        let completed: Vec<_> = by_age.iter().map(Instant::path).collect();
        store.delete_in_order(&completed).await?;
        let dropped = version.checked_sub(KEPT_VERSIONS).filter(|it| *it > 0);
        let mut paths = Vec::from_iter(dropped.map(manifest_path));
        paths.extend(self.obsolete.iter().map(|name| path_of(name)));
        paths.extend(self.old_schema_histories(store).await?);
        store.delete(&paths).await
    }

    /// Each has all that the one before it has, so only the last is needed.
    async fn old_schema_histories(&self, store: &dyn Store) -> Result<Vec<String>> {
        let files = store.list(HISTORY_FOLDER).await?.into_iter();
        let files = files.filter_map(|file| Some((history_instant(&file.path)?, file.path)));
        let mut files: Vec<_> = files.collect();
        let last = files.iter().map(|(time, _)| *time).max();
        let is_archived = |time| self.instants.iter().any(|it| it.requested == time);
        files.retain(|(time, _)| Some(*time) < last && is_archived(*time));
        Ok(files.into_iter().map(|(_, path)| path).collect())
    }
}

fn path_of(name: &str) -> String {
    format!("{TIMELINE_FOLDER}/history/{name}")
}

fn manifest_path(version: u32) -> String {
    path_of(&format!("manifest_{version}"))
}

/// A file of level 0 for `instants`, with no size yet.
fn span_of(instants: &[Instant]) -> Result<HistoryFile> {
    let mut span: Option<HistoryFile> = None;
    for instant in instants {
        let State::Completed(last_completed) = instant.state else {
            return Err(Error::internal(format!("{} is pending", instant.path())));
        };
        let one = HistoryFile {
            first_requested: instant.requested,
            last_requested: instant.requested,
            last_completed,
            level: 0,
            size: 0,
            odd_name: None,
        };
        span.get_or_insert_with(|| one.clone()).take_in(&one);
    }
    span.ok_or_else(|| Error::internal("an archival needs an instant"))
}

async fn read_active(store: &dyn Store, instant: Instant) -> Result<Entry> {
    let metadata = store.get(&instant.path()).await;
    let metadata = metadata.map_err(Error::missing_is_data_loss)?;
    let services = [
        Action::Compaction,
        Action::LogCompaction,
        Action::Clustering,
        Action::Clean,
    ];
    let began_as = |it: &Action| it.completes_as() == instant.action.completes_as();
    let mut plan = None;
    if let Some(action) = services.into_iter().find(began_as) {
        let request = Instant {
            action,
            state: State::Requested,
            ..instant
        };
        plan = match store.get(&request.path()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(read?),
        };
    }
    Ok(Entry {
        instant,
        metadata,
        plan,
    })
}
