//! The merge of a slice's logs with its base file, kept up to date one log at a time.
//!
//! The rows of a slice are numbered through the base file and on through the logs. The outcome
//! of the merge is one bitmap over those numbers, so a scan hashes no keys.

use std::ops::Range;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{DataFile, FileSlice, file_path};
use grebe_tasks::TableInfo;
use hashbrown::HashMap;
use roaring::RoaringBitmap;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::KeyId;
use super::logged_key::{Layers, LoggedKey, row_of, stack};
use super::records::{Kind, Records};
use crate::cache::{Item, Key};
use crate::memory::Reservation;
use crate::worker::Worker;

/// A data block, and the numbers of its rows.
#[derive(Clone)]
pub(crate) struct BlockRows {
    pub log: Arc<DataFile>,
    pub offset: u64,
    pub rows: Range<u32>,
}

impl BlockRows {
    pub fn damaged(&self, table: &TableInfo, slice: &FileSlice, cause: Error) -> Error {
        table.damaged(&file_path(&slice.partition, &self.log.name), cause)
    }
}

/// The merge as of one list of logs.
#[derive(Default)]
pub(crate) struct MergedView {
    /// The base rows that are replaced or deleted, and the log rows that are visible.
    pub toggled: Arc<RoaringBitmap>,
    pub blocks: Vec<BlockRows>,
    /// Each block with deletes, by its log and offset.
    pub deletes: Vec<(Arc<DataFile>, u64)>,
    /// For each partial row that survives, what it is made whole from.
    pub layers: Arc<HashMap<u32, Layers>>,
    /// The log rows that replace a further copy of a key in the base file, and its position.
    pub copies: Arc<HashMap<u32, u32>>,
}

struct MergedLog {
    file: Arc<DataFile>,
    /// Whole blocks are merged, so a merge that is cancelled can go on from here.
    merged_bytes: u64,
    blocks: Vec<BlockRows>,
    delete_offsets: Vec<u64>,
    /// The bits that this log flipped. Flipping them back gives an earlier snapshot's view.
    flips: Vec<u32>,
}

#[derive(Default)]
pub(crate) struct MergedSlice {
    logs: Vec<MergedLog>,
    keys: HashMap<KeyId, LoggedKey>,
    toggled: Arc<RoaringBitmap>,
    layers: Arc<HashMap<u32, Layers>>,
    /// Then there is no going back to an earlier snapshot by flipping bits.
    has_partial_rows: bool,
    copies: Arc<HashMap<u32, u32>>,
    log_rows: u32,
    other_bytes: usize,
}

impl MergedSlice {
    pub fn get(&self, id: KeyId) -> Option<&LoggedKey> {
        self.keys.get(&id)
    }

    /// Whether logs later than the slice's have been merged, which [`Self::get`] then reflects.
    pub fn is_ahead_of(&self, slice: &FileSlice) -> bool {
        self.logs.len() > slice.logs.len()
    }

    pub fn view(&self, slice: &FileSlice) -> MergedView {
        let (logs, later) = self.logs.split_at(slice.logs.len().min(self.logs.len()));
        let mut toggled = Arc::clone(&self.toggled);
        for row in later.iter().flat_map(|log| &log.flips) {
            flip(Arc::make_mut(&mut toggled), *row);
        }
        let blocks = logs.iter().flat_map(|log| &log.blocks).cloned().collect();
        let deletes = logs.iter().flat_map(|log| {
            (log.delete_offsets.iter()).map(|offset| (Arc::clone(&log.file), *offset))
        });
        MergedView {
            toggled,
            blocks,
            deletes: deletes.collect(),
            layers: Arc::clone(&self.layers),
            copies: Arc::clone(&self.copies),
        }
    }

    fn memory_bytes(&self) -> usize {
        self.keys.allocation_size() + 2 * self.layers.allocation_size() + self.other_bytes
    }

    /// Merges one block into the last log. If it has rows, they are numbered from `first`.
    fn merge(&mut self, records: &Records, first: u32, fills_base: bool) {
        let Some(log) = self.logs.last_mut() else {
            return;
        };
        let is_partial = records.is_partial();
        self.has_partial_rows |= is_partial;
        let toggled = Arc::make_mut(&mut self.toggled);
        let in_base = records
            .base
            .as_ref()
            .map(|it| it.find_all(&records.keys.ids));
        for (at, id) in records.keys.ids.iter().enumerate() {
            let (mut unlogged, mut is_new) = (None, false);
            let key = self.keys.entry(*id).or_insert_with(|| {
                let base = in_base.as_ref().and_then(|found| found[at].clone());
                (unlogged, is_new) = (base.as_ref().map(|(position, _)| *position), true);
                LoggedKey {
                    peak: base.as_ref().map(|(_, ordering)| ordering.clone()),
                    survivor: None,
                    base,
                    fills_base,
                }
            });
            let before = key.visible().map(|(row, _)| *row).or(unlogged);
            let record = records.get(at, first, key, is_new);
            self.other_bytes += 12 + record.as_ref().map_or(0, |it| 2 * it.1.heap_bytes());
            let (older, newer) = (row_of(&key.survivor), row_of(&record));
            key.fold(record);
            if self.has_partial_rows {
                stack(
                    Arc::make_mut(&mut self.layers),
                    key,
                    older,
                    newer,
                    is_partial,
                );
            }
            if let Some((row, position)) = newer.zip(id.copy_position()) {
                Arc::make_mut(&mut self.copies).insert(row, position);
            }
            let after = key.visible().map(|(row, _)| *row);
            if before != after {
                for row in before.into_iter().chain(after) {
                    flip(toggled, row);
                    log.flips.push(row);
                }
            }
        }
    }
}

fn flip(bitmap: &mut RoaringBitmap, row: u32) {
    if !bitmap.insert(row) {
        bitmap.remove(row);
    }
}

/// A log compaction changes the first log, so readers of the older list keep their own state.
fn cache_key(table: &TableInfo, slice: &FileSlice) -> Key {
    let anchor = slice.logs.first().map_or(&slice.file_id, |it| &it.name);
    let base = slice.base.as_ref().map(|it| it.instant);
    let path = file_path(&slice.partition, anchor);
    Key::new(table.index_id(), &path, Item::MergedSlice { base })
}

impl Worker {
    /// Brings a slice's merged state up to its last log, if that state is in use and just short
    /// of it.
    pub(crate) async fn advance_merge(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
    ) -> Result<()> {
        let state = self
            .memory
            .cache
            .get::<Mutex<MergedSlice>>(&cache_key(table, slice));
        let is_next = |state: &MergedSlice| state.logs.len() + 1 == slice.logs.len();
        if state.is_some_and(|it| it.try_lock().is_ok_and(|state| is_next(&state))) {
            self.merged_slice(table, slice, false).await?;
        }
        Ok(())
    }

    /// The merged state of a slice, with at least its logs; with exactly those if `exact`.
    pub(crate) async fn merged_slice(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        exact: bool,
    ) -> Result<OwnedMutexGuard<MergedSlice>> {
        let key = cache_key(table, slice);
        let empty = async { Ok((Mutex::new(MergedSlice::default()), 0)) };
        let shared = self.memory.cached(key.clone(), empty).await?;
        let mut state = Arc::clone(&shared).lock_owned().await;

        let mut common = state.logs.iter().zip(&slice.logs);
        let diverges = common.any(|(merged, log)| merged.file != *log);
        if diverges || ((exact || state.has_partial_rows) && state.is_ahead_of(slice)) {
            *state = MergedSlice::default();
        }
        let resumed = state.logs.len().saturating_sub(1);
        for (at, log) in slice.logs.iter().enumerate().skip(resumed) {
            if at == state.logs.len() {
                state.other_bytes += 256;
                state.logs.push(MergedLog {
                    file: Arc::clone(log),
                    merged_bytes: 0,
                    blocks: Vec::new(),
                    delete_offsets: Vec::new(),
                    flips: Vec::new(),
                });
            }
            while state.logs[at].merged_bytes < log.size {
                self.merge_block(table, slice, &mut state, at).await?;
                let bytes = state.memory_bytes();
                self.memory
                    .remember(key.clone(), Arc::clone(&shared), bytes);
            }
            let merged_rows: usize = state.logs[at].blocks.iter().map(|it| it.rows.len()).sum();
            if merged_rows as u64 != log.rows {
                let cause = format!("it has {merged_rows} rows, but {} were committed", log.rows);
                return Err(table.damaged(&file_path(&slice.partition, &log.name), cause));
            }
        }
        Ok(state)
    }

    async fn merge_block(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        state: &mut MergedSlice,
        at: usize,
    ) -> Result<()> {
        let (log, merged) = (&slice.logs[at], state.logs[at].merged_bytes);
        let offset = self
            .next_block(table, &slice.partition, log, merged)
            .await?;
        let records = self.log_records(table, slice, log, offset).await?;
        let count = records.keys.ids.len();
        let first = slice.base.as_ref().map_or(0, |it| it.rows) + u64::from(state.log_rows);
        if matches!(records.kind, Kind::Rows { .. }) {
            let end = u32::try_from(first + count as u64).map_err(|_| {
                Error::exhausted(format!("file group {} has over 2^32 rows", slice.file_id))
            })?;
            state.log_rows += count as u32;
            state.logs[at].blocks.push(BlockRows {
                log: Arc::clone(log),
                offset,
                rows: first as u32..end,
            });
        }
        if !matches!(records.kind, Kind::Rows { deletes: None, .. }) {
            state.logs[at].delete_offsets.push(offset);
        }
        // A table of keys that grows is in memory twice over, beside the old one.
        let mut room = Reservation::new(&self.memory);
        if state.keys.len() + count > state.keys.capacity() {
            room.grow(2 * state.keys.allocation_size());
        }
        state.merge(
            &records,
            first as u32,
            table.config.dialect.null_keeps_value,
        );
        state.logs[at].merged_bytes = offset + records.stored_bytes;
        Ok(())
    }
}
