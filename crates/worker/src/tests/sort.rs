use futures::{StreamExt, TryStreamExt, stream};
use grebe_hudi::TableType;

use super::rig::{MEMORY_BYTES, Rig, batch, numbers};

#[tokio::test]
async fn a_sort_larger_than_memory_is_stable_and_stays_in_its_share() {
    let rig = Rig::new(TableType::MergeOnRead);
    let (rows, memory) = (60_000, rig.worker.memory().clone());
    let ts = |id: i64| id * 7919 % 1009;
    let padding = "x".repeat(400);
    assert!(rows as usize * padding.len() > 2 * MEMORY_BYTES);
    let input = (0..rows).step_by(500).map(move |first| {
        assert!(memory.try_take(MEMORY_BYTES / 2), "the sort holds too much");
        memory.give_back(MEMORY_BYTES / 2);
        Ok(batch(
            (first..first + 500).map(|id| (id, padding.as_str(), ts(id))),
        ))
    });
    let sorted = rig.worker.sort(stream::iter(input).boxed(), vec![2]);
    let sorted: Vec<_> = sorted.try_collect().await.unwrap();

    let mut expected: Vec<_> = (0..rows).collect();
    expected.sort_by_key(|id| ts(*id));
    assert!(numbers(&sorted, "id") == expected);
    assert!(rig.pool_is_free());
}

#[tokio::test]
async fn a_sort_that_is_dropped_gives_its_memory_back() {
    let rig = Rig::new(TableType::MergeOnRead);
    let input = [batch([]), batch([(2, "", 0), (1, "", 0)])].map(Ok);
    let mut sorted = rig.worker.sort(stream::iter(input).boxed(), vec![0]);
    let first = sorted.try_next().await.unwrap().unwrap();
    assert_eq!(numbers(&[first], "id"), [1, 2]);
    assert!(!rig.pool_is_free());
    drop(sorted);
    assert!(rig.pool_is_free());
}
