use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, ErrorKind, Result};
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileReader;
use object_store::{ObjectStoreExt, RenameTargetMode, coalesce_ranges};

use super::draft::Draft;
use super::{NameNode, call, if_present, key_of, path_of, write_failed};
use crate::store::{runs_by_folder, target_of_draft};
use crate::{FileInfo, Location, NameFilter, Store, Upload};

const CALLS_AT_ONCE: usize = 16;
/// Reading this much that nobody wants is cheaper than asking a DataNode again.
const MAX_GAP_BYTES: u64 = 64 << 10;

#[derive(Debug)]
pub(super) struct HdfsStore {
    pub(super) name_node: Arc<NameNode>,
    pub(super) root: Location,
    pub(super) scratch: Location,
}

impl HdfsStore {
    async fn open(&self, place: &Location) -> Result<FileReader> {
        call("read", place, self.name_node.client.read(path_of(place))).await
    }

    /// Whole and closed, but without its name.
    async fn draft(&self, place: Location, content: Bytes) -> Result<Draft> {
        let mut draft = Draft::create(&self.name_node, &self.scratch, place).await?;
        draft.write(content).await?;
        draft.close().await?;
        Ok(draft)
    }

    /// Also gives `folder` back, with `None` if it is missing.
    async fn entries(&self, folder: String) -> Result<(String, Option<Vec<FileStatus>>)> {
        let place = match folder.as_str() {
            "" => self.root.clone(),
            folder => self.root.join(folder)?,
        };
        if place == self.scratch {
            return Ok((folder, None));
        }
        let list = self.name_node.client.list_status(path_of(&place), false);
        let mut entries = if_present(call("list", &place, list).await)?;
        // A file lists as itself.
        entries.take_if(|all| {
            all.iter()
                .any(|it| it.path.trim_end_matches('/') == path_of(&place))
        });
        Ok((folder, entries))
    }

    async fn walk(&self, folder: &str, with_empty_folders: bool) -> Result<Vec<FileInfo>> {
        let (mut level, mut files) = (vec![folder.to_owned()], Vec::new());
        while !level.is_empty() {
            let folders = stream::iter(std::mem::take(&mut level));
            let mut listings = folders
                .map(|it| self.entries(it))
                .buffer_unordered(CALLS_AT_ONCE);
            while let Some((folder, entries)) = listings.try_next().await? {
                if with_empty_folders
                    && !folder.is_empty()
                    && entries.as_ref().is_some_and(Vec::is_empty)
                {
                    let path = folder.clone();
                    files.push(FileInfo { path, size: 0 });
                }
                for entry in entries.into_iter().flatten() {
                    let name = entry.path.rsplit('/').next().unwrap_or_default();
                    let path = format!("{folder}/{name}")
                        .trim_start_matches('/')
                        .to_owned();
                    let size = entry.length as u64;
                    match entry.isdir {
                        true => level.push(path),
                        false => files.push(FileInfo { path, size }),
                    }
                }
            }
        }
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    async fn delete_one(&self, path: &str) -> Result<()> {
        let place = self.root.join(path)?;
        call(
            "delete",
            &place,
            self.name_node.objects.delete(&key_of(&place)?),
        )
        .await
    }

    async fn delete_tree(&self, folder: &Location) -> Result<()> {
        let delete = self.name_node.client.delete(path_of(folder), true);
        call("delete", folder, delete).await.map(drop)
    }

    fn has_no_locks<T>(&self) -> Result<T> {
        Err(Error::invalid(format!("{} has no file locks", self.root)))
    }
}

async fn read(file: &FileReader, place: &Location, range: Range<u64>) -> Result<Bytes> {
    let length = (range.end - range.start) as usize;
    let mut parts = Box::pin(file.read_range_stream(range.start as usize, length));
    let mut content = Vec::with_capacity(length);
    while content.len() < length {
        let part = call("read", place, parts.try_next()).await?;
        let ended = || Error::unavailable(format!("cannot read {place}: its blocks ended early"));
        content.extend_from_slice(&part.ok_or_else(ended)?);
    }
    // At its end the stream gives its connection back for the next read.
    call("read", place, parts.try_next()).await?;
    Ok(content.into())
}

#[async_trait]
impl Store for HdfsStore {
    fn location(&self) -> &Location {
        &self.root
    }

    async fn get(&self, path: &str) -> Result<Bytes> {
        let place = self.root.join(path)?;
        let file = self.open(&place).await?;
        read(&file, &place, 0..file.file_length() as u64).await
    }

    async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let place = self.root.join(path)?;
        let file = self.open(&place).await?;
        let size = file.file_length() as u64;
        if let Some(range) = ranges.iter().find(|it| it.start > it.end || it.end > size) {
            return Err(Error::data_loss(format!(
                "cannot read bytes {range:?} of {place}, which has {size}"
            )));
        }
        let (file, place) = (&file, &place);
        let fetch = move |range: Range<u64>| async move {
            match range.is_empty() {
                true => Ok(Bytes::new()),
                false => read(file, place, range).await,
            }
        };
        coalesce_ranges(ranges, fetch, MAX_GAP_BYTES).await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        let place = self.root.join(path)?;
        let key = key_of(&place)?;
        let head = async {
            match self.name_node.objects.head(&key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                found => found.map(|file| Some(file.size)),
            }
        };
        call("read", &place, head).await
    }

    async fn put_all(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        let files = (files.into_iter())
            .map(|(path, content)| Ok((self.root.join(&path)?, content)))
            .collect::<Result<Vec<_>>>()?;
        // Closing a file can take half a second, so the drafts are written side by side.
        let drafts = stream::iter(files).map(|(place, content)| self.draft(place, content));
        let mut drafts = drafts.buffered(CALLS_AT_ONCE);
        while let Some(draft) = drafts.try_next().await? {
            (draft.rename(RenameTargetMode::Overwrite).await).map_err(write_failed)?;
        }
        Ok(())
    }

    async fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool> {
        let draft = self.draft(self.root.join(path)?, content).await?;
        let Err(error) = draft.rename(RenameTargetMode::Create).await else {
            return Ok(true);
        };
        // The NameNode says the same of a file that is in the way of a folder.
        if error.kind() == ErrorKind::AlreadyExists && self.size(path).await?.is_some() {
            return Ok(false);
        }
        Err(write_failed(error))
    }

    async fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        let draft = Draft::create(&self.name_node, &self.scratch, self.root.join(path)?).await?;
        Ok(Box::new(draft))
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        self.walk(folder, false).await
    }

    async fn list_with_empty_folders(&self) -> Result<Vec<FileInfo>> {
        self.walk("", true).await
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        for run in runs_by_folder(paths) {
            let paths = stream::iter(run).map(Ok);
            (paths.try_for_each_concurrent(CALLS_AT_ONCE, |path| self.delete_one(path))).await?;
        }
        Ok(())
    }

    async fn delete_in_order(&self, paths: &[String]) -> Result<()> {
        for path in paths {
            self.delete_one(path).await?;
        }
        Ok(())
    }

    async fn delete_all(&self) -> Result<()> {
        self.delete_tree(&self.root).await
    }

    async fn sweep_scratch(&self) -> Result<()> {
        self.delete_tree(&self.scratch).await
    }

    async fn cancel_puts(&self, is_stale: &NameFilter<'_>) -> Result<()> {
        let list = (self.name_node.client).list_status(path_of(&self.scratch), false);
        let drafts = if_present(call("list", &self.scratch, list).await)?;
        for draft in drafts.unwrap_or_default() {
            let name = draft.path.rsplit('/').next().unwrap_or_default();
            if is_stale(target_of_draft(name)) {
                self.delete_tree(&self.scratch.join(name)?).await?;
            }
        }
        Ok(())
    }

    /// The NameNode has logged a change before it answers.
    async fn sync_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }

    async fn try_lock(&self, _path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        self.has_no_locks()
    }

    async fn try_lock_shared(&self, _path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        self.has_no_locks()
    }
}
