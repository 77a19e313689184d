//! An instant's file is an Avro object container with one record. The schemas in `avro/` have only
//! the fields that Grebe fills; Hudi's readers supply defaults for the others.
//!
//! A container has a sync marker after its header and after each block. Avro asks for a random one,
//! to find blocks by, but a file of one block can do with any. So Grebe's is a label and the file's
//! checksum.

use std::sync::LazyLock;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::{AvroResult, Codec, Schema, Writer};
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_guard::without_panic;
use serde_json::Value as Json;

use crate::checksum::{crc32, mismatch};

const MARKER_BYTES: usize = 16;
const CHECKSUM_LABEL: &[u8; 12] = b"grebe.crc32=";
/// Stands in until the checksum is known. The files of release 0.1 have it.
const SYNC_MARKER: [u8; MARKER_BYTES] = *b"grebe-hudi-sync.";

/// The most that a length in a damaged file can make the Avro reader allocate at once.
const MAX_ALLOCATION_BYTES: usize = 256 << 20;

/// No file has so many rows or bytes, and sums of these cannot overflow.
pub(super) const MAX_COUNT: u64 = 1 << 44;

/// A container up to the end of its first block, as if it were one record.
static FRAME: LazyLock<Schema> = LazyLock::new(|| {
    Schema::parse_str(include_str!("avro/container.avsc")).expect("the bundled schemas are valid")
});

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
        let failure = |cause| Error::internal(format!("cannot encode an instant: {cause}"));
        let mut file = write().map_err(failure)?;
        let first = self.header.len() - MARKER_BYTES;
        let marker = checksum_marker(&file, first);
        for start in [first, file.len() - MARKER_BYTES] {
            file[start..][..MARKER_BYTES].copy_from_slice(&marker);
        }
        Ok(file.into())
    }
}

/// For a file that has a marker at `first`, and another at its end.
fn checksum_marker(file: &[u8], first: usize) -> Vec<u8> {
    let block = &file[first + MARKER_BYTES..file.len() - MARKER_BYTES];
    let crc = crc32(&[&file[..first], block]);
    [&CHECKSUM_LABEL[..], &crc.to_be_bytes()].concat()
}

fn verify(file: &[u8]) -> Result<()> {
    let split = file.split_last_chunk::<MARKER_BYTES>();
    let Some((body, marker)) = split.filter(|(_, it)| it.starts_with(CHECKSUM_LABEL)) else {
        return Ok(());
    };
    match body.windows(MARKER_BYTES).position(|it| it == marker) {
        Some(first) if checksum_marker(file, first) == marker => Ok(()),
        _ => Err(mismatch("the instant")),
    }
}

/// Whether some Grebe wrote this plan or completed file.
pub fn is_written_by_grebe(file: &[u8]) -> bool {
    let marker = file.last_chunk::<MARKER_BYTES>();
    marker.is_some_and(|it| it.starts_with(CHECKSUM_LABEL) || *it == SYNC_MARKER)
}

/// The file as release 0.1 wrote it. Damage to it reaches the decoder.
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn without_checksum(file: &[u8]) -> Vec<u8> {
    let mut plain = file.to_vec();
    for (start, bytes) in file.windows(MARKER_BYTES).enumerate() {
        if bytes.starts_with(CHECKSUM_LABEL) {
            plain[start..][..MARKER_BYTES].copy_from_slice(&SYNC_MARKER);
        }
    }
    plain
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
    verify(bytes)?;
    let damaged = |cause: Error| cause.context("the instant's Avro is damaged");
    let (schema, block) = first_block(bytes).map_err(damaged)?;
    let name = schema.name().map(|name| name.name());
    if !name.is_some_and(|name| names.contains(&name)) {
        let expected = names.join(" or ");
        return Err(Error::data_loss(format!("the file holds no {expected}")));
    }
    without_panic(|| read_datum(&schema, &block)).map_err(damaged)
}

/// The library's own reader of containers checks the schema's defaults, and never ends on one that
/// holds its own type. Reading with the writer's schema needs none, so they are left out.
fn first_block(bytes: &[u8]) -> Result<(Schema, Vec<u8>)> {
    if !bytes.starts_with(b"Obj\x01") {
        return Err(Error::data_loss("it does not start as a container does"));
    }
    let frame = without_panic(|| read_datum(&FRAME, bytes))?;
    let frame = Fields(&frame);
    if frame.get("marker") != frame.get("closing_marker") || frame.count("records")? == 0 {
        return Err(Error::data_loss("it has no whole record"));
    }
    let header = Fields(frame.get("header").unwrap_or(&Value::Null));
    let schema = serde_json::from_slice(header.bytes("avro.schema").unwrap_or_default());
    let mut schema = schema.map_err(Error::data_loss)?;
    remove_defaults(&mut schema);
    let codec = String::from_utf8_lossy(header.bytes("avro.codec").unwrap_or(b"null"));
    let unknown = |_| Error::data_loss(format!("its codec {codec} is unknown"));
    let codec: Codec = codec.parse().map_err(unknown)?;
    let mut block = frame.bytes("block").unwrap_or_default().to_vec();
    without_panic(|| codec.decompress(&mut block))?;
    Ok((without_panic(|| Schema::parse(schema))?, block))
}

fn remove_defaults(schema: &mut Json) {
    match schema {
        Json::Array(items) => items.iter_mut().for_each(remove_defaults),
        Json::Object(attributes) => {
            attributes.remove("default");
            attributes.values_mut().for_each(remove_defaults);
        }
        _ => {}
    }
}

fn read_datum(schema: &Schema, mut bytes: &[u8]) -> AvroResult<Value> {
    GenericDatumReader::builder(schema)
        .build()?
        .read_value(&mut bytes)
}

/// The JSON of version 6 as the value that its Avro would have, with maps for records.
pub(super) fn decode_json(bytes: &[u8]) -> Result<Value> {
    fn convert(json: serde_json::Value) -> Value {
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

    fn bytes(self, name: &str) -> Option<&'a [u8]> {
        match self.get(name)? {
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        }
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
            Some(Value::Long(count)) if *count as u64 <= MAX_COUNT => Ok(*count as u64),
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
