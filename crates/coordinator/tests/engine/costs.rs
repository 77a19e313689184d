//! What work costs, in counted bytes and calls.

use futures::future::join_all;
use grebe_coordinator::QueryKind;
use grebe_hudi::TableType;
use grebe_storage::testing::Counters;

use crate::lake::{Lake, ScanOptions};
use crate::model::{Edit, Statement};
use crate::rows::{Shape, TABLE_TYPES, row};
use crate::subject::Subject;

const WARM_UP: i64 = 12;

fn bytes_moved(before: Counters, after: Counters) -> u64 {
    (after.bytes_read - before.bytes_read) + (after.bytes_written - before.bytes_written)
}

/// The bytes read and written by an upsert of 90 old keys, spread over the table, and 10 new ones.
async fn cost_of_small_upsert(table_rows: i64) -> u64 {
    let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
    lake.upsert((0..table_rows).map(|id| row(id, 'a', 1))).await;
    let hundred_rows = |round: i64| {
        let old = (0..90).map(move |index| index * (table_rows / 90) + round);
        let new = (0..10).map(move |index| table_rows + round * 10 + index);
        old.chain(new).map(|id| row(id, 'a', 2))
    };
    // The index is built in memory once the key file's pages have cost as much.
    for round in 0..WARM_UP {
        lake.upsert(hundred_rows(round)).await;
    }
    let before = lake.machine.disk.counters();
    lake.upsert(hundred_rows(WARM_UP)).await;
    let after = lake.machine.disk.counters();
    assert_eq!(
        lake.rows().await.unwrap().len() as i64,
        table_rows + 10 * (WARM_UP + 1)
    );
    bytes_moved(before, after)
}

#[tokio::test]
async fn a_small_upsert_costs_the_same_on_a_table_ten_times_as_large() {
    let small = cost_of_small_upsert(5_000).await;
    let large = cost_of_small_upsert(50_000).await;
    println!("{small} bytes on the small table, {large} on the large");
    assert!(small > 0 && large * 10 <= small * 11);
}

#[tokio::test]
async fn writes_and_queries_never_list_storage() {
    for table_type in TABLE_TYPES {
        let mut subject = Subject::new(0, Shape::plain(table_type)).await;
        for round in 0..3 {
            let before = subject.lake.machine.disk.counters();
            let edits = vec![
                Edit::Upsert(row(1, 'a', round)),
                Edit::Upsert(row(round, 'b', round)),
                Edit::DeleteEvent(row(round - 1, 'b', round)),
            ];
            subject.execute(Statement::Blind(edits)).await;
            let (requested, completed) = subject.times().await[1];
            for kind in [
                QueryKind::Snapshot,
                QueryKind::AsOf(requested),
                QueryKind::Incremental {
                    after: Some(completed),
                    until: None,
                },
            ] {
                subject.check(kind, &ScanOptions::default()).await;
            }
            subject.check_read_optimized(false).await;
            assert_eq!(
                subject.lake.machine.disk.counters().listings,
                before.listings
            );
            subject.lake = subject.lake.restart().await;
        }
    }
}

#[tokio::test]
async fn sixteen_writers_share_instants() {
    for table_type in TABLE_TYPES {
        let lake = Lake::with_table(0, Shape::plain(table_type)).await;
        let writes = (1..=16).map(|writer| lake.upsert([row(0, 'a', writer), row(writer, 'a', 0)]));
        let outcomes = join_all(writes).await;
        let instants = outcomes
            .iter()
            .map(|outcome| outcome.instant.unwrap().requested);
        let instants: std::collections::BTreeSet<_> = instants.collect();
        assert!(instants.len() <= 3, "{instants:?}");
        let mut expected = vec![row(0, 'a', 16)];
        expected.extend((1..=16).map(|writer| row(writer, 'a', 0)));
        assert_eq!(lake.rows().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn copy_on_write_rewrites_only_the_groups_that_a_commit_touches() {
    let shape = Shape {
        target_file_bytes: Some(32 * 1024),
        ..Shape::plain(TableType::CopyOnWrite)
    };
    let lake = Lake::with_table(0, shape).await;
    lake.upsert((0..10_000).map(|id| row(id, 'a', 1))).await;
    let before = lake.slices().await;
    assert!(before.len() >= 3, "{} file groups", before.len());
    // The second row is late, so its group has no reason to change.
    lake.upsert([row(0, 'a', 2), row(9_999, 'a', 0)]).await;
    let after = lake.slices().await;
    assert_eq!(after.len(), before.len());
    assert_eq!(
        after.iter().filter(|slice| !before.contains(slice)).count(),
        1
    );
    assert!(after.iter().all(|slice| slice.logs.is_empty()));
}

#[tokio::test]
async fn file_groups_fill_to_the_target_size_and_then_split() {
    const TARGET: u64 = 64 * 1024;
    for table_type in TABLE_TYPES {
        let shape = Shape {
            target_file_bytes: Some(TARGET),
            ..Shape::plain(table_type)
        };
        let lake = Lake::with_table(0, shape).await;
        for id in 0..5 {
            lake.upsert([row(id, 'a', 1)]).await;
        }
        assert_eq!(lake.slices().await.len(), 1, "small commits share a group");
        for ids in [5..10_000, 10_000..11_000, 11_000..20_000] {
            lake.upsert(ids.map(|id| row(id, 'a', 1))).await;
        }
        if table_type == TableType::MergeOnRead {
            lake.compact(true).await.unwrap();
        }
        let sizes: Vec<_> = lake
            .slices()
            .await
            .iter()
            .map(|slice| slice.bytes())
            .collect();
        let mean = sizes.iter().sum::<u64>() / sizes.len() as u64;
        assert!(sizes.len() > 2 && mean > TARGET / 3, "{sizes:?}");
        assert!(sizes.iter().all(|&size| size < TARGET * 3 / 2), "{sizes:?}");
        assert_eq!(lake.rows().await.unwrap().len(), 20_000);
    }
}
