//! One worker and one unpartitioned table `(id, v, ts)` on a simulated disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Int64Type, Schema};
use futures::TryStreamExt;
use grebe_base::{Env, Error, ManualClock, Result};
use grebe_hudi::{
    CommitMetadata, FileSlice, FileView, IS_DELETED, InstantTime, Operation, PARTITION_PATH,
    RECORD_KEY, TableConfig, TableSchema, TableType, WriteStat,
};
use grebe_storage::Location;
use grebe_storage::testing::SimulatedDisk;

use crate::*;

/// Each id's `v` and `ts`.
pub type Rows = BTreeMap<i64, (String, i64)>;

pub const MEMORY_BYTES: usize = 8 << 20;

struct Alone;

impl Peers for Alone {
    fn channel(&self, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>> {
        Err(Error::internal(format!("there is no worker {worker}")))
    }
}

pub struct Rig {
    pub disk: SimulatedDisk,
    pub worker: Arc<Worker>,
    pub table: Arc<TableInfo>,
    pub view: FileView,
    pub tombstones: Vec<TombstoneFile>,
    pub expired_through: i64,
    /// The time of the latest instant.
    pub now: i64,
}

pub fn batch<'a>(rows: impl IntoIterator<Item = (i64, &'a str, i64)>) -> RecordBatch {
    let rows: Vec<_> = rows.into_iter().collect();
    let columns: [(_, ArrayRef); 3] = [
        (
            "id",
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|it| it.0))),
        ),
        (
            "v",
            Arc::new(StringArray::from_iter_values(rows.iter().map(|it| it.1))),
        ),
        (
            "ts",
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|it| it.2))),
        ),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn numbers(batches: &[RecordBatch], name: &str) -> Vec<i64> {
    let values = |batch: &RecordBatch| batch[name].as_primitive::<Int64Type>().values().to_vec();
    batches.iter().flat_map(values).collect()
}

pub fn texts(batches: &[RecordBatch], name: &str) -> Vec<Option<String>> {
    let values = batches.iter().flat_map(|it| it[name].as_string::<i32>());
    values.map(|it| it.map(str::to_owned)).collect()
}

impl Rig {
    pub fn new(table_type: TableType) -> Self {
        Self::with_columns(table_type, &batch([]).schema())
    }

    /// The columns must include `id` and `ts`.
    pub fn with_columns(table_type: TableType, columns: &Schema) -> Self {
        let disk = SimulatedDisk::new(1);
        let worker = Self::start(&disk, 0);
        let table = TableInfo {
            id: worker.env.new_uuid(),
            name: "default.t".to_owned(),
            location: Location::parse("/t").unwrap(),
            config: TableConfig {
                name: "t".to_owned(),
                table_type,
                key_fields: vec!["id".to_owned()],
                ordering_fields: vec!["ts".to_owned()],
                ..TableConfig::default()
            },
            schema: TableSchema::from_arrow(columns).unwrap(),
            target_file_bytes: 1 << 30,
            uncommitted: Vec::new(),
            unstored: Vec::new(),
        };
        Self {
            disk,
            worker,
            table: Arc::new(table),
            view: FileView::default(),
            tombstones: Vec::new(),
            expired_through: 0,
            now: 0,
        }
    }

    fn start(disk: &SimulatedDisk, seed: u64) -> Arc<Worker> {
        let env = Env::simulated(seed, ManualClock::at(0));
        let stores = disk.stores(&env);
        Worker::new("w".into(), env, stores, Arc::new(Alone), MEMORY_BYTES)
    }

    /// Leaves nothing cached.
    pub fn restart(&mut self) {
        self.worker = Self::start(&self.disk, self.now as u64);
    }

    pub fn next_instant(&mut self) -> InstantTime {
        self.now += 1;
        InstantTime::from_unix_millis(self.now).unwrap()
    }

    pub fn slices(&self) -> Vec<Arc<FileSlice>> {
        self.view.slices().cloned().collect()
    }

    pub async fn upsert(&mut self, rows: &[(i64, &str, i64)]) -> ChangeRequest {
        self.write(Change::Upsert, batch(rows.iter().copied()))
            .await
    }

    /// Applies whatever the ordering value.
    pub async fn update(&mut self, id: i64, v: &str, ts: i64) -> ChangeRequest {
        let keys = Arc::new(StringArray::from(vec![id.to_string()]));
        let rows = with_column(&batch([(id, v, ts)]), RECORD_KEY, keys);
        self.write(Change::Update, rows).await
    }

    pub async fn delete(&mut self, ids: impl IntoIterator<Item = i64>) -> ChangeRequest {
        let keys: StringArray = ids.into_iter().map(|id| Some(id.to_string())).collect();
        let partitions: StringArray = keys.iter().map(|_| Some("")).collect();
        let columns: [(_, ArrayRef); 2] = [
            (RECORD_KEY, Arc::new(keys)),
            (PARTITION_PATH, Arc::new(partitions)),
        ];
        self.write(Change::Delete, RecordBatch::try_from_iter(columns).unwrap())
            .await
    }

    /// Of `(id, ts)`.
    pub async fn delete_events(&mut self, events: impl IntoIterator<Item = (i64, i64)>) {
        let rows = batch(events.into_iter().map(|(id, ts)| (id, "", ts)));
        let marks = Arc::new(BooleanArray::from(vec![true; rows.num_rows()]));
        self.write(Change::Upsert, with_column(&rows, IS_DELETED, marks))
            .await;
    }

    /// Commits, and gives the request for the commit's changes. New keys go to the first file group
    /// that can take them.
    pub async fn write(&mut self, change: Change, rows: RecordBatch) -> ChangeRequest {
        let (instant, before) = (self.next_instant(), self.slices());
        let (worker, table, job) = (
            self.worker.clone(),
            self.table.clone(),
            self.worker.env.new_uuid(),
        );
        let request = StageRequest {
            job,
            table: table.clone(),
            change,
            first_row: 0,
        };
        let staged = worker.channel().stage(request, rows).await.unwrap();
        let current = |slice: &Arc<FileSlice>| {
            let slice = Arc::clone(slice);
            (
                worker.id().clone(),
                CurrentSlice {
                    slice,
                    compacting: false,
                },
            )
        };
        let request = PlaceRequest {
            job,
            table: table.clone(),
            instant,
            lane: String::new(),
            number: 0,
            staged: staged.runs.into_values().collect(),
            slices: before.iter().map(current).collect(),
            tombstones: self.tombstones.clone(),
            tombstones_expired_through: self.expired_through,
            overwrites: false,
            inline_bytes: 0,
        };
        let mut placement = worker.channel().place(request).await.unwrap();
        self.tombstones.extend(placement.tombstones);
        let mut unplaced = placement.unplaced.remove("");
        let new_group = Arc::new(FileSlice {
            partition: String::new(),
            file_id: format!("g{}", self.now),
            base: None,
            logs: Vec::new(),
            live_rows: 0,
        });
        let mut stats = Vec::new();
        for (at, slice) in before.iter().chain([&new_group]).enumerate() {
            let new_rows = unplaced
                .take_if(|it| !it.barred.contains(&at))
                .map(|it| it.rows);
            let changes = placement.changed.remove(&at);
            if new_rows.is_some() || changes.is_some() {
                let task = WriteTask {
                    table: table.clone(),
                    instant,
                    number: at as u32,
                    slice: Arc::clone(slice),
                    changes: changes.unwrap_or_default(),
                    new_rows,
                    is_inline: false,
                };
                stats.push(worker.channel().write(task).await.unwrap().stat);
            }
        }
        worker.channel().discard(job).await.unwrap();
        self.commit(Operation::Upsert, stats, &[]);
        ChangeRequest {
            table,
            instant: Some(instant),
            before,
            after: self.slices(),
        }
    }

    pub fn commit(
        &mut self,
        operation: Operation,
        stats: Vec<WriteStat>,
        replaced: &[Arc<FileSlice>],
    ) {
        let mut commit = CommitMetadata::new(operation, String::new());
        commit.stats = stats;
        let ids = replaced.iter().map(|it| it.file_id.clone());
        commit.replaced.insert(String::new(), ids.collect());
        self.view.apply(&commit).unwrap();
    }

    pub async fn run<T: Task>(&self, task: T) -> Result<T::Output> {
        self.worker.channel_to(self.worker.id())?.run(task).await
    }

    /// Into `groups` new ones.
    pub async fn cluster(&mut self, groups: usize, order: &[&str]) -> Result<ChangeRequest> {
        let (instant, before, table) = (self.next_instant(), self.slices(), self.table.clone());
        let task = Clustering {
            table: table.clone(),
            instant,
            first_number: 0,
            inputs: before.clone(),
            file_ids: (0..groups)
                .map(|at| format!("g{}-{at}", self.now))
                .collect(),
            order: order.iter().map(|it| it.to_string()).collect(),
        };
        let stats = self.run(task).await?;
        self.commit(Operation::Cluster, stats, &before);
        Ok(ChangeRequest {
            table,
            instant: Some(instant),
            before,
            after: self.slices(),
        })
    }

    /// With meta columns, slice by slice.
    pub async fn scan(&self, slices: &[Arc<FileSlice>]) -> Vec<RecordBatch> {
        let request = ScanRequest::whole(&self.table, slices, self.table.stored_columns());
        self.worker.scan(request).try_collect().await.unwrap()
    }

    pub async fn rows_of(&self, slices: &[Arc<FileSlice>]) -> Rows {
        let batches = self.scan(slices).await;
        let ids = numbers(&batches, "id");
        let values = texts(&batches, "v")
            .into_iter()
            .flatten()
            .zip(numbers(&batches, "ts"));
        let rows: Rows = ids.iter().copied().zip(values).collect();
        assert_eq!(rows.len(), ids.len(), "a key has two rows");
        rows
    }

    pub async fn rows(&self) -> Rows {
        self.rows_of(&self.slices()).await
    }

    /// Whether no task still holds a share of the pool.
    pub fn pool_is_free(&self) -> bool {
        let (memory, pool) = (self.worker.memory(), MEMORY_BYTES / 4 * 3);
        let is_free = memory.try_take(pool);
        memory.give_back(if is_free { pool } else { 0 });
        is_free
    }
}

fn with_column(rows: &RecordBatch, name: &str, column: ArrayRef) -> RecordBatch {
    let names = rows
        .schema_ref()
        .fields()
        .iter()
        .map(|it| it.name().as_str());
    let columns = names.zip(rows.columns().iter().cloned());
    RecordBatch::try_from_iter(columns.chain([(name, column)])).unwrap()
}
