//! Partition pruning: filters evaluated on the values in the partitions' paths.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::is_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use grebe_hudi::{DEFAULT_PARTITION, KeyGenerator, PARTITION_PATH};
use grebe_worker::TableInfo;

/// Each text column in a filter triples the work, and beyond this many it prunes nothing.
const MAX_AMBIGUOUS_COLUMNS: usize = 4;

type Columns = Vec<(String, ArrayRef)>;

/// Drops the partitions in which no row can pass. A filter that fails here drops none: whether it
/// fails on a row is for the query to find out.
pub(super) fn prune(
    session: &dyn Session,
    table: &TableInfo,
    generator: &KeyGenerator,
    filters: &[Expr],
    partitions: &mut Vec<&str>,
) {
    let names = table
        .config
        .partition_fields
        .iter()
        .map(|name| name.to_ascii_lowercase());
    let names: Vec<_> = names.chain([PARTITION_PATH.to_owned()]).collect();
    let applies = |filter: &&Expr| {
        filter
            .column_refs()
            .iter()
            .all(|column| names.contains(&column.name))
    };
    let filters: Vec<_> = filters.iter().filter(applies).collect();
    if filters.is_empty() {
        return;
    }
    let Ok(mut values) = generator.partition_values(partitions) else {
        return;
    };
    values.push(Arc::new(StringArray::from(partitions.clone())));
    let mut keep = vec![true; partitions.len()];
    for filter in filters {
        let used = filter.column_refs();
        let columns = names.iter().cloned().zip(values.iter().cloned());
        let columns = columns.filter(|(name, _)| used.iter().any(|column| column.name == *name));
        if let Some(passes) = may_pass(session, filter, columns.collect()) {
            keep.iter_mut()
                .zip(passes)
                .for_each(|(keep, passes)| *keep &= passes);
        }
    }
    let mut keep = keep.into_iter();
    partitions.retain(|_| keep.next().unwrap_or(true));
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
