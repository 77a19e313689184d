//! Transactions: their snapshot, their own writes, and who wins a conflict.

use std::sync::Arc;

use arrow::array::StringArray;
use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{Caller, ClientSession, QueryKind, TableName};
use grebe_hudi::{Action, Instant, InstantTime, State, TableType};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::dice::Dice;
use crate::lake::{Lake, Machine, START_MILLIS, ScanOptions, caller, let_background_work_run};
use crate::model::{Edit, Scope, Statement, upserts};
use crate::rows::{KeyKind, Row, Shape, Stored, TABLE_TYPES, row, table_name};
use crate::seeds;
use crate::subject::Subject;
use crate::trials::run_alone;

pub async fn begin(lake: &Lake) -> ClientSession {
    let session = lake.session();
    session.begin().await.unwrap();
    session
}

pub async fn commit(session: &ClientSession) -> Result<()> {
    session.commit(&Caller::new(session.id())).await
}

async fn stored_in(lake: &Lake, session: &ClientSession, table: &TableName) -> Vec<Stored> {
    let snapshots = session.snapshots(std::slice::from_ref(table)).await;
    lake.rows_of(&snapshots.unwrap()[0]).await
}

async fn seen_by(lake: &Lake, session: &ClientSession) -> Vec<Row> {
    let stored = stored_in(lake, session, &table_name()).await;
    stored.iter().map(|stored| stored.row).collect()
}

#[test]
fn a_transaction_reads_and_commits_what_its_statements_would_give_one_by_one() {
    use KeyKind::*;
    for seed in seeds() {
        for (number, key) in (0..).zip([Simple, TableWide, Generated]) {
            for table_type in TABLE_TYPES {
                let shape = Shape {
                    key,
                    ordered: key != Generated,
                    buckets: (key != TableWide && (seed + number + table_type as u64) % 2 == 1)
                        .then_some(3),
                    ..Shape::plain(table_type)
                };
                println!("\nseed {seed}: {shape:?}");
                run_alone(random_transactions(Dice::new(seed * 3 + number, shape)));
            }
        }
    }
}

async fn random_transactions(mut dice: Dice) {
    let mut subject = Subject::new(dice.random.random(), dice.shape).await;
    let far_ahead = InstantTime::from_unix_millis(START_MILLIS * 2).unwrap();
    let uncommitted = Instant {
        requested: far_ahead,
        action: Action::Commit,
        state: State::Completed(far_ahead),
    };
    for step in 0..10 {
        dice.now = step;
        let lake = &subject.lake;
        let (session, mut model, mut statements) =
            (begin(lake).await, subject.model.clone(), Vec::new());
        let mut seen = stored_in(lake, &session, &table_name()).await;
        // Small writes after large ones are placed in layers of their own.
        let is_layered = step % 3 == 2;
        for number in 0..if is_layered {
            16
        } else {
            dice.random.random_range(1..6)
        } {
            let statement = match dice.random.random_range(0..10) {
                _ if is_layered && number == 0 => {
                    Statement::Blind((0..12).flat_map(|_| dice.events()).collect())
                }
                0..4 if is_layered => {
                    let one = seen.choose(&mut dice.random).map(std::slice::from_ref);
                    dice.merge(one.unwrap_or_default())
                }
                _ if is_layered => Statement::Blind(
                    dice.events()
                        .into_iter()
                        .take(if number == 1 { 10 } else { 1 })
                        .collect(),
                ),
                0..4 => dice.merge(&seen),
                4 => match dice.overwrite() {
                    Statement::Overwrite(_, rows) if dice.shape.key == KeyKind::TableWide => {
                        Statement::Overwrite(Scope::Table, rows)
                    }
                    overwrite => overwrite,
                },
                _ => Statement::Blind(dice.events()),
            };
            println!("{statement:?}");
            lake.execute_in(&session, &table_name(), &statement)
                .await
                .unwrap();
            model.record(uncommitted, statement.clone());
            statements.push(statement);
            if dice.shape.table_type == TableType::MergeOnRead && dice.random.random_ratio(1, 4) {
                lake.compact(true).await.unwrap();
            }
            seen = stored_in(lake, &session, &table_name()).await;
            let expected = model.latest().into_iter().map(|(row, _)| row);
            assert_eq!(
                Vec::from_iter(seen.iter().map(|it| it.row)),
                Vec::from_iter(expected)
            );
            check_count_and_key_hint(lake, &session, &seen, seen.choose(&mut dice.random)).await;
        }
        subject.check_snapshot().await;
        if dice.random.random_ratio(1, 5) {
            println!("ROLLBACK");
            assert!(session.rollback());
        } else {
            println!("COMMIT");
            let locks = lake
                .coordinator()
                .lock(&caller(), Vec::new())
                .await
                .unwrap();
            for (_, instant) in session.commit_under(locks).await.unwrap() {
                statements
                    .drain(..)
                    .for_each(|it| subject.model.record(instant, it));
            }
        }
        subject.check_snapshot().await;
        subject.check_counts().await;
        subject.check_buckets().await;
    }
    subject.check_storage().await;
    assert_eq!(subject.lake.node.worker.open_jobs(), 0);
}

async fn check_count_and_key_hint(
    lake: &Lake,
    session: &ClientSession,
    seen: &[Stored],
    wanted: Option<&Stored>,
) {
    let snapshots = session.snapshots(&[table_name()]).await.unwrap();
    let read = snapshots[0].read(&QueryKind::Snapshot).unwrap();
    let slices = read.slices();
    assert_eq!(
        slices.iter().map(|it| it.live_rows).sum::<u64>(),
        seen.len() as u64
    );
    let Some(Stored { record_key, .. }) = wanted else {
        return;
    };
    let options = ScanOptions {
        keys: Some(Arc::new(StringArray::from(vec![record_key.as_str()]))),
        extra_parts: 0,
    };
    let found = lake.scan(&read, &slices, &options).await.unwrap();
    let expected = seen
        .iter()
        .filter(|it| it.record_key == *record_key || found.contains(it));
    assert_eq!(Vec::from_iter(&found), Vec::from_iter(expected));
}

#[test]
fn of_two_that_change_one_key_the_first_to_commit_wins() {
    let delete = |id: i64| Statement::Merge(vec![Edit::Delete(row(id, 'a', 0), id.to_string())]);
    let delete_event = |id| Statement::Blind(vec![Edit::DeleteEvent(row(id, 'a', 7))]);
    let overwrite = |part| Statement::Overwrite(Scope::Partition(part), vec![row(8, part, 1)]);
    let upsert = |id, part, ts| upserts([row(id, part, ts)]);
    // The transaction's statement, the one that commits before it, and whether they conflict.
    let cases = [
        (upsert(1, 'a', 5), upsert(1, 'a', 6), true),
        (upsert(9, 'a', 5), upsert(9, 'a', 2), true),
        (upsert(1, 'a', 5), delete(1), true),
        (delete(1), upsert(1, 'a', 6), true),
        (upsert(9, 'a', 5), delete_event(9), true),
        (upsert(1, 'a', 5), overwrite('a'), true),
        (overwrite('a'), upsert(9, 'a', 5), true),
        (upsert(1, 'a', 5), upsert(2, 'a', 6), false),
        (upsert(1, 'a', 5), upsert(1, 'b', 6), false),
        (upsert(1, 'a', 5), upsert(1, 'a', 0), false),
        (upsert(1, 'a', 5), delete_event(9), false),
        (overwrite('a'), upsert(9, 'b', 5), false),
    ];
    for table_type in TABLE_TYPES {
        for (own, other, conflicts) in cases.clone() {
            run_alone(async {
                let case = format!("{table_type}: {own:?} after {other:?}");
                let mut subject = Subject::new(0, Shape::plain(table_type)).await;
                subject
                    .execute(upserts([row(1, 'a', 1), row(2, 'a', 1)]))
                    .await;
                let session = begin(&subject.lake).await;
                subject
                    .lake
                    .execute_in(&session, &table_name(), &own)
                    .await
                    .unwrap();
                subject.execute(other).await;
                // Moving rows between files changes none.
                subject.lake.cluster().await.unwrap();

                let locks = subject
                    .lake
                    .coordinator()
                    .lock(&caller(), Vec::new())
                    .await
                    .unwrap();
                match session.commit_under(locks).await {
                    Ok(instants) if !conflicts => subject.model.record(instants[0].1, own),
                    Err(error) if conflicts => {
                        assert_eq!(error.kind(), ErrorKind::Aborted, "{case}")
                    }
                    outcome => panic!("{case}: {outcome:?}"),
                }
                assert_eq!(session.transaction(), None);
                subject.check_snapshot().await;
            });
        }
    }
}

#[test]
fn the_snapshot_is_of_all_tables_at_the_first_statement_and_outlasts_a_clean() {
    run_alone(async {
        let shape = Shape::plain(TableType::CopyOnWrite);
        let lake = Lake::with_table(0, shape).await;
        let (mut spec, other) = (shape.spec(), TableName::new("default", "u"));
        spec.name = other.clone();
        lake.coordinator().create_table(&spec).await.unwrap();

        let session = begin(&lake).await;
        lake.upsert([row(1, 'a', 1)]).await;
        assert_eq!(stored_in(&lake, &session, &other).await, []);
        for ts in 2..5 {
            lake.upsert([row(1, 'a', ts)]).await;
        }
        lake.clean(1).await.unwrap();
        assert_eq!(seen_by(&lake, &session).await, [row(1, 'a', 1)]);
        commit(&session).await.unwrap();
        assert_eq!(seen_by(&lake, &session).await, [row(1, 'a', 4)]);
        assert!(lake.clean(1).await.unwrap().files_deleted > 0);
    });
}

#[test]
fn a_table_that_is_created_after_the_snapshot_is_empty_in_it() {
    run_alone(async {
        let lake = Machine::new(0).boot().await.unwrap();
        let (loser, winner) = (begin(&lake).await, begin(&lake).await);
        drop((loser.enter().await.unwrap(), winner.enter().await.unwrap()));
        let spec = Shape::plain(TableType::MergeOnRead).spec();
        lake.coordinator().create_table(&spec).await.unwrap();
        lake.upsert([row(1, 'a', 1)]).await;
        for (session, id) in [(&loser, 1), (&winner, 2)] {
            lake.execute_in(session, &table_name(), &upserts([row(id, 'a', 2)]))
                .await
                .unwrap();
            assert_eq!(seen_by(&lake, session).await, [row(id, 'a', 2)]);
        }
        assert_eq!(commit(&loser).await.unwrap_err().kind(), ErrorKind::Aborted);
        commit(&winner).await.unwrap();
        assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 1), row(2, 'a', 2)]);
    });
}

#[test]
fn many_small_statements_take_few_jobs_and_can_be_undone() {
    run_alone(async {
        let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
        let session = begin(&lake).await;
        let write = async |ids: std::ops::Range<i64>, ts| {
            for id in ids {
                let statement = upserts([row(id % 70, 'a', ts)]);
                lake.execute_in(&session, &table_name(), &statement)
                    .await
                    .unwrap();
            }
        };
        write(0..100, 1).await;
        let_background_work_run().await;
        assert!(lake.node.worker.open_jobs() < 40);
        let mark = session.mark();
        write(0..50, 2).await;
        session.undo_to(mark);
        commit(&session).await.unwrap();
        assert_eq!(
            lake.rows().await.unwrap(),
            Vec::from_iter((0..70).map(|id| row(id, 'a', 1)))
        );
        assert_eq!(lake.snapshot().await.timeline().len(), 2);
    });
}

#[test]
fn a_restore_aborts_the_transactions_that_saw_what_it_undid() {
    run_alone(async {
        let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
        lake.upsert([row(1, 'a', 1)]).await;
        lake.savepoint().await.unwrap();
        lake.upsert([row(2, 'a', 1)]).await;
        let (reader, writer) = (begin(&lake).await, begin(&lake).await);
        assert_eq!(seen_by(&lake, &reader).await.len(), 2);
        lake.execute_in(&writer, &table_name(), &upserts([row(3, 'a', 1)]))
            .await
            .unwrap();

        lake.coordinator()
            .restore(&caller(), &table_name(), None)
            .await
            .unwrap();
        let read = reader.snapshots(&[table_name()]).await;
        assert_eq!(read.unwrap_err().kind(), ErrorKind::Aborted);
        assert_eq!(
            commit(&writer).await.unwrap_err().kind(),
            ErrorKind::Aborted
        );
        assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 1)]);
    });
}

#[test]
fn a_table_that_has_changed_since_its_undrop_aborts_those_who_read_it_before() {
    run_alone(async {
        let (lake, name) = (
            Lake::with_table(0, Shape::plain(TableType::CopyOnWrite)).await,
            table_name(),
        );
        lake.upsert([row(1, 'a', 1)]).await;
        let reader = begin(&lake).await;
        assert_eq!(seen_by(&lake, &reader).await.len(), 1);
        lake.coordinator()
            .drop_table(&caller(), &name)
            .await
            .unwrap();
        lake.coordinator()
            .undrop_table(&caller(), &name)
            .await
            .unwrap();
        lake.upsert([row(1, 'a', 2)]).await;
        assert_eq!(
            reader.snapshots(&[name]).await.unwrap_err().kind(),
            ErrorKind::Aborted
        );
    });
}
