//! Requests that come long after their time, in ways that few seeds meet.

use std::sync::Arc;

use futures::future::join;
use grebe_base::ErrorKind;
use grebe_coordinator::{Alteration, Caller};
use grebe_hudi::TableType;
use tokio::time::sleep;

use super::clients::{Client, table};
use super::cluster::{Cluster, GRACE};
use super::history::{History, Tally};
use super::world::{LONGEST_DELAY, Mishap, Sabotage};
use super::{create_table, judge, play};
use crate::rows::{Shape, buckets_by_id};

const COMMITS: u32 = 30;
const TIMELINE: &str = "lake/default/t/.hoodie/timeline";

/// A put is reported as failed and repeated, and lands again after many more commits.
async fn land_late(cluster: &Arc<Cluster>, file_end: &'static str) -> Result<Tally, String> {
    let history = Arc::<History>::default();
    let shape = create_table(cluster, &history, 0, TableType::CopyOnWrite).await;
    let client = Client::new(cluster, &history);
    let (process, leader) = cluster.coordinator().await;
    process.script(file_end, Mishap::LateEffect);
    for _ in 0..COMMITS {
        client.upsert(&leader, 0).await.unwrap();
        sleep(LONGEST_DELAY / (2 * COMMITS)).await;
    }
    sleep(LONGEST_DELAY).await;
    let files = cluster.objects.list(TIMELINE).await.unwrap();
    let active = async || {
        let timeline = leader.snapshot(&table(0)).await.unwrap().timeline();
        timeline.iter().filter(|it| it.instant.is_commit()).count()
    };
    let listed = files.iter().filter(|it| it.path.ends_with(".commit"));
    if listed.count() != active().await {
        return Err("an archived commit is on the active timeline".to_owned());
    }
    let manifests = files
        .iter()
        .filter_map(|it| it.path.split_once("manifest_"));
    let latest = manifests.map(|it| it.1.parse::<u32>().unwrap()).max();
    let version = cluster
        .objects
        .get(&format!("{TIMELINE}/history/_version_"))
        .await;
    let version = version.map(|it| str::from_utf8(&it).unwrap().parse().unwrap());
    if version.ok() != latest {
        return Err("the history's version is not its latest".to_owned());
    }
    client.list(0).await.map_err(|it| it.to_string())?;

    sleep(2 * GRACE).await;
    let tally = judge(cluster, &history, &[shape.unwrap()]).await?;
    assert!(active().await < 10, "archival never went on");
    Ok(tally)
}

fn holds_only_by_the_grace(
    writes: u32,
    scenario: impl AsyncFn(&Arc<Cluster>) -> Result<Tally, String>,
) {
    let verdict = |sabotage| play(0, sabotage, &scenario).verdict;
    assert_eq!(verdict(None).unwrap().acknowledged, writes as usize);
    verdict(Some(Sabotage::Grace)).unwrap_err();
}

#[test]
fn a_commit_does_not_come_back_from_the_archive() {
    holds_only_by_the_grace(COMMITS + 2, async |it| land_late(it, ".commit").await);
}

#[test]
fn the_history_does_not_go_back_to_an_old_version() {
    holds_only_by_the_grace(COMMITS + 2, async |it| land_late(it, "/_version_").await);
}

#[test]
fn a_deposed_leader_does_not_report_as_lost_what_its_successor_has_deleted() {
    let scenario = async |cluster: &Arc<Cluster>| {
        let (caller, spec) = (
            Caller::new(0),
            Shape::plain(TableType::CopyOnWrite).spec_with(&[]),
        );
        let (process, first) = cluster.coordinator().await;
        first.create_table(&spec).await.unwrap();
        process.script("/hoodie.properties", Mishap::Pause);
        let late = first.alter_table(&caller, &spec.name, Alteration::Buckets(buckets_by_id(3)));
        let successor = async {
            sleep(LONGEST_DELAY / 3).await;
            let (_, second) = cluster.coordinator().await;
            second.purge_table(&caller, &spec.name).await.unwrap();
        };
        let refusal = join(late, successor).await.0.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unavailable);
        Err(refusal.to_string())
    };
    let refusal = play(0, None, scenario).verdict.unwrap_err();
    assert!(refusal.contains("hoodie.properties"), "{refusal}");
}
