//! Reading a snapshot of a table.
//!
//! Filters choose what to read: whole partitions by their values, slices by bucket and by record
//! key, and row groups by their statistics. None of that is exact, so the plan still has each filter,
//! until [`pushdown`] moves it into the scan.

mod condition;
mod dynamic;
mod equalities;
mod exec;
mod like;
mod lookup;
mod partitions;
mod periods;
mod pushdown;
mod row_groups;
mod rows;
mod spread;
mod travel;

use std::fmt;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::conjunction_opt;
use datafusion::physical_plan::ExecutionPlan;
use grebe_coordinator::TableRead;
use grebe_hudi::{FileSlice, KeyGenerator, bucket_of};
use grebe_worker::Worker;

use self::condition::Condition;
pub(crate) use self::dynamic::{Connection, Grouping, connect_to_scans};
use self::equalities::Equalities;
pub(crate) use self::equalities::in_place;
use self::exec::Scan;
pub(crate) use self::exec::ScanExec;
pub(crate) use self::lookup::{is_lookup, lookup_rules, plain_selection, selects_by_key};
pub(crate) use self::partitions::PartitionFilter;
pub(crate) use self::pushdown::FilterInScan;
pub(crate) use self::travel::DivisibleScans;
use crate::error::into_datafusion;
use crate::optimizer::has_lossy_cast;

pub(crate) struct TableSnapshot {
    pub read: TableRead,
    /// For each field of `schema`, its place among the table's meta and user columns.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    pub worker: Arc<Worker>,
}

#[async_trait]
impl TableProvider for TableSnapshot {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table = &self.read.table;
        let mut partitions = self.read.partitions();
        let partition_count = partitions.len();
        if let Some(filter) = PartitionFilter::new(Arc::clone(table), filters) {
            filter.prune(session, &mut partitions);
        }
        let (mut keys, mut buckets, mut row_groups) = (None, None, None);
        if let Some(predicate) = compile(session, filters, self.schema()) {
            let generator =
                KeyGenerator::new(&table.config, &table.schema).map_err(into_datafusion)?;
            let equalities = Equalities::of(table, &predicate);
            keys = equalities.keys(&generator).map(Arc::new);
            buckets = equalities.buckets(&generator);
            // The index tells where keys are, and statistics could add little to that.
            if keys.is_none() || table.config.dialect.lacks_meta_columns {
                let condition = Condition::new(predicate, &self.schema, &self.columns)?;
                row_groups = row_groups::for_statistics(&condition).map(|_| condition);
            }
        }
        let in_wanted_bucket = |slice: &Arc<FileSlice>| {
            (buckets.as_ref().zip(bucket_of(&slice.file_id)))
                .is_none_or(|(wanted, bucket)| wanted.contains(&bucket))
        };
        let slices = partitions
            .iter()
            .flat_map(|partition| self.read.slices_in(partition))
            .filter(in_wanted_bucket)
            .collect();
        // A look-up by key is too little work to share out.
        let few_keys = keys
            .as_ref()
            .is_some_and(|keys| keys.len() <= session.config().batch_size());
        let streams = if few_keys {
            1
        } else {
            session.config().target_partitions()
        };
        let mut streams = spread::spread(slices, streams);
        if streams.len() == 1 && session.config().get_extension::<DivisibleScans>().is_some() {
            streams.push(Vec::new());
        }
        let projection = projection
            .cloned()
            .unwrap_or_else(|| (0..self.columns.len()).collect());
        let schema = self.schema.project(&projection)?;
        let scan = Scan {
            table: Arc::clone(table),
            columns: projection
                .iter()
                .map(|index| self.columns[*index])
                .collect(),
            partitions: (partitions.len(), partition_count),
            buckets: buckets.map(|wanted| wanted.len()),
            runs_on: None,
            streams,
            keys,
            commit_times: self.read.commit_times.clone(),
            row_groups,
            filter: None,
        };
        Ok(Arc::new(ScanExec::new(
            scan,
            Arc::new(schema),
            Arc::clone(&self.worker),
        )))
    }
}

/// All the filters that can be checked apart from the rows, as one.
fn compile(
    session: &dyn Session,
    filters: &[Expr],
    schema: SchemaRef,
) -> Option<Arc<dyn PhysicalExpr>> {
    let scope = DFSchema::try_from(schema).ok()?;
    let steady = filters.iter().filter(|filter| !filter.is_volatile());
    let steady = steady.cloned().map(unnormalize_col);
    // Pruning moves a cast from a column's bounds to the constant that they are compared with.
    let steady = steady.filter(|filter| !has_lossy_cast(filter, &scope));
    conjunction_opt(steady.filter_map(|filter| session.create_physical_expr(filter, &scope).ok()))
}

impl fmt::Debug for TableSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.read.table.name)
    }
}
