//! Finding keys in a base file: by its index in memory if that is there or worth building, and
//! otherwise by its key file.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use futures::{TryStreamExt, stream};
use grebe_base::Result;
use grebe_hudi::{DataFile, FileSlice, file_path};
use grebe_tasks::TableInfo;

use super::{BaseIndex, IndexEntries, Keys, Row};
use crate::base::{BaseFile, Columns, RowGroupReader};
use crate::ordering::Orderings;
use crate::scan::ScanCounters;
use crate::worker::Worker;

/// About what a key takes in a [`BaseIndex`].
const INDEX_BYTES_PER_KEY: usize = 30;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    /// The ordering values that come with them may be arbitrary.
    Positions,
    Orderings,
}

#[derive(Default)]
pub(super) struct InBase {
    /// For each key. Empty if none was found.
    pub rows: Vec<Option<Row>>,
    /// Set if some key of the file has several rows.
    pub repeats: Option<Arc<BaseIndex>>,
}

impl InBase {
    pub fn row(&self, key: usize) -> Option<&Row> {
        self.rows.get(key)?.as_ref()
    }
}

impl Worker {
    pub(super) async fn find_in_base(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        keys: &Keys,
        wanted: Wanted,
    ) -> Result<InBase> {
        let Some(base) = &slice.base else {
            return Ok(InBase::default());
        };
        let search = |index: Arc<BaseIndex>| InBase {
            rows: index.find_all(&keys.ids),
            repeats: Some(index).filter(|it| it.repeats_keys(table)),
        };
        let key = BaseIndex::cache_key(table, &file_path(&slice.partition, &base.name));
        if let Some(index) = self.memory.cache.get(&key) {
            return Ok(search(index));
        }
        let stored = self.search_key_file(table, &slice.partition, base, keys, wanted);
        if let Some(rows) = Box::pin(stored).await? {
            let repeats = None;
            return Ok(InBase { rows, repeats });
        }
        let file = self.open_base(table, &slice.partition, base).await?;
        if let Some(filter) = file.key_filter()?
            && !(keys.text.iter().flatten()).any(|key| filter.may_contain(key))
        {
            return Ok(InBase::default());
        }
        let index = self
            .memory
            .cached(key, Box::pin(self.build_index(table, &file)));
        index.await.map(search)
    }

    /// For each of `keys`, its row number in the slice's base file if it has one.
    pub(crate) async fn base_positions(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        keys: &Keys,
    ) -> Result<UInt32Array> {
        let found = self.find_in_base(table, slice, keys, Wanted::Positions);
        let found = found.await?;
        Ok((0..keys.ids.len())
            .map(|at| Some(found.row(at)?.0))
            .collect())
    }

    /// Spark's merge by key replaces only the first row of a key, so no log may go on such a slice.
    pub async fn base_repeats_keys(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
    ) -> Result<bool> {
        Ok(self.index_with_repeats(table, slice).await?.is_some())
    }

    /// The index of a slice's base file, if some key has several rows in it.
    pub(crate) async fn index_with_repeats(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
    ) -> Result<Option<Arc<BaseIndex>>> {
        let is_attached = table.config.dialect.attached;
        let Some(base) = slice.base.as_ref().filter(|_| is_attached) else {
            return Ok(None);
        };
        let stored = self.key_file(table, &slice.partition, base).await?;
        if stored.is_some_and(|it| !it.repeats_keys()) {
            return Ok(None);
        }
        let file = self.open_base(table, &slice.partition, base).await?;
        let key = BaseIndex::cache_key(table, file.path());
        let index = self.memory.cached(key, self.build_index(table, &file));
        Ok(Some(index.await?).filter(|index| index.repeats_keys(table)))
    }

    /// `None` if it is for an index in memory to answer.
    async fn search_key_file(
        &self,
        table: &Arc<TableInfo>,
        partition: &str,
        base: &DataFile,
        keys: &Keys,
        wanted: Wanted,
    ) -> Result<Option<Vec<Option<Row>>>> {
        let file = self.key_file(table, partition, base).await?;
        let Some(file) = file.filter(|it| !it.repeats_keys()) else {
            return Ok(None);
        };
        let probes = file.probes_for(&keys.text, &self.memory).await?;
        let index_bytes = base.rows as usize * INDEX_BYTES_PER_KEY;
        if file.is_outworn_by(&probes) && self.memory.has_room_for_index(index_bytes, 2) {
            return Ok(None);
        }
        let mut found = file.search(&probes, keys.ids.len(), &self.memory).await?;
        if let Some(found) = &mut found
            && wanted == Wanted::Orderings
            && !file.knows_orderings()
            && found.iter().any(Option::is_some)
        {
            let file = self.open_base(table, partition, base).await?;
            self.read_orderings(table, &file, found).await?;
        }
        Ok(found)
    }

    async fn read_orderings(
        &self,
        table: &TableInfo,
        file: &Arc<BaseFile>,
        found: &mut [Option<Row>],
    ) -> Result<()> {
        let mut rows: Vec<_> = found.iter_mut().flatten().collect();
        rows.sort_unstable_by_key(|(position, _)| *position);
        let columns = file.columns(table, &table.index_columns()?[1..])?;
        let columns = Columns::new(columns, |_| false);
        let (mut later, uncounted) = (rows.as_mut_slice(), ScanCounters::default());
        for row_group in 0..file.row_groups() {
            let positions = file.rows_of(row_group);
            let count = later.partition_point(|(position, _)| *position < positions.end);
            let rows;
            (rows, later) = later.split_at_mut(count);
            if rows.is_empty() {
                continue;
            }
            let mut mask = vec![false; positions.len()];
            (rows.iter()).for_each(|row| mask[(row.0 - positions.start) as usize] = true);
            let mask = BooleanBuffer::from(mask);
            let mut reader = RowGroupReader::new(file, row_group, self, &uncounted);
            // A key may have been asked for twice.
            let mut by_position = rows.chunk_by_mut(|a, b| a.0 == b.0);
            for batch in reader.read(&columns, Some(&mask), false).await? {
                let batch = batch?;
                let values = Orderings::encode(batch.columns(), batch.num_rows())?;
                for (at, same) in (0..batch.num_rows()).zip(by_position.by_ref()) {
                    same.iter_mut().for_each(|row| row.1 = values.get(at));
                }
            }
        }
        Ok(())
    }

    async fn build_index(
        &self,
        table: &TableInfo,
        file: &Arc<BaseFile>,
    ) -> Result<(BaseIndex, usize)> {
        let columns = file.columns(table, &table.index_columns()?)?;
        // The count is the file's own claim, until its rows have been read.
        let expected = u64::from(file.rows()).min(self.memory.group_rows());
        let mut entries = IndexEntries::with_capacity(expected as usize);
        let fetch = |row_group| {
            let bytes = file.decoded_bytes(row_group, columns.file_columns());
            (bytes as u64, file.fetch(row_group, &columns, None))
        };
        let fetches = Vec::from_iter((0..file.row_groups()).map(fetch));
        let mut fetched = std::pin::pin!(self.memory.read_ahead.run(stream::iter(fetches)));
        while let Some(batches) = fetched.try_next().await? {
            let hasher = self.key_hasher;
            let add = move || {
                for batch in batches {
                    entries.extend(&IndexEntries::of(&batch?, &hasher)?);
                }
                Ok(entries)
            };
            entries = self.env.compute(add).await?;
        }
        let index = self.env.compute(|| Ok(BaseIndex::new(entries))).await?;
        let bytes = index.memory_bytes();
        Ok((index, bytes))
    }
}
