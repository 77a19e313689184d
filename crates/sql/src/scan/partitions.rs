//! Partition pruning: filters evaluated on the values in the partitions' paths.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::is_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use grebe_hudi::{DEFAULT_PARTITION, KeyGenerator, PARTITION_PATH};
use grebe_worker::TableInfo;

use super::compile;
use super::equalities::Equalities;
use super::periods::{LAST, over_period};

/// Each text column in a filter triples the work, and beyond this many it prunes nothing.
const MAX_AMBIGUOUS_COLUMNS: usize = 4;

type Columns = Vec<(String, ArrayRef)>;

/// Those of a scan's filters that look at nothing but the partition.
pub(crate) struct PartitionFilter {
    table: Arc<TableInfo>,
    generator: KeyGenerator,
    /// The partition columns, and then the meta column that has the path.
    names: Vec<String>,
    filters: Vec<Expr>,
}

impl PartitionFilter {
    /// `None` if there are none.
    pub fn new(table: Arc<TableInfo>, filters: &[Expr]) -> Option<Self> {
        let names = table.config.partition_fields.iter();
        let names = names.map(|name| name.to_ascii_lowercase());
        let names: Vec<_> = names.chain([PARTITION_PATH.to_owned()]).collect();
        let applies = |filter: &&Expr| {
            let columns = filter.column_refs();
            !filter.is_volatile()
                && !columns.is_empty()
                && columns.iter().all(|column| names.contains(&column.name))
        };
        let filters = filters.iter().filter(applies).cloned().map(unnormalize_col);
        let filters = Some(filters.collect::<Vec<_>>()).filter(|it| !it.is_empty())?;
        Some(Self {
            generator: KeyGenerator::new(&table.config, &table.schema).ok()?,
            table,
            names,
            filters,
        })
    }

    /// The partitions, whether they exist or not, if equality or IN limits every column.
    pub fn named(&self, session: &dyn Session) -> Option<Vec<String>> {
        let fields = self.table.schema.with_meta().fields().iter();
        let fields = fields.map(|it| Field::clone(it).with_name(it.name().to_ascii_lowercase()));
        let fields: Vec<_> = fields.filter(|it| self.names.contains(it.name())).collect();
        let predicate = compile(session, &self.filters, Arc::new(Schema::new(fields)))?;
        Equalities::of(&self.table, &predicate).partitions(&self.generator)
    }

    /// Drops the partitions in which no row can pass. A filter that fails here drops none: whether
    /// it fails on a row is for the query to find out.
    pub fn prune(&self, session: &dyn Session, partitions: &mut Vec<&str>) {
        let Ok(mut values) = self.generator.partition_values(partitions) else {
            return;
        };
        values.push(Arc::new(StringArray::from(partitions.clone())));
        let mut all: Columns = self.names.iter().cloned().zip(values).collect();
        let time = self
            .table
            .config
            .partition_period()
            .map(|(time, _)| time.to_ascii_lowercase());
        if let Some(at) = self.names.iter().position(|it| Some(it) == time.as_ref()) {
            let Ok(mut last) = self.generator.last_partition_values(partitions) else {
                return;
            };
            all.push((LAST.to_owned(), last.swap_remove(at)));
        }
        let mut keep = vec![true; partitions.len()];
        for filter in &self.filters {
            let filter = &time
                .as_ref()
                .map_or_else(|| filter.clone(), |time| over_period(filter, time));
            let used = filter.column_refs();
            let columns = all
                .iter()
                .filter(|(name, _)| used.iter().any(|it| it.name == *name))
                .cloned();
            if let Some(passes) = may_pass(session, filter, columns.collect()) {
                keep.iter_mut()
                    .zip(passes)
                    .for_each(|(keep, passes)| *keep &= passes);
            }
        }
        let mut keep = keep.into_iter();
        partitions.retain(|_| keep.next().unwrap_or(true));
    }
}

fn may_pass(session: &dyn Session, filter: &Expr, columns: Columns) -> Option<Vec<bool>> {
    let batches = readings(columns)?;
    let scope = DFSchema::try_from(batches.first()?.schema()).ok()?;
    let filter = session.create_physical_expr(filter.clone(), &scope).ok()?;
    let mut passes = vec![false; batches.first()?.num_rows()];
    for batch in batches {
        let result = filter
            .evaluate(&batch)
            .ok()?
            .into_array(batch.num_rows())
            .ok()?;
        let result: &BooleanArray = result.as_boolean_opt()?;
        passes
            .iter_mut()
            .zip(result)
            .for_each(|(passes, result)| *passes |= result == Some(true));
    }
    Some(passes)
}

/// Rows in a text column's default partition may hold NULL, `''` or the folder's own name, so
/// there is a batch for each combination.
fn readings(columns: Columns) -> Option<Vec<RecordBatch>> {
    let ambiguous =
        |values: &ArrayRef| values.data_type() == &DataType::Utf8 && values.null_count() > 0;
    if columns
        .iter()
        .filter(|(_, values)| ambiguous(values))
        .count()
        > MAX_AMBIGUOUS_COLUMNS
    {
        return None;
    }
    let mut readings = vec![columns.clone()];
    for (index, (_, values)) in columns
        .iter()
        .enumerate()
        .filter(|(_, (_, values))| ambiguous(values))
    {
        let (so_far, defaults) = (readings.clone(), is_null(values).ok()?);
        for text in ["", DEFAULT_PARTITION] {
            let filled = zip(&defaults, &StringArray::new_scalar(text), values).ok()?;
            readings.extend(so_far.iter().cloned().map(|mut reading| {
                reading[index].1 = Arc::clone(&filled);
                reading
            }));
        }
    }
    let batch = |reading: Columns| {
        let columns = reading
            .into_iter()
            .map(|(name, values)| (name, values, true));
        RecordBatch::try_from_iter_with_nullable(columns).ok()
    };
    readings.into_iter().map(batch).collect()
}
