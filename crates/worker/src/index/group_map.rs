//! Which of a table's many small file groups may hold a key.
//!
//! Asking each group costs as much as there are groups, whatever the number of keys. So a worker
//! keeps one map for all their files, from a key's fingerprint to its groups. Nothing is ever taken
//! out, so it serves every snapshot, and a stale entry costs only one needless search.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use arrow::compute::take;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::Result;
use grebe_hudi::{DataFile, FileSlice};
use grebe_tasks::{KEY_COLUMN, KEY_FILE_ROWS, TableInfo};
use hashbrown::{DefaultHashBuilder, HashMap, HashSet, HashTable};
use tokio::sync::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::{KeyId, Keys};
use crate::batches::{OrInternal, text_column};
use crate::cache::{Item, Key};
use crate::worker::Worker;

/// Fewer are as quickly asked one by one.
const FEWEST_GROUPS: usize = 32;
/// An entry, in a table that is half full.
const BYTES_PER_KEY: u64 = 18;
/// Names of files that are gone are dropped once there are this many.
const STALE_FILES: usize = 1 << 16;

/// The keys that a slice may hold.
pub(crate) struct KeyShare {
    pub keys: Arc<Keys>,
    /// The number of each among all the keys. `None` if they are all.
    pub numbers: Option<Vec<u32>>,
}

#[derive(Default)]
struct GroupMap {
    /// Those whose keys it has.
    files: HashSet<u128>,
    /// Fingerprints of a key and of a group.
    entries: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
}

fn group_id(slice: &FileSlice) -> u32 {
    xxh3_64(slice.file_id.as_bytes()) as u32
}

fn file_id(slice: &FileSlice, file: &DataFile) -> u128 {
    xxh3_128_with_seed(file.name.as_bytes(), xxh3_64(slice.partition.as_bytes()))
}

fn rows_in_files(slice: &FileSlice) -> u64 {
    slice.files().map(|file| file.rows).sum()
}

/// The table takes its slots from the low bits of a hash, and its tags from the high ones.
fn spread(fingerprint: u32) -> u64 {
    u64::from(fingerprint) << 32 | u64::from(fingerprint)
}

impl GroupMap {
    fn memory_bytes(&self) -> usize {
        self.files.allocation_size() + self.entries.allocation_size()
    }

    fn add(&mut self, key: KeyId, group: u32) {
        let entry = (self.hasher.hash_one(key) as u32, group);
        let found = (self.entries).entry(spread(entry.0), |it| *it == entry, |it| spread(it.0));
        found.or_insert(entry);
    }

    fn groups(&self, key: KeyId) -> impl Iterator<Item = u32> {
        let fingerprint = self.hasher.hash_one(key) as u32;
        let near = self.entries.iter_hash(spread(fingerprint));
        near.filter(move |it| it.0 == fingerprint).map(|it| it.1)
    }
}

impl Worker {
    /// For each slice, `None` if it is sure to have none of `keys`.
    pub(crate) async fn share_keys(
        self: &Arc<Self>,
        table: &Arc<TableInfo>,
        slices: &[&Arc<FileSlice>],
        keys: &Arc<Keys>,
    ) -> Result<Vec<Option<KeyShare>>> {
        let all = || KeyShare {
            keys: Arc::clone(keys),
            numbers: None,
        };
        let is_small = |slice: &FileSlice| rows_in_files(slice) < KEY_FILE_ROWS;
        let small: Vec<_> = slices.iter().copied().filter(|it| is_small(it)).collect();
        let rows: u64 = small.iter().map(|slice| rows_in_files(slice)).sum();
        if small.len() < FEWEST_GROUPS
            || rows * BYTES_PER_KEY > self.memory.limit() as u64 / 6
            || table.config.dialect.attached
        {
            return Ok(slices.iter().map(|_| Some(all())).collect());
        }
        let by_group = self.keys_by_group(table, &small, keys).await?;
        let share = |slice: &&Arc<FileSlice>| {
            if !is_small(slice) {
                return Ok(Some(all()));
            }
            let Some(numbers) = by_group.get(&group_id(slice)) else {
                return Ok(None);
            };
            let text = take(&keys.text, &UInt32Array::from(numbers.clone()), None).or_internal()?;
            let keys = Keys {
                text: text.as_string().clone(),
                ids: numbers.iter().map(|at| keys.ids[*at as usize]).collect(),
            };
            Ok(Some(KeyShare {
                keys: Arc::new(keys),
                numbers: Some(numbers.clone()),
            }))
        };
        slices.iter().map(share).collect()
    }

    /// The numbers of the keys that each group may hold.
    async fn keys_by_group(
        self: &Arc<Self>,
        table: &Arc<TableInfo>,
        slices: &[&Arc<FileSlice>],
        keys: &Keys,
    ) -> Result<HashMap<u32, Vec<u32>>> {
        let key = Key::new(table.id, "", Item::GroupMap);
        let empty = async { Ok((Mutex::new(GroupMap::default()), 0)) };
        let shared = self.memory.cached(key.clone(), empty).await?;
        let mut map = shared.lock().await;
        if map.memory_bytes() > self.memory.limit() / 4 {
            *map = GroupMap::default();
        }
        let files = || (slices.iter()).flat_map(|slice| slice.files().map(move |it| (*slice, it)));
        if map.files.len() > STALE_FILES && map.files.len() > STALE_FILES + files().count() {
            let current: HashSet<_> = files().map(|(slice, it)| file_id(slice, it)).collect();
            map.files.retain(|file| current.contains(file));
        }
        let new = files().filter(|(slice, file)| !map.files.contains(&file_id(slice, file)));
        let new = Vec::from_iter(new.map(|(slice, file)| (Arc::clone(slice), file.clone())));
        if !new.is_empty() {
            let at_once = self.reads_at_once(new.iter().map(|(_, file)| file.size));
            let (worker, table) = (Arc::clone(self), Arc::clone(table));
            let read = move |(slice, file)| {
                let keys = Arc::clone(&worker).keys_in(Arc::clone(&table), slice, file);
                worker.env.spawn(keys)
            };
            let mut read = stream::iter(new).map(read).buffered(at_once).boxed();
            while let Some((file, group, keys)) = read.try_next().await? {
                keys.into_iter().for_each(|key| map.add(key, group));
                map.files.insert(file);
            }
            (self.memory).remember(key, Arc::clone(&shared), map.memory_bytes());
        }
        let mut by_group = HashMap::<_, Vec<_>>::new();
        for (number, key) in (0..).zip(&keys.ids) {
            (map.groups(*key)).for_each(|group| by_group.entry(group).or_default().push(number));
        }
        Ok(by_group)
    }

    /// The ids of the file and of its group, and the keys that it names.
    async fn keys_in(
        self: Arc<Self>,
        table: Arc<TableInfo>,
        slice: Arc<FileSlice>,
        file: DataFile,
    ) -> Result<(u128, u32, Vec<KeyId>)> {
        let mut keys = Vec::new();
        if slice.base.as_ref() == Some(&file) {
            let base = self.open_base(&table, &slice.partition, &file).await?;
            let columns = base.columns(&table, &[KEY_COLUMN])?;
            for row_group in 0..base.row_groups() {
                for batch in base.fetch(row_group, &columns, None).await? {
                    let text = text_column(&batch?, 0)?.clone();
                    keys.extend(self.key_hasher.identify(text).ids);
                }
            }
        } else {
            let _stay_cached = self.load_small_log(&table, &slice.partition, &file).await?;
            let mut offset = 0;
            while offset < file.size {
                let records = self.log_records(&table, &slice, &file, offset).await?;
                offset += records.stored_bytes;
                keys.extend(records.keys.ids);
            }
        }
        Ok((file_id(&slice, &file), group_id(&slice), keys))
    }
}
