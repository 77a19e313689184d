//! A table at one moment, with its files kept from the cleaner.

use std::sync::Arc;

use grebe_hudi::{FileView, InstantTime};

use super::{Table, TableEntry};
use crate::state::TableState;

#[derive(Clone)]
pub(crate) struct Version {
    pub table: Arc<Table>,
    pub entry: Arc<TableEntry>,
    pub view: FileView,
    pub pin: Arc<Pin>,
    /// As [`Table::changes`] and [`TableState::restores`] stood.
    pub changes: u64,
    pub restores: u64,
    pub last_completion: Option<InstantTime>,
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

impl Table {
    pub fn version(self: &Arc<Self>) -> Version {
        let mut state = self.state.lock();
        let latest = state.past.latest();
        Version {
            table: Arc::clone(self),
            entry: self.entry(),
            view: state.current.view.clone(),
            pin: Arc::new(self.pin(&mut state, latest)),
            changes: *self.changes.borrow(),
            restores: state.restores,
            last_completion: state.past.last_completion(),
        }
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
}
