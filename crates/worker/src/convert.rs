//! Rows that were staged for a table which has got more columns since.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use futures::TryStreamExt;
use grebe_base::{Error, Result};
use grebe_hudi::IS_DELETED;
use grebe_tasks::{Change, Conversion, StageReceipt, StageRequest};

use crate::batches::OrInternal;
use crate::stage::{Intent, StagedRows};
use crate::worker::Worker;

impl Worker {
    pub(crate) async fn convert_rows(self: &Arc<Self>, task: Conversion) -> Result<StageReceipt> {
        let mut receipt = StageReceipt::default();
        let mut staged = self.read_runs(task.staged.clone());
        while let Some(batch) = staged.try_next().await? {
            let request = StageRequest {
                job: task.job,
                table: Arc::clone(&task.to),
                change: task
                    .left_out
                    .as_ref()
                    .map_or(Change::Upsert, |_| Change::Patch),
                first_row: 0,
            };
            receipt.add(self.stage_rows(request, as_sent(&task, &batch)?).await?);
        }
        Ok(receipt)
    }
}

/// With the columns named, as a client would send them.
fn as_sent(task: &Conversion, batch: &RecordBatch) -> Result<RecordBatch> {
    let staged = StagedRows::of(batch)?;
    let is_delete = |row| match staged.intent(row) {
        Intent::Upsert | Intent::Append => Ok(false),
        Intent::DeleteEvent => Ok(true),
        Intent::Update | Intent::Delete => Err(Error::aborted(format!(
            "the columns of table {} changed during the write; nothing was written",
            task.to.name
        ))),
    };
    let marks = (0..batch.num_rows())
        .map(is_delete)
        .collect::<Result<Vec<_>>>()?;
    let is_sent = |at| !task.left_out.iter().flatten().any(|it| *it == at);
    let fields = task.from.schema.columns().fields().iter();
    let mut columns: Vec<(&str, ArrayRef, bool)> = (fields.zip(staged.user_columns).enumerate())
        .filter(|(at, _)| is_sent(*at))
        .map(|(_, (field, column))| (field.name().as_str(), Arc::clone(column), true))
        .collect();
    if task.left_out.is_none() && task.from.schema.index_of(IS_DELETED).is_none() {
        columns.push((IS_DELETED, Arc::new(BooleanArray::from(marks)), true));
    }
    RecordBatch::try_from_iter_with_nullable(columns).or_internal()
}
