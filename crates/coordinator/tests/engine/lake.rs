//! A node on a simulated disk, and the calls that the SQL layer would make of it.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, StringArray};
use futures::TryStreamExt;
use grebe_base::{Env, Identity, ManualClock, Result};
use grebe_coordinator::{
    Caller, Change, ClientSession, CompactionKind, Coordinator, DEFAULT_DATABASE, LockMode,
    LockRequest, MIN_MEMORY_BYTES, Node, NodeOptions, Overwrite, QueryKind, Snapshot, TableEntry,
    TableName, TableRead, Write, WriteMode, WriteOutcome, WriteTarget,
};
use grebe_hudi::{FileSlice, Instant};
use grebe_storage::testing::SimulatedDisk;
use grebe_storage::{Location, Store};
use grebe_worker::{Part, ScanRequest};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use crate::model::{Edit, Scope, Statement};
use crate::rows::{
    Row, SCANNED_COLUMNS, Shape, Stored, delete_batch, stored_rows, table_name, update_batch,
    upsert_batch,
};

pub const WAREHOUSE: &str = "/lake";

/// 2030-01-01T00:00:00Z.
pub const START_MILLIS: i64 = 1_893_456_000_000;

pub fn caller() -> Caller {
    Caller::new(1)
}

/// What outlasts a node.
#[derive(Clone)]
pub struct Machine {
    pub disk: SimulatedDisk,
    pub clock: Arc<ManualClock>,
    seed: u64,
    /// Gives each process a seed of its own.
    seeds: Env,
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        let clock = ManualClock::at(START_MILLIS);
        Self {
            disk: SimulatedDisk::new(seed),
            seeds: Env::simulated(seed, clock.clone()),
            seed,
            clock,
        }
    }

    /// A copy of the disk as it is now, with nothing running on it, and with luck of its own.
    pub fn fork(&self, salt: u64) -> Self {
        let seed = StdRng::seed_from_u64(self.seed).next_u64() ^ salt;
        Self {
            disk: self.disk.fork(seed),
            clock: self.clock.clone(),
            ..Self::new(seed)
        }
    }

    /// With its tables loaded, so that a test's faults and counts meet only its own work.
    pub async fn boot(&self) -> Result<Lake> {
        let lake = self.boot_in(WAREHOUSE).await?;
        for table in lake.coordinator().tables(DEFAULT_DATABASE).await? {
            // A table that is damaged says so again when the test uses it.
            let _ = lake.coordinator().snapshot(&table.definition.name).await;
        }
        Ok(lake)
    }

    /// Any warehouse may attach the tables of the usual one.
    pub async fn boot_in(&self, warehouse: &str) -> Result<Lake> {
        let seed = u128::from_le_bytes(self.seeds.random_bytes()) as u64;
        let env = Env::simulated(seed, self.clock.clone());
        let node = Node::start(NodeOptions {
            warehouse: Location::parse(warehouse)?,
            allowed_locations: vec![Location::parse(WAREHOUSE)?],
            memory_bytes: MIN_MEMORY_BYTES,
            lease: std::time::Duration::from_secs(5),
            stores: self.disk.stores(&env),
            env,
        });
        Ok(Lake {
            node: node.await?,
            machine: self.clone(),
        })
    }

    /// A folder of the warehouse as another program sees it, the engine's unfinished puts included.
    pub fn files(&self, folder: &str) -> Arc<dyn Store> {
        let location = Location::parse(WAREHOUSE).unwrap().join(folder).unwrap();
        let stores = self.disk.stores(&self.seeds);
        stores.open(&location, ".test-scratch").unwrap()
    }

    pub fn table_files(&self) -> Arc<dyn Store> {
        self.files("default/t")
    }
}

pub struct Lake {
    pub machine: Machine,
    pub node: Node,
}

/// How to scan each slice.
#[derive(Clone, Default)]
pub struct ScanOptions {
    pub extra_parts: usize,
    pub keys: Option<Arc<StringArray>>,
}

impl Lake {
    pub async fn with_table(seed: u64, shape: Shape) -> Self {
        let lake = Machine::new(seed).boot().await.unwrap();
        let spec = shape.spec();
        lake.coordinator().create_table(&spec).await.unwrap();
        lake
    }

    pub fn coordinator(&self) -> &Coordinator {
        &self.node.coordinator
    }

    pub async fn restart(self) -> Self {
        self.node.shutdown().await;
        self.machine.boot().await.unwrap()
    }

    pub async fn upsert(&self, rows: impl IntoIterator<Item = Row>) -> WriteOutcome {
        let edits = rows.into_iter().map(Edit::Upsert).collect();
        self.execute(&Statement::Blind(edits)).await.unwrap()
    }

    pub async fn execute(&self, statement: &Statement) -> Result<WriteOutcome> {
        let (coordinator, caller) = (self.coordinator(), caller());
        let locks = match statement {
            Statement::Blind(_) => None,
            Statement::Merge(_) | Statement::Overwrite(..) => {
                let request = LockRequest::table(table_name(), LockMode::ExclWrite);
                Some(coordinator.lock(&caller, vec![request]).await?)
            }
        };
        let table = coordinator.table(&table_name()).await?;
        let mut write = coordinator
            .begin_write(WriteTarget::Table(&table), mode_of(statement))
            .await?;
        send(&mut write, &table, statement).await?;
        match locks {
            Some(locks) => write.commit_under(locks).await,
            None => write.commit(&caller).await,
        }
    }

    pub async fn write_to(
        &self,
        target: WriteTarget<'_>,
        statement: &Statement,
    ) -> Result<WriteOutcome> {
        (staged(self.coordinator(), target, statement).await?)
            .commit(&caller())
            .await
    }

    pub fn session(&self) -> ClientSession {
        self.coordinator()
            .open_session(&Identity::anonymous("test"))
    }

    /// Adds a statement to the session's transaction.
    pub async fn execute_in(
        &self,
        session: &ClientSession,
        table: &TableName,
        statement: &Statement,
    ) -> Result<()> {
        let _running = session.enter().await?;
        let table = self.coordinator().table(table).await?;
        let mut write = session
            .begin_write(WriteTarget::Table(&table), mode_of(statement))
            .await?;
        send(&mut write, &table, statement).await?;
        write.commit(&Caller::new(session.id())).await.map(drop)
    }

    /// The rows of a snapshot, in order.
    pub async fn rows_of(&self, snapshot: &Snapshot) -> Vec<Stored> {
        let read = snapshot.read(&QueryKind::Snapshot).unwrap();
        let in_parts = ScanOptions {
            extra_parts: 1,
            keys: None,
        };
        self.scan(&read, &read.slices(), &in_parts).await.unwrap()
    }

    pub async fn compact(&self, wait: bool) -> Result<usize> {
        let table = table_name();
        self.coordinator()
            .compact(&table, CompactionKind::Major, &[], wait)
            .await
    }

    /// Waits for a node that lost its storage to recover, and to publish what it had no room for.
    pub async fn ready(&self) {
        let coordinator = self.coordinator();
        eventually("the node is ready", async || coordinator.is_ready()).await;
        for table in coordinator.tables(DEFAULT_DATABASE).await.unwrap() {
            let write = coordinator
                .begin_write(WriteTarget::Table(&table), WriteMode::Merge)
                .await;
            drop(write.unwrap());
        }
    }

    /// Waits for background compactions and rollbacks.
    pub async fn settle(&self) {
        eventually("nothing is pending", async || {
            (self.instants().await.iter()).all(|it| it.completion().is_some())
        })
        .await;
    }

    pub async fn instants(&self) -> Vec<Instant> {
        let timeline = self.snapshot().await.timeline();
        timeline.iter().map(|entry| entry.instant).collect()
    }

    pub async fn snapshot(&self) -> Snapshot {
        self.coordinator().snapshot(&table_name()).await.unwrap()
    }

    pub async fn slices(&self) -> Vec<Arc<FileSlice>> {
        self.snapshot()
            .await
            .read(&QueryKind::Snapshot)
            .unwrap()
            .slices()
    }

    /// The current rows, in order.
    pub async fn rows(&self) -> Result<Vec<Row>> {
        let read = self.snapshot().await.read(&QueryKind::Snapshot)?;
        let rows = self
            .scan(&read, &read.slices(), &ScanOptions::default())
            .await?;
        Ok(rows.iter().map(|stored| stored.row).collect())
    }

    pub async fn scan(
        &self,
        read: &TableRead,
        slices: &[Arc<FileSlice>],
        options: &ScanOptions,
    ) -> Result<Vec<Stored>> {
        let batches = self.scan_columns(read, slices, &SCANNED_COLUMNS, options);
        let mut rows: Vec<_> = batches.await?.iter().flat_map(stored_rows).collect();
        rows.sort();
        Ok(rows)
    }

    pub async fn scan_columns(
        &self,
        read: &TableRead,
        slices: &[Arc<FileSlice>],
        columns: &[&str],
        options: &ScanOptions,
    ) -> Result<Vec<RecordBatch>> {
        let schema = read.table.schema.with_meta();
        let columns = columns.iter().map(|name| schema.index_of(name).unwrap());
        let count = 1 + options.extra_parts;
        let mut batches = Vec::new();
        for index in 0..count {
            let part = Part { index, count };
            let scan = self.node.worker.scan(ScanRequest {
                table: read.table.clone(),
                slices: slices.iter().map(|it| (it.clone(), part)).collect(),
                columns: columns.clone().collect(),
                dictionaries: Vec::new(),
                keys: options.keys.clone(),
                commit_times: read.commit_times.clone(),
                row_groups: None,
                rows: None,
                counters: Arc::default(),
            });
            batches.extend(scan.try_collect::<Vec<_>>().await?);
        }
        Ok(batches)
    }
}

pub fn mode_of(statement: &Statement) -> WriteMode {
    match statement {
        Statement::Blind(_) | Statement::Merge(_) => WriteMode::Merge,
        Statement::Overwrite(scope, _) => WriteMode::Overwrite(match scope {
            Scope::Table => Overwrite::Table,
            Scope::Written => Overwrite::Written,
            Scope::Partition(part) => {
                Overwrite::Matching(vec![("part".into(), Some(part.to_string()))])
            }
        }),
    }
}

pub async fn send(write: &mut Write, table: &TableEntry, statement: &Statement) -> Result<()> {
    let edits = match statement {
        Statement::Blind(edits) | Statement::Merge(edits) => edits.clone(),
        Statement::Overwrite(_, rows) => rows.iter().copied().map(Edit::Upsert).collect(),
    };
    for (change, batch) in batches(&edits, !table.info.config.partition_fields.is_empty()) {
        write.push(change, batch).await?;
    }
    Ok(())
}

pub async fn staged(
    coordinator: &Coordinator,
    target: WriteTarget<'_>,
    statement: &Statement,
) -> Result<Write> {
    let mut write = coordinator.begin_write(target, mode_of(statement)).await?;
    let table = Arc::clone(write.table());
    send(&mut write, &table, statement).await.map(|()| write)
}

pub async fn yield_times(count: u32) {
    for _ in 0..count {
        tokio::task::yield_now().await;
    }
}

/// Enough turns of the scheduler for work that does not sleep.
pub async fn let_background_work_run() {
    yield_times(200).await;
}

/// The limit only turns a hang into a failure.
pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    for _ in 0..30_000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    panic!("gave up waiting until {what}");
}

/// A batch for each run of edits of one kind. Short statements are cut into short batches, so that
/// the rows of one key meet both within a batch and across two.
fn batches(edits: &[Edit], partitioned: bool) -> Vec<(Change, RecordBatch)> {
    let same_kind = |a: &Edit, b: &Edit| discriminant(&change(a)) == discriminant(&change(b));
    let runs = edits.chunk_by(same_kind);
    let runs = runs.flat_map(|run| run.chunks((edits.len() / 3).max(8)));
    runs.map(|run| {
        let rows: Vec<_> = run.iter().map(Edit::row).collect();
        let keys: Vec<_> = run.iter().filter_map(Edit::record_key).collect();
        let batch = match change(&run[0]) {
            Change::Upsert => {
                let is_deleted = run.iter().map(|edit| matches!(edit, Edit::DeleteEvent(_)));
                upsert_batch(&rows, is_deleted.collect())
            }
            Change::Update => update_batch(&rows, &keys),
            Change::Delete => {
                let paths = rows.iter().map(|row| row.partition_path(partitioned));
                delete_batch(&keys, paths.collect())
            }
            other => unreachable!("no edit is a {other:?}"),
        };
        (change(&run[0]), batch)
    })
    .collect()
}

fn change(edit: &Edit) -> Change {
    match edit {
        Edit::Upsert(_) | Edit::DeleteEvent(_) => Change::Upsert,
        Edit::Update(..) => Change::Update,
        Edit::Delete(..) => Change::Delete,
    }
}
