//! ALTER TABLE beside writes, history and crashes.

use arrow::datatypes::DataType;
use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{Alteration, Change, QueryKind, WriteMode, WriteTarget};
use grebe_hudi::{ColumnChange, PROPERTIES_PATH, Place, TableType};

use crate::faults::CRASHES;
use crate::lake::{Lake, ScanOptions, caller};
use crate::model::upserts;
use crate::rows::{Shape, TABLE_TYPES, buckets_by_id, row, table_name, upsert_batch};
use crate::subject::Subject;
use crate::trials::{at_every_step, run_alone};

async fn alter(lake: &Lake, alteration: Alteration) -> Result<Vec<String>> {
    lake.coordinator()
        .alter_table(&caller(), &table_name(), alteration)
        .await
}

fn add_column() -> Alteration {
    let add = ColumnChange::Add {
        path: vec!["extra".into()],
        kind: DataType::Int32,
        place: Place::Last,
    };
    Alteration::Columns {
        changes: vec![add],
        comments: Vec::new(),
    }
}

pub async fn column_count(lake: &Lake) -> usize {
    lake.snapshot()
        .await
        .table()
        .info
        .schema
        .columns()
        .fields()
        .len()
}

async fn filled(shape: Shape) -> Subject {
    let mut subject = Subject::new(0, shape).await;
    subject
        .execute(upserts((0..12).map(|id| row(id, 'a', 1))))
        .await;
    subject
        .execute(upserts([row(3, 'a', 2), row(20, 'b', 2)]))
        .await;
    subject
}

#[test]
fn new_buckets_change_no_row_and_no_history() {
    for table_type in TABLE_TYPES {
        run_alone(async {
            let mut subject = filled(Shape::plain(table_type)).await;
            let times = subject.times().await;
            for count in [4, 1, 3] {
                alter(&subject.lake, Alteration::Buckets(buckets_by_id(count)))
                    .await
                    .unwrap();
                subject.model.shape.buckets = Some(count);
                subject
                    .execute(upserts([
                        row(30 + i64::from(count), 'a', 3),
                        row(3, 'a', 3),
                    ]))
                    .await;
                subject.lake = subject.lake.restart().await;
                subject.check_buckets().await;
                subject.check_snapshot().await;
            }
            let (whole, (requested, completed)) = (ScanOptions::default(), times[1]);
            subject.check(QueryKind::AsOf(requested), &whole).await;
            let since = QueryKind::Incremental {
                after: Some(completed),
                until: None,
            };
            subject.check(since, &whole).await;
            let past = subject
                .lake
                .snapshot()
                .await
                .read(&QueryKind::AsOf(requested));
            assert_eq!(past.unwrap().table.config.buckets, None);
        });
    }
}

#[test]
fn after_a_crash_at_any_step_the_buckets_and_the_stored_count_agree() {
    let shape = Shape {
        buckets: Some(2),
        ..Shape::plain(TableType::MergeOnRead)
    };
    let (machine, model) = run_alone(async {
        let subject = filled(shape).await;
        (subject.lake.machine.fork(0), subject.model)
    });
    for fault in CRASHES {
        let steps = at_every_step(&format!("{fault:?}"), async |step| {
            let lake = machine.fork(step).boot().await.unwrap();
            lake.machine.disk.inject(step, fault);
            let outcome = alter(&lake, Alteration::Buckets(buckets_by_id(3))).await;
            if lake.machine.disk.is_armed() {
                return false;
            }
            let lake = lake.machine.boot().await.unwrap();
            let stored = lake
                .machine
                .table_files()
                .get(PROPERTIES_PATH)
                .await
                .unwrap();
            let has_three = str::from_utf8(&stored).unwrap().contains("num.buckets=3");
            assert!(has_three || outcome.is_err());
            let mut subject = Subject {
                lake,
                model: model.clone(),
            };
            subject.model.shape.buckets = Some(2 + u32::from(has_three));
            subject
                .execute(upserts([row(5, 'a', 9), row(40, 'a', 9)]))
                .await;
            subject.check_buckets().await;
            subject.check_snapshot().await;
            subject.check_storage().await;
            true
        });
        assert!(steps > 10);
    }
}

#[test]
fn rows_that_were_staged_for_other_columns_are_not_written() {
    run_alone(async {
        let subject = filled(Shape::plain(TableType::MergeOnRead)).await;
        let coordinator = subject.lake.coordinator();
        let table = coordinator.table(&table_name()).await.unwrap();
        let mut write = coordinator
            .begin_write(WriteTarget::Table(&table), WriteMode::Merge)
            .await
            .unwrap();
        write
            .push(Change::Upsert, upsert_batch(&[row(1, 'a', 9)], Vec::new()))
            .await
            .unwrap();
        alter(&subject.lake, add_column()).await.unwrap();
        assert_eq!(
            write.commit(&caller()).await.unwrap_err().kind(),
            ErrorKind::Aborted
        );
        subject.check_snapshot().await;
    });
}

#[test]
fn a_restore_brings_back_the_columns_of_its_savepoint() {
    run_alone(async {
        let mut subject = filled(Shape::plain(TableType::MergeOnRead)).await;
        subject.lake.savepoint().await.unwrap();
        let drop_value = ColumnChange::Drop {
            path: vec!["value".into()],
        };
        let changes = Alteration::Columns {
            changes: vec![drop_value],
            comments: Vec::new(),
        };
        alter(&subject.lake, changes).await.unwrap();
        subject.lake.compact(true).await.unwrap();
        assert_eq!(column_count(&subject.lake).await, 4);

        subject
            .lake
            .coordinator()
            .restore(&caller(), &table_name(), None)
            .await
            .unwrap();
        subject.check_snapshot().await;
        subject.lake = subject.lake.restart().await;
        subject.execute(upserts([row(1, 'a', 7)])).await;
        subject.check_snapshot().await;

        alter(&subject.lake, Alteration::Buckets(buckets_by_id(2)))
            .await
            .unwrap();
        let refusal = subject
            .lake
            .coordinator()
            .restore(&caller(), &table_name(), None)
            .await;
        assert!(refusal.unwrap_err().message().contains("other buckets"));
    });
}

#[test]
fn a_property_takes_effect_unless_it_is_fixed() {
    run_alone(async {
        let lake = filled(Shape::plain(TableType::MergeOnRead)).await.lake;
        let set = async |name: &str, value: &str| {
            alter(
                &lake,
                Alteration::SetProperties(vec![(name.into(), value.into())]),
            )
            .await
        };
        set("hoodie.cleaner.commits.retained", "5").await.unwrap();
        set("hoodie.clean.commits.retained", "3").await.unwrap();
        set("primaryKey", "ID").await.unwrap();
        for (name, value) in [
            ("type", "cow"),
            ("primaryKey", "tag"),
            ("transactional", "false"),
            ("orderingFields", ""),
        ] {
            assert_eq!(
                set(name, value).await.unwrap_err().kind(),
                ErrorKind::InvalidArgument,
                "{name}"
            );
        }
        let lake = lake.restart().await;
        let retained = async || {
            lake.snapshot()
                .await
                .table()
                .definition
                .settings
                .retention
                .commits
        };
        assert_eq!(retained().await, Some(3));
        let names = vec!["hoodie.cleaner.commits.retained".into()];
        alter(&lake, Alteration::UnsetProperties(names))
            .await
            .unwrap();
        assert_eq!(retained().await, None);
    });
}
