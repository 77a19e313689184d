//! Making the key file of a base file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use grebe_base::{Error, Result};
use grebe_hudi::{DataFile, DataFileName, FileSlice, TableType};
use grebe_tasks::{KEY_FILE_ROWS, KeyIndexing, OrderingKey, TableInfo, key_file_path};

use super::layout::{FINGERPRINT_BYTES, KEYS_PER_PAGE, Layout, REPEATS_KEYS, StoredOrderings};
use crate::batches::text_column;
use crate::delivery::Delivery;
use crate::memory::Reservation;
use crate::ordering::Orderings;
use crate::worker::Worker;
use crate::write::WrittenFile;

/// Building the index of so many keys would hold up a write noticeably.
const MANY_KEYS: u64 = 512 << 10;
/// Few pages get more entries than this.
const PAGE_CAPACITY: usize = KEYS_PER_PAGE as usize * 5 / 4;
const PAGES_IN_ONE_WRITE: usize = 256;

/// How many of a base file's keys its footer's bloom filter is sized for. A file with more comes with
/// a key file, and a larger filter would only make it slow to open.
pub(crate) fn keys_to_filter(table: &TableInfo, rows: u64) -> u64 {
    match table.config.table_type {
        TableType::MergeOnRead => rows.min(MANY_KEYS),
        TableType::CopyOnWrite => rows,
    }
}

impl Worker {
    /// For a new base file. The others get theirs in the background, as does this one on a failure.
    pub(crate) async fn index_if_large(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        file: &WrittenFile,
    ) {
        let least = (self.memory.group_rows() / 2).clamp(KEY_FILE_ROWS, MANY_KEYS);
        if file.rows >= least
            && table.config.table_type == TableType::MergeOnRead
            && !table.config.key_fields.is_empty()
            && let Some(name) = DataFileName::parse(&file.name)
        {
            let base = file.committed_at(name.instant);
            drop(self.write_key_file(table, &slice.partition, &base).await);
        }
    }

    pub(crate) async fn index_keys(&self, KeyIndexing { table, slice }: KeyIndexing) -> Result<()> {
        let base = slice.base.as_ref().filter(|it| it.rows >= KEY_FILE_ROWS);
        let base = base.ok_or_else(|| Error::internal("a slice is too small for a key file"))?;
        let _working_space = self.memory.admit(base.size).await;
        self.write_key_file(&table, &slice.partition, base).await
    }

    async fn write_key_file(
        &self,
        table: &Arc<TableInfo>,
        partition: &str,
        base: &DataFile,
    ) -> Result<()> {
        let (layout, path) = (
            Layout::of(table, partition, base)?,
            key_file_path(&base.name),
        );
        let file = self.open_base(table, partition, base).await?;
        let mut columns = table.index_columns()?;
        columns.truncate(1 + usize::from(layout.orderings == StoredOrderings::InEntries));
        let columns = file.columns(table, &columns)?;
        let mut upload = self.new_file(table, &path, &Delivery::Repeated).await?;

        // If the pages do not fit in memory together, the keys are read for each share of them.
        let page_bytes = PAGE_CAPACITY * layout.entry_bytes();
        let at_once = (self.memory.fold_bytes() as usize / 2 / page_bytes).max(1);
        let mut room = Reservation::new(&self.memory);
        room.grow(8 * layout.words());
        let (mut filter, mut directory) = (vec![0; layout.words()], Vec::new());
        let (mut entries, mut flags) = (0, 0);
        for first in (0..layout.pages()).step_by(at_once) {
            let numbers = first..layout.pages().min(first + at_once);
            let mut pages = Pages::new(layout, numbers, filter);
            for row_group in 0..file.row_groups() {
                let mut batches = file.fetch(row_group, &columns, None).await?;
                let add = move || batches.try_for_each(|it| pages.add(&it?)).map(|()| pages);
                pages = self.env.compute(add).await?;
            }
            if table.config.dialect.attached && pages.repeat_keys() {
                flags |= REPEATS_KEYS;
            }
            for some in pages.pages.chunks(PAGES_IN_ONE_WRITE) {
                for page in some {
                    entries += (page.len() / layout.entry_bytes()) as u64;
                    directory.push(entries | layout.checksum(page) << 32);
                }
                upload.write(some.concat().into()).await?;
            }
            filter = pages.filter;
        }
        directory.push(flags);
        upload.write(layout.seal(&filter).into()).await?;
        upload.write(layout.seal(&directory).into()).await?;
        upload.finish().await?;
        self.memory.cache.forget_file(table.id, &path);
        Ok(())
    }
}

/// Some pages, and the whole filter, while they are filled.
struct Pages {
    layout: Layout,
    first: usize,
    pages: Vec<Vec<u8>>,
    filter: Vec<u64>,
    next_position: u32,
}

impl Pages {
    fn new(layout: Layout, numbers: Range<usize>, filter: Vec<u64>) -> Self {
        let page = |_| Vec::with_capacity(PAGE_CAPACITY * layout.entry_bytes());
        Self {
            layout,
            first: numbers.start,
            pages: numbers.map(page).collect(),
            filter,
            next_position: 0,
        }
    }

    /// Takes the next rows of the base file: their keys, and any ordering values to be stored.
    fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        let (layout, keys) = (&self.layout, text_column(rows, 0)?);
        let orderings = Orderings::encode(&rows.columns()[1..], rows.num_rows())?;
        for (row, key) in keys.iter().enumerate() {
            let hash = layout.hash(key.ok_or_else(|| Error::data_loss("a row has no record key"))?);
            let at = layout.page_of(hash).wrapping_sub(self.first);
            let Some(page) = self.pages.get_mut(at) else {
                continue;
            };
            self.filter[layout.word_of(hash)] |= hash.filter_bits();
            page.extend(hash.fingerprint());
            page.extend((self.next_position + row as u32).to_le_bytes());
            if let (StoredOrderings::InEntries, OrderingKey::Number(value)) =
                (layout.orderings, orderings.get(row))
            {
                page.extend(value.to_le_bytes());
            }
        }
        self.next_position += rows.num_rows() as u32;
        Ok(())
    }

    fn repeat_keys(&self) -> bool {
        self.pages.iter().any(|page| {
            let entries = page.chunks(self.layout.entry_bytes());
            let mut fingerprints = Vec::from_iter(entries.map(|it| &it[..FINGERPRINT_BYTES]));
            fingerprints.sort_unstable();
            fingerprints.windows(2).any(|pair| pair[0] == pair[1])
        })
    }
}
