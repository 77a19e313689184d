use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use object_store::path::Path;
use object_store::{Error as Cause, GetOptions, ObjectStoreExt, PutMode};

use super::Bucket;
use super::upload::CloudUpload;
use crate::location::Service;
use crate::store::copy_in_pieces;
use crate::store::runs_by_folder;
use crate::{FileInfo, Location, Store, Upload};

/// Reading this much that nobody wants is cheaper than another request.
const MAX_GAP_BYTES: u64 = 256 << 10;
/// A longer GET gains nothing, and has more to repeat if it fails.
const MAX_MERGED_BYTES: u64 = 8 << 20;
const REQUESTS_AT_ONCE: usize = 32;
const CREATE_ATTEMPTS: u32 = 4;
/// S3 copies no more in one request.
const MAX_COPY_BYTES: u64 = 5 << 30;

#[derive(Debug)]
pub(super) struct CloudStore {
    pub(super) bucket: Arc<Bucket>,
    pub(super) root: Location,
}

/// A file's name for messages, and for requests.
pub(super) struct Object {
    pub(super) place: Location,
    pub(super) key: Path,
}

impl Object {
    fn at(place: Location) -> Result<Self> {
        // `Path::from` would percent-encode, and so store the file under another name.
        let key = Path::parse(place.bucket_url().map_or("", |url| url.key));
        let key = key.map_err(|cause| Error::invalid(cause).context(&place))?;
        Ok(Self { place, key })
    }

    fn missing(&self) -> Error {
        Error::not_found(format!("file {} does not exist", self.place))
    }

    fn check_range(&self, range: &Range<u64>, size: u64) -> Result<()> {
        if range.start > range.end || range.end > size {
            return Err(Error::data_loss(format!(
                "cannot read bytes {range:?} of {}, which has {size}",
                self.place
            )));
        }
        Ok(())
    }
}

/// Sorted ranges that do not overlap, of which one covers each of these.
fn merge(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|it| it.start);
    ranges.dedup_by(|next, last| {
        let is_near = next.start <= last.end.saturating_add(MAX_GAP_BYTES);
        let joins = next.start < last.end || (is_near && next.end - last.start <= MAX_MERGED_BYTES);
        if joins {
            last.end = last.end.max(next.end);
        }
        joins
    });
    ranges
}

impl CloudStore {
    fn object(&self, path: &str) -> Result<Object> {
        Object::at(self.root.join(path)?)
    }

    fn unreadable(&self, object: &Object, cause: &Cause) -> Error {
        match cause {
            Cause::NotFound { .. } => object.missing(),
            cause => self.bucket.failed("read", &object.place, cause),
        }
    }

    async fn head(&self, object: &Object) -> Result<Option<u64>> {
        match self.bucket.objects.head(&object.key).await {
            Ok(found) => Ok(Some(found.size)),
            Err(Cause::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.unreadable(object, &cause)),
        }
    }

    async fn get_range(&self, object: &Object, range: Range<u64>) -> Result<Bytes> {
        let options = GetOptions::new().with_range(Some(range.clone()));
        match self.bucket.objects.get_opts(&object.key, options).await {
            Ok(reply) => {
                object.check_range(&range, reply.meta.size)?;
                (reply.bytes().await).map_err(|cause| self.unreadable(object, &cause))
            }
            Err(cause) => {
                // The client reports a range that starts past the end like any other failure.
                if matches!(cause, Cause::Generic { .. })
                    && !super::is_judged(&cause)
                    && let Ok(Some(size)) = self.head(object).await
                {
                    object.check_range(&range, size)?;
                }
                Err(self.unreadable(object, &cause))
            }
        }
    }

    async fn delete_in_bulk(&self, paths: &[String]) -> Result<()> {
        let keys = paths.iter().map(|path| Ok(self.object(path)?.key));
        let keys = stream::iter(keys.collect::<Result<Vec<_>>>()?);
        let mut outcomes = self.bucket.objects.delete_stream(keys.map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(Cause::NotFound { .. }) => {}
                Err(cause) => return Err(self.bucket.failed("delete from", &self.root, &cause)),
            }
        }
        Ok(())
    }

    fn has_no_locks<T>(&self) -> Result<T> {
        Err(Error::invalid(format!("{} has no file locks", self.root)))
    }
}

#[async_trait]
impl Store for CloudStore {
    fn location(&self) -> &Location {
        &self.root
    }

    async fn get(&self, path: &str) -> Result<Bytes> {
        let object = self.object(path)?;
        let content = async { self.bucket.objects.get(&object.key).await?.bytes().await };
        (content.await).map_err(|cause| self.unreadable(&object, &cause))
    }

    async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let object = self.object(path)?;
        // HTTP cannot ask for no bytes.
        let (empty, wanted): (Vec<_>, Vec<_>) = ranges.iter().cloned().partition(Range::is_empty);
        if !empty.is_empty() {
            let size = self.head(&object).await?.ok_or_else(|| object.missing())?;
            (empty.iter()).try_for_each(|range| object.check_range(range, size))?;
        }
        let merged = merge(wanted);
        let fetches = stream::iter(merged.clone()).map(|range| self.get_range(&object, range));
        let fetched: Vec<_> = fetches.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let part = |range: &Range<u64>| {
            let at = merged
                .partition_point(|it| it.start <= range.start)
                .checked_sub(1)?;
            let within = |offset: u64| (offset - merged[at].start) as usize;
            let part = fetched[at].get(within(range.start)..within(range.end))?;
            Some(fetched[at].slice_ref(part))
        };
        let part = |range: &Range<u64>| {
            if range.is_empty() {
                Some(Bytes::new())
            } else {
                part(range)
            }
        };
        let parts: Option<_> = ranges.iter().map(part).collect();
        parts.ok_or_else(|| Error::unavailable(format!("a read of {} came short", object.place)))
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.head(&self.object(path)?).await
    }

    async fn put_all(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        let files = (files.into_iter())
            .map(|(path, content)| Ok((self.object(&path)?, content)))
            .collect::<Result<Vec<_>>>()?;
        for (object, content) in files {
            let put = self.bucket.objects.put(&object.key, content.into()).await;
            put.map_err(|cause| self.bucket.failed("write", &object.place, &cause))?;
        }
        Ok(())
    }

    async fn copy(&self, from: &FileInfo, to: &str) -> Result<()> {
        if from.size > MAX_COPY_BYTES {
            return copy_in_pieces(self, from, to).await;
        }
        let (from, to) = (self.object(&from.path)?, self.object(to)?);
        let copied = self.bucket.objects.copy(&from.key, &to.key).await;
        copied.map_err(|cause| self.bucket.failed("write", &to.place, &cause))
    }

    async fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool> {
        let (object, objects) = (self.object(path)?, &self.bucket.objects);
        let mut attempt = 0;
        loop {
            let put = objects.put_opts(&object.key, content.clone().into(), PutMode::Create.into());
            let Err(cause) = put.await else {
                return Ok(true);
            };
            let is_refusal = matches!(
                cause,
                Cause::AlreadyExists { .. } | Cause::Precondition { .. }
            );
            // S3 also refuses while a rival's put is under way, which may yet fail.
            if is_refusal && self.head(&object).await?.is_some() {
                return Ok(false);
            }
            attempt += 1;
            if !is_refusal || attempt == CREATE_ATTEMPTS {
                return Err(self.bucket.failed("write", &object.place, &cause));
            }
            tokio::time::sleep(Duration::from_millis(25 << attempt)).await;
        }
    }

    async fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        let upload = CloudUpload::new(Arc::clone(&self.bucket), self.object(path)?);
        Ok(Box::new(upload))
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        let root = Object::at(self.root.clone())?.key;
        let folder = match folder {
            "" => Object::at(self.root.clone())?,
            folder => self.object(folder)?,
        };
        let mut listing = self.bucket.objects.list(Some(&folder.key));
        let failed = |cause| self.bucket.failed("list", &folder.place, &cause);
        let mut files = Vec::new();
        while let Some(found) = listing.try_next().await.map_err(failed)? {
            let path = found.location.as_ref().strip_prefix(root.as_ref());
            // Consoles and Hadoop mark a folder with an empty object of its name.
            if let Some(path) = path.filter(|_| found.location != folder.key) {
                let (path, size) = (path.trim_start_matches('/').to_owned(), found.size);
                files.push(FileInfo { path, size });
            }
        }
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// A hierarchical namespace in Azure has real folders, which only a listing by levels shows.
    async fn list_with_empty_folders(&self) -> Result<Vec<FileInfo>> {
        let mut files = self.list("").await?;
        if !matches!(
            self.root.bucket_url().map(|it| it.service),
            Some(Service::Azure { .. })
        ) {
            return Ok(files);
        }
        let root = Object::at(self.root.clone())?.key;
        let list = async |folder: Path| {
            let listed = self.bucket.objects.list_with_delimiter(Some(&folder)).await;
            Result::<_>::Ok((
                folder,
                listed.map_err(|cause| self.bucket.failed("list", &self.root, &cause))?,
            ))
        };
        let mut level = vec![root.clone()];
        while !level.is_empty() {
            let listings = stream::iter(std::mem::take(&mut level)).map(list);
            let mut listings = listings.buffered(REQUESTS_AT_ONCE).boxed();
            while let Some((folder, listed)) = listings.try_next().await? {
                if folder != root && listed.objects.is_empty() && listed.common_prefixes.is_empty()
                {
                    let path = folder.as_ref()[root.as_ref().len()..].trim_start_matches('/');
                    files.push(FileInfo {
                        path: path.to_owned(),
                        size: 0,
                    });
                }
                level.extend(listed.common_prefixes);
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.dedup_by(|a, b| a.path == b.path);
        Ok(files)
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        for run in runs_by_folder(paths) {
            self.delete_in_bulk(run).await?;
        }
        Ok(())
    }

    async fn delete_in_order(&self, paths: &[String]) -> Result<()> {
        for path in paths.chunks(1) {
            self.delete_in_bulk(path).await?;
        }
        Ok(())
    }

    async fn delete_all(&self) -> Result<()> {
        let paths: Vec<_> = self.list("").await?.into_iter().map(|it| it.path).collect();
        self.delete_in_bulk(&paths).await
    }

    /// The parts of a killed upload are invisible, and left to the bucket's lifecycle rules.
    async fn sweep_scratch(&self) -> Result<()> {
        Ok(())
    }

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
