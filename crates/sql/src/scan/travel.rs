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

use super::condition::Condition;
use super::exec::{Scan, ScanExec};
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
    /// Each is an [`EncodedCondition`].
    #[prost(bytes, optional, tag = "3")]
    filter: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "4")]
    row_groups: Option<Vec<u8>>,
}

#[derive(Message)]
struct EncodedCondition {
    #[prost(message, required, tag = "1")]
    predicate: protobuf::PhysicalExprNode,
    #[prost(message, required, tag = "2")]
    schema: protobuf::Schema,
    #[prost(uint64, repeated, tag = "3")]
    columns: Vec<u64>,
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
        let encode = |condition: &Condition| {
            let encoded = EncodedCondition {
                predicate: converter.physical_expr_to_proto(&condition.predicate, codec)?,
                schema: condition.schema.as_ref().try_into()?,
                columns: condition.columns.iter().map(|at| *at as u64).collect(),
            };
            Result::<_>::Ok(encoded.encode_to_vec())
        };
        let encoded = Encoded {
            files_json: serde_json::to_vec(&files).map_err(malformed)?,
            schema: self.schema().as_ref().try_into()?,
            filter: scan.filter.as_ref().map(encode).transpose()?,
            // This one only saves reading, so it is left behind if it cannot travel.
            row_groups: scan.row_groups.as_ref().and_then(|it| encode(it).ok()),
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
        let decode = |bytes: Vec<u8>| {
            let encoded = EncodedCondition::decode(&*bytes).map_err(malformed)?;
            let schema = Schema::try_from(&encoded.schema)?;
            let context = PhysicalPlanDecodeContext::new(task, codec);
            Result::<_>::Ok(Condition {
                predicate: converter.proto_to_physical_expr(
                    &encoded.predicate,
                    &schema,
                    &context,
                )?,
                schema: Arc::new(schema),
                columns: encoded.columns.iter().map(|at| *at as usize).collect(),
            })
        };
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
            row_groups: encoded.row_groups.and_then(|it| decode(it).ok()),
            filter: encoded.filter.map(decode).transpose()?,
        };
        let schema = Arc::new(Schema::try_from(&encoded.schema)?);
        Ok(Self::new(scan, schema, Arc::clone(worker)))
    }
}

fn malformed(cause: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    internal_datafusion_err!("cannot carry a scan to a worker: {cause}")
}
