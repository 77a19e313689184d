//! A base file's index on storage, of which a search reads one page for each key.
//!
//! It holds nothing that the base file lacks. So one that is missing or damaged is no error: the
//! index is then built in memory.

mod layout;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::StringArray;
use grebe_base::{ErrorKind, Result};
use grebe_hudi::DataFile;
use grebe_tasks::{KEY_FILE_ROWS, OrderingKey, TableInfo, key_file_path};
use tokio::time::Instant;

use self::layout::{FINGERPRINT_BYTES, KeyHash, Layout, REPEATS_KEYS, StoredOrderings};
pub(crate) use self::write::keys_to_filter;
use super::Row;
use crate::cache::{Item, Key};
use crate::memory::Memory;
use crate::source::Source;
use crate::worker::Worker;

/// It may be written meanwhile, by another worker.
const ABSENCE_HOLDS: Duration = Duration::from_secs(30);
/// The filter is loaded once it could have spared this many pages.
const PAGES_WORTH_THE_FILTER: u64 = 16;
/// Reading a page takes about as long as putting so many keys into an index in memory.
const KEYS_WORTH_A_PAGE: u64 = 64;
/// So far apart, each page may cost a segment of the local cache.
const SCATTERED_PAGES_AT_ONCE: usize = 32;
const PAGES_AT_ONCE: usize = 1024;
const PAGES_PER_SEGMENT: usize = 64;

pub(super) struct KeyFile {
    source: Source,
    layout: Layout,
    /// For each page, its end and its checksum. Then the flags.
    directory: Vec<u64>,
    pages_read: AtomicU64,
}

enum Known {
    Present(Arc<KeyFile>),
    Absent(Instant),
}

/// Keys that the filter lets pass: each one's page, its number among all keys, and its hash.
pub(super) struct Probes(Vec<(usize, usize, KeyHash)>);

impl Worker {
    pub(super) async fn key_file(
        &self,
        table: &Arc<TableInfo>,
        partition: &str,
        base: &DataFile,
    ) -> Result<Option<Arc<KeyFile>>> {
        if base.rows < KEY_FILE_ROWS {
            return Ok(None);
        }
        let path = key_file_path(&base.name);
        let key = Key::new(table.id, &*path, Item::KeyFile);
        let known = self.memory.cache.get::<Known>(&key);
        if matches!(known.as_deref(), Some(Known::Absent(at)) if at.elapsed() >= ABSENCE_HOLDS) {
            self.memory.cache.forget_file(table.id, &path);
        }
        let open = async {
            let layout = Layout::of(table, partition, base)?;
            let source = self.source(table, &path, layout.directory().end)?;
            let directory = unless_lost(read_sealed(&source, &layout, layout.directory()).await)?;
            let Some(directory) = directory else {
                return Ok((Known::Absent(Instant::now()), path.len()));
            };
            let bytes = size_of_val(&*directory);
            let file = KeyFile {
                source,
                layout,
                directory,
                pages_read: AtomicU64::new(0),
            };
            Ok((Known::Present(Arc::new(file)), bytes))
        };
        Ok(match &*self.memory.cached(key, open).await? {
            Known::Present(file) => Some(Arc::clone(file)),
            Known::Absent(_) => None,
        })
    }
}

fn unless_lost<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::DataLoss => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn read_sealed(
    source: &Source,
    layout: &Layout,
    range: std::ops::Range<u64>,
) -> Result<Vec<u64>> {
    let words = layout.unseal(&source.read_range(range).await?);
    words.ok_or_else(|| source.damaged("a checksum does not match"))
}

impl KeyFile {
    pub fn repeats_keys(&self) -> bool {
        self.directory[self.layout.pages()] & REPEATS_KEYS != 0
    }

    /// Otherwise [`Self::search`] gives each key the same ordering value.
    pub fn knows_orderings(&self) -> bool {
        self.layout.orderings != StoredOrderings::InBaseFile
    }

    pub async fn probes_for(&self, keys: &StringArray, memory: &Memory) -> Result<Probes> {
        let layout = &self.layout;
        let (key, bytes) = (self.source.key(Item::KeyFileFilter), 8 * layout.words());
        let mut filter = memory.cache.get::<Vec<u64>>(&key);
        let hashes = Vec::from_iter(keys.iter().map(|key| layout.hash(key.unwrap_or_default())));
        if filter.is_none()
            && self.pages_read.load(Relaxed) + hashes.len() as u64 >= PAGES_WORTH_THE_FILTER
            && memory.has_room_for_index(bytes, 3)
        {
            let load = async {
                Ok((
                    read_sealed(&self.source, layout, layout.filter()).await?,
                    bytes,
                ))
            };
            filter = unless_lost(memory.cached(key, load).await)?;
        }
        let passes = |hash: &KeyHash| {
            (filter.as_ref()).is_none_or(|it| hash.filter_bits() & !it[layout.word_of(*hash)] == 0)
        };
        let passing = hashes.into_iter().enumerate().filter(|it| passes(&it.1));
        let mut probes = Vec::from_iter(passing.map(|(at, hash)| (layout.page_of(hash), at, hash)));
        probes.sort_unstable_by_key(|(page, ..)| *page);
        Ok(Probes(probes))
    }

    /// Whether, with these, its pages will have cost more than an index in memory.
    pub fn is_outworn_by(&self, probes: &Probes) -> bool {
        let pages = self.pages_read.load(Relaxed) + probes.0.len() as u64;
        pages * KEYS_WORTH_A_PAGE >= self.layout.rows
    }

    /// The row of each of `count` keys. `None` if the file turns out to be lost.
    pub async fn search(
        &self,
        Probes(probes): &Probes,
        count: usize,
        memory: &Memory,
    ) -> Result<Option<Vec<Option<Row>>>> {
        let mut found = vec![None; count];
        let by_page: Vec<_> = probes.chunk_by(|a, b| a.0 == b.0).collect();
        self.pages_read.fetch_add(by_page.len() as u64, Relaxed);
        let density = by_page.len() * PAGES_PER_SEGMENT / self.layout.pages();
        let at_once = (SCATTERED_PAGES_AT_ONCE * density.max(1)).min(PAGES_AT_ONCE);
        for some in by_page.chunks(at_once) {
            if unless_lost(self.search_pages(some, &mut found).await)?.is_none() {
                let absent = Arc::new(Known::Absent(Instant::now()));
                memory.remember(self.source.key(Item::KeyFile), absent, 0);
                return Ok(None);
            }
        }
        Ok(Some(found))
    }

    async fn search_pages(
        &self,
        by_page: &[&[(usize, usize, KeyHash)]],
        found: &mut [Option<Row>],
    ) -> Result<()> {
        let width = self.layout.entry_bytes();
        let end = |page: usize| u64::from(self.directory[page] as u32) * width as u64;
        let extent = |page: usize| page.checked_sub(1).map_or(0, end)..end(page);
        let ranges = Vec::from_iter(by_page.iter().map(|probes| extent(probes[0].0)));
        for (probes, page) in by_page.iter().zip(self.source.read(&ranges).await?) {
            if self.layout.checksum(&page) as u32 != (self.directory[probes[0].0] >> 32) as u32 {
                return Err(self.source.damaged("a checksum does not match"));
            }
            for (_, at, hash) in *probes {
                let fingerprint = hash.fingerprint();
                let mut entries = page.chunks_exact(width);
                let entry = entries.find(|it| it.first_chunk() == Some(&fingerprint));
                found[*at] = entry.and_then(|entry| {
                    let (position, rest) = entry[FINGERPRINT_BYTES..].split_first_chunk()?;
                    let ordering = rest.first_chunk().copied().map_or(0, u64::from_le_bytes);
                    Some((u32::from_le_bytes(*position), OrderingKey::Number(ordering)))
                });
            }
        }
        Ok(())
    }
}
