use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use grebe_base::{Error, Result, Task};
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};

use super::Bucket;
use super::store::Object;
use crate::Upload;

/// The least that S3 takes. Some of its imitators want all parts but the last to be of one size.
pub(super) const PART_BYTES: usize = 5 << 20;
const PARTS_AT_ONCE: usize = 2;

/// One PUT for up to a part's worth of bytes, and a multipart upload for more.
pub(super) struct CloudUpload {
    bucket: Arc<Bucket>,
    object: Object,
    buffered: Vec<Bytes>,
    buffered_bytes: usize,
    size: u64,
    multipart: Option<Box<dyn MultipartUpload>>,
    sending: VecDeque<Task<object_store::Result<()>>>,
    /// Set during a write, and for good if that write fails or is cancelled.
    is_broken: bool,
}

impl CloudUpload {
    pub(super) fn new(bucket: Arc<Bucket>, object: Object) -> Self {
        Self {
            bucket,
            object,
            buffered: Vec::new(),
            buffered_bytes: 0,
            size: 0,
            multipart: None,
            sending: VecDeque::new(),
            is_broken: false,
        }
    }

    fn check_whole(&self) -> Result<()> {
        if self.is_broken {
            let place = &self.object.place;
            let message = format!("cannot write {place}: an earlier part was lost");
            return Err(Error::unavailable(message));
        }
        Ok(())
    }

    fn failed(&self, cause: &object_store::Error) -> Error {
        self.bucket.failed("write", &self.object.place, cause)
    }

    fn take_buffered(&mut self) -> PutPayload {
        self.buffered_bytes = 0;
        self.buffered.drain(..).collect()
    }

    async fn send_part(&mut self) -> Result<()> {
        self.wait_for_parts(PARTS_AT_ONCE - 1).await?;
        let mut multipart = match self.multipart.take() {
            Some(multipart) => multipart,
            None => {
                let begun = self.bucket.objects.put_multipart(&self.object.key).await;
                begun.map_err(|cause| self.failed(&cause))?
            }
        };
        let sent = multipart.put_part(self.take_buffered());
        self.multipart = Some(multipart);
        let task = self.bucket.env.spawn(async move { Ok(sent.await) });
        self.sending.push_back(task);
        Ok(())
    }

    async fn wait_for_parts(&mut self, at_most: usize) -> Result<()> {
        while self.sending.len() > at_most {
            // It stays in the queue meanwhile, so that a drop stops it.
            let sent = (&mut self.sending[0]).await;
            self.sending.pop_front();
            sent?.map_err(|cause| self.failed(&cause))?;
        }
        Ok(())
    }
}

#[async_trait]
impl Upload for CloudUpload {
    async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        self.check_whole()?;
        self.is_broken = true;
        self.size += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.buffered_bytes == PART_BYTES {
                self.send_part().await?;
            }
            let piece = bytes.split_to(bytes.len().min(PART_BYTES - self.buffered_bytes));
            self.buffered_bytes += piece.len();
            self.buffered.push(piece);
        }
        self.is_broken = false;
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<u64> {
        self.check_whole()?;
        if self.multipart.is_some() {
            self.send_part().await?;
            self.wait_for_parts(0).await?;
        }
        let content = self.take_buffered();
        let outcome = match &mut self.multipart {
            Some(multipart) => multipart.complete().await,
            None => self.bucket.objects.put(&self.object.key, content).await,
        };
        outcome.map_err(|cause| self.failed(&cause))?;
        self.multipart = None;
        Ok(self.size)
    }
}

impl Drop for CloudUpload {
    fn drop(&mut self) {
        self.sending.iter().for_each(Task::abort);
        if let Some(mut multipart) = self.multipart.take()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            let abort = async move { Ok(multipart.abort().await) };
            self.bucket.env.spawn(abort);
        }
    }
}
