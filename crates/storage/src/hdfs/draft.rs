//! A file on its way to its name.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use grebe_base::{Error, Result};
use hdfs_native::WriteOptions;
use hdfs_native::file::FileWriter;
use object_store::{ObjectStore, RenameOptions, RenameTargetMode};

use super::{NameNode, call, key_of, path_of, write_failed};
use crate::store::draft_name;
use crate::{Location, Permit, Upload};

/// Each has the whole time-out to itself.
const WRITE_BYTES: usize = 8 << 20;

pub(super) struct Draft {
    name_node: Arc<NameNode>,
    /// `None` once it has its name.
    place: Option<Location>,
    target: Location,
    /// Taken during a write, and for good if that write fails or is cancelled.
    writer: Option<FileWriter>,
    size: u64,
}

impl Draft {
    pub async fn create(
        name_node: &Arc<NameNode>,
        scratch: &Location,
        target: Location,
    ) -> Result<Self> {
        let key = key_of(&target)?;
        let place = scratch.join(&draft_name(
            key.filename().unwrap_or_default(),
            &name_node.env,
        ))?;
        let mut draft = Self {
            name_node: Arc::clone(name_node),
            place: Some(place.clone()),
            target,
            writer: None,
            size: 0,
        };
        let create = name_node
            .client
            .create(path_of(&place), WriteOptions::default());
        draft.writer = Some(
            call("write", &draft.target, create)
                .await
                .map_err(write_failed)?,
        );
        Ok(draft)
    }

    fn take_writer(&mut self) -> Result<FileWriter> {
        let lost = || Error::unavailable(format!("cannot write {}: a part was lost", self.target));
        self.writer.take().ok_or_else(lost)
    }

    /// Returns once the NameNode knows that DataNodes hold all of it.
    pub async fn close(&mut self) -> Result<()> {
        let mut writer = self.take_writer()?;
        call("write", &self.target, writer.close())
            .await
            .map_err(write_failed)
    }

    pub async fn rename(mut self, mode: RenameTargetMode) -> Result<()> {
        Permit::current().check()?;
        if let Some(place) = &self.place {
            let (from, to) = (key_of(place)?, key_of(&self.target)?);
            let options = RenameOptions::new().with_target_mode(mode);
            let rename = self.name_node.objects.rename_opts(&from, &to, options);
            call("write", &self.target, rename).await?;
        }
        self.place = None;
        Ok(())
    }
}

#[async_trait]
impl Upload for Draft {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let mut writer = self.take_writer()?;
        for part in bytes.chunks(WRITE_BYTES) {
            let write = writer.write(bytes.slice_ref(part));
            call("write", &self.target, write)
                .await
                .map_err(write_failed)?;
        }
        self.size += bytes.len() as u64;
        self.writer = Some(writer);
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<u64> {
        self.close().await?;
        let size = self.size;
        (self.rename(RenameTargetMode::Overwrite).await).map_err(write_failed)?;
        Ok(size)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(place) = self.place.take()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            let client = self.name_node.client.clone();
            let delete =
                async move { call("delete", &place, client.delete(path_of(&place), false)).await };
            self.name_node.env.spawn(delete);
        }
    }
}
