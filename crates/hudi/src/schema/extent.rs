//! An Avro schema can name a type and use it again, so a short text can stand for a vast or very
//! deep one. This measures a schema before anything spells it out.

use std::collections::HashMap;

use grebe_base::{Error, Result};
use serde_json::{Map, Value};

const MAX_TYPES: usize = 100_000;
/// Twice what a table's columns may have.
const MAX_DEPTH: usize = 32;
/// Of names and attributes, which are copied with their type.
const MAX_TEXT_BYTES: usize = 32 << 20;

const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string",
];

pub(crate) fn check_extent(schema: &Value) -> Result<()> {
    NamedTypes::default().measure(schema).map(drop)
}

#[derive(Clone, Copy, Default)]
struct Extent {
    types: usize,
    depth: usize,
    text_bytes: usize,
}

impl Extent {
    /// Takes in a type that stands beside those so far.
    fn add(&mut self, other: Self) -> Result<()> {
        self.types += other.types;
        self.depth = self.depth.max(other.depth);
        self.text_bytes += other.text_bytes;
        Err(Error::invalid(if self.types > MAX_TYPES {
            format!("the schema has over {MAX_TYPES} nested types")
        } else if self.depth > MAX_DEPTH {
            format!("the schema's types are nested more than {MAX_DEPTH} deep")
        } else if self.text_bytes > MAX_TEXT_BYTES {
            format!("the schema has over {MAX_TEXT_BYTES} bytes of names")
        } else {
            return Ok(());
        }))
    }
}

/// By name without namespace, so that no rule for namespaces can make a type seem smaller.
#[derive(Default)]
struct NamedTypes<'a>(HashMap<&'a str, Extent>);

impl<'a> NamedTypes<'a> {
    fn measure(&mut self, kind: &'a Value) -> Result<Extent> {
        let mut extent = Extent::default();
        match kind {
            Value::String(word) => extent = self.of_word(word),
            Value::Array(branches) if !branches.iter().any(Value::is_array) => {
                for branch in branches {
                    extent.add(self.measure(branch)?)?;
                }
            }
            Value::Object(attributes) => extent.add(self.of_definition(attributes)?)?,
            _ => return Err(malformed()),
        }
        Ok(extent)
    }

    fn of_word(&self, word: &str) -> Extent {
        let named = (!PRIMITIVES.contains(&word)).then(|| self.0.get(last_part(word)));
        named.flatten().copied().unwrap_or(Extent {
            types: usize::from(word != "null"),
            ..Extent::default()
        })
    }

    fn of_definition(&mut self, attributes: &'a Map<String, Value>) -> Result<Extent> {
        let word = attributes.get("type").and_then(Value::as_str);
        let word = word.ok_or_else(malformed)?;
        let (mut extent, mut is_nested) = (Extent::default(), false);
        for (key, value) in attributes {
            match (word, key.as_str()) {
                ("record" | "error", "fields") => extent.add(self.of_fields(value)?)?,
                ("array", "items") | ("map", "values") => extent.add(self.measure(value)?)?,
                _ => {
                    extent.text_bytes += key.len() + text_bytes(value);
                    continue;
                }
            }
            is_nested = true;
        }
        if is_nested {
            extent.types += 1;
            extent.depth += 1;
        } else if word == "fixed" && attributes.contains_key("size") {
            // Spark names each of its decimals `fixed`.
            extent.types += 1;
        } else {
            extent.add(self.of_word(word))?;
        }
        if let Some(name) = attributes.get("name").and_then(Value::as_str) {
            let known = self.0.entry(last_part(name)).or_default();
            known.types = known.types.max(extent.types);
            known.depth = known.depth.max(extent.depth);
            known.text_bytes = known.text_bytes.max(extent.text_bytes);
        }
        Ok(extent)
    }

    fn of_fields(&mut self, fields: &'a Value) -> Result<Extent> {
        let mut extent = Extent::default();
        for field in fields.as_array().ok_or_else(malformed)? {
            let mut own = self.measure(&field["type"])?;
            own.types = own.types.max(1);
            own.text_bytes += text_bytes(&field["name"]);
            extent.add(own)?;
        }
        Ok(extent)
    }
}

fn last_part(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, last)| last)
}

fn text_bytes(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(entries) => {
            (entries.iter().map(|(key, it)| key.len() + text_bytes(it))).sum()
        }
        _ => 0,
    }
}

pub(super) fn malformed() -> Error {
    Error::data_loss("the Avro schema is malformed")
}
