//! A file that lands too late for its instant misleads no reader who lists storage.

use std::sync::Arc;

use grebe_hudi::{InstantTime, TableType, base_file_name};
use tokio::time::sleep;

use super::clients::{Client, table};
use super::cluster::Cluster;
use super::history::{History, Tally};
use super::puts::Medium;
use super::world::{CommitSize, LONG_PAUSE, Mishap, Sabotage};
use super::{archive_all, create_table, judge, play, play_with};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Waking {
    GoesOn,
    /// Its put lands, and it is killed before it can take the file back.
    Dies,
}

async fn first_active_commit(cluster: &Cluster) -> InstantTime {
    let snapshot = cluster.coordinator().await.1.snapshot(&table(0)).await;
    let timeline = snapshot.unwrap().timeline();
    let first = timeline.iter().find(|it| it.instant.is_commit());
    first.unwrap().instant.requested
}

/// The file starts a group, so that a reader who took it for committed would find its row twice.
async fn pause_in_a_put(
    cluster: &Arc<Cluster>,
    pause: Mishap,
    waking: Waking,
) -> Result<Tally, String> {
    let history = Arc::<History>::default();
    let shape = create_table(cluster, &history, 0, TableType::CopyOnWrite).await;
    let (client, workers) = (Client::new(cluster, &history), cluster.workers());
    let (_, leader) = cluster.coordinator().await;
    cluster.world.script_put(".parquet", pause);
    // It fails if the paused worker also held its rows.
    let _ = client.insert(&leader, 'c').await;
    let paused = workers.iter().find(|it| !it.reaches_etcd()).unwrap();
    if waking == Waking::Dies {
        paused.script(".parquet", Mishap::Crash);
    }
    let timeline = leader.snapshot(&table(0)).await.unwrap().timeline();
    let rollback = timeline.iter().find(|it| !it.instant.is_commit());

    archive_all(&client, 1).await;
    assert!(first_active_commit(cluster).await > rollback.unwrap().instant.requested);
    assert!(pause == Mishap::Pause || !paused.reaches_etcd());
    sleep(LONG_PAUSE).await;
    judge(cluster, &history, &[shape.unwrap()]).await
}

fn verdict(
    medium: Medium,
    pause: Mishap,
    waking: Waking,
    sabotage: Option<Sabotage>,
) -> Result<Tally, String> {
    let scenario = async |cluster: &Arc<Cluster>| {
        *cluster.world.puts.medium.lock() = medium;
        pause_in_a_put(cluster, pause, waking).await
    };
    play_with(CommitSize::Large, 0, sabotage, scenario).verdict
}

fn assert_misleads(verdict: Result<Tally, String>) {
    let broken = verdict.unwrap_err();
    assert!(broken.contains("a listing gave"), "{broken}");
}

#[test]
fn a_file_that_lands_within_the_grace_is_swept() {
    let verdict = |sabotage| verdict(Medium::Unsigned, Mishap::Pause, Waking::Dies, sabotage);
    verdict(None).unwrap();
    assert_misleads(verdict(Some(Sabotage::Sweep)));
}

#[test]
fn on_a_disk_no_file_lands_after_the_grace() {
    let verdict = |sabotage| verdict(Medium::Disk, Mishap::LongPause, Waking::Dies, sabotage);
    verdict(None).unwrap();
    assert_misleads(verdict(Some(Sabotage::CancelPuts)));
}

#[test]
fn a_signature_runs_out_within_the_grace() {
    verdict(Medium::Signed, Mishap::LongPause, Waking::Dies, None).unwrap();
}

#[test]
fn where_nothing_stops_the_file_its_writer_takes_it_back() {
    let verdict = |waking| verdict(Medium::Unsigned, Mishap::LongPause, waking, None);
    verdict(Waking::GoesOn).unwrap();
    assert_misleads(verdict(Waking::Dies));
}

/// As if a worker had obeyed a deposed leader, whose requested file its successor never saw.
async fn land_without_an_instant(cluster: &Arc<Cluster>) -> Result<Tally, String> {
    let history = Arc::<History>::default();
    let shape = create_table(cluster, &history, 0, TableType::CopyOnWrite).await;
    let snapshot = cluster.coordinator().await.1.snapshot(&table(0)).await;
    let last = snapshot.unwrap().last_completion().unwrap();
    cluster.depose();
    cluster.coordinator().await;

    let objects = &cluster.objects;
    let mut files = objects.list("lake/default/t").await.unwrap().into_iter();
    let model = files.find(|it| it.path.ends_with(".parquet")).unwrap().path;
    let time = InstantTime::from_unix_millis(last.unix_millis() + 1).unwrap();
    let name = base_file_name("00000009-0000-0000-0000-000000000000-0", 0, time);
    let stray = format!("{}/{name}", model.rsplit_once('/').unwrap().0);
    let content = objects.get(&model).await.unwrap();
    objects.put(&stray, content).await.unwrap();

    archive_all(&Client::new(cluster, &history), 1).await;
    assert!(first_active_commit(cluster).await > time);
    judge(cluster, &history, &[shape.unwrap()]).await
}

#[test]
fn a_file_under_a_former_leaders_time_is_swept_though_nothing_was_rolled_back() {
    let verdict = |sabotage| play(0, sabotage, land_without_an_instant).verdict;
    verdict(None).unwrap();
    assert_misleads(verdict(Some(Sabotage::Sweep)));
}
