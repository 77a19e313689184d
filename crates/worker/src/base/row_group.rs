//! One row group of a base file that is being rewritten: copied, partly encoded anew, or wholly.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StringArray};
use grebe_base::Result;
use grebe_tasks::{FILE_NAME_COLUMN, KEY_COLUMN, TableInfo};

use super::chunk::Chunk;
use super::decode::StoredRowGroup;
use super::edits::InPlace;
use super::encode::{Encoder, PAGE_ROWS};
use crate::batches::{OrInternal, RepeatedText, concat, take_rows, text_column};
use crate::index::{BaseIndex, IndexEntries, KeyHasher};

/// A row group on its way to the file.
#[derive(Default)]
pub(super) struct RowGroup {
    pub chunks: Vec<Chunk>,
    /// Those that the key filter lacks.
    pub keys: Vec<StringArray>,
}

pub(super) struct Rewrite {
    pub table: Arc<TableInfo>,
    pub file_name: RepeatedText,
    pub encoder: Encoder,
    pub edits: InPlace,
    pub rebuilds_filter: bool,
}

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

    fn read(
        &self,
        old: &StoredRowGroup,
        columns: &[usize],
        selected: Option<&[u32]>,
    ) -> Result<RecordBatch> {
        let batches = old.decode(&old.file.columns(&self.table, columns)?, selected)?;
        concat(&batches.collect::<Result<Vec<_>>>()?)
    }

    /// The rows of an old row group, with the edits applied.
    pub fn read_whole(&self, old: &StoredRowGroup) -> Result<RecordBatch> {
        let sources: Vec<_> = self.edits.sources(old.file.rows_of(old.number)).collect();
        let old = self.read(old, &self.table.stored_columns(), None)?;
        let merge = |(at, old)| match at {
            FILE_NAME_COLUMN => Ok(self.file_name.column(sources.len())),
            _ => self.edits.merge_column(at, Some(old), &sources),
        };
        let columns = old.columns().iter().enumerate().map(merge);
        RecordBatch::try_new(old.schema(), columns.collect::<Result<_>>()?).or_internal()
    }

    /// The new row group that stands for an old one.
    pub fn carry_over(&self, old: &StoredRowGroup) -> Result<RowGroup> {
        let rows = old.file.rows_of(old.number);
        let removed = self.edits.removed.range_cardinality(rows.clone());
        if removed == rows.len() as u64 {
            return Ok(RowGroup::default());
        }
        let old_leaves = old.file.footer().file_metadata().schema_descr().columns();
        let mapping = old
            .file
            .columns(&self.table, &self.table.stored_columns())?;
        if removed > 0 || !mapping.is_identity() || old_leaves != self.encoder.leaves.columns() {
            return self.encode(&[self.read_whole(old)?]);
        }
        let chunks = match self.edits.replaced_in(&rows) {
            [] => (0..old_leaves.len())
                .filter_map(|it| old.copy(it))
                .collect(),
            _ => self.replace_columns(old)?,
        };
        let mut keys = Vec::new();
        if self.rebuilds_filter {
            keys.push(text_column(&self.read(old, &[KEY_COLUMN], None)?, 0)?.clone());
        }
        Ok(RowGroup { chunks, keys })
    }

    /// Those in which a replacement can differ from the old row, the file's name aside.
    fn edited_columns(&self) -> Vec<usize> {
        let mut columns = self.table.stored_columns();
        columns.retain(|at| !(KEY_COLUMN..=FILE_NAME_COLUMN).contains(at));
        columns
    }

    /// Encodes the columns in which a replacement differs from its old row, and copies the others.
    fn replace_columns(&self, old: &StoredRowGroup) -> Result<Vec<Chunk>> {
        let rows = old.file.rows_of(old.number);
        let (positions, new_rows): (Vec<_>, Vec<_>) =
            self.edits.replaced_in(&rows).iter().copied().unzip();
        let edited = self.edited_columns();
        // A few rows leave most pages alone, which then need no decoding to compare them.
        let (whole, before) = if positions.len() <= rows.len() / PAGE_ROWS {
            (None, self.read(old, &edited, Some(&positions))?)
        } else {
            let whole = self.read(old, &edited, None)?;
            let before = take_rows(&whole, positions.iter().map(|it| it - rows.start).collect())?;
            (Some(whole), before)
        };
        let sources: Vec<_> = self.edits.sources(rows).collect();
        let column = |at| {
            if at == FILE_NAME_COLUMN {
                return Ok(Some(vec![self.file_name.column(sources.len())]));
            }
            let Ok(read_at) = edited.binary_search(&at) else {
                return Ok(None);
            };
            let after = self.edits.merge_column(at, None, &new_rows)?;
            if before.column(read_at).to_data() == after.to_data() {
                return Ok(None);
            }
            let values = match &whole {
                Some(whole) => whole.column(read_at).clone(),
                None => self.read(old, &[at], None)?.remove_column(0),
            };
            Ok(Some(vec![self.edits.merge_column(
                at,
                Some(&values),
                &sources,
            )?]))
        };
        self.encoder.row_group(column, |leaf| old.copy(leaf))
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
        let (removed, mut next) = (&self.edits.removed, 0);
        let rows = old_rows.saturating_sub(removed.len()) as usize + appended.len();
        let mut entries = IndexEntries::with_capacity(rows);
        for (position, source) in self.edits.in_order() {
            entries.extend_from(&old.entries, next..position as usize);
            if let Some((batch, row)) = source {
                entries.extend_from(&edited[batch], row..row + 1);
            }
            next = position as usize + 1;
        }
        entries.extend_from(&old.entries, next..old_rows as usize);
        entries.extend(appended);
        Ok(match removed.is_empty() {
            true => old.followed_by(entries),
            false => BaseIndex::new(entries),
        })
    }
}
