use grebe_base::ErrorKind;
use grebe_hudi::{COMMIT_TIME, TableType};

use super::rig::{MEMORY_BYTES, Rig, batch, numbers, texts};
use crate::Change;

#[tokio::test]
async fn more_rows_than_memory_are_sorted_and_dealt_evenly() {
    let mut rig = Rig::new(TableType::MergeOnRead);
    let padding = "x".repeat(MEMORY_BYTES / 10_000);
    let rows = batch((0..12_001).map(|id| (id, padding.as_str(), id * 7919 % 100_003)));
    rig.write(Change::Upsert, rows).await;
    rig.delete([3, 4]).await;
    rig.update(5, "moved to a group of its own", -1).await;
    rig.upsert(&[(6, "new", 200_000), (20_000, "new", 7)]).await;
    let before = rig.rows().await;

    rig.cluster(7, &["TS"]).await.unwrap();
    rig.restart();
    assert!(rig.rows().await == before);
    let slices = rig.slices();
    let sizes: Vec<_> = slices.iter().map(|it| it.live_rows).collect();
    assert_eq!(sizes, [1715, 1715, 1714, 1714, 1714, 1714, 1714]);
    assert!(numbers(&rig.scan(&slices).await, "ts").is_sorted());

    let first = rig.scan(&slices[..1]).await;
    let times = texts(&first, COMMIT_TIME);
    assert_eq!(times[0].as_deref(), Some("19700101000000003"));
    assert_eq!(times[1].as_deref(), Some("19700101000000001"));
    let name = slices[0].base.as_ref().map(|it| it.name.clone());
    assert!(
        texts(&first, "_hoodie_file_name")
            .iter()
            .all(|it| *it == name)
    );
}

#[tokio::test]
async fn a_group_that_gets_no_rows_is_not_written() {
    let mut rig = Rig::new(TableType::CopyOnWrite);
    rig.upsert(&[(1, "a", 1), (2, "b", 1)]).await;
    rig.cluster(3, &[]).await.unwrap();
    assert_eq!((rig.slices().len(), rig.rows().await.len()), (2, 2));
    rig.delete([1, 2]).await;
    rig.cluster(1, &["v"]).await.unwrap();
    assert_eq!(rig.slices(), []);
}

#[tokio::test]
async fn an_unknown_sort_column_is_refused_by_name() {
    let mut rig = Rig::new(TableType::CopyOnWrite);
    rig.upsert(&[(1, "a", 1)]).await;
    let error = rig.cluster(1, &["fare"]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(error.message().contains("sorted by fare"), "{error}");
}
