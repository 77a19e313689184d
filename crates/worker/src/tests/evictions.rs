//! Scans of logs whose blocks have left the cache.

use futures::TryStreamExt;
use grebe_hudi::{META_COLUMNS, TableType};

use super::rig::{Rig, numbers};
use crate::ScanRequest;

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
