//! What a table should hold: a list of commits, replayed into a map.

use std::collections::{BTreeMap, BTreeSet};

use grebe_hudi::{Instant, InstantTime, State};

use crate::rows::{KeyKind, Row, Shape};

#[derive(Clone, Debug)]
pub enum Edit {
    Upsert(Row),
    DeleteEvent(Row),
    /// The new row, and the record key that a scan gave for the old one.
    Update(Row, String),
    Delete(Row, String),
}

impl Edit {
    pub fn row(&self) -> Row {
        match self {
            Self::Upsert(row) | Self::DeleteEvent(row) => *row,
            Self::Update(row, _) | Self::Delete(row, _) => *row,
        }
    }

    pub fn record_key(&self) -> Option<&str> {
        match self {
            Self::Upsert(_) | Self::DeleteEvent(_) => None,
            Self::Update(_, key) | Self::Delete(_, key) => Some(key),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Table,
    Partition(char),
    Written,
}

pub fn upserts(rows: impl IntoIterator<Item = Row>) -> Statement {
    Statement::Blind(rows.into_iter().map(Edit::Upsert).collect())
}

#[derive(Clone, Debug)]
pub enum Statement {
    /// Upserts and delete events, sent without a lock.
    Blind(Vec<Edit>),
    /// Any edits, under EXCL_WRITE.
    Merge(Vec<Edit>),
    Overwrite(Scope, Vec<Row>),
}

/// Rows in order, each with the requested time of the commit that wrote it.
pub type Contents = Vec<(Row, InstantTime)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    part: Option<char>,
    id: i64,
    tag: Option<char>,
}

impl Key {
    /// Tests give each row of a keyless table an `id` of its own.
    pub fn of(row: &Row, shape: &Shape) -> Self {
        Self {
            part: (shape.partitioned && shape.key != KeyKind::TableWide).then_some(row.part),
            id: row.id,
            tag: (shape.key == KeyKind::Composite).then_some(row.tag),
        }
    }
}

#[derive(Clone, Debug)]
struct Commit {
    requested: InstantTime,
    completed: InstantTime,
    statement: Statement,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub shape: Shape,
    /// In order of completion. Statements that shared an instant are separate entries.
    commits: Vec<Commit>,
}

impl Model {
    pub fn new(shape: Shape) -> Self {
        let commits = Vec::new();
        Self { shape, commits }
    }

    pub fn record(&mut self, instant: Instant, statement: Statement) {
        let State::Completed(completed) = instant.state else {
            panic!("{instant:?} was acknowledged but is not completed");
        };
        self.commits.push(Commit {
            requested: instant.requested,
            completed,
            statement,
        });
        self.commits.sort_by_key(|commit| commit.completed);
    }

    pub fn restore(&mut self, savepoint: InstantTime) {
        self.commits.retain(|commit| commit.requested <= savepoint);
    }

    pub fn latest(&self) -> Contents {
        self.replay(|_| true)
    }

    pub fn as_of(&self, time: InstantTime) -> Contents {
        self.replay(|commit| commit.requested <= time)
    }

    pub fn changes(&self, after: Option<InstantTime>, until: Option<InstantTime>) -> Contents {
        let mut rows = self.replay(|commit| until.is_none_or(|until| commit.completed <= until));
        let is_new = |commit: &&Commit| after.is_none_or(|after| commit.completed > after);
        let new = self.commits.iter().filter(is_new);
        let new: BTreeSet<_> = new.map(|commit| commit.requested).collect();
        rows.retain(|(_, written)| new.contains(written));
        rows
    }

    fn replay(&self, counts: impl Fn(&Commit) -> bool) -> Contents {
        let mut table = Table::new(self.shape);
        for commit in self.commits.iter().filter(|commit| counts(commit)) {
            match &commit.statement {
                Statement::Blind(edits) | Statement::Merge(edits) => {
                    for edit in edits {
                        table.edit(edit, commit.requested);
                    }
                }
                Statement::Overwrite(scope, rows) => {
                    table.overwrite(*scope, rows, commit.requested);
                }
            }
        }
        let mut rows: Contents = table.live.into_values().collect();
        rows.sort();
        rows
    }
}

struct Table {
    shape: Shape,
    live: BTreeMap<Key, (Row, InstantTime)>,
    /// The greatest ordering value of any delete event for the key.
    tombstones: BTreeMap<Key, i64>,
}

impl Table {
    fn new(shape: Shape) -> Self {
        Self {
            shape,
            live: BTreeMap::new(),
            tombstones: BTreeMap::new(),
        }
    }

    fn edit(&mut self, edit: &Edit, time: InstantTime) {
        let row = edit.row();
        let key = Key::of(&row, &self.shape);
        let live = self.live.get(&key).map(|(live, _)| live.ts);
        let bar = live.max(self.tombstones.get(&key).copied());
        let is_late = self.shape.ordered && Some(row.ts) < bar;
        if let Edit::DeleteEvent(_) = edit {
            let greatest = self.tombstones.entry(key).or_insert(row.ts);
            *greatest = row.ts.max(*greatest);
        }
        match edit {
            Edit::Upsert(_) | Edit::DeleteEvent(_) if is_late => {}
            Edit::Upsert(_) | Edit::Update(..) => _ = self.live.insert(key, (row, time)),
            Edit::DeleteEvent(_) | Edit::Delete(..) => _ = self.live.remove(&key),
        }
    }

    fn overwrite(&mut self, scope: Scope, rows: &[Row], time: InstantTime) {
        let is_replaced = |part: Option<char>| match scope {
            Scope::Table => true,
            Scope::Partition(named) => part == Some(named),
            Scope::Written => rows.iter().any(|row| part == Some(row.part)),
        };
        self.live.retain(|_, (row, _)| !is_replaced(Some(row.part)));
        self.tombstones.retain(|key, _| !is_replaced(key.part));
        // No stored row holds off the new ones, but the remaining tombstones do.
        let mut new = Self::new(self.shape);
        new.tombstones = self.tombstones.clone();
        for row in rows {
            new.edit(&Edit::Upsert(*row), time);
        }
        self.live.extend(new.live);
    }
}
