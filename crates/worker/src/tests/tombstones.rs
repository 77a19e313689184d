use grebe_base::ErrorKind;
use grebe_hudi::TableType;

use super::rig::Rig;
use crate::TombstoneMerge;

async fn merge(rig: &mut Rig) -> grebe_base::Result<()> {
    let task = TombstoneMerge {
        hashes_keys: false,
        table: rig.table.clone(),
        instant: rig.next_instant(),
        number: 0,
        files: rig.tombstones.clone(),
        expired_through: rig.expired_through,
    };
    rig.tombstones = Vec::from_iter(rig.run(task).await?);
    Ok(())
}

async fn admits(rig: &mut Rig, id: i64, ts: i64) -> bool {
    rig.upsert(&[(id, "", ts)]).await;
    let is_in = rig.rows().await.contains_key(&id);
    rig.delete([id]).await;
    is_in
}

/// With many tombstones, they are sorted on disk and are not cached.
#[tokio::test]
async fn each_tombstone_of_a_merged_file_expires_at_its_own_time() {
    for others in [0, 50_000] {
        let mut rig = Rig::new(TableType::MergeOnRead);
        rig.delete_events(
            [(1, 10), (2, 3)]
                .into_iter()
                .chain((0..others).map(|at| (10 + at, 1))),
        )
        .await;
        rig.delete_events([(1, 5), (2, 7)]).await;
        merge(&mut rig).await.unwrap();
        let file = &rig.tombstones[0];
        assert_eq!((file.rows, file.newest), (3 + others as u64, 2));

        for (expired_through, floors) in [(0, [10, 7]), (1, [5, 7])] {
            rig.expired_through = expired_through;
            for (id, floor) in (1..).zip(floors) {
                assert!(!admits(&mut rig, id, floor - 1).await);
                assert!(admits(&mut rig, id, floor).await);
            }
        }
        merge(&mut rig).await.unwrap();
        assert_eq!(rig.tombstones[0].rows, 2);
        rig.expired_through = 2;
        assert!(admits(&mut rig, 1, 0).await);
        merge(&mut rig).await.unwrap();
        assert_eq!(rig.tombstones, []);
    }
}

#[tokio::test]
async fn a_damaged_tombstone_file_is_named() {
    let mut rig = Rig::new(TableType::CopyOnWrite);
    rig.delete_events([(1, 10)]).await;
    let file = rig.tombstones[0].clone();
    let store = rig.worker.store(&rig.table).unwrap();
    store
        .put(&file.path, vec![7; file.size as usize].into())
        .await
        .unwrap();
    let error = merge(&mut rig).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DataLoss);
    assert!(error.message().contains(&file.path), "{error}");
}

#[tokio::test]
async fn a_tombstone_file_of_a_later_format_is_refused() {
    let mut rig = Rig::new(TableType::CopyOnWrite);
    rig.delete_events([(1, 10)]).await;
    let (path, store) = (
        rig.tombstones[0].path.clone(),
        rig.worker.store(&rig.table).unwrap(),
    );
    let mut content = store.get(&path).await.unwrap().to_vec();
    let note = b"grebe.format\x18\x011";
    let at = content.windows(note.len()).position(|it| it == note);
    content[at.unwrap() + note.len() - 1] = b'2';
    // Without their label, the checksums are not looked at.
    let label = content.windows(8).position(|it| it == b"GREBECRC");
    content[label.unwrap()] = 0;
    store.put(&path, content.into()).await.unwrap();
    let error = merge(&mut rig).await.unwrap_err();
    assert!(
        error.message().contains(&format!("{path} has format 2")),
        "{error}"
    );
}

#[tokio::test]
async fn one_key_reads_a_small_part_of_many_tombstones() {
    let mut rig = Rig::new(TableType::MergeOnRead);
    rig.delete_events((0..100_000).map(|at| (at * 7919 % 100_003, 10)))
        .await;
    merge(&mut rig).await.unwrap();
    rig.restart();
    let before = rig.disk.counters().bytes_read;
    rig.upsert(&[(7919, "late", 9)]).await;
    assert!(rig.disk.counters().bytes_read - before < rig.tombstones[0].size / 4);
    assert_eq!(rig.rows().await.len(), 0);
    for at in [0, 9999, 50_000, 99_999] {
        assert!(!admits(&mut rig, at * 7919 % 100_003, 9).await);
    }
    assert!(admits(&mut rig, 7919, 10).await);
    assert!(admits(&mut rig, 100_003, 9).await);
}
