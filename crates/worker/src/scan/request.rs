//! What a scan is asked for, and what it reports.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::{RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use grebe_base::Result;
use grebe_hudi::{FileSlice, InstantTime};
use grebe_tasks::TableInfo;
use parquet::file::metadata::ParquetMetaData;

/// Columns are given by their positions in the schema with meta columns, in any order.
#[derive(Clone, Debug)]
pub struct ScanRequest {
    pub table: Arc<TableInfo>,
    pub slices: Vec<(Arc<FileSlice>, Part)>,
    pub columns: Vec<usize>,
    /// The places among `columns` of those that may come as dictionary arrays, in any batch.
    pub dictionaries: Vec<usize>,
    /// Record keys. A hint: rows with other keys may still come.
    pub keys: Option<Arc<StringArray>>,
    /// Only the rows that these commits wrote.
    pub commit_times: Option<Arc<BTreeSet<InstantTime>>>,
    pub row_groups: Option<Arc<dyn RowGroupFilter>>,
    pub rows: Option<Arc<dyn RowFilter>>,
    pub counters: Arc<ScanCounters>,
}

impl ScanRequest {
    /// Every row of the slices.
    pub fn whole<'a>(
        table: &Arc<TableInfo>,
        slices: impl IntoIterator<Item = &'a Arc<FileSlice>>,
        columns: Vec<usize>,
    ) -> Self {
        let whole = |slice| (Arc::clone(slice), Part::WHOLE);
        Self {
            table: Arc::clone(table),
            slices: slices.into_iter().map(whole).collect(),
            columns,
            dictionaries: Vec::new(),
            keys: None,
            commit_times: None,
            row_groups: None,
            rows: None,
            counters: Arc::default(),
        }
    }
}

/// The parts of a slice are disjoint, and together whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub index: usize,
    pub count: usize,
}

impl Part {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    pub(super) fn of(self, items: usize) -> Range<usize> {
        let boundary = |index: usize| (items * index / self.count.max(1)).min(items);
        boundary(self.index)..boundary(self.index + 1)
    }
}

pub trait RowGroupFilter: Debug + Send + Sync {
    fn columns(&self) -> &[usize];

    /// The row groups that may hold a wanted row, in the order to read them. `origins` tells where
    /// each of [`Self::columns`] is in `schema`, which is the file's.
    fn choose(
        &self,
        file: &ParquetMetaData,
        schema: &Schema,
        origins: &[Option<usize>],
    ) -> Vec<usize>;
}

/// No row that it rejects comes out of the scan. It also sees rows that were replaced, so no value
/// may make it fail.
pub trait RowFilter: Debug + Send + Sync {
    fn columns(&self) -> &[usize];

    /// `rows` has [`Self::columns`], of which text may be in dictionary arrays.
    fn keep(&self, rows: &RecordBatch) -> Result<BooleanBuffer>;
}

#[derive(Debug, Default)]
pub struct ScanCounters {
    pub slices_pruned_by_key: AtomicU64,
    pub row_groups_read: AtomicU64,
    pub row_groups_pruned: AtomicU64,
    /// By the row filter, before their other columns were read.
    pub rows_filtered: AtomicU64,
    pub log_rows: AtomicU64,
    /// Each is one column of one row group.
    pub columns_from_memory: AtomicU64,
    /// From the pages of base files.
    pub bytes_read: AtomicU64,
    /// Those of them that the local copy of a remote file had.
    pub bytes_from_cache: AtomicU64,
}
