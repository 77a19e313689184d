//! The system calls under the local store. They promise what POSIX does and no more: content is
//! durable once its file is synced, and a name once its folder is.

use std::ffi::OsString;
use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

pub(crate) trait Disk: Debug + Send + Sync {
    /// Fails if the file exists.
    fn create(&self, path: &Path) -> io::Result<Box<dyn NewFile>>;
    fn open(&self, path: &Path) -> io::Result<Box<dyn OpenFile>>;
    /// `None` unless all of it can be had without waiting.
    fn read_at_once(&self, _path: &Path, _ranges: &[Range<u64>]) -> Option<Vec<Bytes>> {
        None
    }
    /// Follows symbolic links.
    fn kind(&self, path: &Path) -> io::Result<Kind>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Fails if `to` exists.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    /// Leaves out symbolic links to folders, which could form a cycle.
    fn list(&self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>>;
    /// Follows no symbolic link, and is not atomic.
    fn remove_tree(&self, folder: &Path) -> io::Result<()>;
    /// Creates the file if need be.
    fn try_lock(&self, path: &Path, sharing: Sharing) -> io::Result<Option<Box<dyn Send + Sync>>>;
    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File { size: u64 },
    Folder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Exclusive,
    Shared,
}

pub(crate) trait NewFile: Send {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

pub(crate) trait OpenFile {
    fn size(&self) -> io::Result<u64>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
