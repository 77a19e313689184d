//! What each table service promises, one story at a time.

use std::collections::BTreeSet;

use grebe_base::ErrorKind;
use grebe_coordinator::{
    Change, CompactionKind, CompactionState, QueryKind, WriteMode, WriteTarget,
};
use grebe_hudi::{Action, Operation, TableType};

use crate::lake::{Lake, ScanOptions, caller, eventually, yield_times};
use crate::model::{Edit, Statement};
use crate::rows::{Row, Shape, TABLE_TYPES, row, table_name, upsert_batch};
use crate::subject::{Subject, assert_same};
use crate::tended::{SHORT_TIMELINE, replay_changes};
use crate::trials::run_alone;

const HOUR: i64 = 60 * 60 * 1000;

fn merge_on_read() -> Shape {
    Shape::plain(TableType::MergeOnRead)
}

async fn begin_upsert(lake: &Lake, row: Row) -> grebe_coordinator::Write {
    let table = lake.coordinator().table(&table_name()).await.unwrap();
    let mut write = lake
        .coordinator()
        .begin_write(WriteTarget::Table(&table), WriteMode::Merge)
        .await
        .unwrap();
    write
        .push(Change::Upsert, upsert_batch(&[row], vec![false]))
        .await
        .unwrap();
    write
}

#[tokio::test]
async fn a_write_that_began_first_and_commits_last_is_in_the_next_range_once() {
    for table_type in TABLE_TYPES {
        let mut subject = Subject::new(1, Shape::plain(table_type)).await;
        let (early, late) = (row(2, 'a', 1), row(1, 'a', 1));
        let slow = begin_upsert(&subject.lake, late).await;
        let (_, end) = subject.upsert(early).await;
        let lake = &subject.lake;
        assert_eq!(
            replay_changes(&lake.node.worker, &lake.snapshot().await, None, vec![]).await,
            Ok(vec![early])
        );

        slow.commit(&caller()).await.unwrap();
        let snapshot = lake.snapshot().await;
        assert_eq!(
            replay_changes(&lake.node.worker, &snapshot, Some(end), vec![]).await,
            Ok(vec![late])
        );
        let kind = QueryKind::Incremental {
            after: Some(end),
            until: None,
        };
        let changed = subject
            .query(&snapshot, kind, &ScanOptions::default())
            .await;
        assert_eq!(changed.iter().map(|it| it.row).collect::<Vec<_>>(), [late]);
    }
}

#[tokio::test]
async fn a_write_staged_before_a_compaction_survives_cleaning_and_the_next() {
    let mut subject = Subject::new(1, merge_on_read()).await;
    subject.upsert(row(1, 'a', 1)).await;
    subject.upsert(row(2, 'a', 1)).await;
    let lake = &subject.lake;
    let slow = begin_upsert(lake, row(1, 'a', 2)).await;
    assert_eq!(lake.compact(true).await, Ok(1));
    slow.commit(&caller()).await.unwrap();
    lake.clean(1).await.unwrap();
    assert_eq!(lake.compact(true).await, Ok(1));
    assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 2), row(2, 'a', 1)]);
}

#[tokio::test]
async fn a_query_keeps_its_files_until_it_ends() {
    let mut subject = Subject::new(1, Shape::plain(TableType::CopyOnWrite)).await;
    let (first, _) = subject.upsert(row(1, 'a', 1)).await;
    subject.upsert(row(1, 'a', 2)).await;
    let read = subject
        .lake
        .snapshot()
        .await
        .read(&QueryKind::AsOf(first))
        .unwrap();
    for ts in 3..8 {
        subject.upsert(row(1, 'a', ts)).await;
    }
    let lake = &subject.lake;
    assert_eq!(lake.clean(1).await.unwrap().files_deleted, 0);
    let found = lake
        .scan(&read, &read.slices(), &ScanOptions::default())
        .await;
    assert_same(
        &found.unwrap(),
        &subject.model.as_of(first),
        "the slow query",
    );

    drop(read);
    assert_eq!(lake.clean(1).await.unwrap().files_deleted, 5);
    assert_eq!(lake.data_files().await.len(), 2);
}

#[tokio::test]
async fn cleaned_history_is_refused_with_the_oldest_usable_time_also_after_a_restart() {
    for table_type in TABLE_TYPES {
        let mut subject = Subject::new(1, Shape::plain(table_type)).await;
        let mut times = Vec::new();
        for ts in 1..=5 {
            times.push(subject.upsert(row(1, 'a', ts)).await);
        }
        subject.lake.clean(2).await.unwrap();
        subject.lake = subject.lake.restart().await;

        let (snapshot, (oldest, oldest_end)) = (subject.lake.snapshot().await, times[2]);
        let refusal = snapshot.read(&QueryKind::AsOf(times[0].0)).unwrap_err();
        assert!(
            refusal
                .message()
                .ends_with(&format!("the oldest usable time is {oldest}")),
            "{refusal}"
        );
        for after in [None, Some(times[1].1)] {
            let refusal = snapshot.changes(after, None).unwrap_err();
            assert!(
                refusal.message().ends_with(&oldest_end.to_string()),
                "{refusal}"
            );
        }
        subject
            .check(QueryKind::AsOf(oldest), &ScanOptions::default())
            .await;
        let kind = QueryKind::Incremental {
            after: Some(oldest_end),
            until: Some(times[3].1),
        };
        subject.check(kind, &ScanOptions::default()).await;
    }
}

#[tokio::test]
async fn with_no_setting_a_table_compacts_archives_and_after_a_day_cleans() {
    let mut subject = Subject::with_properties(1, merge_on_read(), &[]).await;
    let (first, first_end) = subject.upsert(row(0, 'a', 0)).await;
    for step in 1..70 {
        subject.upsert(row(step % 7, 'a', step)).await;
    }
    let lake = &subject.lake;
    eventually("few logs and instants are left", async || {
        let active = lake.snapshot().await.timeline().len();
        lake.slices().await[0].logs.len() <= 10 && active <= 30
    })
    .await;
    subject.lake = subject.lake.restart().await;
    let whole = subject
        .lake
        .snapshot()
        .await
        .whole_timeline()
        .await
        .unwrap();
    assert_eq!(
        whole
            .iter()
            .filter(|it| it.operation == Some(Operation::Upsert))
            .count(),
        70
    );
    subject
        .check(QueryKind::AsOf(first), &ScanOptions::default())
        .await;
    let kind = QueryKind::Incremental {
        after: Some(first_end),
        until: None,
    };
    subject.check(kind, &ScanOptions::default()).await;

    subject.lake.machine.clock.advance(24 * HOUR + 1000);
    // The last ten commits always stay, with all the logs that compaction was behind at the time.
    for step in 100..110 {
        subject.upsert(row(1, 'a', step)).await;
    }
    let lake = &subject.lake;
    eventually("old files are cleaned", async || {
        lake.data_files().await.len() < 30
    })
    .await;
    assert!(lake.snapshot().await.read(&QueryKind::AsOf(first)).is_err());
    subject.check_snapshot().await;
}

#[tokio::test]
async fn a_failed_compaction_shows_its_error_and_is_retried_until_it_runs_once() {
    let mut subject = Subject::new(1, merge_on_read()).await;
    subject.upsert(row(1, 'a', 1)).await;
    subject.upsert(row(1, 'a', 2)).await;
    subject.lake = subject.lake.restart().await;
    let (lake, files) = (&subject.lake, subject.lake.machine.table_files());
    let log = lake
        .data_files()
        .await
        .into_iter()
        .find(|path| path.contains(".log."))
        .unwrap();
    let content = files.get(&log).await.unwrap();
    files.delete(std::slice::from_ref(&log)).await.unwrap();

    lake.compact(false).await.unwrap();
    let record = async || {
        lake.coordinator()
            .compactions()
            .await
            .unwrap()
            .pop()
            .unwrap()
            .1
    };
    eventually("it has failed twice", async || {
        let record = record().await;
        record.state == CompactionState::Failed && record.attempts >= 2
    })
    .await;
    assert!(record().await.error.unwrap().contains(&log));

    files.put(&log, content).await.unwrap();
    eventually("it succeeds", async || {
        record().await.state == CompactionState::Succeeded
    })
    .await;
    let record = record().await;
    assert_eq!((record.kind, record.error), (CompactionKind::Major, None));
    assert_eq!(
        record.partitions["part=a"],
        BTreeSet::from(["local".into()])
    );
    let timeline = lake.snapshot().await.timeline();
    assert_eq!(
        timeline
            .iter()
            .filter(|it| it.operation == Some(Operation::Compact))
            .count(),
        1
    );
    subject.check_snapshot().await;
}

#[test]
fn clustering_gets_through_a_steady_stream_of_writes_to_its_inputs() {
    run_alone(cluster_beside_writers());
}

async fn cluster_beside_writers() {
    for table_type in TABLE_TYPES {
        let mut subject = Subject::new(1, Shape::plain(table_type)).await;
        subject
            .write((0..20).map(|id| Edit::Upsert(row(id, 'a', 0))))
            .await;
        let (lake, done) = (&subject.lake, std::cell::Cell::new(false));
        let cluster = async {
            yield_times(5).await;
            assert_eq!(lake.cluster().await, Ok(1));
            done.set(true);
        };
        let write = async |id: i64| {
            let mut written = Vec::new();
            while !done.get() {
                let statement =
                    Statement::Blind(vec![Edit::Upsert(row(id, 'a', written.len() as i64))]);
                written.push((lake.execute(&statement).await.unwrap(), statement));
            }
            written
        };
        let ((), first, second, third) = futures::join!(cluster, write(1), write(2), write(3));
        for (outcome, statement) in [first, second, third].concat() {
            subject.record(&outcome, statement);
        }
        subject.check_snapshot().await;
        let timeline = subject.lake.snapshot().await.timeline();
        assert_eq!(
            timeline
                .iter()
                .filter(|it| it.instant.action == Action::Rollback)
                .count(),
            2
        );
        subject.check_storage().await;
    }
}

#[tokio::test]
async fn clustering_merges_small_groups() {
    let mut subject = Subject::new(1, merge_on_read()).await;
    subject
        .write((0..4).map(|id| Edit::Upsert(row(id, 'a', 9))))
        .await;
    // A row that must win with a lower ordering value moves to a new group.
    subject
        .execute(Statement::Merge(vec![Edit::Update(
            row(1, 'a', 1),
            "1".into(),
        )]))
        .await;
    assert_eq!(subject.lake.slices().await.len(), 2);

    let cluster = async || {
        subject
            .lake
            .coordinator()
            .cluster(&table_name(), |_| true, &[])
            .await
            .unwrap()
    };
    let outcome = cluster().await;
    assert_eq!((outcome.input_groups, outcome.output_groups), (2, 1));
    assert_eq!(cluster().await.instant, None);
    subject.check_snapshot().await;
}

#[tokio::test]
async fn a_restore_brings_back_rows_and_tombstones_through_cleaning() {
    for table_type in TABLE_TYPES {
        let mut subject =
            Subject::with_properties(1, Shape::plain(table_type), &SHORT_TIMELINE).await;
        subject
            .write([
                Edit::Upsert(row(1, 'a', 1)),
                Edit::DeleteEvent(row(2, 'a', 5)),
            ])
            .await;
        let (_, end) = subject.upsert(row(3, 'b', 1)).await;
        let savepoint = subject.lake.savepoint().await.unwrap();
        subject
            .write([
                Edit::DeleteEvent(row(1, 'a', 9)),
                Edit::Upsert(row(2, 'a', 9)),
            ])
            .await;
        subject.lake.cluster().await.unwrap();
        for ts in 2..9 {
            subject.upsert(row(3, 'b', ts)).await;
        }
        subject.lake.clean(1).await.unwrap();
        let later = subject.lake.savepoint().await.unwrap();

        let (coordinator, table) = (subject.lake.coordinator(), table_name());
        let refusal = coordinator
            .restore(&caller(), &table, Some(savepoint))
            .await
            .unwrap_err();
        assert!(refusal.message().contains(&later.to_string()), "{refusal}");
        coordinator
            .delete_savepoint(&table, Some(later))
            .await
            .unwrap();
        assert_eq!(
            coordinator.restore(&caller(), &table, None).await,
            Ok(savepoint)
        );
        subject.model.restore(savepoint);
        subject.lake = subject.lake.restart().await;

        let across = subject
            .lake
            .snapshot()
            .await
            .changes(Some(end), None)
            .unwrap_err();
        assert_eq!(across.kind(), ErrorKind::InvalidArgument);
        subject
            .write([row(1, 'a', 2), row(2, 'a', 4)].map(Edit::Upsert))
            .await;
        assert_eq!(
            subject.lake.rows().await.unwrap(),
            [row(1, 'a', 2), row(3, 'b', 1)]
        );
        subject.lake.check_listing().await;
    }
}

#[tokio::test]
async fn tombstone_files_are_merged_and_each_tombstone_expires_in_its_own_time() {
    let properties = [
        ("grebe.tombstone.retention", "2h"),
        ("hoodie.clean.automatic", "false"),
    ];
    let mut subject = Subject::with_properties(1, merge_on_read(), &properties).await;
    for id in 0..12 {
        subject.write([Edit::DeleteEvent(row(id, 'a', 5))]).await;
        subject
            .lake
            .machine
            .clock
            .advance(if id == 5 { HOUR } else { 10 });
    }
    subject.upsert(row(100, 'a', 1)).await;
    subject.lake.clean(1).await.unwrap();
    let lake = subject.lake.restart().await;
    let side_files = async || {
        lake.paths_on_storage(|path| path.contains("/tombstones/"))
            .await
            .len()
    };
    assert_eq!(side_files().await, 1);

    let ids_after_late_rows = async || {
        lake.upsert((0..12).map(|id| row(id, 'a', 1))).await;
        lake.rows()
            .await
            .unwrap()
            .iter()
            .map(|row| row.id)
            .collect::<Vec<_>>()
    };
    assert_eq!(ids_after_late_rows().await, [100]);
    lake.machine.clock.advance(HOUR + HOUR / 2);
    assert_eq!(ids_after_late_rows().await, [0, 1, 2, 3, 4, 5, 100]);
    lake.machine.clock.advance(HOUR);
    lake.clean(1).await.unwrap();
    assert_eq!(side_files().await, 0);
    assert_eq!(ids_after_late_rows().await.len(), 13);
}
