//! No two leaders take the same requested time, and that costs little.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use grebe_base::Clock;
use grebe_coordinator::Coordinator;
use grebe_hudi::TableType;
use tokio::time::{Instant, sleep};

use super::clients::{Client, table};
use super::cluster::Cluster;
use super::history::{History, Tally};
use super::puts::Medium;
use super::world::{CommitSize, LONGEST_DELAY, Mishap, Sabotage};
use super::{create_table, judge, play, play_with};

/// With the timeline ahead of their clocks, the first leader and the last both want the next
/// millisecond.
async fn wake_after(cluster: &Arc<Cluster>, terms: u64) -> Result<Tally, String> {
    *cluster.world.puts.medium.lock() = Medium::Unsigned;
    let history = Arc::<History>::default();
    let shape = create_table(cluster, &history, 0, TableType::MergeOnRead).await;
    let client = Client::new(cluster, &history);
    let (process, first) = cluster.coordinator().await;
    process.set_skew(3_600_000);
    client.insert(&first, 'a').await.unwrap();
    process.set_skew(0);

    process.script(".deltacommit.requested", Mishap::LongPause);
    let successor = async {
        sleep(LONGEST_DELAY / 3).await;
        for _ in 1..terms {
            cluster.coordinator().await;
            cluster.depose();
        }
        client.insert(&cluster.coordinator().await.1, 'a').await
    };
    let (late, timely) = join(client.insert(&first, 'a'), successor).await;
    assert!(late.is_err() && timely.is_ok(), "{late:?} {timely:?}");
    judge(cluster, &history, &[shape.unwrap()]).await
}

#[test]
fn the_files_of_a_deposed_leader_replace_none_of_any_successors() {
    for terms in [1, 2, 8, 16] {
        let verdict = |sabotage| {
            play_with(CommitSize::Large, 0, sabotage, async |it| {
                wake_after(it, terms).await
            })
            .verdict
        };
        assert_eq!(verdict(None).unwrap().acknowledged, 4);
        let broken = verdict(Some(Sabotage::Reservation)).unwrap_err();
        assert!(broken.contains("replaced"), "{broken}");
    }
}

/// `scenario` is given a leader that has just committed.
fn after_a_commit(scenario: impl AsyncFnOnce(&Client, Coordinator)) {
    let report = play(0, None, async |cluster| {
        let history = Arc::<History>::default();
        let shape = create_table(cluster, &history, 0, TableType::CopyOnWrite).await;
        let client = Client::new(cluster, &history);
        scenario(&client, cluster.coordinator().await.1).await;
        judge(cluster, &history, &[shape.unwrap()]).await
    });
    report.verdict.unwrap();
}

async fn records(cluster: &Cluster) -> usize {
    let listed = cluster.objects.list("lake/.grebe/decisions").await;
    listed.unwrap().len()
}

#[test]
fn only_the_first_write_after_a_quiet_time_needs_a_record_of_its_own() {
    after_a_commit(async |client, leader| {
        let before = records(&client.cluster).await;
        for _ in 0..2 {
            sleep(Duration::from_secs(2)).await;
            client.insert(&leader, 'a').await.unwrap();
        }
        assert_eq!(records(&client.cluster).await, before + 2);
    });
    after_a_commit(async |client, leader| {
        let before = records(&client.cluster).await;
        sleep(Duration::from_secs(600)).await;
        assert_eq!(records(&client.cluster).await, before);
        client.insert(&leader, 'a').await.unwrap();
        assert_eq!(records(&client.cluster).await, before + 2);
    });
}

/// Gives how long the write took, in the simulation's time.
async fn write_by_the_clock(client: &Client) -> Duration {
    let (process, leader) = client.cluster.coordinator().await;
    let (began, earliest) = (Instant::now(), process.unix_millis());
    client.insert(&leader, 'a').await.unwrap();
    let timeline = leader.snapshot(&table(0)).await.unwrap().timeline();
    let requested = timeline.last().unwrap().instant.requested.unix_millis();
    assert!((earliest..=process.unix_millis()).contains(&requested));
    began.elapsed()
}

#[test]
fn a_successor_keeps_to_the_clock_and_waits_for_it_only_after_an_unclean_end() {
    after_a_commit(async |client, leader| {
        leader.shutdown().await;
        assert!(write_by_the_clock(client).await < Duration::from_millis(200));
        client.cluster.depose();
        let waited = write_by_the_clock(client).await;
        assert!((1..3).contains(&waited.as_secs()), "{waited:?}");
    });
}
