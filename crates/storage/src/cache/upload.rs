//! Caching a file while it is uploaded.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use grebe_base::Result;

use super::segment::SEGMENT_BYTES;
use super::{FileCache, FileId};
use crate::Upload;

impl FileCache {
    /// An upload that also leaves its file here, unless it fails.
    pub fn copy_of(self: &Arc<Self>, upload: Box<dyn Upload>, file: FileId) -> Box<dyn Upload> {
        let copy = LocalCopy {
            cache: Arc::clone(self),
            file,
            segments: 0,
            rest: BytesMut::new(),
            is_stored: false,
        };
        Box::new(CopiedUpload { upload, copy })
    }
}

struct CopiedUpload {
    upload: Box<dyn Upload>,
    copy: LocalCopy,
}

struct LocalCopy {
    cache: Arc<FileCache>,
    file: FileId,
    segments: u64,
    /// Less than a segment.
    rest: BytesMut,
    is_stored: bool,
}

impl LocalCopy {
    async fn add(&mut self, mut bytes: Bytes) {
        const WHOLE: usize = SEGMENT_BYTES as usize;
        let mut whole = Vec::new();
        if !self.rest.is_empty() {
            let front = bytes.split_to(bytes.len().min(WHOLE - self.rest.len()));
            self.rest.extend_from_slice(&front);
            whole.extend((self.rest.len() == WHOLE).then(|| self.rest.split().freeze()));
        }
        while bytes.len() >= WHOLE {
            whole.push(bytes.split_to(WHOLE));
        }
        self.rest.extend_from_slice(&bytes);
        self.keep(whole).await;
    }

    async fn keep(&mut self, segments: Vec<Bytes>) {
        let ids = (self.segments..).map(|number| self.file.segment(number));
        let segments: Vec<_> = ids.zip(segments).filter(|it| !it.1.is_empty()).collect();
        self.segments += segments.len() as u64;
        if !segments.is_empty() {
            self.cache.keep(segments).await;
        }
    }

    async fn finish_with(mut self, upload: impl Future<Output = Result<u64>>) -> Result<u64> {
        let rest = self.rest.split().freeze();
        let (size, ()) = tokio::join!(upload, self.keep(vec![rest]));
        self.is_stored = size.is_ok();
        size
    }
}

impl Drop for LocalCopy {
    fn drop(&mut self) {
        if !self.is_stored && tokio::runtime::Handle::try_current().is_ok() {
            self.cache.forget(self.file);
        }
    }
}

#[async_trait]
impl Upload for CopiedUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        tokio::join!(self.upload.write(bytes.clone()), self.copy.add(bytes)).0
    }

    async fn finish(self: Box<Self>) -> Result<u64> {
        self.copy.finish_with(self.upload.finish()).await
    }

    async fn finish_unique(self: Box<Self>) -> Result<u64> {
        self.copy.finish_with(self.upload.finish_unique()).await
    }
}
