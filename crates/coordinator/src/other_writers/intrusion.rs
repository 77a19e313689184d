//! Noticing that another program has written a table that Grebe has.

use grebe_base::{ErrorKind, Result};
use grebe_hudi::{Action, Instant, Ownership, list_timeline};

use super::OtherWriters;
use crate::table::Table;

impl OtherWriters {
    /// Asks storage, and bars other writers if they are not. Background work does so before it
    /// would bury another writer's commit.
    pub async fn check_none(&self, table: &Table) -> Result<()> {
        table.check_no_intrusion()?;
        self.commits.publish_backlog(table).await?;
        let ownership = self.ownership(table).await?;
        if table.bars_other_writers()
            && ownership.is_held_by(&self.commits.owner_name(table))
            && self.evidence(table, &ownership).await?.is_none()
        {
            return Ok(());
        }
        // It may have been an event of our own on its way in or out, or a DETACH.
        let _no_events = table.deciding.write().await;
        if table.dropped.is_cancelled() {
            return Ok(());
        }
        self.commits.publish_backlog(table).await?;
        let ownership = self.ownership(table).await?;
        let mut evidence = self.evidence(table, &ownership).await?;
        if evidence.is_none() {
            let written = self.bar(table, ownership).await;
            table.set_bars_other_writers(written.is_ok());
            match written {
                Ok(true) => evidence = self.evidence(table, &self.ownership(table).await?).await?,
                // On a full disk, a clean must be able to make room.
                Err(cause) if cause.kind() != ErrorKind::ResourceExhausted => return Err(cause),
                _ => {}
            }
        }
        // A deposed leader finds its successor's instants.
        match evidence.filter(|_| self.term.leads()) {
            Some(evidence) => {
                let refusal = table.note_intrusion(evidence);
                tracing::warn!("{refusal}");
                Err(refusal)
            }
            None => Ok(()),
        }
    }

    /// What shows that another program has written the table.
    async fn evidence(&self, table: &Table, ownership: &Ownership) -> Result<Option<String>> {
        let listed = list_timeline(&*table.store).await?;
        // Spark's TRUNCATE deletes the folder, and writes properties of its own.
        if listed.is_empty() && ownership.owner().is_none() {
            return Ok(Some("it was emptied".to_owned()));
        }
        Ok(match self.foreign_instant(table, listed).await? {
            Some(instant) => Some(instant.path()),
            None if ownership.has_metadata_table() => Some("it has a metadata table".to_owned()),
            None => self.other_owner(table, ownership),
        })
    }

    async fn foreign_instant(
        &self,
        table: &Table,
        mut listed: Vec<Instant>,
    ) -> Result<Option<Instant>> {
        let oldest = {
            let state = table.state.lock();
            listed.retain(|it| match it.action {
                Action::Savepoint => !state.ledger.savepoints.contains_key(&it.requested),
                _ if state.active.contains_key(&it.requested) => false,
                _ => it.completion().is_some() || !state.pending.contains_key(&it.requested),
            });
            state.active.keys().next().copied()
        };
        for instant in listed {
            let is_leftover = table.state.lock().is_archived_leftover(&instant);
            let is_own = match instant.completion() {
                _ if instant.action == Action::Savepoint => false,
                // A paused leader may repeat an instant that has been archived since.
                Some(time) => Some(time) <= oldest && self.is_own(table, instant).await?,
                None if is_leftover => self.is_own(table, instant).await?,
                None => self.is_own_failure(table, instant).await?,
            };
            if !is_own {
                return Ok(Some(instant));
            }
            if is_leftover {
                table.delete_leftover(&instant).await?;
            }
        }
        Ok(None)
    }
}
