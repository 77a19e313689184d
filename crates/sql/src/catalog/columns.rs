//! What listings say of a column.

use arrow::datatypes::{Field, Schema};
use datafusion::common::ScalarValue;
use grebe_coordinator::{TableDefinition, TableFormat};
use grebe_hudi::{quote_name, stored_name};

use super::rows::{Row, optional, text};

pub(super) fn nullable(column: &Field) -> ScalarValue {
    text(if column.is_nullable() { "YES" } else { "NO" })
}

pub(super) fn comment(table: &TableDefinition, column: &Field) -> ScalarValue {
    optional(table.column_comments.get(column.name()))
}

/// The names that other engines see in the place of a column's own, and of its fields'.
fn other_names(column: &Field) -> Vec<String> {
    let column = Schema::new(vec![column.clone()]);
    let names = column
        .flattened_fields()
        .into_iter()
        .map(|it| it.name())
        .enumerate()
        .filter(|(_, it)| stored_name(it) != **it);
    names
        .map(|(at, name)| match at {
            0 => format!("stored as {}", stored_name(name)),
            _ => format!("{} stored as {}", quote_name(name), stored_name(name)),
        })
        .collect()
}

pub(super) fn describe(table: &TableDefinition, at: usize) -> Row {
    let (config, column) = (&table.config, table.schema.columns().field(at));
    let bucket_fields = config
        .buckets
        .iter()
        .flat_map(|it| it.fields.clone())
        .collect();
    let roles = [
        ("key", &config.key_fields),
        ("partition", &config.partition_fields),
        ("bucket", &bucket_fields),
        ("ordering", &config.ordering_fields),
    ];
    let roles = roles
        .iter()
        .filter(|(_, columns)| columns.contains(column.name()));
    let mut roles: Vec<_> = roles
        .map(|(role, _)| match config.partition_period() {
            Some((time, period)) if *role == "partition" && time == *column.name() => {
                format!("{role} by {}", period.name())
            }
            _ => (*role).to_owned(),
        })
        .collect();
    roles.extend(
        table
            .column_defaults
            .get(column.name())
            .map(|it| format!("default {}", it.text)),
    );
    roles.extend(
        other_names(column)
            .into_iter()
            .filter(|_| table.format == TableFormat::Hudi),
    );
    let role = optional((!roles.is_empty()).then(|| roles.join(", ")));
    vec![
        text(column.name()),
        text(table.schema.type_name(at)),
        nullable(column),
        role,
        comment(table, column),
    ]
}
