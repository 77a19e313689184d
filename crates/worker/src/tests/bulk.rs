//! Writes so large that they are first tried as loads of new keys.

use grebe_hudi::TableType;

use super::rig::{Rig, Rows};

/// More than one bundle, and more than the rig can fold at once.
const ROWS: i64 = 40_000;

#[tokio::test]
async fn one_key_that_is_not_new_is_found_wherever_it_is() {
    let mut rig = Rig::new(TableType::MergeOnRead);
    let mut expected = Rows::new();
    let extra_rows = [
        None,
        Some((0, (5, "stored, first", 2))),
        Some((ROWS, (6, "stored, last", 2))),
        Some((ROWS, (3 * ROWS, "twice in the write", 2))),
        Some((ROWS, (4 * ROWS, "twice, and late", 0))),
    ];
    for (round, extra) in (0..).zip(extra_rows) {
        let ids = round * ROWS..(round + 1) * ROWS;
        let mut rows: Vec<_> = ids.map(|id| (id, "new", 1)).collect();
        if let Some((at, row)) = extra {
            rows.insert(at as usize, row);
        }
        rig.upsert(&rows).await;
        let winners = rows.iter().filter(|(_, _, ts)| *ts > 0);
        expected.extend(winners.map(|(id, v, ts)| (*id, (v.to_string(), *ts))));
    }
    assert!(rig.rows().await == expected);
}

#[tokio::test]
async fn a_tombstone_holds_off_its_key_among_new_ones() {
    let mut rig = Rig::new(TableType::CopyOnWrite);
    rig.delete_events([(ROWS - 1, 2)]).await;
    let rows: Vec<_> = (0..ROWS).map(|id| (id, "new", 1)).collect();
    rig.upsert(&rows).await;
    assert!(rig.rows().await.into_keys().eq(0..ROWS - 1));
}
