//! What CREATE TABLE says ([`TableSpec`]) and what that means ([`TableDefinition`]).
//!
//! No property is silently ignored: it takes effect, or is kept with a note that it has none, or is
//! refused because honouring it would give other results than Grebe does.

mod buckets;
mod existing;
mod fields;
mod properties;
mod replacement;
mod settings;
mod source;
#[cfg(test)]
mod tests;
mod view;
mod vocabulary;

use std::collections::BTreeMap;

use arrow::datatypes::Schema;
use fields::Fields;
use grebe_base::{Error, Result};
use grebe_hudi::Period;
use grebe_hudi::{Buckets, InstantTime, KeyGenerator, TableConfig, TableSchema, TableType};
use properties::{Given, Properties};
use serde::{Deserialize, Serialize};
pub use settings::{Retention, TableSettings};
pub use source::{SourceDefinition, SourceKind, SourceTable};
pub use view::{SqlDialect, StoredSql, ViewDefinition};
pub use vocabulary::confirm_hudi_setting;
use vocabulary::{Subject, subject_of};

use crate::names::TableName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableFormat {
    #[default]
    Hudi,
    /// Read in place. Of its definition, only the columns, partitions and properties mean anything.
    HiveAcid,
    /// A folder of plain Parquet files, read in the same way.
    Parquet,
}

impl TableFormat {
    /// As it stands after `USING`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hudi => "hudi",
            Self::HiveAcid => "hive_acid",
            Self::Parquet => "parquet",
        }
    }
}

#[derive(Clone, Debug)]
pub struct TableSpec {
    pub name: TableName,
    pub format: TableFormat,
    /// A column's COMMENT is the entry `comment` of its metadata.
    pub columns: Schema,
    pub partition_by: Vec<String>,
    /// One of those columns, if its folders are hours, days, months or years.
    pub partition_period: Option<(String, Period)>,
    pub defaults: Vec<(String, StoredSql)>,
    /// The PRIMARY KEY constraint, which is unique in the whole table.
    pub primary_key: Vec<String>,
    pub buckets: Option<Buckets>,
    pub location: Option<String>,
    pub comment: Option<String>,
    pub properties: Vec<(String, String)>,
}

impl TableSpec {
    pub fn new(name: TableName, columns: Schema) -> Self {
        Self {
            name,
            format: TableFormat::Hudi,
            columns,
            buckets: None,
            partition_by: Vec::new(),
            partition_period: None,
            defaults: Vec::new(),
            primary_key: Vec::new(),
            location: None,
            comment: None,
            properties: Vec::new(),
        }
    }
}

/// The catalog stores this, so a field that is added needs a serde default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDefinition {
    pub name: TableName,
    #[serde(default)]
    pub format: TableFormat,
    pub config: TableConfig,
    pub schema: TableSchema,
    pub settings: TableSettings,
    pub comment: Option<String>,
    /// By the column's name, in the schema's spelling.
    #[serde(default)]
    pub column_comments: BTreeMap<String, String>,
    /// In the same way. They are computed for a row that leaves the column out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub column_defaults: BTreeMap<String, StoredSql>,
    /// As given.
    pub properties: Vec<(String, String)>,
    /// When ALTER TABLE last changed the buckets.
    #[serde(default)]
    pub rebucketed: Option<InstantTime>,
}

impl TableDefinition {
    /// Also returns notes for the user on the properties that have no effect.
    pub fn from_spec(spec: &TableSpec) -> Result<(Self, Vec<String>)> {
        let define = || {
            check_width(spec.columns.flattened_fields().len())?;
            let schema = TableSchema::from_arrow(&spec.columns)?;
            if spec.format != TableFormat::Hudi {
                check_nothing_of_hudi(spec)?;
            }
            // A Hive table's other properties are its reader's to check.
            let own = (spec.format == TableFormat::Hudi).then_some(&spec.properties[..]);
            let (properties, mut notes) = Properties::sort(own.unwrap_or_default())?;
            let definition = Self {
                name: spec.name.clone(),
                format: spec.format,
                rebucketed: None,
                config: config(spec, &schema, &properties, &mut notes)?,
                schema,
                settings: TableSettings::from_properties(&properties)?,
                comment: spec.comment.clone(),
                column_comments: column_comments(&spec.columns),
                column_defaults: spec.defaults.iter().cloned().collect(),
                properties: spec.properties.clone(),
            };
            Ok((definition, notes))
        };
        define().map_err(|error: Error| error.context(format_args!("table {}", spec.name)))
    }
}

/// Each commit and each log block repeats the schema, and each row group every column's metadata.
fn check_width(columns: usize) -> Result<()> {
    const MAX_COLUMNS: usize = 10_000;
    if columns > MAX_COLUMNS {
        return Err(Error::invalid(format!(
            "a table may have {MAX_COLUMNS} columns, nested ones included, and not {columns}"
        )));
    }
    Ok(())
}

fn check_nothing_of_hudi(spec: &TableSpec) -> Result<()> {
    let mut names = spec.properties.iter().map(|(name, _)| name);
    let is_hudis = |name: &&String| {
        name.to_ascii_lowercase().starts_with("hoodie.")
            || subject_of(name).is_some_and(|it| it.is_fixed() && it != Subject::Transactional)
    };
    let clause = match names.find(is_hudis) {
        Some(name) => format!("property '{name}'"),
        None if !spec.primary_key.is_empty() => "PRIMARY KEY".to_owned(),
        None if spec.buckets.is_some() => "CLUSTERED BY".to_owned(),
        None if spec.partition_period.is_some() => "the period in PARTITIONED BY".to_owned(),
        None if !spec.defaults.is_empty() => "DEFAULT".to_owned(),
        None => return Ok(()),
    };
    let kind = if spec.format == TableFormat::HiveAcid {
        "Hive ACID"
    } else {
        "Parquet"
    };
    Err(Error::invalid(format!(
        "a {kind} table is read as its files are, so leave out {clause}"
    )))
}

fn column_comments(columns: &Schema) -> BTreeMap<String, String> {
    let comments = columns.fields().iter().filter_map(|column| {
        let comment = column.metadata().get("comment")?;
        Some((column.name().clone(), comment.clone()))
    });
    comments.collect()
}

fn config(
    spec: &TableSpec,
    schema: &TableSchema,
    properties: &Properties,
    notes: &mut Vec<String>,
) -> Result<TableConfig> {
    let fields = Fields { schema, properties };
    let key_fields = fields.given(Subject::Key, "PRIMARY KEY", &spec.primary_key)?;
    let flag = |subject| properties.value(subject, properties::boolean);
    let config = TableConfig {
        database: spec.name.database.clone(),
        name: spec.name.table.clone(),
        table_type: table_type(properties, notes)?,
        table_wide_key: is_table_wide(spec, &key_fields, properties, notes)?,
        buckets: fields.buckets(spec.buckets.as_ref(), &key_fields)?,
        key_fields,
        partition_fields: fields.given(Subject::Partition, "PARTITIONED BY", &spec.partition_by)?,
        time_partitions: fields.time_partitions(spec)?,
        ordering_fields: fields.ordering(notes)?,
        hive_style: flag(Subject::HiveStyle)?.is_none_or(|it| it.value),
        url_encode: flag(Subject::UrlEncode)?.is_none_or(|it| it.value),
        ..TableConfig::default()
    };
    buckets::check_buckets(&config)?;
    if spec.format == TableFormat::Hudi {
        KeyGenerator::new(&config, schema)?;
    }
    check_key_generator(&config, properties)?;
    Ok(config)
}

fn named_type<'a>(properties: &Properties<'a>) -> Result<Option<Given<'a, TableType>>> {
    properties.value(Subject::Type, |text| match &*text.to_ascii_lowercase() {
        "cow" | "copy_on_write" => Ok(TableType::CopyOnWrite),
        "mor" | "merge_on_read" => Ok(TableType::MergeOnRead),
        _ => Err(Error::invalid("expected 'cow' or 'mor'")),
    })
}

fn table_type(properties: &Properties, notes: &mut Vec<String>) -> Result<TableType> {
    let named = named_type(properties)?;
    match properties.value(Subject::Transactional, properties::boolean)? {
        Some(transactional) if transactional.value => match named {
            Some(named) if named.value == TableType::CopyOnWrite => {
                Err(named.contradicts(format_args!("{transactional}, which means 'mor'")))
            }
            _ => Ok(TableType::MergeOnRead),
        },
        other => {
            notes.extend(other.map(|it| format!("{it} has no effect: every write is atomic")));
            Ok(named.map_or(TableType::CopyOnWrite, |it| it.value))
        }
    }
}

fn is_table_wide(
    spec: &TableSpec,
    key_fields: &[String],
    properties: &Properties,
    notes: &mut Vec<String>,
) -> Result<bool> {
    let has_constraint = !spec.primary_key.is_empty();
    let is_global = properties.value(Subject::Index, |text| match &*text.to_ascii_uppercase() {
        "SIMPLE" | "BLOOM" | "RECORD_LEVEL_INDEX" => Ok(Some(false)),
        "GLOBAL_SIMPLE" | "GLOBAL_BLOOM" | "RECORD_INDEX" | "GLOBAL_RECORD_LEVEL_INDEX" => Ok(Some(true)),
        "BUCKET" => Ok(None),
        _ => Err(Error::invalid(
            "expected SIMPLE, BLOOM, RECORD_LEVEL_INDEX, one of these after GLOBAL_, RECORD_INDEX or BUCKET",
        )),
    })?;
    match is_global.and_then(|index| Some(index.with(index.value?))) {
        None => Ok(has_constraint),
        Some(index) if index.value && key_fields.is_empty() => Err(Error::invalid(format!(
            "{index} makes the key unique in the table, but there is no primaryKey"
        ))),
        Some(index) if !index.value && has_constraint => {
            Err(index.contradicts("PRIMARY KEY, which is unique across partitions"))
        }
        Some(index) => {
            let scope = if index.value { "table" } else { "partition" };
            notes.push(format!(
                "{index} means only that a key is unique in its {scope}: Grebe has its own index"
            ));
            Ok(index.value)
        }
    }
}

/// A script may name the generator that Hudi would have chosen anyway.
fn check_key_generator(config: &TableConfig, properties: &Properties) -> Result<()> {
    let expected = config.key_generator_type();
    let same = |text: &str| {
        let kind = match text.strip_prefix("org.apache.hudi.keygen.") {
            Some("SimpleKeyGenerator") => "SIMPLE",
            Some("ComplexKeyGenerator") => "COMPLEX",
            Some("NonpartitionedKeyGenerator") => "NON_PARTITION",
            _ => text,
        };
        if kind.eq_ignore_ascii_case(expected) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "only the {expected} key generator is supported for this key and these partitions"
        )))
    };
    properties.value(Subject::KeyGenerator, same).map(drop)
}
