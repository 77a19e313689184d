use std::ffi::OsString;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::disk::{Disk, Kind, NewFile, OpenFile, Sharing, if_present};

#[derive(Debug)]
pub(crate) struct SystemDisk;

impl Disk for SystemDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn NewFile>> {
        Ok(Box::new(File::create_new(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn OpenFile>> {
        Ok(Box::new(File::open(path)?))
    }

    #[cfg(target_os = "linux")]
    fn read_at_once(
        &self,
        path: &Path,
        ranges: &[std::ops::Range<u64>],
    ) -> Option<Vec<bytes::Bytes>> {
        crate::page_cache::read(path, ranges)
    }

    fn kind(&self, path: &Path) -> io::Result<Kind> {
        fs::metadata(path).map(kind_of)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let Some(kind) = if_present(self.kind(&entry.path()))? else {
                continue;
            };
            if kind != Kind::Folder || !entry.file_type()?.is_symlink() {
                entries.push((entry.file_name(), kind));
            }
        }
        Ok(entries)
    }

    fn remove_tree(&self, folder: &Path) -> io::Result<()> {
        fs::remove_dir_all(folder)
    }

    fn try_lock(&self, path: &Path, sharing: Sharing) -> io::Result<Option<Box<dyn Send + Sync>>> {
        let file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .open(path)?;
        let locked = match sharing {
            Sharing::Exclusive => file.try_lock(),
            Sharing::Shared => file.try_lock_shared(),
        };
        match locked {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        match fs::canonicalize(path) {
            // Not merely absent: whatever appears at its target later would be reached through it.
            Err(error) if error.kind() == io::ErrorKind::NotFound && path.is_symlink() => Err(
                io::Error::new(io::ErrorKind::InvalidFilename, "a dangling symbolic link"),
            ),
            result => result,
        }
    }
}

fn kind_of(metadata: Metadata) -> Kind {
    let size = metadata.len();
    if metadata.is_dir() {
        Kind::Folder
    } else {
        Kind::File { size }
    }
}

impl NewFile for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}

impl OpenFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }
}
