use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use grebe_base::{Error, Result};

use super::draft::Draft;
use super::{Volume, failed, folder_of};
use crate::{Permit, Upload};

/// An upload smaller than this touches the disk only when it finishes.
pub(super) const BUFFER_BYTES: usize = 1 << 20;

pub(super) struct LocalUpload {
    volume: Arc<Volume>,
    target: PathBuf,
    /// Away while a write is on disk, and for good if that write fails or is cancelled.
    content: Option<Content>,
}

struct Content {
    scratch: Arc<Path>,
    draft: Option<Draft>,
    buffered: Vec<Bytes>,
    buffered_bytes: usize,
}

impl Content {
    fn flush(&mut self, volume: &Arc<Volume>, target: &Path) -> io::Result<Draft> {
        let mut draft = match self.draft.take() {
            Some(draft) => draft,
            None => Draft::create(volume, &self.scratch, target)?,
        };
        for bytes in self.buffered.drain(..) {
            draft.append(&bytes)?;
        }
        self.buffered_bytes = 0;
        Ok(draft)
    }
}

impl LocalUpload {
    pub(super) fn new(
        volume: Arc<Volume>,
        scratch: Arc<Path>,
        target: PathBuf,
        draft: Option<Draft>,
    ) -> Self {
        let content = Some(Content {
            scratch,
            draft,
            buffered: Vec::new(),
            buffered_bytes: 0,
        });
        Self {
            volume,
            target,
            content,
        }
    }

    fn take_content(&mut self) -> Result<Content> {
        self.content.take().ok_or_else(|| {
            let target = self.target.display();
            Error::unavailable(format!("cannot write {target}: an earlier part was lost"))
        })
    }
}

#[async_trait]
impl Upload for LocalUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let mut content = self.take_content()?;
        content.buffered_bytes += bytes.len();
        content.buffered.push(bytes);
        if content.buffered_bytes >= BUFFER_BYTES {
            let (volume, target) = (self.volume.clone(), self.target.clone());
            let flush = move || {
                let draft = content.flush(&volume, &target);
                content.draft = Some(draft.map_err(failed("write", &target))?);
                Ok(content)
            };
            content = self.volume.env.blocking(flush).await?;
        }
        self.content = Some(content);
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<u64> {
        let mut content = self.take_content()?;
        let (env, permit) = (self.volume.env.clone(), Permit::current());
        env.blocking(move || {
            let mut publish = || {
                let draft = content.flush(&self.volume, &self.target)?;
                let size = draft.size();
                draft.rename_to(&self.target, &permit)?;
                self.volume.disk.sync_folder(folder_of(&self.target))?;
                Ok(size)
            };
            publish().map_err(failed("write", &self.target))
        })
        .await
    }
}
