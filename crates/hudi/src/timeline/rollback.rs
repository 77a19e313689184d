//! The record of undoing an unfinished write. The write itself leaves the timeline.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use apache_avro::types::Value;
use bytes::Bytes;
use grebe_base::Result;
use grebe_storage::Location;
use serde::{Deserialize, Serialize};

use super::container::{Container, map, record, some, text, texts, version};
use super::{Instant, InstantTime};
use crate::file_names::split_path;

static PLAN: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/rollback_plan.avsc")));
static METADATA: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/rollback.avsc")));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollback {
    pub requested: InstantTime,
    pub target: Instant,
    /// The target's data files, from the table's root.
    pub files: Vec<String>,
}

impl Rollback {
    /// The content of the requested file.
    pub fn plan_avro(&self, table: &Location) -> Result<Bytes> {
        let by_partition = absolute_files(table, &self.files)?;
        let requests = by_partition.iter().map(|(partition, files)| {
            record([
                ("partitionPath", text(partition)),
                ("fileId", some(text(""))),
                ("latestBaseInstant", some(text(""))),
                ("filesToBeDeleted", texts(files)),
                ("logBlocksToBeDeleted", some(map([]))),
            ])
        });
        PLAN.encode(&record([
            ("instantToRollback", some(instant_info(&self.target))),
            ("RollbackRequests", some(Value::Array(requests.collect()))),
            ("version", version(1)),
        ]))
    }

    /// The content of the completed file.
    pub fn metadata_avro(&self, table: &Location) -> Result<Bytes> {
        METADATA.encode(&self.metadata(table)?)
    }

    pub(super) fn metadata(&self, table: &Location) -> Result<Value> {
        let by_partition = absolute_files(table, &self.files)?;
        let partitions = by_partition.iter().map(|(partition, files)| {
            let outcome = record([
                ("partitionPath", text(partition)),
                ("successDeleteFiles", texts(files)),
                ("failedDeleteFiles", texts(&[])),
                ("rollbackLogFiles", some(map([]))),
                ("logFilesFromFailedCommit", some(map([]))),
            ]);
            (*partition, outcome)
        });
        let target_time = text(self.target.requested);
        Ok(record([
            ("startRollbackTime", text(self.requested)),
            ("timeTakenInMillis", Value::Long(0)),
            ("totalFilesDeleted", Value::Int(self.files.len() as i32)),
            ("commitsRollback", Value::Array(vec![target_time])),
            ("partitionMetadata", map(partitions)),
            ("version", version(1)),
            (
                "instantsRollback",
                Value::Array(vec![instant_info(&self.target)]),
            ),
        ]))
    }
}

pub(super) fn instant_info(instant: &Instant) -> Value {
    record([
        ("commitTime", text(instant.requested)),
        ("action", text(instant.action)),
    ])
}

/// The full paths of `files`, which are given from the table's root, by partition.
pub(super) fn absolute_files<'a>(
    table: &Location,
    files: &'a [String],
) -> Result<BTreeMap<&'a str, Vec<String>>> {
    let mut by_partition = BTreeMap::<&str, Vec<String>>::new();
    for file in files {
        let absolute = table.join(file)?.to_string();
        by_partition
            .entry(split_path(file).0)
            .or_default()
            .push(absolute);
    }
    Ok(by_partition)
}
