//! One row group of a base file that is being rewritten: copied, partly encoded anew, or wholly.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StringArray, UInt32Array};
use grebe_base::Result;

use super::BaseFile;
use super::edits::InPlace;
use super::write::{Chunk, Encoder};
use crate::batches::{OrInternal, concat, repeat_text, text_column};
use crate::index::{BaseIndex, IndexEntries, KeyHasher};
use crate::table::{FILE_NAME_COLUMN, KEY_COLUMN, TableInfo};

/// A row group on its way to the file.
#[derive(Default)]
pub(super) struct RowGroup {
    pub chunks: Vec<Chunk>,
    /// Those that the key filter lacks.
    pub keys: Vec<StringArray>,
}

pub(super) struct Rewrite {
    pub table: Arc<TableInfo>,
    pub file_name: String,
    pub encoder: Encoder,
    pub edits: InPlace,
    pub rebuilds_filter: bool,
}

type Work<T> = Box<dyn FnOnce() -> Result<T> + Send>;

impl Rewrite {
    pub fn encode(&self, batches: &[RecordBatch]) -> Result<RowGroup> {
        let keys = batches
            .iter()
            .map(|it| text_column(it, KEY_COLUMN).cloned());
        Ok(RowGroup {
            chunks: self.encoder.encode(batches)?,
            keys: keys.collect::<Result<_>>()?,
        })
    }

    /// Reads an old row group. The work gives its rows with the edits applied.
    pub async fn read_whole(
        self: &Arc<Self>,
        old: &BaseFile,
        at: usize,
    ) -> Result<Work<RecordBatch>> {
        let columns = old.columns(&self.table, &self.table.stored_columns())?;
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
    pub async fn carry_over(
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
        let mapping = old.columns(&self.table, &self.table.stored_columns())?;
        if removed > 0 || !mapping.is_identity() || old_leaves != self.encoder.leaves.columns() {
            let read = self.read_whole(old, at).await?;
            return Ok(Box::new(move || rewrite.encode(&[read()?])));
        }

        let mut keys = None;
        if self.rebuilds_filter {
            keys = Some(
                old.fetch(at, &old.columns(&self.table, &[KEY_COLUMN])?, None)
                    .await?,
            );
        }
        let mut edited = None;
        if !self.edits.replaced_in(&rows).is_empty() {
            let columns = old.columns(&self.table, &self.edited_columns())?;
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

    pub fn index(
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
