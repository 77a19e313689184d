//! Random histories, with every kind of query compared to the model after every step. A failing
//! test prints its seed, shape and steps.

use std::collections::BTreeSet;

use futures::future::join_all;
use grebe_coordinator::{QueryKind, Snapshot};
use grebe_hudi::{InstantTime, TableType};
use grebe_storage::testing::Fault;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use crate::dice::{Dice, WRITERS};
use crate::lake::{ScanOptions, yield_times};
use crate::model::{Contents, Statement};
use crate::rows::{KeyKind, Shape, Stored, TABLE_TYPES};
use crate::seeds;
use crate::subject::{Subject, assert_same};
use crate::trials::run_alone;

const STEPS: usize = 30;

#[test]
fn simple_keys() {
    run_alone(explore(KeyKind::Simple));
}

#[test]
fn composite_keys() {
    run_alone(explore(KeyKind::Composite));
}

#[test]
fn table_wide_keys() {
    run_alone(explore(KeyKind::TableWide));
}

#[test]
fn generated_keys() {
    run_alone(explore(KeyKind::Generated));
}

#[test]
fn buckets() {
    use KeyKind::*;
    for seed in seeds() {
        for (key, table_type) in [Simple, Composite, TableWide, Generated]
            .into_iter()
            .flat_map(|key| TABLE_TYPES.map(|it| (key, it)))
        {
            let shape = Shape {
                key,
                ordered: key != Generated,
                partitioned: key != TableWide,
                buckets: Some(3),
                ..Shape::plain(table_type)
            };
            println!("\nseed {seed}: {shape:?}");
            run_alone(run(Dice::new(seed * 4 + key as u64, shape)));
        }
    }
}

async fn explore(key: KeyKind) {
    for seed in seeds() {
        let mut random = StdRng::seed_from_u64(seed * 4 + key as u64);
        for table_type in TABLE_TYPES {
            for (ordered, partitioned) in
                [(true, true), (true, false), (false, true), (false, false)]
            {
                if ordered && key == KeyKind::Generated {
                    continue;
                }
                let shape = Shape {
                    table_type,
                    key,
                    ordered,
                    partitioned,
                    target_file_bytes: random.random_bool(0.5).then_some(1024),
                    buckets: None,
                };
                println!("\nseed {seed}: {shape:?}");
                run(Dice::new(random.random(), shape)).await;
            }
        }
    }
}

async fn run(mut dice: Dice) {
    let mut subject = Subject::new(dice.random.random(), dice.shape).await;
    let mut checker = Checker::default();
    let merge_on_read = dice.shape.table_type == TableType::MergeOnRead;
    for step in 0..STEPS {
        dice.now = step as i64 / 3;
        subject
            .lake
            .machine
            .clock
            .advance(dice.random.random_range(0..8));
        let mut compacted = false;
        if merge_on_read && dice.random.random_ratio(1, 5) {
            println!("start a compaction");
            subject.lake.compact(false).await.unwrap();
            yield_times(dice.random.random_range(0..6)).await;
        }
        match dice.random.random_range(0..100) {
            0..25 => execute(&mut subject, dice.merge(&checker.current)).await,
            25..33 => execute(&mut subject, dice.overwrite()).await,
            33..43 => write_concurrently(&mut subject, &mut dice, false).await,
            43..53 => write_concurrently(&mut subject, &mut dice, merge_on_read).await,
            53..60 if merge_on_read => {
                println!("compact");
                subject.lake.compact(true).await.unwrap();
                compacted = true;
            }
            60..65 => {
                println!("restart");
                subject.lake = subject.lake.restart().await;
                checker.pinned = None;
            }
            65..70 => {
                let faults = [Fault::PowerLoss, Fault::PartialPowerLoss, Fault::Kill];
                let fault = *faults.choose(&mut dice.random).unwrap();
                println!("{fault:?}");
                yield_times(dice.random.random_range(0..20)).await;
                subject.lake.machine.disk.strike(fault);
                subject.lake = subject.lake.machine.boot().await.unwrap();
                checker.pinned = None;
            }
            _ => execute(&mut subject, Statement::Blind(dice.events())).await,
        }
        checker.check(&subject, &mut dice.random, compacted).await;
        // Or no write would ever meet a cold cache: the queries have just warmed it.
        if dice.random.random_ratio(1, 5) {
            evict_caches(&subject);
        }
    }
    subject.check_storage().await;
}

async fn execute(subject: &mut Subject, statement: Statement) {
    println!("{statement:?}");
    subject.execute(statement).await;
}

fn evict_caches(subject: &Subject) {
    println!("evict");
    let memory = subject.lake.node.worker.memory();
    memory.take(memory.limit());
    memory.give_back(memory.limit());
}

/// The writers never tie with one another, so the result is the same in whatever order they land.
async fn write_concurrently(subject: &mut Subject, dice: &mut Dice, compacting: bool) {
    let writers: Vec<_> = (0..WRITERS)
        .map(|writer| {
            let statement = Statement::Blind(dice.events_of(writer));
            (dice.random.random_range(0..30), statement)
        })
        .collect();
    println!("concurrently (compacting: {compacting}): {writers:?}");
    let lake = &subject.lake;
    let writes = join_all(writers.iter().map(async |(delay, statement)| {
        yield_times(*delay).await;
        lake.execute(statement).await.unwrap()
    }));
    let delay = dice.random.random_range(0..30);
    let compaction = async {
        if compacting {
            yield_times(delay).await;
            lake.compact(false).await.unwrap();
        }
    };
    let (outcomes, ()) = futures::join!(writes, compaction);
    for (outcome, (_, statement)) in outcomes.iter().zip(writers) {
        subject.record(outcome, statement);
    }
}

#[derive(Default)]
struct Checker {
    current: Vec<Stored>,
    /// Of deleted rows too.
    record_keys: BTreeSet<String>,
    checked_instants: BTreeSet<InstantTime>,
    /// A snapshot from an earlier step, and what it held.
    pinned: Option<(Snapshot, Contents)>,
}

impl Checker {
    async fn check(&mut self, subject: &Subject, random: &mut StdRng, compacted: bool) {
        let in_parts = ScanOptions {
            extra_parts: random.random_range(0..4),
            keys: None,
        };
        let whole = ScanOptions::default();
        self.current = subject.check(QueryKind::Snapshot, &in_parts).await;
        subject.check_counts().await;
        subject.check_buckets().await;
        subject.check_read_optimized(compacted).await;

        let keys = self.current.iter().map(|stored| stored.record_key.clone());
        self.record_keys.extend(keys);
        let count = random.random_range(1..5);
        let keys = self.record_keys.iter().map(String::as_str);
        let keys = keys.chain(["absent"]).choose_multiple(random, count);
        subject.check_key_hint(&self.current, &keys).await;

        let times = subject.times().await;
        for &(requested, completed) in &times {
            if self.checked_instants.insert(requested) {
                subject.check(QueryKind::AsOf(requested), &whole).await;
                let ends = times.iter().map(|(_, completed)| *completed);
                let after = ends.filter(|end| *end < completed).max();
                let until = Some(completed);
                subject
                    .check(QueryKind::Incremental { after, until }, &whole)
                    .await;
            }
        }
        let mut any_time = || {
            let (requested, completed) = *times.choose(random).unwrap();
            *[requested, completed].choose(random).unwrap()
        };
        subject.check(QueryKind::AsOf(any_time()), &in_parts).await;
        let (one, other) = (any_time(), any_time());
        let after = random.random_ratio(5, 6).then_some(one.min(other));
        let until = random.random_ratio(2, 3).then_some(one.max(other));
        subject
            .check(QueryKind::Incremental { after, until }, &in_parts)
            .await;

        if let Some((snapshot, expected)) = self.pinned.take_if(|_| random.random()) {
            let found = subject.query(&snapshot, QueryKind::Snapshot, &whole).await;
            assert_same(&found, &expected, "an earlier snapshot");
        }
        if self.pinned.is_none() {
            self.pinned = Some((subject.lake.snapshot().await, subject.model.latest()));
        }
    }
}
