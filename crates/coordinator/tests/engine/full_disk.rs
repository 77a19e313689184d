//! A disk that fills up: queries go on, also after a restart, and a DROP or a clean makes room.

use grebe_base::{ErrorKind, Result};
use grebe_hudi::TableType;
use grebe_storage::testing::Fault;

use crate::lake::{Lake, Machine, caller};
use crate::model::upserts;
use crate::rows::{Row, Shape, row, table_name};
use crate::trials::{at_every_step, run_alone};

fn version(number: i64) -> Vec<Row> {
    (0..20).map(|id| row(id, 'a', number)).collect()
}

/// Rewrites the table until the disk is full, and gives the last version that was acknowledged.
async fn fill(room: u64) -> (Lake, i64) {
    let lake = Lake::with_table(0, Shape::plain(TableType::CopyOnWrite)).await;
    for number in 0..12 {
        lake.upsert(version(number)).await;
    }
    lake.machine.disk.leave_room(room);
    for number in 12..100 {
        if let Err(error) = lake.execute(&upserts(version(number))).await {
            assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
            return (lake, number - 1);
        }
    }
    panic!("the disk never filled up");
}

async fn restart_if(lake: Lake, restarts: bool) -> Lake {
    if !restarts {
        return lake;
    }
    lake.machine.disk.strike(Fault::Kill);
    lake.machine.boot().await.unwrap()
}

#[test]
fn wherever_the_room_ends_a_clean_or_a_drop_makes_more() {
    let trial = async |step: u64| {
        let (lake, last) = fill(step / 4 * 1500).await;
        let lake = restart_if(lake, step % 2 == 1).await;
        let (coordinator, epoch) = (lake.coordinator(), lake.coordinator().epoch());
        assert_eq!(lake.rows().await.unwrap(), version(last));
        if step % 4 < 2 {
            assert!(lake.clean(1).await.unwrap().files_deleted >= 10);
            assert_eq!(lake.rows().await.unwrap(), version(last));
        } else {
            (coordinator.drop_table(&caller(), &table_name()).await).unwrap();
            let spec = Shape::plain(TableType::CopyOnWrite).spec();
            coordinator.create_table(&spec).await.unwrap();
        }
        lake.upsert(version(100)).await;
        assert_eq!(coordinator.epoch(), epoch);
        lake.check_listing().await;
        assert_eq!(lake.restart().await.rows().await.unwrap(), version(100));
        step < 47
    };
    at_every_step("room", trial);
}

#[derive(Clone, Copy, Debug)]
enum Work {
    Write,
    Compact,
    Clean,
    Savepoint,
    Restore,
}

async fn perform(lake: &Lake, work: Work) -> Result<()> {
    let (caller, table) = (caller(), table_name());
    match work {
        Work::Write => lake.execute(&upserts(version(9))).await.map(drop),
        Work::Compact => lake.compact(true).await.map(drop),
        Work::Clean => lake.clean(1).await.map(drop),
        Work::Savepoint => lake.savepoint().await.map(drop),
        Work::Restore => (lake.coordinator().restore(&caller, &table, None).await).map(drop),
    }
}

/// Here another program takes all the room that the reserve gives up.
async fn run_out_at(start: &Machine, work: Work, step: u64) -> bool {
    let lake = start.fork(step).boot().await.unwrap();
    let (machine, epoch) = (lake.machine.clone(), lake.coordinator().epoch());
    machine.disk.inject(step, Fault::Full);
    let outcome = perform(&lake, work).await.map_err(|error| error.kind());
    if machine.disk.is_armed() {
        return false;
    }
    let expected = match (work, outcome) {
        (_, Err(ErrorKind::ResourceExhausted)) => version(3),
        (Work::Write, Ok(()) | Err(ErrorKind::Unknown)) => version(9),
        (Work::Restore, Ok(()) | Err(ErrorKind::Unknown)) => version(1),
        (_, Ok(()) | Err(ErrorKind::Unknown)) => version(3),
        (_, Err(kind)) => panic!("a full disk was reported as {kind:?}"),
    };
    assert_eq!(lake.rows().await.unwrap(), expected);
    assert_eq!(lake.coordinator().epoch(), epoch);

    machine.disk.strike(Fault::Kill);
    let lake = machine.boot().await.unwrap();
    assert_eq!(lake.rows().await.unwrap(), expected);
    let refusal = lake.execute(&upserts(version(10))).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ResourceExhausted);
    assert!(refusal.message().contains("storage is full"), "{refusal}");

    machine.disk.repair();
    lake.upsert([row(50, 'b', 0)]).await;
    lake.settle().await;
    lake.check_listing().await;
    let rows = lake.restart().await.rows().await.unwrap();
    assert_eq!(rows, [expected, vec![row(50, 'b', 0)]].concat());
    true
}

#[test]
fn with_no_room_at_all_queries_go_on_across_a_restart() {
    let start = run_alone(async {
        let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
        for number in 0..4 {
            lake.upsert(version(number)).await;
            if number == 1 {
                lake.savepoint().await.unwrap();
            }
        }
        lake.machine.fork(0)
    });
    use Work::*;
    for work in [Write, Compact, Clean, Savepoint, Restore] {
        let trial = async |step| run_out_at(&start, work, step).await;
        assert!(at_every_step(&format!("{work:?}"), trial) > 5);
    }
}
