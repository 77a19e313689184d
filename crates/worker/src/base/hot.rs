//! Decoding whole columns of a row group, and keeping them in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Env, Result};
use grebe_hudi::{DataFile, FileSlice};
use grebe_tasks::TableInfo;
use tokio::sync::{Mutex, Semaphore};

use super::decode::{Rest, StoredBatches, StoredRowGroup};
use super::decoded::DecodedColumn;
use super::{BATCH_ROWS, BaseFile};
use crate::cache::{Item, Key};
use crate::memory::Memory;
use crate::scan::ScanCounters;
use crate::worker::Worker;

/// Any more are asked for again if they stay in use.
const MOST_WAITING: usize = 256;

/// By top-level column.
pub(super) type DecodedColumns = BTreeMap<usize, Arc<DecodedColumn>>;

/// The row groups that wait to be decoded in the background, one at a time.
#[derive(Debug)]
pub(crate) struct DecodingQueue {
    places: Arc<Semaphore>,
    turn: Mutex<()>,
}

impl Default for DecodingQueue {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(MOST_WAITING)),
            turn: Mutex::new(()),
        }
    }
}

impl Worker {
    /// For columns of which single pages are read again and again. Their readers do not wait.
    pub(super) fn cache_columns_later(
        &self,
        file: &Arc<BaseFile>,
        number: usize,
        roots: Vec<usize>,
    ) {
        let Ok(place) = Arc::clone(&self.memory.decoding.places).try_acquire_owned() else {
            return;
        };
        let (file, memory, env) = (Arc::downgrade(file), self.memory.clone(), self.env.clone());
        self.env.spawn(async move {
            let _waiting = (place, memory.decoding.turn.lock().await);
            match file.upgrade() {
                Some(file) => {
                    file.decode_to_cache(number, roots, Arc::clone(&memory), &env)
                        .await
                }
                None => Ok(()),
            }
        });
    }

    /// Decodes the top-level columns `roots` of a file, as far as there is room.
    pub(crate) async fn cache_columns_of(
        &self,
        file: &Arc<BaseFile>,
        roots: &[usize],
    ) -> Result<()> {
        for number in 0..file.row_groups() {
            let memory = Arc::clone(&self.memory);
            Arc::clone(file)
                .decode_to_cache(number, roots.to_vec(), memory, &self.env)
                .await?;
        }
        Ok(())
    }

    /// Whoever keeps reading scattered rows of `old` would otherwise slow down until the columns of
    /// its successor are decoded.
    pub(crate) async fn keep_columns_warm(
        &self,
        table: &Arc<TableInfo>,
        old: &FileSlice,
        new: &DataFile,
    ) -> Result<()> {
        let Some(base) = &old.base else { return Ok(()) };
        let before = self.open_base(table, &old.partition, base).await?;
        if !before.is_hot() {
            return Ok(());
        }
        let after = self.open_base(table, &old.partition, new).await?;
        let is_cached = |root| {
            (0..before.row_groups()).any(|it| self.memory.cache.has(&before.column_key(it, root)))
        };
        let was_cached = |root: &usize| {
            before
                .schema()
                .index_of(after.schema().field(*root).name())
                .is_ok_and(is_cached)
        };
        let roots = Vec::from_iter((0..after.schema().fields().len()).filter(was_cached));
        self.cache_columns_of(&after, &roots).await
    }
}

impl BaseFile {
    async fn decode_to_cache(
        self: Arc<Self>,
        number: usize,
        mut roots: Vec<usize>,
        memory: Arc<Memory>,
        env: &Env,
    ) -> Result<()> {
        roots.retain(|root| !memory.cache.has(&self.column_key(number, *root)));
        if roots.is_empty() || !memory.make_room_for_columns(self.decoded_bytes(number, &roots)) {
            return Ok(());
        }
        let uncounted = ScanCounters::default();
        let stored = self.fetch_chunks(number, Some(&roots), &uncounted).await?;
        let decode = env.compute(move || {
            // The file may have been dropped meanwhile.
            let is_open = || memory.cache.has(&self.source().key(Item::Footer));
            if let Some(columns) = stored.decode_whole(&roots, &memory)?.filter(|_| is_open()) {
                self.cache_columns(number, &columns, &memory);
            }
            Ok(())
        });
        decode.await
    }

    pub(super) fn column_key(&self, row_group: usize, root: usize) -> Key {
        let (row_group, root) = (row_group as u32, root as u32);
        self.source().key(Item::Column { row_group, root })
    }

    pub(super) fn cache_columns(
        &self,
        row_group: usize,
        columns: &DecodedColumns,
        memory: &Memory,
    ) {
        for (root, column) in columns {
            let (key, bytes) = (self.column_key(row_group, *root), column.memory_bytes());
            memory.cache.count_miss();
            memory.remember(key, Arc::clone(column), bytes);
        }
    }
}

impl StoredRowGroup {
    /// `None` if the top-level columns `roots` might take too much memory.
    pub(super) fn decode_whole(
        &self,
        roots: &[usize],
        memory: &Memory,
    ) -> Result<Option<DecodedColumns>> {
        let (file, bytes) = (&self.file, memory.limit() as u64 / 16);
        let rows = file.rows_of(self.number).len();
        if rows == 0 || self.rows_within(roots, rows, bytes)? < rows {
            return Ok(None);
        }
        let has_dictionary = |root: &usize| file.has_dictionary(self.number, *root);
        let (coded, plain): (Vec<_>, Vec<_>) = roots.iter().copied().partition(has_dictionary);
        let decoders = self.decoders(&plain, None)?;
        if decoders.batch_rows < BATCH_ROWS {
            return Ok(None);
        }
        let all = Rest::Masked(0..rows, None);
        let mut readers = vec![(StoredBatches::new(file, &plain, decoders, all)?, &plain)];
        if !coded.is_empty() {
            readers.push((self.dictionaries(&coded)?, &coded));
        }
        let mut columns = BTreeMap::<_, Vec<_>>::new();
        for (batches, roots) in readers {
            for (at, batch) in batches.enumerate() {
                let (_, arrays, count) = batch?.into_parts();
                if count != BATCH_ROWS.min(rows - at * BATCH_ROWS) {
                    return Ok(None);
                }
                for (root, array) in roots.iter().zip(arrays) {
                    columns.entry(*root).or_default().push(array);
                }
            }
        }
        let finish = |(root, batches)| {
            let column = file.source().decode(|| DecodedColumn::new(batches))?;
            Ok((root, Arc::new(column)))
        };
        columns
            .into_iter()
            .map(finish)
            .collect::<Result<_>>()
            .map(Some)
    }
}
