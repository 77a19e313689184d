//! Replacing a table: an overwrite that also gives it another definition, in one decision.
//!
//! The table keeps its folder and its timeline, but its history starts anew, since the old files
//! cannot be read by the new definition. The cleaner deletes them afterwards.
//!
//! Other engines learn of the type, key and partitioning from `hoodie.properties`, which cannot
//! change along with a commit. If those change, the decision also holds an [`Emptying`], so that
//! no reader applies one definition to the files of the other.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{Action, Instant, Operation, PARTITION_METADATA, State, begin_files, split_path};

use super::instant::{Pending, TableWrites};
use super::staged::{Staged, columns_changed};
use super::{Overwrite, WriteMode, WriteOutcome};
use crate::catalog::Emptying;
use crate::partitions::{claim_folders, may_nest};
use crate::table::{Commit, ReadyCommit, Redefinition, Table, TableEntry};
use crate::term::Term;

impl Staged {
    /// Settles which definition the rows are staged for. `replacing` is the earlier write with
    /// which their transaction replaces the table.
    pub fn choose_definition(
        &mut self,
        planned: &TableEntry,
        replacing: Option<&Self>,
    ) -> Result<()> {
        if let Some(earlier) = replacing {
            (self.entry, self.replaced) = (Arc::clone(&earlier.entry), earlier.replaced.clone());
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
        definition.schema = (definition.schema).rewritten(self.term.next_time(&self.table)?);
        let entry = self.entry.changed(|it| it.definition = definition);
        let old = std::mem::replace(&mut self.entry, entry);
        self.replaced.get_or_insert(old);
        Ok(())
    }

    /// Whether the table is replaced by one of another type, key, ordering or partitioning.
    pub fn changes_config(&self) -> bool {
        (self.replaced.as_ref()).is_some_and(|old| old.info.config != self.entry.info.config)
    }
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

impl Term {
    /// As `write_files`, for writes that have the definition of `first`.
    pub(super) async fn write_replacement<'a>(
        self: &Arc<Self>,
        part: &TableWrites<'a>,
        first: &Staged,
        pending: &mut Pending<'a>,
    ) -> Result<(ReadyCommit, WriteOutcome)> {
        let (table, entry) = (part.table, Arc::clone(&first.entry));
        check_replaceable(table)?;
        let mut emptying = None;
        if first.changes_config() {
            if may_nest(&entry.info) {
                let partitions = part.writes.iter().flat_map(|it| it.partitions.clone());
                claim_folders(&mut BTreeSet::new(), &partitions.collect())?;
            }
            let instant = self.request(table, Action::ReplaceCommit).await?;
            pending.push((table, instant));
            emptying = Some(self.begin_emptying(table, instant, &entry).await?);
        }
        let (mut commit, outcome) = self.write_files(part, pending).await?;
        let metadata = Arc::make_mut(&mut commit.metadata);
        Commit::mark_as_replacement(metadata);
        if let Some(emptying) = &mut emptying {
            emptying.metadata.replaced = std::mem::take(&mut metadata.replaced);
            let written: BTreeSet<_> = metadata.stats.iter().map(|it| &*it.partition).collect();
            (emptying.old_markers).retain(|path| !written.contains(split_path(path).0));
        }
        let properties =
            (entry.info.config).to_properties(&entry.info.schema, &self.owner_name(table))?;
        let properties = Some(String::from_utf8_lossy(&properties).into_owned());
        commit.redefinition = Some(Redefinition { entry, properties });
        commit.emptying = emptying.map(Arc::new);
        Ok((commit, outcome))
    }

    async fn begin_emptying(
        &self,
        table: &Table,
        instant: Instant,
        entry: &TableEntry,
    ) -> Result<Emptying> {
        let operation = Operation::InsertOverwriteTable;
        let files = begin_files(instant.requested, instant.action, &operation, &self.mark())?;
        table.store.put_all(files).await?;
        // Only a listing finds those of rolled-back writes and of earlier replacements too.
        let listed = table.store.list("").await?.into_iter().map(|it| it.path);
        let markers = listed.filter(|path| split_path(path).1 == PARTITION_METADATA);
        // No other commit can come between, as the table's writes and services are stopped.
        let state = State::Completed(self.next_time(table)?);
        Ok(Emptying {
            instant: Instant { state, ..instant },
            metadata: entry.new_commit(operation),
            old_markers: markers.collect(),
        })
    }
}
