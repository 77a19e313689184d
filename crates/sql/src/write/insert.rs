//! INSERT INTO, INSERT OVERWRITE and TRUNCATE.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::FieldRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, Query, SetExpr};
use futures::TryStreamExt;
use grebe_base::Result;
use grebe_coordinator::{Change, Overwrite, TableEntry, Write};

use super::partitions::{Constants, constants, folder_of, partition_columns, partition_filter};
use super::rounding::with_rounding;
use super::values::Values;
use super::{check_width, fit, fitted_batch, invalid, named_columns};
use crate::error::Classify;
use crate::plan::Planner;
use crate::session::Input;
use crate::syntax::{Insert, PartitionClause};

pub(crate) struct InsertPlan {
    pub(super) table: Arc<TableEntry>,
    pub(super) overwrite: Option<Overwrite>,
    /// Holds all that an overwrite replaces. `None` for the table's own.
    pub(super) folder: Option<String>,
    /// Whether one row of a batch can see what another inserted.
    pub(super) reads_own_rows: bool,
    /// Where the source's columns go.
    columns: Vec<FieldRef>,
    constants: Constants,
    source: Source,
}

enum Source {
    Values(Values),
    Query(LogicalPlan),
    Nothing,
}

impl InsertPlan {
    pub fn new(
        planner: &Planner,
        table: Arc<TableEntry>,
        insert: Insert,
        is_read: bool,
    ) -> Result<Self> {
        let Insert {
            overwrite,
            partition,
            columns,
            mut source,
            ..
        } = insert;
        let constants = constants(&table, &partition)?;
        if let Some((time, _)) = table.definition.config.partition_period()
            && constants.iter().any(|(column, _)| *column.name() == time)
        {
            return Err(invalid(
                &table,
                format_args!(
                    "a partition holds many values of {time}, so they come with the rows, not in PARTITION"
                ),
            ));
        }
        let columns = source_columns(planner, &table, &partition, &columns)?;
        let source = match plain_values(&mut source) {
            Some(rows) => Source::Values(Values::new(planner, &table, &columns, rows)?),
            None => {
                let plan = planner.query(*source)?;
                check_width(&table, &columns, plan.schema().fields().len())?;
                let plan = planner
                    .runtime()
                    .analyze(with_rounding(planner, plan, &columns)?)?;
                for (index, (column, field)) in
                    columns.iter().zip(plan.schema().fields()).enumerate()
                {
                    planner
                        .suggestions
                        .expect_column(&plan, index, column.data_type());
                    fit::to_column(&table, column, &new_empty_array(field.data_type()))?;
                }
                Source::Query(plan)
            }
        };
        let overwrite = match overwrite {
            false => None,
            true if partition.dynamic.is_empty() => Some(overwrite_matching(&table, &partition)?),
            true => Some(Overwrite::Written),
        };
        Ok(Self {
            folder: folder_of(&table, &partition)?,
            reads_own_rows: is_read && overwrite.is_none(),
            table,
            overwrite,
            columns,
            constants,
            source,
        })
    }

    pub fn truncate(table: Arc<TableEntry>, partition: &PartitionClause) -> Result<Self> {
        Ok(Self {
            overwrite: Some(overwrite_matching(&table, partition)?),
            folder: folder_of(&table, partition)?,
            reads_own_rows: false,
            table,
            columns: Vec::new(),
            constants: Vec::new(),
            source: Source::Nothing,
        })
    }

    /// Fills a new table from the query that gave it its columns.
    pub(super) fn for_new_table(table: Arc<TableEntry>, query: LogicalPlan) -> Self {
        let columns = table.definition.schema.columns().fields().to_vec();
        Self {
            table,
            overwrite: None,
            folder: None,
            reads_own_rows: false,
            columns,
            constants: Vec::new(),
            source: Source::Query(query),
        }
    }

    pub(super) fn query(&self) -> Option<&LogicalPlan> {
        match &self.source {
            Source::Query(plan) => Some(plan),
            Source::Values(_) | Source::Nothing => None,
        }
    }

    pub(super) fn is_light(&self, parameter_rows: usize) -> bool {
        matches!(&self.source, Source::Values(values) if values.are_few_and_plain(parameter_rows))
    }

    pub(super) fn is_truncate(&self) -> bool {
        matches!(self.source, Source::Nothing)
    }

    /// Writes what the statement gives for these rows of its parameters.
    pub(super) async fn stage(
        &self,
        input: &Input,
        rows: Range<usize>,
        write: &mut Write,
    ) -> Result<()> {
        let defaults = input.engine.defaults_of(&self.table)?;
        match &self.source {
            Source::Values(values) => {
                let runtime = &input.engine.runtime;
                for arguments in values.in_portions(&input.arguments, rows) {
                    let arrays =
                        values.evaluate(runtime, &self.table, &self.columns, &arguments)?;
                    write
                        .push(Change::Upsert, defaults.fill(self.batch(&arrays)?)?)
                        .await?;
                }
            }
            Source::Query(_) => {
                for row in rows {
                    let mut batches = input.rows(row).await?;
                    while let Some(batch) = batches.try_next().await? {
                        (write.push(Change::Upsert, defaults.fill(self.batch(batch.columns())?)?))
                            .await?;
                    }
                }
            }
            Source::Nothing => {}
        }
        Ok(())
    }

    fn batch(&self, arrays: &[ArrayRef]) -> Result<RecordBatch> {
        let first_row = UInt32Array::from_value(0, arrays.first().map_or(0, |values| values.len()));
        let repeated = self
            .constants
            .iter()
            .map(|(_, value)| take(value, &first_row, None).classify());
        let repeated = repeated.collect::<Result<Vec<_>>>()?;
        let constants = self
            .constants
            .iter()
            .map(|(column, _)| column)
            .zip(&repeated);
        fitted_batch(
            &self.table,
            self.columns.iter().zip(arrays).chain(constants),
        )
    }
}

/// Takes the rows out of a query that is nothing but VALUES.
fn plain_values(query: &mut Query) -> Option<Vec<Vec<ast::Expr>>> {
    let plain = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
    match query.body.as_mut() {
        SetExpr::Values(values) if plain => {
            Some(values.rows.drain(..).map(|row| row.content).collect())
        }
        _ => None,
    }
}

/// As in Hive, the columns that a PARTITION clause leaves open come last.
fn source_columns(
    planner: &Planner,
    table: &TableEntry,
    partition: &PartitionClause,
    listed: &[String],
) -> Result<Vec<FieldRef>> {
    let fixed = || partition.fixed.iter().map(|(name, _)| name);
    let in_clause = partition_columns(table, fixed().chain(&partition.dynamic))?;
    let mut columns = if listed.is_empty() {
        planner
            .columns_of(table)
            .into_iter()
            .filter(|column| !in_clause.contains(column))
            .collect()
    } else {
        named_columns(table, fixed().chain(listed))?.split_off(partition.fixed.len())
    };
    for open in &in_clause[partition.fixed.len()..] {
        if !columns.contains(open) {
            columns.push(Arc::clone(open));
        }
    }
    Ok(columns)
}

fn overwrite_matching(table: &TableEntry, partition: &PartitionClause) -> Result<Overwrite> {
    let filter = partition_filter(table, partition)?;
    Ok(if filter.is_empty() {
        Overwrite::Table
    } else {
        Overwrite::Matching(filter)
    })
}
