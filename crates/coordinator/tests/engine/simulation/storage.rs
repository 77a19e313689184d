//! One bucket of object storage, as each process reaches it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use grebe_base::{Error, Result};
use grebe_storage::{FileInfo, Location, NameFilter, Permit, Store, Stores, Upload};
use tokio::time::sleep;

use super::world::{Process, Sabotage};

const READ: f64 = 0.2;
const CHANGE: f64 = 1.0;
/// Few requests are decisions, and most is at stake in them.
const DECISION: f64 = 8.0;

#[derive(Debug)]
pub struct Bucket {
    pub objects: Arc<dyn Store>,
    /// With none, nothing goes wrong and nothing waits.
    pub process: Option<Arc<Process>>,
}

impl Stores for Bucket {
    fn open(&self, location: &Location, _scratch: &str) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Folder {
            prefix: format!(
                "{}/",
                location.relative_to(self.objects.location()).unwrap()
            ),
            location: location.clone(),
            objects: Arc::clone(&self.objects),
            process: self.process.clone(),
        }))
    }

    fn resolve(&self, location: &Location) -> Result<Location> {
        Ok(location.clone())
    }
}

#[derive(Clone, Debug)]
struct Folder {
    location: Location,
    prefix: String,
    objects: Arc<dyn Store>,
    process: Option<Arc<Process>>,
}

impl Folder {
    async fn request<T: Send + 'static>(
        &self,
        verb: &str,
        path: &str,
        weight: f64,
        effect: impl FnOnce(Arc<dyn Store>, String) -> BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        let path = format!("{}{path}", self.prefix);
        let what = format!("{verb} {path}");
        let effect = effect(Arc::clone(&self.objects), path);
        let Some(process) = &self.process else {
            return effect.await;
        };
        let (world, takes_room) = (Arc::clone(&process.world), matches!(verb, "put" | "create"));
        let effect = async move {
            let latency = *world.latency.lock();
            if !latency.is_zero() {
                sleep(latency).await;
            }
            if takes_room {
                world.check_room()?;
            }
            effect.await
        };
        process.request(what, weight, effect).await
    }

    async fn put_one(&self, path: &str, content: Bytes) -> Result<()> {
        let whole_path = format!("{}{path}", self.prefix);
        let Some(world) = self.process.as_ref().map(|it| Arc::clone(&it.world)) else {
            return self.objects.put(&whole_path, content).await;
        };
        Permit::current().check()?;
        let number = world.puts.begin(whole_path);
        self.request("put", path, CHANGE, |all, _| {
            Box::pin(async move { world.puts.land(number, &*all, content).await })
        })
        .await
    }

    fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        (self.process.as_ref()).is_some_and(|it| it.world.sabotage == Some(sabotage))
    }

    fn is_recovering(&self) -> bool {
        (self.process.as_ref()).is_some_and(|it| it.is_recovering.load(Relaxed))
    }
}

#[async_trait]
impl Store for Folder {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn get(&self, path: &str) -> Result<Bytes> {
        self.request("get", path, READ, |all, path| {
            Box::pin(async move { all.get(&path).await })
        })
        .await
    }

    async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let ranges = ranges.to_vec();
        self.request("get", path, READ, |all, path| {
            Box::pin(async move { all.get_ranges(&path, &ranges).await })
        })
        .await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.request("head", path, READ, |all, path| {
            Box::pin(async move { all.size(&path).await })
        })
        .await
    }

    async fn put_all(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        for (path, content) in files {
            // A completed commit's name has two times.
            let is_completed = path.contains('_') && path.ends_with("commit");
            let is_left_out = (self.is_sabotaged(Sabotage::RollForward) && is_completed)
                || (self.is_sabotaged(Sabotage::InlineFiles) && path.contains(".log."));
            if self.is_sabotaged(Sabotage::Order) && is_completed {
                let folder = self.clone();
                tokio::spawn(async move { folder.put_one(&path, content).await });
            } else if !(is_left_out && self.is_recovering()) {
                self.put_one(&path, content).await?;
            }
        }
        Ok(())
    }

    async fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool> {
        let overwrites = self.is_sabotaged(Sabotage::Fence);
        self.request("create", path, DECISION, |all, path| {
            Box::pin(async move {
                match overwrites {
                    true => all.put(&path, content).await.map(|()| true),
                    false => all.put_if_absent(&path, content).await,
                }
            })
        })
        .await
    }

    async fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Pieces(self.clone(), path.to_owned(), Vec::new())))
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        let list = self.request("list", folder, READ, |all, path| {
            Box::pin(async move { all.list(path.trim_end_matches('/')).await })
        });
        let mut files = list.await?;
        if folder.is_empty() && self.is_sabotaged(Sabotage::Sweep) {
            files.clear();
        }
        for file in &mut files {
            file.path.drain(..self.prefix.len());
        }
        Ok(files)
    }

    async fn delete(&self, paths: &[String]) -> Result<()> {
        self.delete_in_order(paths).await
    }

    async fn delete_in_order(&self, paths: &[String]) -> Result<()> {
        for path in paths {
            self.request("delete", path, READ, |all, path| {
                Box::pin(async move { all.delete(&[path]).await })
            })
            .await?;
        }
        Ok(())
    }

    async fn delete_all(&self) -> Result<()> {
        let files = self.list("").await?.into_iter();
        self.delete(&Vec::from_iter(files.map(|file| file.path)))
            .await
    }

    async fn sweep_scratch(&self) -> Result<()> {
        self.cancel_puts(&|_| true).await
    }

    async fn cancel_puts(&self, is_stale: &NameFilter<'_>) -> Result<()> {
        if let Some(process) = &self.process
            && !self.is_sabotaged(Sabotage::CancelPuts)
        {
            process.world.puts.cancel(&self.prefix, is_stale);
        }
        Ok(())
    }

    async fn sync_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }

    async fn try_lock(&self, _path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        Err(Error::internal("object storage has no locks"))
    }

    async fn try_lock_shared(&self, path: &str) -> Result<Option<Box<dyn Send + Sync>>> {
        self.try_lock(path).await
    }
}

struct Pieces(Folder, String, Vec<u8>);

#[async_trait]
impl Upload for Pieces {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.2.extend_from_slice(&bytes);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<u64> {
        let Self(folder, path, content) = *self;
        let size = content.len() as u64;
        folder.put(&path, content.into()).await.map(|()| size)
    }
}
