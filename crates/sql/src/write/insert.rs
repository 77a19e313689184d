//! INSERT INTO, INSERT OVERWRITE and TRUNCATE.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, Query, SetExpr};
use futures::TryStreamExt;
use grebe_base::Result;
use grebe_coordinator::{
    Caller, Change, LockMode, LockRequest, Overwrite, TableEntry, TableName, WriteMode,
    WriteOutcome,
};

use super::values::Values;
use super::{check_width, fit, fitted_batch, invalid, named_columns};
use crate::error::Classify;
use crate::plan::Planner;
use crate::results::cast_strictly;
use crate::session::Execution;
use crate::syntax::{Insert, PartitionClause};
use crate::{Engine, Output};

/// Partition columns, each with one value.
type Constants = Vec<(FieldRef, ArrayRef)>;

pub(crate) struct InsertPlan {
    table: Arc<TableEntry>,
    overwrite: Option<Overwrite>,
    /// Where the source's columns go.
    columns: Vec<FieldRef>,
    constants: Constants,
    source: Source,
}

enum Source {
    Values(Values),
    Query(LogicalPlan),
}

impl InsertPlan {
    pub fn new(planner: &Planner, table: Arc<TableEntry>, insert: Insert) -> Result<Self> {
        let Insert {
            overwrite,
            partition,
            columns,
            mut source,
            ..
        } = insert;
        let constants = constants(&table, &partition)?;
        let columns = source_columns(&table, &partition, &columns)?;
        let source = match plain_values(&mut source) {
            Some(rows) => Source::Values(Values::new(planner, &table, &columns, rows)?),
            None => {
                let plan = planner
                    .runtime()
                    .analyze_for_write(planner.query(*source)?)?;
                check_width(&table, &columns, plan.schema().fields().len())?;
                for (column, field) in columns.iter().zip(plan.schema().fields()) {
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
            table,
            overwrite,
            columns,
            constants,
            source,
        })
    }

    /// Fills a new table from the query that gave it its columns.
    pub(super) fn for_new_table(table: Arc<TableEntry>, query: LogicalPlan) -> Self {
        let columns = table.definition.schema.columns().fields().to_vec();
        Self {
            table,
            overwrite: None,
            columns,
            constants: Vec::new(),
            source: Source::Query(query),
        }
    }

    pub async fn run(&self, execution: Execution<'_>) -> Result<Output> {
        let outcome = self.write(execution).await?;
        Output::written(outcome.rows_sent, &outcome)
    }

    pub(super) async fn write(&self, execution: Execution<'_>) -> Result<WriteOutcome> {
        let engine = execution.engine;
        let mode = self
            .overwrite
            .clone()
            .map_or(WriteMode::Merge, WriteMode::Overwrite);
        let mut write = engine.coordinator.begin_write(&self.table, mode).await?;
        match &self.source {
            Source::Values(values) => {
                let arrays = values.evaluate(&engine.runtime, &self.table, &self.columns)?;
                write.push(Change::Upsert, self.batch(&arrays)?).await?;
            }
            Source::Query(plan) => {
                let mut batches = execution.rows(plan).await?;
                while let Some(batch) = batches.try_next().await? {
                    write
                        .push(Change::Upsert, self.batch(batch.columns())?)
                        .await?;
                }
            }
        }
        match execution.locks.filter(|_| self.overwrite.is_some()) {
            Some(locks) => write.commit_under(locks).await,
            None => write.commit(&execution.caller).await,
        }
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

pub(crate) async fn truncate(
    engine: &Engine,
    caller: Caller,
    name: &TableName,
    partition: &PartitionClause,
) -> Result<Output> {
    let coordinator = &engine.coordinator;
    let locks = coordinator
        .lock(
            &caller,
            vec![LockRequest::table(name.clone(), LockMode::ExclWrite)],
        )
        .await?;
    let table = coordinator.table(name).await?;
    let mode = WriteMode::Overwrite(overwrite_matching(&table, partition)?);
    let outcome = coordinator
        .begin_write(&table, mode)
        .await?
        .commit_under(locks)
        .await?;
    Output::written(outcome.rows_replaced, &outcome)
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
    table: &TableEntry,
    partition: &PartitionClause,
    listed: &[String],
) -> Result<Vec<FieldRef>> {
    let fixed = || partition.fixed.iter().map(|(name, _)| name);
    let in_clause = partition_columns(table, fixed().chain(&partition.dynamic))?;
    let mut columns = if listed.is_empty() {
        let all = table.definition.schema.columns().fields().iter();
        all.filter(|column| !in_clause.contains(column))
            .cloned()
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

fn partition_columns<'a>(
    table: &TableEntry,
    names: impl Iterator<Item = &'a String>,
) -> Result<Vec<FieldRef>> {
    let columns = named_columns(table, names)?;
    let partition_fields = &table.definition.config.partition_fields;
    match columns
        .iter()
        .find(|column| !partition_fields.contains(column.name()))
    {
        Some(other) => Err(invalid(
            table,
            format_args!("{} is not a partition column", other.name()),
        )),
        None => Ok(columns),
    }
}

fn constants(table: &TableEntry, partition: &PartitionClause) -> Result<Constants> {
    let columns = partition_columns(table, partition.fixed.iter().map(|(name, _)| name))?;
    let constants = columns
        .into_iter()
        .zip(&partition.fixed)
        .map(|(column, (_, text))| {
            let text: ArrayRef = Arc::new(StringArray::from(vec![text.as_deref()]));
            let value = fit::to_column(table, &column, &text)?;
            Ok((column, value))
        });
    constants.collect()
}

/// The values of a PARTITION clause, spelled the one way in which their types print.
pub(crate) fn partition_filter(
    table: &TableEntry,
    partition: &PartitionClause,
) -> Result<Vec<(String, Option<String>)>> {
    let filter = constants(table, partition)?
        .into_iter()
        .map(|(column, value)| {
            let text = cast_strictly(&value, &DataType::Utf8)?;
            Ok((
                column.name().clone(),
                text.as_string::<i32>()
                    .iter()
                    .flatten()
                    .next()
                    .map(str::to_owned),
            ))
        });
    filter.collect()
}

fn overwrite_matching(table: &TableEntry, partition: &PartitionClause) -> Result<Overwrite> {
    let filter = partition_filter(table, partition)?;
    Ok(if filter.is_empty() {
        Overwrite::Table
    } else {
        Overwrite::Matching(filter)
    })
}
