//! One line of JSON.

use grebe_guard::memory;
use json_event_parser::{JsonEvent, SliceJsonParser, WriterJsonSerializer};

use crate::value::Value;

/// Values are walked by recursion.
const MAX_DEPTH: usize = 64;
/// What a value may take once it is parsed, though it has two bytes in the file.
const VALUE_BYTES: u64 = 128;

pub(crate) fn parse_json(text: &str) -> Result<Value<'_>, String> {
    let mut parser = Parser(
        SliceJsonParser::new(text.as_bytes()),
        memory::limit() / VALUE_BYTES,
    );
    let first = parser.next()?;
    let value = parser.value(first, 0)?;
    match parser.next()? {
        JsonEvent::Eof => Ok(value),
        _ => Err("it has more than one JSON value".to_owned()),
    }
}

/// With the number of values that there is still room for.
struct Parser<'a>(SliceJsonParser<'a>, u64);

impl<'a> Parser<'a> {
    fn next(&mut self) -> Result<JsonEvent<'a>, String> {
        self.0.parse_next().map_err(|error| {
            let character = error.location().start.column + 1;
            format!(
                "it is not JSON at character {character}: {}",
                error.message()
            )
        })
    }

    fn value(&mut self, first: JsonEvent<'a>, depth: usize) -> Result<Value<'a>, String> {
        if depth > MAX_DEPTH {
            return Err(format!("its JSON is nested more than {MAX_DEPTH} deep"));
        }
        self.1 = (self.1.checked_sub(1)).ok_or("its JSON has more values than --memory allows")?;
        Ok(match first {
            JsonEvent::Null => Value::Null,
            JsonEvent::Boolean(value) => Value::Boolean(value),
            JsonEvent::Number(text) => Value::Number(text),
            JsonEvent::String(text) => Value::String(text),
            JsonEvent::StartArray => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        JsonEvent::EndArray => break Value::List(items),
                        first => items.push(self.value(first, depth + 1)?),
                    }
                }
            }
            JsonEvent::StartObject => {
                let mut members = Vec::new();
                while let JsonEvent::ObjectKey(key) = self.next()? {
                    let first = self.next()?;
                    members.push((key, self.value(first, depth + 1)?));
                }
                Value::Object(members)
            }
            _ => return Err("its JSON ends early".to_owned()),
        })
    }
}

pub(crate) fn to_json(value: &Value) -> String {
    fn events<'a>(value: &'a Value, all: &mut Vec<JsonEvent<'a>>) {
        match value {
            Value::Null => all.push(JsonEvent::Null),
            Value::Boolean(value) => all.push(JsonEvent::Boolean(*value)),
            Value::Number(text) => all.push(JsonEvent::Number(text.as_ref().into())),
            Value::String(text) | Value::Cell(text) => {
                all.push(JsonEvent::String(text.as_ref().into()))
            }
            Value::Typed(typed) => events(&typed.value, all),
            Value::List(items) => {
                all.push(JsonEvent::StartArray);
                items.iter().for_each(|item| events(item, all));
                all.push(JsonEvent::EndArray);
            }
            Value::Object(members) => {
                all.push(JsonEvent::StartObject);
                for (key, value) in members {
                    all.push(JsonEvent::ObjectKey(key.as_ref().into()));
                    events(value, all);
                }
                all.push(JsonEvent::EndObject);
            }
        }
    }
    let (mut all, mut bytes) = (Vec::new(), Vec::new());
    events(value, &mut all);
    let mut writer = WriterJsonSerializer::new(&mut bytes);
    // It fails only on events out of order, or on I/O.
    drop(
        all.into_iter()
            .try_for_each(|event| writer.serialize_event(event)),
    );
    String::from_utf8_lossy(&bytes).into_owned()
}
