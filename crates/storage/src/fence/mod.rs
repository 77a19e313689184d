//! Stores that a node can change only while it has the right to, such as under a lease.
//!
//! A node can pause at any instruction, also just after it has looked at its lease. So each store
//! checks the [`Permit`] of a put at a point from which the put cannot wait for ever:
//!
//! | Store           | The check comes after  | What stops a put that is held up then            |
//! |-----------------|------------------------|--------------------------------------------------|
//! | A disk, or HDFS | The draft is written   | Another node calls [`Store::cancel_puts`]        |
//! | Object storage  | The request is signed  | The signature or the access token runs out       |
//!
//! A file that lands late all the same is taken back, if it is [unique](Upload::finish_unique).

#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use grebe_base::{Env, Error, Result};

use crate::{FileCache, FileInfo, Location, NameFilter, Store, Stores, Upload};

tokio::task_local! {
    /// The client of object storage has no other way to hand a value to each of its requests.
    static PERMIT: Permit;
}

/// The right to change storage.
#[derive(Clone, Default)]
pub struct Permit {
    check: Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>,
    renewal: Option<Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>>,
}

impl Permit {
    /// Once `check` has failed, it must fail for good, unless there is a [`Self::renewed_by`].
    pub fn new(check: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self {
            check: Some(Arc::new(check)),
            renewal: None,
        }
    }

    /// A change whose check fails waits for `renewal`, and is then checked once more.
    #[must_use]
    pub fn renewed_by(
        self,
        renewal: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            renewal: Some(Arc::new(renewal)),
            ..self
        }
    }

    pub(crate) async fn wait(&self) -> Result<()> {
        if let Some(renewal) = self.renewal.as_ref().filter(|_| self.check().is_err()) {
            renewal().await;
        }
        self.check()
    }

    /// That of the put which this task is making. Outside a fenced store, it always holds.
    pub fn current() -> Self {
        PERMIT.try_with(Self::clone).unwrap_or_default()
    }

    pub fn check(&self) -> Result<()> {
        self.check.as_ref().map_or(Ok(()), |check| check())
    }

    /// The same, but void once the second value is dropped. A put goes on in another thread or
    /// task when its caller has given up.
    fn while_awaited(self) -> (Self, impl Send) {
        let caller = Arc::new(());
        let awaited = Arc::downgrade(&caller);
        let renewal = self.renewal.clone();
        let check = move || match awaited.strong_count() {
            0 => Err(Error::unavailable("the write was given up")),
            _ => self.check(),
        };
        (
            Self {
                renewal,
                ..Self::new(check)
            },
            caller,
        )
    }

    async fn cover<T>(self, put: impl Future<Output = Result<T>>) -> Result<T> {
        let (permit, _caller) = self.while_awaited();
        PERMIT.scope(permit, put).await
    }
}

/// Each change of these stores needs a permit from `issue`. Reads need none.
pub fn fenced(
    inner: Arc<dyn Stores>,
    env: &Env,
    issue: impl Fn() -> Result<Permit> + Send + Sync + 'static,
) -> Arc<dyn Stores> {
    let (issue, env) = (Arc::new(issue), env.clone());
    Arc::new(Fenced { inner, issue, env })
}

struct Fenced<T: ?Sized> {
    inner: Arc<T>,
    issue: Arc<dyn Fn() -> Result<Permit> + Send + Sync>,
    env: Env,
}

impl<T: ?Sized> Fenced<T> {
    async fn permit(&self) -> Result<Permit> {
        let permit = (self.issue)()?;
        permit.wait().await.map(|()| permit)
    }

    async fn permitted(&self) -> Result<&T> {
        self.permit().await.map(|_| &*self.inner)
    }
}

impl Fenced<dyn Store> {
    fn fence(&self, inner: Box<dyn Upload>, path: &str, permit: Permit) -> Box<dyn Upload> {
        Box::new(FencedUpload {
            inner,
            permit,
            store: Arc::clone(&self.inner),
            path: path.to_owned(),
            env: self.env.clone(),
        })
    }
}

impl<T: fmt::Debug + ?Sized> fmt::Debug for Fenced<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl Stores for Fenced<dyn Stores> {
    fn open(&self, location: &Location, scratch: &str) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Fenced {
            inner: self.inner.open(location, scratch)?,
            issue: Arc::clone(&self.issue),
            env: self.env.clone(),
        }))
    }

    fn resolve(&self, location: &Location) -> Result<Location> {
        self.inner.resolve(location)
    }

    fn requests(&self) -> Vec<(&'static str, u64)> {
        self.inner.requests()
    }

    fn cache(&self) -> Option<&Arc<FileCache>> {
        self.inner.cache()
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
        let permit = self.permit().await?;
        Ok(self.fence(self.inner.upload(path).await?, path, permit))
    }

    async fn prepare_put(&self, path: &str, content: Bytes) -> Option<Box<dyn Upload>> {
        let permit = self.permit().await.ok()?;
        Some(self.fence(self.inner.prepare_put(path, content).await?, path, permit))
    }

    async fn put_all(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        self.permit().await?.cover(self.inner.put_all(files)).await
    }

    async fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool> {
        let permit = self.permit().await?;
        permit.cover(self.inner.put_if_absent(path, content)).await
    }

    async fn copy(&self, from: &FileInfo, to: &str) -> Result<()> {
        self.permit().await?.cover(self.inner.copy(from, to)).await
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        self.permitted().await?.delete(paths).await
    }

    async fn delete_in_order(&self, paths: &[String]) -> Result<()> {
        self.permitted().await?.delete_in_order(paths).await
    }

    async fn delete_all(&self) -> Result<()> {
        self.permitted().await?.delete_all().await
    }

    async fn sweep_scratch(&self) -> Result<()> {
        self.permitted().await?.sweep_scratch().await
    }

    async fn cancel_puts(&self, is_stale: &NameFilter<'_>) -> Result<()> {
        self.permitted().await?.cancel_puts(is_stale).await
    }

    async fn try_lock(&self, path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        self.permitted().await?.try_lock(path).await
    }

    async fn try_lock_shared(&self, path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        self.permitted().await?.try_lock_shared(path).await
    }
}

/// Finishes only under the permit with which it began.
struct FencedUpload {
    inner: Box<dyn Upload>,
    permit: Permit,
    /// Not fenced.
    store: Arc<dyn Store>,
    path: String,
    env: Env,
}

#[async_trait]
impl Upload for FencedUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.inner.write(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<u64> {
        self.permit.cover(self.inner.finish()).await
    }

    async fn finish_unique(self: Box<Self>) -> Result<u64> {
        let Self {
            inner,
            permit,
            store,
            path,
            env,
        } = *self;
        let (permit, _caller) = permit.while_awaited();
        // A node that loses its lease drops its calls, and the file must be taken back even so.
        let finish = env.spawn(async move {
            let outcome = PERMIT.scope(permit.clone(), inner.finish()).await;
            if let Err(refusal) = permit.check() {
                // If this fails, the file is left to the next sweep.
                let _ = store.delete(&[path]).await;
                return Err(refusal);
            }
            outcome
        });
        finish.await
    }
}
