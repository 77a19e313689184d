//! A table's definition as SQL that would create it again.

use grebe_coordinator::{TableEntry, TableFormat};
use grebe_hudi::{TableConfig, TableType, quote_name};

use crate::syntax::quote_text;

const HIVE_STYLE: &str = "hoodie.datasource.write.hive_style_partitioning";
const URL_ENCODE: &str = "hoodie.datasource.write.partitionpath.urlencode";

pub(super) fn statement(entry: &TableEntry) -> String {
    let table = &entry.definition;
    let comment = |text: Option<&String>| text.map(|text| format!("COMMENT {}", quote_text(text)));
    let columns = table
        .schema
        .columns()
        .fields()
        .iter()
        .enumerate()
        .map(|(at, column)| {
            let default = table
                .column_defaults
                .get(column.name())
                .map(|it| format!("DEFAULT {}", it.text));
            let required = (!column.is_nullable()).then(|| "NOT NULL".to_owned());
            let options = required
                .into_iter()
                .chain(default)
                .chain(comment(table.column_comments.get(column.name())));
            let words = [
                quote_name(column.name()).into_owned(),
                table.schema.type_name(at),
            ]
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
    let format = table.format.name();
    let mut lines = vec![format!(
        "CREATE TABLE {name} (\n  {}\n) USING {format}",
        elements.join(",\n  ")
    )];
    lines.extend(partitioning(config).map(|it| format!("PARTITIONED BY ({it})")));
    // An attached table may not say how many it has.
    if let Some(buckets) = config.buckets.as_ref().filter(|it| it.count > 0) {
        let (columns, count) = (names(&buckets.fields), buckets.count);
        lines.push(format!("CLUSTERED BY ({columns}) INTO {count} BUCKETS"));
    }
    lines.extend(comment(table.comment.as_ref()));
    lines.push(format!(
        "LOCATION {}",
        quote_text(&entry.info.location.to_string())
    ));
    let properties = declared_properties(entry);
    let pairs = properties
        .iter()
        .map(|(key, value)| format!("{} = {}", quote_text(key), quote_text(value)));
    if !properties.is_empty() {
        lines.push(format!(
            "TBLPROPERTIES ({})",
            pairs.collect::<Vec<_>>().join(", ")
        ));
    }
    lines.join("\n")
}

pub(super) fn partitioning(config: &TableConfig) -> Option<String> {
    let parts = config
        .partition_fields
        .iter()
        .map(|name| match config.partition_period() {
            Some((time, period)) if time == *name => {
                format!("{}s({})", period.name(), quote_name(name))
            }
            _ => quote_name(name).into_owned(),
        });
    Some(parts.collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty())
}

fn names(columns: &[String]) -> String {
    columns
        .iter()
        .map(|name| quote_name(name))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Those that were given, after what an attached table's files say in their place.
pub(crate) fn declared_properties(entry: &TableEntry) -> Vec<(String, String)> {
    let config = &entry.definition.config;
    let mut found = Vec::new();
    if entry.is_attached() && entry.definition.format == TableFormat::Hudi {
        found = vec![
            ("type", type_of(entry).to_owned()),
            ("primaryKey", config.key_fields.join(",")),
            ("orderingFields", config.ordering_fields.join(",")),
            (HIVE_STYLE, config.hive_style.to_string()),
            (URL_ENCODE, config.url_encode.to_string()),
        ];
    }
    after(found, entry.definition.properties.clone())
}

/// The same, with the type even if that was left to its default.
pub(super) fn properties(entry: &TableEntry) -> Vec<(String, String)> {
    let is_hudi = entry.definition.format == TableFormat::Hudi;
    let kind = is_hudi.then(|| ("type", type_of(entry).to_owned()));
    after(kind, declared_properties(entry))
}

fn type_of(entry: &TableEntry) -> &'static str {
    match entry.definition.config.table_type {
        TableType::CopyOnWrite => "cow",
        TableType::MergeOnRead => "mor",
    }
}

fn after(
    implied: impl IntoIterator<Item = (&'static str, String)>,
    given: Vec<(String, String)>,
) -> Vec<(String, String)> {
    let is_new = |(name, value): &(&str, String)| {
        !value.is_empty() && !given.iter().any(|(key, _)| key.eq_ignore_ascii_case(name))
    };
    let implied = implied.into_iter().filter(is_new);
    let implied: Vec<_> = implied
        .map(|(name, value)| (name.to_owned(), value))
        .collect();
    [implied, given].concat()
}
