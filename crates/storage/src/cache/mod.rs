//! Local copies of remote files that never change.
//!
//! A file is cached in aligned segments, each a local file with checksums of its own. Whatever is
//! missing or damaged is fetched again, so nothing here is synced, and the folder may be deleted at
//! any time. For the same reason no failure of the cache reaches a caller.

use std::time::SystemTime;

mod folder;
mod inventory;
mod segment;
#[cfg(test)]
mod tests;
mod upload;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use grebe_base::{Env, Error, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::folder::Folder;
use self::inventory::Inventory;
pub use self::segment::FileId;
use self::segment::{SEGMENT_BYTES, SegmentId};
use crate::{Location, Store, system_stores};

/// The most that waits to be written for callers who have gone on. More is not cached.
const UNAWAITED_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub struct FileCache {
    folder: Folder,
    /// Reads the folder.
    local: Arc<dyn Store>,
    limit: u64,
    inventory: Mutex<Inventory>,
    unawaited: Arc<Semaphore>,
    hits: AtomicU64,
    misses: AtomicU64,
    env: Env,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileCacheStats {
    pub bytes: u64,
    /// Of segments.
    pub hits: u64,
    pub misses: u64,
}

impl FileCache {
    /// Takes a folder of its own under `parent`, with what an earlier process left there. Without a
    /// `limit`, it picks one that leaves most of the disk free.
    pub fn open(parent: &Path, limit: Option<u64>, env: &Env) -> Result<Arc<Self>> {
        let unusable = |cause| Error::invalid(format!("cannot use {}: {cause}", parent.display()));
        let folder = Folder::claim(parent).map_err(unusable)?;
        let mut inventory = Inventory::default();
        for (segment, bytes) in folder.segments().map_err(unusable)? {
            inventory.add(segment, bytes);
        }
        let limit = limit.unwrap_or_else(|| folder.default_limit(inventory.bytes()));
        folder.delete(&inventory.shrink_to(limit));
        Ok(Arc::new(Self {
            local: system_stores(env).open(&Location::from_path(folder.path())?, "scratch")?,
            folder,
            limit,
            inventory: Mutex::new(inventory),
            unawaited: Arc::new(Semaphore::new(UNAWAITED_BYTES)),
            hits: AtomicU64::new(0),
            misses: AtomicU64::new(0),
            env: env.clone(),
        }))
    }

    pub fn stats(&self) -> FileCacheStats {
        FileCacheStats {
            bytes: self.inventory.lock().bytes(),
            hits: self.hits.load(Relaxed),
            misses: self.misses.load(Relaxed),
        }
    }

    /// As [`Store::get_ranges`] on the `remote` file at `path`, which has `size` bytes. Also gives
    /// the number of bytes that had to be fetched.
    pub async fn read(
        self: &Arc<Self>,
        remote: &dyn Store,
        owner: u128,
        path: &str,
        size: u64,
        ranges: &[Range<u64>],
    ) -> Result<(Vec<Bytes>, u64)> {
        if ranges.iter().any(|it| it.start > it.end || it.end > size) {
            return Ok((remote.get_ranges(path, ranges).await?, 0));
        }
        let file = FileId::new(owner, path);
        // By segment: which of the ranges want which of its bytes.
        let mut wanted = BTreeMap::<u64, (Vec<usize>, Vec<Range<u64>>)>::new();
        for (at, range) in ranges.iter().enumerate() {
            for (number, within) in segment::split(range.clone()) {
                let (askers, parts) = wanted.entry(number).or_default();
                askers.push(at);
                parts.push(within);
            }
        }
        let extent = |number: u64| number * SEGMENT_BYTES..size.min((number + 1) * SEGMENT_BYTES);
        let (mut found, mut missing) = (BTreeMap::new(), Vec::new());
        for (&number, (_, parts)) in &wanted {
            let Range { start, end } = extent(number);
            match (self.read_segment(file.segment(number), end - start, parts)).await {
                Some(parts) => drop(found.insert(number, parts)),
                None => missing.push(number),
            }
        }
        self.hits.fetch_add(found.len() as u64, Relaxed);
        let mut fetched_bytes = 0;
        if !missing.is_empty() {
            self.misses.fetch_add(missing.len() as u64, Relaxed);
            let extents: Vec<_> = missing.iter().copied().map(extent).collect();
            let fetched = remote.get_ranges(path, &extents).await?;
            for (number, bytes) in missing.iter().zip(&fetched) {
                fetched_bytes += bytes.len() as u64;
                // A slice would keep the whole reply in memory.
                let copy = |it: &Range<u64>| {
                    Bytes::copy_from_slice(&bytes[it.start as usize..it.end as usize])
                };
                found.insert(*number, wanted[number].1.iter().map(copy).collect());
            }
            let segments = missing.iter().map(|number| file.segment(*number));
            self.keep(segments.zip(fetched).collect()).await;
        }
        let mut pieces = vec![Vec::new(); ranges.len()];
        for ((askers, _), parts) in wanted.into_values().zip(found.into_values()) {
            (askers.into_iter().zip(parts)).for_each(|(at, part)| pieces[at].push(part));
        }
        let join = |mut pieces: Vec<Bytes>| match pieces.len() {
            1 => pieces.swap_remove(0),
            _ => pieces.concat().into(),
        };
        Ok((pieces.into_iter().map(join).collect(), fetched_bytes))
    }

    /// Keeps a small file that is stored by somebody else, without waiting for the disk.
    pub fn put(self: &Arc<Self>, file: FileId, content: &Bytes) {
        let bytes = u32::try_from(content.len()).unwrap_or(u32::MAX);
        let Ok(room) = Arc::clone(&self.unawaited).try_acquire_many_owned(bytes) else {
            return;
        };
        let pieces = (0..).zip(content.chunks(SEGMENT_BYTES as usize));
        let segments = pieces.map(|(number, it)| (file.segment(number), content.slice_ref(it)));
        let (cache, segments) = (Arc::clone(self), segments.collect());
        self.env.blocking(move || {
            cache.write(segments);
            drop(room);
            Ok(())
        });
    }

    pub fn forget(self: &Arc<Self>, file: FileId) {
        let gone = self.inventory.lock().remove_all(file.segments());
        self.delete(gone);
    }

    pub fn forget_owner(self: &Arc<Self>, owner: u128) {
        let gone = (self.inventory.lock()).remove_all(SegmentId::all_of(owner));
        self.delete(gone);
    }

    /// Returns once the owner's segments that were written before `time` are off the disk.
    pub async fn erase(self: &Arc<Self>, owner: u128, time: SystemTime) -> Result<()> {
        let cache = Arc::clone(self);
        let erase = move || {
            let failed = |cause| {
                Error::unavailable(format!(
                    "cannot clear the cache {}: {cause}",
                    cache.folder.path().display()
                ))
            };
            for id in cache
                .folder
                .written_before(SegmentId::all_of(owner), time)
                .map_err(failed)?
            {
                cache.inventory.lock().remove(id);
                cache.folder.erase(id).map_err(failed)?;
            }
            Ok(())
        };
        self.env.blocking(erase).await
    }

    pub fn forget_all(self: &Arc<Self>) {
        let gone = self.inventory.lock().shrink_to(0);
        self.delete(gone);
    }

    fn delete(self: &Arc<Self>, segments: Vec<SegmentId>) {
        if !segments.is_empty() {
            let cache = Arc::clone(self);
            self.env.blocking(move || {
                cache.folder.delete(&segments);
                Ok(())
            });
        }
    }

    /// `None` unless the segment is here, with this `length`, and the `parts` of it are sound.
    async fn read_segment(
        &self,
        id: SegmentId,
        length: u64,
        parts: &[Range<u64>],
    ) -> Option<Vec<Bytes>> {
        if self.inventory.lock().touch(id)? != segment::stored_bytes(length) {
            return None;
        }
        let ranges = segment::stored_ranges(length, parts);
        let stored = self.local.get_ranges(&id.to_string(), &ranges).await.ok()?;
        segment::checked_parts(id, parts, &stored)
    }

    async fn keep(self: &Arc<Self>, segments: Vec<(SegmentId, Bytes)>) {
        let cache = Arc::clone(self);
        let write = self.env.blocking(move || {
            cache.write(segments);
            Ok(())
        });
        drop(write.await);
    }

    fn write(&self, segments: Vec<(SegmentId, Bytes)>) {
        for (id, content) in segments {
            let bytes = segment::stored_bytes(content.len() as u64);
            let Some(room) = self.limit.checked_sub(inventory::on_disk(bytes)) else {
                continue;
            };
            let mut inventory = self.inventory.lock();
            inventory.remove(id);
            let evicted = inventory.shrink_to(room);
            inventory.add(id, bytes);
            drop(inventory);
            self.folder.delete(&evicted);
            let written = (self.folder).write(id, &[&segment::checksums(id, &content), &content]);
            // It may have been forgotten or evicted while it was written.
            if written.is_err() || self.inventory.lock().touch(id).is_none() {
                self.inventory.lock().remove(id);
                self.folder.delete(&[id]);
            }
        }
    }
}
