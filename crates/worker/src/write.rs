//! The last step of a write on a worker: one new file for one file group.

use std::fmt::Write as _;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt};
use grebe_base::Result;
use grebe_hudi::{FileSlice, InstantTime, TableType, WriteStat, base_file_name};
use roaring::RoaringBitmap;

use crate::base::{Edits, Replacements};
use crate::batches::{OrInternal, repeat_text, text_column};
use crate::log::LogWriter;
use crate::place::positions_of;
use crate::protocol::{Run, WriteTask};
use crate::table::TableInfo;
use crate::worker::Worker;

pub(crate) struct WrittenFile {
    pub name: String,
    pub size: u64,
    pub rows: u64,
}

impl WrittenFile {
    /// With no rows counted as inserted, updated or deleted.
    pub fn into_stat(self, slice: &FileSlice) -> WriteStat {
        WriteStat {
            partition: slice.partition.clone(),
            file_id: slice.file_id.clone(),
            file_name: self.name,
            size: self.size,
            previous_base: slice.base.as_ref().map(|base| base.name.clone()),
            rows: self.rows,
            ..WriteStat::default()
        }
    }
}

impl Worker {
    pub(crate) async fn write_group(self: &Arc<Self>, task: WriteTask) -> Result<WriteStat> {
        let task = Arc::new(task);
        let (changes, slice) = (&task.changes, &task.slice);
        let runs = [&changes.rows, &changes.deleted_keys, &task.new_rows];
        let input: u64 = runs.into_iter().flatten().map(|run| run.bytes).sum();
        let is_new = slice.files().next().is_none();
        let file = if !is_new && task.table.config.table_type == TableType::MergeOnRead {
            let _working_space = self.memory.admit(input).await;
            self.write_log(&task).await?
        } else {
            let _working_space = self.memory.admit(input + slice.bytes()).await;
            self.copy_on_write(&task).await?
        };
        Ok(WriteStat {
            inserts: changes.inserts + task.new_rows.as_ref().map_or(0, Run::row_count),
            updates: changes.updates,
            deletes: changes.deletes,
            ..file.into_stat(slice)
        })
    }

    async fn write_log(self: &Arc<Self>, task: &WriteTask) -> Result<WrittenFile> {
        let mut log =
            LogWriter::new(self, &task.table, &task.slice, task.instant, task.number).await?;
        // Deletes go first, because a row may follow the delete of its own key.
        log.add_deletes(self.read_runs(task.changes.deleted_keys.clone()))
            .await?;
        let rows = self.read_runs(task.changes.rows.iter().chain(&task.new_rows).cloned());
        let mut stamp = Stamp::of(task, &task.slice.file_id, 0);
        log.add_rows(rows, move |routed| stamp.apply(routed))
            .await?;
        log.finish().await
    }

    async fn copy_on_write(self: &Arc<Self>, task: &Arc<WriteTask>) -> Result<WrittenFile> {
        let name = base_file_name(&task.slice.file_id, task.number, task.instant);
        let stamped = |run: &Option<Run>, first_row| {
            let mut stamp = Stamp::of(task, &name, first_row);
            self.read_runs(run.clone()).map(move |routed| {
                let routed = routed?;
                Ok((stamp.apply(&routed)?, positions_of(&routed)?.clone()))
            })
        };
        let mut removed = RoaringBitmap::new();
        let mut deleted = self.read_runs(task.changes.deleted_keys.clone());
        while let Some(keys) = deleted.try_next().await? {
            removed.extend(positions_of(&keys)?.iter().flatten());
        }
        let changed = task.changes.rows.as_ref().map_or(0, Run::row_count);
        let replacements = || -> Replacements { stamped(&task.changes.rows, 0).boxed() };
        let edits = Edits {
            removed,
            replacements: &replacements,
            new_rows: (stamped(&task.new_rows, changed).map_ok(|(rows, _)| rows)).boxed(),
            new_row_count: task.new_rows.as_ref().map_or(0, Run::row_count),
        };
        self.write_base(&task.table, &task.slice, &name, edits)
            .await
    }
}

/// Gives routed rows their meta columns.
pub(crate) struct Stamp {
    schema: SchemaRef,
    commit_time: String,
    sequence_prefix: String,
    partition: String,
    file_name: String,
    next_row: u64,
}

impl Stamp {
    pub fn new(
        table: &TableInfo,
        slice: &FileSlice,
        instant: InstantTime,
        task_number: u32,
        file_name: &str,
    ) -> Self {
        Self {
            schema: Arc::clone(table.schema.with_meta()),
            commit_time: instant.to_string(),
            sequence_prefix: format!("{instant}_{task_number}_"),
            partition: slice.partition.clone(),
            file_name: file_name.to_owned(),
            next_row: 0,
        }
    }

    fn of(task: &WriteTask, file_name: &str, first_row: u64) -> Self {
        Self {
            next_row: first_row,
            ..Self::new(
                &task.table,
                &task.slice,
                task.instant,
                task.number,
                file_name,
            )
        }
    }

    pub fn apply(&mut self, routed: &RecordBatch) -> Result<RecordBatch> {
        let rows = routed.num_rows();
        let user_columns = routed.num_columns().saturating_sub(2);
        let sequence = self.sequence_numbers(rows);
        let mut keys = text_column(routed, user_columns)?.clone();
        if keys.null_count() > 0 {
            // A generated key has the form of the sequence number, and is as unique.
            let given_or_generated = keys.iter().zip(&sequence).map(|(key, seq)| key.or(seq));
            keys = given_or_generated.collect();
        }
        let mut columns: Vec<ArrayRef> = vec![
            repeat_text(&self.commit_time, rows),
            Arc::new(sequence),
            Arc::new(keys),
            repeat_text(&self.partition, rows),
            repeat_text(&self.file_name, rows),
        ];
        columns.extend_from_slice(&routed.columns()[..user_columns]);
        RecordBatch::try_new(Arc::clone(&self.schema), columns).or_internal()
    }

    fn sequence_numbers(&mut self, rows: usize) -> StringArray {
        let bytes = rows * (self.sequence_prefix.len() + 7);
        let mut numbers = StringBuilder::with_capacity(rows, bytes);
        let mut digits = itoa::Buffer::new();
        for row in self.next_row..self.next_row + rows as u64 {
            // Writing to a builder cannot fail.
            let _ = numbers.write_str(&self.sequence_prefix);
            numbers.append_value(digits.format(row));
        }
        self.next_row += rows as u64;
        numbers.finish()
    }
}
