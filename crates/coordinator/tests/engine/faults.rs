//! A crash or an I/O error at every disk operation of each kind of work.

use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{TimelineEntry, WriteTarget};
use grebe_hudi::{Action, InstantTime, State, TableType};
use grebe_storage::testing::{Fault, SimulatedDisk};

use crate::lake::{Lake, Machine, caller, let_background_work_run, yield_times};
use crate::model::{Edit, Model, Scope, Statement, upserts};
use crate::rows::{KeyKind, Shape, new_column, row, table_name};
use crate::seeds;
use crate::subject::Subject;
use crate::trials::{at_every_step, run_alone};

pub const CRASHES: [Fault; 3] = [Fault::PowerLoss, Fault::PartialPowerLoss, Fault::Kill];
pub const ERRORS: [Fault; 4] = [
    Fault::Error,
    Fault::ErrorAfterEffect,
    Fault::Full,
    Fault::Outage,
];

/// Recovery is itself interrupted, at every step, after one crash in this many. The seed picks which.
const DOUBLE_CRASH_STRIDE: u64 = 16;

macro_rules! scenarios {
    ($($name:ident: $table_type:ident, $key:ident, $start:ident, $work:expr;)*) => {$(
        mod $name {
            use super::*;

            fn scenario(seed: u64) -> Scenario {
                let shape = Shape { key: KeyKind::$key, ..Shape::plain(TableType::$table_type) };
                run_alone(Scenario::new(seed, shape, Start::$start, $work))
            }

            #[test]
            fn survives_crashes() {
                seeds().for_each(|seed| scenario(seed).crash_at_every_step());
            }

            #[test]
            fn survives_errors() {
                seeds().for_each(|seed| scenario(seed).fail_at_every_step());
            }
        }
    )*};
}

scenarios! {
    create_table: MergeOnRead, Simple, NoTable, Work::CreateTable;
    create_with_rows: MergeOnRead, Simple, NoTable, Work::CreateWith(few_rows());
    create_with_many_rows: CopyOnWrite, Simple, NoTable, Work::CreateWith(many_rows());
    add_column_with_rows: MergeOnRead, Simple, Filled, Work::AddColumnWith(few_rows());
    large_upsert: MergeOnRead, Simple, Filled, Work::Write(many_rows());
    first_write: MergeOnRead, Simple, Empty, upsert();
    upsert_on_merge_on_read: MergeOnRead, Simple, Filled, upsert();
    upsert_on_copy_on_write: CopyOnWrite, TableWide, Filled, upsert();
    delete_events: MergeOnRead, Simple, Filled, delete();
    overwrite: MergeOnRead, Simple, Filled, overwrite_partition();
    compaction: MergeOnRead, Simple, Filled, Work::Compact;
    write_with_checkpoint: MergeOnRead, Simple, CheckpointDue, upsert_one();
    drop_table: MergeOnRead, Simple, Filled, Work::DropTable;
}

const NEW_COLUMN: &str = "extra";

fn few_rows() -> Statement {
    upserts([row(1, 'a', 6), row(5, 'a', 6), row(3, 'c', 6)])
}

/// Too many to travel in their decision.
fn many_rows() -> Statement {
    let rows = (0..800).map(|id| Edit::Upsert(row(id, 'a', 6)));
    Statement::Blind(rows.chain([Edit::DeleteEvent(row(5, 'b', 6))]).collect())
}

fn upsert() -> Work {
    Work::Write(few_rows())
}

fn upsert_one() -> Work {
    Work::Write(Statement::Blind(vec![Edit::Upsert(row(1, 'a', 6))]))
}

fn delete() -> Work {
    let rows = [row(1, 'a', 6), row(5, 'b', 6)];
    Work::Write(Statement::Blind(rows.map(Edit::DeleteEvent).into()))
}

fn overwrite_partition() -> Work {
    Work::Write(Statement::Overwrite(
        Scope::Partition('a'),
        vec![row(5, 'a', 0)],
    ))
}

#[derive(Clone, Copy)]
enum Start {
    NoTable,
    Empty,
    /// Two partitions, each with a base file and a later change, and a tombstone.
    Filled,
    /// Filled, and the next decision sets off a checkpoint of the decision log.
    CheckpointDue,
}

#[derive(Clone, Debug)]
enum Work {
    CreateTable,
    CreateWith(Statement),
    AddColumnWith(Statement),
    Write(Statement),
    Compact,
    DropTable,
}

struct Scenario {
    seed: u64,
    /// Forked for each trial.
    machine: Machine,
    model: Model,
    last_instant: Option<InstantTime>,
    start: Start,
    work: Work,
}

impl Scenario {
    async fn new(seed: u64, shape: Shape, start: Start, work: Work) -> Self {
        let lake = match start {
            Start::NoTable => Machine::new(seed).boot().await.unwrap(),
            _ => Lake::with_table(seed, shape).await,
        };
        let model = Model::new(shape);
        let mut subject = Subject { lake, model };
        if matches!(start, Start::Filled | Start::CheckpointDue) {
            let rows = [row(1, 'a', 1), row(2, 'a', 1), row(3, 'b', 1)];
            subject
                .execute(Statement::Blind(rows.map(Edit::Upsert).into()))
                .await;
            let edits = vec![
                Edit::DeleteEvent(row(2, 'a', 5)),
                Edit::Upsert(row(3, 'b', 2)),
            ];
            subject.execute(Statement::Blind(edits)).await;
        }
        let last_instant = match start {
            Start::NoTable => None,
            _ => subject.times().await.last().map(|times| times.0),
        };
        let machine = match start {
            Start::CheckpointDue => just_before_checkpoint(&subject.lake).await,
            _ => subject.lake.machine.fork(0),
        };
        Self {
            seed,
            machine,
            model: subject.model,
            last_instant,
            start,
            work,
        }
    }

    /// Does the work on a new machine, along with what it sets off in the background.
    async fn perform(&self, salt: u64, arm: impl FnOnce(&SimulatedDisk)) -> (Lake, Result<()>) {
        let lake = self.machine.fork(salt).boot().await.unwrap();
        arm(&lake.machine.disk);
        let (coordinator, spec) = (lake.coordinator(), self.model.shape.spec());
        let outcome = match &self.work {
            Work::CreateTable => coordinator.create_table(&spec).await.map(drop),
            Work::Write(statement) => lake.execute(statement).await.map(drop),
            Work::CreateWith(rows) => lake.write_to(WriteTarget::New(&spec), rows).await.map(drop),
            Work::AddColumnWith(rows) => {
                let table = coordinator.table(&table_name()).await.unwrap();
                let target = WriteTarget::Widened(&table, vec![new_column(NEW_COLUMN)]);
                lake.write_to(target, rows).await.map(drop)
            }
            Work::Compact => lake.compact(true).await.map(drop),
            Work::DropTable => coordinator
                .drop_table(&caller(), &table_name())
                .await
                .map(drop),
        };
        let_background_work_run().await;
        (lake, outcome)
    }

    /// A checkpoint ends with a long run of deletes that are all alike, of which a sample will do.
    fn step(&self, trial: u64) -> u64 {
        match self.start {
            Start::CheckpointDue if trial > 36 => 36 + (trial - 36) * 16 - self.seed % 16,
            _ => trial,
        }
    }

    fn crash_at_every_step(&self) {
        for fault in CRASHES {
            let name = format!("seed {}: {fault:?}", self.seed);
            let steps = at_every_step(&name, async |step| self.crash(self.step(step), fault).await);
            assert!(steps > 0);
        }
    }

    /// Returns false if the work ended before `step`, in which case the crash follows it.
    async fn crash(&self, step: u64, fault: Fault) -> bool {
        let (lake, outcome) = self.perform(step, |disk| disk.inject(step, fault)).await;
        let machine = lake.machine.clone();
        let interrupted = !machine.disk.is_armed();
        if !interrupted {
            assert_eq!(outcome, Ok(()));
            machine.disk.repair();
            machine.disk.strike(fault);
        }
        drop(lake);
        let expected = outcome.is_ok().then_some(true);
        if (step + self.seed + fault as u64 * 3).is_multiple_of(DOUBLE_CRASH_STRIDE) {
            self.crash_in_recovery(&machine, expected).await;
        }

        let (mut subject, happened) = self.recover(&machine, expected).await;
        if fault == Fault::Kill {
            // The node may have found files that were never synced. What it has shown must stay.
            machine.disk.strike(Fault::PowerLoss);
            (subject, _) = self.recover(&machine, Some(happened)).await;
        }
        carry_on(subject).await;
        interrupted
    }

    async fn crash_in_recovery(&self, crashed: &Machine, expected: Option<bool>) {
        let faults = CRASHES.into_iter().cycle().skip(self.seed as usize % 3);
        for (step, fault) in (0..).zip(faults) {
            let machine = crashed.fork(step);
            machine.disk.inject(step, fault);
            let recovery = async {
                let _lake = machine.boot().await;
                let_background_work_run().await;
            };
            // A dead process does not sit out its retries.
            let crash = async {
                while machine.disk.is_armed() {
                    yield_times(1).await;
                }
            };
            tokio::select! {
                biased;
                () = crash => {}
                () = recovery => return,
            }
            self.recover(&machine, expected).await;
        }
    }

    fn fail_at_every_step(&self) {
        for fault in ERRORS {
            let name = format!("seed {}: {fault:?}", self.seed);
            let fail = async |step| {
                self.fail(step, |disk| disk.inject(self.step(step), fault))
                    .await
            };
            assert!(at_every_step(&name, fail) > 0);
        }
        let fail = async |read| self.fail(read, |disk| disk.inject_read_error(read)).await;
        at_every_step(&format!("seed {}: read error", self.seed), fail);
    }

    /// Returns whether the fault struck.
    async fn fail(&self, salt: u64, arm: impl FnOnce(&SimulatedDisk)) -> bool {
        let (lake, outcome) = self.perform(salt, arm).await;
        if lake.machine.disk.is_armed() {
            assert_eq!(outcome, Ok(()));
            return false;
        }
        let expected = match outcome {
            Ok(()) => Some(true),
            Err(error) => match error.kind() {
                ErrorKind::Unknown => None,
                // A plan, once made, is carried out later, and changes no row.
                ErrorKind::Unavailable | ErrorKind::ResourceExhausted => {
                    (!matches!(self.work, Work::Compact)).then_some(false)
                }
                kind => panic!("an I/O error was reported as {kind:?}: {error}"),
            },
        };

        let unlucky = lake.machine.fork(0);
        unlucky.disk.strike(Fault::PartialPowerLoss);
        self.recover(&unlucky, expected).await;

        // The same node goes on, with no restart.
        lake.machine.disk.repair();
        lake.ready().await;
        carry_on(self.inspect(lake, expected).await.0).await;
        true
    }

    async fn recover(&self, machine: &Machine, expected: Option<bool>) -> (Subject, bool) {
        let lake = machine.boot().await.unwrap();
        if !table_exists(&lake).await {
            if matches!(self.work, Work::DropTable) {
                self.check_undrop(&machine.fork(0)).await;
                // Where the disk seemed full, it is gone already.
                let _ = lake
                    .coordinator()
                    .purge_table(&caller(), &table_name())
                    .await;
            }
            let files = machine.table_files().list("").await.unwrap();
            assert!(files.is_empty(), "no table, yet {files:?}");
        }
        self.inspect(lake, expected).await
    }

    async fn check_undrop(&self, machine: &Machine) {
        let (lake, model) = (machine.boot().await.unwrap(), self.model.clone());
        match lake
            .coordinator()
            .undrop_table(&caller(), &table_name())
            .await
        {
            Ok(()) => drop(Subject { lake, model }.check_snapshot().await),
            Err(refusal) => assert_eq!(refusal.kind(), ErrorKind::NotFound),
        }
    }

    /// Checks that the work is wholly there or wholly absent, and says which.
    async fn inspect(&self, lake: Lake, expected: Option<bool>) -> (Subject, bool) {
        let model = self.model.clone();
        let mut subject = Subject { lake, model };
        let exists = table_exists(&subject.lake).await;
        let happened = match &self.work {
            Work::CreateTable => exists,
            Work::DropTable => !exists,
            Work::Compact => {
                subject.lake.settle().await;
                let slices = subject.lake.slices().await;
                slices.iter().all(|slice| slice.logs.is_empty())
            }
            Work::CreateWith(_) if !exists => false,
            Work::Write(statement)
            | Work::CreateWith(statement)
            | Work::AddColumnWith(statement) => {
                subject.lake.settle().await;
                let timeline = subject.lake.snapshot().await.timeline();
                let is_new = |entry: &&TimelineEntry| {
                    matches!(entry.instant.state, State::Completed(_))
                        && entry.instant.action != Action::Rollback
                        && Some(entry.instant.requested) > self.last_instant
                };
                let new = timeline
                    .iter()
                    .skip(1)
                    .filter(is_new)
                    .map(|entry| entry.instant);
                let new: Vec<_> = new.collect();
                assert!(new.len() <= 1, "committed twice: {new:?}");
                if let Some(&instant) = new.first() {
                    subject.model.record(instant, statement.clone());
                }
                !new.is_empty()
            }
        };
        match self.work {
            Work::CreateWith(_) => assert_eq!(exists, happened, "a table without its rows"),
            Work::AddColumnWith(_) => {
                let table = subject.lake.snapshot().await.table().clone();
                assert_eq!(table.info.schema.index_of(NEW_COLUMN).is_some(), happened);
            }
            _ => {}
        }
        assert!(
            expected.is_none_or(|expected| expected == happened),
            "happened: {happened}"
        );
        if exists {
            subject.check_snapshot().await;
            subject.check_storage().await;
        }
        (subject, happened)
    }
}

/// Decides things that leave the table alone until a checkpoint appears, and goes back by one.
async fn just_before_checkpoint(lake: &Lake) -> Machine {
    let checkpoints = lake.machine.files(".grebe/checkpoints");
    for number in 0..10_000 {
        let before = lake.machine.fork(0);
        let name = format!("filler_{number}");
        lake.coordinator().create_database(&name).await.unwrap();
        let_background_work_run().await;
        if !checkpoints.list("").await.unwrap().is_empty() {
            return before;
        }
    }
    panic!("the decision log never made a checkpoint");
}

async fn table_exists(lake: &Lake) -> bool {
    match lake.coordinator().table(&table_name()).await {
        Err(error) if error.kind() == ErrorKind::NotFound => false,
        found => found.map(|_| true).unwrap(),
    }
}

/// The table still takes writes. These are late for some keys, which shows whether the index and
/// the tombstones went the same way as the rows.
async fn carry_on(mut subject: Subject) {
    if !table_exists(&subject.lake).await {
        let shape = subject.model.shape;
        subject
            .lake
            .coordinator()
            .create_table(&shape.spec())
            .await
            .unwrap();
        subject.model = Model::new(shape);
    }
    let rows = [(1, 'a'), (2, 'a'), (5, 'a'), (5, 'b'), (3, 'c')];
    let edits = rows.map(|(id, part)| Edit::Upsert(row(id, part, 3)));
    subject.execute(Statement::Blind(edits.into())).await;
    subject.check_snapshot().await;
    subject.check_storage().await;
}
