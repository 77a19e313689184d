//! A fault at every disk operation while instants overlap: writes to different partitions, writes
//! that share an instant, and a compaction.

use futures::future::join_all;
use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{QueryKind, WriteOutcome};
use grebe_hudi::TableType;
use grebe_storage::testing::Fault;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::lake::{Lake, Machine, ScanOptions, let_background_work_run, yield_times};
use crate::model::{Edit, Model, Statement};
use crate::rows::{Row, Shape, row};
use crate::seeds;
use crate::subject::Subject;
use crate::trials::{at_every_step, run_alone};

/// One for each writer.
const PARTS: [char; 4] = ['a', 'b', 'a', 'a'];

#[test]
fn crashes() {
    explore(&[Fault::PartialPowerLoss, Fault::Kill]);
}

#[test]
fn errors() {
    explore(&[Fault::ErrorAfterEffect, Fault::Outage]);
}

fn explore(faults: &[Fault]) {
    for seed in seeds() {
        let (machine, model) = run_alone(async {
            let mut subject = Subject::new(seed, Shape::plain(TableType::MergeOnRead)).await;
            for ts in 0..2 {
                let edits = ['a', 'b'].map(|part| Edit::Upsert(row(0, part, ts)));
                subject.execute(Statement::Blind(edits.into())).await;
            }
            (subject.lake.machine.fork(0), subject.model)
        });
        for &fault in faults {
            let trial = async |step| trial(seed, machine.fork(step), &model, step, fault).await;
            assert!(at_every_step(&format!("seed {seed}: {fault:?}"), trial) > 0);
        }
    }
}

/// Only this writer sends the row, so it tells whether the write committed, and when.
fn marker(writer: usize) -> Row {
    row(10 + writer as i64, PARTS[writer], 2)
}

fn statement(writer: usize) -> Statement {
    let contested = row(0, PARTS[writer], 2 + writer as i64);
    Statement::Blind(vec![Edit::Upsert(marker(writer)), Edit::Upsert(contested)])
}

/// Returns whether the fault struck.
async fn trial(seed: u64, machine: Machine, model: &Model, step: u64, fault: Fault) -> bool {
    let lake = machine.boot().await.unwrap();
    lake.compact(false).await.unwrap();
    machine.disk.inject(step, fault);
    let mut random = StdRng::seed_from_u64(seed);
    let delays = PARTS.map(|_| random.random_range(0..12));
    let write = async |(writer, delay)| {
        yield_times(delay).await;
        lake.execute(&statement(writer)).await
    };
    let outcomes = join_all(delays.into_iter().enumerate().map(write)).await;
    let_background_work_run().await;
    if machine.disk.is_armed() {
        assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
        return false;
    }

    machine.disk.repair();
    let lake = match fault {
        Fault::PartialPowerLoss | Fault::Kill => machine.boot().await.unwrap(),
        _ => lake,
    };
    lake.ready().await;
    let subject = reconcile(lake, model.clone(), &outcomes).await;
    subject.check_snapshot().await;
    subject.check_storage().await;
    subject.check_read_optimized(false).await;
    true
}

/// Adds the writes that committed to the model. Each must have told its client the truth.
async fn reconcile(lake: Lake, model: Model, outcomes: &[Result<WriteOutcome>]) -> Subject {
    let mut subject = Subject { lake, model };
    let (snapshot, whole) = (subject.lake.snapshot().await, ScanOptions::default());
    let rows = subject.query(&snapshot, QueryKind::Snapshot, &whole).await;
    for (writer, outcome) in outcomes.iter().enumerate() {
        let found = rows.iter().find(|stored| stored.row == marker(writer));
        let instant = found.map(|stored| {
            let mut instants = snapshot.timeline().into_iter().map(|entry| entry.instant);
            instants
                .find(|instant| instant.requested == stored.commit_time)
                .unwrap()
        });
        match outcome {
            Ok(outcome) => assert_eq!(instant, outcome.instant, "writer {writer}"),
            Err(error) if error.kind() == ErrorKind::Unknown => {}
            Err(error) => assert_eq!(instant, None, "writer {writer}: {error}"),
        }
        if let Some(instant) = instant {
            subject.model.record(instant, statement(writer));
        }
    }
    subject
}
