//! What delete events leave behind, so that a late row does not bring its key back.
//!
//! Hudi forgets a delete at the next compaction. So each commit with delete events also writes,
//! for each lane, a Parquet side file of their keys, ordering fields and time.

mod file;
mod merge;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Int64Array;
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_hudi::TableSchema;
use grebe_tasks::{OrderingKey, PlaceRequest, Run, TableInfo, TombstoneFile};
use hashbrown::{HashMap, HashSet};
use tokio::sync::Mutex;

use self::file::{Tombstone, tombstones_in};
use crate::cache::{Item, Key};
use crate::delivery::Delivery;
use crate::index::KeyId;
use crate::stage::positional_batch;
use crate::worker::Worker;

const ENTRY_BYTES: u64 = 80;

/// The greatest ordering value of each deleted key.
type Floors = HashMap<KeyId, OrderingKey>;

#[derive(Default)]
struct LaneTombstones {
    files: Vec<TombstoneFile>,
    /// The values were encoded by its types.
    schema: Option<TableSchema>,
    /// By key and time, since a lesser tombstone may outlive a greater one.
    values: BTreeMap<(KeyId, i64), OrderingKey>,
}

impl LaneTombstones {
    fn add(&mut self, Tombstone { key, time, value }: Tombstone) {
        let known = self
            .values
            .entry((key, time))
            .or_insert_with(|| value.clone());
        *known = value.max(known.clone());
    }

    fn floor(&self, key: KeyId, expired_through: i64) -> Option<OrderingKey> {
        let unexpired = (key, expired_through.saturating_add(1))..=(key, i64::MAX);
        self.values
            .range(unexpired)
            .map(|(_, value)| value)
            .max()
            .cloned()
    }
}

impl Worker {
    /// `events` has the table's index columns.
    pub(crate) async fn write_tombstones(
        self: &Arc<Self>,
        request: &PlaceRequest,
        events: Run,
        delivery: &Delivery,
    ) -> Result<TombstoneFile> {
        let time = request.instant.unix_millis();
        let rows = self.read_runs([events]).map(move |events| {
            let (_, mut columns, count) = events?.into_parts();
            columns.push(Arc::new(Int64Array::from_value(time, count)));
            positional_batch(columns)
        });
        let PlaceRequest {
            table,
            lane,
            instant,
            number,
            ..
        } = request;
        let file =
            self.write_tombstone_file(table, lane, *instant, *number, rows.boxed(), delivery);
        file.await?
            .ok_or_else(|| Error::internal("a run of delete events is empty"))
    }

    /// For those of `keys` that have a tombstone, the value that a write must reach.
    pub(crate) async fn tombstone_floors(
        &self,
        request: &PlaceRequest,
        keys: &[KeyId],
    ) -> Result<Floors> {
        let (table, files) = (&request.table, &request.tombstones);
        let rows: u64 = files.iter().map(|file| file.rows).sum();
        if rows == 0 || keys.is_empty() {
            return Ok(Floors::new());
        }
        if rows * ENTRY_BYTES > self.memory.limit() as u64 / 8 {
            // Too many to keep: read them all for each write.
            let (wanted, mut floors): (HashSet<_>, _) = (keys.iter().collect(), Floors::new());
            let mut raise = |Tombstone { key, time, value }| {
                if time > request.tombstones_expired_through && wanted.contains(&key) {
                    let floor = floors.entry(key).or_insert_with(|| value.clone());
                    *floor = value.max(floor.clone());
                }
            };
            for file in files {
                self.each_tombstone(table, file, &mut raise).await?;
            }
            return Ok(floors);
        }

        let key = Key::new(table.id, &request.lane, Item::Tombstones);
        let empty = async { Ok((Mutex::new(LaneTombstones::default()), 0)) };
        let shared = self.memory.cached(key.clone(), empty).await?;
        let mut guard = shared.lock().await;
        // Taken out meanwhile, so that a file that fails half-way leaves nothing of itself.
        let mut lane = std::mem::take(&mut *guard);
        if !files.starts_with(&lane.files) || lane.schema.as_ref() != Some(&table.schema) {
            lane = LaneTombstones::default();
            lane.schema = Some(table.schema.clone());
        }
        for file in &files[lane.files.len()..] {
            self.each_tombstone(table, file, |it| lane.add(it)).await?;
            lane.files.push(file.clone());
        }
        *guard = lane;
        let bytes = (rows * ENTRY_BYTES) as usize;
        self.memory.remember(key, Arc::clone(&shared), bytes);
        let floor = |id: &KeyId| Some((*id, guard.floor(*id, request.tombstones_expired_through)?));
        Ok(keys.iter().filter_map(floor).collect())
    }

    /// Calls `visit` with each key that the file deletes.
    pub(crate) async fn each_deleted_key(
        &self,
        table: &Arc<TableInfo>,
        file: &TombstoneFile,
        mut visit: impl FnMut(KeyId),
    ) -> Result<()> {
        self.each_tombstone(table, file, |it| visit(it.key)).await
    }

    async fn each_tombstone(
        &self,
        table: &Arc<TableInfo>,
        file: &TombstoneFile,
        mut visit: impl FnMut(Tombstone),
    ) -> Result<()> {
        let mut batches = self.read_tombstone_file(table, file)?;
        while let Some(rows) = batches.try_next().await? {
            tombstones_in(&rows, &self.key_hasher)?.for_each(&mut visit);
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}
