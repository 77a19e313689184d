//! What CREATE TABLE says ([`TableSpec`]) and what that means ([`TableDefinition`]).
//!
//! No property is silently ignored: it takes effect, or is kept with a note that it has none, or is
//! refused because honouring it would give other results than Grebe does.

mod properties;
mod settings;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Schema};
use grebe_base::{Error, Result};
use grebe_hudi::{IS_DELETED, KeyGenerator, TableConfig, TableSchema, TableType, type_name};
use serde::{Deserialize, Serialize};

use properties::{Given, Properties};
pub use settings::TableSettings;
use vocabulary::Subject;

use crate::TableName;

#[derive(Clone, Debug)]
pub struct TableSpec {
    pub name: TableName,
    /// A column's COMMENT is the entry `comment` of its metadata.
    pub columns: Schema,
    pub partition_by: Vec<String>,
    /// The PRIMARY KEY constraint, which is unique in the whole table.
    pub primary_key: Vec<String>,
    pub location: Option<String>,
    pub comment: Option<String>,
    pub properties: Vec<(String, String)>,
}

impl TableSpec {
    pub fn new(name: TableName, columns: Schema) -> Self {
        Self {
            name,
            columns,
            partition_by: Vec::new(),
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
    pub config: TableConfig,
    pub schema: TableSchema,
    pub settings: TableSettings,
    pub comment: Option<String>,
    /// By the column's name, in the schema's spelling.
    #[serde(default)]
    pub column_comments: BTreeMap<String, String>,
    /// As given.
    pub properties: Vec<(String, String)>,
}

impl TableDefinition {
    /// Also returns notes for the user on the properties that have no effect.
    pub fn from_spec(spec: &TableSpec) -> Result<(Self, Vec<String>)> {
        let define = || {
            let schema = TableSchema::from_arrow(&spec.columns)?;
            let (properties, mut notes) = Properties::sort(&spec.properties)?;
            let definition = Self {
                name: spec.name.clone(),
                config: config(spec, &schema, &properties, &mut notes)?,
                schema,
                settings: TableSettings::from_properties(&properties)?,
                comment: spec.comment.clone(),
                column_comments: column_comments(&spec.columns),
                properties: spec.properties.clone(),
            };
            Ok((definition, notes))
        };
        define().map_err(|error: Error| error.context(format_args!("table {}", spec.name)))
    }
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
        key_fields,
        partition_fields: fields.given(Subject::Partition, "PARTITIONED BY", &spec.partition_by)?,
        ordering_fields: fields.ordering(notes)?,
        hive_style: flag(Subject::HiveStyle)?.is_none_or(|it| it.value),
        url_encode: flag(Subject::UrlEncode)?.is_none_or(|it| it.value),
        ..TableConfig::default()
    };
    KeyGenerator::new(&config, schema)?;
    check_key_generator(&config, properties)?;
    Ok(config)
}

fn table_type(properties: &Properties, notes: &mut Vec<String>) -> Result<TableType> {
    let named = properties.value(Subject::Type, |text| match &*text.to_ascii_lowercase() {
        "cow" | "copy_on_write" => Ok(TableType::CopyOnWrite),
        "mor" | "merge_on_read" => Ok(TableType::MergeOnRead),
        _ => Err(Error::invalid("expected 'cow' or 'mor'")),
    })?;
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
        "SIMPLE" | "BLOOM" | "RECORD_LEVEL_INDEX" => Ok(false),
        "GLOBAL_SIMPLE" | "GLOBAL_BLOOM" | "RECORD_INDEX" | "GLOBAL_RECORD_LEVEL_INDEX" => Ok(true),
        "BUCKET" => Err(Error::invalid("buckets are not supported yet")),
        _ => Err(Error::invalid(
            "expected SIMPLE, BLOOM, RECORD_LEVEL_INDEX, one of these after GLOBAL_, or RECORD_INDEX",
        )),
    })?;
    match is_global {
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

/// Resolves lists of columns to the schema's spelling.
struct Fields<'a> {
    schema: &'a TableSchema,
    properties: &'a Properties<'a>,
}

impl Fields<'_> {
    /// The columns that a clause or a property names. If both do, they must agree.
    fn given(&self, subject: Subject, clause: &str, names: &[String]) -> Result<Vec<String>> {
        let in_clause = self.resolve(names.iter().map(String::as_str));
        let in_clause = in_clause.map_err(|error| error.context(clause))?;
        match self.in_property(subject)? {
            None => Ok(in_clause),
            Some(property) if in_clause.is_empty() || in_clause == property.value => {
                Ok(property.value)
            }
            Some(property) => {
                Err(property.contradicts(format_args!("{clause} ({})", in_clause.join(", "))))
            }
        }
    }

    fn ordering(&self, notes: &mut Vec<String>) -> Result<Vec<String>> {
        let fields = self.in_property(Subject::Ordering)?;
        let fields = fields.filter(|it| !it.value.is_empty());
        let by_event_time = |text: &str| match &*text.to_ascii_uppercase() {
            "EVENT_TIME_ORDERING" => Ok(true),
            "COMMIT_TIME_ORDERING" => Ok(false),
            _ => Err(Error::invalid(
                "only EVENT_TIME_ORDERING and COMMIT_TIME_ORDERING are supported",
            )),
        };
        let mode = self.properties.value(Subject::MergeMode, by_event_time)?;
        match (fields, mode) {
            (None, Some(mode)) if mode.value => {
                Err(Error::invalid(format!("{mode} needs orderingFields")))
            }
            (None, _) => Ok(Vec::new()),
            (Some(fields), Some(mode)) if !mode.value => {
                notes.push(format!("{fields} has no effect, because of {mode}"));
                Ok(Vec::new())
            }
            (Some(fields), _) => {
                let columns = self.schema.columns().fields().iter();
                let mut named = columns.filter(|it| fields.value.contains(it.name()));
                let is_unordered = |kind: &DataType| kind.is_nested() || *kind == DataType::Binary;
                match named.find(|it| is_unordered(it.data_type())) {
                    Some(column) => Err(Error::invalid(format!(
                        "the ordering column {} is {}: it must be a number, STRING, BOOLEAN, DATE \
                         or a timestamp",
                        column.name(),
                        type_name(column.data_type())
                    ))),
                    None => Ok(fields.value),
                }
            }
        }
    }

    fn in_property(&self, subject: Subject) -> Result<Option<Given<'_, Vec<String>>>> {
        self.properties.value(subject, |text| match text {
            "" => Ok(Vec::new()),
            _ => self.resolve(text.split(',').map(str::trim)),
        })
    }

    fn resolve<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
        let mut resolved = Vec::new();
        for name in names {
            let index = self.schema.index_of(name);
            let index = index.ok_or_else(|| Error::invalid(format!("no column '{name}'")))?;
            let name = self.schema.columns().field(index).name();
            if name == IS_DELETED {
                return Err(Error::invalid(format!("{name} only marks deletes")));
            }
            if resolved.contains(name) {
                return Err(Error::invalid(format!("column {name} is given twice")));
            }
            resolved.push(name.clone());
        }
        Ok(resolved)
    }
}
