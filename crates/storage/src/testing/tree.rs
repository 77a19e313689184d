//! Files and folders, each with what it shows and what would outlast a power loss.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::Path;

use rand::Rng;
use rand::rngs::StdRng;

use crate::disk::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NodeId {
    File(usize),
    Folder(usize),
}

#[derive(Clone, Debug, Default)]
pub(super) struct File {
    pub(super) content: Vec<u8>,
    synced_len: usize,
}

impl File {
    pub(super) fn sync(&mut self) {
        self.synced_len = self.content.len();
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Folder {
    names: BTreeMap<OsString, NodeId>,
    /// What each name that has changed since the last sync meant then.
    undo: BTreeMap<OsString, Option<NodeId>>,
}

impl Folder {
    pub(super) fn sync(&mut self) {
        self.undo.clear();
    }

    fn set(&mut self, name: &OsStr, node: Option<NodeId>) -> Option<NodeId> {
        match node {
            Some(node) => self.names.insert(name.to_owned(), node),
            None => self.names.remove(name),
        }
    }
}

#[derive(Clone)]
pub(super) struct Tree {
    pub(super) files: Vec<File>,
    /// The first is the root.
    folders: Vec<Folder>,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            files: Vec::new(),
            folders: vec![Folder::default()],
        }
    }
}

impl std::fmt::Debug for Tree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tree").finish_non_exhaustive()
    }
}

impl Tree {
    pub(super) fn find(&self, path: &Path) -> io::Result<NodeId> {
        let mut names = path.iter().skip(1);
        names.try_fold(NodeId::Folder(0), |node, name| match node {
            NodeId::File(_) => Err(ErrorKind::NotADirectory.into()),
            NodeId::Folder(index) => {
                let child = self.folders[index].names.get(name);
                child.copied().ok_or(ErrorKind::NotFound.into())
            }
        })
    }

    pub(super) fn find_file(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            NodeId::File(index) => Ok(index),
            NodeId::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(super) fn folder(&mut self, path: &Path) -> io::Result<&mut Folder> {
        match self.find(path)? {
            NodeId::Folder(index) => Ok(&mut self.folders[index]),
            NodeId::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub(super) fn kind(&self, node: NodeId) -> Kind {
        match node {
            NodeId::Folder(_) => Kind::Folder,
            NodeId::File(index) => Kind::File {
                size: self.files[index].content.len() as u64,
            },
        }
    }

    pub(super) fn list(&mut self, path: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let names = self.folder(path)?.names.clone().into_iter();
        Ok(names.map(|(name, node)| (name, self.kind(node))).collect())
    }

    pub(super) fn used_bytes(&self) -> u64 {
        let nodes = self.folders.iter().flat_map(|it| it.names.values());
        let sizes = nodes.map(|node| match self.kind(*node) {
            Kind::File { size } => size,
            Kind::Folder => 0,
        });
        sizes.sum()
    }

    /// Points `path` at `node`, or at nothing, until a power loss finds it unsynced.
    pub(super) fn set(&mut self, path: &Path, node: Option<NodeId>) -> io::Result<()> {
        let (parent, name) =
            (path.parent().zip(path.file_name())).ok_or(ErrorKind::InvalidInput)?;
        let folder = self.folder(parent)?;
        let before = folder.set(name, node);
        folder.undo.entry(name.to_owned()).or_insert(before);
        Ok(())
    }

    pub(super) fn add(&mut self, path: &Path, node: NodeId) -> io::Result<()> {
        match self.find(path) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => self.set(path, Some(node)),
        }
    }

    pub(super) fn add_file(&mut self, path: &Path) -> io::Result<usize> {
        self.add(path, NodeId::File(self.files.len()))?;
        self.files.push(File::default());
        Ok(self.files.len() - 1)
    }

    pub(super) fn add_folder(&mut self, path: &Path) -> io::Result<()> {
        self.add(path, NodeId::Folder(self.folders.len()))?;
        self.folders.push(Folder::default());
        Ok(())
    }

    /// Without `luck` all that is unsynced goes. What is left is then durable.
    pub(super) fn lose_unsynced(&mut self, mut luck: Option<&mut StdRng>) {
        for file in &mut self.files {
            let (synced, written) = (file.synced_len, file.content.len());
            let kept = luck
                .as_mut()
                .map(|luck| luck.random_range(synced..=written));
            file.content.truncate(kept.unwrap_or(synced));
            file.sync();
        }
        for folder in &mut self.folders {
            for (name, before) in std::mem::take(&mut folder.undo) {
                if !luck.as_mut().is_some_and(|luck| luck.random()) {
                    folder.set(&name, before);
                }
            }
        }
    }
}
