use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Volume, folder_of};
use crate::Permit;
use crate::disk::NewFile;
use crate::store::draft_name;

/// A file in the scratch folder, removed on drop unless it has been renamed into place.
pub(super) struct Draft {
    volume: Arc<Volume>,
    path: PathBuf,
    file: Box<dyn NewFile>,
    size: u64,
    synced_size: u64,
    renamed: bool,
}

impl Draft {
    pub(super) fn create(volume: &Arc<Volume>, scratch: &Path, target: &Path) -> io::Result<Self> {
        let name = target.file_name().unwrap_or_default().to_string_lossy();
        let path = scratch.join(draft_name(&name, &volume.env));
        let file = in_folder(volume, &path, || volume.disk.create(&path))?;
        Ok(Self {
            volume: volume.clone(),
            path,
            file,
            size: 0,
            synced_size: 0,
            renamed: false,
        })
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !bytes.is_empty() {
            self.file.append(bytes)?;
            self.size += bytes.len() as u64;
        }
        Ok(())
    }

    /// The caller syncs the target's folder.
    pub(super) fn rename_to(mut self, target: &Path, permit: &Permit) -> io::Result<()> {
        self.sync()?;
        permit.check().map_err(io::Error::other)?;
        let disk = &self.volume.disk;
        in_folder(&self.volume, target, || disk.rename(&self.path, target))?;
        self.renamed = true;
        Ok(())
    }

    /// As `rename_to`, but returns false and leaves the target alone if it exists.
    pub(super) fn link_to(mut self, target: &Path, permit: &Permit) -> io::Result<bool> {
        self.sync()?;
        permit.check().map_err(io::Error::other)?;
        let disk = &self.volume.disk;
        match in_folder(&self.volume, target, || disk.link(&self.path, target)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true),
        }
    }

    pub(super) fn synced(mut self) -> io::Result<Self> {
        self.sync().map(|()| self)
    }

    fn sync(&mut self) -> io::Result<()> {
        if self.size > self.synced_size {
            self.file.sync()?;
            self.synced_size = self.size;
        }
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.renamed {
            // What cannot be removed now goes with the next sweep.
            _ = self.volume.disk.remove(&self.path);
        }
    }
}

/// Makes the folder of `path` durable, then runs `create`. Makes the folder again, once, if it was
/// removed behind our back.
pub(super) fn in_folder<T>(
    volume: &Volume,
    path: &Path,
    create: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    let attempt = || {
        volume.folders.ensure(&*volume.disk, folder_of(path))?;
        create()
    };
    match attempt() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            volume.folders.forget_all();
            attempt()
        }
        result => result,
    }
}
