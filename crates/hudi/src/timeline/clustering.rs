//! The plan of a clustering. While it is pending, Hudi's writers leave its file groups alone.

use std::sync::{Arc, LazyLock};

use apache_avro::types::Value;
use bytes::Bytes;
use grebe_base::Result;
use grebe_storage::Location;

use super::Operation;
use super::begin::marked;
use super::container::{Container, map, record, some, text, texts, version};
use crate::{DataFile, FileSlice, file_path};

static REQUEST: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/clustering_request.avsc")));

/// What Hudi's Java writer would run the plan with.
const STRATEGY: &str =
    "org.apache.hudi.client.clustering.run.strategy.SparkSortAndSizeExecutionStrategy";
const SORT_COLUMNS: &str = "hoodie.clustering.plan.strategy.sort.columns";

/// The content of the requested file. The slices of a group are rewritten together. `mark` names
/// the writer.
pub fn clustering_plan_avro(
    table: &Location,
    groups: &[Vec<Arc<FileSlice>>],
    order: &[String],
    mark: &str,
) -> Result<Bytes> {
    let groups = groups.iter().map(|slices| {
        let slices = slices.iter().map(|slice| slice_info(table, slice));
        Ok(record([
            ("slices", some(Value::Array(slices.collect::<Result<_>>()?))),
            ("metrics", some(map([]))),
        ]))
    });
    let sorting = (!order.is_empty()).then(|| (SORT_COLUMNS, text(order.join(","))));
    let strategy = record([
        ("strategyClassName", some(text(STRATEGY))),
        ("strategyParams", some(map(sorting))),
    ]);
    let plan = record([
        (
            "inputGroups",
            some(Value::Array(groups.collect::<Result<_>>()?)),
        ),
        ("strategy", some(strategy)),
        ("extraMetadata", some(map([]))),
        ("preserveHoodieMetadata", some(Value::Boolean(true))),
    ]);
    REQUEST.encode(&record([
        ("operationType", some(text(Operation::Cluster))),
        ("clusteringPlan", some(plan)),
        ("extraMetadata", marked(mark)),
        ("version", version(1)),
    ]))
}

fn slice_info(table: &Location, slice: &FileSlice) -> Result<Value> {
    let absolute = |file: &DataFile| {
        let path = table.join(&file_path(&slice.partition, &file.name));
        path.map(|path| path.to_string())
    };
    let base = slice.base.as_ref().map(absolute).transpose()?;
    let logs = slice.logs.iter().map(|log| absolute(log));
    Ok(record([
        ("dataFilePath", some(text(base.unwrap_or_default()))),
        (
            "deltaFilePaths",
            some(texts(&logs.collect::<Result<Vec<_>>>()?)),
        ),
        ("fileId", some(text(&slice.file_id))),
        ("partitionPath", some(text(&slice.partition))),
        ("bootstrapFilePath", some(text(""))),
    ]))
}
