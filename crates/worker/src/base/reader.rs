//! Reading some rows of one row group in the cheapest way: from columns in memory, from the few
//! pages that hold them, or from whole column chunks, which then stay in memory if there is room.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use grebe_base::Result;
use grebe_hudi::ColumnMapping;

use super::decode::{Decoder, Decoders, Rest, StoredBatches, offsets_of};
use super::encode::PAGE_ROWS;
use super::hot::DecodedColumns;
use super::{BATCH_ROWS, BaseFile};
use crate::scan::ScanCounters;
use crate::worker::Worker;

/// What to read, and in which form.
pub(crate) struct Columns {
    pub mapping: Arc<ColumnMapping>,
    /// The top-level columns of the file that must not come as dictionary arrays.
    plain: Vec<usize>,
}

impl Columns {
    /// `may_be_dictionary` is asked about the place of each wanted column.
    pub fn new(mapping: Arc<ColumnMapping>, may_be_dictionary: impl Fn(usize) -> bool) -> Self {
        let origins = mapping.origins().enumerate();
        let plain = origins.filter_map(|(at, origin)| origin.filter(|_| !may_be_dictionary(at)));
        let mut plain = Vec::from_iter(plain);
        plain.sort_unstable();
        Self { mapping, plain }
    }
}

pub(crate) struct RowGroupReader<'a> {
    file: &'a Arc<BaseFile>,
    number: usize,
    worker: &'a Worker,
    counters: &'a ScanCounters,
    decoded: DecodedColumns,
}

impl<'a> RowGroupReader<'a> {
    pub fn new(
        file: &'a Arc<BaseFile>,
        number: usize,
        worker: &'a Worker,
        counters: &'a ScanCounters,
    ) -> Self {
        Self {
            file,
            number,
            worker,
            counters,
            decoded: DecodedColumns::new(),
        }
    }

    /// All rows, or those in `mask`. If this reader `needs_again` the columns, it holds them even
    /// if the cache will not.
    pub async fn read(
        &mut self,
        Columns { mapping, plain }: &Columns,
        mask: Option<&BooleanBuffer>,
        needs_again: bool,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let (roots, rows) = (mapping.file_columns(), self.rows());
        let missing = self.take_from_cache(roots);
        let few = mask.filter(|mask| mask.count_set_bits() <= BATCH_ROWS);
        let mut offsets = few.map(offsets_of);
        let mut decoders = Decoders::default();
        let is_hot = (offsets.as_ref()).is_none_or(|it| self.count_pages_read(it));
        if !missing.is_empty() {
            if let Some(offsets) = offsets.as_ref().filter(|it| self.is_sparse(it)) {
                let pages = (self.file).fetch_pages(self.number, &missing, offsets, self.counters);
                decoders = pages.await?;
                if is_hot {
                    self.worker
                        .cache_columns_later(self.file, self.number, missing);
                }
            } else {
                let stored = (self.file).fetch_chunks(self.number, Some(&missing), self.counters);
                let (stored, memory) = (stored.await?, &self.worker.memory);
                let expected = self.file.decoded_bytes(self.number, &missing);
                let caches = is_hot && memory.make_room_for_columns(expected);
                let whole = (caches || needs_again).then(|| stored.decode_whole(&missing, memory));
                match whole.transpose()?.flatten() {
                    Some(columns) => {
                        if caches {
                            self.file.cache_columns(self.number, &columns, memory);
                        }
                        self.decoded.extend(columns);
                    }
                    None => (decoders, offsets) = (stored.decoders(&missing, None)?, None),
                }
            }
        }
        let known = roots.iter().filter_map(|it| self.decoded.get_key_value(it));
        let known = known.map(|(root, column)| match plain.binary_search(root) {
            Ok(_) => (*root, Decoder::Decoded(Arc::clone(column))),
            Err(_) => (*root, Decoder::AsCached(Arc::clone(column))),
        });
        decoders.columns.extend(known);
        let rest = offsets.map_or_else(|| Rest::Masked(0..rows, mask.cloned()), Rest::listed);
        Ok(StoredBatches::new(self.file, roots, decoders, rest)?.mapped(mapping))
    }

    fn rows(&self) -> usize {
        self.file.rows_of(self.number).len()
    }

    /// Gives those that it lacks.
    fn take_from_cache(&mut self, roots: &[usize]) -> Vec<usize> {
        let mut missing = Vec::new();
        for &root in roots {
            if self.decoded.contains_key(&root) {
                continue;
            }
            match self
                .worker
                .memory
                .cache
                .get(&self.file.column_key(self.number, root))
            {
                Some(column) => {
                    self.counters.columns_from_memory.fetch_add(1, Relaxed);
                    self.decoded.insert(root, column);
                }
                None => missing.push(root),
            }
        }
        missing
    }

    fn is_sparse(&self, offsets: &[u32]) -> bool {
        pages_with(offsets) <= self.rows().div_ceil(2 * PAGE_ROWS)
    }

    /// Whether reads of single pages have cost as much as decoding them all, since it last said so.
    fn count_pages_read(&self, offsets: &[u32]) -> bool {
        let worth = self.rows().div_ceil(PAGE_ROWS).max(2);
        (self.file).count_pages_read(self.number, pages_with(offsets), worth)
    }
}

/// How many pages hold these rows, in a file like Grebe's own.
fn pages_with(offsets: &[u32]) -> usize {
    let page = |offset: &u32| *offset as usize / PAGE_ROWS;
    offsets.chunk_by(|a, b| page(a) == page(b)).count()
}
