//! Keeping a key file for each large base file that is current, and for no other.
//!
//! A key file counts as soon as it is there, and readers do without one that has gone. So none of
//! this is decided or recorded: each round lists the folder, and mends the difference.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use grebe_base::Result;
use grebe_hudi::{FileSlice, TableType};
use grebe_tasks::{KEY_FILE_FOLDER, KEY_FILE_ROWS, KeyIndexing, key_file_instant, key_file_path};

use super::Services;
use crate::table::Table;
use crate::term::is_full;

/// A younger file of a copy-on-write table is likely to be rewritten before its key file has paid.
const SETTLED_AFTER: Duration = Duration::from_secs(60);

/// The key files that a table should have.
#[derive(Default)]
struct Wanted {
    /// Of all large base files.
    paths: BTreeSet<String>,
    /// Those that are worth writing now.
    slices: Vec<(String, Arc<FileSlice>)>,
}

impl Wanted {
    /// `None` if there are none.
    fn digest(&self) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        (&self.paths, self.slices.len()).hash(&mut hasher);
        (!self.paths.is_empty()).then(|| hasher.finish())
    }
}

impl Services {
    fn wanted_key_files(&self, table: &Table) -> Wanted {
        let (info, now) = (table.info(), self.times.clock(table));
        let mut wanted = Wanted::default();
        for slice in table.view().slices() {
            let Some(base) = slice.base.as_ref().filter(|it| it.rows >= KEY_FILE_ROWS) else {
                continue;
            };
            let age = Duration::from_millis((now - base.instant.unix_millis()).max(0) as u64);
            // A table without a key is searched only once its rows are changed.
            let is_searched = !(info.config.key_fields.is_empty() && slice.logs.is_empty());
            let path = key_file_path(&base.name);
            if is_searched
                && (info.config.table_type == TableType::MergeOnRead || age >= SETTLED_AFTER)
            {
                wanted.slices.push((path.clone(), Arc::clone(slice)));
            }
            wanted.paths.insert(path);
        }
        wanted
    }

    pub(super) fn indexing_is_due(&self, table: &Table) -> bool {
        let digest = self.wanted_key_files(table).digest();
        table.state.lock().key_files != digest
    }

    /// One round of the background loop.
    pub(super) async fn index(&self, table: &Arc<Table>) -> Result<()> {
        match self.mend_key_files(table).await {
            Err(cause) if is_full(&cause) => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn mend_key_files(&self, table: &Arc<Table>) -> Result<()> {
        let open = table.keep_open().await?;
        let listed = table.store.list(KEY_FILE_FOLDER).await?.into_iter();
        let stored: BTreeSet<_> = listed.map(|file| file.path).collect();
        // In this order, a base file that is committed meanwhile is among one or the other.
        let pending = table.state.lock().pending.clone();
        let wanted = self.wanted_key_files(table);
        let is_pending =
            |path: &str| key_file_instant(path).is_some_and(|it| pending.contains_key(&it));
        let (early, unwanted): (Vec<_>, Vec<_>) =
            (stored.difference(&wanted.paths).cloned()).partition(|path| is_pending(path));
        table.store.delete(&unwanted).await?;
        drop(open);

        for (_, slice) in wanted.slices.iter().filter(|it| !stored.contains(&it.0)) {
            let _open = table.keep_open().await?;
            let (view, _pin) = table.pinned_view();
            let current = view.slice(&slice.partition, &slice.file_id);
            if current.is_some_and(|it| it.base == slice.base) {
                let task = KeyIndexing {
                    table: table.info(),
                    slice: Arc::new(slice.without_logs()),
                };
                drop(view);
                self.term.check_room().await?;
                (self.workers.run_at_owner(slice.file_id.clone(), task)).await?;
            }
        }
        // The instant of an early one may yet fail, so the next round must look again.
        table.state.lock().key_files = match early.is_empty() {
            true => wanted.digest(),
            false => Some(0),
        };
        Ok(())
    }
}
