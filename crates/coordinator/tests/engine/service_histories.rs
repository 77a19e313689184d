//! Random histories in which every table service runs beside the writes, by itself and by hand.

use grebe_base::ErrorKind;
use grebe_coordinator::QueryKind;
use grebe_hudi::{InstantTime, TableType};
use grebe_storage::testing::Fault;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::dice::{Dice, WRITERS};
use crate::lake::{Lake, ScanOptions, caller, yield_times};
use crate::model::{Contents, Statement};
use crate::rows::{KeyKind, Row, Shape, TABLE_TYPES, table_name};
use crate::seeds;
use crate::subject::{Subject, assert_same};
use crate::tended::{SHORT_TIMELINE, replay_changes};
use crate::trials::run_alone;

const STEPS: usize = 60;

#[test]
fn keys_within_partitions() {
    run_alone(explore(KeyKind::Simple));
}

#[test]
fn table_wide_keys() {
    run_alone(explore(KeyKind::TableWide));
}

#[test]
fn generated_keys() {
    run_alone(explore(KeyKind::Generated));
}

async fn explore(key: KeyKind) {
    for seed in seeds() {
        let mut random = rand::rngs::StdRng::seed_from_u64(seed * 4 + key as u64);
        for table_type in TABLE_TYPES {
            let shape = Shape {
                key,
                ordered: key != KeyKind::Generated,
                target_file_bytes: random.random_bool(0.5).then_some(1024),
                ..Shape::plain(table_type)
            };
            println!("\nseed {seed}: {shape:?}");
            run(Dice::new(random.random(), shape)).await;
        }
    }
}

async fn run(mut dice: Dice) {
    let mut properties = vec![
        ("hoodie.clean.commits.retained", "6"),
        ("hive.compactor.delta.num.threshold", "3"),
    ];
    properties.extend(SHORT_TIMELINE);
    let mut subject = Subject::with_properties(dice.random.random(), dice.shape, &properties).await;
    let (mut savepoint, mut slow_query) = (None, None);
    let mut usable_times = 0;
    for step in 0..STEPS {
        dice.now = step as i64 / 3;
        subject
            .lake
            .machine
            .clock
            .advance(dice.random.random_range(0..8));
        match (dice.random.random_range(0..100), savepoint) {
            (0..15, _) => {
                let current = subject.check_snapshot().await;
                subject.execute(dice.merge(&current)).await;
            }
            (15..20, _) => subject.execute(dice.overwrite()).await,
            (20..28, _) => {
                let fault = *[Fault::PowerLoss, Fault::PartialPowerLoss, Fault::Kill]
                    .choose(&mut dice.random)
                    .unwrap();
                println!("{fault:?}");
                subject.lake.machine.disk.strike(fault);
                subject.lake = subject.lake.machine.boot().await.unwrap();
                slow_query = None;
            }
            (28..35, None) => savepoint = Some(subject.lake.savepoint().await.unwrap()),
            (28..35, Some(commit)) => {
                let coordinator = subject.lake.coordinator();
                println!("restore {commit}");
                slow_query = None;
                coordinator
                    .restore(&caller(), &table_name(), Some(commit))
                    .await
                    .unwrap();
                subject.model.restore(commit);
            }
            (35..45, Some(_)) => {
                let deleted = subject
                    .lake
                    .coordinator()
                    .delete_savepoint(&table_name(), savepoint.take())
                    .await;
                deleted.unwrap();
            }
            _ => write_beside_a_service(&mut subject, &mut dice).await,
        }
        subject.check_snapshot().await;
        subject.check_counts().await;
        usable_times += check_history(&subject, savepoint).await;
        if let Some((read, expected)) = slow_query.take_if(|_| dice.random.random_ratio(1, 6)) {
            let found = subject
                .lake
                .scan(&read, &read.slices(), &ScanOptions::default())
                .await;
            assert_same(&found.unwrap(), &expected, "a slow query");
        } else if slow_query.is_none() && dice.random.random_ratio(1, 8) {
            let read = subject
                .lake
                .snapshot()
                .await
                .read(&QueryKind::Snapshot)
                .unwrap();
            slow_query = Some((read, subject.model.latest()));
        }
        if step % 6 == 0 {
            subject.lake.check_listing().await;
        }
    }
    assert!(usable_times > STEPS, "history was hardly ever checked");
    drop(slow_query);
    if savepoint.is_some() {
        subject
            .lake
            .coordinator()
            .delete_savepoint(&table_name(), None)
            .await
            .unwrap();
    }
    subject.check_nothing_is_left_over().await;
    subject.lake.check_listing().await;
    let snapshot = subject.lake.snapshot().await;
    assert!(snapshot.timeline().len() < snapshot.whole_timeline().await.unwrap().len());
}

async fn write_beside_a_service(subject: &mut Subject, dice: &mut Dice) {
    let writers = (0..WRITERS).map(|it| {
        (
            dice.random.random_range(0..60),
            Statement::Blind(dice.events_of(it)),
        )
    });
    let writers: Vec<_> = writers.collect();
    let (lake, delay, service) = (
        &subject.lake,
        dice.random.random_range(0..30),
        dice.random.random_range(0..5),
    );
    println!("service {service} after {delay}, beside {writers:?}");
    let writes = futures::future::join_all(writers.iter().map(async |(delay, statement)| {
        yield_times(*delay).await;
        lake.execute(statement).await.unwrap()
    }));
    let (outcomes, ()) = futures::join!(writes, run_service(lake, dice.shape, service, delay));
    for (outcome, (_, statement)) in outcomes.iter().zip(writers) {
        subject.record(outcome, statement);
    }
}

async fn run_service(lake: &Lake, shape: Shape, service: u32, delay: u32) {
    yield_times(delay).await;
    match (service, shape.table_type) {
        (0, TableType::MergeOnRead) => drop(lake.merge_logs().await.unwrap()),
        (1, TableType::MergeOnRead) => drop(lake.compact(true).await.unwrap()),
        (2, _) => drop(lake.cluster().await.unwrap()),
        (3, _) => drop(lake.clean(3).await.unwrap()),
        _ => {}
    }
}

/// Each query into the past gives the model's answer, or is refused as too old. Gives how many
/// times were usable.
async fn check_history(subject: &Subject, savepoint: Option<InstantTime>) -> usize {
    let (lake, model) = (&subject.lake, &subject.model);
    let snapshot = lake.snapshot().await;
    let check = async |kind: QueryKind, expected: Contents| match snapshot.read(&kind) {
        Ok(read) => {
            let found = lake
                .scan(&read, &read.slices(), &ScanOptions::default())
                .await;
            assert_same(&found.unwrap(), &expected, &format!("{kind:?}"));
            true
        }
        Err(refusal) => {
            assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
            assert!(
                refusal.message().contains("oldest usable time"),
                "{refusal}"
            );
            false
        }
    };
    if let Some(commit) = savepoint {
        assert!(check(QueryKind::AsOf(commit), model.as_of(commit)).await);
    }
    let rows =
        |contents: Contents| -> Vec<Row> { contents.into_iter().map(|(row, _)| row).collect() };
    let mut usable = 0;
    for (requested, completed) in subject.times().await.into_iter().rev().step_by(2).take(4) {
        usable += usize::from(check(QueryKind::AsOf(requested), model.as_of(requested)).await);
        let after = Some(completed);
        check(
            QueryKind::Incremental { after, until: None },
            model.changes(after, None),
        )
        .await;
        match replay_changes(
            &lake.node.worker,
            &snapshot,
            after,
            rows(model.changes(None, after)),
        )
        .await
        {
            Ok(replayed) => {
                assert_eq!(replayed, rows(model.latest()), "the feed after {completed}")
            }
            Err(refusal) => assert!(
                refusal.message().contains("oldest usable time"),
                "{refusal}"
            ),
        }
    }
    usable
}
