//! What can go wrong because a commit's record and files are sent at once, one hazard at a time.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use grebe_base::ErrorKind;
use grebe_coordinator::{Caller, CompactionKind, Coordinator};
use grebe_hudi::TableType;
use tokio::time::{sleep, timeout};

use super::clients::{Client, table};
use super::cluster::GRACE;
use super::history::{History, Tally};
use super::world::{LONGEST_DELAY, Mishap, Process, Sabotage};
use super::{archive_all, create_table, judge, play};

/// How the name of an instant's first log ends.
const LOG: &str = ".log.1_0-0-0";

fn verdict(
    sabotage: Option<Sabotage>,
    scenario: impl AsyncFnOnce(&Client, &Arc<Process>, &Coordinator),
) -> Result<Tally, String> {
    let report = play(0, sabotage, async |cluster| {
        let history = Arc::<History>::default();
        let shape = create_table(cluster, &history, 0, TableType::MergeOnRead).await;
        let (process, leader) = cluster.coordinator().await;
        scenario(&Client::new(cluster, &history), &process, &leader).await;
        judge(cluster, &history, &[shape.unwrap()]).await
    });
    report.verdict
}

async fn files_ending(client: &Client, end: &str) -> usize {
    let files = client.cluster.objects.list("lake").await.unwrap();
    files.iter().filter(|it| it.path.ends_with(end)).count()
}

#[test]
fn a_successor_stores_the_log_that_only_the_record_has() {
    let scenario = async |client: &Client, process: &Arc<Process>, leader: &Coordinator| {
        process.script(LOG, Mishap::Stall);
        let _ = timeout(Duration::from_secs(1), client.insert(leader, 'a')).await;
        process.kill();
        assert_eq!(files_ending(client, LOG).await, 0);
        sleep(LONGEST_DELAY).await;
        assert_eq!(files_ending(client, ".deltacommit").await, 3);
    };
    verdict(None, scenario).unwrap();
    let broken = verdict(Some(Sabotage::InlineFiles), scenario).unwrap_err();
    assert!(broken.contains("landed without"), "{broken}");
}

#[test]
fn a_log_whose_put_fails_is_put_again_under_the_same_instant() {
    for mishap in [
        Mishap::Failure,
        Mishap::FailureAfterEffect,
        Mishap::LateEffect,
    ] {
        let tally = verdict(None, async |client, process, leader| {
            process.script(LOG, mishap);
            client.insert(leader, 'a').await.unwrap();
            assert_eq!(files_ending(client, ".rollback").await, 0);
        });
        assert_eq!(tally.unwrap().acknowledged, 3);
    }
}

#[test]
fn a_slow_completed_file_is_not_overtaken() {
    let scenario = async |client: &Client, process: &Arc<Process>, leader: &Coordinator| {
        sleep(Duration::from_secs(1)).await;
        process.script(".deltacommit", Mishap::Stall);
        client.stream(leader, 0).await.unwrap();
        sleep(LONGEST_DELAY).await;
    };
    assert_eq!(verdict(None, scenario).unwrap().acknowledged, 5);
    let broken = verdict(Some(Sabotage::Order), scenario).unwrap_err();
    assert!(broken.contains("overtaken"), "{broken}");
}

#[test]
fn a_successor_publishes_a_whole_pipeline_in_order() {
    let tally = verdict(None, async |client, process, leader| {
        process.script(".deltacommit", Mishap::Stall);
        let _ = timeout(Duration::from_secs(1), client.stream(leader, 0)).await;
        process.kill();
        assert_eq!(files_ending(client, ".deltacommit").await, 2);
        sleep(LONGEST_DELAY).await;
        assert_eq!(files_ending(client, ".deltacommit").await, 4);
    });
    tally.unwrap();
}

#[test]
fn a_compaction_takes_in_a_commit_that_is_not_yet_published() {
    let tally = verdict(None, async |client, process, leader| {
        process.script(".deltacommit", Mishap::Stall);
        let compact = async {
            sleep(Duration::from_secs(1)).await;
            leader
                .compact(&table(0), CompactionKind::Major, &[], true)
                .await
        };
        let (written, compacted) = join(client.insert(leader, 'a'), compact).await;
        assert_eq!((written, compacted), (Ok(()), Ok(1)));
    });
    tally.unwrap();
}

#[test]
fn a_successor_does_not_bring_back_what_was_cleaned() {
    let tally = verdict(None, async |client, _, leader| {
        client.insert(leader, 'a').await.unwrap();
        leader
            .compact(&table(0), CompactionKind::Major, &[], true)
            .await
            .unwrap();
        for _ in 0..2 {
            client.insert(leader, 'c').await.unwrap();
        }
        leader.clean(&table(0), None).await.unwrap();
        let logs = files_ending(client, LOG).await;
        client.cluster.depose();
        sleep(LONGEST_DELAY).await;
        assert_eq!((logs, files_ending(client, LOG).await), (1, 1));
    });
    tally.unwrap();
}

/// The leader pauses before it sends its record and its requested file, but after its new group's file.
#[test]
fn a_file_whose_record_lost_is_swept_and_holds_up_a_detach() {
    let scenario = async |client: &Client, process: &Arc<Process>, leader: &Coordinator| {
        let records = client
            .cluster
            .objects
            .list("lake/.grebe/decisions")
            .await
            .unwrap();
        let next = format!("decisions/{:020}", records.len() + 1).leak();
        for request in [&*next, ".requested", ".inflight"] {
            process.script(request, Mishap::Stall);
        }
        let _ = timeout(Duration::from_secs(1), client.insert(leader, 'c')).await;
        process.kill();
        assert_eq!(files_ending(client, ".parquet").await, 2);
        sleep(LONGEST_DELAY).await;

        let successor = client.cluster.coordinator().await.1;
        let refusal = successor.detach_table(&Caller::new(0), &table(0)).await;
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Unavailable);
        archive_all(client, 1).await;
    };
    verdict(None, scenario).unwrap();
    let broken = verdict(Some(Sabotage::Sweep), scenario).unwrap_err();
    assert!(broken.contains("a listing gave"), "{broken}");
}

#[test]
fn after_a_handover_archival_and_detach_wait_for_nothing() {
    let report = play(0, None, async |cluster| {
        let history = Arc::<History>::default();
        create_table(cluster, &history, 0, TableType::MergeOnRead)
            .await
            .unwrap();
        let (client, began) = (Client::new(cluster, &history), tokio::time::Instant::now());
        cluster.coordinator().await.1.shutdown().await;
        let successor = cluster.coordinator().await.1;
        for _ in 0..12 {
            client.upsert(&successor, 0).await.unwrap();
        }
        sleep(LONGEST_DELAY / 2).await;
        assert_eq!(files_ending(&client, "/_version_").await, 1);
        successor
            .detach_table(&Caller::new(0), &table(0))
            .await
            .unwrap();
        assert!(began.elapsed() < GRACE / 2);
        Ok(Tally::default())
    });
    report.verdict.unwrap();
}
