//! A savepoint keeps the files of one commit's snapshot from the cleaner, and a restore goes back
//! to it by undoing every later commit.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use apache_avro::types::Value;
use bytes::Bytes;
use grebe_base::Result;
use grebe_storage::Location;
use serde::{Deserialize, Serialize};

use super::container::{self, Container, Fields, map, record, some, text, version};
use super::rollback::instant_info;
use super::{Instant, InstantTime, Rollback};
use crate::file_names::split_path;
use crate::{DataFileName, FileView};

static SAVEPOINT: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/savepoint.avsc")));
static RESTORE_PLAN: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/restore_plan.avsc")));
static RESTORE: LazyLock<Container> = LazyLock::new(|| {
    // An Avro file must spell out each type that it uses.
    let rollback = include_str!("avro/rollback.avsc");
    Container::new(
        &include_str!("avro/restore.avsc").replace("\"HoodieRollbackMetadata\"", rollback),
    )
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Savepoint {
    /// The requested time of the saved commit, which is also the savepoint's.
    pub commit: InstantTime,
    pub user: String,
    pub comments: String,
    pub at_unix_millis: i64,
}

impl Savepoint {
    pub(crate) fn from_avro(commit: InstantTime, bytes: &[u8]) -> Result<Self> {
        let record = container::decode(bytes, &["HoodieSavepointMetadata"])?;
        let fields = Fields(&record);
        Ok(Self {
            commit,
            user: fields.optional_text("savepointedBy")?.unwrap_or_default(),
            comments: fields.optional_text("comments")?.unwrap_or_default(),
            at_unix_millis: fields.count("savepointedAt")? as i64,
        })
    }

    /// The content of the completed file. `view` is the snapshot that is saved.
    pub fn metadata_avro(&self, view: &FileView) -> Result<Bytes> {
        let partitions = view.partitions().map(|partition| {
            let files = view.slices_in(partition).flat_map(|slice| slice.files());
            let names = files.map(|file| text(&file.name)).collect();
            let saved = record([
                ("partitionPath", text(partition)),
                ("savepointDataFile", Value::Array(names)),
            ]);
            (partition, saved)
        });
        SAVEPOINT.encode(&record([
            ("savepointedBy", text(&self.user)),
            ("savepointedAt", Value::Long(self.at_unix_millis)),
            ("comments", text(&self.comments)),
            ("partitionMetadata", map(partitions)),
            ("version", version(1)),
        ]))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restore {
    pub requested: InstantTime,
    pub savepoint: InstantTime,
    pub undone: Vec<Instant>,
    /// The data files of the undone instants, from the table's root.
    pub files: Vec<String>,
}

impl Restore {
    /// The content of the requested file.
    pub fn plan_avro(&self) -> Result<Bytes> {
        RESTORE_PLAN.encode(&record([
            ("instantsToRollback", self.each_undone(instant_info)),
            ("version", version(2)),
            ("savepointToRestoreTimestamp", some(text(self.savepoint))),
        ]))
    }

    /// The content of the completed file: a rollback for each undone instant.
    pub fn metadata_avro(&self, table: &Location) -> Result<Bytes> {
        let mut files = BTreeMap::<InstantTime, Vec<String>>::new();
        for path in &self.files {
            if let Some(name) = DataFileName::parse(split_path(path).1) {
                files.entry(name.instant).or_default().push(path.clone());
            }
        }
        let rollbacks = self.undone.iter().map(|&target| {
            let rollback = Rollback {
                requested: self.requested,
                target,
                files: files.remove(&target.requested).unwrap_or_default(),
            };
            let metadata = vec![some(rollback.metadata(table)?)];
            Ok((target.requested.to_string(), Value::Array(metadata)))
        });
        RESTORE.encode(&record([
            ("startRestoreTime", text(self.requested)),
            ("timeTakenInMillis", Value::Long(0)),
            (
                "instantsToRollback",
                self.each_undone(|it| text(it.requested)),
            ),
            (
                "hoodieRestoreMetadata",
                Value::Map(rollbacks.collect::<Result<_>>()?),
            ),
            ("version", version(1)),
            ("restoreInstantInfo", self.each_undone(instant_info)),
        ]))
    }

    fn each_undone(&self, value: impl Fn(&Instant) -> Value) -> Value {
        Value::Array(self.undone.iter().map(value).collect())
    }
}
