//! What is about to be decided for a table.

use std::sync::Arc;

use grebe_hudi::{CommitMetadata, Instant, InstantTime, State};

use super::{Table, TableEntry, TableState};
use crate::catalog::{Emptying, Event};

/// One table's part in a decision.
pub(crate) struct Enactment<'a> {
    pub(super) table: &'a Table,
    pub(super) event: Box<dyn FnOnce(InstantTime) -> Event + Send + 'a>,
    pub(super) show: Box<dyn FnOnce(&mut TableState) + Send + 'a>,
    pub(super) entry: Option<Arc<TableEntry>>,
}

impl<'a> Enactment<'a> {
    pub fn new(table: &'a Table, event: impl FnOnce(InstantTime) -> Event + Send + 'a) -> Self {
        Self {
            table,
            event: Box::new(event),
            show: Box::new(|_| {}),
            entry: None,
        }
    }

    pub fn showing(self, show: impl FnOnce(&mut TableState) + Send + 'a) -> Self {
        let show = Box::new(show);
        Self { show, ..self }
    }

    /// The table gets this definition with the event.
    pub fn redefining(self, entry: Option<Arc<TableEntry>>) -> Self {
        Self { entry, ..self }
    }
}

/// A pending instant whose files are all written.
pub(crate) struct ReadyCommit {
    pub table: Arc<Table>,
    pub pending: Instant,
    pub metadata: Arc<CommitMetadata>,
    pub redefinition: Option<Redefinition>,
    pub emptying: Option<Arc<Emptying>>,
}

/// A table's next definition, and its `hoodie.properties` if they change.
pub(crate) struct Redefinition {
    pub entry: Arc<TableEntry>,
    pub properties: Option<String>,
}

impl ReadyCommit {
    pub fn new(table: &Arc<Table>, pending: Instant, metadata: CommitMetadata) -> Self {
        Self {
            table: Arc::clone(table),
            pending,
            metadata: Arc::new(metadata),
            redefinition: None,
            emptying: None,
        }
    }

    pub(super) fn completed_at(&self, time: InstantTime) -> Instant {
        let state = State::Completed(time);
        Instant {
            state,
            ..self.pending
        }
    }

    pub(super) fn enactment(&self) -> Enactment<'_> {
        let redefinition = self.redefinition.as_ref();
        let event = move |time| Event::Commit {
            instant: self.completed_at(time),
            metadata: Arc::clone(&self.metadata),
            properties: redefinition.and_then(|it| it.properties.clone()),
            emptying: self.emptying.clone(),
        };
        Enactment::new(&self.table, event).redefining(redefinition.map(|it| Arc::clone(&it.entry)))
    }
}
