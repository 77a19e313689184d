//! COPY TO: a query's rows as one file, which appears whole or not at all.

use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use grebe_base::{Error, Result};
use grebe_load::RowWriter;

use super::Input;
use crate::Output;
use crate::error::Classify;
use crate::results::RowStream;
use crate::syntax::CopyTo;

impl CopyTo {
    pub(super) async fn run(&self, input: &Input, schema: &SchemaRef) -> Result<Output> {
        let mut location = self.location.clone();
        if location.ends_with('/') {
            location += &format!("data.{}", self.format.ending());
        }
        let (folder, name) = input.engine.coordinator.open_export(&location).await?;
        let path = folder.location().join(&name)?;
        if !self.overwrite && folder.size(&name).await?.is_some() {
            return Err(Error::already_exists(format!(
                "{path} already exists: give the option OVERWRITE to replace it"
            )));
        }
        let mut rows = RowStream::new(schema.clone(), input.rows(0).await?).batches;
        let mut writer = RowWriter::new(self.format, schema.clone(), self.has_header).classify()?;
        let (mut upload, mut count) = (folder.upload(&name).await?, 0);
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows() as u64;
            upload
                .write(writer.write(&batch).classify()?.into())
                .await?;
        }
        upload.write(writer.finish().classify()?.into()).await?;
        upload.finish().await?;
        Output::message(count, format!("wrote {path}"))
    }
}
