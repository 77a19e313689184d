//! What delete events leave behind, so that a late row does not bring its key back.
//!
//! Hudi forgets a delete at the next compaction. So each commit with delete events also writes,
//! for each lane, a Parquet side file of their keys and ordering fields.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use futures::TryStreamExt;
use grebe_base::{Error, Result};
use grebe_hudi::InstantTime;
use hashbrown::{HashMap, HashSet};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tokio::sync::Mutex;

use crate::batches::OrInternal;
use crate::cache::{Item, Key};
use crate::index::{IndexEntries, KeyHasher, KeyId};
use crate::ordering::OrderingKey;
use crate::protocol::{PlaceRequest, Run, TombstoneFile};
use crate::table::{SIDE_FOLDER, TableInfo};
use crate::worker::Worker;

const ENTRY_BYTES: u64 = 64;

/// The greatest ordering value of each deleted key.
type Floors = HashMap<KeyId, OrderingKey>;

#[derive(Default)]
struct LaneTombstones {
    files: Vec<TombstoneFile>,
    floors: Floors,
}

/// How the paths of an instant's tombstone files start.
pub fn tombstone_prefix(instant: InstantTime) -> String {
    format!("{SIDE_FOLDER}/tombstones/{instant}_")
}

fn file_schema(table: &TableInfo) -> Result<SchemaRef> {
    let columns = table.index_columns()?;
    let schema: Schema = table.schema.with_meta().project(&columns).or_internal()?;
    Ok(Arc::new(schema))
}

impl Worker {
    /// `events` has the table's index columns.
    pub(crate) async fn write_tombstones(
        self: &Arc<Self>,
        request: &PlaceRequest,
        events: Run,
    ) -> Result<TombstoneFile> {
        let file = TombstoneFile {
            lane: request.lane.clone(),
            path: format!("{}{}", tombstone_prefix(request.instant), request.number),
            rows: events.row_count(),
        };
        let schema = file_schema(&request.table)?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_max_row_group_row_count(Some(65_536));
        let writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()));
        let mut writer = writer.or_internal()?;
        let mut upload = self.store(&request.table)?.upload(&file.path).await?;
        let mut events = self.read_runs([events]);
        while let Some(batch) = events.try_next().await? {
            let columns: Vec<ArrayRef> = batch.columns().to_vec();
            let batch = RecordBatch::try_new(schema.clone(), columns).or_internal()?;
            writer.write(&batch).or_internal()?;
            let encoded = std::mem::take(writer.inner_mut());
            upload.write(encoded.into()).await?;
        }
        upload
            .write(writer.into_inner().or_internal()?.into())
            .await?;
        upload.finish().await?;
        Ok(file)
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
            let (wanted, mut floors) = (Arc::new(keys.iter().copied().collect()), Floors::new());
            for file in files {
                let read = self.read_tombstones(table, file, Some(Arc::clone(&wanted)));
                raise(&mut floors, read.await?);
            }
            return Ok(floors);
        }

        let key = Key::new(table.id, &request.lane, Item::Tombstones);
        let empty = async { Ok((Mutex::new(LaneTombstones::default()), 0)) };
        let shared = self.memory.cached(key.clone(), empty).await?;
        let mut lane = shared.lock().await;
        if !files.starts_with(&lane.files) {
            *lane = LaneTombstones::default();
        }
        for file in &files[lane.files.len()..] {
            let read = self.read_tombstones(table, file, None).await?;
            raise(&mut lane.floors, read);
            lane.files.push(file.clone());
        }
        let bytes = (rows * ENTRY_BYTES) as usize;
        self.memory.remember(key, Arc::clone(&shared), bytes);
        let floor = |id: &KeyId| Some((*id, lane.floors.get(id)?.clone()));
        Ok(keys.iter().filter_map(floor).collect())
    }

    async fn read_tombstones(
        &self,
        table: &TableInfo,
        file: &TombstoneFile,
        only: Option<Arc<HashSet<KeyId>>>,
    ) -> Result<Vec<(KeyId, OrderingKey)>> {
        let bytes = self.store(table)?.get(&file.path).await;
        let bytes = bytes.map_err(Error::missing_is_data_loss)?;
        let (schema, hasher) = (file_schema(table)?, self.key_hasher);
        let decode = move || decode(bytes, &schema, &hasher, only.as_deref());
        let decoded = self.env.blocking(decode).await;
        decoded.map_err(|cause| table.damaged(&file.path, cause))
    }
}

fn decode(
    bytes: bytes::Bytes,
    schema: &SchemaRef,
    hasher: &KeyHasher,
    only: Option<&HashSet<KeyId>>,
) -> Result<Vec<(KeyId, OrderingKey)>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes).or_internal()?;
    let mut tombstones = Vec::new();
    for batch in reader.build().or_internal()? {
        let columns = batch.or_internal()?.columns().to_vec();
        let batch = RecordBatch::try_new(schema.clone(), columns).or_internal()?;
        let (ids, orderings) = IndexEntries::of(&batch, hasher)?.into_parts();
        let wanted = (0..).zip(ids);
        let wanted = wanted.filter(|(_, id)| only.is_none_or(|only| only.contains(id)));
        tombstones.extend(wanted.map(|(row, id)| (id, orderings.get(row))));
    }
    Ok(tombstones)
}

fn raise(floors: &mut Floors, tombstones: Vec<(KeyId, OrderingKey)>) {
    for (id, ordering) in tombstones {
        let floor = floors.entry(id).or_insert_with(|| ordering.clone());
        if *floor < ordering {
            *floor = ordering;
        }
    }
}
