//! An instant's file is an Avro object container with one record. The schemas in `avro/` have only
//! the fields that Grebe fills; Hudi's readers supply defaults for the others.

use apache_avro::types::Value;
use apache_avro::{Reader, Schema, Writer};
use bytes::Bytes;
use grebe_base::{Error, Result};

/// Avro asks for a random one, to find blocks by. A file of one block can do with any.
const SYNC_MARKER: [u8; 16] = *b"grebe-hudi-sync.";

/// The most that a length in a damaged file can make the Avro reader allocate at once.
const MAX_ALLOCATION_BYTES: usize = 256 << 20;

/// One kind of file, with its schema parsed and its header encoded once.
pub(super) struct Container {
    schema: Schema,
    header: Vec<u8>,
}

impl Container {
    pub fn new(schema_json: &str) -> Self {
        let schema = Schema::parse_str(schema_json).expect("the bundled schemas are valid");
        let writer = Writer::builder()
            .schema(&schema)
            .writer(Vec::new())
            .marker(SYNC_MARKER);
        let header = writer.build().and_then(Writer::into_inner);
        let header = header.expect("a valid schema can be written to memory");
        Self { schema, header }
    }

    pub fn encode(&self, record: &Value) -> Result<Bytes> {
        let write = || {
            let mut writer = Writer::append_to(&self.schema, self.header.clone(), SYNC_MARKER)?;
            writer.append_value_ref(record)?;
            writer.into_inner()
        };
        write()
            .map(Bytes::from)
            .map_err(|cause| Error::internal(format!("cannot encode an instant: {cause}")))
    }
}

pub(super) fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let named = fields.into_iter().map(|(name, it)| (name.to_owned(), it));
    Value::Record(named.collect())
}

pub(super) fn text(value: impl ToString) -> Value {
    Value::String(value.to_string())
}

pub(super) fn texts(values: &[String]) -> Value {
    Value::Array(values.iter().map(text).collect())
}

pub(super) fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let named = entries.into_iter().map(|(key, it)| (key.to_owned(), it));
    Value::Map(named.collect())
}

/// A value of the union `["null", T]`.
pub(super) fn some(value: Value) -> Value {
    Value::Union(1, Box::new(value))
}

pub(super) fn optional(value: Option<Value>) -> Value {
    value.map_or(Value::Union(0, Box::new(Value::Null)), some)
}

/// Hudi's `version` fields are `["int", "null"]`, the other way round.
pub(super) fn version(number: i32) -> Value {
    Value::Union(0, Box::new(Value::Int(number)))
}

/// The record in a file, which must be of one of the types `names`.
pub(super) fn decode(bytes: &[u8], names: &[&str]) -> Result<Value> {
    apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
    let damaged = |cause| Error::data_loss(format!("the instant's Avro is damaged: {cause}"));
    let mut reader = Reader::new(bytes).map_err(damaged)?;
    let name = reader.writer_schema().name().map(|name| name.name());
    if !name.is_some_and(|name| names.contains(&name)) {
        let expected = names.join(" or ");
        return Err(Error::data_loss(format!("the file holds no {expected}")));
    }
    let record = reader.next().transpose().map_err(damaged)?;
    record.ok_or_else(|| Error::data_loss("the instant's file has no record"))
}

/// The JSON of version 6 as the value that its Avro would have, with maps for records.
pub(super) fn decode_json(bytes: &[u8]) -> Result<Value> {
    fn convert(json: serde_json::Value) -> Value {
        use serde_json::Value as Json;
        match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Boolean(flag),
            Json::Number(number) => number.as_i64().map_or(Value::Null, Value::Long),
            Json::String(text) => Value::String(text),
            Json::Array(items) => Value::Array(items.into_iter().map(convert).collect()),
            Json::Object(fields) => {
                Value::Map((fields.into_iter().map(|(name, it)| (name, convert(it)))).collect())
            }
        }
    }
    let json = serde_json::from_slice(bytes);
    json.map(convert)
        .map_err(|cause| Error::data_loss(format!("the instant's JSON is damaged: {cause}")))
}

/// Reads the fields of a decoded record. Null and absent are the same.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a Value);

impl<'a> Fields<'a> {
    fn get(self, name: &str) -> Option<&'a Value> {
        let value = match self.0 {
            Value::Record(fields) => &fields.iter().find(|(field, _)| field == name)?.1,
            Value::Map(fields) => fields.get(name)?,
            _ => return None,
        };
        let value = match value {
            Value::Union(_, inner) => inner,
            plain => plain,
        };
        (*value != Value::Null).then_some(value)
    }

    /// Empty text counts as none: Hudi's Java writer uses both.
    pub fn optional_text(self, name: &str) -> Result<Option<String>> {
        let text = self.get(name).map(|it| as_text(it, name)).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    pub fn text(self, name: &str) -> Result<String> {
        as_text(self.get(name).ok_or_else(|| malformed(name))?, name)
    }

    pub fn count(self, name: &str) -> Result<u64> {
        match self.get(name) {
            None => Ok(0),
            // Hudi's Java writer has -1 for a count that it does not know.
            Some(Value::Long(-1)) => Ok(0),
            Some(Value::Long(count)) => u64::try_from(*count).map_err(|_| malformed(name)),
            Some(_) => Err(malformed(name)),
        }
    }

    pub fn list(self, name: &str) -> Result<&'a [Value]> {
        self.get(name).map_or(Ok(&[]), |it| as_list(it, name))
    }

    /// A map's entries, sorted by key.
    pub fn entries(self, name: &str) -> Result<Vec<(&'a String, &'a Value)>> {
        let mut entries: Vec<_> = match self.get(name) {
            None => Vec::new(),
            Some(Value::Map(entries)) => entries.iter().collect(),
            Some(_) => return Err(malformed(name)),
        };
        entries.sort_by_key(|(key, _)| *key);
        Ok(entries)
    }
}

pub(super) fn as_text(value: &Value, field: &str) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        _ => Err(malformed(field)),
    }
}

pub(super) fn as_texts(values: &[Value], field: &str) -> Result<Vec<String>> {
    values.iter().map(|value| as_text(value, field)).collect()
}

pub(super) fn as_list<'a>(value: &'a Value, field: &str) -> Result<&'a [Value]> {
    match value {
        Value::Array(items) => Ok(items),
        _ => Err(malformed(field)),
    }
}

pub(super) fn malformed(field: &str) -> Error {
    Error::data_loss(format!("the instant's {field} is missing or malformed"))
}
