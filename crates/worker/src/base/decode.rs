//! Turning the fetched bytes of a row group into batches.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use grebe_base::Result;
use grebe_hudi::ColumnMapping;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::errors::ParquetError;
use roaring::RoaringBitmap;

use super::chunk::{Chunk, StoredChunk};
use super::flat::FlatColumn;
use super::{BATCH_ROWS, BaseFile};

/// Some or all column chunks of a row group.
pub(crate) struct StoredRowGroup {
    pub(super) file: Arc<BaseFile>,
    pub(super) number: usize,
    /// With their leaves, ascending.
    pub(super) chunks: Vec<(usize, StoredChunk)>,
}

impl StoredRowGroup {
    fn chunk(&self, leaf: usize) -> Option<&StoredChunk> {
        let at = self.chunks.binary_search_by_key(&leaf, |it| it.0).ok()?;
        Some(&self.chunks[at].1)
    }

    pub(super) fn copy(&self, leaf: usize) -> Option<Chunk> {
        let stored = self.chunk(leaf)?.clone();
        Some(Chunk::copied(self.file.footer(), self.number, leaf, stored))
    }

    /// All rows, or the `selected` ones of the file, which ascend.
    pub fn decode(
        &self,
        columns: &Arc<ColumnMapping>,
        selected: Option<&[u32]>,
    ) -> Result<FetchedRows> {
        let source = self.file.source();
        let batch_rows = self.batch_rows(columns.file_columns(), selected)?;
        let mut flat = Vec::new();
        for root in columns.file_columns() {
            flat.push(match selected {
                None => source.decode(|| self.flat_column(*root))?,
                Some(_) => None,
            });
        }
        let roots = columns.file_columns().iter().zip(&flat);
        let others: Vec<_> = roots
            .filter_map(|(root, flat)| flat.is_none().then_some(*root))
            .collect();
        let reader = match others.is_empty() {
            true => None,
            false => source.decode(|| self.reader(&others, selected, batch_rows))?,
        };
        let mut rows = FetchedRows::new(&self.file, self.number, columns, selected, reader)?;
        (rows.flat, rows.batch_rows) = (flat, batch_rows);
        rows.fetched_bytes = self.chunks.iter().map(|it| it.1.bytes.len() as u64).sum();
        Ok(rows)
    }

    fn batch_rows(&self, roots: &[usize], selected: Option<&[u32]>) -> Result<usize> {
        let layout = self.file.footer().file_metadata().schema_descr();
        let is_wanted = |leaf| {
            roots
                .binary_search(&layout.get_column_root_idx(leaf))
                .is_ok()
        };
        let wanted = self.chunks.iter().filter(|(leaf, _)| is_wanted(*leaf));
        let (ranges, data): (Vec<_>, Vec<_>) = wanted
            .map(|(_, it)| (it.start..it.start + it.bytes.len() as u64, it.bytes.clone()))
            .unzip();
        let most = selected.map_or(BATCH_ROWS, |it| it.len().clamp(1, BATCH_ROWS));
        self.file.batch_rows(self.number, &ranges, &data, most)
    }

    fn flat_column(&self, root: usize) -> Result<Option<FlatColumn>, ParquetError> {
        let (footer, data_type) = (
            self.file.footer(),
            self.file.schema().field(root).data_type(),
        );
        let layout = footer.file_metadata().schema_descr();
        let at =
            (self.chunks).partition_point(|(leaf, _)| layout.get_column_root_idx(*leaf) < root);
        match self.chunks.get(at) {
            Some((leaf, stored)) if layout.get_column_root_idx(*leaf) == root => {
                FlatColumn::open(footer, self.number, *leaf, data_type, stored)
            }
            _ => Ok(None),
        }
    }

    fn reader(
        &self,
        roots: &[usize],
        selected: Option<&[u32]>,
        batch_rows: usize,
    ) -> Result<Option<ParquetRecordBatchReader>, ParquetError> {
        let mut decoder = self
            .file
            .decoder(self.number, roots, selected, batch_rows)?;
        for (_, StoredChunk { start, bytes }) in &self.chunks {
            decoder.push_range(*start..start + bytes.len() as u64, bytes.clone())?;
        }
        match decoder.try_next_reader()? {
            DecodeResult::Data(reader) => Ok(Some(reader)),
            DecodeResult::Finished => Ok(None),
            DecodeResult::NeedsData(_) => Err(ParquetError::EOF(
                "a page lies outside its column chunk".to_owned(),
            )),
        }
    }
}

/// Gives exactly the rows asked for, or an error: positions depend on it.
pub(crate) struct FetchedRows {
    file: Arc<BaseFile>,
    columns: Arc<ColumnMapping>,
    /// Of the file's columns that are read.
    schema: SchemaRef,
    /// For each of those. `reader` has the ones that are `None`.
    flat: Vec<Option<FlatColumn>>,
    reader: Option<ParquetRecordBatchReader>,
    batch_rows: usize,
    rows_left: Range<u32>,
    hidden: Option<Arc<RoaringBitmap>>,
    pub fetched_bytes: u64,
}

impl FetchedRows {
    pub(super) fn new(
        file: &Arc<BaseFile>,
        row_group: usize,
        columns: &Arc<ColumnMapping>,
        selected: Option<&[u32]>,
        reader: Option<ParquetRecordBatchReader>,
    ) -> Result<Self> {
        let schema = file
            .source()
            .decode(|| file.schema().project(columns.file_columns()))?;
        Ok(Self {
            file: Arc::clone(file),
            columns: Arc::clone(columns),
            flat: schema.fields().iter().map(|_| None).collect(),
            schema: Arc::new(schema),
            reader,
            batch_rows: BATCH_ROWS,
            rows_left: selected.map_or(file.rows_of(row_group), |it| 0..it.len() as u32),
            hidden: None,
            fetched_bytes: 0,
        })
    }

    /// For a whole row group: leaves out the rows at these positions of the file.
    pub fn without(self, hidden: &Arc<RoaringBitmap>) -> Self {
        let hidden = Some(Arc::clone(hidden));
        Self { hidden, ..self }
    }

    fn read(&mut self) -> Result<RecordBatch, ParquetError> {
        let disagree = || ParquetError::General("its pages disagree with its footer".to_owned());
        let (mut count, mut decoded) = (self.rows_left.len().min(self.batch_rows), Vec::new());
        if self.flat.iter().any(Option::is_none) {
            let batch = self.reader.as_mut().and_then(Iterator::next).transpose()?;
            let batch = batch.filter(|it| (1..=self.rows_left.len()).contains(&it.num_rows()));
            (_, decoded, count) = batch.ok_or_else(disagree)?.into_parts();
        }
        let rows = self.rows_left.start..self.rows_left.start + count as u32;
        self.rows_left.start = rows.end;
        let shown = UInt32Array::from(match &self.hidden {
            Some(hidden) => shown_offsets(hidden, rows),
            None => Vec::from_iter(0..count as u32),
        });

        let mut decoded = decoded.into_iter();
        let column = |flat: &mut Option<FlatColumn>| -> Result<ArrayRef, ParquetError> {
            if let Some(flat) = flat {
                return flat.read(count, shown.values());
            }
            let all = decoded.next().ok_or_else(disagree)?;
            Ok(if shown.len() == count {
                all
            } else {
                take(&all, &shown, None)?
            })
        };
        let columns = self.flat.iter_mut().map(column).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(shown.len()));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns,
            &options,
        )?)
    }
}

impl Iterator for FetchedRows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rows_left.is_empty() {
            return None;
        }
        let file = Arc::clone(&self.file);
        let batch = file.source().decode(|| self.read());
        let batch = batch.and_then(|batch| file.source().decode(|| self.columns.apply(&batch)));
        if batch.is_err() {
            self.rows_left = 0..0;
        }
        Some(batch)
    }
}

/// The `rows` that are not `hidden`, counted from the first.
fn shown_offsets(hidden: &RoaringBitmap, rows: Range<u32>) -> Vec<u32> {
    let (all, is_sparse) = (
        rows.len(),
        hidden.range_cardinality(rows.clone()) * 32 <= rows.len() as u64,
    );
    let hidden = hidden.range(rows.clone()).map(|row| row - rows.start);
    if is_sparse {
        let (mut offsets, mut next) = (Vec::with_capacity(all), 0);
        for offset in hidden {
            offsets.extend(next..offset);
            next = offset + 1;
        }
        offsets.extend(next..all as u32);
        return offsets;
    }
    // Short runs would each cost a mispredicted branch, so every row takes the same steps.
    let (mut is_shown, mut offsets, mut count) = (vec![true; all], vec![0; all], 0);
    hidden.for_each(|offset| is_shown[offset as usize] = false);
    for (offset, is_shown) in (0..).zip(is_shown) {
        offsets[count] = offset;
        count += usize::from(is_shown);
    }
    offsets.truncate(count);
    offsets
}
