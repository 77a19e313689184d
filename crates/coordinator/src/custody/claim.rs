//! Taking over a followed table: from here on, Grebe trusts its own records and lists nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{
    DataFileName, FileView, Ownership, PROPERTIES_PATH, Survey, drop_metadata_table, split_path,
};

use super::{COMMITS_BEFORE_A_SURVEY, Following, OPENING_ATTEMPTS, baseline_of, contested};
use crate::catalog::{CatalogTable, Custody, Decision, Ledger};
use crate::table::{Inheritance, Table, checkpoint_path, inheritance_path, savepoint_path};
use crate::term::Term;
use crate::{Locks, TableFormat, TableName};

impl Term {
    /// The table, ready to be written.
    pub async fn open_to_write(self: &Arc<Self>, name: &TableName) -> Result<Arc<Table>> {
        for _ in 0..OPENING_ATTEMPTS {
            let table = self.open(name).await?;
            if table.following.is_some() {
                self.run(Arc::clone(self).claim(table)).await?;
                continue;
            }
            self.publish_backlog(&table).await?;
            if !table.state.lock().bars_other_writers {
                let (term, table) = (Arc::clone(self), Arc::clone(&table));
                self.run(async move { term.check_no_other_writer(&table).await })
                    .await?;
            }
            return Ok(table);
        }
        Err(Error::unavailable(format!(
            "table {name} keeps being replaced"
        )))
    }

    /// Does nothing if the table is no longer followed.
    async fn claim(self: Arc<Self>, table: Arc<Table>) -> Result<()> {
        let Some(following) = &table.following else {
            return Ok(());
        };
        let _catalog = self.catalog_turn.lock().await;
        let _turn = following.hold().await;
        let Some(table) = self.follow(&table, following).await? else {
            return Ok(());
        };
        let (_, ownership) = self.check_claimable(&table).await?;
        let decided = async {
            self.bar_writers(&table, ownership).await?;
            self.decide_claim(&table, following).await
        };
        let (table, known) = match decided.await {
            Err(cause) if cause.kind() != ErrorKind::Unknown => {
                if let Err(cause) = self.release(&table).await {
                    tracing::warn!(%cause, table = table.info().name, "cannot admit other writers");
                }
                return Err(cause);
            }
            decided => decided?,
        };
        let claimed = Table::new(&*self.stores, &self.warehouse, known, Vec::new());
        let claimed = claimed.map_err(|cause| self.abandon(&cause))?;
        // If this fails, it is tried again at the table's next use.
        let loaded = self.load(&claimed).await;
        let pin = claimed.pin(&mut claimed.state.lock(), COMMITS_BEFORE_A_SURVEY);
        *following.shared.earlier_readers.lock() = Some(pin);
        self.replace(&table, &claimed);
        loaded
    }

    /// Looks at the table again, as another writer may have begun before it was barred.
    async fn decide_claim(
        &self,
        table: &Table,
        following: &Following,
    ) -> Result<(Arc<Table>, CatalogTable)> {
        let table = self.follow(table, following).await?;
        let table = table.ok_or_else(|| Error::internal("a table left during its claim"))?;
        let (survey, _) = self.check_claimable(&table).await?;
        let ledger = self.store_inheritance(&table, &survey).await?;
        let entry = table.entry().changed(|it| it.custody = Custody::Grebe);
        let stored = Arc::clone(&entry.stored);
        let decision = Decision::Claim {
            table: Arc::clone(&stored),
            ledger: ledger.clone(),
        };
        self.decide_in_catalog(vec![decision]).await?;
        Ok((table, CatalogTable { stored, ledger }))
    }

    async fn check_claimable(&self, table: &Table) -> Result<(Arc<Survey>, Ownership)> {
        let (survey, ownership) = self.check_unshared_writing(table).await?;
        let name = &table.info().name;
        if ownership.has_metadata_table() {
            return Err(Error::invalid(format!(
                "table {name} has a metadata table, which would hide Grebe's commits from Spark: \
                 drop it with CALL delete_metadata_table(table => '{name}')"
            )));
        }
        Ok((survey, ownership))
    }

    /// Refuses a table that Grebe cannot write, or that somebody else is writing.
    async fn check_unshared_writing(&self, table: &Table) -> Result<(Arc<Survey>, Ownership)> {
        let entry = table.entry();
        let refusal = |why: &str| {
            Error::invalid(format!(
                "table {} cannot be written: {why}",
                entry.info.name
            ))
        };
        if let Custody::Contested(evidence) | Custody::Overlapped { evidence, .. } =
            &entry.stored.custody
        {
            return Err(contested(&entry.info.name, evidence));
        }
        if entry.definition.format == TableFormat::HiveAcid {
            return Err(refusal(
                "a Hive ACID table is read-only; copy it with CREATE TABLE … AS SELECT",
            ));
        }
        let survey = table.following.as_ref().and_then(|it| it.survey.clone());
        let survey = survey.ok_or_else(|| Error::internal("a followed table has no survey"))?;
        if let Some(why) = &survey.write_refusal {
            return Err(refusal(why));
        }
        let ownership = self.ownership(table).await?;
        if let Some(owned) = self.other_owner(table, &ownership) {
            return Err(refusal(&format!(
                "{owned}; DETACH it there, or if that warehouse is gone or this is a copy, delete \
                 the line grebe.owner from {PROPERTIES_PATH}"
            )));
        }
        let pending = Vec::from_iter(table.state.lock().pending.values().copied());
        for instant in pending {
            if !self.has_own_mark(table, instant).await? {
                return Err(refusal(&format!(
                    "another writer's {} {} is pending; let that writer finish it or roll it back",
                    instant.action, instant.requested
                )));
            }
        }
        Ok((survey, ownership))
    }

    /// Writes the side files from which the table will be loaded.
    async fn store_inheritance(&self, table: &Table, survey: &Survey) -> Result<Ledger> {
        let time = self.reserved_time(table).await?;
        let (savepoints, ledger, view) = {
            let state = table.state.lock();
            let ledger = Ledger {
                commits: state.past.latest(),
                checkpoint: Some(time),
                latest: Some(time),
                claimed: Some(time),
                ..state.ledger.clone()
            };
            (state.savepoints.clone(), ledger, state.current.view.clone())
        };
        let (hiding, unused): (Vec<_>, Vec<_>) =
            (survey.unused.iter().cloned()).partition(|path| would_hide_logs(&view, path));
        table.store.delete(&hiding).await?;

        let mut baseline = baseline_of(survey);
        baseline.unused = BTreeSet::from_iter(unused);
        let inheritance = Inheritance {
            after: baseline.commits,
            commits: survey.commits.clone(),
        };
        table
            .put_side_file(&checkpoint_path(time), &baseline)
            .await?;
        table
            .put_side_file(&inheritance_path(time), &inheritance)
            .await?;
        for (commit, saved) in savepoints {
            table.put_side_file(&savepoint_path(commit), &saved).await?;
        }
        Ok(ledger)
    }

    /// Says whether there was one.
    pub async fn delete_metadata_table(
        self: Arc<Self>,
        name: TableName,
        _exclusive: Locks,
    ) -> Result<bool> {
        let table = self.open(&name).await?;
        if table.following.is_some() {
            self.check_unshared_writing(&table).await?;
        }
        drop_metadata_table(&*table.store).await
    }
}

/// Hudi gives a group's new logs to its newest base file, even to one that was never committed.
fn would_hide_logs(view: &FileView, path: &str) -> bool {
    let (partition, name) = split_path(path);
    DataFileName::parse(name).is_some_and(|file| {
        let slice = view.slice(partition, &file.file_id);
        let is_newer = |base: &Option<_>| Some(file.instant) > *base;
        !file.is_log && slice.is_some_and(|it| is_newer(&it.base.as_ref().map(|it| it.instant)))
    })
}
