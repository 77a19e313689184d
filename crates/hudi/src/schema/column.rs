//! The types that a table can hold.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::names::{quote_name, stored_name};
use arrow::datatypes::IntervalUnit;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

/// Keeps recursion shallow, and every JSON form of a schema within what parsers accept.
const MAX_DEPTH: usize = 16;
pub const UUID_BYTES: DataType = DataType::FixedSizeBinary(16);
const UUID_EXTENSION: &str = "arrow.uuid";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub id: u32,
    pub name: String,
    pub nullable: bool,
    #[serde(rename = "type")]
    pub kind: ColumnType,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ColumnType {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    /// Holds the column `element`.
    List(Box<Column>),
    /// Holds the column `value`. Keys are strings.
    Map(Box<Column>),
    Struct(Vec<Column>),
    // Hudi lacks these, so files hold them as other types. See `stored.rs`.
    Time,
    Duration,
    Interval,
    /// Text in memory too, in its one usual spelling.
    Uuid,
    /// A map whose keys are not strings. Holds the struct `element` of `key` and `value`.
    KeyedMap(Box<Column>),
}

impl Column {
    pub fn field(&self) -> FieldRef {
        Arc::new(Field::new(&self.name, self.kind.arrow(), self.nullable))
    }

    /// The key of the map whose value this is.
    pub fn map_key(&self) -> Self {
        Self {
            id: self.id.saturating_sub(1),
            name: "key".to_owned(),
            nullable: false,
            kind: ColumnType::String,
        }
    }

    pub fn entry_fields(&self) -> Fields {
        Fields::from([self.map_key().field(), self.field()])
    }

    pub fn entry_field(&self) -> FieldRef {
        let entry = DataType::Struct(self.entry_fields());
        Arc::new(Field::new("key_value", entry, false))
    }
}

impl ColumnType {
    /// The columns of a nested type.
    pub fn children(&self) -> &[Column] {
        match self {
            Self::List(only) | Self::Map(only) | Self::KeyedMap(only) => std::slice::from_ref(only),
            Self::Struct(columns) => columns,
            _ => &[],
        }
    }

    pub fn children_mut(&mut self) -> &mut [Column] {
        match self {
            Self::List(only) | Self::Map(only) | Self::KeyedMap(only) => std::slice::from_mut(only),
            Self::Struct(columns) => columns,
            _ => &mut [],
        }
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::String | Self::Uuid => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::List(element) => DataType::List(element.field()),
            Self::Map(value) => DataType::Map(value.entry_field(), false),
            Self::Struct(columns) => DataType::Struct(columns.iter().map(Column::field).collect()),
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Duration => DataType::Duration(TimeUnit::Microsecond),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::KeyedMap(entry) => DataType::Map(
                Arc::new(Field::new("key_value", entry.kind.arrow(), false)),
                false,
            ),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::Int8 => f.write_str("TINYINT"),
            Self::Int16 => f.write_str("SMALLINT"),
            Self::Int32 => f.write_str("INT"),
            Self::Int64 => f.write_str("BIGINT"),
            Self::Float32 => f.write_str("FLOAT"),
            Self::Float64 => f.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::String => f.write_str("STRING"),
            Self::Binary => f.write_str("BINARY"),
            Self::Date => f.write_str("DATE"),
            Self::Timestamp => f.write_str("TIMESTAMP"),
            Self::TimestampNtz => f.write_str("TIMESTAMP_NTZ"),
            Self::Time => f.write_str("TIME"),
            Self::Duration => f.write_str("DURATION"),
            Self::Interval => f.write_str("INTERVAL"),
            Self::Uuid => f.write_str("UUID"),
            Self::KeyedMap(entry) => {
                let kinds = entry.kind.children().iter().map(|it| it.kind.to_string());
                write!(f, "MAP<{}>", kinds.collect::<Vec<_>>().join(", "))
            }
            Self::List(element) => write!(f, "ARRAY<{}>", element.kind),
            Self::Map(value) => write!(f, "MAP<STRING, {}>", value.kind),
            Self::Struct(columns) => {
                let fields = columns
                    .iter()
                    .map(|it| format!("{}: {}", quote_name(&it.name), it.kind));
                write!(f, "STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// The SQL name of a table's column type, such as `DECIMAL(10,2)`; Arrow's name for any other type.
pub fn type_name(data_type: &DataType) -> String {
    match from_type(data_type, &mut 0, 0) {
        Ok(kind) if kind.arrow() == *data_type => kind.to_string(),
        _ => data_type.to_string(),
    }
}

/// The fewest bytes that hold every value of this precision in two's complement.
pub(crate) fn decimal_bytes(precision: u8) -> u32 {
    let greatest = 10_u128.pow(precision.into()) - 1;
    (greatest.ilog2() + 2).div_ceil(8)
}

pub(super) fn from_fields(fields: &Fields, next_id: &mut u32) -> Result<Vec<Column>> {
    from_siblings(fields, next_id, 0)
}

fn from_siblings(fields: &Fields, next_id: &mut u32, depth: usize) -> Result<Vec<Column>> {
    let noun = if depth == 0 { "column" } else { "field" };
    // As in Hudi, siblings are numbered before their children.
    let first_id = *next_id;
    *next_id += fields.len() as u32;
    let mut seen = HashMap::new();
    let columns = fields.iter().zip(first_id..).map(|(field, id)| {
        let name = field.name();
        let stored = stored_name(name).to_ascii_lowercase();
        if let Some(other) = seen.insert(stored, name) {
            return Err(Error::invalid(match other.eq_ignore_ascii_case(name) {
                true => format!("{noun} {name} is given twice"),
                false => format!(
                    "the {noun}s {other} and {name} would both be {} in the files: rename one",
                    stored_name(name)
                ),
            }));
        }
        let kind = from_field(field, next_id, depth)
            .map_err(|error| error.context(format_args!("{noun} {name}")))?;
        Ok(Column {
            id,
            name: name.clone(),
            nullable: field.is_nullable(),
            kind,
        })
    });
    columns.collect()
}

/// SQL's `UUID` is sixteen bytes in a field that says so. This gives the field that mark.
pub fn declared_field(name: &str, kind: DataType) -> Field {
    let mark = (kind == UUID_BYTES)
        .then(|| ("ARROW:extension:name".to_owned(), UUID_EXTENSION.to_owned()));
    Field::new(name, kind, true).with_metadata(mark.into_iter().collect())
}

pub fn is_uuid(field: &Field) -> bool {
    *field.data_type() == UUID_BYTES && field.extension_type_name() == Some(UUID_EXTENSION)
}

pub(super) fn from_field(field: &Field, next_id: &mut u32, depth: usize) -> Result<ColumnType> {
    match is_uuid(field) {
        true => Ok(ColumnType::Uuid),
        false => from_type(field.data_type(), next_id, depth),
    }
}

pub(super) fn from_type(
    data_type: &DataType,
    next_id: &mut u32,
    depth: usize,
) -> Result<ColumnType> {
    use DataType as Arrow;
    check_depth(depth)?;
    let child = |name: &str, field: &Field, next_id: &mut u32| -> Result<Box<Column>> {
        let id = *next_id;
        *next_id += 1;
        Ok(Box::new(Column {
            id,
            name: name.to_owned(),
            nullable: field.is_nullable(),
            kind: from_field(field, next_id, depth + 1)?,
        }))
    };
    Ok(match data_type {
        Arrow::Boolean => ColumnType::Boolean,
        Arrow::Int8 => ColumnType::Int8,
        Arrow::Int16 | Arrow::UInt8 => ColumnType::Int16,
        Arrow::Int32 | Arrow::UInt16 => ColumnType::Int32,
        Arrow::Int64 | Arrow::UInt32 => ColumnType::Int64,
        Arrow::UInt64 => decimal(20, 0)?,
        Arrow::Float16 | Arrow::Float32 => ColumnType::Float32,
        Arrow::Float64 => ColumnType::Float64,
        Arrow::Decimal32(precision, scale)
        | Arrow::Decimal64(precision, scale)
        | Arrow::Decimal128(precision, scale)
        | Arrow::Decimal256(precision, scale) => decimal(*precision, *scale)?,
        // A column of nothing but NULLs shows no type, and text can hold what comes later.
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View | Arrow::Null => ColumnType::String,
        Arrow::Time32(_) | Arrow::Time64(_) => ColumnType::Time,
        Arrow::Duration(_) => ColumnType::Duration,
        Arrow::Interval(_) => ColumnType::Interval,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => {
            ColumnType::Binary
        }
        Arrow::Date32 | Arrow::Date64 => ColumnType::Date,
        Arrow::Timestamp(_, Some(_)) => ColumnType::Timestamp,
        Arrow::Timestamp(_, None) => ColumnType::TimestampNtz,
        Arrow::Dictionary(_, values) => from_type(values, next_id, depth + 1)?,
        Arrow::List(element) | Arrow::LargeList(element) | Arrow::FixedSizeList(element, _) => {
            ColumnType::List(child("element", element, next_id)?)
        }
        Arrow::Map(entry, _) => match entry.data_type() {
            Arrow::Struct(pair) if pair.len() == 2 => {
                let (key, value) = (
                    child("key", &pair[0], next_id)?,
                    child("value", &pair[1], next_id)?,
                );
                match key.kind {
                    ColumnType::String => ColumnType::Map(value),
                    ColumnType::Float32
                    | ColumnType::Float64
                    | ColumnType::Map(_)
                    | ColumnType::KeyedMap(_) => {
                        return Err(Error::invalid(format!(
                            "the keys of a map cannot be {}",
                            key.kind
                        )));
                    }
                    _ => {
                        let key = Column {
                            nullable: false,
                            ..*key
                        };
                        *next_id += 1;
                        ColumnType::KeyedMap(Box::new(Column {
                            id: *next_id - 1,
                            name: "element".to_owned(),
                            nullable: false,
                            kind: ColumnType::Struct(vec![key, *value]),
                        }))
                    }
                }
            }
            _ => return Err(Error::invalid("a map's entries must be pairs")),
        },
        Arrow::Struct(fields) if fields.is_empty() => {
            return Err(Error::invalid("a struct needs at least one field"));
        }
        Arrow::Struct(fields) => ColumnType::Struct(from_siblings(fields, next_id, depth + 1)?),

        other => return Err(Error::invalid(format!("Hudi cannot hold the type {other}"))),
    })
}

pub(super) fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid(format!(
            "types are nested more than {MAX_DEPTH} deep"
        )));
    }
    Ok(())
}

pub(super) fn decimal(precision: u8, scale: i8) -> Result<ColumnType> {
    match u8::try_from(scale) {
        Ok(scale) if (1..=38).contains(&precision) && scale <= precision => {
            Ok(ColumnType::Decimal { precision, scale })
        }
        _ => Err(Error::invalid(format!(
            "DECIMAL({precision},{scale}) needs a precision from 1 to 38, and a scale from 0 to \
             the precision"
        ))),
    }
}
