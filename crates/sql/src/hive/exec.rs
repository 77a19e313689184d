//! The leaf of a physical plan that reads a Hive table.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use datafusion_proto::protobuf;
use futures::TryStreamExt;
use grebe_base::Error;
use grebe_hive::{Held, Piece, Reader};
use grebe_worker::{Memory, Worker, WorkerId};
use prost::Message;

use super::scan::HiveScan;
use crate::error::into_datafusion;

pub(crate) struct HiveScanExec {
    scan: HiveScan,
    worker: Arc<Worker>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Message)]
struct Encoded {
    #[prost(bytes, tag = "1")]
    scan_json: Vec<u8>,
    #[prost(message, required, tag = "2")]
    schema: protobuf::Schema,
}

impl HiveScanExec {
    pub(super) fn new(scan: HiveScan, schema: SchemaRef, worker: Arc<Worker>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(scan.streams.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            scan,
            worker,
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The names that the pieces' workers are chosen by.
    pub fn pieces(&self) -> impl Iterator<Item = String> {
        self.scan.pieces().map(|piece| self.scan.name_of(piece))
    }

    pub fn share(&self, worker: &WorkerId, owns: impl Fn(&str) -> bool) -> Self {
        let share = self.scan.share(worker, owns);
        Self::new(share, self.schema(), Arc::clone(&self.worker))
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let encoded = Encoded {
            scan_json: serde_json::to_vec(&self.scan).map_err(malformed)?,
            schema: self.schema().as_ref().try_into()?,
        };
        Ok(encoded.encode_to_vec())
    }

    pub fn decode(bytes: &[u8], worker: &Arc<Worker>) -> Result<Self> {
        let encoded = Encoded::decode(bytes).map_err(malformed)?;
        let scan = serde_json::from_slice(&encoded.scan_json).map_err(malformed)?;
        let schema = Arc::new(Schema::try_from(&encoded.schema)?);
        Ok(Self::new(scan, schema, Arc::clone(worker)))
    }

    fn reader(&self) -> grebe_base::Result<Reader> {
        let table = &self.scan.table;
        let is_stored = |column: &&FieldRef| !table.config.partition_fields.contains(column.name());
        let columns = table.schema.columns().fields().iter();
        Ok(Reader {
            store: self.worker.store(table)?,
            settings: self.scan.settings.clone(),
            stored_columns: columns.filter(is_stored).cloned().collect(),
            output: self.schema(),
            bounds: self.scan.bounds.clone(),
            memory: Arc::new(NodeMemory(Arc::clone(self.worker.memory()))),
        })
    }
}

fn malformed(cause: impl fmt::Display) -> DataFusionError {
    internal_datafusion_err!("cannot carry a Hive scan to a worker: {cause}")
}

impl ExecutionPlan for HiveScanExec {
    fn name(&self) -> &str {
        "HiveScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, stream: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let with_partition = |(partition, piece): &(usize, Piece)| {
            Some((
                Arc::clone(self.scan.partitions.get(*partition)?),
                piece.clone(),
            ))
        };
        let pieces = self.scan.streams.get(stream);
        let pieces = pieces.and_then(|pieces| pieces.iter().map(with_partition).collect());
        let pieces =
            pieces.ok_or_else(|| internal_datafusion_err!("a scan has no stream {stream}"))?;
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(stream);
        let batches = (self.reader().map_err(into_datafusion)?.read(pieces))
            .inspect_ok(move |batch| output_rows.add(batch.num_rows()))
            .map_err(into_datafusion);
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        ))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for HiveScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (scan, schema) = (&self.scan, self.schema());
        let names: Vec<_> = schema
            .fields()
            .iter()
            .map(|it| it.name().as_str())
            .collect();
        write!(
            f,
            "HiveScanExec: table={}, columns=[{}], partitions={}/{}, pieces={}, streams={}",
            scan.table.name,
            names.join(", "),
            scan.partitions.len(),
            scan.listed,
            scan.pieces().count(),
            scan.streams.len()
        )?;
        match &scan.runs_on {
            Some(worker) => write!(f, ", worker={worker}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for HiveScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

struct NodeMemory(Arc<Memory>);

struct Taken(Arc<Memory>, usize);

impl grebe_hive::Memory for NodeMemory {
    /// A scan cannot spill, so it takes its room from those that can, and is refused only what
    /// would be too much on an idle node.
    fn hold(&self, bytes: usize) -> grebe_base::Result<Held> {
        let limit = self.0.limit() / 2;
        if bytes > limit {
            return Err(Error::exhausted(format!(
                "{bytes} bytes are more than the {limit} that queries may use (half of --memory)"
            )));
        }
        self.0.take(bytes);
        Ok(Box::new(Taken(Arc::clone(&self.0), bytes)))
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.give_back(self.1);
    }
}
