//! Writes that give their table another definition in the same decision: more columns, or a
//! replacement.
//!
//! A table that is replaced keeps its folder and its timeline, but its history starts anew, since
//! the old files cannot be read by the new definition. The cleaner deletes them afterwards.
//!
//! Other engines learn of the type, key and partitioning from `hoodie.properties`, which cannot
//! change along with a commit. If those change, the decision also holds an [`Emptying`], so that
//! no reader applies one definition to the files of the other.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{Action, ColumnChange, Instant, Operation, PARTITION_METADATA, State, split_path};

use super::attempt::Attempt;
use super::instant::{Begun, TableWrites};
use super::staged::{Redefinition, Staged, columns_changed};
use super::{Overwrite, WriteMode, WriteOutcome, Writes};
use crate::catalog::Emptying;
use crate::commits::ReadyCommit;
use crate::partitions::{add_folders, may_nest};
use crate::state::Commit;
use crate::table::{Table, TableEntry};
use crate::times::Times;

impl Staged {
    /// Settles which definition the rows are staged for. `replacing` is the earlier write with
    /// which their transaction replaces the table.
    pub fn choose_definition(
        &mut self,
        times: &Times,
        planned: &TableEntry,
        replacing: Option<&Self>,
    ) -> Result<()> {
        if let Some(earlier) = replacing {
            self.entry = Arc::clone(&earlier.entry);
            self.redefinition.clone_from(&earlier.redefinition);
        }
        if self.entry.info.schema != planned.info.schema {
            return Err(match replacing {
                Some(_) => replaced_in_transaction(planned),
                None => columns_changed(planned),
            });
        }
        let WriteMode::Overwrite(Overwrite::Definition(definition)) = &self.mode else {
            return Ok(());
        };
        check_replaceable(&self.table)?;
        let mut definition = definition.as_ref().clone();
        // A new version, so that plans and staged rows are outdated even if the columns are the same.
        definition.schema = (definition.schema).rewritten(times.next(&self.table)?);
        let entry = self.entry.changed(|it| it.definition = definition);
        let old = std::mem::replace(&mut self.entry, entry);
        self.redefinition
            .get_or_insert(Redefinition::Replace { old });
        Ok(())
    }

    /// For a write with no rows yet. The table gets these columns if it commits.
    pub fn add_columns(&mut self, times: &Times, changes: Vec<ColumnChange>) -> Result<()> {
        (self.entry, self.redefinition) = widened(times, &self.table, changes)?;
        Ok(())
    }

    /// Makes these upserts a write to `table` as it is now, which another client may have created
    /// or widened. The write then adds only the columns that are still missing.
    pub async fn fit_to(&mut self, times: &Times, table: Arc<Table>) -> Result<()> {
        let (present, now) = (table.info(), times.next(&table)?);
        let mut changes = match self.redefinition.take() {
            Some(Redefinition::AddColumns { changes, .. }) => changes,
            _ => Vec::new(),
        };
        changes.retain(|it| {
            (present
                .schema
                .evolve(&present.config, std::slice::from_ref(it), now))
            .is_ok()
        });
        let (entry, redefinition) = widened(times, &table, changes)?;
        let (staged_for, wanted) = (&self.entry.info, &entry.info);
        let mut columns = staged_for.schema.columns().fields().iter();
        if staged_for.config != wanted.config
            || columns.any(|it| wanted.schema.index_of(it.name()).is_none())
        {
            return Err(Error::aborted(format!(
                "another client has given table {} other columns or options meanwhile; nothing was written",
                wanted.name
            )));
        }
        match staged_for.schema.columns() == wanted.schema.columns() {
            true => (self.table, self.entry) = (table, entry),
            false => *self = self.converted(table, entry).await?,
        }
        self.redefinition = redefinition;
        Ok(())
    }

    pub fn adds_columns(&self) -> bool {
        matches!(self.redefinition, Some(Redefinition::AddColumns { .. }))
    }

    /// Whether the table is replaced by one of another type, key, ordering or partitioning.
    pub fn changes_config(&self) -> bool {
        matches!(&self.redefinition, Some(Redefinition::Replace { old }) if old.info.config != self.entry.info.config)
    }
}

/// The columns date from now, which is after every file that lacks them.
fn widened(
    times: &Times,
    table: &Table,
    changes: Vec<ColumnChange>,
) -> Result<(Arc<TableEntry>, Option<Redefinition>)> {
    let old = table.entry();
    if changes.is_empty() {
        return Ok((old, None));
    }
    let mut definition = old.definition.clone();
    definition.evolve(&changes, times.next(table)?)?;
    let entry = old.changed(|it| it.definition = definition);
    Ok((entry, Some(Redefinition::AddColumns { old, changes })))
}

pub(crate) fn replaced_in_transaction(table: &TableEntry) -> Error {
    Error::invalid(format!(
        "this transaction replaces table {} by one of another definition, so until its COMMIT or ROLLBACK the table takes only ingests of whole rows",
        table.info.name
    ))
}

fn check_replaceable(table: &Table) -> Result<()> {
    match table.state.lock().savepoints.keys().next() {
        Some(commit) => Err(Error::invalid(format!(
            "table {} has the savepoint {commit}, which a table of another definition could not restore: delete it first",
            table.info().name
        ))),
        None => Ok(()),
    }
}

impl Writes {
    /// As [`Attempt::run`], for writes that have the definition of `first`.
    pub(super) async fn write_replacement<'a>(
        &self,
        part: &TableWrites<'a>,
        first: &Staged,
        begun: &mut Vec<Begun<'a>>,
    ) -> Result<(ReadyCommit, WriteOutcome)> {
        let (table, entry) = (part.table, Arc::clone(&first.entry));
        check_replaceable(table)?;
        let mut emptying = None;
        if first.changes_config() {
            if may_nest(&entry.info) {
                let partitions = part.writes.iter().flat_map(|it| it.partitions.clone());
                add_folders(&mut BTreeSet::new(), &partitions.collect())?;
            }
            let instant = self.times.request(table, Action::ReplaceCommit).await?;
            let files = Some(Vec::new());
            begun.push(Begun {
                table,
                instant,
                files,
            });
            emptying = Some(self.begin_emptying(table, instant, &entry).await?);
        }
        let (mut commit, outcome) = Attempt::run(self, part, begun).await?;
        let metadata = &mut commit.metadata;
        Commit::mark_as_replacement(metadata);
        if let Some(emptying) = &mut emptying {
            emptying.metadata.replaced = std::mem::take(&mut metadata.replaced);
            let written: BTreeSet<_> = metadata.stats.iter().map(|it| &*it.partition).collect();
            (emptying.old_markers).retain(|path| !written.contains(split_path(path).0));
        }
        let properties = (entry.info.config)
            .to_properties(&entry.info.schema, &self.commits.owner_name(table))?;
        commit.properties = Some(String::from_utf8_lossy(&properties).into_owned());
        commit.emptying = emptying;
        Ok((commit, outcome))
    }

    async fn begin_emptying(
        &self,
        table: &Table,
        instant: Instant,
        entry: &TableEntry,
    ) -> Result<Emptying> {
        let operation = Operation::InsertOverwriteTable;
        let files = self.term.begin_files(instant, &operation)?;
        table.put_inline_files(&files).await?;
        // Only a listing finds those of rolled-back writes and of earlier replacements too.
        let listed = table.store.list("").await?.into_iter().map(|it| it.path);
        let markers = listed.filter(|path| split_path(path).1 == PARTITION_METADATA);
        // No other commit can come between, as the table's writes and services are stopped.
        let state = State::Completed(self.times.next(table)?);
        Ok(Emptying {
            instant: Instant { state, ..instant },
            metadata: entry.new_commit(operation),
            old_markers: markers.collect(),
        })
    }
}
