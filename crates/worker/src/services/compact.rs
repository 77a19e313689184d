//! Major compaction of one slice.

use std::sync::Arc;

use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::Result;
use grebe_hudi::{WriteStat, base_file_name};
use grebe_tasks::{CompactionTask, KEY_COLUMN};

use crate::base::{Edits, Replacements};
use crate::batches::{text_column, with_file_name};
use crate::delivery::Delivery;
use crate::index::MergedView;
use crate::worker::Worker;

impl Worker {
    pub(crate) async fn compact_slice(
        self: &Arc<Self>,
        mut task: CompactionTask,
    ) -> Result<WriteStat> {
        task.table = task.table.as_of(task.instant);
        let task = Arc::new(task);
        let (table, slice) = (&task.table, &task.slice);
        let _working_space = self.memory.admit(slice.bytes()).await;
        let name = base_file_name(&slice.file_id, task.number, task.instant);
        let view = Arc::new(self.view_for(table, slice, None).await?.0);

        let base_rows = slice.base.as_ref().map_or(0, |base| base.rows);
        let mut removed = (*view.toggled).clone();
        removed.remove_range(base_rows as u32..);
        let (superseded, surviving) = (removed.len(), view.toggled.len() - removed.len());
        let mut updates = 0;
        let mut log_rows = self.surviving_log_rows(&task, &view, &name);
        while let Some((_, positions)) = log_rows.try_next().await? {
            let replaced = positions.iter().flatten();
            updates += replaced.filter(|row| removed.remove(*row)).count() as u64;
        }

        let edits = Edits {
            removed,
            replacements: &|| self.surviving_log_rows(&task, &view, &name),
            new_rows: stream::empty().boxed(),
            new_row_count: 0,
        };
        let file = self
            .write_base(table, slice, &name, edits, &Delivery::Repeated)
            .await?;
        let base = file.committed_at(task.instant);
        drop(self.keep_columns_warm(table, slice, &base).await);
        Ok(WriteStat {
            inserts: surviving - updates,
            updates,
            deletes: superseded - updates,
            ..file.into_stat(slice)
        })
    }

    /// In log order, each with the position of the base row that it replaces.
    pub(super) fn surviving_log_rows(
        self: &Arc<Self>,
        task: &Arc<CompactionTask>,
        view: &Arc<MergedView>,
        file_name: &str,
    ) -> Replacements {
        let (worker, task, view) = (self.clone(), task.clone(), view.clone());
        let file_name = file_name.to_owned();
        Box::pin(try_stream! {
            let (table, slice) = (&task.table, &task.slice);
            let columns = table.stored_columns();
            for block in &view.blocks {
                let numbers: Vec<_> = view.toggled.range(block.rows.clone()).collect();
                if numbers.is_empty() {
                    continue;
                }
                let rows = worker.log_rows(table, slice, &view, block, &numbers, &columns).await?;
                let keys = text_column(&rows, KEY_COLUMN)?;
                let positions = worker.replaced_rows(table, slice, &view, block, &numbers, keys);
                let positions = positions.await?;
                yield (with_file_name(rows, &file_name)?, positions);
            }
        })
    }
}
