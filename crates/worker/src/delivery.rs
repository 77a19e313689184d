//! Where a task's new file goes: to storage, or back to the coordinator.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use grebe_base::Result;
use grebe_storage::{FileCache, FileId, Upload};
use grebe_tasks::{InlineFile, TableInfo};
use parking_lot::Mutex;

use crate::worker::Worker;

#[derive(Clone)]
pub(crate) enum Delivery {
    /// To storage, under a name that no other put will have.
    Once,
    /// To storage, under a name that another attempt may use for the same rows.
    Repeated,
    /// Into the task's result.
    Inline(Arc<Mutex<Option<InlineFile>>>),
}

impl Delivery {
    pub fn inline_if(is_inline: bool) -> Self {
        match is_inline {
            true => Self::Inline(Arc::default()),
            false => Self::Once,
        }
    }

    pub fn into_inline_file(self) -> Option<InlineFile> {
        match self {
            Self::Inline(file) => file.lock().take(),
            Self::Once | Self::Repeated => None,
        }
    }
}

impl Worker {
    pub(crate) async fn new_file(
        &self,
        table: &TableInfo,
        path: &str,
        delivery: &Delivery,
    ) -> Result<Box<dyn Upload>> {
        let (cache, id) = (
            self.file_cache(table),
            FileId::new(table.id.as_u128(), path),
        );
        let upload = async || {
            let upload = self.store(table)?.upload(path).await?;
            Result::<_>::Ok(match cache {
                Some(cache) => cache.copy_of(upload, id),
                None => upload,
            })
        };
        Ok(match delivery {
            Delivery::Once => Box::new(Unique(upload().await?)),
            Delivery::Repeated => upload().await?,
            Delivery::Inline(file) => Box::new(Kept {
                path: path.to_owned(),
                content: Vec::new(),
                file: Arc::clone(file),
                cache: cache.map(|cache| (Arc::clone(cache), id)),
            }),
        })
    }
}

struct Unique(Box<dyn Upload>);

#[async_trait]
impl Upload for Unique {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.0.write(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<u64> {
        self.0.finish_unique().await
    }
}

struct Kept {
    path: String,
    content: Vec<u8>,
    file: Arc<Mutex<Option<InlineFile>>>,
    cache: Option<(Arc<FileCache>, FileId)>,
}

#[async_trait]
impl Upload for Kept {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.content.extend_from_slice(&bytes);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<u64> {
        let (size, content) = (self.content.len() as u64, Bytes::from(self.content));
        if let Some((cache, id)) = &self.cache {
            cache.put(*id, &content);
        }
        *self.file.lock() = Some((self.path, content).into());
        Ok(size)
    }
}
