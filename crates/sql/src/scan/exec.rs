//! The leaf of every physical plan that reads a table.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use async_stream::try_stream;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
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
use grebe_hudi::InstantTime;
use grebe_worker::{ScanCounters, ScanRequest, TableInfo, Worker, WorkerId};
use parking_lot::Mutex;

use super::condition::{Condition, Conditions};
use super::dynamic::{DynamicFilter, Grouping};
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
    /// For the statistics of row groups. It only spares reading.
    pub row_groups: Option<Condition>,
    /// No row comes that fails this.
    pub filter: Option<Condition>,
}

/// What DataFusion expects a filter to leave.
const FILTERED_SHARE: usize = 5;

impl Scan {
    pub fn stored_rows(&self) -> u64 {
        let pieces = self.streams.iter().flatten();
        let rows = pieces.map(|(slice, part)| slice.live_rows / part.count as u64);
        rows.sum()
    }

    /// For one stream, with the `dynamic` filters as far as they are known by now.
    fn request(
        &self,
        pieces: Pieces,
        schema: &Schema,
        dynamic: &[DynamicFilter],
    ) -> Result<ScanRequest> {
        let (mut rows, mut row_groups) = (Conditions::default(), StatisticsFilter::default());
        let mut keys = self.keys.clone();
        if let Some(filter) = &self.filter {
            filter.terms()?.into_iter().for_each(|it| rows.add(it));
        }
        (self.row_groups.iter()).for_each(|it| row_groups.add(it.clone()));
        for filter in dynamic {
            match filter {
                DynamicFilter::TopN { threshold, order } => {
                    rows.add(threshold.clone());
                    row_groups.add(threshold.clone());
                    row_groups.order_by(order.0, order.1);
                }
                DynamicFilter::Join(join) => {
                    let Some(limits) = join.on(self, schema) else {
                        continue;
                    };
                    let known = [keys, limits.record_keys.clone()].into_iter().flatten();
                    keys = known.min_by_key(|keys| keys.len());
                    limits.rows.iter().for_each(|it| rows.add(it.clone()));
                    (limits.bounds.iter()).for_each(|it| row_groups.add(it.clone()));
                }
            }
        }
        Ok(ScanRequest {
            dictionaries: Vec::new(),
            table: Arc::clone(&self.table),
            slices: pieces,
            columns: self.columns.clone(),
            keys,
            commit_times: self.commit_times.clone(),
            row_groups: (!row_groups.is_empty()).then(|| Arc::new(row_groups) as _),
            rows: (!rows.all.is_empty()).then(|| Arc::new(rows) as _),
            counters: Arc::default(),
        })
    }
}

pub(crate) struct ScanExec {
    pub(super) scan: Arc<Scan>,
    pub(super) worker: Arc<Worker>,
    dynamic: Mutex<Vec<DynamicFilter>>,
    grouping: Mutex<Option<Arc<Grouping>>>,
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
            dynamic: Mutex::default(),
            grouping: Mutex::default(),
            counters: Arc::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub(super) fn add_filter(&self, filter: DynamicFilter) {
        self.dynamic.lock().push(filter);
    }

    pub(super) fn group_for(&self, grouping: Arc<Grouping>) {
        *self.grouping.lock() = Some(grouping);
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
        let conditions = self.scan.filter.iter().chain(&self.scan.row_groups);
        conditions.apply_until_stop(|condition| visit(&condition.predicate))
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
        let (pieces, schema, dynamic) =
            (pieces.clone(), self.schema(), self.dynamic.lock().clone());
        let grouping = self.grouping.lock().clone();
        let dictionaries = (grouping.as_ref()).map_or_else(Vec::new, |it| it.keys.clone());
        let mut groups = grouping.map(|it| it.begin(&task)).transpose()?;
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(stream);
        let rows_grouped = MetricBuilder::new(&self.metrics).counter("rows_grouped", stream);
        // A join reads its other side before it asks this one for a row.
        let batches = try_stream! {
            let request = scan.request(pieces, &schema, &dynamic)?;
            for await batch in worker.scan(ScanRequest { counters, dictionaries, ..request }) {
                let batch = batch.map_err(into_datafusion)?;
                output_rows.add(batch.num_rows());
                if groups.as_mut().map(|it| it.add(&batch)).transpose()? == Some(true) {
                    rows_grouped.add(batch.num_rows());
                    tokio::task::consume_budget().await;
                } else {
                    yield with_schema(batch, &schema)?;
                }
            }
            groups.map(|it| it.finish()).transpose()?;
        };
        let whole = Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches));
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
            ("rows_filtered", &self.counters.rows_filtered),
            ("log_rows", &self.counters.log_rows),
            ("columns_from_memory", &self.counters.columns_from_memory),
            ("bytes_read", &self.counters.bytes_read),
            ("bytes_from_cache", &self.counters.bytes_from_cache),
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
        let rows = (self.scan.filter.as_ref()).map_or(rows, |_| rows.div_ceil(FILTERED_SHARE));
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

/// Under the query's names, and without dictionaries.
fn with_schema(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (_, mut columns, rows) = batch.into_parts();
    for column in &mut columns {
        if let Some(coded) = column.as_any_dictionary_opt() {
            *column = take(coded.values(), coded.keys(), None)?;
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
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
            filter,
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
        if let Some(filter) = filter {
            write!(f, ", filter={}", filter.predicate)?;
        }
        match row_groups {
            Some(filter) => write!(f, ", row_group_filter={}", filter.predicate),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
