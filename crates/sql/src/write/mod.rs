//! Statements that change rows.
//!
//! Each is planned as a query for the rows to write, and never through DataFusion's own UPDATE and
//! DELETE: those hand a table only the filters that survive optimization, and none means all rows.

mod create;
mod defaults;
mod fit;
mod ingest;
mod insert;
mod merge_scope;
mod modify;
mod modify_query;
mod new_columns;
mod options;
mod partitions;
mod plan;
mod restore;
mod rounding;
mod runs;
mod steps;
mod values;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef};
pub(crate) use create::{complete_table, create_table};
pub use defaults::Defaults;
pub(crate) use defaults::check_default;
pub(crate) use fit::fit;
use grebe_base::{Error, Result};
use grebe_coordinator::TableEntry;
use grebe_hudi::IS_DELETED;
pub(crate) use ingest::ingest;
pub use ingest::{IfExists, IfMissing, IngestTarget};
pub(crate) use insert::InsertPlan;
pub(crate) use modify::ModifyPlan;
pub use new_columns::additions;
pub(crate) use options::{ADD_COLUMNS, Manner, PARTIAL, truth};
pub(crate) use partitions::{folder_of, partition_filter};
pub(crate) use plan::WritePlan;
pub(crate) use restore::restore;

use crate::error::Classify;

fn invalid(table: &TableEntry, message: impl std::fmt::Display) -> Error {
    Error::invalid(format!("table {}: {message}", table.definition.name))
}

/// The columns called `names`. Any table takes the mark of a delete event, declared or not.
fn named_columns<'a>(
    table: &TableEntry,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<FieldRef>> {
    let schema = &table.definition.schema;
    let mut columns = Vec::new();
    for name in names {
        let column = match schema.index_of(name) {
            Some(index) => Arc::clone(&schema.columns().fields()[index]),
            None if name.eq_ignore_ascii_case(IS_DELETED) => {
                Arc::new(Field::new(IS_DELETED, DataType::Boolean, true))
            }
            None => {
                return Err(invalid(
                    table,
                    format_args!("there is no column {name} to write"),
                ));
            }
        };
        if columns.contains(&column) {
            return Err(invalid(table, format_args!("column {name} is given twice")));
        }
        columns.push(column);
    }
    Ok(columns)
}

fn check_width(table: &TableEntry, columns: &[FieldRef], values: usize) -> Result<()> {
    if columns.len() == values {
        return Ok(());
    }
    let names: Vec<_> = columns
        .iter()
        .map(|column| column.name().as_str())
        .collect();
    let (count, names) = (names.len(), names.join(", "));
    Err(invalid(
        table,
        format_args!("{values} values are given for {count} columns ({names})"),
    ))
}

/// A batch for the coordinator, which makes its own checks for nulls.
fn fitted_batch<'a>(
    table: &TableEntry,
    columns: impl IntoIterator<Item = (&'a FieldRef, &'a ArrayRef)>,
) -> Result<RecordBatch> {
    let columns = columns
        .into_iter()
        .map(|(column, values)| Ok((column.name(), fit::to_column(table, column, values)?, true)));
    RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?).classify()
}
