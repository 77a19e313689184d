//! Where a task's new file goes: to storage, or back to the coordinator.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use grebe_base::Result;
use grebe_storage::Upload;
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
        let upload = async || self.store(table)?.upload(path).await;
        Ok(match delivery {
            Delivery::Once => Box::new(Unique(upload().await?)),
            Delivery::Repeated => upload().await?,
            Delivery::Inline(file) => Box::new(Kept {
                path: path.to_owned(),
                content: Vec::new(),
                file: Arc::clone(file),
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
}

#[async_trait]
impl Upload for Kept {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.content.extend_from_slice(&bytes);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<u64> {
        let size = self.content.len() as u64;
        *self.file.lock() = Some((self.path, self.content.into()).into());
        Ok(size)
    }
}
