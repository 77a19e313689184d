//! The timeline of any of the three versions, and what its commits say.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Env, Error, Result};
use grebe_storage::Store;

use super::CONCURRENT_READS;
use crate::base_file::damaged_file;
use crate::file_names::split_path;
use crate::timeline::latest_states;
use crate::{
    Action, CommitMetadata, History, Instant, InstantTime, Operation, State, TIMELINE_FOLDER,
};

const OLD_TIMELINE_FOLDER: &str = ".hoodie";
/// The newest history files are read up to this size. Older commits are known only by their files.
const MAX_HISTORY_BYTES: u64 = 32 << 20;

/// The files of the active timeline. They change with every step of every writer.
pub(super) async fn timeline_paths(store: &dyn Store, version: u8) -> Result<Vec<String>> {
    let folder = match version {
        6 => OLD_TIMELINE_FOLDER,
        _ => TIMELINE_FOLDER,
    };
    let is_instant = |path: &String| {
        let (parent, name) = split_path(path);
        matches!(parent, OLD_TIMELINE_FOLDER | TIMELINE_FOLDER)
            && name.starts_with(|first: char| first.is_ascii_digit())
            && !name.ends_with(".tmp")
    };
    let files = store.list(folder).await?.into_iter();
    Ok(files.map(|file| file.path).filter(is_instant).collect())
}

pub(super) struct Timeline {
    /// By requested time.
    pub instants: Vec<Instant>,
    /// By the path that a file would have in version 9.
    stored_paths: HashMap<String, String>,
}

impl Timeline {
    pub fn of(paths: &[String]) -> Result<Self> {
        let modern = paths.iter().map(|path| (modern_path(path), path.clone()));
        let stored_paths: HashMap<_, _> = modern.collect();
        let mut sorted: Vec<_> = stored_paths.keys().map(String::as_str).collect();
        sorted.sort_unstable();
        Ok(Self {
            instants: latest_states(sorted.into_iter())?,
            stored_paths,
        })
    }

    pub fn stored_path(&self, instant: &Instant) -> String {
        let path = instant.path();
        self.stored_paths.get(&path).cloned().unwrap_or(path)
    }

    pub fn has_old_names(&self) -> bool {
        (self.stored_paths.iter()).any(|(modern, stored)| modern != stored)
    }

    /// The last instant with no milliseconds, whose rows no query for a commit time would find.
    pub fn last_in_seconds(&self) -> Option<InstantTime> {
        let names = self.stored_paths.values().map(|path| split_path(path).1);
        let times = names.filter_map(|name| name.split(['.', '_']).next());
        let in_seconds = times.filter(|time| time.len() == 14);
        in_seconds.filter_map(InstantTime::parse_stored).max()
    }

    /// Hudi takes every file from before this instant for committed.
    pub fn start(&self) -> Option<InstantTime> {
        let is_saved = |time| {
            let mut instants = self.instants.iter();
            instants.any(|it| it.action == Action::Savepoint && it.requested == time)
        };
        let writes = self.instants.iter().filter(|it| it.is_commit());
        let times = writes.map(|it| it.requested);
        (times.clone().find(|time| !is_saved(*time))).or(times.min())
    }
}

/// Where no completion time is recorded, the requested time stands in.
fn modern_path(path: &str) -> String {
    let name = split_path(path).1;
    let (times, suffix) = name.split_once('.').unwrap_or((name, ""));
    let is_completed = !suffix.ends_with("inflight") && !suffix.ends_with("requested");
    let (requested, completed) = times.split_once('_').unwrap_or((times, times));
    let [requested, completed] = [requested, completed].map(InstantTime::parse_stored);
    match requested.zip(completed) {
        Some((requested, completed)) if is_completed => {
            format!("{TIMELINE_FOLDER}/{requested}_{completed}.{suffix}")
        }
        Some((requested, _)) => format!("{TIMELINE_FOLDER}/{requested}.{suffix}"),
        None => path.to_owned(),
    }
}

/// A completed write as its file has it.
#[derive(Debug)]
pub(super) struct Recorded {
    pub instant: Instant,
    pub completed: InstantTime,
    /// With no extra metadata.
    pub metadata: Arc<CommitMetadata>,
    pub avro_schema: Option<Arc<str>>,
    pub schema_with_ids: Option<Arc<str>>,
}

impl Recorded {
    fn parse(instant: Instant, content: &[u8]) -> Result<Self> {
        let State::Completed(completed) = instant.state else {
            return Err(Error::internal("a pending instant has no record"));
        };
        let mut metadata = CommitMetadata::from_stored(content)?;
        match instant.action {
            Action::Compaction => metadata.operation = Operation::Compact,
            Action::LogCompaction => metadata.operation = Operation::LogCompact,
            _ => {}
        }
        let extra = std::mem::take(&mut metadata.extra);
        // A delete may carry an empty text, or Avro's null, in place of a schema.
        let schema = |key| extra.get(key).filter(|it| it.trim_start().starts_with('{'));
        Ok(Self {
            instant,
            completed,
            metadata: Arc::new(metadata),
            avro_schema: schema("schema").map(|it| it.as_str().into()),
            schema_with_ids: schema("latest_schema").map(|it| it.as_str().into()),
        })
    }

    /// Most commits repeat the schema of the one before.
    fn share_schemas(&mut self, other: &Self) {
        if (&self.avro_schema, &self.schema_with_ids)
            == (&other.avro_schema, &other.schema_with_ids)
        {
            self.avro_schema.clone_from(&other.avro_schema);
            self.schema_with_ids.clone_from(&other.schema_with_ids);
        }
    }
}

/// The completed writes that a survey has read.
#[derive(Debug, Default)]
pub(super) struct Records {
    /// By requested time, active and archived.
    pub writes: BTreeMap<InstantTime, Arc<Recorded>>,
    /// By the name of a history file: its last completion, and its writes.
    archives: HashMap<String, (InstantTime, Vec<InstantTime>)>,
    /// Some archived commits were not read.
    pub is_partial: bool,
}

impl Records {
    fn add(&mut self, mut write: Recorded) {
        if let Some((_, before)) = self.writes.range(..write.instant.requested).next_back() {
            write.share_schemas(before);
        }
        self.writes.insert(write.instant.requested, Arc::new(write));
    }

    pub async fn read_active(
        &mut self,
        store: &dyn Store,
        env: &Env,
        timeline: &Timeline,
        earlier: Option<&Self>,
    ) -> Result<()> {
        let mut unread = Vec::new();
        let is_completed = |it: &&Instant| matches!(it.state, State::Completed(_));
        for instant in (timeline.instants.iter().filter(is_completed)).filter(|it| it.is_commit()) {
            match earlier.and_then(|it| it.writes.get(&instant.requested)) {
                Some(known) if known.instant == *instant => {
                    self.writes.insert(instant.requested, Arc::clone(known));
                }
                _ => unread.push((*instant, timeline.stored_path(instant))),
            }
        }
        let read = |(instant, path): (Instant, String)| async move {
            let content = store.get(&path).await;
            let content = content.map_err(Error::missing_is_data_loss)?;
            let parsed = env.blocking(move || Recorded::parse(instant, &content));
            parsed.await.map_err(|it| damaged_file(store, &path, it))
        };
        let mut writes = stream::iter(unread).map(read).buffered(CONCURRENT_READS);
        while let Some(write) = writes.try_next().await? {
            self.add(write);
        }
        Ok(())
    }

    pub async fn read_history(
        &mut self,
        store: &dyn Store,
        env: &Env,
        earlier: Option<&Self>,
    ) -> Result<History> {
        let mut history = History::load(store).await?;
        let (mut bytes, mut last_completed) = (0, None);
        for file in history.files_mut().iter_mut().rev() {
            if bytes > MAX_HISTORY_BYTES {
                self.is_partial = true;
                file.last_completed = last_completed.unwrap_or(file.last_completed);
                continue;
            }
            bytes += file.size;
            let name = file.name();
            let known = earlier.and_then(|it| Some((it, it.archives.get(&name)?)));
            let mut times = Vec::new();
            if let Some((earlier, known)) = known {
                (file.last_completed, times) = known.clone();
                let writes = times
                    .iter()
                    .filter_map(|it| earlier.writes.get_key_value(it));
                (self.writes).extend(writes.map(|(time, write)| (*time, Arc::clone(write))));
            } else {
                let parse = |instant: Instant, content: &[u8]| {
                    let write = instant
                        .is_commit()
                        .then(|| Recorded::parse(instant, content));
                    write.transpose()
                };
                for write in file.read_with(store, env, parse).await? {
                    times.push(write.instant.requested);
                    self.add(write);
                }
            }
            last_completed = last_completed.max(Some(file.last_completed));
            self.archives.insert(name, (file.last_completed, times));
        }
        Ok(history)
    }
}
