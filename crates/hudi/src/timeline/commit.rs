//! What a completed write or compaction says about itself.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::LazyLock;

use apache_avro::types::Value;
use bytes::Bytes;
use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Action;
use super::container::{
    self, Container, Fields, as_list, as_text, as_texts, map, optional, record, some, text, texts,
    version,
};
use crate::{DataFileName, FileSlice, InstantTime, file_path};

static COMMIT: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/commit.avsc")));
static REPLACE_COMMIT: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/replace_commit.avsc")));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Operation {
    Insert,
    Upsert,
    Delete,
    InsertOverwrite,
    InsertOverwriteTable,
    DeletePartition,
    Compact,
    LogCompact,
    Cluster,
    AlterSchema,
    /// One that Grebe does not write, by Hudi's word for it.
    Other(String),
}

impl Operation {
    fn word(&self) -> &str {
        match self {
            Self::Insert => "INSERT",
            Self::Upsert => "UPSERT",
            Self::Delete => "DELETE",
            Self::InsertOverwrite => "INSERT_OVERWRITE",
            Self::InsertOverwriteTable => "INSERT_OVERWRITE_TABLE",
            Self::DeletePartition => "DELETE_PARTITION",
            Self::Compact => "COMPACT",
            Self::LogCompact => "LOG_COMPACT",
            Self::Cluster => "CLUSTER",
            Self::AlterSchema => "ALTER_SCHEMA",
            Self::Other(word) => word,
        }
    }
}

impl From<String> for Operation {
    fn from(word: String) -> Self {
        let known = [
            Self::Insert,
            Self::Upsert,
            Self::Delete,
            Self::InsertOverwrite,
            Self::InsertOverwriteTable,
            Self::DeletePartition,
            Self::Compact,
            Self::LogCompact,
            Self::Cluster,
            Self::AlterSchema,
        ];
        let found = known.into_iter().find(|known| known.word() == word);
        found.unwrap_or(Self::Other(word))
    }
}

impl From<Operation> for String {
    fn from(operation: Operation) -> Self {
        operation.word().to_owned()
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

/// One data file that a commit wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteStat {
    pub partition: String,
    pub file_id: String,
    pub file_name: String,
    /// Must be exact: Spark's incremental queries read no further.
    pub size: u64,
    /// The name of the base file that this one rewrites, or that this log lies on.
    pub previous_base: Option<String>,
    /// The rows in the file, with those carried over from the previous base file.
    pub rows: u64,
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
    /// The instant that added to a log of version 6, which is named after its base file. `size` is
    /// then where that instant's last block ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub appended_by: Option<InstantTime>,
}

impl WriteStat {
    pub(crate) fn parsed_name(&self) -> Result<DataFileName> {
        let parsed = DataFileName::parse(&self.file_name);
        parsed
            .filter(|parsed| parsed.file_id == self.file_id)
            .ok_or_else(|| {
                let path = file_path(&self.partition, &self.file_name);
                let group = &self.file_id;
                Error::data_loss(format!("{path} is no data file of the file group {group}"))
            })
    }

    fn to_value(&self) -> Result<Value> {
        let name = self.parsed_name()?;
        let previous = self.previous_base.as_deref();
        let previous_commit = match previous.and_then(DataFileName::parse) {
            _ if name.is_log => text(name.instant),
            Some(base) => text(base.instant),
            None => text("null"),
        };
        let count = |count: u64| some(Value::Long(count as i64));
        let of_log = |value: Value| optional(name.is_log.then_some(value));
        let rewritten = previous.filter(|_| !name.is_log);
        let path = file_path(&self.partition, &self.file_name);
        Ok(record([
            ("fileId", some(text(&self.file_id))),
            ("path", some(text(path))),
            ("prevCommit", some(previous_commit)),
            ("partitionPath", some(text(&self.partition))),
            ("numWrites", count(self.rows)),
            ("numInserts", count(self.inserts)),
            ("numUpdateWrites", count(self.updates)),
            ("numDeletes", count(self.deletes)),
            ("totalWriteBytes", count(self.size)),
            ("fileSizeInBytes", count(self.size)),
            ("totalWriteErrors", count(0)),
            ("prevBaseFile", optional(rewritten.map(text))),
            ("logVersion", of_log(Value::Int(1))),
            ("logOffset", of_log(Value::Long(0))),
            ("baseFile", of_log(text(previous.unwrap_or_default()))),
            (
                "logFiles",
                of_log(Value::Array(vec![text(&self.file_name)])),
            ),
        ]))
    }

    fn from_value(partition: &str, stat: Fields) -> Result<Self> {
        let path = stat.text("path")?;
        let file_name = path.rsplit_once('/').map_or(&*path, |(_, name)| name);
        let rewritten = stat.optional_text("prevBaseFile")?;
        Ok(Self {
            partition: partition.to_owned(),
            file_id: stat.text("fileId")?,
            file_name: file_name.to_owned(),
            size: stat.count("fileSizeInBytes")?,
            previous_base: rewritten.or(stat.optional_text("baseFile")?),
            rows: stat.count("numWrites")?,
            inserts: stat.count("numInserts")?,
            updates: stat.count("numUpdateWrites")?,
            deletes: stat.count("numDeletes")?,
            appended_by: None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitMetadata {
    pub operation: Operation,
    pub stats: Vec<WriteStat>,
    /// The ids of the file groups that a replace commit hides, by partition.
    pub replaced: BTreeMap<String, Vec<String>>,
    pub extra: BTreeMap<String, String>,
}

impl CommitMetadata {
    /// Notes that the commit takes these file groups out of the table.
    pub fn replace<'a>(&mut self, slices: impl IntoIterator<Item = &'a Arc<FileSlice>>) {
        for slice in slices {
            let in_partition = self.replaced.entry(slice.partition.clone());
            in_partition.or_default().push(slice.file_id.clone());
        }
    }

    /// Readers take the table's schema from its last commit: `avro_schema` is the current one,
    /// without meta columns.
    pub fn new(operation: Operation, avro_schema: String) -> Self {
        Self {
            operation,
            stats: Vec::new(),
            replaced: BTreeMap::new(),
            extra: BTreeMap::from([("schema".to_owned(), avro_schema)]),
        }
    }

    /// The content of the completed file of `action`.
    pub fn to_avro(&self, action: Action) -> Result<Bytes> {
        let mut by_partition = BTreeMap::<&str, Vec<Value>>::new();
        for stat in &self.stats {
            let stats = by_partition.entry(&stat.partition).or_default();
            stats.push(stat.to_value()?);
        }
        let stats = by_partition
            .into_iter()
            .map(|(partition, stats)| (partition, Value::Array(stats)));
        let extra = self.extra.iter().map(|(key, it)| (key.as_str(), text(it)));
        let compacted = action == Action::Compaction;
        let mut fields = vec![
            ("partitionToWriteStats", some(map(stats))),
            ("compacted", some(Value::Boolean(compacted))),
            ("extraMetadata", some(map(extra))),
            ("version", version(1)),
            ("operationType", some(text(&self.operation))),
        ];
        match action.completes_as() {
            Action::Commit | Action::DeltaCommit if self.replaced.is_empty() => {
                COMMIT.encode(&record(fields))
            }
            Action::ReplaceCommit => {
                let replaced = self.replaced.iter();
                let replaced = replaced.map(|(partition, ids)| (partition.as_str(), texts(ids)));
                fields.push(("partitionToReplaceFileIds", some(map(replaced))));
                REPLACE_COMMIT.encode(&record(fields))
            }
            _ => Err(Error::internal(format!(
                "a {action} cannot record this {}",
                self.operation
            ))),
        }
    }

    /// Stats come back sorted by partition.
    pub fn from_avro(bytes: &[u8]) -> Result<Self> {
        let kinds = ["HoodieCommitMetadata", "HoodieReplaceCommitMetadata"];
        Self::from_record(Fields(&container::decode(bytes, &kinds)?))
    }

    /// As any version stores it. Hudi takes an empty file for a commit that wrote nothing.
    pub(crate) fn from_stored(bytes: &[u8]) -> Result<Self> {
        match bytes.trim_ascii_start().first() {
            None => Self::from_record(Fields(&Value::Null)),
            Some(b'{') => Self::from_record(Fields(&container::decode_json(bytes)?)),
            Some(_) => Self::from_avro(bytes),
        }
    }

    fn from_record(fields: Fields) -> Result<Self> {
        let operation = fields.optional_text("operationType")?;
        let mut commit = Self {
            operation: operation.unwrap_or_else(|| "UNKNOWN".to_owned()).into(),
            stats: Vec::new(),
            replaced: BTreeMap::new(),
            extra: BTreeMap::new(),
        };
        for (partition, stats) in fields.entries("partitionToWriteStats")? {
            for stat in as_list(stats, "partitionToWriteStats")? {
                // Hudi's Java writer also reports a task that wrote no file.
                let stat = Fields(stat);
                if stat.optional_text("path")?.is_some() || stat.count("fileSizeInBytes")? > 0 {
                    commit.stats.push(WriteStat::from_value(partition, stat)?);
                }
            }
        }
        let name = "partitionToReplaceFileIds";
        for (partition, ids) in fields.entries(name)? {
            let ids = as_texts(as_list(ids, name)?, name)?;
            commit.replaced.insert(partition.clone(), ids);
        }
        let extra = fields.entries("extraMetadata")?.into_iter();
        for (key, value) in extra.filter(|(_, value)| **value != Value::Null) {
            commit.extra.insert(key.clone(), as_text(value, key)?);
        }
        Ok(commit)
    }
}
