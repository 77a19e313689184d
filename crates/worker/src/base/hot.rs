//! Decoding whole columns of a row group, and keeping them in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::Result;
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
        mut roots: Vec<usize>,
    ) {
        let Ok(place) = Arc::clone(&self.memory.decoding.places).try_acquire_owned() else {
            return;
        };
        let (file, memory, env) = (Arc::downgrade(file), self.memory.clone(), self.env.clone());
        self.env.spawn(async move {
            let _waiting = (place, memory.decoding.turn.lock().await);
            let Some(file) = file.upgrade() else {
                return Ok(());
            };
            let is_cached = |root| memory.cache.has(&file.column_key(number, root));
            roots.retain(|root| !is_cached(*root));
            if roots.is_empty() || !memory.make_room_for_columns(file.decoded_bytes(number, &roots))
            {
                return Ok(());
            }
            let (uncounted, memory) = (ScanCounters::default(), Arc::clone(&memory));
            let stored = file.fetch_chunks(number, Some(&roots), &uncounted).await?;
            let decode = env.compute(move || {
                // The file may have been dropped meanwhile.
                let is_open = || memory.cache.has(&file.source().key(Item::Footer));
                if let Some(columns) = stored.decode_whole(&roots, &memory)?.filter(|_| is_open()) {
                    file.cache_columns(number, &columns, &memory);
                }
                Ok(())
            });
            decode.await
        });
    }
}

impl BaseFile {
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
