//! The next base file of a file group: the previous one, if any, with edits applied.
//!
//! A changed row takes the place of the one that it replaces, so a file keeps its order. Row
//! groups that no edit touches are copied without decoding, as is each column of a touched row
//! group whose values all stay the same. The layout depends on the input alone, never on the
//! node: a compaction that runs twice must put each row at the same position.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{filter_record_batch, interleave, is_null};
use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use grebe_hudi::{FileSlice, KeyFilter, file_path};
use roaring::RoaringBitmap;

use super::BaseFile;
use super::write::{BaseWriter, Chunk, Encoder, ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use crate::batches::{OrInternal, batch_bytes, bundle, concat, repeat_text, text_column};
use crate::index::{BaseIndex, IndexEntries, KeyHasher};
use crate::protocol::Batches;
use crate::table::{FILE_NAME_COLUMN, KEY_COLUMN, TableInfo};
use crate::worker::Worker;
use crate::write::WrittenFile;

/// Changed rows are held in memory up to this size. Later ones move to the end of the file.
const IN_PLACE_BYTES: usize = 32 << 20;

const MAX_ROW_GROUPS_IN_FLIGHT: usize = 4;

/// Rows with meta columns, and the position that each replaces. A null position appends.
pub(crate) type Replacements = BoxStream<'static, Result<(RecordBatch, UInt32Array)>>;

pub(crate) struct Edits<'a> {
    pub removed: RoaringBitmap,
    /// Called up to twice, for the same rows.
    pub replacements: &'a (dyn Fn() -> Replacements + Sync),
    pub new_rows: Batches,
    pub new_row_count: u64,
}

/// The edits that apply where the old rows are.
#[derive(Default)]
struct InPlace {
    removed: RoaringBitmap,
    batches: Vec<RecordBatch>,
    /// By position: the batch and row that go there.
    replaced: Vec<(u32, (usize, usize))>,
    /// How many batches of the replacements were looked at before memory ran out.
    batches_seen: usize,
    appended_rows: u64,
}

impl InPlace {
    async fn collect(removed: RoaringBitmap, mut replacements: Replacements) -> Result<Self> {
        let mut edits = Self {
            removed,
            ..Self::default()
        };
        let mut bytes = 0;
        while let Some((rows, positions)) = replacements.try_next().await? {
            if bytes >= IN_PLACE_BYTES {
                edits.removed.extend(positions.iter().flatten());
                edits.appended_rows += rows.num_rows() as u64;
                continue;
            }
            edits.batches_seen += 1;
            edits.appended_rows += positions.null_count() as u64;
            if positions.null_count() < positions.len() {
                let batch = edits.batches.len();
                let placed = (0..).zip(&positions);
                let placed = placed.filter_map(|(row, at)| Some((at?, (batch, row))));
                edits.replaced.extend(placed);
                bytes += batch_bytes(&rows);
                edits.batches.push(rows);
            }
        }
        edits.replaced.sort_unstable();
        Ok(edits)
    }

    /// The replacements that found no place.
    fn leftovers(&self, replacements: Replacements) -> Batches {
        let batches_seen = self.batches_seen;
        let leftover = move |(at, batch): (usize, Result<(RecordBatch, UInt32Array)>)| {
            let (rows, positions) = batch?;
            if at >= batches_seen {
                return Ok(rows);
            }
            filter_record_batch(&rows, &is_null(&positions).or_internal()?).or_internal()
        };
        replacements.enumerate().map(leftover).boxed()
    }

    fn replaced_in(&self, rows: &std::ops::Range<u32>) -> &[(u32, (usize, usize))] {
        let before = |end| self.replaced.partition_point(|(at, _)| *at < end);
        &self.replaced[before(rows.start)..before(rows.end)]
    }

    /// Where each remaining row of `rows` comes from: a batch of the edits, or, as the batch
    /// after those, the old rows.
    fn sources(&self, rows: std::ops::Range<u32>) -> impl Iterator<Item = (usize, usize)> {
        let mut replaced = self.replaced_in(&rows).iter().peekable();
        let mut removed = self.removed.range(rows.clone()).peekable();
        let first = rows.start;
        rows.filter_map(move |position| {
            let is_removed = removed.next_if_eq(&position).is_some();
            match replaced.next_if(|(at, _)| *at == position) {
                _ if is_removed => None,
                Some((_, source)) => Some(*source),
                None => Some((self.batches.len(), (position - first) as usize)),
            }
        })
    }

    fn merge_column(
        &self,
        column: usize,
        old: Option<&ArrayRef>,
        sources: &[(usize, usize)],
    ) -> Result<ArrayRef> {
        let edited = self.batches.iter().map(|batch| batch.column(column));
        let arrays: Vec<&dyn Array> = edited.chain(old).map(|array| &**array).collect();
        interleave(&arrays, sources).or_internal()
    }
}

/// A row group on its way to the file.
#[derive(Default)]
struct RowGroup {
    chunks: Vec<Chunk>,
    /// Those that the key filter lacks.
    keys: Vec<StringArray>,
}

struct Rewrite {
    table: Arc<TableInfo>,
    file_name: String,
    encoder: Encoder,
    edits: InPlace,
    rebuilds_filter: bool,
}

impl Worker {
    pub(crate) async fn write_base(
        self: &Arc<Self>,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        name: &str,
        edits: Edits<'_>,
    ) -> Result<WrittenFile> {
        let old = match &slice.base {
            Some(base) => Some(self.open_base(table, &slice.partition, base).await?),
            None => None,
        };
        let in_place = InPlace::collect(edits.removed, (edits.replacements)()).await?;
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
        let kept_filter = (old_filter.flatten())
            .filter(|filter| in_place.removed.is_empty() && filter.capacity() >= rows);
        let rebuilds_filter = kept_filter.is_none();
        let mut filter = (kept_filter.cloned())
            .unwrap_or_else(|| KeyFilter::with_capacity(rows + rows / 4 + 64));

        let path = file_path(&slice.partition, name);
        let upload = self.store(table)?.upload(&path).await?;
        let (mut writer, encoder) = BaseWriter::new(table, upload)?;
        let rewrite = Arc::new(Rewrite {
            table: Arc::clone(table),
            file_name: name.to_owned(),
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
            let hasher = self.key_hasher;
            let carry = move || rewrite.index(&old_index, old_rows, &appended_entries, &hasher);
            let index = self.env.blocking(carry).await?;
            let (key, bytes) = (BaseIndex::cache_key(table, &path), index.memory_bytes());
            self.memory.remember(key, Arc::new(index), bytes);
        }
        let name = name.to_owned();
        Ok(WrittenFile { name, size, rows })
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
            let mut open_tail = None;
            if let Some(old) = old {
                let mut closed = old.row_groups();
                if appends && closed > 0 && is_half_empty(&old, closed - 1) {
                    closed -= 1;
                    let decode = rewrite.read_whole(&old, closed).await?;
                    open_tail = Some(self.env.blocking(decode).await?);
                }
                for row_group in 0..closed {
                    yield self.env.blocking(rewrite.carry_over(&old, row_group).await?);
                }
            }
            let tail = stream::iter(open_tail.map(Ok)).chain(appended);
            let mut tail = std::pin::pin!(bundle(tail, ROW_GROUP_ROWS, ROW_GROUP_BYTES));
            while let Some(batches) = tail.try_next().await? {
                let rewrite = Arc::clone(rewrite);
                yield self.env.blocking(move || rewrite.encode(&batches));
            }
        }
    }
}

fn is_half_empty(file: &BaseFile, row_group: usize) -> bool {
    let row_group = file.footer().row_group(row_group);
    row_group.num_rows() < ROW_GROUP_ROWS as i64 / 2
        && row_group.total_byte_size() < ROW_GROUP_BYTES as i64 / 4
}

type Work<T> = Box<dyn FnOnce() -> Result<T> + Send>;

impl Rewrite {
    fn encode(&self, batches: &[RecordBatch]) -> Result<RowGroup> {
        let keys = batches
            .iter()
            .map(|it| text_column(it, KEY_COLUMN).cloned());
        Ok(RowGroup {
            chunks: self.encoder.encode(batches)?,
            keys: keys.collect::<Result<_>>()?,
        })
    }

    /// Reads an old row group. The work gives its rows with the edits applied.
    async fn read_whole(self: &Arc<Self>, old: &BaseFile, at: usize) -> Result<Work<RecordBatch>> {
        let columns = old.columns(&self.table.stored_columns())?;
        let fetched = old.fetch(at, &columns, None).await?;
        let (rewrite, rows) = (Arc::clone(self), old.rows_of(at));
        Ok(Box::new(move || {
            let old = concat(&fetched.collect::<Result<Vec<_>>>()?)?;
            let sources: Vec<_> = rewrite.edits.sources(rows).collect();
            let merge = |(at, old)| match at {
                FILE_NAME_COLUMN => Ok(repeat_text(&rewrite.file_name, sources.len())),
                _ => rewrite.edits.merge_column(at, Some(old), &sources),
            };
            let columns = old.columns().iter().enumerate().map(merge);
            RecordBatch::try_new(old.schema(), columns.collect::<Result<_>>()?).or_internal()
        }))
    }

    /// Reads what is needed of an old row group. The work gives the new one.
    async fn carry_over(
        self: &Arc<Self>,
        old: &Arc<BaseFile>,
        at: usize,
    ) -> Result<Work<RowGroup>> {
        let (rewrite, rows) = (Arc::clone(self), old.rows_of(at));
        let removed = self.edits.removed.range_cardinality(rows.clone());
        if removed == rows.len() as u64 {
            return Ok(Box::new(|| Ok(RowGroup::default())));
        }
        let old_leaves = old.footer().file_metadata().schema_descr().columns();
        if removed > 0 || old_leaves != self.encoder.leaves.columns() {
            let read = self.read_whole(old, at).await?;
            return Ok(Box::new(move || rewrite.encode(&[read()?])));
        }

        let mut keys = None;
        if self.rebuilds_filter {
            keys = Some(old.fetch(at, &old.columns(&[KEY_COLUMN])?, None).await?);
        }
        let mut edited = None;
        if !self.edits.replaced_in(&rows).is_empty() {
            let columns = old.columns(&self.edited_columns())?;
            edited = Some(old.fetch(at, &columns, None).await?);
        }
        let (stored, old) = (old.fetch_chunks(at).await?, Arc::clone(old));
        Ok(Box::new(move || {
            let copy = |leaf: usize| Chunk::copied(old.footer(), at, leaf, stored[leaf].clone());
            let chunks = match edited {
                None => (0..stored.len()).map(copy).collect(),
                Some(edited) => {
                    let edited = concat(&edited.collect::<Result<Vec<_>>>()?)?;
                    rewrite.replace_columns(&edited, rows, copy)?
                }
            };
            let keys = keys.into_iter().flatten();
            let keys = keys.map(|batch| text_column(&batch?, 0).cloned());
            let keys = keys.collect::<Result<_>>()?;
            Ok(RowGroup { chunks, keys })
        }))
    }

    /// Those in which a replacement can differ from the old row, the file's name aside.
    fn edited_columns(&self) -> Vec<usize> {
        let mut columns = self.table.stored_columns();
        columns.retain(|at| !(KEY_COLUMN..=FILE_NAME_COLUMN).contains(at));
        columns
    }

    fn replace_columns(
        &self,
        old: &RecordBatch,
        rows: std::ops::Range<u32>,
        copy: impl Fn(usize) -> Chunk,
    ) -> Result<Vec<Chunk>> {
        let replaced = self.edits.replaced_in(&rows);
        let old_rows = UInt32Array::from_iter_values(replaced.iter().map(|it| it.0 - rows.start));
        let new_rows: Vec<_> = replaced.iter().map(|(_, source)| *source).collect();
        let sources: Vec<_> = self.edits.sources(rows).collect();
        let edited = self.edited_columns();
        let column = |at| {
            if at == FILE_NAME_COLUMN {
                return Ok(Some(vec![repeat_text(&self.file_name, sources.len())]));
            }
            let Ok(read_at) = edited.binary_search(&at) else {
                return Ok(None);
            };
            let old = old.column(read_at);
            let before = arrow::compute::take(old, &old_rows, None).or_internal()?;
            if before.to_data() == self.edits.merge_column(at, None, &new_rows)?.to_data() {
                return Ok(None);
            }
            Ok(Some(vec![self.edits.merge_column(
                at,
                Some(old),
                &sources,
            )?]))
        };
        self.encoder.row_group(column, |leaf| Some(copy(leaf)))
    }

    fn index(
        &self,
        old: &BaseIndex,
        old_rows: u64,
        appended: &IndexEntries,
        hasher: &KeyHasher,
    ) -> Result<BaseIndex> {
        let columns = self.table.index_columns()?;
        let entries_of =
            |rows: &RecordBatch| IndexEntries::of(&rows.project(&columns).or_internal()?, hasher);
        let edited = (self.edits.batches.iter().map(entries_of)).collect::<Result<Vec<_>>>()?;
        let mut entries = IndexEntries::default();
        for (batch, row) in self.edits.sources(0..old_rows as u32) {
            entries.push_from(edited.get(batch).unwrap_or(&old.entries), row);
        }
        entries.extend(appended);
        Ok(BaseIndex::new(entries))
    }
}
