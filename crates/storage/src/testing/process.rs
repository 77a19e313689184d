//! One process's view of a simulated disk.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::tree::NodeId;
use super::{Space, State, crashed};
use crate::disk::{Disk, Kind, NewFile, OpenFile, Sharing, if_present};

#[derive(Clone, Debug)]
pub(super) struct Process {
    state: Arc<Mutex<State>>,
    crashes_before: u64,
}

impl Process {
    pub(super) fn start(state: Arc<Mutex<State>>) -> Self {
        let crashes_before = state.lock().crashes;
        Self {
            state,
            crashes_before,
        }
    }

    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        let alive = state.crashes == self.crashes_before;
        alive.then_some(state).ok_or_else(crashed)
    }

    fn handle(&self, file: usize) -> Handle {
        let process = self.clone();
        Handle { process, file }
    }
}

impl Disk for Process {
    fn create(&self, path: &Path) -> io::Result<Box<dyn NewFile>> {
        let file = (self.state()?).mutate(Space::Needed, |state| state.tree.add_file(path))?;
        Ok(Box::new(self.handle(file)))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn OpenFile>> {
        let file = self.state()?.tree.find_file(path)?;
        Ok(Box::new(self.handle(file)))
    }

    fn kind(&self, path: &Path) -> io::Result<Kind> {
        let tree = &self.state()?.tree;
        Ok(tree.kind(tree.find(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.state()?.mutate(Space::Needed, |State { tree, .. }| {
            let file = tree.find_file(from)?;
            if_present(tree.find_file(to))?;
            tree.set(to, Some(NodeId::File(file)))?;
            tree.set(from, None)
        })
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.state()?.mutate(Space::Needed, |State { tree, .. }| {
            tree.add(to, NodeId::File(tree.find_file(from)?))
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        (self.state()?).mutate(Space::NotNeeded, |State { tree, .. }| {
            tree.find_file(path)?;
            tree.set(path, None)
        })
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        (self.state()?).mutate(Space::Needed, |state| state.tree.add_folder(path))
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.state()?.mutate(Space::NotNeeded, |state| {
            state.counters.folder_syncs += 1;
            state.tree.folder(path)?.sync();
            Ok(())
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let mut state = self.state()?;
        state.count_read()?;
        state.counters.listings += 1;
        state.tree.list(folder)
    }

    fn remove_tree(&self, folder: &Path) -> io::Result<()> {
        let entries = self.state()?.tree.list(folder)?;
        for (name, kind) in entries {
            match kind {
                Kind::Folder => self.remove_tree(&folder.join(name))?,
                Kind::File { .. } => self.remove(&folder.join(name))?,
            }
        }
        (self.state()?).mutate(Space::NotNeeded, |state| state.tree.set(folder, None))
    }

    fn try_lock(&self, path: &Path, sharing: Sharing) -> io::Result<Option<Box<dyn Send + Sync>>> {
        let mut state = self.state()?;
        let file = match if_present(state.tree.find_file(path))? {
            Some(file) => file,
            None => state.mutate(Space::Needed, |state| state.tree.add_file(path))?,
        };
        let holders = state.locked.entry(NodeId::File(file)).or_default();
        if (holders.iter()).any(|held| [*held, sharing].contains(&Sharing::Exclusive)) {
            return Ok(None);
        }
        holders.push(sharing);
        Ok(Some(Box::new(Lock(self.handle(file)))))
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        self.kind(path).map(|_| path.to_owned())
    }
}

struct Handle {
    process: Process,
    file: usize,
}

impl NewFile for Handle {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.process.state()?.mutate(Space::Needed, |state| {
            let fits = |capacity| state.tree.used_bytes() + bytes.len() as u64 <= capacity;
            if !state.capacity.is_none_or(fits) {
                return Err(ErrorKind::StorageFull.into());
            }
            state.counters.bytes_written += bytes.len() as u64;
            state.tree.files[self.file].content.extend_from_slice(bytes);
            Ok(())
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        self.process.state()?.mutate(Space::NotNeeded, |state| {
            state.counters.file_syncs += 1;
            state.tree.files[self.file].sync();
            Ok(())
        })
    }
}

impl OpenFile for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.process.state()?.tree.files[self.file].content.len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.process.state()?;
        state.count_read()?;
        state.counters.bytes_read += buffer.len() as u64;
        let start = offset as usize;
        let content = &state.tree.files[self.file].content;
        let bytes = content.get(start..start + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}

struct Lock(Handle);

impl Drop for Lock {
    fn drop(&mut self) {
        // A crash has already freed the locks of a dead process, and another may hold them now.
        if let Ok(mut state) = self.0.process.state()
            && let Some(holders) = state.locked.get_mut(&NodeId::File(self.0.file))
        {
            holders.pop();
        }
    }
}
