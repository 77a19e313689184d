//! The leaf of every physical plan that reads a table.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, SplitMetrics,
};
use datafusion::physical_plan::stream::{BatchSplitStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, stream};
use grebe_hudi::InstantTime;
use grebe_worker::{ScanCounters, ScanRequest, TableInfo, Worker, WorkerId};

use super::row_groups::StatisticsFilter;
use super::spread::Pieces;
use crate::error::into_datafusion;

/// What to read. It names its files, so any node can carry it out.
#[derive(Clone)]
pub(super) struct Scan {
    pub table: Arc<TableInfo>,
    pub columns: Vec<usize>,
    /// How many are read, of how many.
    pub partitions: (usize, usize),
    /// How many are read, if the filters tell.
    pub buckets: Option<usize>,
    /// The worker whose share of a larger scan it is.
    pub runs_on: Option<WorkerId>,
    pub streams: Vec<Pieces>,
    pub keys: Option<Arc<StringArray>>,
    pub commit_times: Option<Arc<BTreeSet<InstantTime>>>,
    pub row_groups: Option<Arc<StatisticsFilter>>,
}

pub(crate) struct ScanExec {
    pub(super) scan: Arc<Scan>,
    pub(super) worker: Arc<Worker>,
    properties: Arc<PlanProperties>,
    counters: Arc<ScanCounters>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub(super) fn new(scan: Scan, schema: SchemaRef, worker: Arc<Worker>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(scan.streams.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            scan: Arc::new(scan),
            worker,
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            counters: Arc::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "HudiScanExec"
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
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let predicate = self
            .scan
            .row_groups
            .as_deref()
            .map(StatisticsFilter::predicate);
        predicate.map_or(Ok(TreeNodeRecursion::Continue), visit)
    }

    fn execute(&self, stream: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let pieces = self.scan.streams.get(stream);
        let pieces =
            pieces.ok_or_else(|| internal_datafusion_err!("a scan has no stream {stream}"))?;
        let (scan, worker, counters) = (
            self.scan.clone(),
            self.worker.clone(),
            self.counters.clone(),
        );
        let batches = stream::iter(pieces.clone()).flat_map(move |(slice, part)| {
            worker.scan(ScanRequest {
                table: Arc::clone(&scan.table),
                slice,
                columns: scan.columns.clone(),
                part,
                keys: scan.keys.clone(),
                commit_times: scan.commit_times.clone(),
                row_groups: scan.row_groups.clone().map(|filter| filter as _),
                counters: Arc::clone(&counters),
            })
        });
        let schema = self.schema();
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(stream);
        let renamed = batches.map(move |batch| {
            let (_, columns, rows) = batch.map_err(into_datafusion)?.into_parts();
            output_rows.add(rows);
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                columns,
                &options,
            )?)
        });
        let whole = Box::pin(RecordBatchStreamAdapter::new(self.schema(), renamed));
        let splits = SplitMetrics::new(&self.metrics, stream);
        let split = BatchSplitStream::new(whole, task.session_config().batch_size(), splits);
        Ok(Box::pin(cooperative(split)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let counted = ExecutionPlanMetricsSet::new();
        for (name, counter) in [
            ("slices_pruned_by_key", &self.counters.slices_pruned_by_key),
            ("row_groups_pruned", &self.counters.row_groups_pruned),
            ("row_groups_read", &self.counters.row_groups_read),
            ("log_rows", &self.counters.log_rows),
            ("bytes_read", &self.counters.bytes_read),
        ] {
            MetricBuilder::new(&counted)
                .global_counter(name)
                .add(counter.load(Ordering::Relaxed) as usize);
        }
        self.metrics
            .clone_inner()
            .iter()
            .for_each(|metric| counted.register(Arc::clone(metric)));
        Some(counted.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let streams = self.scan.streams.iter().enumerate();
        let streams =
            streams.filter(|(index, _)| args.partition().is_none_or(|only| only == *index));
        let pieces = streams.flat_map(|(_, pieces)| pieces);
        let rows: usize = pieces
            .map(|(slice, part)| slice.live_rows as usize / part.count)
            .sum();
        let rows = self
            .scan
            .keys
            .as_ref()
            .map_or(rows, |keys| rows.min(keys.len()));
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows)),
        ))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Scan {
            table,
            columns,
            partitions: (read, all),
            buckets,
            runs_on,
            streams,
            keys,
            commit_times,
            row_groups,
        } = &*self.scan;
        let names = columns
            .iter()
            .map(|column| table.schema.with_meta().field(*column).name().as_str());
        let slices = self.slices().count();
        write!(
            f,
            "HudiScanExec: table={}, columns=[{}]",
            table.name,
            names.collect::<Vec<_>>().join(", ")
        )?;
        write!(
            f,
            ", partitions={read}/{all}, slices={slices}, streams={}",
            streams.len()
        )?;
        if let Some(all) = table.config.buckets.as_ref().filter(|it| it.count > 0) {
            let read = buckets.unwrap_or(all.count as usize);
            write!(f, ", buckets={read}/{}", all.count)?;
        }
        if let Some(worker) = runs_on {
            write!(f, ", worker={worker}")?;
        }
        if let Some(commits) = commit_times {
            write!(f, ", commits={}", commits.len())?;
        }
        if let Some(keys) = keys {
            write!(f, ", keys={}", keys.len())?;
        }
        match row_groups {
            Some(filter) => write!(f, ", row_group_filter={}", filter.predicate()),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
