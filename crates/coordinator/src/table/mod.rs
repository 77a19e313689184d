//! One table during a term: its state in memory, and the changes to its timeline.

mod load;
mod publish;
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

pub(crate) use self::publish::PUBLISH_ATTEMPTS;
pub(crate) use self::state::{Completed, TableState, TombstoneChanges, apply_commit};
use crate::TableDefinition;
use crate::catalog::{CatalogTable, Decision, StoredTable};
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
    /// Held from taking a completion time to showing the commit, so that the two have one order.
    commit_turn: tokio::sync::Mutex<()>,
    pub compaction_turn: tokio::sync::Mutex<()>,
    pub queued_compaction: Arc<tokio::sync::Mutex<()>>,
    /// What the decision log said of the table when the term began.
    inherited: Mutex<Inherited>,
    loaded: OnceCell<()>,
    pub dropped: CancellationToken,
    /// Shared by background work, which holds no statement lock to keep a DROP waiting.
    in_use: RwLock<()>,
}

struct Inherited {
    commits: u64,
    unpublished: Vec<Arc<Unpublished<Decision>>>,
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
        CatalogTable { stored, commits }: CatalogTable,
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
        });
        Ok(Arc::new(Self {
            store: open_table_store(stores, &info.location)?,
            avro_schema: info.schema.avro_json(&info.config.name, false),
            entry: Arc::new(TableEntry { definition, info }),
            stored,
            state: Mutex::default(),
            queue: Mutex::default(),
            commit_turn: tokio::sync::Mutex::new(()),
            compaction_turn: tokio::sync::Mutex::new(()),
            queued_compaction: Arc::default(),
            inherited: Mutex::new(Inherited {
                commits,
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
        self.state.lock().view.clone()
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
