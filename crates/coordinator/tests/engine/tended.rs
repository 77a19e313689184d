//! Calls and checks for tables that services work on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use futures::TryStreamExt;
use grebe_base::Result;
use grebe_coordinator::{CleanOutcome, CompactionKind, QueryKind, Retention, Snapshot, Worker};
use grebe_hudi::{
    Action, CommitMetadata, DataFileName, InstantTime, State, file_path, list_timeline,
};

use crate::lake::{Lake, Machine, eventually};
use crate::model::{Edit, Model, Statement};
use crate::rows::{Row, Shape, table_name};
use crate::subject::Subject;

/// Archival after a handful of commits.
pub const SHORT_TIMELINE: [(&str, &str); 2] = [
    ("hoodie.keep.min.commits", "2"),
    ("hoodie.keep.max.commits", "4"),
];

impl Lake {
    pub async fn clean(&self, commits: u64) -> Result<CleanOutcome> {
        let retention = Retention {
            commits: Some(commits),
            hours: None,
        };
        self.coordinator()
            .clean(&table_name(), Some(retention))
            .await
    }

    pub async fn merge_logs(&self) -> Result<usize> {
        self.coordinator()
            .compact(&table_name(), CompactionKind::Minor, &[], true)
            .await
    }

    pub async fn cluster(&self) -> Result<usize> {
        let outcome = self
            .coordinator()
            .cluster(&table_name(), |_| true, &["value".into()])
            .await?;
        Ok(outcome.input_groups)
    }

    pub async fn savepoint(&self) -> Result<InstantTime> {
        self.coordinator()
            .create_savepoint(&table_name(), None, "", "")
            .await
    }

    pub async fn paths_on_storage(&self, keep: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let files = self
            .machine
            .table_files()
            .list("")
            .await
            .unwrap()
            .into_iter();
        files
            .map(|file| file.path)
            .filter(|path| keep(path))
            .collect()
    }

    pub async fn data_files(&self) -> BTreeSet<String> {
        self.paths_on_storage(|path| data_file(path).is_some())
            .await
    }

    pub async fn current_files(&self) -> BTreeSet<String> {
        let slices = self.slices().await;
        let paths = slices
            .iter()
            .flat_map(|it| it.files().map(|file| file_path(&it.partition, &file.name)));
        paths.collect()
    }

    /// The files of the latest slices as Hudi finds them: from names and the active timeline alone.
    pub async fn listed_files(&self) -> Result<BTreeSet<String>> {
        let store = self.machine.table_files();
        let (mut committed, mut replaced, mut first) = (BTreeSet::new(), BTreeSet::new(), None);
        for instant in list_timeline(&*store).await? {
            use Action::*;
            if !matches!(
                instant.action.completes_as(),
                Commit | DeltaCommit | ReplaceCommit
            ) {
                continue;
            }
            first = first.or(Some(instant.requested));
            if matches!(instant.state, State::Completed(_)) {
                committed.insert(instant.requested);
                let commit = CommitMetadata::from_avro(&store.get(&instant.path()).await?)?;
                replaced.extend(commit.replaced.into_values().flatten());
            }
        }
        let mut files: Vec<_> = (self.data_files().await.into_iter())
            .map(|path| (data_file(&path).unwrap(), path))
            .collect();
        files.retain(|(name, _)| {
            (committed.contains(&name.instant) || Some(name.instant) < first)
                && !replaced.contains(&name.file_id)
        });
        let mut latest_base = BTreeMap::new();
        for (name, _) in files.iter().filter(|(name, _)| !name.is_log) {
            let latest = latest_base
                .entry(name.file_id.clone())
                .or_insert(name.instant);
            *latest = name.instant.max(*latest);
        }
        files.retain(|(name, _)| Some(&name.instant) >= latest_base.get(&name.file_id));
        Ok(files.into_iter().map(|(_, path)| path).collect())
    }

    /// Such a reader also sees the logs that a minor compaction merged, until they are cleaned.
    pub async fn check_listing(&self) {
        eventually(
            "a reader that lists storage finds the current files",
            async || {
                let (Ok(listed), slices) = (self.listed_files().await, self.slices().await) else {
                    return false;
                };
                let is_merged_log = |path: &String| {
                    let name = data_file(path).unwrap();
                    let slice = slices.iter().find(|slice| slice.file_id == name.file_id);
                    name.is_log
                        && slice
                            .and_then(|it| it.logs.first())
                            .is_some_and(|log| name.instant < log.instant)
                };
                let unmerged: BTreeSet<_> = listed
                    .into_iter()
                    .filter(|path| !is_merged_log(path))
                    .collect();
                unmerged == self.current_files().await
            },
        )
        .await;
    }
}

/// Applies the change feed to `rows`, and checks each before image on the way.
pub async fn replay_changes(
    worker: &Arc<Worker>,
    snapshot: &Snapshot,
    after: Option<InstantTime>,
    mut rows: Vec<Row>,
) -> Result<Vec<Row>> {
    for request in snapshot.changes(after, None)? {
        let batches: Vec<_> = worker
            .changes(request?, grebe_worker::ChangeFormat::Json)
            .try_collect()
            .await?;
        for batch in batches {
            let column = |at: usize| batch.column(at).as_string::<i32>();
            for at in 0..batch.num_rows() {
                let image = |side: usize| {
                    column(side)
                        .is_valid(at)
                        .then(|| parse(column(side).value(at)))
                };
                let (before, after) = (image(2), image(3));
                let op = match (before, after) {
                    (None, Some(_)) => "i",
                    (Some(_), Some(_)) => "u",
                    _ => "d",
                };
                assert_eq!(column(0).value(at), op);
                if let Some(before) = before {
                    let held = rows.iter().position(|row| *row == before);
                    rows.swap_remove(held.unwrap_or_else(|| panic!("{before:?} was not there")));
                }
                rows.extend(after);
            }
        }
    }
    rows.sort();
    Ok(rows)
}

fn data_file(path: &str) -> Option<DataFileName> {
    DataFileName::parse(
        path.rsplit('/')
            .next()
            .filter(|_| !path.starts_with(".hoodie/"))?,
    )
}

fn parse(json: &str) -> Row {
    let image: serde_json::Value = serde_json::from_str(json).unwrap();
    let number = |name: &str| image[name].as_i64().unwrap();
    let letter = |name: &str| image[name].as_str().unwrap().parse().unwrap();
    Row {
        id: number("id"),
        tag: letter("tag"),
        part: letter("part"),
        ts: number("ts"),
        value: number("value"),
    }
}

impl Subject {
    pub async fn with_properties(seed: u64, shape: Shape, properties: &[(&str, &str)]) -> Self {
        let lake = Machine::new(seed).boot().await.unwrap();
        lake.coordinator()
            .create_table(&shape.spec_with(properties))
            .await
            .unwrap();
        Self {
            lake,
            model: Model::new(shape),
        }
    }

    /// Gives the commit's requested and completion times.
    pub async fn write(
        &mut self,
        edits: impl IntoIterator<Item = Edit>,
    ) -> (InstantTime, InstantTime) {
        let statement = Statement::Blind(edits.into_iter().collect());
        let outcome = self.lake.execute(&statement).await.unwrap();
        self.record(&outcome, statement);
        match outcome.instant.map(|it| (it.requested, it.state)) {
            Some((requested, State::Completed(completed))) => (requested, completed),
            other => panic!("{other:?}"),
        }
    }

    pub async fn upsert(&mut self, row: Row) -> (InstantTime, InstantTime) {
        self.write([Edit::Upsert(row)]).await
    }

    /// Cleans away all history, after which storage must hold the current files and no others.
    pub async fn check_nothing_is_left_over(&mut self) {
        self.upsert(crate::rows::row(1000, 'a', 1000)).await;
        let lake = &self.lake;
        eventually("only the current files are left", async || {
            lake.clean(1).await.unwrap();
            let baseline = lake
                .snapshot()
                .await
                .timeline()
                .into_iter()
                .filter(|it| it.operation.is_some());
            let times: Vec<_> = baseline.map(|entry| entry.instant.requested).collect();
            let mut needed = lake.current_files().await;
            // The table as it was before its last commit is kept too.
            let before_last = times.iter().rev().nth(1).map(|time| QueryKind::AsOf(*time));
            if let Ok(read) = lake.snapshot().await.read(&before_last.unwrap()) {
                for slice in read.slices() {
                    needed.extend(
                        slice
                            .files()
                            .map(|file| file_path(&slice.partition, &file.name)),
                    );
                }
            }
            lake.data_files().await == needed
        })
        .await;
        self.check_snapshot().await;
    }
}
