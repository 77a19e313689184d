//! A whole cluster under faults, on virtual time, from a seed.
//!
//! `GREBE_TEST_TRACE=1` prints every request with what befell it.

mod clients;
mod cluster;
mod ddl;
mod hazards;
mod history;
mod late_requests;
mod lost_workers;
mod puts;
mod reserved_times;
mod round_trips;
mod storage;
mod stray_files;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use grebe_base::Result;
use grebe_coordinator::{Caller, QueryKind, WriteTarget};
use grebe_hudi::TableType;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use self::clients::{ACCOUNTS, Client, scan, table};
use self::cluster::{Cluster, GRACE};
use self::history::{Ending, History, Tally, Told};
use self::world::{CommitSize, LONG_PAUSE, LONGEST_DELAY, Mishap, Sabotage, World};
use crate::lake::{mode_of, send};
use crate::model::upserts;
use crate::rows::{KeyKind, Row, Shape, TABLE_TYPES, row};
use crate::seeds_or;
use crate::tended::SHORT_TIMELINE;

const CLIENTS: usize = 4;
const ACTIONS: usize = 30;

/// For the back-off of a rollback or a service that the last fault struck.
const TIME_TO_SETTLE: Duration = Duration::from_secs(600);

struct Report {
    trace: u64,
    mishaps: BTreeMap<Mishap, u64>,
    verdict: Result<Tally, String>,
}

fn simulate(seed: u64, sabotage: Option<Sabotage>) -> Report {
    play_with(CommitSize::Either, seed, sabotage, run)
}

fn play(
    seed: u64,
    sabotage: Option<Sabotage>,
    scenario: impl AsyncFnOnce(&Arc<Cluster>) -> Result<Tally, String>,
) -> Report {
    play_with(CommitSize::Small, seed, sabotage, scenario)
}

fn play_with(
    commit_size: CommitSize,
    seed: u64,
    sabotage: Option<Sabotage>,
    scenario: impl AsyncFnOnce(&Arc<Cluster>) -> Result<Tally, String>,
) -> Report {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(seed, sabotage, commit_size);
        let verdict = scenario(&Cluster::start(&world)).await;
        let mishaps = world.mishaps.lock().clone();
        Report {
            trace: world.trace(),
            mishaps,
            verdict,
        }
    })
}

async fn run(cluster: &Arc<Cluster>) -> Result<Tally, String> {
    let (world, history) = (&cluster.world, Arc::<History>::default());
    let mut shapes = Vec::new();
    for table_type in [TableType::MergeOnRead, TABLE_TYPES[world.draw(0..2)]] {
        shapes.push(
            create_table(cluster, &history, shapes.len(), table_type)
                .await
                .unwrap(),
        );
    }

    world.is_calm.store(false, Relaxed);
    let clients = (0..CLIENTS).map(async |_| {
        let mut client = Client::new(cluster, &history);
        for _ in 0..ACTIONS {
            client.act().await;
            // On whole seconds, so that clients often meet.
            sleep(Duration::from_secs(world.draw(0..3) * world.draw(0..6))).await;
        }
    });
    // A sabotaged cluster may never get a leader again.
    let _ = timeout(Duration::from_secs(3600), join_all(clients)).await;
    world.is_calm.store(true, Relaxed);
    sleep(3 * LONGEST_DELAY).await;
    if world.mishaps.lock().contains_key(&Mishap::LongPause) {
        let client = Client::new(cluster, &history);
        let _ = timeout(TIME_TO_SETTLE, archive_all(&client, shapes.len())).await;
        sleep(LONG_PAUSE).await;
    }
    judge(cluster, &history, &shapes).await
}

/// Waits out the grace, and commits until archival has passed all that came before.
async fn archive_all(client: &Client, tables: usize) {
    sleep(GRACE + LONGEST_DELAY).await;
    for number in (0..6).flat_map(|_| 0..tables) {
        let (_, leader) = client.cluster.coordinator().await;
        // The history notes a failure, and the writes after the last pause must succeed.
        let _ = client.upsert(&leader, number).await;
    }
    sleep(LONGEST_DELAY).await;
}

async fn judge(
    cluster: &Arc<Cluster>,
    history: &Arc<History>,
    shapes: &[Shape],
) -> Result<Tally, String> {
    let endings = timeout(
        TIME_TO_SETTLE,
        settle(&Client::new(cluster, history), shapes),
    )
    .await;
    cluster
        .world
        .puts
        .broken
        .lock()
        .clone()
        .map_or(Ok(()), Err)?;
    let endings = endings.map_err(|_| "the cluster did not settle once the faults stopped")?;
    let endings = endings.map_err(|error| format!("after the faults stopped: {error:?}"))?;
    ddl::check(cluster, history).await?;
    history.check(&endings)
}

async fn create_table(
    cluster: &Cluster,
    history: &History,
    number: usize,
    table_type: TableType,
) -> Result<Shape> {
    let mut shape = Shape::plain(table_type);
    match cluster.world.draw(0..4) {
        0 => shape.key = KeyKind::TableWide,
        1 => shape.buckets = Some(2),
        _ => {}
    }
    let mut properties = vec![
        ("hoodie.clean.commits.retained", "2"),
        ("hive.compactor.delta.num.threshold", "3"),
    ];
    properties.extend(SHORT_TIMELINE);
    let mut spec = shape.spec_with(&properties);
    spec.name = table(number);
    let (_, coordinator) = cluster.coordinator().await;
    coordinator.create_table(&spec).await?;

    let (entry, mark) = (coordinator.table(&spec.name).await?, history.next_mark());
    let statement = upserts(ACCOUNTS.chain([mark]).map(|id| Row {
        value: 0,
        ..row(id, 'a', 0)
    }));
    let mut write = coordinator
        .begin_write(WriteTarget::Table(&entry), mode_of(&statement))
        .await?;
    send(&mut write, &entry, &statement).await?;
    write.commit(&Caller::new(0)).await?;
    history.tell(
        history.attempt(number, mark, &statement, Vec::new()),
        Told::Committed,
    );
    Ok(shape)
}

/// Each table must take a write, and come to have nothing pending.
async fn settle(client: &Client, shapes: &[Shape]) -> Result<Vec<Ending>> {
    let (_, coordinator) = client.cluster.coordinator().await;
    let mut endings = Vec::new();
    for (number, shape) in shapes.iter().copied().enumerate() {
        client.upsert(&coordinator, number).await?;
        let snapshot = coordinator.snapshot(&table(number)).await?;
        while snapshot
            .timeline()
            .iter()
            .any(|it| it.instant.completion().is_none())
        {
            sleep(Duration::from_secs(1)).await;
        }
        client.list(number).await?;
        let read = snapshot.read(&QueryKind::Snapshot)?;
        let timeline = snapshot.whole_timeline().await?.into_iter();
        endings.push(Ending {
            shape,
            rows: scan(&client.cluster.reader(), &read.table, read.slices()).await?,
            instants: timeline
                .map(|it| (it.instant.requested, it.instant))
                .collect(),
        });
    }
    Ok(endings)
}

#[test]
fn the_promises_hold_under_faults() {
    let first = std::env::var("GREBE_FIRST_SEED").map_or(0, |it| it.parse().unwrap());
    let seeds = seeds_or(first..first + 8);
    let (next, reports) = (AtomicU64::new(seeds.start), Mutex::new(BTreeMap::new()));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let seed = next.fetch_add(1, Relaxed)
                    && seed < seeds.end
                {
                    let thread = std::thread::Builder::new().name(format!("seed {seed}"));
                    let report = thread.spawn(move || simulate(seed, None)).unwrap().join();
                    reports.lock().insert(seed, report.ok());
                }
            });
        }
    });
    let (mut total, mut mishaps, mut broken) =
        (Tally::default(), BTreeMap::<_, u64>::new(), Vec::new());
    for (seed, report) in reports.into_inner() {
        let Some(report) = report else {
            broken.push(format!("seed {seed} panicked"));
            continue;
        };
        report
            .mishaps
            .into_iter()
            .for_each(|(kind, count)| *mishaps.entry(kind).or_default() += count);
        match report.verdict {
            Ok(tally) => total.add(tally),
            Err(why) => broken.push(format!("seed {seed}: {why}")),
        }
    }
    println!("seeds {seeds:?}: {total:?}, {mishaps:?}");
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    let seed = seeds_or(0..1).start;
    assert_eq!(simulate(seed, None).trace, simulate(seed, None).trace);
}

#[test]
fn without_any_one_of_its_guards_a_promise_breaks() {
    for sabotage in [Sabotage::Fence, Sabotage::RollForward, Sabotage::Pin] {
        let broken =
            (0..100).find_map(|seed| Some((seed, simulate(seed, Some(sabotage)).verdict.err()?)));
        let (seed, why) = broken.unwrap_or_else(|| panic!("no seed missed the {sabotage:?}"));
        println!("without the {sabotage:?}, seed {seed}: {why}");
    }
}
