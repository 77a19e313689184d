//! Noticing that another program has written a table that Grebe has, and giving way to it.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::Result;
use grebe_hudi::{Action, Instant, has_metadata_table, list_timeline};

use crate::catalog::{CatalogTable, Custody, Decision, Ledger};
use crate::table::Table;
use crate::term::Term;

const PAUSE: Duration = Duration::from_secs(1);

/// A table that Grebe made seldom has another writer, and listings cost money.
const ROUNDS_FOR_OWN_TABLES: u64 = 300;

impl Term {
    pub fn start_watching(self: &Arc<Self>) {
        let term = Arc::clone(self);
        self.run(async move {
            let mut round = 0;
            while term.pause(PAUSE).await {
                round += 1;
                let tables: Vec<_> = term.directory.read().tables.values().cloned().collect();
                let is_due = |it: &Arc<Table>| round % ROUNDS_FOR_OWN_TABLES == 0 || it.entry().is_attached();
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
        if table.check_no_intrusion().is_ok() {
            let mut evidence = self.foreign_instant(table).await?;
            if evidence.is_some() {
                // It may have been an event of our own, on its way in or out.
                let _no_events = table.timeline_turn.lock().await;
                evidence = self.foreign_instant(table).await?;
            }
            let mut evidence = evidence.map(|instant| instant.path());
            if evidence.is_none() && has_metadata_table(&*table.store).await? {
                evidence = Some("it has a metadata table".to_owned());
            }
            // A deposed leader finds its successor's instants.
            match evidence.filter(|_| self.leads() && !table.state.lock().is_behind) {
                Some(evidence) => {
                    let refusal = table.note_intrusion(evidence);
                    tracing::warn!("{refusal}");
                }
                None => return Ok(()),
            }
        }
        Arc::clone(self).give_way(Arc::clone(table)).await
    }

    async fn foreign_instant(&self, table: &Table) -> Result<Option<Instant>> {
        let mut listed = list_timeline(&*table.store).await?;
        {
            let state = table.state.lock();
            // A paused leader may repeat an instant that has been archived since.
            let oldest = state.active.keys().next().copied();
            listed.retain(|it| match it.action {
                Action::Savepoint => !state.ledger.savepoints.contains_key(&it.requested),
                _ if state.active.contains_key(&it.requested) => false,
                _ if it.completion().is_some() => it.completion() > oldest,
                _ => !state.pending.contains_key(&it.requested),
            });
        }
        for instant in listed {
            if table.state.lock().is_echo(&instant) {
                table.delete_echo(&instant).await?;
                continue;
            }
            let may_be_own = instant.completion().is_none() && self.is_own(table, instant).await?;
            if !may_be_own {
                return Ok(Some(instant));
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
        let entry = table
            .entry()
            .changed(|it| it.custody = Custody::Contested(evidence));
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
