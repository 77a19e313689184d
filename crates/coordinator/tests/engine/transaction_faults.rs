//! A transaction over two tables is in both or in neither, at every moment and after every fault.

use futures::FutureExt;
use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{Snapshot, TableName};
use grebe_hudi::TableType;
use grebe_storage::testing::Fault;

use crate::faults::{CRASHES, ERRORS};
use crate::lake::{Lake, Machine, let_background_work_run, yield_times};
use crate::model::upserts;
use crate::rows::{Shape, row, table_name};
use crate::seeds;
use crate::transactions::{begin, commit};
use crate::trials::{at_every_step, run_alone};

fn tables() -> [TableName; 2] {
    [table_name(), TableName::new("default", "u")]
}

async fn write_both(lake: &Lake, ts: i64, before_commit: impl FnOnce()) -> Result<()> {
    let session = begin(lake).await;
    for table in tables() {
        lake.execute_in(&session, &table, &upserts([row(1, 'a', ts)]))
            .await?;
    }
    before_commit();
    commit(&session).await
}

async fn two_tables(seed: u64) -> Lake {
    let lake = Lake::with_table(seed, Shape::plain(TableType::MergeOnRead)).await;
    let mut spec = Shape::plain(TableType::CopyOnWrite).spec();
    [_, spec.name] = tables();
    lake.coordinator().create_table(&spec).await.unwrap();
    write_both(&lake, 1, || {}).await.unwrap();
    lake
}

/// The version that both tables have.
async fn version(lake: &Lake) -> i64 {
    let snapshots = lake.coordinator().snapshots(&tables()).await.unwrap();
    let (one, other) = (
        lake.rows_of(&snapshots[0]).await,
        lake.rows_of(&snapshots[1]).await,
    );
    assert_eq!((one.len(), other.len(), one[0].row), (1, 1, other[0].row));
    one[0].row.ts
}

#[test]
fn no_reader_sees_one_table_ahead_of_the_other() {
    run_alone(async {
        let lake = two_tables(0).await;
        let mut writing = Box::pin(write_both(&lake, 2, || {}));
        let mut reads = 0;
        while (&mut writing).now_or_never().transpose().unwrap().is_none() {
            let [one, other] = &lake.coordinator().snapshots(&tables()).await.unwrap()[..] else {
                unreachable!()
            };
            let commits = |it: &Snapshot| {
                it.timeline()
                    .iter()
                    .filter(|it| it.operation.is_some())
                    .count()
            };
            assert_eq!(commits(one), commits(other));
            reads += 1;
            yield_times(1).await;
        }
        assert!(reads > 10);
        assert_eq!(version(&lake).await, 2);
    });
}

async fn trial(machine: &Machine, step: u64, fault: Fault) -> bool {
    let lake = machine.fork(step).boot().await.unwrap();
    let machine = lake.machine.clone();
    let outcome = write_both(&lake, 2, || machine.disk.inject(step, fault)).await;
    let_background_work_run().await;
    let struck = !machine.disk.is_armed();
    machine.disk.repair();
    let check = |found| match &outcome {
        Ok(()) => assert_eq!(found, 2),
        Err(error) if error.kind() != ErrorKind::Unknown && ERRORS.contains(&fault) => {
            assert_eq!(found, 1)
        }
        Err(_) => {}
    };
    let mut seen = None;
    if ERRORS.contains(&fault) {
        lake.ready().await;
        seen = Some(version(&lake).await);
    }
    machine.disk.strike(Fault::PowerLoss);
    drop(lake);
    let lake = machine.boot().await.unwrap();
    let found = version(&lake).await;
    check(found);
    assert!(seen.is_none_or(|seen| seen == found));
    write_both(&lake, 3, || {}).await.unwrap();
    assert_eq!(version(&lake).await, 3);
    struck
}

#[test]
fn a_fault_at_any_step_of_the_commit_leaves_both_tables_changed_or_neither() {
    for seed in seeds() {
        let machine = run_alone(async { two_tables(seed).await.machine.fork(0) });
        for fault in CRASHES.into_iter().chain(ERRORS) {
            let name = format!("seed {seed}: {fault:?}");
            assert!(at_every_step(&name, async |step| trial(&machine, step, fault).await) > 10);
        }
    }
}
