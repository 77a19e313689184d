//! The record of deleting data files that no retained snapshot needs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use apache_avro::types::Value;
use bytes::Bytes;
use grebe_base::Result;
use grebe_storage::Location;
use serde::{Deserialize, Serialize};

use super::container::{Container, map, record, some, text, texts, version};
use super::rollback::absolute_files;
use super::{Action, InstantTime};
use crate::file_names::split_path;

static PLAN: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/clean_plan.avsc")));
static METADATA: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/clean.avsc")));

/// Of Hudi's policies, the one that keeps every snapshot from some commit on.
const POLICY: &str = "KEEP_LATEST_COMMITS";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clean {
    pub requested: InstantTime,
    /// Spark refuses to travel to a time before this commit.
    pub earliest_retained: InstantTime,
    pub last_commit: InstantTime,
    /// Data files, from the table's root.
    pub files: Vec<String>,
}

impl Clean {
    /// The content of the requested file.
    pub fn plan_avro(&self, table: &Location) -> Result<Bytes> {
        let file = |path: String| {
            record([
                ("filePath", some(text(path))),
                ("isBootstrapBaseFile", some(Value::Boolean(false))),
            ])
        };
        let by_partition = absolute_files(table, &self.files)?.into_iter();
        let files = by_partition.map(|(partition, paths)| {
            (
                partition,
                Value::Array(paths.into_iter().map(file).collect()),
            )
        });
        // Hudi reads the time alone, but the other two must be words that it knows.
        let earliest = record([
            ("timestamp", text(self.earliest_retained)),
            ("action", text(Action::Commit)),
            ("state", text("COMPLETED")),
        ]);
        PLAN.encode(&record([
            ("earliestInstantToRetain", some(earliest)),
            ("lastCompletedCommitTimestamp", text(self.last_commit)),
            ("policy", text(POLICY)),
            ("version", version(2)),
            ("filePathsToBeDeletedPerPartition", some(map(files))),
            ("partitionsToBeDeleted", some(texts(&[]))),
        ]))
    }

    /// The content of the completed file.
    pub fn metadata_avro(&self) -> Result<Bytes> {
        let mut by_partition = BTreeMap::<&str, Vec<String>>::new();
        for (partition, name) in self.files.iter().map(|path| split_path(path)) {
            by_partition
                .entry(partition)
                .or_default()
                .push(name.to_owned());
        }
        let partitions = by_partition.iter().map(|(partition, names)| {
            let outcome = record([
                ("partitionPath", text(partition)),
                ("policy", text(POLICY)),
                ("deletePathPatterns", texts(names)),
                ("successDeleteFiles", texts(names)),
                ("failedDeleteFiles", texts(&[])),
                ("isPartitionDeleted", some(Value::Boolean(false))),
            ]);
            (*partition, outcome)
        });
        METADATA.encode(&record([
            ("startCleanTime", text(self.requested)),
            ("timeTakenInMillis", Value::Long(0)),
            ("totalFilesDeleted", Value::Int(self.files.len() as i32)),
            ("earliestCommitToRetain", text(self.earliest_retained)),
            ("lastCompletedCommitTimestamp", text(self.last_commit)),
            ("partitionMetadata", map(partitions)),
            ("version", version(2)),
        ]))
    }
}
