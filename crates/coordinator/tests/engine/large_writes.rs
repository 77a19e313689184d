//! Writes too large for the smallest memory budget: rows spill, keys are folded in shares,
//! tombstones outgrow the cache, and base files have several row groups.

use grebe_coordinator::QueryKind;
use grebe_hudi::TableType;

use crate::lake::ScanOptions;
use crate::model::{Edit, Statement};
use crate::rows::{Row, Shape, row};
use crate::subject::Subject;

const KEYS: i64 = 75_000;

#[tokio::test]
async fn on_copy_on_write() {
    run(TableType::CopyOnWrite).await;
}

#[tokio::test]
async fn on_merge_on_read() {
    run(TableType::MergeOnRead).await;
}

fn rows(ids: impl Iterator<Item = i64>, ts: i64) -> impl Iterator<Item = Row> {
    ids.map(move |id| row(id, 'a', ts))
}

async fn run(table_type: TableType) {
    let mut subject = Subject::new(0, Shape::plain(table_type)).await;

    // Each key comes three times, far apart. Which of the three wins depends on the key.
    let load = (0..3 * KEYS).map(|at| Row {
        value: at,
        ..row(at % KEYS, 'a', at % 7)
    });
    subject
        .execute(Statement::Blind(load.map(Edit::Upsert).collect()))
        .await;

    // The first row group is edited in place, the second loses rows, and the last grows.
    let edits = (rows((0..30_000).step_by(97), 8).map(Edit::Upsert))
        .chain(rows((40_000..50_000).step_by(89), 8).map(Edit::DeleteEvent))
        .chain(rows(KEYS..KEYS + 50, 8).map(Edit::Upsert));
    subject.execute(Statement::Blind(edits.collect())).await;
    check(&subject).await;

    let deletes = rows(5_000..KEYS, 9).map(Edit::DeleteEvent);
    subject.execute(Statement::Blind(deletes.collect())).await;
    let late_or_not = (0..KEYS)
        .step_by(11)
        .map(|id| Edit::Upsert(row(id, 'a', 8 + id % 2)));
    subject
        .execute(Statement::Blind(late_or_not.collect()))
        .await;
    check(&subject).await;

    if table_type == TableType::MergeOnRead {
        subject.lake.compact(true).await.unwrap();
        check(&subject).await;
    }
}

async fn check(subject: &Subject) {
    let in_parts = ScanOptions {
        extra_parts: 1,
        keys: None,
    };
    let current = subject.check(QueryKind::Snapshot, &in_parts).await;
    let keys = [
        "0", "97", "32767", "32768", "40000", "40001", "74999", "75001",
    ];
    subject.check_key_hint(&current, &keys).await;
}
