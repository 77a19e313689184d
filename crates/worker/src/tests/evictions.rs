//! What stays in the cache, and scans of what has left it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryStreamExt;
use grebe_hudi::{META_COLUMNS, Operation, TableType};
use grebe_tasks::WorkerChannel;

use super::rig::{Rig, numbers};
use crate::{ChangeFormat, CompactionTask, ScanRequest};

#[tokio::test]
async fn a_scan_keeps_the_columns_that_it_read_and_adds_those_of_the_next() {
    let mut rig = Rig::new(TableType::MergeOnRead);
    rig.upsert(&[(1, "base", 10), (2, "base", 20)]).await;
    let long = "long".repeat(100_000);
    rig.upsert(&[(1, "log", 11), (2, &long, 21)]).await;
    rig.rows().await;
    let memory = rig.worker.memory();
    memory.cache.shrink_to(200_000);

    let misses_of = async |name: &str, expected: [i64; 2]| {
        let column = META_COLUMNS.len() + rig.table.schema.index_of(name).unwrap();
        let request = ScanRequest::whole(&rig.table, &rig.slices(), vec![column]);
        let before = memory.cache_stats().misses;
        let batches: Vec<_> = rig.worker.scan(request).try_collect().await.unwrap();
        assert_eq!(numbers(&batches, name), expected);
        memory.cache_stats().misses - before
    };
    assert_eq!(misses_of("ts", [11, 21]).await, 1);
    assert_eq!(misses_of("id", [1, 2]).await, 1);
    assert_eq!(misses_of("ts", [11, 21]).await, 0);
    assert!(memory.cache_stats().bytes < 200_000);
}

/// The bytes of base files that it takes to read the user's columns.
async fn bytes_to_read(rig: &Rig) -> u64 {
    let columns = Vec::from_iter(META_COLUMNS.len()..rig.table.stored_columns().len());
    let request = ScanRequest::whole(&rig.table, &rig.slices(), columns);
    let counters = Arc::clone(&request.counters);
    rig.worker
        .scan(request)
        .try_collect::<Vec<_>>()
        .await
        .unwrap();
    counters.bytes_read.load(Relaxed)
}

#[tokio::test]
async fn a_compaction_keeps_columns_in_memory_only_if_their_rows_are_in_demand() {
    for is_followed in [true, false] {
        let mut rig = Rig::new(TableType::MergeOnRead);
        rig.upsert(&Vec::from_iter((0..1000).map(|id| (id, "old", 1))))
            .await;
        rig.worker
            .prepare_for_changes(&rig.table, &rig.slices())
            .await
            .unwrap();
        assert_eq!(bytes_to_read(&rig).await, 0);
        for id in 0..4 {
            let commit = rig.upsert(&[(id, "new", 2)]).await;
            if is_followed {
                let changes = rig.worker.changes(commit, ChangeFormat::Typed);
                changes.try_collect::<Vec<_>>().await.unwrap();
            }
        }
        let task = CompactionTask {
            table: rig.table.clone(),
            instant: rig.next_instant(),
            number: 0,
            slice: rig.slices().remove(0),
        };
        let stat = rig.worker.channel().compact(task).await.unwrap();
        rig.commit(Operation::Compact, vec![stat], &[]);
        assert_eq!(bytes_to_read(&rig).await == 0, is_followed);
    }
}
