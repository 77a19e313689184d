use std::sync::Arc;

use grebe_hudi::{COMMIT_TIME, FileSlice, Operation, TableType, file_path};

use super::rig::{Rig, texts};
use crate::{CompactionTask, LogMerge};

/// Merges the logs of the first group, and gives its slice as it was.
async fn merge(rig: &mut Rig) -> Arc<FileSlice> {
    let slice = rig.slices().remove(0);
    let task = CompactionTask {
        table: rig.table.clone(),
        instant: rig.next_instant(),
        number: 0,
        slice: Arc::clone(&slice),
    };
    let stat = rig.run(LogMerge(task)).await.unwrap();
    rig.commit(Operation::LogCompact, vec![stat], &[]);
    assert_eq!(rig.slices()[0].logs.len(), 1);
    slice
}

/// A reader that lists the folder also meets whichever older logs the cleaner has left.
#[tokio::test]
async fn a_merged_log_is_right_on_top_of_any_of_the_older_logs() {
    let mut rig = Rig::new(TableType::MergeOnRead);
    rig.upsert(&[(1, "base", 1), (2, "base", 1), (3, "base", 1)])
        .await;
    rig.upsert(&[(1, "high", 9), (4, "high", 9), (5, "brief", 1)])
        .await;
    rig.update(1, "lowered", 2).await;
    rig.delete([2, 4, 5]).await;
    let mut older = merge(&mut rig).await.logs.clone();
    rig.upsert(&[(2, "back", 1), (4, "back", 0), (6, "new", 1)])
        .await;
    let expected = rig.rows().await;
    assert_eq!(Vec::from_iter(expected.keys().copied()), [1, 2, 3, 4, 6]);
    assert_eq!(expected[&1].0, "lowered");
    older.extend(merge(&mut rig).await.logs.clone());

    rig.restart();
    let merged = rig.slices().remove(0);
    for kept in 0..1 << older.len() {
        let logs = (0..older.len()).filter(|at| kept >> at & 1 == 1);
        let listed = FileSlice {
            logs: logs
                .map(|at| older[at].clone())
                .chain(merged.logs.clone())
                .collect(),
            ..FileSlice::clone(&merged)
        };
        assert_eq!(rig.rows_of(&[Arc::new(listed)]).await, expected, "{kept:b}");
    }
}

#[tokio::test]
async fn logs_that_cancel_out_merge_into_one_with_no_rows() {
    let mut rig = Rig::new(TableType::MergeOnRead);
    rig.upsert(&[(1, "base", 1)]).await;
    let expected = rig.rows().await;
    merge(&mut rig).await;
    rig.upsert(&[(2, "brief", 5)]).await;
    rig.delete([2]).await;
    merge(&mut rig).await;
    rig.restart();
    assert_eq!(
        (rig.slices()[0].logs[0].rows, rig.rows().await),
        (0, expected)
    );
    rig.upsert(&[(2, "back", 1)]).await;
    assert_eq!(rig.rows().await[&2].0, "back");
}

#[tokio::test]
async fn rows_keep_their_meta_columns() {
    let mut rig = Rig::new(TableType::MergeOnRead);
    for id in 0..4 {
        rig.upsert(&[(id, "a", 1)]).await;
    }
    let before = merge(&mut rig).await;
    rig.restart();
    let (before, after) = (rig.scan(&[before]).await, rig.scan(&rig.slices()).await);
    assert_eq!(texts(&after, COMMIT_TIME).len(), 4);
    assert_eq!(before, after);
}

#[tokio::test]
async fn a_reader_of_the_older_logs_and_a_writer_both_keep_their_state() {
    let mut rig = Rig::new(TableType::MergeOnRead);
    for ts in 0..4 {
        rig.upsert(&[(1, "old", ts)]).await;
    }
    let older = merge(&mut rig).await;
    let merged = rig.slices().remove(0);

    // Only the merged state is left of these, so a rebuild would fail.
    let superseded = older.logs[..2].iter().chain(&merged.logs);
    let paths: Vec<_> = superseded
        .clone()
        .map(|log| file_path("", &log.name))
        .collect();
    rig.worker
        .store(&rig.table)
        .unwrap()
        .delete(&paths)
        .await
        .unwrap();
    for path in &paths {
        let key = crate::log::LogBlock::cache_key(&rig.table, path, 0);
        rig.worker.memory.remember(key, Arc::new(()), 0);
    }
    for ts in 4..7 {
        rig.upsert(&[(1, "new", ts)]).await;
        assert_eq!(rig.rows_of(std::slice::from_ref(&older)).await[&1].1, 3);
        assert_eq!(rig.rows().await[&1].1, ts);
    }
}
