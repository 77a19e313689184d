use grebe_base::{Env, ErrorKind, ManualClock};
use grebe_storage::testing::SimulatedDisk;
use grebe_storage::{Location, Store};
use serde::Deserialize;

use super::writer::RECORDS_PER_CHECKPOINT;
use super::*;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sum(u64);

impl DecidedState for Sum {
    type Change = u64;

    fn apply(&mut self, change: &u64) {
        self.0 += change;
    }
}

fn empty_store() -> (Arc<dyn Store>, Env) {
    let env = Env::simulated(1, ManualClock::at(0));
    let stores = SimulatedDisk::new(1).stores(&env);
    let store = stores.open(&Location::parse("/control").unwrap(), "scratch");
    (store.unwrap(), env)
}

async fn take_over(store: &Arc<dyn Store>, env: &Env) -> Result<Takeover<Sum>> {
    DecisionLog::take_over(Arc::clone(store), env, || true).await
}

async fn publish_ones(log: &DecisionLog<Sum>, count: usize) {
    for _ in 0..count {
        log.decide(vec![1]).await.unwrap()[0].mark_published();
    }
}

#[tokio::test]
async fn a_deposed_leader_decides_nothing_even_after_checkpoints() {
    let (store, env) = empty_store();
    let paused = take_over(&store, &env).await.unwrap().log;
    publish_ones(&paused, 1).await;
    let successor = take_over(&store, &env).await.unwrap().log;
    publish_ones(&successor, 3 * RECORDS_PER_CHECKPOINT).await;
    successor.close(None).await;

    let refusal = paused.decide(vec![1000]).await.err().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    assert!(paused.is_closed());
    let total = take_over(&store, &env).await.unwrap().log.state().0;
    assert_eq!(total as usize, 1 + 3 * RECORDS_PER_CHECKPOINT);
}

#[tokio::test]
async fn later_changes_hear_what_closed_the_log() {
    let (store, env) = empty_store();
    let deposed = take_over(&store, &env).await.unwrap().log;
    let _successor = take_over(&store, &env).await.unwrap();
    let first = deposed.decide(vec![1]).await.err().unwrap();

    let later = deposed.decide(vec![2]).await.err().unwrap();
    assert_eq!(later.kind(), ErrorKind::Unavailable);
    assert!(later.message().contains("nothing was changed"), "{later}");
    assert!(later.message().contains(first.message()), "{later}");
}

#[tokio::test]
async fn checkpoints_remove_records_but_keep_what_is_unpublished() {
    let (store, env) = empty_store();
    let log = take_over(&store, &env).await.unwrap().log;
    drop(log.decide(vec![1000]).await.unwrap());
    publish_ones(&log, 5 * RECORDS_PER_CHECKPOINT).await;
    let late_files_until = 0;
    log.close(Some(Handover { late_files_until })).await;

    assert!(store.list("").await.unwrap().len() < 10);
    let unpublished = take_over(&store, &env).await.unwrap().unpublished;
    assert_eq!(*unpublished[0].change, 1000);
    assert_eq!(unpublished.len(), 1);
}

#[tokio::test]
async fn a_candidate_that_has_lost_its_lead_shuts_nobody_out() {
    let (store, env) = empty_store();
    let leader = take_over(&store, &env).await.unwrap().log;
    let late = DecisionLog::<Sum>::take_over(Arc::clone(&store), &env, || false).await;
    assert_eq!(late.err().unwrap().kind(), ErrorKind::Unavailable);
    publish_ones(&leader, 1).await;
}

#[tokio::test]
async fn a_gap_or_a_newer_format_stops_a_takeover() {
    let (store, env) = empty_store();
    publish_ones(&take_over(&store, &env).await.unwrap().log, 3).await;
    let third = files::path(files::RECORDS, 3);

    store.delete(std::slice::from_ref(&third)).await.unwrap();
    let refusal = take_over(&store, &env).await.err().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::DataLoss);
    assert!(refusal.message().contains(&third));

    let newer = r#"{"format":3,"content":7}"#;
    store.put(&third, newer.into()).await.unwrap();
    let refusal = take_over(&store, &env).await.err().unwrap();
    assert!(refusal.message().contains("needs a newer Grebe"));
}

#[tokio::test]
async fn a_leader_that_put_its_takeover_off_notices_any_other() {
    for changes in [1, RECORDS_PER_CHECKPOINT] {
        let (store, env) = empty_store();
        let former = take_over(&store, &env).await.unwrap().log;
        let open = || DecisionLog::<Sum>::open(Arc::clone(&store), &env);
        let (reader, writer) = (open().await.unwrap().log, open().await.unwrap().log);
        assert_eq!(reader.confirm().await, Ok(()));
        publish_ones(&former, changes).await;
        former.close(None).await;

        for (log, outcome) in [
            (&reader, reader.confirm().await),
            (&writer, writer.fence().await),
        ] {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unavailable);
            assert!(log.is_closed() && !log.is_fenced());
        }
    }
}

#[tokio::test]
async fn a_takeover_that_was_put_off_shuts_the_former_leader_out() {
    let (store, env) = empty_store();
    let former = take_over(&store, &env).await.unwrap().log;
    let opened = DecisionLog::<Sum>::open(Arc::clone(&store), &env).await;
    let successor = opened.unwrap().log;
    successor.fence().await.unwrap();
    publish_ones(&successor, 2).await;
    assert_eq!(successor.confirm().await, Ok(()));
    assert!(former.decide(vec![1000]).await.is_err());
    assert_eq!(take_over(&store, &env).await.unwrap().log.state().0, 2);
}

#[tokio::test]
async fn a_successor_repeats_only_what_the_last_record_left_unpublished() {
    let (store, env) = empty_store();
    let log = take_over(&store, &env).await.unwrap().log;
    let decided = log.decide(vec![10, 20, 30]).await.unwrap();
    decided[0].mark_published();
    decided[2].mark_published();
    log.decide(vec![40]).await.unwrap()[0].mark_published();

    let unpublished = take_over(&store, &env).await.unwrap().unpublished;
    assert_eq!(
        Vec::from_iter(unpublished.iter().map(|it| *it.change)),
        [20, 40]
    );
}

#[tokio::test]
async fn a_handover_reaches_only_the_next_leader() {
    let (store, env) = empty_store();
    let handover = Some(Handover {
        late_files_until: 7,
    });
    let log = take_over(&store, &env).await.unwrap().log;
    publish_ones(&log, 2).await;
    log.close(handover).await;

    let deposed = take_over(&store, &env).await.unwrap();
    assert_eq!((deposed.handover, deposed.unpublished.len()), (handover, 0));
    assert_eq!(take_over(&store, &env).await.unwrap().handover, None);
    deposed.log.close(handover).await;
    assert_eq!(take_over(&store, &env).await.unwrap().handover, None);
}
