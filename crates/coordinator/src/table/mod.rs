//! One table during a term: its state in memory, and the changes to its timeline.

mod contents;
mod load;
mod past;
mod publish;
mod side_files;
mod state;
mod timeline;

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_cluster::Unpublished;
use grebe_hudi::{Action, FileView, TableType};
use grebe_storage::{Location, Store, Stores};
use grebe_worker::{TableInfo, open_table_store};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub(crate) use self::contents::{Commit, Contents, Superseded, TombstoneChanges};
pub(crate) use self::past::{Baseline, Horizon, Past, Replay};
pub(crate) use self::publish::{PUBLISH_ATTEMPTS, data_file_instant};
pub(crate) use self::side_files::{checkpoint_path, savepoint_path};
pub use self::state::TimelineEntry;
pub(crate) use self::state::{Saved, TableState, completion, is_commit};
use crate::TableDefinition;
use crate::catalog::{CatalogTable, Decision, Ledger, StoredTable};
use crate::services::Services;
use crate::write::WriteQueue;

#[derive(Debug)]
pub struct TableEntry {
    pub definition: TableDefinition,
    pub info: Arc<TableInfo>,
}

pub(crate) struct Table {
    pub entry: Arc<TableEntry>,
    pub stored: Arc<StoredTable>,
    pub store: Arc<dyn Store>,
    /// As commits carry it.
    pub avro_schema: String,
    pub state: Mutex<TableState>,
    pub queue: Mutex<WriteQueue>,
    /// Held from taking an event's time to showing it, so that the two have one order.
    timeline_turn: tokio::sync::Mutex<()>,
    pub services: Services,
    /// Shared by readers of the archived timeline, whose files an archival may merge away.
    pub history_files: RwLock<()>,
    /// What the decision log said of the table when the term began.
    inherited: Mutex<Inherited>,
    loaded: OnceCell<()>,
    pub dropped: CancellationToken,
    /// Shared by background work, which holds no statement lock to keep a DROP waiting.
    in_use: RwLock<()>,
}

struct Inherited {
    ledger: Ledger,
    unpublished: Vec<Arc<Unpublished<Decision>>>,
}

/// Keeps the cleaner off the files of a table as it was after one commit, and of all later ones.
pub(crate) struct Pin {
    table: Arc<Table>,
    pub commit: u64,
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.table.state.lock().past.unpin(self.commit);
    }
}

impl std::fmt::Debug for Pin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} after commit {}", self.table.info().name, self.commit)
    }
}

pub(crate) fn write_action(table_type: TableType) -> Action {
    match table_type {
        TableType::CopyOnWrite => Action::Commit,
        TableType::MergeOnRead => Action::DeltaCommit,
    }
}

impl Table {
    /// Not usable until it is loaded.
    pub fn new(
        stores: &dyn Stores,
        warehouse: &Location,
        CatalogTable { stored, ledger }: CatalogTable,
        unpublished: Vec<Unpublished<Decision>>,
    ) -> Result<Arc<Self>> {
        let definition = stored.definition.clone();
        let info = Arc::new(TableInfo {
            id: stored.id,
            name: definition.name.to_string(),
            location: stored.folder.location(warehouse)?,
            config: definition.config.clone(),
            schema: definition.schema.clone(),
            target_file_bytes: definition.settings.target_file_bytes,
            uncommitted: None,
        });
        Ok(Arc::new(Self {
            store: open_table_store(stores, &info.location)?,
            avro_schema: info.schema.avro_json(&info.config.name, false),
            entry: Arc::new(TableEntry { definition, info }),
            stored,
            state: Mutex::default(),
            queue: Mutex::default(),
            timeline_turn: tokio::sync::Mutex::new(()),
            services: Services::default(),
            history_files: RwLock::new(()),
            inherited: Mutex::new(Inherited {
                ledger,
                unpublished: unpublished.into_iter().map(Arc::new).collect(),
            }),
            loaded: OnceCell::new(),
            dropped: CancellationToken::new(),
            in_use: RwLock::new(()),
        }))
    }

    pub fn id(&self) -> Uuid {
        self.stored.id
    }

    pub fn info(&self) -> &Arc<TableInfo> {
        &self.entry.info
    }

    pub fn view(&self) -> FileView {
        self.state.lock().current.view.clone()
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded.initialized()
    }

    /// For whoever will read the files.
    pub fn pinned_view(self: &Arc<Self>) -> (FileView, Pin) {
        let mut state = self.state.lock();
        let latest = state.past.latest();
        (state.current.view.clone(), self.pin(&mut state, latest))
    }

    pub fn pin(self: &Arc<Self>, state: &mut TableState, commit: u64) -> Pin {
        state.past.pin(commit);
        let table = Arc::clone(self);
        Pin { table, commit }
    }

    /// Keeps the table's folder from being deleted.
    pub async fn keep_open(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let guard = self.in_use.read().await;
        self.check_not_dropped()?;
        Ok(guard)
    }

    pub fn check_not_dropped(&self) -> Result<()> {
        if self.dropped.is_cancelled() {
            return Err(Error::not_found(format!(
                "table {} was dropped",
                self.info().name
            )));
        }
        Ok(())
    }

    /// Returns once nothing will write to the table's folder again.
    pub async fn close(&self) {
        self.dropped.cancel();
        drop(self.in_use.write().await);
        // Nobody is left to publish these, and they must not stay in every checkpoint.
        let unpublished = std::mem::take(&mut self.inherited.lock().unpublished);
        unpublished.iter().for_each(|it| it.mark_published());
    }
}
