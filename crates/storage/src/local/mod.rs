//! Stores on a POSIX file system.
//!
//! A put writes a draft in the scratch folder, syncs it, renames it into place and syncs the
//! folder that it went to: two syncs, or one for an empty file. Each call makes one hop to a
//! blocking thread.

mod draft;
mod folders;
mod store;
#[cfg(test)]
mod tests;
mod upload;

use std::io;
use std::path::Path;
use std::sync::Arc;

use grebe_base::{Env, Error, ErrorKind, Result};

use crate::disk::{Disk, if_present};
use crate::{Location, Store, Stores};
use folders::DurableFolders;
use store::LocalStore;

/// What the stores of one process share.
#[derive(Debug)]
struct Volume {
    disk: Box<dyn Disk>,
    folders: DurableFolders,
    env: Env,
}

#[derive(Debug)]
pub(crate) struct LocalStores(Arc<Volume>);

impl LocalStores {
    pub(crate) fn new(disk: impl Disk + 'static, env: &Env) -> Self {
        Self(Arc::new(Volume {
            disk: Box::new(disk),
            folders: DurableFolders::default(),
            env: env.clone(),
        }))
    }
}

impl Stores for LocalStores {
    fn open(&self, location: &Location, scratch: &str) -> Result<Arc<dyn Store>> {
        local_path(location)?;
        Ok(Arc::new(LocalStore {
            volume: self.0.clone(),
            scratch: location.join(scratch)?.into_path().into(),
            root: location.clone(),
        }))
    }

    fn resolve(&self, location: &Location) -> Result<Location> {
        let path = local_path(location)?;
        for (missing, ancestor) in path.ancestors().enumerate() {
            let resolved = if_present(self.0.disk.canonicalize(ancestor));
            if let Some(mut resolved) = resolved.map_err(failed("resolve", ancestor))? {
                resolved.extend(path.iter().skip(path.iter().count() - missing));
                return Location::from_path(&resolved);
            }
        }
        Ok(location.clone())
    }
}

fn local_path(location: &Location) -> Result<&Path> {
    if !location.is_local() {
        return Err(Error::invalid(format!("{location} is not a local path")));
    }
    Ok(location.as_path())
}

fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        let kind = match error.kind() {
            io::ErrorKind::StorageFull
            | io::ErrorKind::QuotaExceeded
            | io::ErrorKind::FileTooLarge => ErrorKind::ResourceExhausted,
            io::ErrorKind::InvalidFilename => ErrorKind::InvalidArgument,
            _ => ErrorKind::Unavailable,
        };
        Error::new(kind, format!("cannot {verb} {}: {error}", path.display()))
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
