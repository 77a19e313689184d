//! What the options of an ingest ask for.

use arrow::datatypes::Schema;
use grebe_base::{Error, Result};
use grebe_coordinator::{TableDefinition, TableEntry, TableName, TableSpec};
use grebe_hudi::IS_DELETED;

use super::{IfExists, IfMissing, IngestTarget, invalid};

const OPERATION: &str = "grebe.operation";
const PARTITIONED_BY: &str = "grebe.partitioned_by";
const PARTITION_FIELDS: &str = "hoodie.table.partition.fields";
pub(crate) const PARTIAL: &str = "grebe.partial";
pub(crate) const ADD_COLUMNS: &str = "grebe.add_columns";

/// How rows meet a table that exists. A session has defaults for it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    /// The columns that are left out keep their stored values.
    pub partial: bool,
    pub add_columns: bool,
}

pub(super) struct Options {
    /// The table to create if need be.
    pub spec: TableSpec,
    /// Whether the rows replace all that it holds.
    pub overwrite: bool,
    pub manner: Manner,
}

impl Options {
    pub fn read(
        name: TableName,
        target: &IngestTarget,
        defaults: Manner,
        schema: &Schema,
    ) -> Result<Self> {
        let columns = schema.fields().iter().cloned();
        let columns = columns.filter(|field| !field.name().eq_ignore_ascii_case(IS_DELETED));
        let mut spec = TableSpec::new(name, Schema::new(columns.collect::<Vec<_>>()));
        let replaces = target.if_exists == IfExists::Replace;
        let may_create = target.if_missing == IfMissing::Create || replaces;
        let (mut overwrite, mut partial, mut add_columns) = (false, None, defaults.add_columns);
        for (option, value) in &target.options {
            match &*option.to_ascii_lowercase() {
                OPERATION => {
                    overwrite = value.eq_ignore_ascii_case("overwrite");
                    if !overwrite && !value.eq_ignore_ascii_case("upsert") {
                        return Err(Error::invalid(format!(
                            "{OPERATION} is 'upsert' or 'overwrite', not '{value}'"
                        )));
                    }
                }
                PARTIAL => partial = Some(truth(PARTIAL, value)?),
                ADD_COLUMNS => add_columns = truth(ADD_COLUMNS, value)?,
                _ if !may_create => {
                    return Err(Error::invalid(format!(
                        "the option {option} is only for an ingest that creates its table"
                    )));
                }
                // Not the same as no option, which keeps the partitions of a replaced table.
                PARTITIONED_BY if value.trim().is_empty() => {
                    (spec.properties).push((PARTITION_FIELDS.to_owned(), String::new()));
                }
                PARTITIONED_BY => {
                    spec.partition_by = value.split(',').map(|it| it.trim().to_owned()).collect();
                }
                _ => spec.properties.push((option.clone(), value.clone())),
            }
        }
        let partial = partial.unwrap_or(defaults.partial);
        if partial && (overwrite || replaces) {
            return Err(Error::invalid(format!(
                "{PARTIAL} keeps stored values, so it cannot go with an overwrite or with replace"
            )));
        }
        let manner = Manner {
            partial,
            add_columns,
        };
        Ok(Self {
            spec,
            overwrite,
            manner,
        })
    }
}

pub(crate) fn truth(name: &str, value: &str) -> Result<bool> {
    (value.to_ascii_lowercase().parse())
        .map_err(|_| Error::invalid(format!("{name} cannot be '{value}': give true or false")))
}

/// Options that would have created the table must be true of the one that is there.
pub(super) fn check_agrees(table: &TableEntry, asked: &TableSpec) -> Result<()> {
    if asked.properties.is_empty() && asked.partition_by.is_empty() {
        return Ok(());
    }
    let (existing, config) = (&table.definition, &table.definition.config);
    let mut spec = asked.clone();
    spec.name = existing.name.clone();
    spec.columns = existing.schema.columns().as_ref().clone();
    spec.buckets = config.buckets.clone();
    if spec.partition_by.is_empty() {
        spec.partition_by = config.partition_fields.clone();
    }
    if config.table_wide_key {
        spec.primary_key = config.key_fields.clone();
    }
    let is_mentioned =
        |key: &String| (asked.properties.iter()).any(|(given, _)| given.eq_ignore_ascii_case(key));
    let stored = crate::catalog::declared_properties(table).into_iter();
    (spec.properties).extend(stored.filter(|(key, _)| !is_mentioned(key)));
    let (mut combined, _) = TableDefinition::from_spec(&spec)?;
    // No option speaks of these, which an attached table has from its first writer.
    combined.config.dialect = config.dialect.clone();
    combined.config.name = config.name.clone();
    combined.config.database = config.database.clone();
    if combined.config == *config && combined.settings == existing.settings {
        return Ok(());
    }
    Err(invalid(
        table,
        "it exists with another type, key, ordering, partitioning or setting than the options give",
    ))
}
