//! Taking over a followed table: from here on, Grebe trusts its own records and lists nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{
    DataFileName, FileView, Ownership, PROPERTIES_PATH, Survey, drop_metadata_table, split_path,
};

use super::Directory;
use super::follow::{COMMITS_BEFORE_A_SURVEY, baseline_of};
use crate::catalog::{Custody, Decision, Ledger};
use crate::definition::TableFormat;
use crate::locks::Locks;
use crate::names::TableName;
use crate::state::Inheritance;
use crate::table::{
    Following, Table, checkpoint_path, contested, inheritance_path, savepoint_path,
};

impl Directory {
    /// Does nothing if the table is no longer followed.
    pub(super) async fn take_over(self: Arc<Self>, table: Arc<Table>) -> Result<()> {
        let Some(following) = &table.following else {
            return Ok(());
        };
        let _name = self.name_turn(&table.entry().definition.name).await;
        let _turn = following.shared.turn.lock().await;
        let Some(table) = self.follow(&table, following).await? else {
            return Ok(());
        };
        let (_, ownership) = self.check_can_take_over(&table).await?;
        let decided = async {
            self.other_writers.bar(&table, ownership).await?;
            self.decide_take_over(&table, following).await
        };
        let (table, taken) = match decided.await {
            Err(cause) if cause.kind() != ErrorKind::Unknown => {
                if let Err(cause) = self.other_writers.release(&table).await {
                    tracing::warn!(%cause, table = table.info().name, "cannot admit other writers");
                }
                return Err(cause);
            }
            decided => decided?,
        };
        // If this fails, it is tried again at the table's next use.
        let loaded = self.load(&taken).await;
        let pin = taken.pin(&mut taken.state.lock(), COMMITS_BEFORE_A_SURVEY);
        *following.shared.earlier_readers.lock() = Some(pin);
        self.tables.replace(&table, &taken);
        loaded
    }

    /// Looks at the table again, as another writer may have begun before it was barred. Gives
    /// the followed table, and the one that is to take its place.
    async fn decide_take_over(
        &self,
        table: &Table,
        following: &Following,
    ) -> Result<(Arc<Table>, Arc<Table>)> {
        let table = self.follow(table, following).await?;
        let table = table.ok_or_else(|| Error::internal("a table left while it was taken over"))?;
        let (survey, _) = self.check_can_take_over(&table).await?;
        let ledger = self.store_inheritance(&table, &survey).await?;
        let entry = table.entry().changed(|it| it.custody = Custody::Grebe);
        let decision = Decision::TakeOver {
            table: Arc::clone(&entry.stored),
            ledger,
        };
        self.term.decide_in_catalog(vec![decision]).await?;
        let taken = Arc::new(Table::new(entry, Arc::clone(&table.store)));
        Ok((table, taken))
    }

    async fn check_can_take_over(&self, table: &Table) -> Result<(Arc<Survey>, Ownership)> {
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
        if entry.definition.format != TableFormat::Hudi {
            return Err(refusal(
                "a Hive ACID or Parquet table is read-only; copy it with CREATE TABLE … AS SELECT",
            ));
        }
        let survey = table.following.as_ref().and_then(|it| it.survey.clone());
        let survey = survey.ok_or_else(|| Error::internal("a followed table has no survey"))?;
        if let Some(why) = &survey.write_refusal {
            return Err(refusal(why));
        }
        let ownership = self.other_writers.ownership(table).await?;
        if let Some(owned) = self.other_writers.other_owner(table, &ownership) {
            return Err(refusal(&format!(
                "{owned}; DETACH it there, or if that warehouse is gone or this is a copy, delete \
                 the line grebe.owner from {PROPERTIES_PATH}"
            )));
        }
        let pending = Vec::from_iter(table.state.lock().pending.values().copied());
        for instant in pending {
            if !self.other_writers.has_own_mark(table, instant).await? {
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
        let time = self.times.next_reserved(table).await?;
        let (savepoints, ledger, view) = {
            let state = table.state.lock();
            let ledger = Ledger {
                commits: state.past.latest(),
                checkpoint: Some(time),
                latest: Some(time),
                taken_over: Some(time),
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
