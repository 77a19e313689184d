//! A lake and its model side by side, and the checks that they agree.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use grebe_coordinator::{QueryKind, Snapshot, WriteOutcome};
use grebe_hudi::{DataFileName, InstantTime, State, TableType, list_timeline};

use crate::lake::{Lake, ScanOptions};
use crate::model::{Contents, Model, Statement};
use crate::rows::{Shape, Stored};

pub struct Subject {
    pub lake: Lake,
    pub model: Model,
}

impl Subject {
    pub async fn new(seed: u64, shape: Shape) -> Self {
        Self {
            lake: Lake::with_table(seed, shape).await,
            model: Model::new(shape),
        }
    }

    pub async fn execute(&mut self, statement: Statement) {
        let outcome = self.lake.execute(&statement).await.unwrap();
        self.record(&outcome, statement);
    }

    pub fn record(&mut self, outcome: &WriteOutcome, statement: Statement) {
        let sent = match &statement {
            Statement::Blind(edits) | Statement::Merge(edits) => edits.len(),
            Statement::Overwrite(_, rows) => rows.len(),
        };
        assert_eq!(outcome.rows_sent, sent as u64);
        match outcome.instant {
            Some(instant) => self.model.record(instant, statement),
            None => assert_eq!(sent, 0, "rows were sent, yet nothing was committed"),
        }
    }

    /// Checks a query of any kind but read-optimized, and returns its rows.
    pub async fn check(&self, kind: QueryKind, options: &ScanOptions) -> Vec<Stored> {
        let (expected, label) = match kind {
            QueryKind::Snapshot => (self.model.latest(), "snapshot".to_owned()),
            QueryKind::AsOf(time) => (self.model.as_of(time), format!("as of {time}")),
            QueryKind::Incremental { after, until } => (
                self.model.changes(after, until),
                format!("changes after {after:?} until {until:?}"),
            ),
            QueryKind::ReadOptimized => panic!("the model does not know which files rows are in"),
        };
        let found = self.query(&self.lake.snapshot().await, kind, options).await;
        assert_same(&found, &expected, &label);
        found
    }

    pub async fn check_snapshot(&self) -> Vec<Stored> {
        let whole = ScanOptions::default();
        self.check(QueryKind::Snapshot, &whole).await
    }

    pub async fn query(
        &self,
        snapshot: &Snapshot,
        kind: QueryKind,
        options: &ScanOptions,
    ) -> Vec<Stored> {
        let read = snapshot.read(&kind).unwrap();
        let mut found = Vec::new();
        for slice in read.slices() {
            let partition = slice.partition.clone();
            for stored in self.lake.scan(&read, &[slice], options).await.unwrap() {
                let path = stored.row.partition_path(self.model.shape.partitioned);
                assert_eq!((&stored.partition_path, &partition), (&path, &path));
                found.push(stored);
            }
        }
        found.sort();
        found
    }

    /// A hinted scan returns every current row with those keys, and no row that is not current.
    pub async fn check_key_hint(&self, current: &[Stored], keys: &[&str]) {
        let options = ScanOptions {
            keys: Some(Arc::new(StringArray::from(keys.to_vec()))),
            extra_parts: keys.len() % 2,
        };
        let snapshot = self.lake.snapshot().await;
        let found = self.query(&snapshot, QueryKind::Snapshot, &options).await;
        let expected = current.iter().filter(|stored| {
            keys.contains(&stored.record_key.as_str()) || found.binary_search(stored).is_ok()
        });
        let expected = expected.map(|stored| (stored.row, stored.commit_time));
        assert_same(&found, &expected.collect(), &format!("keys {keys:?}"));
    }

    /// The two ways to count rows without reading a column.
    pub async fn check_counts(&self) {
        let snapshot = self.lake.snapshot().await;
        let read = snapshot.read(&QueryKind::Snapshot).unwrap();
        let (slices, whole) = (read.slices(), ScanOptions::default());
        let batches = self.lake.scan_columns(&read, &slices, &[], &whole).await;
        let scanned: usize = batches.unwrap().iter().map(RecordBatch::num_rows).sum();
        let by_stats: u64 = slices.iter().map(|slice| slice.live_rows).sum();
        let expected = self.model.latest().len();
        assert_eq!((scanned, by_stats as usize), (expected, expected));
    }

    /// Each bucket is at most one file group, which has just the rows that hash to it.
    pub async fn check_buckets(&self) {
        let read = self
            .lake
            .snapshot()
            .await
            .read(&QueryKind::Snapshot)
            .unwrap();
        let count = read.table.config.buckets.as_ref().map(|it| it.count);
        assert_eq!(count, self.model.shape.buckets);
        let Some(count) = count else { return };
        let mut seen = BTreeSet::new();
        for slice in read.slices() {
            let bucket: u32 = slice.file_id[..8].parse().unwrap();
            assert!(seen.insert((slice.partition.clone(), bucket)), "{slice:?}");
            for stored in self
                .lake
                .scan(&read, &[slice], &ScanOptions::default())
                .await
                .unwrap()
            {
                // Java's hash of a list of one string.
                let text = stored.row.id.to_string();
                let hash = 31
                    + text
                        .bytes()
                        .fold(0, |hash, byte| hash * 31 + u32::from(byte));
                assert_eq!(hash % count, bucket, "{stored:?}");
            }
        }
    }

    /// Read-optimized is the snapshot's base files, and each holds rows as they stood when it was
    /// written. With time travel to that instant checked too, none can be missing from it.
    pub async fn check_read_optimized(&self, compacted: bool) {
        let snapshot = self.lake.snapshot().await;
        let read = snapshot.read(&QueryKind::ReadOptimized).unwrap();
        let current = snapshot.read(&QueryKind::Snapshot).unwrap().slices();
        let bases = read.slices();
        assert!(
            (bases.iter().map(|slice| &slice.base)).eq(current.iter().map(|slice| &slice.base))
        );
        let mut found = Vec::new();
        for slice in bases {
            let base = slice.base.clone().unwrap();
            let rows = self
                .lake
                .scan(&read, &[slice], &ScanOptions::default())
                .await
                .unwrap();
            assert_eq!(rows.len() as u64, base.rows, "{}", base.name);
            let then = self.model.as_of(base.instant);
            for stored in &rows {
                let known = then.binary_search(&(stored.row, stored.commit_time));
                assert!(known.is_ok(), "{} holds {stored:?}", base.name);
            }
            found.extend(rows);
        }
        if compacted || self.model.shape.table_type == TableType::CopyOnWrite {
            found.sort();
            assert_same(&found, &self.model.latest(), "read-optimized");
        }
    }

    /// What a reader that lists storage relies on, once nothing is under way: the timeline there is
    /// the node's and has nothing pending, and every data file belongs to a completed instant.
    pub async fn check_storage(&self) {
        let store = self.lake.machine.table_files();
        // A service that was resting may start at any moment, also during the listing.
        let (served, timeline, files) = loop {
            self.lake.settle().await;
            let before = self.lake.instants().await;
            let timeline = list_timeline(&*store).await.unwrap();
            let files = store.list("").await.unwrap();
            let is_settled = before.iter().all(|it| it.completion().is_some());
            if is_settled && self.lake.instants().await == before {
                break (before, timeline, files);
            }
        };

        assert_eq!(
            timeline.len(),
            served.len(),
            "{timeline:?} on storage, {served:?} served"
        );
        let mut completed = BTreeSet::new();
        for instant in timeline {
            assert!(matches!(instant.state, State::Completed(_)), "{instant:?}");
            assert!(
                served.iter().any(|other| other.path() == instant.path()),
                "{instant:?}"
            );
            completed.insert(instant.requested);
        }
        for file in files {
            let name = file.path.rsplit('/').next().unwrap();
            if let Some(name) = DataFileName::parse(name) {
                let is_committed = completed.contains(&name.instant);
                assert!(is_committed, "{} belongs to no commit", file.path);
            }
        }
    }

    /// The requested and completion time of each completed instant, by requested time.
    pub async fn times(&self) -> Vec<(InstantTime, InstantTime)> {
        let instants = self.lake.instants().await.into_iter();
        instants
            .filter_map(|it| Some((it.requested, it.completion()?)))
            .collect()
    }
}

pub fn assert_same(found: &[Stored], expected: &Contents, query: &str) {
    let found = found.iter().map(|stored| (stored.row, stored.commit_time));
    let found: Contents = found.collect();
    let only_in = |these: &Contents, those: &Contents| -> Contents {
        let alone = these.iter().filter(|row| those.binary_search(row).is_err());
        alone.take(20).copied().collect()
    };
    assert!(
        found == *expected,
        "{query}: {} rows for {}\nwrong: {:?}\nmissing: {:?}",
        found.len(),
        expected.len(),
        only_in(&found, expected),
        only_in(expected, &found),
    );
}
