//! A table's definition as SQL that would create it again.

use grebe_coordinator::{TableDefinition, TableEntry};
use grebe_hudi::{TableType, type_name};

use crate::syntax::{quote_name, quote_text};

pub(super) fn statement(entry: &TableEntry) -> String {
    let table = &entry.definition;
    let comment = |text: Option<&String>| text.map(|text| format!("COMMENT {}", quote_text(text)));
    let columns = table.schema.columns().fields().iter().map(|column| {
        let required = (!column.is_nullable()).then(|| "NOT NULL".to_owned());
        let options = required
            .into_iter()
            .chain(comment(table.column_comments.get(column.name())));
        let words = [quote_name(column.name()), type_name(column.data_type())]
            .into_iter()
            .chain(options);
        words.collect::<Vec<_>>().join(" ")
    });
    let config = &table.config;
    let key = config
        .table_wide_key
        .then(|| format!("PRIMARY KEY ({})", names(&config.key_fields)));
    let elements: Vec<_> = columns.chain(key).collect();
    let name = format!(
        "{}.{}",
        quote_name(&table.name.database),
        quote_name(&table.name.table)
    );
    let mut lines = vec![format!(
        "CREATE TABLE {name} (\n  {}\n) USING hudi",
        elements.join(",\n  ")
    )];
    if !config.partition_fields.is_empty() {
        lines.push(format!(
            "PARTITIONED BY ({})",
            names(&config.partition_fields)
        ));
    }
    lines.extend(comment(table.comment.as_ref()));
    lines.push(format!(
        "LOCATION {}",
        quote_text(&entry.info.location.to_string())
    ));
    let pairs = table
        .properties
        .iter()
        .map(|(key, value)| format!("{} = {}", quote_text(key), quote_text(value)));
    if !table.properties.is_empty() {
        lines.push(format!(
            "TBLPROPERTIES ({})",
            pairs.collect::<Vec<_>>().join(", ")
        ));
    }
    lines.join("\n")
}

fn names(columns: &[String]) -> String {
    columns
        .iter()
        .map(|name| quote_name(name))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Those that were given, after the type if that was left to its default.
pub(super) fn properties(table: &TableDefinition) -> Vec<(String, String)> {
    let kind = match table.config.table_type {
        TableType::CopyOnWrite => "cow",
        TableType::MergeOnRead => "mor",
    };
    let given = table
        .properties
        .iter()
        .any(|(key, _)| key.eq_ignore_ascii_case("type"));
    let implied = (!given).then(|| ("type".to_owned(), kind.to_owned()));
    implied
        .into_iter()
        .chain(table.properties.iter().cloned())
        .collect()
}
