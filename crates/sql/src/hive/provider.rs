//! Lists a Hive table for each query, and drops the partitions that its filters rule out.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use grebe_base::{Error, Result};
use grebe_hive::{Bound, Partition, Settings, partition_column};
use grebe_worker::{TableInfo, Worker};

use super::exec::HiveScanExec;
use super::scan::HiveScan;
use crate::error::into_datafusion;
use crate::scan::DivisibleScans;

pub(crate) struct HiveTable {
    pub table: Arc<TableInfo>,
    pub settings: Settings,
    pub schema: SchemaRef,
    pub worker: Arc<Worker>,
}

pub(super) async fn list(
    table: &TableInfo,
    settings: &Settings,
    worker: &Worker,
) -> Result<Vec<Partition>> {
    let listed = async {
        let partitions = grebe_hive::partitions(&*worker.store(table)?, settings).await?;
        let columns = &table.config.partition_fields;
        partitions
            .iter()
            .try_for_each(|it| it.check_columns(columns))?;
        Ok(partitions)
    };
    let in_table = |error: Error| error.context(format_args!("table {}", table.name));
    listed
        .await
        .map_err(Error::missing_is_data_loss)
        .map_err(in_table)
}

/// What a comparison of a column with an integer, a date or a timestamp allows.
fn bound(filter: &Expr) -> Option<Bound> {
    use ScalarValue::{Date32, Int8, Int16, Int32, Int64, TimestampMicrosecond};
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else {
        return None;
    };
    let (column, op, value) = match (&**left, &**right) {
        (Expr::Column(column), Expr::Literal(value, _)) => (column, *op, value),
        (Expr::Literal(value, _), Expr::Column(column)) => (column, op.swap()?, value),
        _ => return None,
    };
    let count = match *value {
        Int8(value) => value?.into(),
        Int16(value) => value?.into(),
        Int32(value) | Date32(value) => value?.into(),
        Int64(value) | TimestampMicrosecond(value, _) => value?,
        _ => return None,
    };
    let counts = match op {
        Operator::Eq => count..=count,
        Operator::Lt | Operator::LtEq => i64::MIN..=count,
        Operator::Gt | Operator::GtEq => count..=i64::MAX,
        _ => return None,
    };
    Some(Bound {
        column: column.name.clone(),
        counts,
    })
}

impl HiveTable {
    /// `None` if the filter needs other columns, or fails: whether it fails on a row is for the
    /// query to find out.
    fn passes(
        &self,
        session: &dyn Session,
        filter: &Expr,
        partitions: &[Partition],
    ) -> Option<BooleanArray> {
        let names = &self.table.config.partition_fields;
        let fields = self.schema.fields().iter();
        let fields = fields.filter(|it| {
            names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(it.name()))
        });
        let schema = Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()));
        let scope = DFSchema::try_from(Arc::clone(&schema)).ok()?;
        let filter = session
            .create_physical_expr(unnormalize_col(filter.clone()), &scope)
            .ok()?;
        let values = schema
            .fields()
            .iter()
            .map(|it| partition_column(partitions, it).ok());
        let values =
            RecordBatch::try_new(Arc::clone(&schema), values.collect::<Option<_>>()?).ok()?;
        let passes = filter
            .evaluate(&values)
            .ok()?
            .into_array(partitions.len())
            .ok()?;
        passes.as_boolean_opt().cloned()
    }
}

#[async_trait]
impl TableProvider for HiveTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let partitions = list(&self.table, &self.settings, &self.worker).await;
        let mut partitions = partitions.map_err(into_datafusion)?;
        let listed = partitions.len();
        for filter in filters.iter().filter(|filter| !filter.is_volatile()) {
            if let Some(passes) = self.passes(session, filter, &partitions) {
                let mut passes = passes.iter();
                partitions.retain(|_| passes.next() == Some(Some(true)));
            }
        }
        let schema = match projection {
            Some(projection) => Arc::new(self.schema.project(projection)?),
            None => self.schema(),
        };
        let is_divisible = session.config().get_extension::<DivisibleScans>().is_some();
        let streams = session
            .config()
            .target_partitions()
            .max(1 + usize::from(is_divisible));
        let (table, settings) = (Arc::clone(&self.table), self.settings.clone());
        let scan = HiveScan {
            bounds: filters.iter().filter_map(bound).collect(),
            ..HiveScan::new(table, settings, partitions, listed, streams)
        };
        Ok(Arc::new(HiveScanExec::new(
            scan,
            schema,
            Arc::clone(&self.worker),
        )))
    }
}

impl fmt::Debug for HiveTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.name)
    }
}
