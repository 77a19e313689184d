//! The last step of a write on a worker: one new file for one file group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, OffsetBufferBuilder, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt};
use grebe_base::Result;
use grebe_hudi::{DataFile, FileSlice, InstantTime, WriteStat};
use grebe_tasks::{Run, TableInfo, WriteTask, Written};
use roaring::RoaringBitmap;

use crate::base::{Edits, Replacements};
use crate::batches::{OrInternal, RepeatedText, text_column};
use crate::delivery::Delivery;
use crate::log::LogWriter;
use crate::place::positions_of;
use crate::worker::Worker;

pub(crate) struct WrittenFile {
    pub name: String,
    pub size: u64,
    pub rows: u64,
}

impl WrittenFile {
    /// As a slice lists it once `instant` is committed.
    pub fn committed_at(&self, instant: InstantTime) -> DataFile {
        DataFile {
            name: self.name.clone(),
            instant,
            size: self.size,
            rows: self.rows,
        }
    }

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
    pub(crate) async fn write_group(self: &Arc<Self>, task: WriteTask) -> Result<Written> {
        let task = Arc::new(task);
        let (changes, slice) = (&task.changes, &task.slice);
        let runs = [&changes.rows, &changes.deleted_keys, &task.new_rows];
        let input: u64 = runs.into_iter().flatten().map(|run| run.bytes).sum();
        let delivery = Delivery::inline_if(task.is_inline);
        let file = if task.writes_log() {
            let _working_space = self.memory.admit(input).await;
            let log = self.write_log(&task, &delivery).await?;
            self.merge_ahead(&task, &log);
            log
        } else {
            let _working_space = self.memory.admit(input + slice.bytes()).await;
            self.copy_on_write(&task, &delivery).await?
        };
        let stat = WriteStat {
            inserts: changes.inserts + task.new_rows.as_ref().map_or(0, Run::row_count),
            updates: changes.updates,
            deletes: changes.deletes,
            ..file.into_stat(slice)
        };
        let inline_file = delivery.into_inline_file();
        Ok(Written { stat, inline_file })
    }

    async fn write_log(
        self: &Arc<Self>,
        task: &WriteTask,
        delivery: &Delivery,
    ) -> Result<WrittenFile> {
        let mut log = LogWriter::new(
            self,
            &task.table,
            &task.slice,
            task.instant,
            task.number,
            delivery,
        )
        .await?;
        // Deletes go first, because a row may follow the delete of its own key.
        log.add_deletes(self.read_runs(task.changes.deleted_keys.clone()))
            .await?;
        let rows = self.read_runs(task.changes.rows.iter().chain(&task.new_rows).cloned());
        let mut stamp = Stamp::of(task, &task.slice.file_id, 0);
        log.add_rows(rows, move |routed| stamp.apply(routed))
            .await?;
        log.finish().await
    }

    /// Merges a new log while its commit is being decided, so that the next write or query finds
    /// that done. Readers of older snapshots undo it, and should the commit fail, the next write
    /// merges the slice anew.
    fn merge_ahead(self: &Arc<Self>, task: &WriteTask, log: &WrittenFile) {
        let (worker, table) = (Arc::clone(self), Arc::clone(&task.table));
        // Other writers' partial rows cannot be undone.
        if table.config.dialect.attached {
            return;
        }
        let mut slice = FileSlice::clone(&task.slice);
        slice.logs.push(Arc::new(log.committed_at(task.instant)));
        (self.env).spawn(async move { worker.merge_own_log(&table, &slice).await });
    }

    async fn copy_on_write(
        self: &Arc<Self>,
        task: &Arc<WriteTask>,
        delivery: &Delivery,
    ) -> Result<WrittenFile> {
        let name = task.file_name();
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
        self.write_base(&task.table, &task.slice, &name, edits, delivery)
            .await
    }
}

/// Gives routed rows their meta columns.
pub(crate) struct Stamp {
    schema: SchemaRef,
    commit_time: RepeatedText,
    sequence_prefix: String,
    partition: RepeatedText,
    file_name: RepeatedText,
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
            commit_time: RepeatedText::new(&instant.to_string(), 0),
            sequence_prefix: format!("{instant}_{task_number}_"),
            partition: RepeatedText::new(&slice.partition, 0),
            file_name: RepeatedText::new(file_name, 0),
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
        let sequence = self.sequence_numbers(rows)?;
        let mut keys = text_column(routed, user_columns)?.clone();
        if keys.null_count() > 0 {
            // A generated key has the form of the sequence number, and is as unique.
            let given_or_generated = keys.iter().zip(&sequence).map(|(key, seq)| key.or(seq));
            keys = given_or_generated.collect();
        }
        let mut columns: Vec<ArrayRef> = vec![
            self.commit_time.next_column(rows),
            Arc::new(sequence),
            Arc::new(keys),
            self.partition.next_column(rows),
            self.file_name.next_column(rows),
        ];
        columns.extend_from_slice(&routed.columns()[..user_columns]);
        RecordBatch::try_new(Arc::clone(&self.schema), columns).or_internal()
    }

    fn sequence_numbers(&mut self, rows: usize) -> Result<StringArray> {
        let mut number = format!("{}{}", self.sequence_prefix, self.next_row).into_bytes();
        let mut text = Vec::with_capacity(rows * (number.len() + 1));
        let mut ends = OffsetBufferBuilder::new(rows);
        for _ in 0..rows {
            text.extend_from_slice(&number);
            ends.push_length(number.len());
            count_up(&mut number, self.sequence_prefix.len());
        }
        self.next_row += rows as u64;
        StringArray::try_new(ends.finish(), text.into(), None).or_internal()
    }
}

/// Adds one to the decimal number that starts at `start`.
fn count_up(text: &mut Vec<u8>, start: usize) {
    for digit in text[start..].iter_mut().rev() {
        if *digit < b'9' {
            *digit += 1;
            return;
        }
        *digit = b'0';
    }
    text.insert(start, b'1');
}
