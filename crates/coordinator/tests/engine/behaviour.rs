//! Promises that random histories seldom or never reach: time, damage, and the claim on a warehouse.

use std::sync::Arc;

use grebe_base::ErrorKind;
use grebe_coordinator::QueryKind;
use grebe_hudi::{DataFileName, State, TableType};

use crate::lake::{Lake, START_MILLIS, ScanOptions, WAREHOUSE};
use crate::model::{Edit, Scope, Statement};
use crate::rows::{Shape, TABLE_TYPES, row};

const HOUR: i64 = 60 * 60 * 1000;
const DAY: i64 = 24 * HOUR;

/// The clock stands still unless moved, so a write that waited for it would never end.
#[tokio::test]
async fn instants_rise_when_the_clock_goes_back() {
    let mut lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
    lake.machine.clock.advance(HOUR);
    let mut times = Vec::new();
    for ts in 0..4 {
        let instant = lake.upsert([row(1, 'a', ts)]).await.instant.unwrap();
        let State::Completed(completed) = instant.state else {
            panic!("{instant:?}");
        };
        times.extend([instant.requested, completed]);
        lake.machine.clock.advance(-HOUR);
        if ts == 1 {
            lake = lake.restart().await;
        }
    }
    assert_eq!(times[0].unix_millis(), START_MILLIS + HOUR);
    assert_eq!(times[0].to_string(), "20300101010000000");
    assert!(times.is_sorted_by(|a, b| a < b), "{times:?}");
    assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 3)]);
}

#[tokio::test]
async fn a_tombstone_holds_off_older_rows_for_seven_days() {
    for table_type in TABLE_TYPES {
        for restart in [false, true] {
            let mut lake = Lake::with_table(0, Shape::plain(table_type)).await;
            lake.upsert([row(1, 'a', 1)]).await;
            let deletes = [row(1, 'a', 5), row(2, 'b', 5)].map(Edit::DeleteEvent);
            lake.execute(&Statement::Blind(deletes.into()))
                .await
                .unwrap();
            if table_type == TableType::MergeOnRead {
                lake.compact(true).await.unwrap();
            }
            let late = [row(1, 'a', 4), row(2, 'b', 4)];
            for (wait, expected) in [(7 * DAY - HOUR, &late[..0]), (2 * HOUR, &late[..])] {
                lake.machine.clock.advance(wait);
                if restart {
                    lake = lake.restart().await;
                }
                lake.upsert(late).await;
                assert_eq!(lake.rows().await.unwrap(), expected);
            }
        }
    }
}

/// The compaction moves the greater value into a base file, where it would beat the later log row.
#[tokio::test]
async fn an_update_lowers_an_ordering_value_under_a_pending_compaction() {
    let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
    lake.upsert([row(1, 'a', 1), row(2, 'b', 1)]).await;
    lake.upsert([row(1, 'a', 9), row(2, 'b', 9)]).await;
    let lake = lake.restart().await;
    // The plan stays pending for as long as the other partition's log is missing.
    let files = lake.machine.table_files();
    let log = lake
        .paths_on_storage(|path| path.starts_with("part=b") && path.contains(".log."))
        .await;
    let log = Vec::from_iter(log);
    let content = files.get(&log[0]).await.unwrap();
    files.delete(&log).await.unwrap();
    lake.compact(true).await.unwrap_err();

    let update = Statement::Merge(vec![Edit::Update(row(1, 'a', 5), "1".into())]);
    lake.execute(&update).await.unwrap();
    files.put(&log[0], content).await.unwrap();
    lake.settle().await;
    assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 5), row(2, 'b', 9)]);
}

#[tokio::test]
async fn a_lookup_by_key_in_an_earlier_snapshot_finds_the_row_as_it_was() {
    let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
    lake.upsert([row(1, 'a', 1)]).await;
    lake.upsert([row(1, 'a', 2)]).await;
    let read = lake.snapshot().await.read(&QueryKind::Snapshot).unwrap();
    lake.upsert([row(1, 'a', 3)]).await;
    assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 3)]);
    let by_key = ScanOptions {
        keys: Some(Arc::new(vec!["1"].into())),
        extra_parts: 0,
    };
    let found = lake.scan(&read, &read.slices(), &by_key).await.unwrap();
    let found: Vec<_> = found.iter().map(|stored| stored.row).collect();
    assert_eq!(found, [row(1, 'a', 2)]);
}

#[tokio::test]
async fn a_locked_write_counts_the_rows_that_it_ignored_or_replaced() {
    for table_type in TABLE_TYPES {
        let lake = Lake::with_table(0, Shape::plain(table_type)).await;
        lake.upsert([row(1, 'a', 5), row(2, 'a', 5), row(3, 'b', 5)])
            .await;
        let edits = [row(1, 'a', 4), row(2, 'a', 5), row(4, 'a', 0)].map(Edit::Upsert);
        let merged = lake.execute(&Statement::Merge(edits.into())).await.unwrap();
        assert_eq!((merged.rows_sent, merged.rows_ignored), (3, 1));
        let truncate = Statement::Overwrite(Scope::Partition('a'), Vec::new());
        assert_eq!(lake.execute(&truncate).await.unwrap().rows_replaced, 3);
        assert_eq!(lake.rows().await.unwrap(), [row(3, 'b', 5)]);
    }
}

#[tokio::test]
async fn a_damaged_or_missing_data_file_is_data_loss_that_names_it() {
    let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
    lake.upsert([row(1, 'a', 1), row(2, 'a', 1)]).await;
    lake.upsert([row(1, 'a', 2)]).await;
    lake.node.shutdown().await;
    let mut files = lake.machine.table_files().list("part=a").await.unwrap();
    files.retain(|file| DataFileName::parse(file.path.trim_start_matches("part=a/")).is_some());
    assert_eq!(files.len(), 2, "a base file and a log");

    for path in files.into_iter().map(|file| file.path) {
        for damage in ["missing", "empty", "cut short", "zeroed"] {
            let machine = lake.machine.fork(0);
            let store = machine.table_files();
            let whole = store.get(&path).await.unwrap();
            match damage {
                "missing" => store.delete(std::slice::from_ref(&path)).await,
                "empty" => store.put(&path, whole.slice(..0)).await,
                "cut short" => store.put(&path, whole.slice(..whole.len() - 1)).await,
                _ => store.put(&path, vec![0; whole.len()].into()).await,
            }
            .unwrap();
            let lake = machine.boot().await.unwrap();
            let write = Statement::Blind(vec![Edit::Upsert(row(1, 'a', 3))]);
            for error in [
                lake.rows().await.unwrap_err(),
                lake.execute(&write).await.unwrap_err(),
                lake.compact(true).await.unwrap_err(),
            ] {
                assert_eq!(error.kind(), ErrorKind::DataLoss, "{damage}: {error}");
                assert!(error.message().contains(&path), "{damage} {path}: {error}");
            }
        }
    }
}

#[tokio::test]
async fn a_second_node_is_refused_until_the_first_stops() {
    let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
    let before = lake.machine.disk.counters();
    let Err(refusal) = lake.machine.boot().await else {
        panic!("two nodes share a warehouse");
    };
    assert!(refusal.message().contains(WAREHOUSE), "{refusal}");
    assert_eq!(
        lake.machine.disk.counters().bytes_written,
        before.bytes_written
    );
    lake.upsert([row(1, 'a', 1)]).await;
    assert_eq!(lake.restart().await.rows().await.unwrap(), [row(1, 'a', 1)]);
}
