use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use parking_lot::RwLock;

use crate::disk::{Disk, if_present};

/// Forgetting a folder costs one more sync and nothing else.
const MAX_REMEMBERED: usize = 16 * 1024;

/// The folders whose names this process has synced into their parents.
///
/// That a folder exists proves nothing: another thread, or a killed process, may have made it and
/// not synced it. But a folder is only ever made inside a durable one, so of an existing path only
/// the last name is in doubt.
#[derive(Debug, Default)]
pub(super) struct DurableFolders(RwLock<HashSet<PathBuf>>);

impl DurableFolders {
    pub(super) fn ensure(&self, disk: &dyn Disk, folder: &Path) -> io::Result<()> {
        let Some(parent) = folder.parent() else {
            return Ok(());
        };
        if self.0.read().contains(folder) {
            return Ok(());
        }
        let existed = if_present(disk.kind(folder))?.is_some();
        if !existed {
            self.ensure(disk, parent)?;
            match disk.create_folder(folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                result => result?,
            }
        }
        match disk.sync_folder(parent) {
            // A parent that we cannot read or write, or that has no sync (as above a mount point
            // in a container), is one in which somebody else made the folder.
            Err(error) if existed && is_foreign(&error) => {}
            result => result?,
        }
        let mut known = self.0.write();
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(folder.to_owned());
        Ok(())
    }

    pub(super) fn forget_all(&self) {
        self.0.write().clear();
    }

    pub(super) fn forget_under(&self, root: &Path) {
        self.0.write().retain(|folder| !folder.starts_with(root));
    }
}

fn is_foreign(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::InvalidInput
    )
}
