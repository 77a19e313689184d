//! What the clients asked and were told, and whether the final tables can explain all of it.

use std::collections::BTreeMap;

use grebe_base::{ErrorKind, Result};
use grebe_hudi::{Instant, InstantTime};
use parking_lot::Mutex;

use crate::model::{Model, Statement};
use crate::rows::{Row, Shape, Stored};

const FIRST_MARK: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Told {
    /// UNKNOWN, or nothing.
    Nothing,
    Committed,
    Failed,
}

impl Told {
    pub fn of<T>(outcome: &Result<T>) -> Self {
        match outcome {
            Ok(_) => Self::Committed,
            Err(error) if error.kind() == ErrorKind::Unknown => Self::Nothing,
            Err(_) => Self::Failed,
        }
    }
}

#[derive(Debug)]
struct Attempt {
    table: usize,
    mark: i64,
    statement: Statement,
    /// Rows that it read, and that must not have changed before its commit.
    based_on: Vec<Row>,
    told: Told,
    told_at: u64,
}

pub struct Reading {
    pub by: &'static str,
    pub table: usize,
    /// By [`History::now`].
    pub began: u64,
    /// The completion of the last commit that it claims to hold.
    pub until: Option<InstantTime>,
    pub rows: Vec<Row>,
}

/// A table once all is calm.
pub struct Ending {
    pub shape: Shape,
    pub rows: Vec<Stored>,
    /// By requested time.
    pub instants: BTreeMap<InstantTime, Instant>,
}

/// What a statement that changes the catalog was to make, by its mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Made {
    Table,
    /// Of the table that was made with this mark.
    Column(i64),
}

#[derive(Default)]
pub struct History(Mutex<Records>);

#[derive(Default)]
struct Records {
    marks: i64,
    answers: u64,
    attempts: Vec<Attempt>,
    readings: Vec<Reading>,
    complaints: Vec<String>,
    definitions: BTreeMap<i64, (Made, Told)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub acknowledged: usize,
    pub failed: usize,
    pub unknown: usize,
    pub readings: usize,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.acknowledged += other.acknowledged;
        self.failed += other.failed;
        self.unknown += other.unknown;
        self.readings += other.readings;
    }
}

impl History {
    pub fn next_mark(&self) -> i64 {
        let mut records = self.0.lock();
        records.marks += 1;
        FIRST_MARK + records.marks
    }

    /// How many answers have been given, which orders them against the start of a read.
    pub fn now(&self) -> u64 {
        self.0.lock().answers
    }

    pub fn attempt(
        &self,
        table: usize,
        mark: i64,
        statement: &Statement,
        based_on: Vec<Row>,
    ) -> usize {
        let attempts = &mut self.0.lock().attempts;
        attempts.push(Attempt {
            table,
            mark,
            statement: statement.clone(),
            based_on,
            told: Told::Nothing,
            told_at: u64::MAX,
        });
        attempts.len() - 1
    }

    pub fn tell(&self, attempt: usize, told: Told) {
        let records = &mut *self.0.lock();
        records.answers += 1;
        let attempt = &mut records.attempts[attempt];
        (attempt.told, attempt.told_at) = (told, records.answers);
    }

    pub fn define(&self, mark: i64, made: Made, told: Told) {
        self.0.lock().definitions.insert(mark, (made, told));
    }

    pub fn definitions(&self) -> BTreeMap<i64, (Made, Told)> {
        self.0.lock().definitions.clone()
    }

    pub fn saw(&self, reading: Reading) {
        self.0.lock().readings.push(reading);
    }

    pub fn complain(&self, complaint: String) {
        self.0.lock().complaints.push(complaint);
    }

    /// Gives the first broken promise.
    pub fn check(&self, endings: &[Ending]) -> Result<Tally, String> {
        let records = self.0.lock();
        if let Some(complaint) = records.complaints.first() {
            return Err(complaint.clone());
        }
        let instant_of = |attempt: &Attempt| {
            let ending = &endings[attempt.table];
            let mark = ending.rows.iter().find(|it| it.row.id == attempt.mark)?;
            ending.instants.get(&mark.commit_time).copied()
        };
        let mut committed = BTreeMap::new();
        for attempt in &records.attempts {
            let is_there = instant_of(attempt).is_some();
            let broken = match attempt.told {
                Told::Committed if !is_there => "an acknowledged write is lost",
                Told::Failed if is_there => "a write that failed is there",
                _ if *committed.entry(attempt.mark).or_insert(is_there) != is_there => {
                    "a transaction is in one table only"
                }
                _ => continue,
            };
            return Err(format!("{broken}: {attempt:?}"));
        }
        for (table, ending) in endings.iter().enumerate() {
            let attempts = records.attempts.iter().filter(|it| it.table == table);
            let commits: Vec<_> = attempts
                .filter_map(|it| Some((instant_of(it)?, it)))
                .collect();
            let readings = records.readings.iter().filter(|it| it.table == table);
            check_table(ending, &commits, readings)
                .map_err(|why| format!("table {table}: {why}"))?;
        }
        let count = |told| records.attempts.iter().filter(|it| it.told == told).count();
        Ok(Tally {
            acknowledged: count(Told::Committed),
            failed: count(Told::Failed),
            unknown: count(Told::Nothing),
            readings: records.readings.len(),
        })
    }
}

fn check_table<'a>(
    ending: &Ending,
    commits: &[(Instant, &Attempt)],
    readings: impl Iterator<Item = &'a Reading>,
) -> Result<(), String> {
    let mut model = Model::new(ending.shape);
    for (instant, attempt) in commits {
        model.record(*instant, attempt.statement.clone());
    }
    let rows_at =
        |until| Vec::from_iter(model.changes(None, until).into_iter().map(|(row, _)| row));
    let found = Vec::from_iter(ending.rows.iter().map(|it| it.row));
    same_rows("the last query", &found, &rows_at(None))?;

    for (instant, attempt) in commits.iter().filter(|(_, it)| !it.based_on.is_empty()) {
        let earlier = commits.iter().map(|(other, _)| other.completion());
        let before = rows_at(
            earlier
                .filter(|it| *it < instant.completion())
                .max()
                .flatten(),
        );
        if !attempt.based_on.iter().all(|row| before.contains(row)) {
            return Err(format!("an update was lost to {attempt:?}"));
        }
    }
    for reading in readings {
        same_rows(reading.by, &reading.rows, &rows_at(reading.until))?;
        let is_missed = |(instant, attempt): &&(Instant, &Attempt)| {
            attempt.told == Told::Committed
                && attempt.told_at <= reading.began
                && instant.completion() > reading.until
        };
        if let Some((_, attempt)) = commits.iter().find(is_missed) {
            return Err(format!(
                "{} missed the acknowledged {attempt:?}",
                reading.by
            ));
        }
    }
    Ok(())
}

fn same_rows(reader: &str, found: &[Row], expected: &[Row]) -> Result<(), String> {
    let only_in = |these: &[Row], those: &[Row]| {
        Vec::from_iter(these.iter().copied().filter(|it| !those.contains(it)))
    };
    match found == expected {
        true => Ok(()),
        false => Err(format!(
            "{reader} gave {} rows for {}, with {:?} and without {:?}",
            found.len(),
            expected.len(),
            only_in(found, expected),
            only_in(expected, found)
        )),
    }
}
