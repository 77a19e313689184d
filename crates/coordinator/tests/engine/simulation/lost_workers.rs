//! Writes go on when a worker dies, or is cut off from another node.

use std::sync::Arc;

use grebe_base::{ErrorKind, Identity};
use grebe_coordinator::{Caller, Coordinator, WriteTarget};
use grebe_hudi::TableType;
use tokio::time::sleep;

use super::clients::{Client, table};
use super::cluster::Cluster;
use super::history::{History, Told};
use super::world::{CommitSize, LONGEST_DELAY, Mishap, Process};
use super::{create_table, judge, play_with};
use crate::lake::{mode_of, send};
use crate::model::upserts;
use crate::rows::row;

/// Every write of `scenario` must be acknowledged.
fn all_writes_succeed(
    size: CommitSize,
    scenario: impl AsyncFn(&Client, &Arc<Process>, &Coordinator),
) {
    for seed in 0..4 {
        let report = play_with(size, seed, None, async |cluster| {
            let history = Arc::<History>::default();
            let shape = create_table(cluster, &history, 0, TableType::MergeOnRead).await;
            // Workers start one by one.
            sleep(LONGEST_DELAY).await;
            let (process, leader) = cluster.coordinator().await;
            scenario(&Client::new(cluster, &history), &process, &leader).await;
            judge(cluster, &history, &[shape.unwrap()]).await
        });
        let tally = report.verdict.unwrap();
        assert_eq!((tally.failed, tally.unknown), (0, 0));
    }
}

async fn write_through_a_cut(client: &Client, leader: &Coordinator, ends: [&Arc<Process>; 2]) {
    let owners = || leader.membership().workers.len();
    client.cluster.cut(ends, LONGEST_DELAY);
    for _ in 0..8 {
        client.upsert(leader, 0).await.unwrap();
        sleep(LONGEST_DELAY / 30).await;
    }
    assert_eq!(owners(), 2);
    sleep(LONGEST_DELAY).await;
    assert_eq!(owners(), 3);
}

#[test]
fn file_groups_leave_a_worker_that_is_cut_off_and_come_back() {
    all_writes_succeed(CommitSize::Either, async |client, process, leader| {
        let workers = client.cluster.workers();
        write_through_a_cut(client, leader, [process, &workers[0]]).await;
        write_through_a_cut(client, leader, [&workers[1], &workers[2]]).await;
    });
}

#[test]
fn a_worker_that_is_cut_off_does_not_keep_a_dropped_table_from_its_purge() {
    all_writes_succeed(CommitSize::Either, async |client, process, leader| {
        let (caller, cluster) = (crate::lake::caller(), &client.cluster);
        create_table(cluster, &Arc::default(), 1, TableType::MergeOnRead)
            .await
            .unwrap();
        leader.drop_table(&caller, &table(1)).await.unwrap();
        cluster.cut([process, &cluster.workers()[0]], LONGEST_DELAY);
        let outcome = leader.purge_table(&caller, &table(1)).await;
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unknown);
        let refusal = leader.undrop_table(&caller, &table(1)).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::NotFound);
    });
}

fn holder_of_rows(cluster: &Cluster) -> Arc<Process> {
    let [holder] = cluster.workers_with_rows().try_into().unwrap();
    holder
}

#[test]
fn a_transaction_commits_though_the_worker_with_its_rows_has_just_died() {
    all_writes_succeed(CommitSize::Either, async |client, _, leader| {
        let session = leader.open_session(&Identity::anonymous("client"));
        let (caller, mark) = (Caller::new(session.id()), client.history.next_mark());
        let (entry, statement) = (leader.table(&table(0)).await, upserts([row(mark, 'a', 0)]));
        let entry = entry.unwrap();
        session.begin().await.unwrap();
        let write = session
            .begin_write(WriteTarget::Table(&entry), mode_of(&statement))
            .await;
        let mut write = write.unwrap();
        send(&mut write, &entry, &statement).await.unwrap();
        write.commit(&caller).await.unwrap();

        holder_of_rows(&client.cluster).kill();
        let attempt = client.history.attempt(0, mark, &statement, Vec::new());
        let outcome = session.commit(&caller).await;
        client.history.tell(attempt, Told::of(&outcome));
    });
}

#[test]
fn a_write_goes_on_if_a_worker_dies_while_it_writes() {
    all_writes_succeed(CommitSize::Large, async |client, _, leader| {
        (client.cluster.world).script_put(".parquet", Mishap::Crash);
        client.insert(leader, 'c').await.unwrap();
    });
}

#[test]
fn a_table_is_created_though_a_worker_dies_while_it_writes_the_first_rows() {
    all_writes_succeed(CommitSize::Large, async |client, _, leader| {
        (client.cluster.world).script_put(".parquet", Mishap::Crash);
        client.create_with_rows(leader).await.unwrap();
    });
}
