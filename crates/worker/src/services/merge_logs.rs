//! Minor compaction: one log that stands for all the logs of a slice.
//!
//! Hudi's own marks its blocks with the instants that they replace, but its reader skips such a
//! block once those instants' logs are gone, so they could never be cleaned. This log is an
//! ordinary one instead. It deletes every key that any of the logs deleted, and then repeats the
//! rows that survive. So a reader that lists the folder gets the same rows whichever of the older
//! logs it still finds there.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_stream::try_stream;
use futures::StreamExt;
use grebe_base::Result;
use grebe_hudi::{FileSlice, WriteStat};
use grebe_tasks::{Batches, CompactionTask};
use hashbrown::HashSet;

use crate::batches::{OrInternal, take_rows};
use crate::delivery::Delivery;
use crate::index::MergedView;
use crate::log::LogWriter;
use crate::stage::positional_batch;
use crate::worker::Worker;

impl Worker {
    pub(super) async fn merge_logs(
        self: &Arc<Self>,
        mut task: CompactionTask,
    ) -> Result<WriteStat> {
        task.table = task.table.as_of(task.instant);
        let task = Arc::new(task);
        let (table, slice) = (&task.table, &task.slice);
        let log_bytes = slice.logs.iter().map(|log| log.size).sum();
        let _working_space = self.memory.admit(log_bytes).await;
        let view = Arc::new(self.view_for(table, slice, None).await?.0);

        let mut log = LogWriter::new(
            self,
            table,
            slice,
            task.instant,
            task.number,
            &Delivery::Once,
        )
        .await?;
        log.add_deletes(self.deleted_keys(&task, &view)).await?;
        let rows = self
            .surviving_log_rows(&task, &view, &slice.file_id)
            .map(|placed| {
                let (rows, positions) = placed?;
                positional_batch([rows.columns(), &[Arc::new(positions)]].concat())
            });
        let (schema, columns) = (
            table.schema.with_meta().clone(),
            table.stored_columns().len(),
        );
        let stored = move |rows: &RecordBatch| {
            RecordBatch::try_new(schema.clone(), rows.columns()[..columns].to_vec()).or_internal()
        };
        log.add_rows(rows.boxed(), stored).await?;
        let file = log.finish().await?;

        // Merged now, while its blocks are cached, so that the next write does not have to.
        let next = FileSlice {
            logs: vec![Arc::new(file.committed_at(task.instant))],
            ..slice.without_logs()
        };
        self.merge_own_log(table, &next).await?;
        Ok(file.into_stat(slice))
    }

    /// Each key that a log deletes, once, with its position in the base file.
    fn deleted_keys(
        self: &Arc<Self>,
        task: &Arc<CompactionTask>,
        view: &Arc<MergedView>,
    ) -> Batches {
        let (worker, task, view) = (self.clone(), task.clone(), view.clone());
        Box::pin(try_stream! {
            let (table, slice) = (&task.table, &task.slice);
            let mut seen = HashSet::new();
            for (log, offset) in &view.deletes {
                let records = worker.log_records(table, slice, log, *offset).await?;
                let keys = &records.keys;
                let positions = worker.base_positions(table, slice, keys).await?;
                // A later row with a lower ordering value brings a deleted base row back.
                let stays_deleted = |at: Option<u32>| at.is_none_or(|at| view.toggled.contains(at));
                let wanted = (0..).zip(keys.ids.iter().zip(&positions));
                let wanted = wanted.filter(|(row, _)| records.is_delete(*row as usize));
                let wanted = wanted.filter(|(_, (id, at))| stays_deleted(*at) && seen.insert(**id));
                let wanted = wanted.map(|(row, _)| row).collect();
                let all = positional_batch(vec![Arc::new(keys.text.clone()), Arc::new(positions)])?;
                yield take_rows(&all, wanted)?;
            }
        })
    }
}
