//! The plan of a compaction, which is the content of its requested file. While it is pending,
//! readers put later logs of the planned groups in the slice that it will open.

use std::sync::{Arc, LazyLock};

use apache_avro::types::Value;
use bytes::Bytes;
use grebe_base::Result;
use serde::{Deserialize, Serialize};

use super::InstantTime;
use super::begin::marked;
use super::container::{
    self, Container, Fields, as_texts, malformed, map, optional, record, some, text, texts, version,
};
use crate::FileSlice;

static PLAN: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/compaction_plan.avsc")));

/// What Hudi's Java writer would run the plan of a log compaction with.
const LOG_COMPACTOR: &str = "org.apache.hudi.table.action.compact.LogCompactionExecutionHelper";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompactionPlan {
    pub operations: Vec<CompactionOperation>,
}

/// One slice to fold into a new base file. Files are given by name, without their partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompactionOperation {
    pub partition: String,
    pub file_id: String,
    pub base_instant: InstantTime,
    pub base_file: Option<String>,
    pub log_files: Vec<String>,
}

impl CompactionPlan {
    pub fn of(slices: &[Arc<FileSlice>]) -> Self {
        let operations = slices.iter().filter_map(|slice| {
            Some(CompactionOperation {
                partition: slice.partition.clone(),
                file_id: slice.file_id.clone(),
                base_instant: slice.files().next()?.instant,
                base_file: slice.base.as_ref().map(|base| base.name.clone()),
                log_files: slice.logs.iter().map(|log| log.name.clone()).collect(),
            })
        });
        Self {
            operations: operations.collect(),
        }
    }

    pub fn to_avro(&self) -> Result<Bytes> {
        self.encode(None, some(map([])))
    }

    /// The content of the requested file of a log compaction. `mark` names the writer.
    pub fn log_compaction_avro(&self, mark: &str) -> Result<Bytes> {
        let strategy = record([
            ("compactorClassName", some(text(LOG_COMPACTOR))),
            ("strategyParams", some(map([]))),
        ]);
        self.encode(Some(strategy), marked(mark))
    }

    fn encode(&self, strategy: Option<Value>, extra: Value) -> Result<Bytes> {
        let keeps_meta_columns = Value::Boolean(strategy.is_some());
        let operations = self.operations.iter().map(|it| {
            record([
                ("baseInstantTime", some(text(it.base_instant))),
                ("deltaFilePaths", some(texts(&it.log_files))),
                ("dataFilePath", optional(it.base_file.as_ref().map(text))),
                ("fileId", some(text(&it.file_id))),
                ("partitionPath", some(text(&it.partition))),
                ("metrics", some(map([]))),
            ])
        });
        PLAN.encode(&record([
            ("operations", some(Value::Array(operations.collect()))),
            ("extraMetadata", extra),
            // Version 1 has absolute paths.
            ("version", version(2)),
            ("strategy", optional(strategy)),
            (
                "preserveHoodieMetadata",
                Value::Union(0, keeps_meta_columns.into()),
            ),
        ]))
    }

    pub fn from_avro(bytes: &[u8]) -> Result<Self> {
        let plan = container::decode(bytes, &["HoodieCompactionPlan"])?;
        let operations = Fields(&plan).list("operations")?.iter().map(|it| {
            let it = Fields(it);
            let base_instant = it.text("baseInstantTime")?.parse();
            Ok(CompactionOperation {
                partition: it.text("partitionPath")?,
                file_id: it.text("fileId")?,
                base_instant: base_instant.map_err(|_| malformed("baseInstantTime"))?,
                base_file: it.optional_text("dataFilePath")?,
                log_files: as_texts(it.list("deltaFilePaths")?, "deltaFilePaths")?,
            })
        });
        Ok(Self {
            operations: operations.collect::<Result<_>>()?,
        })
    }
}
