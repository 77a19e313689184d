//! Clients that write, read and tend two tables, and record all that they are told.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use grebe_base::{Error, ErrorKind, Identity, Result};
use grebe_coordinator::{
    Caller, CompactionKind, Coordinator, LockMode, LockRequest, QueryKind, Snapshot, TableName,
    Worker, WriteTarget,
};
use grebe_hudi::{FileSlice, InstantTime, survey};
use grebe_storage::{Stores, memory_bucket};
use grebe_worker::{ScanRequest, TableInfo};
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, QUERY_TIME_LIMIT};
use super::history::{History, Reading, Told};
use super::storage::Bucket;
use super::world::{Process, Sabotage};
use crate::lake::{mode_of, send, staged};
use crate::model::{Edit, Statement};
use crate::rows::{Row, SCANNED_COLUMNS, Stored, row, stored_rows};
use crate::tended::replay_changes;

/// The ids of the rows that money moves between. Blind writes use those below.
pub const ACCOUNTS: std::ops::Range<i64> = 100..103;

/// A client that has heard nothing by then goes away.
const PATIENCE: Duration = Duration::from_secs(25);

pub fn table(number: usize) -> TableName {
    TableName::new("default", ["t", "u"][number])
}

pub struct Client {
    pub cluster: Arc<Cluster>,
    pub history: Arc<History>,
    /// For each table, its rows by the change feed, and how far that has been read.
    replicas: [Option<(Vec<Row>, Option<InstantTime>)>; 2],
}

impl Client {
    pub fn new(cluster: &Arc<Cluster>, history: &Arc<History>) -> Self {
        Self {
            cluster: Arc::clone(cluster),
            history: Arc::clone(history),
            replicas: [None, None],
        }
    }

    pub async fn act(&mut self) {
        let world = Arc::clone(&self.cluster.world);
        let (number, choice) = (world.draw(0..2), world.draw(0..100));
        let (process, coordinator) = self.cluster.coordinator().await;
        let action = async {
            process.runs().await;
            match choice {
                0..22 => self.upsert(&coordinator, number).await,
                22..30 => self.stream(&coordinator, number).await,
                30..33 => self.create_with_rows(&coordinator).await,
                33..35 => self.add_column_with_rows(&coordinator).await,
                35..45 => self.update(&coordinator, number).await,
                45..60 => self.transfer(&coordinator).await,
                60..75 => timeout(QUERY_TIME_LIMIT, self.read(&coordinator))
                    .await
                    .unwrap_or(Ok(())),
                75..83 => self.follow(&coordinator, number).await,
                83..90 => self.list(number).await,
                _ => self.tend(&coordinator, number).await,
            }
        };
        let outcome = timeout(PATIENCE, action).await;
        world.note(format_args!(
            "action {choice} on table {number}: {outcome:?}"
        ));
        if let Ok(Err(error)) = outcome {
            use ErrorKind::*;
            if !matches!(
                error.kind(),
                Unavailable | Unknown | Aborted | ResourceExhausted
            ) {
                self.history
                    .complain(format!("action {choice} failed with {error:?}"));
            }
        }
    }

    /// No two ordering values tie, so the writes that share an instant may land in any order.
    fn blind_write(&self) -> (i64, Statement) {
        let (world, mark) = (&self.cluster.world, self.history.next_mark());
        let edit = |at| {
            let ts = (mark / 8 + world.draw(-3..3)) * 100_000 + mark * 8 + at;
            let row = row(world.draw(0..12), ['a', 'b'][world.draw(0..2)], ts);
            match world.draw(0..5) {
                0 => Edit::DeleteEvent(row),
                _ => Edit::Upsert(row),
            }
        };
        (
            mark,
            Statement::Blind(marked((0..world.draw(1..6)).map(edit).collect(), mark)),
        )
    }

    pub async fn upsert(&self, coordinator: &Coordinator, number: usize) -> Result<()> {
        let (mark, statement) = self.blind_write();
        self.write(coordinator, number, mark, statement).await
    }

    /// Sends each write as soon as the last is decided, and waits for their answers afterwards.
    pub async fn stream(&self, coordinator: &Coordinator, number: usize) -> Result<()> {
        let (entry, mut unanswered) = (coordinator.table(&table(number)).await?, Vec::new());
        let sent = async {
            for _ in 0..3 {
                let (mark, statement) = self.blind_write();
                let write = staged(coordinator, WriteTarget::Table(&entry), &statement).await?;
                let attempt = self.history.attempt(number, mark, &statement, Vec::new());
                match write.decide(&Caller::new(0)).await {
                    Ok(decided) => unanswered.push((attempt, decided)),
                    failed => {
                        self.history.tell(attempt, Told::of(&failed));
                        return failed.map(drop);
                    }
                }
            }
            Ok(())
        };
        let sent = sent.await;
        for (attempt, decided) in unanswered {
            self.history
                .tell(attempt, Told::of(&decided.published().await));
        }
        sent
    }

    /// Adds one new row to a partition of the first table.
    pub async fn insert(&self, coordinator: &Coordinator, part: char) -> Result<()> {
        let mark = self.history.next_mark();
        let statement = Statement::Blind(vec![Edit::Upsert(row(mark, part, 0))]);
        self.write(coordinator, 0, mark, statement).await
    }

    async fn write(
        &self,
        coordinator: &Coordinator,
        number: usize,
        mark: i64,
        statement: Statement,
    ) -> Result<()> {
        let entry = coordinator.table(&table(number)).await?;
        let mut write = coordinator
            .begin_write(WriteTarget::Table(&entry), mode_of(&statement))
            .await?;
        let attempt = self.history.attempt(number, mark, &statement, Vec::new());
        let sent = send(&mut write, &entry, &statement).await;
        let outcome = async {
            sent?;
            write.commit(&Caller::new(0)).await
        }
        .await;
        if let Err(error) = outcome.as_ref().map(drop)
            && error.kind() == ErrorKind::Aborted
        {
            self.history
                .complain(format!("a blind write lost a conflict: {error}"));
        }
        self.history.tell(attempt, Told::of(&outcome));
        outcome.map(drop)
    }

    /// Moves money within a table, as an UPDATE would.
    async fn update(&self, coordinator: &Coordinator, number: usize) -> Result<()> {
        let request = LockRequest::table(table(number), LockMode::ExclWrite);
        let locks = coordinator.lock(&Caller::new(0), vec![request]).await?;
        let snapshot = coordinator.snapshot(&table(number)).await?;
        let accounts = self.accounts(&snapshot).await?;
        let (mark, based_on) = (self.history.next_mark(), vec![accounts[0], accounts[1]]);
        let statement = Statement::Merge(marked(
            vec![pay(accounts[0], -1), pay(accounts[1], 1)],
            mark,
        ));
        let mut write = coordinator
            .begin_write(WriteTarget::Table(snapshot.table()), mode_of(&statement))
            .await?;
        send(&mut write, snapshot.table(), &statement).await?;
        let attempt = self.history.attempt(number, mark, &statement, based_on);
        let outcome = write.commit_under(locks).await;
        self.history.tell(attempt, Told::of(&outcome));
        outcome.map(drop)
    }

    /// Moves money between the tables, in a transaction.
    async fn transfer(&self, coordinator: &Coordinator) -> Result<()> {
        let (world, mark) = (&self.cluster.world, self.history.next_mark());
        let session = coordinator.open_session(&Identity::anonymous("client"));
        let (caller, mut attempts) = (Caller::new(session.id()), Vec::new());
        session.begin().await?;
        for (number, amount) in [(0, -7), (1, 7)] {
            let snapshot = session.snapshots(&[table(number)]).await?.remove(0);
            let account = self.accounts(&snapshot).await?[world.draw(0..3)];
            let statement = Statement::Merge(marked(vec![pay(account, amount)], mark));
            let mut write = session
                .begin_write(WriteTarget::Table(snapshot.table()), mode_of(&statement))
                .await?;
            send(&mut write, snapshot.table(), &statement).await?;
            attempts.push(
                self.history
                    .attempt(number, mark, &statement, vec![account]),
            );
            write.commit(&caller).await?;
            sleep(Duration::from_millis(world.draw(0..500))).await;
        }
        let outcome = session.commit(&caller).await;
        (attempts.into_iter()).for_each(|it| self.history.tell(it, Told::of(&outcome)));
        outcome
    }

    async fn accounts(&self, snapshot: &Snapshot) -> Result<Vec<Row>> {
        let read = snapshot.read(&QueryKind::Snapshot)?;
        let rows = scan(&self.cluster.reader(), &read.table, read.slices()).await?;
        Ok(rows
            .iter()
            .map(|it| it.row)
            .filter(|it| ACCOUNTS.contains(&it.id))
            .collect())
    }

    /// A slow query of both tables.
    pub async fn read(&self, coordinator: &Coordinator) -> Result<()> {
        let (world, began) = (&self.cluster.world, self.history.now());
        let mut snapshots = coordinator.snapshots(&[table(0), table(1)]).await?;
        let mut plans = Vec::new();
        for snapshot in &snapshots {
            let read = snapshot.read(&QueryKind::Snapshot)?;
            plans.push((
                Arc::clone(&read.table),
                read.slices(),
                snapshot.last_completion(),
            ));
        }
        if world.sabotage == Some(Sabotage::Pin) {
            snapshots.clear();
        }
        sleep(world.delay()).await;
        let mut balances = 0;
        for (number, (info, slices, until)) in plans.into_iter().enumerate() {
            let rows = scan(&self.cluster.reader(), &info, slices).await?;
            let rows = Vec::from_iter(rows.iter().map(|it| it.row));
            balances += rows
                .iter()
                .filter(|it| ACCOUNTS.contains(&it.id))
                .map(|it| it.value)
                .sum::<i64>();
            self.history.saw(Reading {
                by: "a query",
                table: number,
                began,
                until,
                rows,
            });
        }
        if balances != 0 {
            self.history
                .complain(format!("a query found half a transfer: {balances}"));
        }
        Ok(())
    }

    /// Brings a replica up to date from the change feed, or starts it anew from a snapshot.
    async fn follow(&mut self, coordinator: &Coordinator, number: usize) -> Result<()> {
        let (reader, began) = (self.cluster.reader(), self.history.now());
        let snapshot = coordinator.snapshot(&table(number)).await?;
        let until = snapshot.last_completion();
        let rows = match self.replicas[number].take() {
            Some((rows, after)) if snapshot.changes(after, None).is_ok() => {
                replay_changes(&reader, &snapshot, after, rows).await?
            }
            _ => {
                let read = snapshot.read(&QueryKind::Snapshot)?;
                scan(&reader, &read.table, read.slices())
                    .await?
                    .iter()
                    .map(|it| it.row)
                    .collect()
            }
        };
        self.replicas[number] = Some((rows.clone(), until));
        self.history.saw(Reading {
            by: "the change feed",
            table: number,
            began,
            until,
            rows,
        });
        Ok(())
    }

    /// Reads a copy of storage as it is this very moment, by listing it, as Spark does.
    pub async fn list(&self, number: usize) -> Result<()> {
        let (objects, began) = (&self.cluster.objects, self.history.now());
        let (_, env) = Process::start(&self.cluster.world, "lister");
        let (copy, folder) = (
            memory_bucket(&env)?,
            format!("lake/default/{}", table(number).table),
        );
        let copying = async {
            for file in objects.list(&folder).await? {
                copy.put(&file.path, objects.get(&file.path).await?).await?;
            }
            Ok::<_, Error>(())
        };
        unconstrained(copying)
            .now_or_never()
            .expect("memory never waits")?;

        let location = copy.location().join(&folder)?;
        let bucket = Bucket {
            objects: Arc::clone(&copy),
            process: None,
        };
        let survey = survey(&bucket.open(&location, "")?, &env, None).await?;
        let mut view = survey.baseline.clone();
        survey
            .commits
            .iter()
            .try_for_each(|(_, commit)| view.apply(commit))?;
        let info = Arc::new(TableInfo {
            id: env.new_uuid(),
            name: folder,
            location,
            config: survey.config.clone(),
            schema: survey.schema.clone(),
            target_file_bytes: 0,
            uncommitted: Vec::new(),
            unstored: Vec::new(),
        });
        let rows = scan(
            &self.cluster.reader_of(copy),
            &info,
            view.slices().cloned().collect(),
        )
        .await?;
        let commits = survey
            .timeline
            .iter()
            .filter(|(_, commit)| commit.is_some());
        let until = commits
            .filter_map(|(instant, _)| instant.completion())
            .max();
        let rows = rows.iter().map(|it| it.row).collect();
        self.history.saw(Reading {
            by: "a listing",
            table: number,
            began,
            until,
            rows,
        });
        Ok(())
    }

    async fn tend(&self, coordinator: &Coordinator, number: usize) -> Result<()> {
        let (logged, name) = (table(0), table(number));
        match self.cluster.world.draw(0..4) {
            0 => coordinator
                .compact(&logged, CompactionKind::Minor, &[], true)
                .await
                .map(drop),
            1 => coordinator
                .compact(&logged, CompactionKind::Major, &[], true)
                .await
                .map(drop),
            2 => coordinator
                .cluster(&name, |_| true, &["ts".to_owned()])
                .await
                .map(drop),
            _ => coordinator.clean(&name, None).await.map(drop),
        }
    }
}

/// Each write also inserts a row of its own, which shows at the end whether and when it committed.
fn marked(mut edits: Vec<Edit>, mark: i64) -> Vec<Edit> {
    edits.push(Edit::Upsert(row(mark, edits[0].row().part, 0)));
    edits
}

fn pay(account: Row, amount: i64) -> Edit {
    let value = account.value + amount;
    Edit::Update(Row { value, ..account }, account.id.to_string())
}

pub async fn scan(
    worker: &Arc<Worker>,
    table: &Arc<TableInfo>,
    slices: Vec<Arc<FileSlice>>,
) -> Result<Vec<Stored>> {
    let schema = table.schema.with_meta();
    let mut rows = Vec::new();
    for slice in slices {
        let columns = SCANNED_COLUMNS.map(|name| schema.index_of(name).unwrap());
        let batches = worker.scan(ScanRequest::whole(table, [&slice], columns.into()));
        rows.extend(
            batches
                .try_collect::<Vec<_>>()
                .await?
                .iter()
                .flat_map(stored_rows),
        );
    }
    rows.sort();
    Ok(rows)
}
