//! From proposals to one record of the decision log, and into the tables' states.

use std::sync::Arc;

use futures::future::{join, join_all};
use grebe_base::{Error, Result};
use grebe_cluster::Unpublished;
use grebe_hudi::{CommitMetadata, Instant, InstantTime, Operation};
use tokio::sync::oneshot;

use super::inline::CommitFiles;
use super::{Commits, Definition, PositionChange, Proposal, Publication, TimelineChange};
use crate::catalog::{Decision, Event, Succession};
use crate::state::SideFile;
use crate::table::{Decided, Table, TableEntry};

pub(crate) struct Outcome {
    /// Of each proposal's change.
    pub times: Vec<InstantTime>,
    pub publication: Publication,
}

/// What is kept of a proposal while its decisions are with the log.
struct Part {
    table: Arc<Table>,
    redefinition: Option<Arc<TableEntry>>,
    is_new: bool,
    /// Its folder still has the files of a dropped table.
    is_successor: bool,
    /// For each of its events.
    files: Vec<CommitFiles>,
    /// For the last of them.
    side_file: Option<SideFile>,
}

impl Commits {
    /// One decision for several tables, given in the order of their ids. Queries see all of it or
    /// none. Any error but `Unknown` means that nothing was decided.
    ///
    /// It must be polled to its end.
    pub async fn decide(
        self: &Arc<Self>,
        mut proposals: Vec<Proposal>,
        position: Option<PositionChange>,
    ) -> Result<Outcome> {
        let is_write = proposals.iter().any(is_write);
        let reach = |point| is_write.then(|| self.term.env.fault_point(point));
        let tables = Vec::from_iter(proposals.iter().map(|it| Arc::clone(&it.table)));
        for proposal in &proposals {
            self.make_way(proposal).await?;
        }
        let (mut decisions, mut _position_turn) = (Vec::new(), None);
        if let Some(change) = position {
            _position_turn = Some(self.position_turns.exclusive(change.source.clone()).await);
            decisions.push(self.check_position(change)?);
        }
        let (leadership, mut held) = (self.term.leadership()?, Vec::new());
        for (table, proposal) in tables.iter().zip(&mut proposals) {
            let deciding = table.deciding.read().await;
            table.check_writable()?;
            let room = match &mut proposal.change {
                Some(TimelineChange::Commit(commit)) => commit.room.take(),
                _ => None,
            };
            held.push((deciding, leadership.lock_commits(table.id()).await?, room));
        }
        reach("commit.locked");

        // A table's events take their times, their places in the log and their turns to be applied
        // in one order.
        let mut lines = Vec::new();
        for table in &tables {
            lines.push(table.last_proposal.lock().await);
        }
        let (mut parts, mut times) = (Vec::new(), Vec::new());
        for proposal in proposals {
            let time = self.times.next(&proposal.table)?;
            parts.push(self.add_decisions(proposal, time, &mut decisions)?);
            times.push(time);
        }
        let decided = self.term.propose(decisions).await?;
        let (mut earlier, mut _applied) = (Vec::new(), Vec::new());
        for mut line in lines {
            let (done, wait) = oneshot::channel();
            earlier.extend(line.replace(wait));
            _applied.push(done);
        }

        let begun = join_all(parts.iter_mut().map(|part| self.begin_files(part)));
        let (decided, _) = join(decided, begun).await;
        if decided.is_ok() {
            reach("commit.decided");
            join_all(parts.iter_mut().map(Part::finish_files)).await;
        }
        join_all(earlier).await;
        let last = self.apply(parts, decided?);
        let publication = self.start_publishing(last, is_write);
        Ok(Outcome { times, publication })
    }

    fn check_position(&self, change: PositionChange) -> Result<Decision> {
        let PositionChange {
            source,
            expected,
            next: position,
        } = change;
        if self.term.catalog().positions.get(&source) != expected.as_ref() {
            return Err(Error::aborted(format!(
                "another commit has moved the position of {source}; nothing was written"
            )));
        }
        Ok(Decision::SetPosition { source, position })
    }

    fn add_decisions(
        &self,
        proposal: Proposal,
        time: InstantTime,
        decisions: &mut Vec<Decision>,
    ) -> Result<Part> {
        let Proposal {
            table,
            definition,
            change,
        } = proposal;
        let (entry, mut redefinition, mut events) = (table.entry(), None, Vec::new());
        let is_new = matches!(definition, Definition::New { .. });
        let mut successor_of = None;
        match definition {
            Definition::Same => {}
            Definition::Changed(changed) => {
                let table = Arc::clone(&changed.stored);
                decisions.push(Decision::Redefine { table });
                redefinition = Some(changed);
            }
            Definition::New { first_commit } => {
                let table = Arc::clone(&entry.stored);
                successor_of = self
                    .term
                    .catalog()
                    .dropped_in(&table.folder)
                    .map(|it| Succession {
                        dropped: it.table.stored.id,
                        since: first_commit.requested,
                    });
                decisions.push(Decision::CreateTable {
                    table,
                    successor_of,
                });
                events.push(self.empty_commit(&entry, first_commit)?);
            }
        }
        let (event, side_file) = change.map(|it| it.at(time)).unzip();
        events.extend(event);
        if events.iter().any(Event::changes_files) {
            decisions.extend(self.times.reservation(&table, time)?);
        }
        let files = events.iter().map(CommitFiles::of).collect();
        let on_timeline = |event| Decision::Timeline {
            table: table.id(),
            event,
        };
        decisions.extend(events.into_iter().map(on_timeline));
        Ok(Part {
            table,
            redefinition,
            is_new,
            is_successor: successor_of.is_some(),
            files,
            side_file: side_file.flatten(),
        })
    }

    /// Hudi takes any file older than the first commit as committed, so a table starts with an
    /// empty one, before which no write can fail.
    fn empty_commit(&self, entry: &TableEntry, instant: Instant) -> Result<Event> {
        let (info, operation) = (&entry.info, Operation::Insert);
        let files = self.term.begin_files(instant, &operation)?;
        let schema = info.schema.avro_json(&info.config.name, false);
        Ok(Event::Commit {
            instant,
            metadata: Arc::new(CommitMetadata::new(operation, schema)),
            properties: None,
            emptying: None,
            files,
        })
    }

    async fn begin_files(&self, part: &mut Part) {
        // A folder that has no table must not even get drafts, since nobody would sweep them.
        let files = part.files.iter_mut().filter(|_| !part.is_new);
        join_all(files.map(|it| it.begin(&part.table, self.times.are_reserved()))).await;
    }

    /// Gives each table's last decision.
    fn apply(
        &self,
        parts: Vec<Part>,
        mut decided: Vec<Unpublished<Decision>>,
    ) -> Vec<(Arc<Table>, Arc<Decided>)> {
        let all_at_once = (parts.len() > 1).then(|| self.tables.apply_at_once());
        let mut last = Vec::new();
        for part in parts {
            let table = Arc::clone(&part.table);
            let own = decided.extract_if(.., |it| it.change.publisher() == Some(table.id()));
            let applied = self.apply_to_table(part, own.collect());
            last.extend(applied.map(|it| (table, it)));
        }
        drop(all_at_once);
        decided.iter().for_each(Unpublished::mark_published);
        let listener = self.listener.get().and_then(|it| it.upgrade());
        for (table, decided) in &last {
            self.forget_retired(table);
            if let (Some(listener), Some(Event::Commit { metadata, .. })) =
                (&listener, decided.event())
            {
                Arc::clone(listener).committed(table, metadata);
            }
        }
        last
    }

    fn apply_to_table(
        &self,
        mut part: Part,
        decisions: Vec<Unpublished<Decision>>,
    ) -> Option<Arc<Decided>> {
        let (table, mut files, mut last) = (&part.table, part.files.into_iter(), None);
        let entry = part.redefinition.clone().unwrap_or_else(|| table.entry());
        for decision in decisions {
            let (change, info) = (Arc::clone(&decision.change), Arc::clone(&entry.info));
            let Some((event, files)) = change.event().and_then(|it| Some((it, files.next()?)))
            else {
                table.backlog.push(Decided::new(decision, info, true, None));
                continue;
            };
            if files.may_land_late {
                self.expect_late_files(table, event);
            }
            let decided = Decided::new(decision, info, files.are_stored, files.completed_draft);
            table.backlog.push(Arc::clone(&decided));
            // To earlier snapshots, a new table is as it is after its first commit.
            let is_first = part.is_new && last.is_none();
            if event.changes_files() {
                self.times.note_reserved(table);
                if !is_first {
                    self.tables.preserve(table);
                }
            }
            let mut state = table.state.lock();
            if let Err(cause) = state.apply(event, part.side_file.take()) {
                let name = &entry.info.name;
                tracing::error!(%cause, table = name, "a decision does not fit its table");
                (table.failure).get_or_init(|| cause.context(format_args!("table {name}")));
            }
            let entry = part.redefinition.take().unwrap_or_else(|| table.entry());
            table.set_entry(&mut state, entry);
            if event.changes_files() {
                table.changes.send_modify(|count| *count += 1);
            }
            last = Some(decided);
        }
        if part.is_new {
            self.tables.insert(Arc::clone(table));
        }
        last
    }
}

impl Part {
    async fn finish_files(&mut self) {
        // A successor's files are stored as it is published. Until then no later write begins.
        let files = self.files.iter_mut().filter(|_| !self.is_successor);
        join_all(files.map(|it| it.finish(&self.table))).await;
    }
}

/// Tests make a node fail in the commits of writes, and not in those of table services.
fn is_write(proposal: &Proposal) -> bool {
    matches!(&proposal.change, Some(TimelineChange::Commit(it)) if it.pending.action == it.pending.action.completes_as())
}
