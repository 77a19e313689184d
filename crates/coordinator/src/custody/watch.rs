//! Noticing that another program has written a table that Grebe has, and giving way to it.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{ErrorKind, Result};
use grebe_hudi::{Action, Instant, Ownership, list_timeline};

use crate::catalog::{CatalogTable, Custody, Decision, Ledger};
use crate::table::Table;
use crate::term::Term;

const PAUSE: Duration = Duration::from_secs(1);

/// No job was writing a table that Grebe made when it was barred, and listings cost money.
const ROUNDS_FOR_OWN_TABLES: u64 = 300;

impl Term {
    pub fn start_watching(self: &Arc<Self>) {
        let term = Arc::clone(self);
        self.run(async move {
            let mut round = 0;
            while term.pause(PAUSE).await {
                round += 1;
                let tables: Vec<_> = term.directory.read().tables.values().cloned().collect();
                let is_due = |it: &Arc<Table>| {
                    round % ROUNDS_FOR_OWN_TABLES == 0
                        || it.entry().is_attached()
                        || !it.state.lock().bars_other_writers
                };
                for table in tables.into_iter().filter(|it| it.is_loaded() && is_due(it)) {
                    if let Err(cause) = term.look_for_intruder(&table).await {
                        tracing::warn!(%cause, table = table.info().name, "cannot check for other writers");
                    }
                }
            }
            Ok(())
        });
    }

    pub(super) async fn look_for_intruder(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let checked = self.check_no_other_writer(table).await;
        match table.check_no_intrusion() {
            Ok(()) => checked,
            Err(_) => Arc::clone(self).give_way(Arc::clone(table)).await,
        }
    }

    /// Asks storage, and bars other writers if they are not. Background work does so before it
    /// would bury another writer's commit.
    pub async fn check_no_other_writer(&self, table: &Table) -> Result<()> {
        table.check_no_intrusion()?;
        let ownership = self.ownership(table).await?;
        if table.state.lock().bars_other_writers
            && ownership.is_held_by(&self.owner_name(table))
            && self.evidence(table, &ownership).await?.is_none()
        {
            return Ok(());
        }
        // It may have been an event of our own on its way in or out, or a DETACH.
        let _no_events = table.timeline_turn.lock().await;
        if table.dropped.is_cancelled() {
            return Ok(());
        }
        let ownership = self.ownership(table).await?;
        let mut evidence = self.evidence(table, &ownership).await?;
        if evidence.is_none() {
            let written = self.bar_writers(table, ownership).await;
            table.state.lock().bars_other_writers = written.is_ok();
            match written {
                Ok(true) => evidence = self.evidence(table, &self.ownership(table).await?).await?,
                // On a full disk, a clean must be able to make room.
                Err(cause) if cause.kind() != ErrorKind::ResourceExhausted => return Err(cause),
                _ => {}
            }
        }
        // A deposed leader finds its successor's instants.
        match evidence.filter(|_| self.leads() && !table.state.lock().is_behind) {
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
            let is_echo = table.state.lock().is_echo(&instant);
            let is_own = match instant.completion() {
                _ if instant.action == Action::Savepoint => false,
                // A paused leader may repeat an instant that has been archived since.
                Some(time) => Some(time) <= oldest && self.is_own(table, instant).await?,
                None if is_echo => self.is_own(table, instant).await?,
                None => self.is_own_failure(table, instant).await?,
            };
            if !is_own {
                return Ok(Some(instant));
            }
            if is_echo {
                table.delete_echo(&instant).await?;
            }
        }
        Ok(None)
    }

    /// Follows a table that has had an intruder.
    pub(super) async fn give_way(self: Arc<Self>, table: Arc<Table>) -> Result<()> {
        let _catalog = self.catalog_turn.lock().await;
        let is_listed = self
            .same_table(&table.entry())
            .is_ok_and(|it| Arc::ptr_eq(&it, &table));
        let Some(evidence) = table.intrusion.lock().clone().filter(|_| is_listed) else {
            return Ok(());
        };
        // An event that began before the intrusion was noted may still change the definition.
        drop(table.timeline_turn.lock().await);
        let writes = self.overlapping_writes(&table).await?;
        let custody = match writes.is_empty() {
            true => Custody::Contested(evidence),
            false => Custody::Overlapped { evidence, writes },
        };
        let entry = table.entry().changed(|it| it.custody = custody);
        let stored = Arc::clone(&entry.stored);
        let decision = Decision::Redefine {
            table: Arc::clone(&stored),
        };
        self.decide_in_catalog(vec![decision]).await?;
        table.close().await;
        let known = CatalogTable {
            stored,
            ledger: Ledger::default(),
        };
        let followed = Table::new(&*self.stores, &self.warehouse, known, Vec::new());
        self.replace(&table, &followed.map_err(|cause| self.abandon(&cause))?);
        Ok(())
    }
}
