//! A table, its new columns and a source's position come with their rows, or not at all.

use bytes::Bytes;
use grebe_base::ErrorKind;
use grebe_coordinator::{Position, PositionChange, TableName, WriteTarget};
use grebe_hudi::TableType;

use crate::alterations::column_count;
use crate::lake::{Lake, Machine, caller, staged};
use crate::model::{Edit, Statement, upserts};
use crate::rows::{Shape, new_column, row, table_name};

#[tokio::test]
async fn nobody_sees_a_table_before_its_rows_and_the_second_creator_joins_or_fails() {
    let lake = Machine::new(0).boot().await.unwrap();
    let coordinator = lake.coordinator();
    let [spec, other] =
        [TableType::MergeOnRead, TableType::CopyOnWrite].map(|it| Shape::plain(it).spec());
    let stage = async |target, id| {
        staged(coordinator, target, &upserts([row(id, 'a', 1)]))
            .await
            .unwrap()
    };
    let first = stage(WriteTarget::New(&spec), 1).await;
    let joins = stage(WriteTarget::NewOrSame(&spec), 2).await;
    let insists = stage(WriteTarget::New(&spec), 3).await;
    let differs = stage(WriteTarget::NewOrSame(&other), 4).await;
    drop(stage(WriteTarget::New(&spec), 5).await);
    assert_eq!(
        coordinator.table(&table_name()).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert_eq!(lake.machine.table_files().list("").await.unwrap(), []);

    first.commit(&caller()).await.unwrap();
    joins.commit(&caller()).await.unwrap();
    for (write, kind) in [
        (insists, ErrorKind::AlreadyExists),
        (differs, ErrorKind::Aborted),
    ] {
        assert_eq!(write.commit(&caller()).await.unwrap_err().kind(), kind);
    }
    lake.check_listing().await;
    assert_eq!(
        lake.restart().await.rows().await.unwrap(),
        [row(1, 'a', 1), row(2, 'a', 1)]
    );
}

#[tokio::test]
async fn writes_that_add_columns_at_the_same_time_all_commit() {
    let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
    lake.upsert([row(9, 'a', 1)]).await;
    let table = lake.coordinator().table(&table_name()).await.unwrap();
    let mut writes = Vec::new();
    for (id, names) in [(1, &["x"][..]), (2, &["y", "x"]), (3, &["y"])] {
        let target = WriteTarget::Widened(&table, names.iter().map(|it| new_column(it)).collect());
        let edits = vec![
            Edit::Upsert(row(id, 'a', 2)),
            Edit::DeleteEvent(row(6 + id, 'a', 2)),
        ];
        writes.push(
            staged(lake.coordinator(), target, &Statement::Blind(edits))
                .await
                .unwrap(),
        );
    }
    let before = column_count(&lake).await;
    for (write, added) in writes.into_iter().zip([1, 2, 2]) {
        write.commit(&caller()).await.unwrap();
        assert_eq!(column_count(&lake).await, before + added);
    }
    assert_eq!(lake.snapshot().await.timeline().len(), 5);
    assert_eq!(
        lake.restart().await.rows().await.unwrap(),
        [1, 2, 3].map(|id| row(id, 'a', 2))
    );
}

#[tokio::test]
async fn a_position_moves_with_the_rows_of_all_tables_and_only_from_where_it_was() {
    let shape = Shape::plain(TableType::MergeOnRead);
    let (lake, mut second) = (Lake::with_table(0, shape).await, shape.spec());
    second.name = TableName::new("default", "u");
    lake.coordinator().create_table(&second).await.unwrap();
    let at = |number: u8| Position(Bytes::from(vec![255, number]));
    let commit = async |from: Option<u8>, to: u8, tables: &[&TableName]| {
        let session = lake.session();
        session.begin().await.unwrap();
        for table in tables {
            lake.execute_in(&session, table, &upserts([row(to.into(), 'a', 1)]))
                .await
                .unwrap();
        }
        let change = PositionChange {
            source: "orders".to_owned(),
            expected: from.map(at),
            next: at(to),
        };
        session
            .commit_at(&caller(), change)
            .await
            .map_err(|it| it.kind())
    };
    let both = [&table_name(), &second.name];
    assert_eq!(commit(None, 1, &both).await, Ok(()));
    assert_eq!(commit(None, 2, &both).await, Err(ErrorKind::Aborted));
    assert_eq!(commit(Some(1), 3, &[]).await, Ok(()));
    assert_eq!(commit(Some(1), 4, &both).await, Err(ErrorKind::Aborted));

    let lake = lake.machine.fork(0).boot().await.unwrap();
    assert_eq!(lake.coordinator().position("orders").await, Ok(Some(at(3))));
    for snapshot in lake
        .coordinator()
        .snapshots(&both.map(Clone::clone))
        .await
        .unwrap()
    {
        let rows = lake.rows_of(&snapshot).await;
        assert_eq!(
            Vec::from_iter(rows.iter().map(|it| it.row)),
            [row(1, 'a', 1)]
        );
    }
}

#[tokio::test]
async fn a_transaction_sees_a_table_that_is_loaded_later_as_it_was_at_the_start() {
    let lake = Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await;
    lake.upsert([row(1, 'a', 1)]).await;
    lake.node.shutdown().await;
    let lake = lake.machine.boot_in(crate::lake::WAREHOUSE).await.unwrap();
    let session = lake.session();
    session.begin().await.unwrap();
    drop(session.enter().await.unwrap());
    assert!(lake.coordinator().loaded_views().is_empty());

    lake.upsert([row(2, 'a', 1)]).await;
    let snapshot = session.snapshots(&[table_name()]).await.unwrap().remove(0);
    assert_eq!(lake.rows_of(&snapshot).await.len(), 1);
}
