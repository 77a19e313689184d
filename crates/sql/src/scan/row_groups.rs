//! Row-group pruning, by the statistics in a base file's footer.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use grebe_worker::RowGroupFilter;

#[derive(Debug)]
pub(super) struct StatisticsFilter(Arc<PruningPredicate>);

impl StatisticsFilter {
    /// `None` if statistics can say nothing about `predicate`.
    pub fn new(predicate: Arc<dyn PhysicalExpr>, schema: SchemaRef) -> Option<Self> {
        PruningPredicateBuilder::new()
            .with_file_schema(schema)
            .build(predicate)
            .map(Self)
    }

    pub fn schema(&self) -> &Schema {
        self.0.schema()
    }

    pub fn predicate(&self) -> &Arc<dyn PhysicalExpr> {
        self.0.orig_expr()
    }
}

impl RowGroupFilter for StatisticsFilter {
    fn keep(&self, file: &ParquetMetaData, file_schema: &SchemaRef) -> Vec<bool> {
        let footer = Footer {
            file,
            file_schema,
            table_schema: self.0.schema(),
        };
        self.0
            .prune(&footer)
            .unwrap_or_else(|_| vec![true; file.num_row_groups()])
    }
}

struct Footer<'a> {
    file: &'a ParquetMetaData,
    file_schema: &'a Schema,
    table_schema: &'a Schema,
}

impl Footer<'_> {
    fn statistics(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let wanted = self
            .table_schema
            .field_with_name(&column.name)
            .ok()?
            .data_type();
        let stored = self
            .file_schema
            .fields()
            .iter()
            .find(|field| field.name().eq_ignore_ascii_case(&column.name))?;
        // Parquet leaves NaN out of its bounds, while SQL orders it beyond them.
        if stored.data_type() != wanted || wanted.is_floating() || wanted.is_nested() {
            return None;
        }
        let layout = self.file.file_metadata().schema_descr();
        let converter =
            StatisticsConverter::try_new(stored.name(), self.file_schema, layout).ok()?;
        Some(converter.with_missing_null_counts_as_zero(false))
    }
}

impl PruningStatistics for Footer<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.statistics(column)?
            .row_group_mins(self.file.row_groups())
            .ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.statistics(column)?
            .row_group_maxes(self.file.row_groups())
            .ok()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(
            self.statistics(column)?
                .row_group_null_counts(self.file.row_groups())
                .ok()?,
        ))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let counts = self
            .file
            .row_groups()
            .iter()
            .map(|group| u64::try_from(group.num_rows()).ok());
        Some(Arc::new(counts.collect::<UInt64Array>()))
    }

    fn num_containers(&self) -> usize {
        self.file.num_row_groups()
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
