//! The rows that a partition's delete events name.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use grebe_base::Result;
use roaring::RoaringTreemap;

use crate::events::{DELETE, Identity};
use crate::file::{OpenFile, open_all};
use crate::names::{bucket_number, is_bucket_file};
use crate::{Held, Partition, Reader};

/// What one write's bitmap for one bucket takes before its first row.
const BITMAP_BYTES: usize = 512;
/// Marks a bucket value as of Hive 3's codec.
const CODEC_VERSION_1: u32 = 1 << 29;

#[derive(Default)]
pub(crate) struct Deletes {
    rows: HashMap<(i64, i32), RoaringTreemap>,
    /// For each file without events, by path, the identity that Hive gives its first row.
    first_rows: HashMap<String, Identity>,
    memory: Option<Held>,
}

impl Deletes {
    pub async fn of(partition: &Partition, reader: &Reader) -> Result<Arc<Self>> {
        let mut shared = partition.deletes.lock().await;
        if let Some(deletes) = shared.upgrade() {
            return Ok(deletes);
        }
        let mut deletes = Self::default();
        let mut files = open_all(&reader.store, partition.delete_files.clone());
        while let Some(file) = files.try_next().await? {
            deletes.add(&file, reader).await?;
        }
        if !deletes.is_empty() {
            deletes.number_plain_rows(partition, reader).await?;
        }
        let deletes = Arc::new(deletes);
        *shared = Arc::downgrade(&deletes);
        Ok(deletes)
    }

    async fn add(&mut self, file: &OpenFile, reader: &Reader) -> Result<()> {
        let source = &file.source;
        let mut batches = file.read(&[], 0..u64::MAX, &*reader.memory);
        while let Some(rows) = batches.try_next().await? {
            let events = rows
                .events
                .ok_or_else(|| source.damaged("it has no event columns"))?;
            for index in 0..rows.count {
                let writes = &reader.settings.writes;
                if let Some(it) = events.committed(index, DELETE, writes, source)? {
                    let rows = self.rows.entry((it.write, it.bucket)).or_default();
                    rows.insert(it.row as u64);
                }
            }
        }
        let bytes = self
            .rows
            .values()
            .map(|it| BITMAP_BYTES + it.serialized_size());
        self.memory = None;
        let held = reader.memory.hold(bytes.sum());
        self.memory = Some(held.map_err(|error| source.name(error.context("delete events")))?);
        Ok(())
    }

    /// Rows are counted on through the files of one bucket, in the order of their paths as text.
    async fn number_plain_rows(&mut self, partition: &Partition, reader: &Reader) -> Result<()> {
        let plain = partition
            .files
            .iter()
            .filter(|it| !is_bucket_file(&it.path));
        let mut plain: Vec<_> = plain.cloned().collect();
        plain.sort_by(|a, b| a.path.cmp(&b.path));
        let mut counted = HashMap::new();
        let mut files = open_all(&reader.store, plain);
        while let Some(open) = files.try_next().await? {
            let file = &open.source.file;
            let number = bucket_number(&file.path).filter(|number| *number < 1 << 12);
            let Some(number) = number.filter(|_| !open.has_events()) else {
                continue;
            };
            let write = file.folder.map_or(0, |folder| folder.last);
            let statement = file.folder.and_then(|it| it.statement).unwrap_or(0);
            let bucket = (CODEC_VERSION_1 | number << 16 | statement) as i32;
            let next = counted.entry((write, bucket)).or_insert(0_i64);
            let row = std::mem::replace(next, next.saturating_add_unsigned(open.rows));
            (self.first_rows).insert(file.path.clone(), Identity { write, bucket, row });
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn contains(&self, it: Identity) -> bool {
        let rows = self.rows.get(&(it.write, it.bucket));
        rows.is_some_and(|rows| rows.contains(it.row as u64))
    }

    pub fn first_row_of(&self, file: &OpenFile) -> Result<Identity> {
        let first = self.first_rows.get(&file.source.file.path).copied();
        first.ok_or_else(|| {
            file.source.refused(
                "delete events cannot be matched to its rows, since it has no event columns and \
                 is not named like 000000_0",
            )
        })
    }
}
