//! The record keys and the buckets that equality and IN limit a scan to.
//!
//! Each is `None` unless all its columns are limited. Values that make no valid key also give
//! `None`, since reading too much is harmless.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, NullArray, StringArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use grebe_hudi::{KeyGenerator, RECORD_KEY, TableSchema};
use grebe_worker::TableInfo;

const MAX_COMBINATIONS: usize = 100_000;

pub(super) struct Equalities<'a> {
    table: &'a TableInfo,
    guarantees: Vec<LiteralGuarantee>,
}

impl<'a> Equalities<'a> {
    pub fn of(table: &'a TableInfo, predicate: &Arc<dyn PhysicalExpr>) -> Self {
        let guarantees = LiteralGuarantee::analyze(predicate);
        Self { table, guarantees }
    }

    pub fn keys(&self, generator: &KeyGenerator) -> Option<StringArray> {
        if let Some(keys) = self.values_of(RECORD_KEY, &DataType::Utf8) {
            return Some(keys.as_string::<i32>().clone());
        }
        let columns = self.combinations(&self.table.config.key_fields)?;
        generator.record_keys_of(&columns).ok()
    }

    pub fn buckets(&self, generator: &KeyGenerator) -> Option<BTreeSet<u32>> {
        let buckets = (self.table.config.buckets.as_ref()).filter(|it| it.count > 0)?;
        let rows = self.rows(&buckets.fields)?;
        Some(generator.buckets(&rows, None).ok()?.into_iter().collect())
    }

    pub fn partitions(&self, generator: &KeyGenerator) -> Option<Vec<String>> {
        let rows = self.rows(&self.table.config.partition_fields)?;
        Some(generator.partition_paths(&rows, 0).ok()?.0)
    }

    fn rows(&self, names: &[String]) -> Option<Vec<ArrayRef>> {
        let columns = names.iter().zip(self.combinations(names)?);
        Some(in_place(&self.table.schema, columns.collect()))
    }

    /// Every way to pick one of the wanted values for each column.
    fn combinations(&self, names: &[String]) -> Option<Vec<ArrayRef>> {
        let schema = &self.table.schema;
        let columns = names.iter().map(|name| {
            let kind = schema.columns().field(schema.index_of(name)?).data_type();
            // 0.0 and -0.0 can be equal and yet have different text.
            self.values_of(name, kind).filter(|_| !kind.is_floating())
        });
        let columns = columns.collect::<Option<Vec<_>>>()?;
        let total = (columns.iter()).try_fold(1_usize, |total, it| total.checked_mul(it.len()));
        let total = total.filter(|total| *total <= MAX_COMBINATIONS && !columns.is_empty())?;
        let mut period = 1;
        let repeated = columns.iter().map(|values| {
            let rows = (0..total).map(|row| (row / period % values.len()) as u32);
            let rows = UInt32Array::from_iter_values(rows);
            period *= values.len();
            take(values, &rows, None).ok()
        });
        repeated.collect()
    }

    fn values_of(&self, column: &str, data_type: &DataType) -> Option<ArrayRef> {
        let limits = self.guarantees.iter().filter(|it| {
            it.guarantee == Guarantee::In && it.column.name.eq_ignore_ascii_case(column)
        });
        let tightest = limits.min_by_key(|guarantee| guarantee.literals.len())?;
        let values = tightest.literals.iter().filter(|value| !value.is_null());
        ScalarValue::iter_to_array(values.cloned())
            .ok()
            .filter(|values| values.data_type() == data_type)
    }
}

/// The table's columns as a key generator takes them, of which only `known` have values.
pub(crate) fn in_place(schema: &TableSchema, known: Vec<(&String, ArrayRef)>) -> Vec<ArrayRef> {
    let rows = known.first().map_or(0, |(_, values)| values.len());
    let unknown: ArrayRef = Arc::new(NullArray::new(rows));
    let mut columns = vec![unknown; schema.columns().fields().len()];
    for (name, values) in known {
        if let Some(index) = schema.index_of(name) {
            columns[index] = values;
        }
    }
    columns
}
