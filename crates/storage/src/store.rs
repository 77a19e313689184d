use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use grebe_base::{Env, Error, Result};

use crate::{FileCache, Location};

/// Leaves room for an id in the 255 bytes that a file system allows.
const LONGEST_TARGET_IN_DRAFT: usize = 200;

const PUTS_AT_ONCE: usize = 64;
const COPIED_AT_ONCE: u64 = 8 << 20;

/// Picks files by their names, without their folders.
pub type NameFilter<'a> = dyn Fn(&str) -> bool + Sync + 'a;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileInfo {
    /// From the store's root.
    pub path: String,
    pub size: u64,
}

/// The files under one root.
///
/// Paths are relative, `/`-separated and literal. Every put makes the folders that it needs, is
/// never partly visible, and is durable on return. A put or delete that fails, or whose future is
/// dropped, may still have taken effect.
///
/// A missing file is `NotFound`, a full disk or bucket `ResourceExhausted`, and any other I/O
/// failure `Unavailable`.
#[async_trait]
pub trait Store: Debug + Send + Sync {
    fn location(&self) -> &Location;

    async fn get(&self, path: &str) -> Result<Bytes>;

    /// A range past the end of the file is `DataLoss`, found before anything is allocated for it.
    async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;

    async fn size(&self, path: &str) -> Result<Option<u64>>;

    async fn put(&self, path: &str, content: Bytes) -> Result<()> {
        self.put_all(vec![(path.to_owned(), content)]).await
    }

    /// The files become visible in order, at the cost of one sync for each folder. A power loss
    /// before the call returns may keep any subset of them.
    async fn put_all(&self, files: Vec<(String, Bytes)>) -> Result<()>;

    /// As many puts at once. It returns when all have ended, even if one fails.
    async fn put_unordered(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        let put = |(path, content): (String, Bytes)| async move { self.put(&path, content).await };
        let puts = stream::iter(files).map(put).buffer_unordered(PUTS_AT_ONCE);
        puts.collect::<Vec<_>>().await.into_iter().collect()
    }

    /// Returns false if the file exists. Either way it is then durable. In object storage the file
    /// may be this call's own, put by an attempt whose reply was lost: read it to tell.
    async fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool>;

    /// A put whose content comes in pieces.
    async fn upload(&self, path: &str) -> Result<Box<dyn Upload>>;

    /// Does ahead of time the part of a put that nobody sees, and leaves the rest to `finish`.
    /// `None` if that fails, or would gain nothing in this store.
    async fn prepare_put(&self, _path: &str, _content: Bytes) -> Option<Box<dyn Upload>> {
        None
    }

    /// A put of the same bytes at `to`, for a file that never changes.
    async fn copy(&self, from: &FileInfo, to: &str) -> Result<()> {
        copy_in_pieces(self, from, to).await
    }

    /// Every file below `folder` (`""` is the root), sorted by path. A missing folder is empty.
    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>>;

    /// Every file below the root, and each empty folder as a file of no bytes, which is how object
    /// storage marks one. Hive says that it has overwritten a partition with nothing in this way.
    async fn list_with_empty_folders(&self) -> Result<Vec<FileInfo>> {
        self.list("").await
    }

    /// A missing file is no error. A run of paths that share a folder goes in bulk, in any order,
    /// and a crash may keep any subset of it. Two runs are never reordered.
    async fn delete(&self, paths: &[String]) -> Result<()>;

    /// Like `delete`, but readers see the files go one by one. In object storage that costs a
    /// request for each.
    async fn delete_in_order(&self, paths: &[String]) -> Result<()>;

    /// Deletes the root folder and all in it, following no symbolic link.
    async fn delete_all(&self) -> Result<()>;

    /// Deletes what crashed puts left behind. Puts that are under way fail.
    async fn sweep_scratch(&self) -> Result<()>;

    /// Makes the puts of these files fail that any process has under way. Object storage cannot.
    async fn cancel_puts(&self, _is_stale: &NameFilter<'_>) -> Result<()> {
        Ok(())
    }

    /// Makes durable what a killed process put in `folder` but had not yet synced.
    async fn sync_folder(&self, folder: &str) -> Result<()>;

    /// Locks the file until the guard is dropped or the process dies. `None` if it is held.
    /// Only a [local](Location::is_local) store has locks.
    async fn try_lock(&self, path: &str) -> Result<Option<Box<dyn Send + Sync>>>;

    /// A lock that excludes only `try_lock`.
    async fn try_lock_shared(&self, path: &str) -> Result<Option<Box<dyn Send + Sync>>>;
}

/// For where storage cannot copy by itself.
pub(crate) async fn copy_in_pieces(
    store: &(impl Store + ?Sized),
    from: &FileInfo,
    to: &str,
) -> Result<()> {
    let mut upload = store.upload(to).await?;
    for start in (0..from.size).step_by(COPIED_AT_ONCE as usize) {
        let range = start..from.size.min(start + COPIED_AT_ONCE);
        for piece in store.get_ranges(&from.path, &[range]).await? {
            upload.write(piece).await?;
        }
    }
    upload.finish().await.map(drop)
}

pub(crate) fn runs_by_folder(paths: &[String]) -> Vec<&[String]> {
    fn folder(path: &str) -> Option<&str> {
        path.rsplit_once('/').map(|(folder, _)| folder)
    }
    paths.chunk_by(|a, b| folder(a) == folder(b)).collect()
}

/// The name in the scratch folder of a file that will be called `target`.
pub(crate) fn draft_name(target: &str, env: &Env) -> String {
    let fits = target.len() <= LONGEST_TARGET_IN_DRAFT;
    format!("{}.{}", if fits { target } else { "long" }, env.new_uuid())
}

pub(crate) fn target_of_draft(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(target, _)| target)
}

/// Dropped before `finish`, it leaves nothing. After a failed or cancelled write, `finish` fails.
#[async_trait]
pub trait Upload: Send {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// Returns the size of the file.
    async fn finish(self: Box<Self>) -> Result<u64>;

    /// As `finish`, for a path that no other put will ever have. A [fenced](crate::fenced) store
    /// deletes the file again if it lands after the node has lost its permit.
    async fn finish_unique(self: Box<Self>) -> Result<u64> {
        self.finish().await
    }
}

pub trait Stores: Debug + Send + Sync {
    /// Does no I/O. Unfinished puts live in `scratch`, a folder under the root that holds nothing
    /// else, so that a reader who lists a data folder never meets one.
    fn open(&self, location: &Location, scratch: &str) -> Result<Arc<dyn Store>>;

    /// Resolves the symbolic links in the part of `location` that exists, and fills in the account
    /// or the NameNode that a URL leaves out.
    fn resolve(&self, location: &Location) -> Result<Location>;

    /// How many requests of each kind have gone to object storage, retries included.
    fn requests(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// For those who read files that never change. The stores themselves do not use it.
    fn cache(&self) -> Option<&Arc<FileCache>> {
        None
    }
}

/// Some imitations of S3 ignore the condition. Two leaders could then both decide. This leaves
/// an empty file named `probe`.
pub async fn check_create_if_absent(store: &dyn Store) -> Result<()> {
    let create = || store.put_if_absent("probe", Bytes::new());
    if create().await? && create().await? {
        return Err(Error::invalid(format!(
            "the storage behind {} overwrote a file that it was told to create only if absent \
             (If-None-Match), so commits would not be safe on it",
            store.location()
        )));
    }
    Ok(())
}
