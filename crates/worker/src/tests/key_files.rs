//! Finding keys on storage, in base files that are large enough to have a key file.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use grebe_hudi::TableType;
use grebe_tasks::{KEY_FILE_ROWS, key_file_path};

use super::rig::{Rig, batch, numbers, texts};
use crate::{Change, ScanRequest};

const ROWS: i64 = KEY_FILE_ROWS as i64 + 3000;

/// With `ts` as `ordering`. Its values all have two digits, so they sort alike as text.
fn rows(
    ordering: &DataType,
    rows: impl IntoIterator<Item = (i64, &'static str, i64)>,
) -> RecordBatch {
    let rows = batch(rows);
    let ts = cast(&rows["ts"], ordering).unwrap();
    RecordBatch::try_from_iter([
        ("id", rows["id"].clone()),
        ("v", rows["v"].clone()),
        ("ts", ts),
    ])
    .unwrap()
}

/// Has the even ids, and nothing cached. Also gives the path of the key file.
async fn loaded(ordering: &DataType) -> (Rig, String) {
    let all = rows(
        ordering,
        (0..ROWS).map(|at| (2 * at, "loaded", 20 + at % 50)),
    );
    let mut rig = Rig::with_columns(TableType::MergeOnRead, &all.schema());
    rig.write(Change::Upsert, all).await;
    rig.restart();
    let path = key_file_path(&rig.slices()[0].base.as_ref().unwrap().name);
    (rig, path)
}

async fn look_up(rig: &Rig, id: i64) -> Option<String> {
    let request = ScanRequest {
        keys: Some(Arc::new(StringArray::from(vec![id.to_string()]))),
        ..ScanRequest::whole(&rig.table, &rig.slices(), rig.table.stored_columns())
    };
    let found: Vec<_> = rig.worker.scan(request).try_collect().await.unwrap();
    assert!(numbers(&found, "id").iter().all(|it| *it == id));
    assert!(numbers(&found, "id").len() <= 1);
    texts(&found, "v").pop().flatten()
}

/// Of a tie, a late row and a new key.
async fn check_upsert(rig: &mut Rig, ordering: &DataType) {
    let changes = [(2, "tie", 21), (4, "late", 21), (5, "new", 10)];
    rig.write(Change::Upsert, rows(ordering, changes)).await;
    for (id, expected) in [
        (2, Some("tie")),
        (4, Some("loaded")),
        (5, Some("new")),
        (7, None),
    ] {
        assert_eq!(look_up(rig, id).await.as_deref(), expected, "{id}");
    }
    assert_eq!(rig.slices()[0].live_rows, ROWS as u64 + 1);
}

#[tokio::test]
async fn an_upsert_and_a_lookup_build_no_index() {
    for ordering in [DataType::Int64, DataType::Utf8, DataType::Decimal128(9, 2)] {
        let (mut rig, _) = loaded(&ordering).await;
        check_upsert(&mut rig, &ordering).await;
        rig.restart();
        assert_eq!(look_up(&rig, 2).await.as_deref(), Some("tie"));
        assert_eq!(rig.worker.memory().cache_stats().index_keys, 0);
    }
}

#[tokio::test]
async fn an_absent_key_costs_a_page_and_the_directory() {
    let (rig, _) = loaded(&DataType::Int64).await;
    let before = rig.disk.counters().bytes_read;
    assert_eq!(look_up(&rig, 7).await, None);
    assert!(rig.disk.counters().bytes_read - before < 8 << 10);
}

#[tokio::test]
async fn every_key_is_found_and_no_other() {
    let (mut rig, _) = loaded(&DataType::Int64).await;
    let stored = numbers(&rig.scan(&rig.slices()).await, "id");
    let positions: HashMap<_, _> = stored.into_iter().zip(0..).collect();
    for first in (0..2 * ROWS).step_by(200) {
        // A worker that has searched much builds an index.
        rig.restart();
        let keys = StringArray::from_iter_values((first..first + 200).map(|it| it.to_string()));
        let keys = rig.worker.key_hasher.identify(keys);
        let slices = rig.slices();
        let found = rig.worker.base_positions(&rig.table, &slices[0], &keys);
        let expected = (first..first + 200).map(|id| positions.get(&id).copied());
        assert!(found.await.unwrap().iter().eq(expected), "{first}");
        assert_eq!(rig.worker.memory().cache_stats().index_keys, 0);
    }
}

#[tokio::test]
async fn a_lost_or_damaged_key_file_changes_no_answer() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |it| it.truncate(it.len() / 2),
        |it| {
            it[..ROWS as usize * 24]
                .iter_mut()
                .step_by(24)
                .for_each(|byte| *byte ^= 1)
        },
        |it| {
            it[ROWS as usize * 24..]
                .iter_mut()
                .take(20_000)
                .for_each(|byte| *byte = 0)
        },
        |it| it.rotate_left(24),
    ];
    for damage in damages.map(Some).into_iter().chain([None]) {
        let (mut rig, path) = loaded(&DataType::Int64).await;
        let store = rig.worker.store(&rig.table).unwrap();
        let mut content = store.get(&path).await.unwrap().to_vec();
        match damage {
            Some(damage) => {
                damage(&mut content);
                store.put(&path, content.into()).await.unwrap();
            }
            None => store.delete(&[path]).await.unwrap(),
        }
        // Enough keys for the filter to be read.
        let late = (10..60).map(|at| (2 * at, "late", 10));
        rig.write(Change::Upsert, batch(late)).await;
        check_upsert(&mut rig, &DataType::Int64).await;
    }
}
