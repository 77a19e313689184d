use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, ErrorKind, ManualClock, Result};
use grebe_storage::testing::SimulatedDisk;
use grebe_storage::{Location, Store, memory_bucket};
use tokio::time::{Instant, sleep, timeout};

use super::Claimant::{self, Alone, Cluster};
use super::WarehouseClaim;
use crate::{Membership, SoleLeader};

const LEASE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(120);

fn bucket() -> Arc<dyn Store> {
    memory_bucket(&Env::system()).unwrap()
}

async fn take(store: &Arc<dyn Store>, claimant: Claimant) -> Result<Arc<WarehouseClaim>> {
    WarehouseClaim::take(Arc::clone(store), claimant, LEASE, &Env::system()).await
}

async fn is_refused(store: &Arc<dyn Store>, claimant: Claimant) -> bool {
    (take(store, claimant).await).is_err_and(|it| it.kind() == ErrorKind::AlreadyExists)
}

async fn claims(store: &Arc<dyn Store>) -> usize {
    store.list("claims").await.unwrap().len()
}

#[tokio::test]
async fn only_coordinators_share_a_warehouse() {
    let disk = SimulatedDisk::new(0).stores(&Env::system());
    let folder = disk.open(&Location::parse("/w").unwrap(), "scratch");
    for store in [folder.unwrap(), bucket()] {
        let alone = take(&store, Alone).await.unwrap();
        assert!(is_refused(&store, Alone).await);
        assert!(is_refused(&store, Cluster).await);
        alone.release().await;
        assert_eq!(claims(&store).await, 0, "nothing is left to wait out");

        let first = take(&store, Cluster).await.unwrap();
        let second = take(&store, Cluster).await.unwrap();
        first.release().await;
        assert!(is_refused(&store, Alone).await);
        second.release().await;
        take(&store, Alone).await.unwrap();
    }
}

#[tokio::test]
async fn of_two_that_start_together_at_most_one_gets_it() {
    let store = bucket();
    let (first, second) = tokio::join!(take(&store, Alone), take(&store, Alone));
    assert!(first.is_err() || second.is_err());
}

#[tokio::test]
async fn a_dead_holder_is_given_its_own_lease_and_then_removed() {
    let store = bucket();
    let beat = r#"{"lease_millis":3000,"count":7}"#;
    store.put("claims/alone-dead", beat.into()).await.unwrap();
    let start = Instant::now();
    let _claim = take(&store, Cluster).await.unwrap();
    assert!(start.elapsed() >= Duration::from_secs(3));
    assert_eq!(claims(&store).await, 1);

    store.put("claims/cluster-dead", beat.into()).await.unwrap();
    let _peer = take(&store, Cluster).await.unwrap();
    while store.size("claims/cluster-dead").await != Ok(None) {
        assert!(start.elapsed() < PATIENCE);
        sleep(LEASE / 10).await;
    }
}

#[tokio::test]
async fn a_holder_that_paused_leads_anew_and_only_once_its_rival_has_left() {
    let store = bucket();
    let claim = take(&store, Alone).await.unwrap();
    let coordination = claim.guard(SoleLeader::new(Membership::default()));
    let before = Arc::clone(&coordination).lead().await.unwrap();
    assert!(before.holds());

    // The runtime has one thread, so this stops the heart too.
    std::thread::sleep(LEASE);
    assert!(!before.holds());
    before.lost().await;
    let mut leading = coordination.lead();
    for count in 0..20 {
        let beat = format!(r#"{{"lease_millis":60000,"count":{count}}}"#);
        store.put("claims/alone-rival", beat.into()).await.unwrap();
        assert!(timeout(LEASE / 20, &mut leading).await.is_err());
    }

    let rival = ["claims/alone-rival".to_owned()];
    store.delete(&rival).await.unwrap();
    let after = timeout(PATIENCE, leading).await.unwrap().unwrap();
    assert!(after.holds() && !before.holds());
}

#[tokio::test]
async fn a_holder_that_was_suspended_does_not_lead_when_it_resumes() {
    let clock = ManualClock::at(0);
    let env = Env::simulated(0, clock.clone());
    let claim = WarehouseClaim::take(bucket(), Alone, PATIENCE, &env)
        .await
        .unwrap();
    let coordination = claim.guard(SoleLeader::new(Membership::default()));
    let leadership = coordination.lead().await.unwrap();
    assert!(leadership.holds());

    // Only the wall clock goes on during a suspension.
    clock.advance(PATIENCE.as_millis() as i64);
    assert!(!leadership.holds());
}
