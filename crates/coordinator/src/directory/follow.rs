//! Reading a table that another program writes, by surveying its files as Spark would.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{FileView, InstantTime, Survey, survey};

use super::Directory;
use crate::catalog::Custody;
use crate::definition::TableFormat;
use crate::state::{Baseline, Contents, Horizon, Saved, TableState, TimelineEntry};
use crate::table::{Following, Table, TableEntry};

/// Commits are numbered from here, since a table's first is otherwise taken to be empty.
pub(super) const COMMITS_BEFORE_A_SURVEY: u64 = 2;

fn overlapped(table: &str, write: InstantTime) -> Error {
    Error::data_loss(format!(
        "another program's write {write} to table {table} overlapped one of Grebe's, so rows of \
         either may be hidden or doubled: stop that program, DETACH the table and attach it again, \
         then check the rows written since that time"
    ))
}

/// Refuses to show a table in which two writers' commits have crossed.
fn check_no_overlap(entry: &TableEntry, survey: &Survey) -> Result<()> {
    let Custody::Overlapped { writes, .. } = &entry.stored.custody else {
        return Ok(());
    };
    let mut commits = survey.commits.iter().map(|(it, _)| it.requested);
    match commits.find(|requested| writes.contains(requested)) {
        Some(write) => Err(overlapped(&entry.info.name, write)),
        None => Ok(()),
    }
}

impl Directory {
    /// `None` if the table has been taken over or dropped meanwhile. The caller has the turn.
    pub(super) async fn follow(
        &self,
        table: &Table,
        following: &Following,
    ) -> Result<Option<Arc<Table>>> {
        let latest = self.tables.same(&table.entry()).ok();
        let is_same = |it: &Arc<Table>| {
            (it.following.iter()).any(|it| Arc::ptr_eq(&it.shared, &following.shared))
        };
        let Some(table) = latest.filter(is_same) else {
            return Ok(None);
        };
        let entry = table.entry();
        let earlier = table.following.as_ref().and_then(|it| it.survey.as_deref());
        let in_table = |error: Error| error.context(format!("table {}", entry.info.name));
        let is_current = match earlier {
            Some(earlier) => earlier.is_current(&*table.store).await.map_err(in_table)?,
            None => entry.definition.format != TableFormat::Hudi,
        };
        if is_current {
            return Ok(Some(table));
        }
        let survey = survey(&table.store, &self.term.env, earlier)
            .await
            .map_err(in_table)?;
        check_no_overlap(&entry, &survey)?;
        let state = state_of(&survey).map_err(in_table)?;
        let entry = entry.changed(|stored| stored.definition.adopt(&survey));
        let following = Following {
            survey: Some(survey),
            shared: Arc::clone(&following.shared),
        };
        let successor = Arc::new(Table::surveyed(
            entry,
            Arc::clone(&table.store),
            following,
            state,
        ));
        Ok(self.tables.replace(&table, &successor).then_some(successor))
    }
}

pub(super) fn baseline_of(survey: &Survey) -> Baseline {
    let horizon = |(requested, completed)| Horizon {
        requested,
        completed,
    };
    Baseline {
        contents: contents_of(&survey.baseline),
        commits: COMMITS_BEFORE_A_SURVEY,
        horizon: survey.horizon.map(horizon),
        ..Baseline::default()
    }
}

fn contents_of(view: &FileView) -> Contents {
    Contents {
        view: view.clone(),
        ..Contents::default()
    }
}

fn state_of(survey: &Survey) -> Result<TableState> {
    let mut state = TableState::default();
    state.past.restart_from(baseline_of(survey));
    state.set_current(contents_of(&survey.baseline));
    let mut present = survey.baseline.clone();
    for (instant, metadata) in &survey.commits {
        state.add_commit(instant, metadata)?;
        present.apply(metadata)?;
    }
    // Grebe takes a compaction of a group that it does not know for one that an overwrite has voided.
    if state.current.view != present {
        return Err(Error::invalid(
            "a compaction in its timeline has files of a group that no earlier commit made",
        ));
    }
    for (instant, commit) in &survey.timeline {
        state.note_time(instant.completion().unwrap_or(instant.requested));
        if instant.completion().is_some() {
            let entry = TimelineEntry::new(*instant, commit.as_deref());
            state.active.insert(instant.requested, entry);
        } else {
            state.pending.insert(instant.requested, *instant);
        }
    }
    for (savepoint, completed, view) in &survey.savepoints {
        let saved = Saved {
            savepoint: savepoint.clone(),
            contents: Arc::new(contents_of(view)),
        };
        state.savepoints.insert(savepoint.commit, Arc::new(saved));
        state.ledger.savepoints.insert(savepoint.commit, *completed);
        state.note_time(*completed);
    }
    state.ledger.history = survey.history.clone();
    Ok(state)
}
