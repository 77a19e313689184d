use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use grebe_base::{Error, Result, Task};
use tokio::task::{consume_budget, yield_now};

use super::draft::{Draft, in_folder};
use super::upload::LocalUpload;
use super::{Volume, failed, folder_of};
use crate::disk::{Kind, OpenFile, Sharing, if_present};
use crate::store::target_of_draft;
use crate::{FileInfo, Location, NameFilter, Permit, Store, Upload};

/// A larger copy would hold up the other tasks of its thread.
const AT_ONCE_BYTES: u64 = 8 << 20;
const UNYIELDING_BYTES: u64 = 256 << 10;

#[derive(Debug)]
pub(super) struct LocalStore {
    pub(super) volume: Arc<Volume>,
    pub(super) root: Location,
    pub(super) scratch: Arc<Path>,
}

impl LocalStore {
    fn file(&self, path: &str) -> Result<PathBuf> {
        self.root.join(path).map(Location::into_path)
    }

    fn folder(&self, path: &str) -> Result<PathBuf> {
        match path {
            "" => Ok(self.root.as_path().to_owned()),
            path => self.file(path),
        }
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Volume>) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let volume = self.volume.clone();
        self.volume.env.blocking(move || work(&volume))
    }

    async fn walk(&self, folder: &str, with_empty_folders: bool) -> Result<Vec<FileInfo>> {
        let mut unvisited = vec![(self.folder(folder)?, folder.to_owned())];
        let scratch = self.scratch.clone();
        self.run(move |volume| {
            let mut files = Vec::new();
            while let Some((folder, prefix)) = unvisited.pop() {
                if *folder == *scratch {
                    continue;
                }
                let entries = if_present(volume.disk.list(&folder));
                let entries = entries.map_err(failed("list", &folder))?;
                if with_empty_folders
                    && !prefix.is_empty()
                    && entries.as_ref().is_some_and(Vec::is_empty)
                {
                    let path = prefix.clone();
                    files.push(FileInfo { path, size: 0 });
                }
                for (name, kind) in entries.unwrap_or_default() {
                    // No path of a store can name a file whose name is not text.
                    let Some(name) = name.to_str() else { continue };
                    let path = match prefix.as_str() {
                        "" => name.to_owned(),
                        prefix => format!("{prefix}/{name}"),
                    };
                    match kind {
                        Kind::File { size } => files.push(FileInfo { path, size }),
                        Kind::Folder => unvisited.push((folder.join(name), path)),
                    }
                }
            }
            files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
            Ok(files)
        })
        .await
    }

    async fn lock(&self, path: &str, sharing: Sharing) -> Result<Option<Box<dyn Send + Sync>>> {
        let path = self.file(path)?;
        self.run(move |volume| {
            in_folder(volume, &path, || volume.disk.try_lock(&path, sharing))
                .map_err(failed("lock", &path))
        })
        .await
    }
}

#[async_trait]
impl Store for LocalStore {
    fn location(&self) -> &Location {
        &self.root
    }

    async fn get(&self, path: &str) -> Result<Bytes> {
        let path = self.file(path)?;
        self.run(move |volume| {
            let (file, size) = open(volume, &path)?;
            read(&*file, &(0..size)).map_err(failed("read", &path))
        })
        .await
    }

    async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let path = self.file(path)?;
        let lengths = ranges.iter().map(|it| it.end.saturating_sub(it.start));
        let bytes = lengths.fold(0, u64::saturating_add);
        if bytes <= AT_ONCE_BYTES
            && let Some(parts) = self.volume.disk.read_at_once(&path, ranges)
        {
            // A task that only reads and decodes must still give others their turn.
            if bytes > UNYIELDING_BYTES {
                yield_now().await;
            }
            consume_budget().await;
            return Ok(parts);
        }
        let ranges = ranges.to_vec();
        self.run(move |volume| {
            let (file, size) = open(volume, &path)?;
            let is_outside = |range: &&Range<u64>| range.start > range.end || range.end > size;
            if let Some(range) = ranges.iter().find(is_outside) {
                return Err(Error::data_loss(format!(
                    "cannot read bytes {range:?} of {}, which has {size}",
                    path.display()
                )));
            }
            let parts: io::Result<_> = ranges.iter().map(|range| read(&*file, range)).collect();
            parts.map_err(failed("read", &path))
        })
        .await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        let path = self.file(path)?;
        self.run(move |volume| {
            match if_present(volume.disk.kind(&path)).map_err(failed("read", &path))? {
                Some(Kind::File { size }) => Ok(Some(size)),
                Some(Kind::Folder) | None => Ok(None),
            }
        })
        .await
    }

    async fn put_all(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        let files = files
            .into_iter()
            .map(|(path, content)| Ok((self.file(&path)?, content)))
            .collect::<Result<Vec<_>>>()?;
        let (scratch, permit) = (self.scratch.clone(), Permit::current());
        self.run(move |volume| {
            for (path, content) in &files {
                draft(volume, &scratch, path, content)
                    .and_then(|draft| draft.rename_to(path, &permit))
                    .map_err(failed("write", path))?;
            }
            let folders: BTreeSet<_> = files.iter().map(|(path, _)| folder_of(path)).collect();
            for folder in folders {
                let synced = volume.disk.sync_folder(folder);
                synced.map_err(failed("sync", folder))?;
            }
            Ok(())
        })
        .await
    }

    async fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool> {
        let (path, scratch) = (self.file(path)?, self.scratch.clone());
        let permit = Permit::current();
        self.run(move |volume| {
            let put = || {
                let created = draft(volume, &scratch, &path, &content)?.link_to(&path, &permit)?;
                volume.disk.sync_folder(folder_of(&path))?;
                Ok(created)
            };
            put().map_err(failed("write", &path))
        })
        .await
    }

    async fn copy(&self, from: &FileInfo, to: &str) -> Result<()> {
        let (from, to) = (self.file(&from.path)?, self.file(to)?);
        self.run(move |volume| {
            let link = || match in_folder(volume, &to, || volume.disk.link(&from, &to)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => volume.disk.sync_folder(folder_of(&to)),
            };
            link().map_err(failed("write", &to))
        })
        .await
    }

    async fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        let (volume, scratch) = (self.volume.clone(), self.scratch.clone());
        let upload = LocalUpload::new(volume, scratch, self.file(path)?, None);
        Ok(Box::new(upload))
    }

    async fn prepare_put(&self, path: &str, content: Bytes) -> Option<Box<dyn Upload>> {
        let (target, scratch) = (self.file(path).ok()?, self.scratch.clone());
        let prepared = self.run(move |volume| {
            let synced = draft(volume, &scratch, &target, &content).and_then(Draft::synced);
            let draft = synced.map_err(failed("write", &target))?;
            Ok(LocalUpload::new(
                volume.clone(),
                scratch,
                target,
                Some(draft),
            ))
        });
        Some(Box::new(prepared.await.ok()?))
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        self.walk(folder, false).await
    }

    async fn list_with_empty_folders(&self) -> Result<Vec<FileInfo>> {
        self.walk("", true).await
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        let paths = paths.iter().map(|path| self.file(path));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        self.run(move |volume| {
            for run in paths.chunk_by(|a, b| a.parent() == b.parent()) {
                for path in run {
                    if_present(volume.disk.remove(path)).map_err(failed("delete", path))?;
                }
                // Even if all were missing: a killed process may have removed them, unsynced.
                sync_if_present(volume, folder_of(&run[0]))?;
            }
            Ok(())
        })
        .await
    }

    async fn delete_in_order(&self, paths: &[String]) -> Result<()> {
        self.delete(paths).await
    }

    async fn delete_all(&self) -> Result<()> {
        let root = self.folder("")?;
        self.run(move |volume| {
            let removed = if_present(volume.disk.remove_tree(&root));
            volume.folders.forget_under(&root);
            removed.map_err(failed("delete", &root))?;
            sync_if_present(volume, folder_of(&root))
        })
        .await
    }

    async fn sweep_scratch(&self) -> Result<()> {
        self.cancel_puts(&|_| true).await
    }

    async fn cancel_puts(&self, is_stale: &NameFilter<'_>) -> Result<()> {
        let scratch = self.scratch.clone();
        let listed = self.run(move |volume| {
            if_present(volume.disk.list(&scratch)).map_err(failed("list", &scratch))
        });
        let stale: Vec<_> = (listed.await?.into_iter().flatten())
            .filter(|(_, kind)| *kind != Kind::Folder)
            .filter(|(name, _)| is_stale(target_of_draft(&name.to_string_lossy())))
            .map(|(name, _)| self.scratch.join(name))
            .collect();
        self.run(move |volume| {
            for path in stale {
                if_present(volume.disk.remove(&path)).map_err(failed("delete", &path))?;
            }
            Ok(())
        })
        .await
    }

    async fn sync_folder(&self, folder: &str) -> Result<()> {
        let folder = self.folder(folder)?;
        self.run(move |volume| sync_if_present(volume, &folder))
            .await
    }

    async fn try_lock(&self, path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        self.lock(path, Sharing::Exclusive).await
    }

    async fn try_lock_shared(&self, path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        self.lock(path, Sharing::Shared).await
    }
}

fn draft(volume: &Arc<Volume>, scratch: &Path, target: &Path, content: &[u8]) -> io::Result<Draft> {
    let mut draft = Draft::create(volume, scratch, target)?;
    draft.append(content)?;
    Ok(draft)
}

fn sync_if_present(volume: &Volume, folder: &Path) -> Result<()> {
    if_present(volume.disk.sync_folder(folder)).map_err(failed("sync", folder))?;
    Ok(())
}

fn open(volume: &Volume, path: &Path) -> Result<(Box<dyn OpenFile>, u64)> {
    let file = if_present(volume.disk.open(path))
        .map_err(failed("read", path))?
        .ok_or_else(|| Error::not_found(format!("file {} does not exist", path.display())))?;
    let size = file.size().map_err(failed("read", path))?;
    Ok((file, size))
}

fn read(file: &dyn OpenFile, range: &Range<u64>) -> io::Result<Bytes> {
    let length = usize::try_from(range.end - range.start).map_err(io::Error::other)?;
    let mut buffer = vec![0; length];
    file.read_exact_at(&mut buffer, range.start)?;
    Ok(buffer.into())
}
