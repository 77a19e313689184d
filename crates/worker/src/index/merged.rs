//! The merge of a slice's logs with its base file, kept up to date one log at a time.
//!
//! The rows of a slice are numbered through the base file and on through the logs. The outcome
//! of the merge is one bitmap over those numbers, so a scan hashes no keys.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, StringArray, UInt32Array};
use arrow::compute::take;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use grebe_hudi::{DataFile, FileSlice, file_path};
use grebe_tasks::{Hit, TableInfo};
use hashbrown::HashMap;
use roaring::RoaringBitmap;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::latest::LatestRecords;
use super::logged_keys::{Layers, LoggedKeys};
use super::records::{Kind, Records};
use super::{DELETE, KeyId, Row};
use crate::batches::OrInternal;
use crate::cache::{Item, Key};
use crate::memory::Reservation;
use crate::worker::Worker;

/// A data block, and the numbers of its rows.
#[derive(Clone)]
pub(crate) struct BlockRows {
    pub log: Arc<DataFile>,
    pub offset: u64,
    pub rows: Range<u32>,
    /// In Grebe's own tables, the base row that each replaces.
    positions: Option<UInt32Array>,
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
    copies: Arc<HashMap<u32, u32>>,
}

struct MergedLog {
    file: Arc<DataFile>,
    /// Whole blocks are merged, so a merge that is cancelled can go on from here.
    merged_bytes: u64,
    blocks: Vec<BlockRows>,
    delete_offsets: Vec<u64>,
    /// The bits that this log flipped. Flipping them back gives an earlier snapshot's view.
    flips: RoaringBitmap,
}

/// Only one of `latest` and `logged` is in use: the second in a table that others have written.
#[derive(Default)]
pub(crate) struct MergedSlice {
    logs: Vec<MergedLog>,
    latest: LatestRecords,
    logged: LoggedKeys,
    toggled: Arc<RoaringBitmap>,
    /// A log was written on this very base file, and so were all after it. Their records without
    /// positions are then of keys that it lacks.
    has_seen_base: bool,
    log_rows: u32,
    other_bytes: usize,
}

impl MergedSlice {
    /// What the logs say of a key, if they name it. `base` is its row in the base file.
    pub(super) fn hit(
        &self,
        key: u32,
        id: KeyId,
        base: Option<&Row>,
        compacting: bool,
    ) -> Option<Hit> {
        (self.latest.hit(key, id, base, compacting))
            .or_else(|| self.logged.hit(key, id, compacting))
    }

    /// A range with the row that shows a key in `view`, if the logs name it. `position` is that of the
    /// key in the base file.
    pub(super) fn rows_with(
        &self,
        id: KeyId,
        position: Option<u32>,
        slice: &FileSlice,
        view: &MergedView,
    ) -> Option<Range<u32>> {
        let own = self.latest.last_row(id, position);
        let row = own.or_else(|| self.logged.visible_row(id))?;
        let (first, last) = view.blocks.first().zip(view.blocks.last())?;
        // Otherwise the state no longer says where the key's row was at this snapshot.
        if !self.is_ahead_of(slice) || own.is_some_and(|row| row < last.rows.end) {
            return (row != DELETE).then(|| row..row + 1);
        }
        Some(first.rows.start..last.rows.end)
    }

    /// Whether logs later than the slice's have been merged.
    fn is_ahead_of(&self, slice: &FileSlice) -> bool {
        self.logs.len() > slice.logs.len()
    }

    pub fn view(&self, slice: &FileSlice) -> MergedView {
        let (logs, later) = self.logs.split_at(slice.logs.len().min(self.logs.len()));
        let mut toggled = Arc::clone(&self.toggled);
        (later.iter()).for_each(|log| *Arc::make_mut(&mut toggled) ^= &log.flips);
        let blocks = logs.iter().flat_map(|log| &log.blocks).cloned().collect();
        let deletes = logs.iter().flat_map(|log| {
            (log.delete_offsets.iter()).map(|offset| (Arc::clone(&log.file), *offset))
        });
        MergedView {
            toggled,
            blocks,
            deletes: deletes.collect(),
            layers: Arc::clone(&self.logged.layers),
            copies: Arc::clone(&self.logged.copies),
        }
    }

    fn memory_bytes(&self) -> usize {
        self.latest.memory_bytes() + self.logged.memory_bytes() + self.other_bytes
    }

    /// For the last log. A row may be listed twice, and then stays as it is.
    fn flip(&mut self, mut rows: Vec<u32>) {
        rows.sort_unstable();
        let odd = rows.chunk_by(u32::eq).filter(|same| same.len() % 2 == 1);
        let flips = RoaringBitmap::from_sorted_iter(odd.map(|same| same[0])).unwrap_or_default();
        *Arc::make_mut(&mut self.toggled) ^= &flips;
        self.other_bytes += 2 * flips.serialized_size();
        if let Some(log) = self.logs.last_mut() {
            log.flips ^= flips;
        }
    }
}

/// A log compaction changes the first log, so readers of the older list keep their own state.
fn cache_key(table: &TableInfo, slice: &FileSlice) -> Key {
    let anchor = slice.logs.first().map_or(&slice.file_id, |it| &it.name);
    let base = slice.base.as_ref().map(|it| it.instant);
    let path = file_path(&slice.partition, anchor);
    Key::new(table.index_id(), path, Item::MergedSlice { base })
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Logs {
    /// The state may have later ones too.
    AtLeast,
    Exactly,
    /// At least these, of which this worker has just written the last on the slice's base file.
    EndingInOwn,
}

impl Worker {
    /// Merges the slice's last log, which this worker has just written, unless the earlier ones
    /// would have to be read for that.
    pub(crate) async fn merge_own_log(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
    ) -> Result<()> {
        let state = (self.memory.cache).get::<Mutex<MergedSlice>>(&cache_key(table, slice));
        let is_next = |state: &MergedSlice| state.logs.len() + 1 == slice.logs.len();
        if slice.logs.len() == 1
            || state.is_some_and(|it| it.try_lock().is_ok_and(|it| is_next(&it)))
        {
            self.merged_slice(table, slice, Logs::EndingInOwn).await?;
        }
        Ok(())
    }

    pub(super) async fn merged_slice(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        logs: Logs,
    ) -> Result<OwnedMutexGuard<MergedSlice>> {
        let key = cache_key(table, slice);
        let empty = async { Ok((Mutex::new(MergedSlice::default()), 0)) };
        let shared = self.memory.cached(key.clone(), empty).await?;
        let mut state = Arc::clone(&shared).lock_owned().await;

        let mut common = state.logs.iter().zip(&slice.logs);
        let diverges = common.any(|(merged, log)| merged.file != *log);
        let goes_back = logs == Logs::Exactly || state.logged.has_partial_rows;
        if diverges || (goes_back && state.is_ahead_of(slice)) {
            *state = MergedSlice::default();
        }
        let unmerged = slice.logs.iter().skip(state.logs.len());
        let load = |log| self.load_small_log(table, &slice.partition, log).boxed();
        let loads = Vec::from_iter(unmerged.map(|log| (2 * log.size, load(log))));
        let mut loaded = self.memory.read_ahead.run(stream::iter(loads)).boxed();
        let resumed = state.logs.len().saturating_sub(1);
        for (at, log) in slice.logs.iter().enumerate().skip(resumed) {
            let mut _stay_cached = None;
            if at == state.logs.len() {
                _stay_cached = loaded.try_next().await?;
                state.other_bytes += 256;
                state.has_seen_base |= logs == Logs::EndingInOwn && at + 1 == slice.logs.len();
                state.logs.push(MergedLog {
                    file: Arc::clone(log),
                    merged_bytes: 0,
                    blocks: Vec::new(),
                    delete_offsets: Vec::new(),
                    flips: RoaringBitmap::new(),
                });
            }
            while state.logs[at].merged_bytes < log.size {
                Box::pin(self.merge_block(table, slice, &mut state, at)).await?;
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
        let positions = match table.config.dialect.attached {
            true => None,
            false => Some(
                self.positions_of(table, slice, log, &records, state)
                    .await?,
            ),
        };
        let count = records.keys.ids.len();
        let first = slice.base.as_ref().map_or(0, |it| it.rows) + u64::from(state.log_rows);
        if matches!(records.kind, Kind::Rows { .. }) {
            let end = u32::try_from(first + count as u64).map_err(|_| {
                Error::exhausted(format!("file group {} has over 2^32 rows", slice.file_id))
            })?;
            state.log_rows += count as u32;
            state.other_bytes += 256 + size_of::<u32>() * count;
            state.logs[at].blocks.push(BlockRows {
                log: Arc::clone(log),
                offset,
                rows: first as u32..end,
                positions: positions.clone(),
            });
        }
        if !matches!(records.kind, Kind::Rows { deletes: None, .. }) {
            state.logs[at].delete_offsets.push(offset);
        }
        // A table that grows is in memory twice over, beside the old one.
        let mut room = Reservation::new(&self.memory);
        room.grow(state.latest.growth(count) + state.logged.growth(count));
        let fills_base = table.config.dialect.null_keeps_value;
        let flips = match &positions {
            Some(positions) => state.latest.merge(&records, positions, first as u32),
            None => state.logged.merge(&records, first as u32, fills_base),
        };
        state.flip(flips);
        state.logs[at].merged_bytes = offset + records.stored_bytes;
        Ok(())
    }

    /// The base row that each record of one of Grebe's own blocks replaces.
    async fn positions_of(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        log: &DataFile,
        records: &Records,
        state: &mut MergedSlice,
    ) -> Result<UInt32Array> {
        if let Some(positions) = &records.positions {
            let rows = slice.base.as_ref().map_or(0, |base| base.rows);
            if positions.last().is_some_and(|it| u64::from(*it) >= rows) {
                let path = file_path(&slice.partition, &log.name);
                return Err(table.damaged(&path, "it replaces a row that its base file lacks"));
            }
            state.has_seen_base = true;
            return Ok(positions.clone().into());
        }
        match state.has_seen_base && !records.names_another_base {
            true => Ok(UInt32Array::new_null(records.keys.ids.len())),
            // It may have been written while this base file was.
            false => self.base_positions(table, slice, &records.keys).await,
        }
    }

    /// The base rows that the rows of `block` with these `numbers` and `keys` replace.
    pub(crate) async fn replaced_rows(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        view: &MergedView,
        block: &BlockRows,
        numbers: &[u32],
        keys: &StringArray,
    ) -> Result<UInt32Array> {
        if let Some(positions) = &block.positions {
            let offsets = numbers.iter().map(|row| row - block.rows.start);
            let taken = take(positions, &UInt32Array::from_iter_values(offsets), None);
            return Ok(taken.or_internal()?.as_primitive().clone());
        }
        let keys = self.key_hasher.identify(keys.clone());
        let firsts = self.base_positions(table, slice, &keys).await?;
        let exact = |(row, first)| view.copies.get(row).copied().or(first);
        Ok(numbers.iter().zip(&firsts).map(exact).collect())
    }
}
