//! Telling this warehouse's instants from another writer's, by their requested files.

use bytes::Bytes;
use grebe_base::{ErrorKind, Result};
use grebe_hudi::{
    Action, Instant, InstantTime, State, is_written_by_grebe, list_timeline, read_mark,
};

use super::OtherWriters;
use crate::catalog::Ledger;
use crate::table::Table;

impl OtherWriters {
    /// Whether a pending instant that no decision names is one of ours that failed.
    pub async fn is_own_failure(&self, table: &Table, pending: Instant) -> Result<bool> {
        // Grebe decides every other action before it writes a file of it.
        let begins_undecided = pending.is_commit() && pending.action != Action::Compaction;
        Ok(begins_undecided && self.is_own(table, pending).await?)
    }

    pub async fn is_own(&self, table: &Table, instant: Instant) -> Result<bool> {
        // Only Grebe writes an instant's first two files at once, so that a crash can keep just
        // the inflight one.
        let Some(request) = read_request(table, instant).await? else {
            return Ok(true);
        };
        // Plans that are decided have no mark, nor has any plan of release 0.1.
        let is_marked = self.is_own_mark(instant.action, &request);
        Ok(is_marked.unwrap_or_else(|| is_written_by_grebe(&request)))
    }

    /// Stricter than [`Self::is_own`], for a table that any program may have written.
    pub async fn has_own_mark(&self, table: &Table, instant: Instant) -> Result<bool> {
        let request = read_request(table, instant).await?;
        Ok(request.and_then(|it| self.is_own_mark(instant.action, &it)) == Some(true))
    }

    /// `None` if the requested file has no mark.
    fn is_own_mark(&self, action: Action, request: &[u8]) -> Option<bool> {
        read_mark(action, request).map(|mark| mark.starts_with(&self.term.mark_prefix()))
    }

    /// The writes of others that began before one of ours completed. Each side then wrote without
    /// seeing the other's rows.
    pub async fn overlapping_writes(&self, table: &Table) -> Result<Vec<InstantTime>> {
        let Ledger {
            taken_over, latest, ..
        } = self.term.catalog().ledger(table.id());
        let mut writes = list_timeline(&*table.store).await?;
        writes
            .retain(|it| it.is_commit() && it.completion().is_none_or(|at| Some(at) > taken_over));
        let (mut foreign, mut last_own) = (Vec::new(), None);
        for write in writes {
            if self.is_own(table, write).await? {
                // A later one is a compaction by another Grebe, whose plan has no mark either.
                last_own = last_own.max(write.completion().filter(|at| Some(*at) <= latest));
            } else if write.action != Action::Compaction {
                // A compaction changes no row, and readers put later logs on its result.
                foreign.push(write.requested);
            }
        }
        foreign.retain(|requested| Some(*requested) < last_own);
        Ok(foreign)
    }
}

async fn read_request(table: &Table, instant: Instant) -> Result<Option<Bytes>> {
    let state = State::Requested;
    match table.store.get(&Instant { state, ..instant }.path()).await {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}
