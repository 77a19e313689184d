//! A leader that wakes after its successor has committed, when the timeline is ahead of both clocks.

use std::sync::Arc;

use futures::future::join;
use grebe_hudi::TableType;
use tokio::time::sleep;

use super::clients::Client;
use super::cluster::Cluster;
use super::history::{History, Tally};
use super::world::{GREATEST_SKEW_MILLIS, LONGEST_DELAY, Sabotage};
use super::{create_table, judge, play};

async fn wake_late(cluster: &Arc<Cluster>) -> Result<Tally, String> {
    let history = Arc::<History>::default();
    let shape = create_table(cluster, &history, 0, TableType::MergeOnRead).await;
    let client = Client::new(cluster, &history);
    let (process, first) = cluster.coordinator().await;
    process.set_skew(GREATEST_SKEW_MILLIS);
    client.upsert(&first, 0).await.unwrap();
    process.set_skew(0);
    sleep(LONGEST_DELAY / 10).await;

    process.pause_before(".deltacommit.requested");
    let successor = async {
        sleep(LONGEST_DELAY / 3).await;
        client.upsert(&cluster.coordinator().await.1, 0).await
    };
    let (late, timely) = join(client.upsert(&first, 0), successor).await;
    assert!(late.is_err() && timely.is_ok(), "{late:?} {timely:?}");
    judge(cluster, &history, &[shape.unwrap()]).await
}

#[test]
fn its_files_are_not_taken_for_those_of_its_successor() {
    let verdict = |sabotage| play(0, sabotage, wake_late).verdict;
    assert_eq!(verdict(None).unwrap().acknowledged, 4);
    verdict(Some(Sabotage::TimeSlots)).unwrap_err();
}
