//! Key pruning: the record keys that a filter limits a scan to.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use grebe_hudi::{KeyGenerator, RECORD_KEY};
use grebe_worker::TableInfo;

const MAX_KEYS: usize = 100_000;

/// `None` unless equality or IN limits every key column. Values that make no valid key also give
/// `None`, since reading too much is harmless.
pub(super) fn wanted(
    table: &TableInfo,
    generator: &KeyGenerator,
    predicate: &Arc<dyn PhysicalExpr>,
) -> Option<StringArray> {
    let guarantees = LiteralGuarantee::analyze(predicate);
    if let Some(keys) = values_of(&guarantees, RECORD_KEY, &DataType::Utf8) {
        return Some(keys.as_string::<i32>().clone());
    }
    let columns = table.config.key_fields.iter().map(|name| {
        let field = table.schema.columns().field(table.schema.index_of(name)?);
        // 0.0 and -0.0 can be equal and yet have different keys.
        values_of(&guarantees, name, field.data_type()).filter(|_| !field.data_type().is_floating())
    });
    let columns = columns
        .collect::<Option<Vec<_>>>()
        .filter(|columns| !columns.is_empty())?;
    generator.record_keys_of(&combinations(&columns)?).ok()
}

fn values_of(
    guarantees: &[LiteralGuarantee],
    column: &str,
    data_type: &DataType,
) -> Option<ArrayRef> {
    let limits = guarantees.iter().filter(|guarantee| {
        guarantee.guarantee == Guarantee::In && guarantee.column.name.eq_ignore_ascii_case(column)
    });
    let tightest = limits.min_by_key(|guarantee| guarantee.literals.len())?;
    let values = tightest
        .literals
        .iter()
        .filter(|value| !value.is_null())
        .cloned();
    ScalarValue::iter_to_array(values)
        .ok()
        .filter(|values| values.data_type() == data_type)
}

/// Every way to pick one value from each column.
fn combinations(columns: &[ArrayRef]) -> Option<Vec<ArrayRef>> {
    let total = columns
        .iter()
        .try_fold(1_usize, |total, values| total.checked_mul(values.len()));
    let total = total.filter(|total| *total <= MAX_KEYS)?;
    let mut period = 1;
    let repeated = columns.iter().map(|values| {
        let rows = (0..total).map(|row| (row / period % values.len()) as u32);
        let rows = UInt32Array::from_iter_values(rows);
        period *= values.len();
        take(values, &rows, None).ok()
    });
    repeated.collect()
}
