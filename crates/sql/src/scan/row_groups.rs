//! Choosing and ordering row groups by the statistics in a base file's footer.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::compute::{SortOptions, sort_to_indices};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use grebe_worker::RowGroupFilter;
use parking_lot::Mutex;

use super::condition::{Condition, Conditions};

/// `None` if statistics can say nothing about the condition.
type Compiled = Option<Arc<PruningPredicate>>;

#[derive(Debug, Default)]
pub(super) struct StatisticsFilter {
    conditions: Conditions,
    /// For each condition, which may change as the query runs: its last form, and which that was.
    compiled: Mutex<Vec<Option<(u64, Compiled)>>>,
    /// A column's place, and whether its greatest values are wanted first or its least.
    order: Option<(usize, bool)>,
}

pub(super) fn for_statistics(condition: &Condition) -> Compiled {
    PruningPredicateBuilder::new()
        .with_file_schema(Arc::clone(&condition.schema))
        .build(Arc::clone(&condition.predicate))
}

impl StatisticsFilter {
    pub fn add(&mut self, condition: Condition) {
        self.conditions.add(condition);
        self.compiled.get_mut().push(None);
    }

    pub fn order_by(&mut self, column: usize, descending: bool) {
        self.order = Some((self.conditions.place_of(column), descending));
    }

    pub fn is_empty(&self) -> bool {
        self.conditions.columns.is_empty()
    }

    fn predicate(&self, at: usize) -> Compiled {
        let (condition, mut compiled) = (&self.conditions.all[at].0, self.compiled.lock());
        let generation = snapshot_generation(&condition.predicate);
        compiled[at].take_if(|(known, _)| *known != generation);
        let known = compiled[at].get_or_insert_with(|| (generation, for_statistics(condition)));
        known.1.clone()
    }

    fn in_order(&self, file: File, origins: &[Option<usize>]) -> Option<Vec<usize>> {
        let (place, descending) = self.order?;
        let origin = origins[place]?;
        let statistics = file.statistics(origin, file.schema.field(origin).data_type())?;
        let best = match descending {
            true => statistics.row_group_maxes(file.footer.row_groups()),
            false => statistics.row_group_mins(file.footer.row_groups()),
        };
        let options = SortOptions::new(descending, true);
        let order = sort_to_indices(&best.ok()?, Some(options), None).ok()?;
        Some(order.values().iter().map(|at| *at as usize).collect())
    }
}

impl RowGroupFilter for StatisticsFilter {
    fn columns(&self) -> &[usize] {
        &self.conditions.columns
    }

    fn choose(
        &self,
        footer: &ParquetMetaData,
        schema: &Schema,
        origins: &[Option<usize>],
    ) -> Vec<usize> {
        let (file, all) = (File { footer, schema }, 0..footer.num_row_groups());
        let mut chosen = (self.in_order(file, origins)).unwrap_or_else(|| all.collect());
        for (at, (condition, places)) in self.conditions.all.iter().enumerate() {
            let statistics = Statistics {
                file,
                wanted: &condition.schema,
                origins: places.iter().map(|place| origins[*place]).collect(),
            };
            if let Some(Ok(kept)) = self.predicate(at).map(|it| it.prune(&statistics)) {
                chosen.retain(|number| kept[*number]);
            }
        }
        chosen
    }
}

#[derive(Clone, Copy)]
struct File<'a> {
    footer: &'a ParquetMetaData,
    schema: &'a Schema,
}

impl<'a> File<'a> {
    fn statistics(self, column: usize, wanted: &DataType) -> Option<StatisticsConverter<'a>> {
        let stored = self.schema.field(column);
        // Parquet leaves NaN out of its bounds, while SQL orders it beyond them.
        if stored.data_type() != wanted || wanted.is_floating() || wanted.is_nested() {
            return None;
        }
        let layout = self.footer.file_metadata().schema_descr();
        let converter = StatisticsConverter::try_new(stored.name(), self.schema, layout).ok()?;
        Some(converter.with_missing_null_counts_as_zero(false))
    }
}

/// Those of the columns of one condition.
struct Statistics<'a> {
    file: File<'a>,
    wanted: &'a Schema,
    origins: Vec<Option<usize>>,
}

impl Statistics<'_> {
    fn of(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let (at, field) = self.wanted.column_with_name(&column.name)?;
        self.file.statistics(self.origins[at]?, field.data_type())
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        let row_groups = self.file.footer.row_groups();
        self.of(column)?.row_group_mins(row_groups).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        let row_groups = self.file.footer.row_groups();
        self.of(column)?.row_group_maxes(row_groups).ok()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let row_groups = self.file.footer.row_groups();
        let counts = self.of(column)?.row_group_null_counts(row_groups);
        Some(Arc::new(counts.ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let row_groups = self.file.footer.row_groups().iter();
        let counts = row_groups.map(|group| u64::try_from(group.num_rows()).ok());
        Some(Arc::new(counts.collect::<UInt64Array>()))
    }

    fn num_containers(&self) -> usize {
        self.file.footer.num_row_groups()
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
