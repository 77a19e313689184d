//! Turning a row group into batches, from its fetched bytes and its columns that are decoded already.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, RecordBatchReader, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use grebe_base::Result;
use grebe_hudi::ColumnMapping;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::arrow::push_decoder::ParquetPushDecoder;
use parquet::errors::ParquetError;

use super::chunk::{Chunk, StoredChunk};
use super::decoded::{DecodedColumn, Rows};
use super::flat::FlatColumn;
use super::{BATCH_ROWS, BaseFile};

static ALL_ROWS: LazyLock<UInt32Array> = LazyLock::new(|| (0..BATCH_ROWS as u32).collect());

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
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let rows = self.file.rows_of(self.number);
        let offsets = selected.map(|all| Vec::from_iter(all.iter().map(|row| row - rows.start)));
        let decoders = self.decoders(columns.file_columns(), offsets.as_deref())?;
        let rest = offsets.map_or(Rest::Masked(0..rows.len(), None), Rest::listed);
        let batches = StoredBatches::new(&self.file, columns.file_columns(), decoders, rest)?;
        Ok(batches.mapped(columns))
    }

    /// For the top-level columns `roots`, and all rows or those at `offsets`.
    pub(super) fn decoders(&self, roots: &[usize], offsets: Option<&[u32]>) -> Result<Decoders> {
        let source = self.file.source();
        let most = offsets.map_or(BATCH_ROWS, |it| it.len().clamp(1, BATCH_ROWS));
        let mut decoders = Decoders {
            batch_rows: self.rows_within(roots, most, BaseFile::batch_bytes())?,
            ..Decoders::default()
        };
        let mut others = Vec::new();
        for &root in roots {
            let flat = || offsets.map_or_else(|| self.flat_column(root), |_| Ok(None));
            match source.decode(flat)? {
                Some(flat) => drop(decoders.columns.insert(root, Decoder::Flat(Box::new(flat)))),
                None => others.push(root),
            }
        }
        if !others.is_empty() {
            let batch_rows = decoders.batch_rows;
            let decoder = || self.file.decoder(self.number, &others, offsets, batch_rows);
            decoders.reader = source.decode(|| self.reader(decoder()?))?;
        }
        Ok(decoders)
    }

    /// For all rows of the top-level columns `roots`, which must be text, as dictionary arrays.
    pub(super) fn dictionaries(&self, roots: &[usize]) -> Result<StoredBatches> {
        let decoder = || self.file.dictionary_decoder(self.number, roots);
        let reader = self.file.source().decode(|| self.reader(decoder()?))?;
        let Some(reader) = reader else {
            return Err(self.file.source().damaged("a row group has no rows"));
        };
        Ok(StoredBatches {
            file: Arc::clone(&self.file),
            schema: reader.schema(),
            decoders: roots.iter().map(|_| None).collect(),
            reader: Some(reader),
            batch_rows: BATCH_ROWS,
            rest: Rest::Masked(0..self.file.rows_of(self.number).len(), None),
        })
    }

    /// How many rows of these columns are sure to take no more than `bytes`, up to `most`.
    pub(super) fn rows_within(&self, roots: &[usize], most: usize, bytes: u64) -> Result<usize> {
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
        (self.file).rows_within(self.number, &ranges, &data, most, bytes)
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
        mut decoder: ParquetPushDecoder,
    ) -> Result<Option<ParquetRecordBatchReader>, ParquetError> {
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

/// Where the values of some top-level columns come from.
pub(super) struct Decoders {
    /// `reader` has the columns that are not here.
    pub columns: BTreeMap<usize, Decoder>,
    pub reader: Option<ParquetRecordBatchReader>,
    pub batch_rows: usize,
}

impl Default for Decoders {
    fn default() -> Self {
        Self {
            columns: BTreeMap::new(),
            reader: None,
            batch_rows: BATCH_ROWS,
        }
    }
}

pub(super) enum Decoder {
    Decoded(Arc<DecodedColumn>),
    /// It gives dictionary arrays if it has them.
    AsCached(Arc<DecodedColumn>),
    Flat(Box<FlatColumn>),
}

/// The rows that are still to come, by their offsets in the row group.
pub(super) enum Rest {
    /// The decoders give all of these, and those that a mask leaves out are dropped.
    Masked(Range<usize>, Option<BooleanBuffer>),
    /// The decoders give just these.
    Listed(std::vec::IntoIter<u32>),
}

impl Rest {
    pub fn listed(offsets: Vec<u32>) -> Self {
        Self::Listed(offsets.into_iter())
    }

    fn len(&self) -> usize {
        match self {
            Self::Masked(rows, _) => rows.len(),
            Self::Listed(offsets) => offsets.len(),
        }
    }
}

/// Batches in the file's own types. Gives exactly the rows asked for, or an error: positions depend
/// on it.
pub(super) struct StoredBatches {
    file: Arc<BaseFile>,
    schema: SchemaRef,
    /// For each column of `schema`. `reader` has the ones that are `None`.
    decoders: Vec<Option<Decoder>>,
    reader: Option<ParquetRecordBatchReader>,
    batch_rows: usize,
    rest: Rest,
}

impl StoredBatches {
    pub fn new(
        file: &Arc<BaseFile>,
        roots: &[usize],
        mut decoders: Decoders,
        rest: Rest,
    ) -> Result<Self> {
        let field = |root: &usize| {
            let field = Arc::clone(&file.schema().fields()[*root]);
            let Some(Decoder::AsCached(column)) = decoders.columns.get(root) else {
                return field;
            };
            let as_dictionary = |kind| Arc::new(field.as_ref().clone().with_data_type(kind));
            (column.dictionary_type().cloned().map(as_dictionary)).unwrap_or(field)
        };
        Ok(Self {
            file: Arc::clone(file),
            schema: Arc::new(Schema::new(Fields::from_iter(roots.iter().map(field)))),
            decoders: roots.iter().map(|it| decoders.columns.remove(it)).collect(),
            reader: decoders.reader,
            batch_rows: decoders.batch_rows,
            rest,
        })
    }

    /// With the columns of the table. These batches must have those that `columns` reads.
    pub fn mapped(
        self,
        columns: &Arc<ColumnMapping>,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        let (file, columns) = (Arc::clone(&self.file), Arc::clone(columns));
        self.map(move |batch| batch.and_then(|it| file.source().decode(|| columns.apply(&it))))
    }

    /// Those of the decoders' next `count` rows that are wanted.
    fn next_rows(&mut self, count: usize) -> Rows {
        let (offsets, first, mask) = match &mut self.rest {
            Rest::Listed(offsets) => (UInt32Array::from_iter_values(offsets.take(count)), 0, None),
            Rest::Masked(rows, mask) => {
                let first = rows.start;
                rows.start += count;
                let mask = mask.as_ref().map(|it| it.slice(first, count));
                let kept = mask.as_ref().map_or(count, BooleanBuffer::count_set_bits);
                // Without columns, only their number matters.
                match mask.filter(|_| kept < count && !self.decoders.is_empty()) {
                    Some(mask) => (offsets_of(&mask).into(), first, Some(mask.into())),
                    None => (ALL_ROWS.slice(0, kept), first, None),
                }
            }
        };
        Rows {
            offsets,
            first,
            mask,
        }
    }

    fn read(&mut self) -> Result<RecordBatch, ParquetError> {
        let disagree = || ParquetError::General("its pages disagree with its footer".to_owned());
        let (mut count, mut read) = (self.rest.len().min(self.batch_rows), Vec::new());
        if self.decoders.iter().any(Option::is_none) {
            let batch = self.reader.as_mut().and_then(Iterator::next).transpose()?;
            let batch = batch.filter(|it| (1..=self.rest.len()).contains(&it.num_rows()));
            (_, read, count) = batch.ok_or_else(disagree)?.into_parts();
        }
        let (wanted, mut read) = (self.next_rows(count), read.into_iter());
        let rows = &wanted.offsets;
        let column = |decoder: &mut Option<Decoder>| -> Result<ArrayRef, ParquetError> {
            Ok(match decoder {
                Some(Decoder::Decoded(column)) => column.values(&wanted)?,
                Some(Decoder::AsCached(column)) => column.take(&wanted)?,
                Some(Decoder::Flat(flat)) => flat.read(count, rows.values())?,
                None => match read.next().ok_or_else(disagree)? {
                    all if rows.len() == count => all,
                    all => take(&all, rows, None)?,
                },
            })
        };
        let columns = self.decoders.iter_mut().map(column);
        let (schema, options) = (Arc::clone(&self.schema), RecordBatchOptions::new());
        let options = options.with_row_count(Some(rows.len()));
        let columns = columns.collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new_with_options(
            schema, columns, &options,
        )?)
    }
}

impl Iterator for StoredBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.len() == 0 {
            return None;
        }
        let batch = Arc::clone(&self.file).source().decode(|| self.read());
        if batch.is_err() {
            self.rest = Rest::Masked(0..0, None);
        }
        Some(batch)
    }
}

/// Where the bits are set.
pub(super) fn offsets_of(mask: &BooleanBuffer) -> Vec<u32> {
    let mut offsets = Vec::with_capacity(mask.count_set_bits());
    let words = (0..).step_by(64).zip(mask.bit_chunks().iter_padded());
    for (first, mut word) in words {
        if word == u64::MAX {
            offsets.extend(first..first + 64);
            continue;
        }
        offsets.extend((0..word.count_ones()).map(|_| {
            let offset = first + word.trailing_zeros();
            word &= word - 1;
            offset
        }));
    }
    offsets
}
