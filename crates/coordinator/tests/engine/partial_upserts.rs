//! Upserts that leave columns out.

use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{Change, ClientSession, WriteMode, WriteTarget};

use crate::lake::{Lake, caller};
use crate::model::upserts;
use crate::rows::{KeyKind, Row, Shape, TABLE_TYPES, row, table_name, upsert_batch};
use crate::transactions::{begin, commit};
use crate::trials::run_alone;

async fn patch(lake: &Lake, session: &ClientSession, columns: &[&str], rows: &[Row]) -> Result<()> {
    let table = lake.coordinator().table(&table_name()).await?;
    let batch = upsert_batch(rows, Vec::new());
    let columns: Vec<_> = columns
        .iter()
        .map(|name| batch.schema().index_of(name).unwrap())
        .collect();
    let mut write = session
        .begin_write(WriteTarget::Table(&table), WriteMode::Merge)
        .await?;
    write
        .push(Change::Patch, batch.project(&columns).unwrap())
        .await?;
    write.commit(&caller()).await.map(drop)
}

fn tagged(row: Row) -> Row {
    Row { tag: 'y', ..row }
}

#[test]
fn the_columns_left_out_keep_their_values_and_ordering_still_holds() {
    for table_type in TABLE_TYPES {
        run_alone(async {
            let lake = Lake::with_table(0, Shape::plain(table_type)).await;
            let session = lake.session();
            lake.upsert([row(1, 'a', 5), row(2, 'a', 5), row(1, 'b', 5)])
                .await;
            lake.upsert([row(2, 'a', 6)]).await;
            let sent = [tagged(row(1, 'a', 4)), tagged(row(2, 'a', 7))];
            patch(&lake, &session, &["id", "part", "ts", "tag"], &sent)
                .await
                .unwrap();
            patch(
                &lake,
                &session,
                &["id", "part", "tag"],
                &[tagged(row(1, 'b', 0))],
            )
            .await
            .unwrap();
            let second = Row {
                ts: 7,
                ..tagged(row(2, 'a', 6))
            };
            let expected = [row(1, 'a', 5), tagged(row(1, 'b', 5)), second];
            assert_eq!(lake.rows().await.unwrap(), expected);

            for (columns, cause) in [
                (["id", "part", "tag"], "key 9 is new"),
                (["id", "ts", "tag"], "needs the column part"),
            ] {
                let error = patch(&lake, &session, &columns, &[row(1, 'a', 9), row(9, 'a', 9)])
                    .await
                    .unwrap_err();
                assert_eq!(error.kind(), ErrorKind::InvalidArgument);
                assert!(error.message().contains(cause), "{error}");
            }
            assert_eq!(lake.rows().await.unwrap(), expected);
        });
    }
}

#[test]
fn two_clients_that_send_different_columns_both_count() {
    for table_type in TABLE_TYPES {
        run_alone(async {
            let shape = Shape {
                key: KeyKind::TableWide,
                ..Shape::plain(table_type)
            };
            let lake = Lake::with_table(0, shape).await;
            lake.upsert([row(1, 'b', 5)]).await;
            let (session, sent) = (lake.session(), [tagged(row(1, 'c', 9))]);
            let both = futures::try_join!(
                patch(&lake, &session, &["id", "tag"], &sent),
                patch(&lake, &session, &["id", "value"], &sent)
            );
            both.unwrap();
            assert_eq!(
                lake.rows().await.unwrap(),
                [Row {
                    part: 'b',
                    ts: 5,
                    ..sent[0]
                }]
            );
        });
    }
}

#[test]
fn in_a_transaction_the_kept_values_are_its_own() {
    run_alone(async {
        let lake = Lake::with_table(0, Shape::plain(TABLE_TYPES[1])).await;
        lake.upsert([row(1, 'a', 1)]).await;
        let session = begin(&lake).await;
        let rows = [row(1, 'a', 2), row(2, 'a', 2)];
        lake.execute_in(&session, &table_name(), &upserts(rows))
            .await
            .unwrap();
        patch(&lake, &session, &["id", "part", "tag"], &rows.map(tagged))
            .await
            .unwrap();
        commit(&session).await.unwrap();
        assert_eq!(lake.rows().await.unwrap(), rows.map(tagged));
    });
}
