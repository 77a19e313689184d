//! Tables that other programs write: anyone may read a table, but one system writes it at a time.
//!
//! An attached table is *followed*, by listing its timeline for each query, until Grebe's first
//! write *claims* it. While Grebe has a table, its properties bar other writers. If one writes it
//! all the same, it is *contested*: followed again, and not written. DETACH gives a table up.

mod authorship;
mod claim;
mod detach;
mod ownership;
mod watch;

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{FileView, InstantTime, Survey, survey};
use parking_lot::Mutex;

use crate::catalog::Custody;
use crate::table::{Baseline, Contents, Horizon, Pin, Saved, Table, TableState, TimelineEntry};
use crate::term::Term;
use crate::{TableEntry, TableFormat, TableName};

/// Commits are numbered from here, since a table's first is otherwise taken to be empty.
const COMMITS_BEFORE_A_SURVEY: u64 = 2;

/// A table may be replaced in the directory while it is being opened, but not again and again.
const OPENING_ATTEMPTS: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Following {
    /// `None` until the table is first used, and for a Hive table.
    survey: Option<Arc<Survey>>,
    /// Shared by all the `Table`s that have stood for it.
    shared: Arc<SharedFollowing>,
}

#[derive(Default)]
struct SharedFollowing {
    turn: tokio::sync::Mutex<()>,
    /// After a claim, this keeps the cleaner off the files of the queries that began before it.
    earlier_readers: Mutex<Option<Pin>>,
}

pub(crate) fn contested(table: &str, evidence: &str) -> Error {
    Error::invalid(format!(
        "another program has written to table {table} while Grebe had it ({evidence}), so Grebe only \
         reads it: stop that program, then DETACH the table and attach it again"
    ))
}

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

impl Term {
    /// The table, ready to be read as it is now.
    pub async fn open(self: &Arc<Self>, name: &TableName) -> Result<Arc<Table>> {
        for _ in 0..OPENING_ATTEMPTS {
            let table = self.table(name)?;
            if let Some(following) = &table.following {
                let _turn = following.shared.turn.lock().await;
                match self.follow(&table, following).await? {
                    Some(table) => return Ok(table),
                    None => continue,
                }
            }
            let loaded = self.load(&table).await;
            if table.check_no_intrusion().is_ok() {
                return loaded.map(|()| table);
            }
            self.run(Arc::clone(self).give_way(table)).await?;
        }
        Err(Error::unavailable(format!(
            "table {name} keeps being replaced"
        )))
    }

    /// `None` if the table has been claimed or dropped meanwhile. The caller has the turn.
    async fn follow(&self, table: &Table, following: &Following) -> Result<Option<Arc<Table>>> {
        let latest = self.same_table(&table.entry()).ok();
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
            None => entry.definition.format == TableFormat::HiveAcid,
        };
        if is_current {
            return Ok(Some(table));
        }
        let survey = survey(&table.store, &self.env, earlier)
            .await
            .map_err(in_table)?;
        check_no_overlap(&entry, &survey)?;
        let state = state_of(&survey).map_err(in_table)?;
        let entry = entry.changed(|stored| stored.definition.adopt(&survey));
        let following = Following {
            survey: Some(survey),
            shared: Arc::clone(&following.shared),
        };
        let successor = Table::followed(entry, Arc::clone(&table.store), following, state);
        Ok(self.replace(&table, &successor).then_some(successor))
    }

    /// Unless `old` has left the directory.
    fn replace(&self, old: &Arc<Table>, new: &Arc<Table>) -> bool {
        let mut directory = self.directory.write();
        let listed = directory.tables.get_mut(&old.entry().definition.name);
        let listed = listed.filter(|listed| Arc::ptr_eq(listed, old));
        listed.map(|listed| *listed = Arc::clone(new)).is_some()
    }
}

impl Following {
    /// Keeps the `Table` in the directory from being replaced by a later survey.
    pub async fn hold(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.shared.turn.lock().await
    }
}

fn baseline_of(survey: &Survey) -> Baseline {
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
            contents: contents_of(view),
        };
        state.savepoints.insert(savepoint.commit, Arc::new(saved));
        state.ledger.savepoints.insert(savepoint.commit, *completed);
        state.note_time(*completed);
    }
    state.ledger.history = survey.history.clone();
    Ok(state)
}
