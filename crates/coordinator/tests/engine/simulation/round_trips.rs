//! How many requests to storage each kind of commit makes one after another.
//!
//! Each takes the same long time here, so the simulation's clock counts them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use grebe_base::{Identity, Result};
use grebe_coordinator::{Caller, Coordinator, WriteTarget};
use grebe_hudi::TableType;
use tokio::time::{Instant, sleep};

use super::clients::{Client, table};
use super::history::{History, Tally};
use super::play_with;
use super::world::CommitSize;
use crate::lake::{mode_of, send, staged};
use crate::model::{Edit, Scope, Statement, upserts};
use crate::rows::{Shape, row};
use crate::tended::SHORT_TIMELINE;

const LATENCY: Duration = Duration::from_millis(200);

async fn round_trips(work: impl Future<Output = Result<()>>) -> u32 {
    let began = Instant::now();
    work.await.unwrap();
    began.elapsed().div_duration_f64(LATENCY) as u32
}

async fn write(leader: &Coordinator, number: usize, statement: Statement) -> Result<()> {
    let entry = leader.table(&table(number)).await?;
    let write = staged(leader, WriteTarget::Table(&entry), &statement).await?;
    write.commit(&Caller::new(0)).await.map(drop)
}

/// `scenario` starts just after a commit to each of two merge-on-read tables.
fn with_tables(
    size: CommitSize,
    properties: &[(&str, &str)],
    scenario: impl AsyncFnOnce(&Client, &Coordinator),
) {
    play_with(size, 0, None, async |cluster| {
        // Workers start one by one.
        sleep(Duration::from_secs(5)).await;
        let (_, leader) = cluster.coordinator().await;
        for number in 0..2 {
            let mut spec = Shape::plain(TableType::MergeOnRead).spec_with(properties);
            spec.name = table(number);
            leader.create_table(&spec).await.unwrap();
            for ts in 0..2 {
                write(&leader, number, upserts([row(1, 'a', ts)]))
                    .await
                    .unwrap();
            }
        }
        *cluster.world.latency.lock() = LATENCY;
        scenario(&Client::new(cluster, &Arc::<History>::default()), &leader).await;
        Ok(Tally::default())
    });
}

#[test]
fn a_small_commit_takes_two_and_a_large_one_three() {
    for (size, expected) in [(CommitSize::Small, 2), (CommitSize::Large, 3)] {
        with_tables(size, &[], async |_, leader| {
            for statement in [
                upserts([row(1, 'a', 5), row(2, 'a', 5)]),
                upserts([row(1, 'b', 5), row(1, 'c', 5)]),
                Statement::Overwrite(Scope::Partition('b'), vec![row(3, 'b', 0)]),
            ] {
                assert_eq!(round_trips(write(leader, 0, statement)).await, expected);
            }
            sleep(Duration::from_secs(60)).await;
            let after_a_quiet_time = write(leader, 0, upserts([row(1, 'a', 7)]));
            assert_eq!(round_trips(after_a_quiet_time).await, expected + 1);
        });
    }
}

#[test]
fn tombstones_and_a_second_table_add_none() {
    with_tables(CommitSize::Small, &[], async |_, leader| {
        let delete = Statement::Blind(vec![Edit::DeleteEvent(row(1, 'a', 6))]);
        assert_eq!(round_trips(write(leader, 0, delete)).await, 2);

        let session = leader.open_session(&Identity::anonymous("client"));
        session.begin().await.unwrap();
        for number in 0..2 {
            let (entry, rows) = (
                leader.table(&table(number)).await.unwrap(),
                upserts([row(4, 'd', 1)]),
            );
            let mut write = (session
                .begin_write(WriteTarget::Table(&entry), mode_of(&rows))
                .await)
                .unwrap();
            send(&mut write, &entry, &rows).await.unwrap();
            write.commit(&Caller::new(0)).await.unwrap();
        }
        assert_eq!(round_trips(session.commit(&Caller::new(0))).await, 2);
    });
}

#[test]
fn a_pipeline_takes_one_for_each_further_instant() {
    with_tables(
        CommitSize::Small,
        &[("no_auto_compaction", "true")],
        async |_, leader| {
            let entry = leader.table(&table(0)).await.unwrap();
            let pipeline = async {
                let mut last = None;
                for ts in 10..15 {
                    let write = staged(
                        leader,
                        WriteTarget::Table(&entry),
                        &upserts([row(1, 'a', ts)]),
                    )
                    .await?;
                    last = Some(write.decide(&Caller::new(0)).await?);
                }
                last.unwrap().published().await.map(drop)
            };
            assert_eq!(round_trips(pipeline).await, 6);
        },
    );
}

#[test]
fn tables_are_created_side_by_side() {
    with_tables(CommitSize::Small, &[], async |client, leader| {
        let alone = round_trips(client.create_with_rows(leader)).await;
        let together =
            join_all((0..10).map(|_| round_trips(client.create_with_rows(leader)))).await;
        assert_eq!(alone, 6);
        assert!(together.iter().all(|it| *it <= alone + 1), "{together:?}");
    });
}

/// A commit can meet a service's record on its way, and then its completed file.
#[test]
fn table_services_hold_up_a_commit_by_no_more_than_their_records() {
    let eager = [
        ("hoodie.clean.commits.retained", "2"),
        ("hive.compactor.delta.num.threshold", "3"),
    ];
    with_tables(
        CommitSize::Small,
        &[eager, SHORT_TIMELINE].concat(),
        async |client, leader| {
            let mut counts = Vec::new();
            for ts in 10..110 {
                counts.push(round_trips(write(leader, 0, upserts([row(1, 'a', ts)]))).await);
            }
            counts.sort();
            assert!(counts[50] == 2 && counts[99] <= 4, "{counts:?}");
            let timeline = leader
                .snapshot(&table(0))
                .await
                .unwrap()
                .whole_timeline()
                .await
                .unwrap();
            let operations = format!("{timeline:?}");
            assert!(
                operations.contains("Clean") && operations.contains("Compact"),
                "{operations}"
            );
            let history = client
                .cluster
                .objects
                .list("lake/default/t/.hoodie/timeline/history");
            assert!(!history.await.unwrap().is_empty());
        },
    );
}
