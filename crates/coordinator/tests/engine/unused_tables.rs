//! Taking back a table that was created for a write which then failed.

use std::sync::Arc;

use futures::future::join;
use grebe_base::ErrorKind;
use grebe_coordinator::{Alteration, Caller, TableEntry, WriteMode};
use grebe_hudi::TableType;

use crate::lake::{Lake, Machine, caller, send, yield_times};
use crate::model::{Scope, Statement, upserts};
use crate::rows::{Shape, row, table_name};
use crate::trials::run_alone;

async fn created() -> (Lake, Arc<TableEntry>) {
    let lake = Machine::new(0).boot().await.unwrap();
    let spec = Shape::plain(TableType::MergeOnRead).spec();
    let (table, _) = lake.coordinator().create_table(&spec).await.unwrap();
    (lake, table)
}

/// Says whether a table of that name is left.
async fn stays(lake: &Lake, created: Arc<TableEntry>) -> bool {
    let coordinator = lake.coordinator();
    (coordinator.drop_if_unused(&Caller::new(9), created).await).unwrap();
    coordinator.table(&table_name()).await.is_ok()
}

#[test]
fn a_write_that_meets_the_undo_is_kept_or_refused_before_its_first_row() {
    let mut outcomes = Vec::new();
    for (write_delay, undo_delay) in (0..40).flat_map(|it| [(0, it), (it, 0)]) {
        outcomes.push(run_alone(async {
            let (lake, table) = created().await;
            let write = async {
                yield_times(write_delay).await;
                let coordinator = lake.coordinator();
                let mut write = coordinator.begin_write(&table, WriteMode::Merge).await?;
                let rows = upserts([row(1, 'a', 1)]);
                send(&mut write, &table, &rows).await.unwrap();
                write.commit(&caller()).await.unwrap();
                grebe_base::Result::<()>::Ok(())
            };
            let undo = async {
                yield_times(undo_delay).await;
                stays(&lake, Arc::clone(&table)).await
            };
            let (written, stays) = join(write, undo).await;
            match written {
                Ok(()) => assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 1)]),
                Err(error) => assert_eq!((error.kind(), stays), (ErrorKind::NotFound, false)),
            }
            stays
        }));
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn a_table_stays_whatever_another_client_has_done_to_it() {
    run_alone(async {
        let (lake, table) = created().await;
        let session = lake.session();
        session.begin().await.unwrap();
        let insert = upserts([row(1, 'a', 1)]);
        (lake.execute_in(&session, &table_name(), &insert).await).unwrap();
        assert!(stays(&lake, Arc::clone(&table)).await, "in a transaction");
        session.commit(&caller()).await.unwrap();
        let truncate = Statement::Overwrite(Scope::Table, Vec::new());
        lake.execute(&truncate).await.unwrap();
        assert!(stays(&lake, table).await, "with only a history");

        let ((lake, table), name) = (created().await, table_name());
        let owner = Alteration::SetProperties(vec![("owner".into(), "ann".into())]);
        (lake
            .coordinator()
            .alter_table(&caller(), &name, owner)
            .await)
            .unwrap();
        assert!(stays(&lake, table).await, "altered");

        let (lake, table) = created().await;
        (lake.coordinator().drop_table(&caller(), &name).await).unwrap();
        let spec = Shape::plain(TableType::MergeOnRead).spec();
        let (again, _) = lake.coordinator().create_table(&spec).await.unwrap();
        assert!(stays(&lake, table).await, "created anew");
        assert!(!stays(&lake, again).await, "untouched");
    });
}
