//! Replacing a table by one of another definition, with a fault at every disk operation.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{
    ClientSession, Overwrite, QueryKind, TableDefinition, WriteMode, WriteTarget,
};
use grebe_hudi::{PARTITION_METADATA, PROPERTIES_PATH, TableType, file_path, split_path};
use grebe_storage::testing::Fault;

use crate::faults::{CRASHES, ERRORS};
use crate::lake::{Lake, Machine, caller, send};
use crate::model::{Edit, Statement, upserts};
use crate::rows::{KeyKind, Row, Shape, row, table_name};
use crate::seeds_or;
use crate::tended::replay_changes;
use crate::trials::{at_every_step, run_alone};

fn old_rows() -> Vec<Row> {
    vec![row(1, 'a', 2), row(3, 'b', 1)]
}

/// Late for the old table's rows, and for its tombstone.
fn new_rows() -> Vec<Row> {
    vec![row(1, 'a', 0), row(2, 'a', 0), row(4, 'c', 0)]
}

fn partitioned() -> Shape {
    Shape::plain(TableType::MergeOnRead)
}

fn flat() -> Shape {
    Shape {
        key: KeyKind::Composite,
        partitioned: false,
        ..Shape::plain(TableType::CopyOnWrite)
    }
}

async fn filled(shape: Shape) -> Lake {
    let lake = Lake::with_table(0, shape).await;
    (lake.upsert([row(1, 'a', 1), row(2, 'a', 1), row(3, 'b', 1)])).await;
    let edits = vec![
        Edit::DeleteEvent(row(2, 'a', 5)),
        Edit::Upsert(row(1, 'a', 2)),
    ];
    lake.execute(&Statement::Blind(edits)).await.unwrap();
    lake
}

fn definition(shape: Shape) -> TableDefinition {
    TableDefinition::from_spec(&shape.spec()).unwrap().0
}

async fn replace(session: &ClientSession, shape: Shape) -> Result<()> {
    let table = session.table(&table_name()).await?;
    let mode = WriteMode::Overwrite(Overwrite::Definition(Arc::new(definition(shape))));
    let mut write = session
        .begin_write(WriteTarget::Table(&table), mode)
        .await?;
    send(&mut write, &table, &upserts(new_rows())).await?;
    write.commit(&caller()).await.map(drop)
}

/// Checks that the table is wholly one of the two, and says whether it is the new one.
async fn is_replaced(lake: &Lake, [old, new]: [Shape; 2]) -> bool {
    let rows = lake.rows().await.unwrap();
    let is_new = rows == new_rows();
    assert!(is_new || rows == old_rows(), "{rows:?}");
    let expected = definition(if is_new { new } else { old });
    assert!(
        lake.snapshot()
            .await
            .table()
            .definition
            .is_equivalent(&expected)
    );
    is_new
}

/// The files that a reader who lists storage finds must suit the properties and markers beside them.
async fn check_other_engines(lake: &Lake, old_files: &BTreeSet<String>, [old, new]: [Shape; 2]) {
    let files = lake.listed_files().await.unwrap();
    if files.is_empty() {
        return assert_ne!(definition(old).config, definition(new).config);
    }
    let is_old = files == *old_files;
    assert!(is_old || files.is_disjoint(old_files), "{files:?}");
    let shape = if is_old { old } else { new };
    let properties = lake.machine.table_files().get(PROPERTIES_PATH).await;
    let properties = String::from_utf8(properties.unwrap().into()).unwrap();
    assert!(properties.contains(&format!("table.type={}", shape.table_type)));
    let markers = (lake.paths_on_storage(|path| path.ends_with(PARTITION_METADATA))).await;
    for file in &files {
        assert!(markers.contains(&file_path(split_path(file).0, PARTITION_METADATA)));
    }
    assert!((markers.iter()).all(|it| it.contains('/') == shape.partitioned));
}

async fn interrupt(start: &Machine, shapes: [Shape; 2], step: u64, fault: Fault) -> bool {
    let lake = start.fork(step).boot().await.unwrap();
    let (machine, old_files) = (lake.machine.clone(), lake.current_files().await);
    machine.disk.inject(step, fault);
    let outcome = replace(&lake.session(), shapes[1]).await;
    let struck = !machine.disk.is_armed();
    assert!(struck || outcome.is_ok());
    check_other_engines(&lake, &old_files, shapes).await;
    if struck && fault == Fault::Full {
        let is_new = is_replaced(&lake, shapes).await;
        let restarted = machine.fork(0);
        restarted.disk.strike(Fault::Full);
        assert_eq!(
            is_replaced(&restarted.boot().await.unwrap(), shapes).await,
            is_new
        );
    }

    machine.disk.repair();
    let is_crash = struck && CRASHES.contains(&fault);
    let lake = match is_crash {
        true => machine.boot().await.unwrap(),
        false => lake,
    };
    lake.ready().await;
    let is_new = is_replaced(&lake, shapes).await;
    match outcome {
        Ok(()) => assert!(is_new),
        Err(error) => assert!(is_crash || error.kind() == ErrorKind::Unknown || !is_new),
    }
    lake.settle().await;
    assert_eq!(
        lake.listed_files().await.unwrap(),
        lake.current_files().await
    );
    check_other_engines(&lake, &old_files, shapes).await;

    let lake = lake.restart().await;
    lake.clean(1).await.unwrap();
    assert!(!is_new || lake.data_files().await == lake.current_files().await);
    let lake = lake.restart().await;
    lake.upsert([row(2, 'a', 1)]).await;
    let is_held_off = !lake.rows().await.unwrap().contains(&row(2, 'a', 1));
    assert_eq!(is_held_off, !is_new, "the tombstone goes with its table");
    struck
}

/// Each step gets one kind of fault, and seven seeds in a row give it all.
fn interrupt_at_every_step(shapes: [Shape; 2], seeds: Range<u64>) {
    let start = run_alone(async { filled(shapes[0]).await.machine.fork(0) });
    let faults = [&CRASHES[..], &ERRORS].concat();
    for seed in seeds_or(seeds) {
        let fault = |step| faults[(step + seed) as usize % faults.len()];
        let trial = async |step| interrupt(&start, shapes, step, fault(step)).await;
        assert!(at_every_step(&format!("seed {seed}"), trial) > 20);
    }
}

#[test]
fn losing_the_partitions_is_all_or_nothing() {
    interrupt_at_every_step([partitioned(), flat()], 0..7);
}

#[test]
fn gaining_partitions_is_all_or_nothing() {
    interrupt_at_every_step([flat(), partitioned()], 0..1);
}

#[test]
fn with_the_same_key_and_partitions_no_reader_finds_the_table_empty() {
    let smaller_files = Shape {
        target_file_bytes: Some(1 << 20),
        ..partitioned()
    };
    interrupt_at_every_step([partitioned(), smaller_files], 0..1);
}

#[test]
fn history_starts_at_the_replacement() {
    run_alone(async {
        let mut lake = filled(partitioned()).await;
        let before = lake.snapshot().await.last_completion();
        replace(&lake.session(), flat()).await.unwrap();
        for _ in 0..2 {
            let (snapshot, worker) = (lake.snapshot().await, &lake.node.worker);
            let replayed = replay_changes(worker, &snapshot, None, Vec::new()).await;
            assert_eq!(replayed.unwrap(), new_rows());
            let as_of = snapshot.read(&QueryKind::AsOf(before.unwrap()));
            for error in [
                as_of.unwrap_err(),
                snapshot.changes(before, None).unwrap_err(),
            ] {
                assert!(error.message().contains("replaced"), "{error}");
            }
            lake = lake.restart().await;
        }
    });
}

#[test]
fn what_was_meant_for_the_old_table_is_refused() {
    run_alone(async {
        let lake = filled(partitioned()).await;
        let (coordinator, reader) = (lake.coordinator(), lake.session());
        reader.begin().await.unwrap();
        reader.snapshots(&[table_name()]).await.unwrap();
        let table = coordinator.table(&table_name()).await.unwrap();
        let mut write = (coordinator
            .begin_write(WriteTarget::Table(&table), WriteMode::Merge)
            .await)
            .unwrap();
        (send(&mut write, &table, &upserts([row(9, 'z', 9)])).await).unwrap();

        lake.savepoint().await.unwrap();
        let refusal = replace(&lake.session(), flat()).await.unwrap_err();
        assert!(refusal.message().contains("savepoint"), "{refusal}");
        (coordinator.delete_savepoint(&table_name(), None).await).unwrap();
        replace(&lake.session(), flat()).await.unwrap();

        let read = reader.snapshots(&[table_name()]).await.unwrap_err();
        let written = write.commit(&caller()).await.unwrap_err();
        assert_eq!([read.kind(), written.kind()], [ErrorKind::Aborted; 2]);
        assert_eq!(lake.rows().await.unwrap(), new_rows());
    });
}

#[test]
fn a_transaction_does_not_replace_rows_that_it_has_not_seen() {
    run_alone(async {
        let lake = filled(partitioned()).await;
        let session = lake.session();
        session.begin().await.unwrap();
        replace(&session, flat()).await.unwrap();
        assert!(!is_replaced(&lake, [partitioned(), flat()]).await);
        lake.upsert([row(9, 'z', 9)]).await;
        let refusal = session.commit(&caller()).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Aborted);
        assert!(lake.rows().await.unwrap().contains(&row(9, 'z', 9)));
    });
}
