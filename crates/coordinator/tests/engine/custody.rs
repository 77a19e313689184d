//! Tables that change hands. Another warehouse on the same disk stands in for the other writer.

use std::sync::Arc;

use arrow::datatypes::Schema;
use grebe_base::ErrorKind;
use grebe_coordinator::{QueryKind, TableSpec};
use grebe_hudi::TableType;
use grebe_storage::FileInfo;

use crate::faults::CRASHES;
use crate::lake::{Lake, Machine, ScanOptions, caller, eventually};
use crate::model::{Model, upserts};
use crate::ownership::remove_bars;
use crate::rows::{Shape, TABLE_TYPES, row, table_name};
use crate::subject::Subject;
use crate::tended::SHORT_TIMELINE;
use crate::trials::{at_every_step, run_alone};

pub async fn attach(lake: &Lake) {
    let mut spec = TableSpec::new(table_name(), Schema::empty());
    spec.location = Some("/lake/default/t".into());
    spec.properties
        .push(("no_auto_compaction".into(), "true".into()));
    lake.coordinator().create_table(&spec).await.unwrap();
}

pub async fn detach(lake: &Lake) {
    lake.coordinator()
        .detach_table(&caller(), &table_name())
        .await
        .unwrap();
}

async fn files(machine: &Machine) -> Vec<FileInfo> {
    machine.table_files().list("").await.unwrap()
}

pub async fn filled(table_type: TableType) -> Subject {
    let mut subject = Subject::new(0, Shape::plain(table_type)).await;
    subject
        .execute(upserts([row(1, 'a', 1), row(2, 'b', 1)]))
        .await;
    subject
        .execute(upserts([row(1, 'a', 2), row(3, 'a', 2)]))
        .await;
    subject
}

/// The same table, attached to a second warehouse.
pub async fn second_warehouse(first: &Subject) -> Subject {
    let lake = first.lake.machine.boot_in("/other").await.unwrap();
    attach(&lake).await;
    Subject {
        lake,
        model: first.model.clone(),
    }
}

#[test]
fn a_followed_table_shows_each_new_commit_and_is_left_as_it_is() {
    for table_type in TABLE_TYPES {
        run_alone(async {
            let mut writer = filled(table_type).await;
            let before = files(&writer.lake.machine).await;
            let mut follower = second_warehouse(&writer).await;
            follower.check_snapshot().await;
            assert_eq!(files(&writer.lake.machine).await, before);

            writer.execute(upserts([row(2, 'b', 5)])).await;
            follower.model = writer.model.clone();
            follower.check_snapshot().await;
            let before = files(&writer.lake.machine).await;
            follower
                .lake
                .coordinator()
                .drop_table(&caller(), &table_name())
                .await
                .unwrap();
            assert_eq!(files(&writer.lake.machine).await, before);
        });
    }
}

#[test]
fn a_claimed_table_keeps_its_history_across_restarts_until_it_is_cleaned() {
    for table_type in TABLE_TYPES {
        run_alone(async {
            let mut subject = filled(table_type).await;
            let (first, _) = subject.times().await[1];
            detach(&subject.lake).await;
            attach(&subject.lake).await;
            assert!(
                subject
                    .lake
                    .slices()
                    .await
                    .iter()
                    .all(|slice| slice.logs.is_empty())
            );
            let (earlier_query, then) = (
                subject.lake.snapshot().await,
                subject.check_snapshot().await,
            );

            for ts in 3..6 {
                subject.execute(upserts([row(1, 'a', ts)])).await;
            }
            subject.lake.cluster().await.unwrap();
            subject.lake.clean(1).await.unwrap();
            assert_eq!(subject.lake.rows_of(&earlier_query).await, then);
            drop(earlier_query);

            subject.lake = subject.lake.restart().await;
            subject
                .check(QueryKind::AsOf(first), &ScanOptions::default())
                .await;
            // A late row makes a commit with no files, which needs no old ones.
            subject.execute(upserts([row(1, 'a', 0)])).await;
            for retained in [6, 1] {
                assert!(
                    subject
                        .lake
                        .clean(retained)
                        .await
                        .unwrap()
                        .requested
                        .is_some()
                );
                subject.lake = subject.lake.restart().await;
                subject.check_snapshot().await;
            }
            subject
                .lake
                .snapshot()
                .await
                .read(&QueryKind::AsOf(first))
                .unwrap_err();
            assert_eq!(
                subject.lake.data_files().await,
                subject.lake.current_files().await
            );
        });
    }
}

#[test]
fn a_crash_at_any_step_of_a_claim_loses_nothing() {
    let (machine, model): (Machine, Arc<Model>) = run_alone(async {
        let subject = filled(TableType::MergeOnRead).await;
        detach(&subject.lake).await;
        attach(&subject.lake).await;
        (subject.lake.machine.fork(0), Arc::new(subject.model))
    });
    for fault in CRASHES {
        let steps = at_every_step(&format!("{fault:?}"), async |step| {
            let lake = machine.fork(step).boot().await.unwrap();
            lake.machine.disk.inject(step, fault);
            // The row is late, so the table is the same whether or not this commits.
            let _ = lake.execute(&upserts([row(1, 'a', 0)])).await;
            if lake.machine.disk.is_armed() {
                return false;
            }
            let lake = lake.machine.boot().await.unwrap();
            let mut subject = Subject {
                lake,
                model: Model::clone(&model),
            };
            subject.check_snapshot().await;
            subject.execute(upserts([row(3, 'a', 9)])).await;
            subject.check_snapshot().await;
            subject.check_storage().await;
            true
        });
        assert!(steps > 20);
    }
}

#[test]
fn a_table_that_another_program_writes_is_read_but_no_longer_written() {
    for restarts in [false, true] {
        run_alone(async {
            let mut first = filled(TableType::MergeOnRead).await;
            // Its own tables are checked seldom, so the first warehouse claims an attached one.
            if !restarts {
                detach(&first.lake).await;
                attach(&first.lake).await;
                first.execute(upserts([row(4, 'a', 1)])).await;
            }
            remove_bars(&first.lake.machine).await;
            let mut intruder = second_warehouse(&first).await;
            intruder.execute(upserts([row(5, 'a', 1)])).await;
            detach(&intruder.lake).await;
            intruder.lake.node.shutdown().await;
            first.model = intruder.model;
            if restarts {
                first.lake = first.lake.restart().await;
            }
            let shows_it = async || first.lake.rows().await.unwrap().contains(&row(5, 'a', 1));
            eventually("the other writer's row shows", shows_it).await;
            first.check_snapshot().await;
            let refusal = first
                .lake
                .execute(&upserts([row(6, 'a', 1)]))
                .await
                .unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
            assert!(refusal.message().contains("another program"), "{refusal}");

            detach(&first.lake).await;
            attach(&first.lake).await;
            first.execute(upserts([row(6, 'a', 1)])).await;
            first.check_snapshot().await;
        });
    }
}

#[test]
fn another_writers_pending_instant_refuses_a_write() {
    run_alone(async {
        let subject = filled(TableType::MergeOnRead).await;
        detach(&subject.lake).await;
        attach(&subject.lake).await;
        let pending = ".hoodie/timeline/20300101000001000.deltacommit.requested";
        subject
            .lake
            .machine
            .table_files()
            .put(pending, Default::default())
            .await
            .unwrap();
        let before = files(&subject.lake.machine).await;
        let refusal = subject
            .lake
            .execute(&upserts([row(6, 'a', 1)]))
            .await
            .unwrap_err();
        assert!(
            refusal.message().contains("20300101000001000 is pending"),
            "{refusal}"
        );
        subject.check_snapshot().await;
        assert_eq!(files(&subject.lake.machine).await, before);
    });
}

#[test]
fn a_late_file_of_an_archived_service_is_neither_another_writer_nor_a_plan() {
    run_alone(async {
        let shape = Shape::plain(TableType::MergeOnRead);
        let mut subject = Subject::with_properties(0, shape, &SHORT_TIMELINE).await;
        let store = subject.lake.machine.table_files();
        let mut echoes = Vec::new();
        for ts in 1..12 {
            subject.execute(upserts([row(1, 'a', ts)])).await;
            // The last clean is never archived, so there must be another.
            if ts == 4 {
                subject.lake.compact(true).await.unwrap();
                subject.lake.clean(1).await.unwrap();
            }
            if ts == 2 {
                subject.lake.compact(true).await.unwrap();
                subject.lake.clean(1).await.unwrap();
                for file in store.list(".hoodie/timeline").await.unwrap() {
                    if file.path.ends_with("clean.requested")
                        || file.path.ends_with("compaction.requested")
                    {
                        echoes.push((file.path.clone(), store.get(&file.path).await.unwrap()));
                    }
                }
            }
        }
        subject.lake.clean(1).await.unwrap();
        assert_eq!(echoes.len(), 2);
        for (path, content) in &echoes {
            assert!(store.put_if_absent(path, content.clone()).await.unwrap());
        }

        subject.lake = subject.lake.restart().await;
        subject.execute(upserts([row(2, 'a', 1)])).await;
        subject.check_snapshot().await;
        for (path, _) in &echoes {
            assert_eq!(store.size(path).await, Ok(None));
        }
    });
}
