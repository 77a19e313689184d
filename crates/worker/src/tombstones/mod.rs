//! What delete events leave behind, so that a late row does not bring its key back.
//!
//! Hudi forgets a delete at the next compaction. So each commit with delete events also writes,
//! for each lane, a Parquet side file of their keys, ordering fields and time.

mod file;
mod hashed;
mod large;
mod merge;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Int64Array;
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_hudi::TableSchema;
use grebe_tasks::{OrderingKey, PlaceRequest, Run, TableInfo, TombstoneFile};
use hashbrown::HashMap;
use tokio::sync::Mutex;

use self::file::{Tombstone, tombstones_in};
use self::hashed::hashes_of;
use crate::cache::{Item, Key};
use crate::delivery::Delivery;
use crate::index::{KeyId, Keys};
use crate::stage::positional_batch;
use crate::worker::Worker;

const ENTRY_BYTES: u64 = 80;
/// A file with more is sorted by key, and never read whole to find a few.
const SMALL_FILE_ROWS: u64 = 8192;

/// The greatest ordering value of each deleted key.
type Floors = HashMap<KeyId, OrderingKey>;

fn raise(floors: &mut Floors, key: KeyId, value: &OrderingKey) {
    let floor = floors.entry(key).or_insert_with(|| value.clone());
    *floor = value.max(floor).clone();
}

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
        let (time, is_large) = (
            request.instant.unix_millis(),
            events.row_count() > SMALL_FILE_ROWS,
        );
        let rows = self.read_runs([events]).map(move |events| {
            let (_, mut columns, count) = events?.into_parts();
            columns.push(Arc::new(Int64Array::from_value(time, count)));
            positional_batch(columns)
        });
        let rows = match is_large {
            true => self.sort(rows.boxed(), vec![0]),
            false => rows.boxed(),
        };
        let PlaceRequest {
            table,
            lane,
            instant,
            number,
            ..
        } = request;
        let file = self.write_tombstone_file(table, lane, *instant, *number, rows, delivery);
        file.await?
            .ok_or_else(|| Error::internal("a run of delete events is empty"))
    }

    /// For those of `keys` that have a tombstone, the value that a write must reach.
    pub(crate) async fn tombstone_floors(
        &self,
        request: &PlaceRequest,
        keys: &Keys,
    ) -> Result<Floors> {
        let files = request.tombstones.iter().cloned();
        let (hashed, plain): (Vec<_>, Vec<_>) = files.partition(|file| file.is_hashed);
        let mut floors = self.floors_in(request, plain, keys).await?;
        if !hashed.is_empty() {
            let hashes = self
                .key_hasher
                .identify(hashes_of(&request.table, &keys.text));
            let found = self.floors_in(request, hashed, &hashes).await?;
            for (key, hash) in keys.ids.iter().zip(&hashes.ids) {
                found
                    .get(hash)
                    .inspect(|value| raise(&mut floors, *key, value));
            }
        }
        Ok(floors)
    }

    /// `keys` have the form that they have in all these `files`.
    async fn floors_in(
        &self,
        request: &PlaceRequest,
        files: Vec<TombstoneFile>,
        keys: &Keys,
    ) -> Result<Floors> {
        if files.is_empty() || keys.ids.is_empty() {
            return Ok(Floors::new());
        }
        let (mut kept, mut searched): (Vec<_>, Vec<_>) = files
            .into_iter()
            .partition(|file| file.rows <= SMALL_FILE_ROWS);
        let rows: u64 = kept.iter().map(|file| file.rows).sum();
        if rows * ENTRY_BYTES > self.memory.limit() as u64 / 8 {
            searched.append(&mut kept);
        }
        let mut floors = self.floors_in_memory(request, &kept, &keys.ids).await?;
        if searched.is_empty() {
            return Ok(floors);
        }
        let texts = keys.text.iter().map(Option::unwrap_or_default);
        let mut in_order: Vec<_> = texts.zip(keys.ids.iter().copied()).collect();
        in_order.sort_unstable();
        let mut visit = |Tombstone { key, time, value }: &Tombstone| {
            if *time > request.tombstones_expired_through {
                raise(&mut floors, *key, value);
            }
        };
        for file in &searched {
            (self.search_tombstones(&request.table, file, &in_order, &mut visit)).await?;
        }
        Ok(floors)
    }

    /// By one map for all these `files`, which grows as commits add to them.
    async fn floors_in_memory(
        &self,
        request: &PlaceRequest,
        files: &[TombstoneFile],
        keys: &[KeyId],
    ) -> Result<Floors> {
        let (table, rows) = (&request.table, files.iter().map(|it| it.rows).sum::<u64>());
        let Some(&TombstoneFile { is_hashed, .. }) = files.first() else {
            return Ok(Floors::new());
        };
        let key = Key::new(table.id, &*request.lane, Item::Tombstones { is_hashed });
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
