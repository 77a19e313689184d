//! The next base file of a file group: the previous one, if any, with edits applied.
//!
//! A changed row takes the place of the one that it replaces, so a file keeps its order. Row
//! groups that no edit touches are copied without decoding, as is each column of a touched row
//! group whose values all stay the same. The layout depends on the input alone, never on the
//! node: a compaction that runs twice must put each row at the same position.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_stream::try_stream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use grebe_hudi::{FileSlice, KeyFilter, file_path};
use grebe_tasks::TableInfo;

use super::BaseFile;
use super::edits::{Edits, InPlace};
use super::row_group::{Rewrite, RowGroup};
use super::write::{BaseWriter, ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use crate::batches::{OrInternal, RepeatedText, bundle};
use crate::delivery::Delivery;
use crate::index::{BaseIndex, IndexEntries, keys_to_filter};
use crate::memory::Reservation;
use crate::scan::ScanCounters;
use crate::worker::Worker;
use crate::write::WrittenFile;

const MAX_ROW_GROUPS_IN_FLIGHT: usize = 4;

impl Worker {
    pub(crate) async fn write_base(
        self: &Arc<Self>,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        name: &str,
        edits: Edits<'_>,
        delivery: &Delivery,
    ) -> Result<WrittenFile> {
        let old = match &slice.base {
            Some(base) => Some(self.open_base(table, &slice.partition, base).await?),
            None => None,
        };
        let mut in_place = InPlace::collect(edits.removed, (edits.replacements)()).await?;
        // Under logs, the merge has decided on each copy.
        if slice.logs.is_empty()
            && let Some(index) = self.index_with_repeats(table, slice).await?
        {
            in_place.remove_other_copies(&index);
        }
        let old_rows = old.as_ref().map_or(0, |old| u64::from(old.rows()));
        let appended_rows = in_place.appended_rows + edits.new_row_count;
        let rows = (old_rows + appended_rows).saturating_sub(in_place.removed.len());
        let appended = match in_place.appended_rows {
            0 => edits.new_rows,
            _ => (in_place
                .leftovers((edits.replacements)())
                .chain(edits.new_rows))
            .boxed(),
        };

        // Keys cannot be taken out of a bloom filter.
        let old_filter = old.as_ref().map(|old| old.key_filter()).transpose()?;
        let keys = keys_to_filter(table, rows);
        let kept_filter = (old_filter.flatten())
            .filter(|filter| in_place.removed.is_empty() && filter.capacity() >= keys);
        let rebuilds_filter = kept_filter.is_none();
        let mut filter =
            (kept_filter.cloned()).unwrap_or_else(|| KeyFilter::with_room_beyond(keys));

        let path = file_path(&slice.partition, name);
        let upload = self.new_file(table, &path, delivery).await?;
        let (mut writer, encoder) = BaseWriter::new(table, upload)?;
        let rewrite = Arc::new(Rewrite {
            table: Arc::clone(table),
            file_name: RepeatedText::new(name, old_rows.min(ROW_GROUP_ROWS as u64) as usize),
            encoder,
            edits: in_place,
            rebuilds_filter,
        });

        // An index that is in use stays warm, without reading the new file.
        let old_index = old.as_ref().and_then(|old| {
            let key = BaseIndex::cache_key(table, old.path());
            self.memory.cache.get::<BaseIndex>(&key)
        });
        let index_columns = table.index_columns()?;
        let mut appended_entries = IndexEntries::default();
        let appended = appended.map(|rows| {
            let rows = rows?;
            if old_index.is_some() {
                let indexed = rows.project(&index_columns).or_internal()?;
                appended_entries.extend(&IndexEntries::of(&indexed, &self.key_hasher)?);
            }
            Ok(rows)
        });

        let mut row_groups = (self.row_groups(&rewrite, old, appended_rows > 0, appended))
            .try_buffered(self.env.parallelism().min(MAX_ROW_GROUPS_IN_FLIGHT))
            .boxed();
        while let Some(RowGroup { chunks, keys }) = row_groups.try_next().await? {
            keys.iter().for_each(|keys| filter.insert_all(keys));
            if !chunks.is_empty() {
                writer.append(chunks).await?;
            }
        }
        drop(row_groups);
        if writer.rows != rows {
            let cause = format!("{path} got {} rows in place of {rows}", writer.rows);
            return Err(Error::internal(cause));
        }
        self.env.fault_point("worker.finish");
        let size = writer.finish(&filter).await?;

        if let Some(old_index) = old_index {
            let mut room = Reservation::new(&self.memory);
            room.grow(old_index.memory_bytes());
            let hasher = self.key_hasher;
            let carry = move || rewrite.index(&old_index, old_rows, &appended_entries, &hasher);
            let index = self.env.compute(carry).await?;
            drop(room);
            let (key, bytes) = (BaseIndex::cache_key(table, &path), index.memory_bytes());
            self.memory.remember(key, Arc::new(index), bytes);
        }
        let name = name.to_owned();
        let file = WrittenFile { name, size, rows };
        if !matches!(delivery, Delivery::Inline(_)) {
            self.index_if_large(table, slice, &file).await;
        }
        Ok(file)
    }

    /// Starts the work on each row group of the new file as the stream is polled.
    fn row_groups<'a>(
        &'a self,
        rewrite: &'a Arc<Rewrite>,
        old: Option<Arc<BaseFile>>,
        appends: bool,
        appended: impl Stream<Item = Result<RecordBatch>> + Send + 'a,
    ) -> impl Stream<Item = Result<grebe_base::Task<RowGroup>>> + Send + 'a {
        try_stream! {
            let (mut open_tail, uncounted) = (None, ScanCounters::default());
            if let Some(old) = old {
                let mut closed = old.row_groups();
                if appends && closed > 0 && is_half_empty(&old, closed - 1) {
                    closed -= 1;
                    let (stored, rewrite) = (old.fetch_chunks(closed, None, &uncounted).await?, rewrite.clone());
                    open_tail = Some(self.env.compute(move || rewrite.read_whole(&stored)).await?);
                }
                for row_group in 0..closed {
                    let (stored, rewrite) = (old.fetch_chunks(row_group, None, &uncounted).await?, rewrite.clone());
                    yield self.env.compute(move || rewrite.carry_over(&stored));
                }
            }
            let tail = stream::iter(open_tail.map(Ok)).chain(appended);
            let mut tail = std::pin::pin!(bundle(tail, ROW_GROUP_ROWS, ROW_GROUP_BYTES));
            while let Some(batches) = tail.try_next().await? {
                let rewrite = Arc::clone(rewrite);
                yield self.env.compute(move || rewrite.encode(&batches));
            }
        }
    }
}

fn is_half_empty(file: &BaseFile, row_group: usize) -> bool {
    let row_group = file.footer().row_group(row_group);
    row_group.num_rows() < ROW_GROUP_ROWS as i64 / 2
        && row_group.total_byte_size() < ROW_GROUP_BYTES as i64 / 4
}
