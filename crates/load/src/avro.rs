//! Avro's records as the values and the schema that Kafka Connect's JSON would have.
//!
//! Debezium names its types in attributes that the Avro library drops, so the library is given a
//! plain schema, and the names are kept apart.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Datum;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use grebe_base::{Error, Result};
use grebe_guard::without_panic;
use serde_json::{Value as Json, json};

use crate::value::{Members, Value};

/// Before the names of those of Avro's logical types that Kafka Connect lacks.
pub(crate) const OWN_TYPES: &str = "avro.";
/// A type that contains itself reaches these limits too.
const MAX_DEPTH: usize = 48;
const MAX_TYPES: usize = 50_000;
/// The most that a length in a damaged message can make the library allocate.
const MAX_ALLOCATION_BYTES: usize = 256 << 20;

pub struct AvroSchema {
    plain: Schema,
    pub(crate) connect: Value<'static>,
}

impl AvroSchema {
    /// `references` define the names that `text` uses.
    pub fn parse(text: &str, references: &[String]) -> Result<Self> {
        let texts = references.iter().map(String::as_str).chain([text]);
        let documents = texts
            .map(serde_json::from_str)
            .collect::<Result<Vec<Json>, _>>()
            .map_err(Error::invalid)?;
        let (mut translation, mut last) = (Translation::default(), Default::default());
        for document in &documents {
            last = translation
                .translate(document, "", 0)
                .map_err(Error::invalid)?;
        }
        let (plain, connect) = last;
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        Ok(Self {
            plain: without_panic(|| Schema::parse(plain))?,
            connect: Value::Object(connect),
        })
    }
}

#[derive(Default)]
struct Translation<'a> {
    /// By their full names, each with its namespace.
    named: HashMap<String, (&'a Json, String)>,
    types: usize,
}

fn member(name: &'static str, text: &str) -> (std::borrow::Cow<'static, str>, Value<'static>) {
    (name.into(), Value::String(text.to_owned().into()))
}

impl<'a> Translation<'a> {
    /// Gives the plain schema, in which nothing is named twice, and Connect's.
    fn translate(
        &mut self,
        schema: &'a Json,
        space: &str,
        depth: usize,
    ) -> Result<(Json, Members<'static>), String> {
        self.types += 1;
        if depth > MAX_DEPTH || self.types > MAX_TYPES {
            return Err("it contains itself, or is too large for a table".to_owned());
        }
        if let Json::Array(branches) = schema {
            return self.union(branches, space, depth);
        }
        let kind = schema.as_str().or(schema["type"].as_str());
        let Some(kind) = kind else {
            return self.translate(
                schema.get("type").ok_or("a type is missing")?,
                space,
                depth + 1,
            );
        };
        let (name, mut connect) = (format!("t{}", self.types), Members::new());
        let (plain, connect_type) = match kind {
            "null" | "string" => (json!(kind), "string"),
            "boolean" | "float" | "double" | "bytes" => (json!(kind), kind),
            "int" => (
                json!(kind),
                schema["connect.type"].as_str().unwrap_or("int32"),
            ),
            "long" => (json!(kind), "int64"),
            "enum" | "fixed" => {
                self.define(schema, space);
                match kind {
                    "enum" => (
                        json!({"type": kind, "name": name, "symbols": schema["symbols"]}),
                        "string",
                    ),
                    _ => (
                        json!({"type": kind, "name": name, "size": schema["size"]}),
                        "bytes",
                    ),
                }
            }
            "array" | "map" => {
                let part = if kind == "array" { "items" } else { "values" };
                let (inner, described) = self.translate(&schema[part], space, depth + 1)?;
                connect.push((part.into(), Value::Object(described)));
                (json!({"type": kind, part: inner}), kind)
            }
            "record" => {
                let (space, mut plain, mut described) =
                    (self.define(schema, space), Vec::new(), Vec::new());
                for field in schema["fields"]
                    .as_array()
                    .ok_or("a record has no fields")?
                {
                    let (inner, mut members) = self.translate(&field["type"], &space, depth + 1)?;
                    members.push(member("field", field["name"].as_str().unwrap_or_default()));
                    members.extend(
                        field
                            .get("default")
                            .filter(|it| !it.is_null())
                            .map(|it| member("default", &it.to_string())),
                    );
                    plain.push(json!({"name": field["name"], "type": inner}));
                    described.push(Value::Object(members));
                }
                connect.push(("fields".into(), Value::List(described)));
                (
                    json!({"type": kind, "name": name, "fields": plain}),
                    "struct",
                )
            }
            other => {
                let found = self
                    .named
                    .get(&format!("{space}.{other}"))
                    .or(self.named.get(other))
                    .or(self.named.get(&format!(".{other}")));
                let (schema, space) = found
                    .cloned()
                    .ok_or_else(|| format!("the type {other} is not defined"))?;
                return self.translate(schema, &space, depth + 1);
            }
        };
        connect.push(member("type", connect_type));
        connect.extend(logical_type(schema));
        Ok((plain, connect))
    }

    /// A union of several types besides null becomes text.
    fn union(
        &mut self,
        branches: &'a [Json],
        space: &str,
        depth: usize,
    ) -> Result<(Json, Members<'static>), String> {
        let (mut plain, mut others) = (Vec::new(), Vec::new());
        for branch in branches {
            let (inner, described) = self.translate(branch, space, depth + 1)?;
            others.extend((inner != "null").then_some(described));
            plain.push(inner);
        }
        let is_optional = others.len() < plain.len();
        let mut connect = others
            .pop()
            .filter(|_| others.is_empty())
            .unwrap_or_else(|| vec![member("type", "string")]);
        connect.push(("optional".into(), Value::Boolean(is_optional)));
        Ok((plain.into(), connect))
    }

    /// Gives the namespace of what is inside it.
    fn define(&mut self, schema: &'a Json, outer: &str) -> String {
        let name = schema["name"].as_str().unwrap_or_default();
        let (space, name) = name
            .rsplit_once('.')
            .unwrap_or((schema["namespace"].as_str().unwrap_or(outer), name));
        self.named
            .insert(format!("{space}.{name}"), (schema, space.to_owned()));
        space.to_owned()
    }
}

/// The `name` and the `parameters` of Connect's schema.
fn logical_type(schema: &Json) -> Members<'static> {
    let own = match schema["logicalType"].as_str().unwrap_or_default() {
        "decimal" => {
            let [scale, precision] =
                ["scale", "precision"].map(|it| schema[it].as_u64().unwrap_or(0).to_string());
            let parameters = vec![
                member("scale", &scale),
                member("connect.decimal.precision", &precision),
            ];
            return vec![
                member("name", "org.apache.kafka.connect.data.Decimal"),
                ("parameters".into(), Value::Object(parameters)),
            ];
        }
        "date" => "Date",
        "time-millis" => "Time",
        "time-micros" => "MicroTime",
        "timestamp-millis" => "Instant",
        "timestamp-micros" => "MicroInstant",
        "timestamp-nanos" => "NanoInstant",
        "local-timestamp-millis" => "Timestamp",
        "local-timestamp-micros" => "MicroTimestamp",
        "local-timestamp-nanos" => "NanoTimestamp",
        _ => "",
    };
    match schema["connect.name"].as_str() {
        Some(name) => vec![member("name", name)],
        None if own.is_empty() => Vec::new(),
        None => vec![member("name", &format!("{OWN_TYPES}time.{own}"))],
    }
}

/// A reader costs more to make than a message to read.
#[derive(Default)]
pub(crate) struct Readers<'a>(Vec<(&'a AvroSchema, GenericDatumReader<'a>)>);

impl<'a> Readers<'a> {
    pub fn read(
        &mut self,
        schema: &'a AvroSchema,
        mut bytes: &[u8],
    ) -> Result<Value<'static>, String> {
        let unfit =
            |cause: &dyn std::fmt::Display| format!("it does not fit its Avro schema: {cause}");
        let known = self.0.iter().position(|(it, _)| std::ptr::eq(*it, schema));
        let place = known.unwrap_or(self.0.len());
        if known.is_none() {
            self.0.push((
                schema,
                GenericDatumReader::builder(&schema.plain)
                    .build()
                    .map_err(|it| unfit(&it))?,
            ));
        }
        // The library reads a boolean, a string or a union that is cut off as null.
        let mut padded = std::io::Read::chain(&mut bytes, &[0][..]);
        let datum =
            without_panic(|| self.0[place].1.read_value(&mut padded)).map_err(|it| unfit(&it))?;
        match padded.into_inner() {
            (_, []) => Err(unfit(&"it ends early")),
            ([], _) => value_of(datum).ok_or_else(|| unfit(&"a type is not supported")),
            _ => Err(unfit(&"bytes are left over")),
        }
    }
}

fn value_of(datum: Datum) -> Option<Value<'static>> {
    let number = |text: String| Value::Number(text.into());
    let named = |(name, datum): (String, Datum)| Some((name.into(), value_of(datum)?));
    Some(match datum {
        Datum::Null => Value::Null,
        Datum::Boolean(value) => Value::Boolean(value),
        Datum::Int(value) => number(value.to_string()),
        Datum::Long(value) => number(value.to_string()),
        Datum::Float(value) => number(format!("{value:?}")),
        Datum::Double(value) => number(format!("{value:?}")),
        Datum::Bytes(bytes) | Datum::Fixed(_, bytes) => {
            Value::String(STANDARD.encode(bytes).into())
        }
        Datum::String(text) | Datum::Enum(_, text) => Value::String(text.into()),
        Datum::Union(_, inner) => value_of(*inner)?,
        Datum::Array(items) => Value::List(items.into_iter().map(value_of).collect::<Option<_>>()?),
        Datum::Record(fields) => {
            Value::Object(fields.into_iter().map(named).collect::<Option<_>>()?)
        }
        Datum::Map(entries) => {
            let mut entries: Members = entries.into_iter().map(named).collect::<Option<_>>()?;
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            Value::Object(entries)
        }
        _ => return None,
    })
}
