//! A scan in a cluster: divided between workers, and sent to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::Schema;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf;
use grebe_hudi::{FileSlice, InstantTime};
use grebe_worker::{Part, TableInfo, Worker, WorkerId};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::exec::{Scan, ScanExec};
use super::row_groups::StatisticsFilter;
use super::spread::spread;

/// In a session's configuration, it gives every scan two streams or more. Above a single stream
/// the planner takes all rows to be in one place, which a divided scan would make untrue.
pub(crate) struct DivisibleScans;

#[derive(Message)]
struct Encoded {
    #[prost(bytes, tag = "1")]
    files_json: Vec<u8>,
    #[prost(message, required, tag = "2")]
    schema: protobuf::Schema,
    #[prost(message, optional, tag = "3")]
    filter: Option<protobuf::PhysicalExprNode>,
    #[prost(message, optional, tag = "4")]
    filter_schema: Option<protobuf::Schema>,
}

#[derive(Serialize, Deserialize)]
struct Files {
    table: Arc<TableInfo>,
    columns: Vec<usize>,
    /// Each piece is a slice, a part of it, and the number of its parts.
    streams: Vec<Vec<(Arc<FileSlice>, usize, usize)>>,
    keys: Option<Vec<Option<String>>>,
    commit_times: Option<Arc<BTreeSet<InstantTime>>>,
}

impl ScanExec {
    pub fn slices(&self) -> impl Iterator<Item = &Arc<FileSlice>> {
        let pieces = self.scan.streams.iter().flatten();
        pieces.filter_map(|(slice, part)| (part.index == 0).then_some(slice))
    }

    /// The share of `worker`: the same scan, with as many streams, of the slices that it `owns`.
    pub fn share(&self, worker: &WorkerId, owns: impl Fn(&FileSlice) -> bool) -> Self {
        let slices = self.slices().filter(|slice| owns(slice)).cloned();
        let mut streams = spread(slices.collect(), self.scan.streams.len());
        streams.resize(self.scan.streams.len(), Vec::new());
        let scan = Scan {
            streams,
            runs_on: Some(worker.clone()),
            ..Scan::clone(&self.scan)
        };
        Self::new(scan, self.schema(), Arc::clone(&self.worker))
    }

    pub fn encode(
        &self,
        codec: &dyn PhysicalExtensionCodec,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Vec<u8>> {
        let scan = &*self.scan;
        let piece = |(slice, part): &(_, Part)| (Arc::clone(slice), part.index, part.count);
        let streams = scan.streams.iter();
        let files = Files {
            table: Arc::clone(&scan.table),
            columns: scan.columns.clone(),
            streams: streams.map(|it| it.iter().map(piece).collect()).collect(),
            keys: (scan.keys.as_ref())
                .map(|keys| keys.iter().map(|key| key.map(str::to_owned)).collect()),
            commit_times: scan.commit_times.clone(),
        };
        // The filter only saves reading, so one that cannot travel is left behind.
        let filter = scan.row_groups.as_ref().and_then(|filter| {
            let predicate = converter.physical_expr_to_proto(filter.predicate(), codec);
            Some((predicate.ok()?, filter.schema().try_into().ok()?))
        });
        let (filter, filter_schema) = filter.unzip();
        let encoded = Encoded {
            files_json: serde_json::to_vec(&files).map_err(malformed)?,
            schema: self.schema().as_ref().try_into()?,
            filter,
            filter_schema,
        };
        Ok(encoded.encode_to_vec())
    }

    pub fn decode(
        bytes: &[u8],
        worker: &Arc<Worker>,
        task: &TaskContext,
        codec: &dyn PhysicalExtensionCodec,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Self> {
        let encoded = Encoded::decode(bytes).map_err(malformed)?;
        let files: Files = serde_json::from_slice(&encoded.files_json).map_err(malformed)?;
        let row_groups =
            (encoded.filter.zip(encoded.filter_schema)).and_then(|(filter, schema)| {
                let schema = Schema::try_from(&schema).ok()?;
                let context = PhysicalPlanDecodeContext::new(task, codec);
                let predicate = converter.proto_to_physical_expr(&filter, &schema, &context);
                StatisticsFilter::new(predicate.ok()?, Arc::new(schema))
            });
        let piece = |(slice, index, count)| (slice, Part { index, count });
        let streams = files.streams.into_iter();
        let scan = Scan {
            table: files.table,
            columns: files.columns,
            // Only EXPLAIN shows these, and from the coordinator's copy.
            partitions: (0, 0),
            buckets: None,
            runs_on: None,
            streams: (streams.map(|it| it.into_iter().map(piece).collect())).collect(),
            keys: files.keys.map(|keys| Arc::new(StringArray::from(keys))),
            commit_times: files.commit_times,
            row_groups: row_groups.map(Arc::new),
        };
        let schema = Arc::new(Schema::try_from(&encoded.schema)?);
        Ok(Self::new(scan, schema, Arc::clone(worker)))
    }
}

fn malformed(cause: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    internal_datafusion_err!("cannot carry a scan to a worker: {cause}")
}
