//! The messages of a topic as rows, or as change events.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Error, Result};

use crate::avro::Readers;
use crate::debezium::{self, Caveat, Change, decode_members};
use crate::json::parse_json;
use crate::notes::Notes;
use crate::text::{Context, TakeRow};
use crate::value::{Members, Value};
use crate::{AvroSchema, Input};

#[derive(Clone)]
pub struct Message {
    pub key: Option<Payload>,
    /// `None` for a tombstone.
    pub value: Option<Payload>,
}

#[derive(Clone)]
pub struct Payload {
    pub bytes: Bytes,
    /// `None` for text.
    pub avro: Option<Arc<AvroSchema>>,
}

/// A value, and its schema in Kafka Connect's form, which may be null.
type Described<'a> = (Value<'a>, Cow<'a, Value<'a>>);

impl Message {
    /// The fields of its key, if that is a record.
    pub fn key_columns(&self) -> Vec<String> {
        match self
            .key
            .as_ref()
            .map(|it| it.decode(&mut Readers::default()))
        {
            Some(Ok((Value::Object(members), _))) => {
                members.into_iter().map(|(name, _)| name.into()).collect()
            }
            _ => Vec::new(),
        }
    }

    fn key_bytes(&self) -> Option<&Bytes> {
        self.key.as_ref().map(|it| &it.bytes)
    }
}

impl Payload {
    fn text(&self) -> Result<&str, String> {
        str::from_utf8(&self.bytes).map_err(|_| "it is not text in UTF-8".to_owned())
    }

    fn decode<'a>(&'a self, readers: &mut Readers<'a>) -> Result<Described<'a>, String> {
        if let Some(schema) = &self.avro {
            return Ok((
                readers.read(schema, &self.bytes)?,
                Cow::Borrowed(&schema.connect),
            ));
        }
        let mut value = parse_json(self.text()?)?;
        let is_wrapped = matches!(&value, Value::Object(members) if members.len() == 2)
            && value.get("payload").is_some()
            && value
                .get("schema")
                .is_some_and(|it| it.text_of("type").is_some() || *it == Value::Null);
        let schema = if is_wrapped {
            debezium::unwrap(&mut value)
        } else {
            Value::Null
        };
        Ok((value, Cow::Owned(schema)))
    }
}

pub(crate) fn read(
    input: &Input,
    messages: &[Message],
    context: &Context,
    events: &mut debezium::Stream,
    notes: &mut Notes,
    take: TakeRow,
) -> Result<()> {
    let (mut readers, mut deleted_key) = (Readers::default(), None);
    for (number, message) in (1..).zip(messages) {
        let here = |cause: String| Error::invalid(cause).context(input);
        let value = message
            .value
            .as_ref()
            .map(|it| it.decode(&mut readers))
            .transpose()
            .map_err(here)?;
        let is_events = context.options.is_debezium();
        match value.filter(|(value, _)| *value != Value::Null) {
            Some((event, schema)) if is_events => {
                for change in events.changes(event, &schema, context).map_err(here)? {
                    take(number, &change, notes)?;
                }
                deleted_key = message.key_bytes().filter(|_| events.has_just_deleted());
            }
            Some(row) => take(
                number,
                &Change::whole(members_of(row).map_err(here)?),
                notes,
            )?,
            // Debezium's tombstone repeats a delete. It counts where compaction has left only it.
            None if is_events
                && (deleted_key == message.key_bytes() || needs_whole_deletes(context)) => {}
            None => take(
                number,
                &delete_of(message, context, &mut readers).map_err(here)?,
                notes,
            )?,
        }
    }
    Ok(())
}

fn members_of<'a>((value, schema): Described<'a>) -> Result<Members<'a>, String> {
    match value {
        Value::Object(members) if members.is_empty() => Err("it has no field".to_owned()),
        Value::Object(members) if *schema == Value::Null => Ok(members),
        Value::Object(members) => decode_members(members, Some(&schema)),
        other => Err(format!("{other} is no object or record")),
    }
}

fn needs_whole_deletes(context: &Context) -> bool {
    !context.target.ordering.is_empty() || !context.target.key_scope().is_empty()
}

/// The key is a record of the key's columns, or the value of the only one.
fn delete_of<'a>(
    tombstone: &'a Message,
    context: &Context,
    readers: &mut Readers<'a>,
) -> Result<Change<'a>, String> {
    let key = tombstone
        .key
        .as_ref()
        .ok_or("it has neither a key nor a value")?;
    let members = match (key.decode(readers), &context.target.key[..]) {
        (_, []) => return Err("it is a tombstone, and the table has no key to delete by".to_owned()),
        _ if needs_whole_deletes(context) => return Err("it is a tombstone, which lacks the ordering or partition values that the table needs for a delete".to_owned()),
        (Ok(record @ (Value::Object(_), _)), _) => members_of(record)?,
        (Ok((value, _)), [column]) => vec![(column.clone().into(), value)],
        (Err(_), [column]) if key.avro.is_none() => vec![(column.clone().into(), Value::String(key.text()?.into()))],
        (Err(cause), _) => return Err(format!("the key of a tombstone: {cause}")),
        (Ok((value, _)), _) => return Err(format!("the key {value} of a tombstone does not name the table's key columns")),
    };
    Ok(Change::whole(members).marked(true, Caveat::None))
}
