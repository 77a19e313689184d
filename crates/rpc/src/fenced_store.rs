//! Stores that a worker can change only while it is on duty.
//!
//! A worker that wakes from a pause goes on from the very instruction, before any timer has told
//! it that its lease is gone. So it looks at the clock just before each file becomes visible.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use grebe_base::Result;
use grebe_storage::{FileInfo, Location, Store, Stores, Upload};
use parking_lot::Mutex;

use crate::shift::{Duty, Shift};

pub(crate) struct Fenced<T: ?Sized> {
    inner: Arc<T>,
    duty: Arc<Mutex<Duty>>,
}

pub(crate) type FencedStores = Fenced<dyn Stores>;

impl<T: ?Sized> Fenced<T> {
    pub fn new(inner: Arc<T>, duty: Arc<Mutex<Duty>>) -> Self {
        Self { inner, duty }
    }

    fn on_duty(&self) -> Result<&T> {
        self.duty.lock().shift().map(|_| &*self.inner)
    }
}

impl<T: fmt::Debug + ?Sized> fmt::Debug for Fenced<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl Stores for FencedStores {
    fn open(&self, location: &Location, scratch: &str) -> Result<Arc<dyn Store>> {
        let store = self.inner.open(location, scratch)?;
        Ok(Arc::new(Fenced::new(store, Arc::clone(&self.duty))))
    }

    fn resolve(&self, location: &Location) -> Result<Location> {
        self.inner.resolve(location)
    }

    fn requests(&self) -> Vec<(&'static str, u64)> {
        self.inner.requests()
    }
}

#[async_trait]
impl Store for Fenced<dyn Store> {
    fn location(&self) -> &Location {
        self.inner.location()
    }

    async fn get(&self, path: &str) -> Result<Bytes> {
        self.inner.get(path).await
    }

    async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.inner.get_ranges(path, ranges).await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.inner.size(path).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        self.inner.list(folder).await
    }

    async fn list_with_empty_folders(&self) -> Result<Vec<FileInfo>> {
        self.inner.list_with_empty_folders().await
    }

    async fn sync_folder(&self, folder: &str) -> Result<()> {
        self.inner.sync_folder(folder).await
    }

    async fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        let shift = self.duty.lock().shift()?;
        let inner = self.inner.upload(path).await?;
        Ok(Box::new(FencedUpload { inner, shift }))
    }

    async fn put_all(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        self.on_duty()?.put_all(files).await
    }

    async fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool> {
        self.on_duty()?.put_if_absent(path, content).await
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        self.on_duty()?.delete(paths).await
    }

    async fn delete_in_order(&self, paths: &[String]) -> Result<()> {
        self.on_duty()?.delete_in_order(paths).await
    }

    async fn delete_all(&self) -> Result<()> {
        self.on_duty()?.delete_all().await
    }

    async fn sweep_scratch(&self) -> Result<()> {
        self.on_duty()?.sweep_scratch().await
    }

    async fn try_lock(&self, path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        self.on_duty()?.try_lock(path).await
    }

    async fn try_lock_shared(&self, path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        self.on_duty()?.try_lock_shared(path).await
    }
}

/// Finishes only in the shift in which it began.
struct FencedUpload {
    inner: Box<dyn Upload>,
    shift: Shift,
}

#[async_trait]
impl Upload for FencedUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.inner.write(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<u64> {
        self.shift.check()?;
        self.inner.finish().await
    }
}
