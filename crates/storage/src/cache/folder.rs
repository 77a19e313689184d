//! The folder of one process's cache. Processes that share a parent each lock a numbered one.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::segment::SegmentId;
use crate::disk::if_present;

const PRIVATE_FOLDER: u32 = 0o700;
const PRIVATE_FILE: u32 = 0o600;
const MOST_PROCESSES: usize = 1024;
const DEFAULT_LIMIT: u64 = 10 << 30;

#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    _lock: File,
}

fn create_private(path: &Path) -> io::Result<()> {
    (DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER)).create(path)?;
    // This also fails for a folder that another user has made.
    fs::set_permissions(path, Permissions::from_mode(PRIVATE_FOLDER))
}

impl Folder {
    pub fn claim(parent: &Path) -> io::Result<Self> {
        for number in 0..MOST_PROCESSES {
            let path = std::path::absolute(parent)?.join(number.to_string());
            create_private(&path)?;
            let lock = File::open(&path)?;
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, _lock: lock }),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
        }
        Err(io::Error::other(format!(
            "{MOST_PROCESSES} other processes are using it"
        )))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Each with the size of its file, oldest first.
    pub fn segments(&self) -> io::Result<Vec<(SegmentId, u64)>> {
        Ok(self
            .list()?
            .into_iter()
            .map(|(_, id, size)| (id, size))
            .collect())
    }

    pub fn written_before(
        &self,
        among: RangeInclusive<SegmentId>,
        time: SystemTime,
    ) -> io::Result<Vec<SegmentId>> {
        let all = if_present(self.list())?.into_iter().flatten();
        let found = all.filter(|(written, id, _)| *written < Some(time) && among.contains(id));
        Ok(found.map(|(_, id, _)| id).collect())
    }

    fn list(&self) -> io::Result<Vec<(Option<SystemTime>, SegmentId, u64)>> {
        let describe = |entry: fs::DirEntry| {
            let (id, file) = (entry.file_name(), entry.metadata().ok()?);
            Some((
                file.modified().ok(),
                SegmentId::parse(id.to_str()?)?,
                file.len(),
            ))
        };
        let mut found = Vec::from_iter(fs::read_dir(&self.path)?.flatten().filter_map(describe));
        found.sort_unstable();
        Ok(found)
    }

    /// Spills need the disk too, so the cache takes at most a quarter of what it leaves free.
    pub fn default_limit(&self, used: u64) -> u64 {
        let disk = rustix::fs::statvfs(&self.path);
        let free = disk.map_or(u64::MAX, |it| it.f_bavail.saturating_mul(it.f_frsize));
        DEFAULT_LIMIT.min(free.saturating_add(used) / 4)
    }

    pub fn write(&self, id: SegmentId, parts: &[&[u8]]) -> io::Result<()> {
        let mut options = File::options();
        options.write(true).create(true).truncate(true);
        options.mode(PRIVATE_FILE);
        let create = || options.open(self.path.join(id.to_string()));
        let mut file = create().or_else(|_| create_private(&self.path).and_then(|()| create()))?;
        parts.iter().try_for_each(|part| file.write_all(part))
    }

    pub fn delete(&self, segments: &[SegmentId]) {
        for id in segments {
            drop(self.erase(*id));
        }
    }

    pub fn erase(&self, id: SegmentId) -> io::Result<()> {
        if_present(fs::remove_file(self.path.join(id.to_string()))).map(drop)
    }
}
