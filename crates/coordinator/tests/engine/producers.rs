//! A batch that its producer sends again is applied once.

use futures::future::join_all;
use grebe_base::Result;
use grebe_coordinator::{Change, WriteMode, WriteOutcome, WriteTarget};
use grebe_hudi::TableType;

use crate::faults::CRASHES;
use crate::lake::{Lake, caller};
use crate::rows::{KeyKind, Shape, row, table_name, upsert_batch};
use crate::subject::Subject;
use crate::tended::SHORT_TIMELINE;
use crate::trials::{at_every_step, run_alone};

/// With no key, a batch that is applied twice shows twice.
fn keyless() -> Shape {
    Shape {
        key: KeyKind::Generated,
        ordered: false,
        ..Shape::plain(TableType::MergeOnRead)
    }
}

async fn send(lake: &Lake, producer: &str, sequence: u64) -> Result<WriteOutcome> {
    let table = lake.coordinator().table(&table_name()).await?;
    let mut write = lake
        .coordinator()
        .begin_write(WriteTarget::Table(&table), WriteMode::Merge)
        .await?;
    write.from_producer(producer, sequence..=sequence)?;
    let part = if sequence.is_multiple_of(2) { 'a' } else { 'b' };
    write
        .push(
            Change::Upsert,
            upsert_batch(&[row(sequence as i64, part, 0)], Vec::new()),
        )
        .await?;
    write.commit(&caller()).await
}

async fn ids(lake: &Lake) -> Vec<i64> {
    lake.rows()
        .await
        .unwrap()
        .iter()
        .map(|row| row.id)
        .collect()
}

async fn last_of(lake: &Lake, producer: &str) -> Option<u64> {
    let state = lake
        .coordinator()
        .producer(&table_name(), producer, 0)
        .await;
    state.unwrap().map(|state| state.sequence)
}

#[test]
fn sequence_numbers_outlast_restarts_and_archival() {
    run_alone(async {
        let lake = Subject::with_properties(0, keyless(), &SHORT_TIMELINE)
            .await
            .lake;
        let first = send(&lake, "p", 4).await.unwrap().instant.unwrap();
        for sequence in 10..30 {
            send(&lake, "q", sequence).await.unwrap();
        }
        lake.clean(1).await.unwrap();
        let lake = lake.restart().await;
        assert!(lake.snapshot().await.timeline()[0].instant.requested > first.requested);
        for sequence in [4, 3] {
            let outcome = send(&lake, "p", sequence).await.unwrap();
            assert!(outcome.duplicate && outcome.instant.is_none());
        }
        assert_eq!(ids(&lake).await[..2], [4, 10]);
        assert_eq!(
            (last_of(&lake, "p").await, last_of(&lake, "r").await),
            (Some(4), None)
        );
    });
}

#[test]
fn copies_that_arrive_together_are_applied_once() {
    run_alone(async {
        let lake = Lake::with_table(0, keyless()).await;
        let outcomes =
            join_all([1, 2, 2, 3, 3, 3].map(|sequence| send(&lake, "p", sequence))).await;
        let duplicates: Vec<_> = outcomes
            .into_iter()
            .map(|it| it.unwrap().duplicate)
            .collect();
        assert_eq!(duplicates, [false, false, true, false, true, true]);
        assert_eq!(ids(&lake).await, [1, 2, 3]);
    });
}

#[test]
fn a_batch_that_is_sent_again_after_a_crash_at_any_step_is_there_once() {
    let machine = run_alone(async { Lake::with_table(0, keyless()).await.machine.fork(0) });
    for fault in CRASHES {
        let steps = at_every_step(&format!("{fault:?}"), async |step| {
            let lake = machine.fork(step).boot().await.unwrap();
            lake.machine.disk.inject(step, fault);
            if send(&lake, "p", 1).await.is_ok() && lake.machine.disk.is_armed() {
                return false;
            }
            let lake = lake.machine.boot().await.unwrap();
            send(&lake, "p", 1).await.unwrap();
            assert_eq!(ids(&lake).await, [1]);
            true
        });
        assert!(steps > 10);
    }
}

#[test]
fn only_the_ids_that_sdks_make_up_are_forgotten() {
    run_alone(async {
        let lake = Lake::with_table(0, keyless()).await;
        send(&lake, "p", 1).await.unwrap();
        send(&lake, "~a", 1).await.unwrap();
        lake.machine.clock.advance(61 * 60 * 1000);
        send(&lake, "~b", 1).await.unwrap();
        let known = join_all(["p", "~a", "~b"].map(|id| last_of(&lake, id))).await;
        assert_eq!(known, [Some(1), None, Some(1)]);
    });
}
