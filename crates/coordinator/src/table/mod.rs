//! One table during a term: its state, its files, and the locks that order the work on them.

mod backlog;
mod entry;
mod late_files;
mod publish;
mod read_state;
mod registry;
mod side_files;
mod sweeping;
mod version;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use grebe_base::{Error, Result};
use grebe_hudi::{Action, FileView, State, Survey, TableType};
use grebe_storage::Store;
use grebe_tasks::TableInfo;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard, oneshot, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub(crate) use self::backlog::{Backlog, Decided, Progress};
pub use self::entry::TableEntry;
use self::late_files::LateFiles;
pub(crate) use self::publish::{data_file_instant, path_in};
pub(crate) use self::read_state::unknown_side_files;
pub(crate) use self::registry::{Tables, Versions};
pub(crate) use self::side_files::{
    checkpoint_path, inheritance_path, restore_point_path, savepoint_path,
};
pub(crate) use self::sweeping::{instant_of, is_written_since};
pub(crate) use self::version::{Pin, Version};
use crate::definition::TableSettings;
use crate::state::{TableState, TimelineEntry};

pub(crate) struct Table {
    id: Uuid,
    /// The key of its reserved times.
    pub folder: String,
    /// Replaced only while `state` is locked, so that a snapshot's files fit its definition.
    entry: Mutex<Arc<TableEntry>>,
    pub store: Arc<dyn Store>,
    /// Set while another program may write the table. Its state then never changes: a new `Table`
    /// takes its place.
    pub following: Option<Following>,
    pub state: Mutex<TableState>,
    pub loaded: OnceCell<()>,
    pub backlog: Backlog,
    pub late_files: Mutex<LateFiles>,
    /// Counts the changes that queries can see.
    pub changes: watch::Sender<u64>,
    /// Whether `hoodie.properties` is known to keep them out.
    bars_other_writers: AtomicBool,
    /// What showed that another program has written it. Nothing is decided after that.
    pub intrusion: Mutex<Option<String>>,
    /// Why it cannot be used in this term.
    pub failure: OnceLock<Error>,
    /// Shared by each event, from the taking of its time until it is in `state`.
    pub deciding: RwLock<()>,
    /// Ends when the event that was proposed last is in `state`, or has failed.
    pub last_proposal: tokio::sync::Mutex<Option<oneshot::Receiver<()>>>,
    /// Shared by readers of the archived timeline, whose files an archival may merge away.
    pub history_files: RwLock<()>,
    /// Shared by transactions that read tombstones outside the write queue.
    pub tombstone_files: RwLock<()>,
    pub dropped: CancellationToken,
    /// Shared by background work, which holds no statement lock to keep a DROP waiting.
    in_use: RwLock<()>,
}

#[derive(Clone, Default)]
pub(crate) struct Following {
    /// `None` until the table is first used, and for a Hive table.
    pub survey: Option<Arc<Survey>>,
    pub shared: Arc<SharedFollowing>,
}

/// Shared by all the `Table`s that have stood for a followed table.
#[derive(Default)]
pub(crate) struct SharedFollowing {
    /// Keeps the registered one from being replaced by a later survey.
    pub turn: tokio::sync::Mutex<()>,
    /// Once Grebe writes it, this keeps the cleaner off the files of the queries that began before.
    pub earlier_readers: Mutex<Option<Pin>>,
}

pub(crate) fn write_action(table_type: TableType) -> Action {
    match table_type {
        TableType::CopyOnWrite => Action::Commit,
        TableType::MergeOnRead => Action::DeltaCommit,
    }
}

pub(crate) fn contested(table: &str, evidence: &str) -> Error {
    Error::invalid(format!(
        "another program has written to table {table} while Grebe had it ({evidence}), so Grebe only \
         reads it: stop that program, then DETACH the table and attach it again"
    ))
}

impl Table {
    /// Not usable until it is loaded, or surveyed.
    pub fn new(entry: Arc<TableEntry>, store: Arc<dyn Store>) -> Self {
        Self {
            id: entry.info.id,
            folder: entry.stored.folder.key(),
            following: entry.is_followed().then(Following::default),
            entry: Mutex::new(entry),
            store,
            state: Mutex::default(),
            loaded: OnceCell::new(),
            backlog: Backlog::default(),
            late_files: Mutex::default(),
            changes: watch::Sender::new(0),
            bars_other_writers: AtomicBool::new(false),
            intrusion: Mutex::default(),
            failure: OnceLock::new(),
            deciding: RwLock::new(()),
            last_proposal: tokio::sync::Mutex::default(),
            history_files: RwLock::new(()),
            tombstone_files: RwLock::new(()),
            dropped: CancellationToken::new(),
            in_use: RwLock::new(()),
        }
    }

    /// One that is about to be created, and so has nothing to load.
    pub fn empty(entry: Arc<TableEntry>, store: Arc<dyn Store>) -> Self {
        Self {
            loaded: OnceCell::from(()),
            bars_other_writers: AtomicBool::new(true),
            ..Self::new(entry, store)
        }
    }

    /// A followed table, ready to be read.
    pub fn surveyed(
        entry: Arc<TableEntry>,
        store: Arc<dyn Store>,
        following: Following,
        state: TableState,
    ) -> Self {
        Self {
            following: Some(following),
            state: Mutex::new(state),
            ..Self::new(entry, store)
        }
    }

    pub fn id(&self) -> Uuid {
        self.id
    }

    pub fn entry(&self) -> Arc<TableEntry> {
        Arc::clone(&self.entry.lock())
    }

    /// Also gives the entry the files that only the backlog has.
    pub fn set_entry(&self, _locked: &mut TableState, entry: Arc<TableEntry>) {
        *self.entry.lock() = entry.with_unstored(self.backlog.unstored_files());
    }

    /// For when the backlog has changed.
    pub fn refresh_entry(&self) {
        let mut state = self.state.lock();
        self.set_entry(&mut state, self.entry());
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

    /// The active timeline, by requested time. What is decided but not published is still inflight.
    pub fn timeline(&self) -> Vec<TimelineEntry> {
        let (mut entries, backlog) = (self.state.lock().timeline(), self.backlog.all());
        let unpublished = Vec::from_iter(backlog.iter().filter_map(|it| it.event()?.outcome()));
        for TimelineEntry { instant, .. } in &mut entries {
            if instant.completion().is_some()
                && unpublished.iter().any(|it| it.state == instant.state)
            {
                instant.state = State::Inflight;
            }
        }
        entries
    }

    /// The present, as the table's instants count time.
    pub fn clock(&self, unix_millis: i64) -> i64 {
        self.entry.lock().info.config.clock_millis(unix_millis)
    }

    pub fn bars_other_writers(&self) -> bool {
        self.bars_other_writers.load(Relaxed)
    }

    pub fn set_bars_other_writers(&self, bars: bool) {
        self.bars_other_writers.store(bars, Relaxed);
    }

    /// Keeps the table's folder from being deleted.
    pub async fn keep_open(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let guard = self.in_use.read().await;
        self.check_writable()?;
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

    pub fn check_not_failed(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn check_writable(&self) -> Result<()> {
        self.check_no_intrusion()?;
        self.check_not_failed()?;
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
        self.backlog.abandon().await;
    }
}
