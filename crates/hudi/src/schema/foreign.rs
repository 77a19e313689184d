//! The schema of a table that others wrote, with its history, from what its commits carry.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use grebe_base::{Error, Result};
use serde_json::Value;

use super::extent::{check_extent, malformed};
use super::history::{Source, Version};
use super::{Column, ColumnType, META_COLUMNS, Stored, TableSchema, internal, is_meta_column};
use crate::InstantTime;

/// An Avro schema as a table's columns.
pub(crate) struct AvroColumns {
    pub fields: Vec<Field>,
    /// The top-level columns with a type that Grebe reads but would write as another, and that type.
    pub inexact: Vec<(String, String)>,
    /// Flink's changelog mode, in which a row says whether it is a delete.
    pub has_operation: bool,
}

impl AvroColumns {
    pub fn parse(json: &str) -> Result<Self> {
        let record = parse_json(json)?;
        if record["type"] != "record" {
            return Err(malformed());
        }
        check_extent(&record)?;
        let mut reader = AvroReader::default();
        let mut columns = Self {
            fields: Vec::new(),
            inexact: Vec::new(),
            has_operation: false,
        };
        for field in record["fields"].as_array().ok_or_else(malformed)? {
            let field = reader.field(field, record["namespace"].as_str().unwrap_or_default())?;
            let name = field.name();
            let inexact = reader.inexact.take();
            columns.inexact.extend(inexact.map(|it| (name.clone(), it)));
            columns.has_operation |= name == super::OPERATION;
            if !is_meta_column(name) {
                columns.fields.push(field);
            }
        }
        Ok(columns)
    }
}

#[derive(Default)]
struct AvroReader {
    /// By full name.
    named: HashMap<String, DataType>,
    inexact: Option<String>,
}

impl AvroReader {
    fn field(&mut self, field: &Value, namespace: &str) -> Result<Field> {
        let name = field["name"].as_str().ok_or_else(malformed)?;
        self.child(name, &field["type"], namespace)
            .map_err(|error| error.context(format_args!("column {name}")))
    }

    fn child(&mut self, name: &str, kind: &Value, namespace: &str) -> Result<Field> {
        let branches = kind.as_array().map_or(std::slice::from_ref(kind), |it| it);
        let values: Vec<_> = branches.iter().filter(|it| *it != "null").collect();
        let kind = match values[..] {
            // Spark's VOID, which only ever holds nulls.
            [] => self.read_as("null", DataType::Utf8),
            [only] => self.data_type(only, namespace)?,
            _ => return Err(Error::invalid("Grebe cannot read a union of several types")),
        };
        Ok(Field::new(name, kind, values.len() < branches.len()))
    }

    fn read_as(&mut self, avro: &str, kind: DataType) -> DataType {
        self.inexact = Some(avro.to_owned());
        kind
    }

    fn data_type(&mut self, kind: &Value, outer_namespace: &str) -> Result<DataType> {
        let word = (kind.as_str().or(kind["type"].as_str())).ok_or_else(malformed)?;
        let defined = kind["name"].as_str();
        let defined = defined.filter(|_| matches!(word, "record" | "enum" | "fixed"));
        let name = defined.unwrap_or(word);
        let namespace = kind["namespace"].as_str().unwrap_or(outer_namespace);
        let (namespace, name) = name.rsplit_once('.').unwrap_or((namespace, name));
        let full_name = format!("{namespace}.{name}");
        let zoned = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let local = DataType::Timestamp(TimeUnit::Microsecond, None);
        let data_type = match (word, kind["logicalType"].as_str().unwrap_or_default()) {
            ("int", "date") => DataType::Date32,
            ("long", "timestamp-micros") => zoned,
            ("long", "local-timestamp-micros") => local,
            ("long", millis @ "timestamp-millis") => self.read_as(millis, zoned),
            ("long", millis @ "local-timestamp-millis") => self.read_as(millis, local),
            ("fixed", "decimal") => decimal(kind)?,
            ("bytes", "decimal") => self.read_as("decimal in bytes", decimal(kind)?),
            (_, logical) if !logical.is_empty() => {
                return Err(Error::invalid(format!(
                    "Grebe cannot read the type {logical}"
                )));
            }
            ("boolean", _) => DataType::Boolean,
            ("int", _) => DataType::Int32,
            ("long", _) => DataType::Int64,
            ("float", _) => DataType::Float32,
            ("double", _) => DataType::Float64,
            ("string", _) => DataType::Utf8,
            ("bytes", _) => DataType::Binary,
            ("enum", _) => self.read_as(word, DataType::Utf8),
            ("fixed", _) => self.read_as(word, DataType::Binary),
            ("array", _) => {
                DataType::List(self.child("element", &kind["items"], namespace)?.into())
            }
            ("map", _) => {
                let key = Field::new("key", DataType::Utf8, false);
                let value = self.child("value", &kind["values"], namespace)?;
                let entry = Field::new_struct("key_value", vec![key, value], false);
                DataType::Map(Arc::new(entry), false)
            }
            ("record", _) => {
                let fields = kind["fields"].as_array().ok_or_else(malformed)?.iter();
                let fields = fields.map(|field| self.field(field, namespace));
                DataType::Struct(fields.collect::<Result<Fields>>()?)
            }
            _ => {
                let named = self.named.get(&full_name).ok_or_else(|| {
                    Error::invalid(format!("the type {word} is unknown, or contains itself"))
                })?;
                return Ok(named.clone());
            }
        };
        if defined.is_some() {
            self.named.insert(full_name, data_type.clone());
        }
        Ok(data_type)
    }
}

fn decimal(kind: &Value) -> Result<DataType> {
    let precision = kind["precision"].as_u64().and_then(|it| it.try_into().ok());
    let scale = kind["scale"].as_u64().unwrap_or(0).try_into().ok();
    let (precision, scale) = precision.zip(scale).ok_or_else(malformed)?;
    Ok(DataType::Decimal128(precision, scale))
}

fn parse_json(text: &str) -> Result<Value> {
    serde_json::from_str(text).map_err(|it| Error::data_loss(format!("a schema is no JSON: {it}")))
}

/// Takes the schemas of a table's commits in the order of their instants.
pub(crate) struct SchemaTrail {
    versions: Vec<Version>,
    /// Hudi's own record of the versions that have ids, oldest first.
    recorded: Vec<Version>,
    next_id: u32,
}

impl SchemaTrail {
    /// `history` is the content of the latest file in `.hoodie/.schema`.
    pub fn new(history: Option<&str>) -> Result<Self> {
        let mut trail = Self {
            versions: Vec::new(),
            recorded: Vec::new(),
            next_id: META_COLUMNS.len() as u32,
        };
        let history = history.map(parse_json).transpose()?.unwrap_or_default();
        for schema in history["schemas"].as_array().into_iter().flatten() {
            let (version, next_id) = internal::from_json(schema)?;
            trail.next_id = trail.next_id.max(next_id);
            trail.recorded.push(version);
        }
        trail.recorded.sort_by_key(|version| version.since);
        Ok(trail)
    }

    /// A commit whose files, like all before them, are matched by name.
    pub fn add_by_name(&mut self, since: Option<InstantTime>, fields: Vec<Field>) -> Result<()> {
        let schema = TableSchema::from_arrow(&Schema::new(fields))?;
        let mut columns = schema.user_columns().to_vec();
        let last = self.versions.last();
        let known = last.map_or(&[][..], |last| &last.columns);
        adopt_ids(&mut columns, known, &mut self.next_id);
        if last.is_none_or(|last| last.needs_ids || last.columns != columns) {
            self.versions.push(Version {
                columns,
                since,
                source: Source::Foreign,
                needs_ids: false,
            });
        }
        Ok(())
    }

    /// A commit that carries `latest_schema`.
    pub fn add_with_ids(&mut self, at: InstantTime, json: &str) -> Result<()> {
        let (mut version, next_id) = internal::from_json(&parse_json(json)?)?;
        self.next_id = self.next_id.max(next_id);
        let older = self.recorded.iter().filter(|it| it.since < version.since);
        match self.versions.last_mut() {
            None => self.versions.extend(older.cloned()),
            Some(last) if !last.needs_ids => {
                let known = older.into_iter().next_back().unwrap_or(&version);
                adopt_ids(&mut last.columns, &known.columns, &mut self.next_id);
            }
            Some(last) if last.columns == version.columns => return Ok(()),
            Some(_) => {}
        }
        if (self.versions.last()).is_some_and(|last| last.since >= version.since) {
            version.since = Some(at);
        }
        self.versions.push(version);
        Ok(())
    }

    /// `None` if there was no schema.
    pub fn finish(mut self) -> Result<Option<TableSchema>> {
        if let Some(first) = self.versions.first_mut() {
            first.since = None;
        }
        let Some(current) = self.versions.pop() else {
            return Ok(None);
        };
        let schema = TableSchema::new(Stored {
            current,
            earlier: self.versions,
            next_id: self.next_id,
        });
        TableSchema::from_arrow(schema.columns())?;
        Ok(Some(schema))
    }
}

/// Gives each column the id of its namesake in `known`, or else a new one.
fn adopt_ids(columns: &mut [Column], known: &[Column], next_id: &mut u32) {
    let namesake = |name: &str| known.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    for column in columns.iter_mut() {
        column.id = namesake(&column.name).map_or(*next_id, |known| known.id);
        *next_id = (*next_id).max(column.id + 1);
    }
    for column in columns {
        let known = namesake(&column.name).map_or(&[][..], |it| it.kind.children());
        // A map's key has the id before that of its value.
        *next_id += u32::from(known.is_empty() && matches!(column.kind, ColumnType::Map(_)));
        adopt_ids(column.kind.children_mut(), known, next_id);
    }
}
