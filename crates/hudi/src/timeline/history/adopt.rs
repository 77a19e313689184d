//! Taking up the history that another writer began.

use grebe_base::{Env, Error, Result};
use grebe_storage::Store;
use serde::Deserialize;

use super::file::FileReader;
use super::{History, HistoryFile, manifest_path, path_of};
use crate::base_file::damaged_file;
use crate::timeline::container::MAX_COUNT;
use crate::{Instant, InstantTime, State, TIMELINE_FOLDER};

/// Java counts them in an `int`.
const MAX_VERSION: u32 = i32::MAX as u32;

#[derive(Deserialize)]
struct Manifest {
    files: Vec<ManifestEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManifestEntry {
    file_name: String,
    file_len: u64,
}

impl History {
    /// A file's last completion is not known until [`HistoryFile::read_with`] has read it.
    pub(crate) async fn load(store: &dyn Store) -> Result<Self> {
        let listing = store.list(&format!("{TIMELINE_FOLDER}/history")).await?;
        let prefix = path_of("manifest_");
        let versions =
            (listing.iter()).filter_map(|it| it.path.strip_prefix(&prefix)?.parse().ok());
        let Some(mut version) = versions.max() else {
            return Ok(Self::default());
        };
        let pointer = path_of("_version_");
        if listing.iter().any(|file| file.path == pointer) {
            let stated = store.get(&pointer).await;
            let stated = stated.map_err(Error::missing_is_data_loss)?;
            version = (String::from_utf8_lossy(&stated).trim().parse()).unwrap_or(version);
        }
        let path = manifest_path(version);
        if version > MAX_VERSION {
            return Err(damaged_file(store, &path, "its number is too great"));
        }
        let content = store.get(&path).await;
        let manifest = serde_json::from_slice(&content.map_err(Error::missing_is_data_loss)?);
        let manifest: Manifest = manifest.map_err(|cause| damaged_file(store, &path, cause))?;
        let files = manifest.files.into_iter().map(HistoryFile::of);
        let files: Option<Vec<_>> = files.collect();
        let mut files = files.ok_or_else(|| damaged_file(store, &path, "an entry is malformed"))?;
        files.sort_by_key(|file| file.last_requested);
        Ok(Self {
            version,
            files,
            retired: Vec::new(),
        })
    }

    /// Oldest first.
    pub(crate) fn files_mut(&mut self) -> &mut [HistoryFile] {
        &mut self.files
    }
}

impl HistoryFile {
    fn of(entry: ManifestEntry) -> Option<Self> {
        let mut parts = entry.file_name.strip_suffix(".parquet")?.split('_');
        let first_requested = InstantTime::parse_stored(parts.next()?)?;
        let last_requested = InstantTime::parse_stored(parts.next()?)?;
        let mut file = Self {
            first_requested,
            last_requested,
            last_completed: last_requested,
            level: parts.next()?.parse().ok()?,
            size: entry.file_len,
            odd_name: None,
        };
        file.odd_name = Some(entry.file_name.clone()).filter(|name| *name != file.name());
        (parts.next().is_none() && file.size <= MAX_COUNT).then_some(file)
    }

    /// What `parse` makes of each instant and the content of its completed file.
    pub async fn read_with<T: Send + 'static>(
        &mut self,
        store: &dyn Store,
        env: &Env,
        parse: fn(Instant, &[u8]) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let path = path_of(&self.name());
        let content = store.get(&path).await;
        let content = content.map_err(Error::missing_is_data_loss)?;
        let (place, mut last) = (format!("{}/{path}", store.location()), self.last_completed);
        let read = move || {
            let (mut reader, mut parsed) = (FileReader::new(place.clone(), content)?, Vec::new());
            while let Some(entries) = reader.next_entries()? {
                for entry in entries {
                    if let State::Completed(completed) = entry.instant.state {
                        last = last.max(completed);
                    }
                    let item = parse(entry.instant, &entry.metadata);
                    parsed.extend(item.map_err(|error| error.context(&place))?);
                }
            }
            Ok((parsed, last))
        };
        let parsed;
        (parsed, self.last_completed) = env.blocking(read).await?;
        Ok(parsed)
    }
}
