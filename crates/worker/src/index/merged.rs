//! The merge of a slice's logs with its base file, kept up to date one log at a time.
//!
//! The rows of a slice are numbered through the base file and on through the logs. The outcome
//! of the merge is one bitmap over those numbers, so a scan hashes no keys.
//!
//! The rule is Hudi's own: fold a key's log records, then compare the survivor with the base row.

use std::ops::Range;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{BlockContent, DataFile, FileSlice, StoredRows, file_path};
use hashbrown::HashMap;
use roaring::RoaringBitmap;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{BaseIndex, IndexEntries, KeyId, Keys};
use crate::batches::{OrInternal, text_column};
use crate::cache::{Item, Key};
use crate::ordering::{OrderingKey, Orderings};
use crate::table::TableInfo;
use crate::worker::Worker;

type Row = (u32, OrderingKey);

/// A key that some log names.
pub(crate) struct LoggedKey {
    pub base: Option<Row>,
    /// What the logs fold to; `None` is a delete.
    survivor: Option<Row>,
    /// The greatest value that the key has had in the slice.
    pub peak: Option<OrderingKey>,
}

impl LoggedKey {
    pub fn visible(&self) -> Option<&Row> {
        let survivor = self.survivor.as_ref()?;
        let greater_base = self.base.as_ref().filter(|base| base.1 > survivor.1);
        greater_base.or(Some(survivor))
    }

    fn fold(&mut self, record: Option<Row>) {
        if let Some((_, ordering)) = &record {
            self.peak = self.peak.take().max(Some(ordering.clone()));
            if (self.survivor.as_ref()).is_some_and(|(_, earlier)| earlier > ordering) {
                return;
            }
        }
        self.survivor = record;
    }
}

/// A data block, and the numbers of its rows.
#[derive(Clone)]
pub(crate) struct BlockRows {
    pub log: Arc<DataFile>,
    pub offset: u64,
    pub rows: Range<u32>,
}

/// The merge as of one list of logs.
#[derive(Default)]
pub(crate) struct MergedView {
    /// The base rows that are replaced or deleted, and the log rows that are visible.
    pub toggled: Arc<RoaringBitmap>,
    pub blocks: Vec<BlockRows>,
    /// Each delete block, by its log and offset.
    pub deletes: Vec<(Arc<DataFile>, u64)>,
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
        }
    }

    fn memory_bytes(&self) -> usize {
        self.keys.allocation_size() + self.other_bytes
    }

    /// Merges one block into the last log. `rows` is `None` for a delete block.
    fn merge(&mut self, ids: &[KeyId], rows: Option<(u32, Orderings)>, base: Option<&BaseIndex>) {
        let Some(log) = self.logs.last_mut() else {
            return;
        };
        let toggled = Arc::make_mut(&mut self.toggled);
        for (at, id) in ids.iter().enumerate() {
            let mut unlogged = None;
            let key = self.keys.entry(*id).or_insert_with(|| {
                let base = base.and_then(|index| index.find(*id));
                unlogged = base.as_ref().map(|(position, _)| *position);
                LoggedKey {
                    peak: base.as_ref().map(|(_, ordering)| ordering.clone()),
                    survivor: None,
                    base,
                }
            });
            let before = key.visible().map(|(row, _)| *row).or(unlogged);
            let record = (rows.as_ref()).map(|(first, all)| (first + at as u32, all.get(at)));
            self.other_bytes += 12 + record.as_ref().map_or(0, |it| 2 * it.1.heap_bytes());
            key.fold(record);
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

impl Worker {
    /// The merged state of a slice, with at least its logs; with exactly those if `exact`.
    pub(crate) async fn merged_slice(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        exact: bool,
    ) -> Result<OwnedMutexGuard<MergedSlice>> {
        // A log compaction changes the first log, so readers of the older list keep their own state.
        let anchor = slice.logs.first().map_or(&slice.file_id, |it| &it.name);
        let base = slice.base.as_ref().map(|it| it.instant);
        let path = file_path(&slice.partition, anchor);
        let key = Key::new(table.id, &path, Item::MergedSlice { base });
        let empty = async { Ok((Mutex::new(MergedSlice::default()), 0)) };
        let shared = self.memory.cached(key.clone(), empty).await?;
        let mut state = Arc::clone(&shared).lock_owned().await;

        let mut common = state.logs.iter().zip(&slice.logs);
        let diverges = common.any(|(merged, log)| merged.file.name != log.name);
        if diverges || (exact && state.is_ahead_of(slice)) {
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
        let (log, offset) = (&slice.logs[at], state.logs[at].merged_bytes);
        let block = self.log_block(table, &slice.partition, log, offset).await?;
        let (keys, orderings) = match &block.content {
            BlockContent::Deletes(keys) => (self.key_hasher.identify(keys.clone()), None),
            BlockContent::Rows(rows) => {
                let damaged = |cause| table.damaged(&file_path(&slice.partition, &log.name), cause);
                let origin = StoredRows {
                    schema: rows.schema_ref(),
                    partition: &slice.partition,
                    instant: log.instant,
                };
                let mapping = table.mapping(origin, &table.index_columns()?);
                let mapping = mapping.map_err(damaged)?;
                let rows = rows.project(mapping.file_columns()).or_internal()?;
                let rows = mapping.apply(&rows).map_err(damaged)?;
                let entries = IndexEntries::of(&rows, &self.key_hasher).map_err(damaged)?;
                let (ids, orderings) = entries.into_parts();
                let text = text_column(&rows, 0)?.clone();
                (Keys { text, ids }, Some(orderings))
            }
        };
        let base = self.base_index_for(table, slice, &keys).await?;

        let mut rows = None;
        if let Some(orderings) = orderings {
            let first = slice.base.as_ref().map_or(0, |it| it.rows) + u64::from(state.log_rows);
            let end = u32::try_from(first + keys.ids.len() as u64).map_err(|_| {
                Error::exhausted(format!("file group {} has over 2^32 rows", slice.file_id))
            })?;
            state.log_rows += keys.ids.len() as u32;
            state.logs[at].blocks.push(BlockRows {
                log: Arc::clone(log),
                offset,
                rows: first as u32..end,
            });
            rows = Some((first as u32, orderings));
        } else {
            state.logs[at].delete_offsets.push(offset);
        }
        state.merge(&keys.ids, rows, base.as_deref());
        state.logs[at].merged_bytes += block.stored_bytes;
        Ok(())
    }
}
