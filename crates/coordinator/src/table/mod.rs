//! One table during a term: its state in memory, and the changes to its timeline.

mod backlog;
mod contents;
mod doubts;
mod enactment;
mod entry;
mod load;
mod past;
mod publish;
mod reservations;
mod side_files;
mod state;
mod timeline;
mod times;

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_cluster::Unpublished;
use grebe_hudi::{Action, FileView, TableType};
use grebe_storage::{Location, Store, Stores};
use grebe_worker::{TableInfo, open_table_store};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub(crate) use self::backlog::not_yet_published;
pub(crate) use self::contents::{Commit, Contents, Superseded, TombstoneChanges};
pub(crate) use self::enactment::{Enactment, ReadyCommit, Redefinition};
pub use self::entry::TableEntry;
pub(crate) use self::past::{Baseline, Horizon, Past, Replay};
pub(crate) use self::publish::{PUBLISH_ATTEMPTS, data_file_instant};
pub(crate) use self::reservations::Reservations;
pub(crate) use self::side_files::{checkpoint_path, inheritance_path, savepoint_path};
pub use self::state::TimelineEntry;
pub(crate) use self::state::{Inheritance, Saved, TableState};
use crate::TableSettings;
use crate::catalog::{CatalogTable, Decision, Ledger};
use crate::custody::{Following, contested};
use crate::services::Services;
use crate::write::WriteQueue;

pub(crate) struct Table {
    id: Uuid,
    /// The key of its reserved times.
    folder: String,
    /// Replaced only while `state` is locked, so that a snapshot's files fit its definition.
    entry: Mutex<Arc<TableEntry>>,
    pub store: Arc<dyn Store>,
    /// Set while another program may write the table. Its state then never changes: a new `Table`
    /// takes its place.
    pub following: Option<Following>,
    /// Counts the changes that queries can see.
    pub changes: watch::Sender<u64>,
    /// What showed that another program has written it. Nothing is written after that.
    pub intrusion: Mutex<Option<String>>,
    pub state: Mutex<TableState>,
    pub queue: Mutex<WriteQueue>,
    /// Shared by the writes under way, from their first row on. They take no lock until they commit.
    pub writers: Arc<RwLock<()>>,
    /// Held from taking an event's time to showing it, so that the two have one order.
    pub timeline_turn: tokio::sync::Mutex<()>,
    /// Lets the writes that need reserved times share one record.
    reserving_turn: tokio::sync::Mutex<()>,
    pub services: Services,
    /// Shared by readers of the archived timeline, whose files an archival may merge away.
    pub history_files: RwLock<()>,
    /// Shared by transactions that read tombstones outside the write queue.
    pub tombstone_files: RwLock<()>,
    /// What the decision log said of the table when the term began, and the [`backlog`].
    inherited: Mutex<Inherited>,
    loaded: OnceCell<()>,
    pub dropped: CancellationToken,
    /// Shared by background work, which holds no statement lock to keep a DROP waiting.
    in_use: RwLock<()>,
}

#[derive(Default)]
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
        let entry = TableEntry::new(warehouse, stored)?;
        let store = open_table_store(stores, &entry.info.location)?;
        let following = entry.is_followed().then(Following::default);
        let inherited = Inherited {
            ledger,
            unpublished: unpublished.into_iter().map(Arc::new).collect(),
        };
        Ok(Arc::new(Self::with(entry, store, following, inherited)))
    }

    /// A followed table, ready to be read.
    pub fn followed(
        entry: Arc<TableEntry>,
        store: Arc<dyn Store>,
        following: Following,
        state: TableState,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(state),
            ..Self::with(entry, store, Some(following), Inherited::default())
        })
    }

    fn with(
        entry: Arc<TableEntry>,
        store: Arc<dyn Store>,
        following: Option<Following>,
        inherited: Inherited,
    ) -> Self {
        Self {
            id: entry.info.id,
            folder: entry.stored.folder.key(),
            entry: Mutex::new(entry),
            store,
            following,
            changes: watch::Sender::new(0),
            intrusion: Mutex::default(),
            state: Mutex::default(),
            queue: Mutex::default(),
            writers: Arc::default(),
            timeline_turn: tokio::sync::Mutex::new(()),
            reserving_turn: tokio::sync::Mutex::new(()),
            services: Services::default(),
            history_files: RwLock::new(()),
            tombstone_files: RwLock::new(()),
            inherited: Mutex::new(inherited),
            loaded: OnceCell::new(),
            dropped: CancellationToken::new(),
            in_use: RwLock::new(()),
        }
    }

    pub fn id(&self) -> Uuid {
        self.id
    }

    pub fn entry(&self) -> Arc<TableEntry> {
        Arc::clone(&self.entry.lock())
    }

    pub fn set_entry(&self, _locked: &mut TableState, entry: Arc<TableEntry>) {
        *self.entry.lock() = entry;
    }

    pub fn info(&self) -> Arc<TableInfo> {
        Arc::clone(&self.entry.lock().info)
    }

    pub fn settings(&self) -> TableSettings {
        self.entry.lock().definition.settings.clone()
    }

    pub fn view(&self) -> FileView {
        self.state.lock().current.view.clone()
    }

    /// Never so for a followed table.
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

    /// Stops all writing, and gives the reason.
    pub fn note_intrusion(&self, evidence: String) -> Error {
        let refusal = contested(&self.info().name, &evidence);
        *self.intrusion.lock() = Some(evidence);
        refusal
    }

    pub fn check_no_intrusion(&self) -> Result<()> {
        match &*self.intrusion.lock() {
            Some(evidence) => Err(contested(&self.info().name, evidence)),
            None => Ok(()),
        }
    }

    pub fn check_not_dropped(&self) -> Result<()> {
        self.check_no_intrusion()?;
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
