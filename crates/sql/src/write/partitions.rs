//! The partitions that a PARTITION clause, or a batch of rows, speaks of.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef};
use grebe_base::Result;
use grebe_coordinator::TableEntry;
use grebe_hudi::KeyGenerator;

use super::{fit, invalid, named_columns};
use crate::results::cast_strictly;
use crate::scan::in_place;
use crate::syntax::PartitionClause;

/// Partition columns, each with one value.
pub(super) type Constants = Vec<(FieldRef, ArrayRef)>;

/// The folder that holds every partition of the clause, if it gives the first partition columns.
pub(crate) fn folder_of(table: &TableEntry, partition: &PartitionClause) -> Result<Option<String>> {
    let constants = constants(table, partition)?;
    let value_of = |name: &str| {
        let found = constants.iter().find(|(column, _)| column.name() == name);
        found.map(|(_, value)| Arc::clone(value))
    };
    let fields = &table.definition.config.partition_fields;
    let given = fields
        .iter()
        .take_while(|it| value_of(it).is_some())
        .count();
    // Values that can name no folder are for the write to refuse.
    let paths = paths(table, 1, value_of).unwrap_or_default();
    Ok(paths
        .first()
        .filter(|_| given > 0)
        .map(|path| match given == fields.len() {
            true => path.clone(),
            false => path.split('/').take(given).collect::<Vec<_>>().join("/"),
        }))
}

/// `rows` has columns of the table, under their names and in their types.
pub(super) fn partitions_of(table: &TableEntry, rows: &RecordBatch) -> Result<Vec<String>> {
    paths(table, rows.num_rows(), |name| {
        rows.column_by_name(name).cloned()
    })
    .map_err(|error| error.context(format_args!("table {}", table.definition.name)))
}

fn paths(
    table: &TableEntry,
    rows: usize,
    values_of: impl Fn(&str) -> Option<ArrayRef>,
) -> Result<Vec<String>> {
    let (config, schema) = (&table.definition.config, &table.definition.schema);
    let columns = named_columns(table, &config.partition_fields)?;
    let columns = columns.iter().map(|column| {
        let values = values_of(column.name());
        (
            column.name(),
            values.unwrap_or_else(|| new_null_array(column.data_type(), rows)),
        )
    });
    let columns = in_place(schema, columns.collect());
    Ok(KeyGenerator::new(config, schema)?
        .partition_paths(&columns, 0)?
        .0)
}

pub(super) fn partition_columns<'a>(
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

pub(super) fn constants(table: &TableEntry, partition: &PartitionClause) -> Result<Constants> {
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
