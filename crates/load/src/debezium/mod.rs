//! Debezium's change events, as its JSON converter writes them.

mod encodings;

use crate::IS_DELETED;
use crate::names::find_name;
use crate::text::Context;
use crate::value::{Members, Text, Value, quoted};

/// Sent for a large value that an update left alone, as text and as base64.
const UNAVAILABLE: [&str; 2] = [
    "__debezium_unavailable_value",
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
];

/// What the events so far had in common.
#[derive(Default)]
pub(crate) struct Stream {
    table: Option<String>,
}

pub(crate) fn is_event(value: &Value) -> bool {
    let payload = value
        .get("payload")
        .filter(|_| value.get("schema").is_some())
        .unwrap_or(value);
    payload.text_of("op").is_some()
        && payload.get("before").is_some()
        && payload.get("after").is_some()
}

pub(crate) fn lacks_schema(event: &Value) -> bool {
    is_event(event) && !matches!(event.get("schema"), Some(Value::Object(_)))
}

impl Stream {
    /// The upserts and deletes that apply the event, in order.
    pub fn rows<'a>(
        &mut self,
        mut event: Value<'a>,
        context: &Context,
    ) -> Result<Vec<Members<'a>>, String> {
        let schema = event.take("schema");
        if event.get("payload").is_some() {
            event = event.take("payload");
        }
        // A tombstone follows each delete, for Kafka's own compaction.
        if event == Value::Null {
            return Ok(Vec::new());
        }
        let is_delete =
            match event.text_of("op") {
                Some("c" | "r" | "u") => false,
                Some("d") => true,
                Some("t") => return Err(
                    "a truncate cannot be applied: run TRUNCATE TABLE, and load the events after \
                 this one with --skip-lines"
                        .to_owned(),
                ),
                Some(other) => return Err(format!("the op {} is not c, r, u or d", quoted(other))),
                None => return Err(
                    "it has no op, so it is no change event; --format jsonl loads rows that are \
                 unwrapped"
                        .to_owned(),
                ),
            };
        self.check_one_table(&event)?;
        let (before, after) = (
            image(&mut event, &schema, "before", context)?,
            image(&mut event, &schema, "after", context)?,
        );
        let marked = |mut row: Members<'a>, is_deleted| {
            row.push((IS_DELETED.into(), Value::Boolean(is_deleted)));
            row
        };
        let roles = Roles(context);
        Ok(match (is_delete, before, after) {
            (true, Some(before), _) => {
                roles.check_can_delete(&before)?;
                vec![marked(before, true)]
            }
            (false, before, Some(after)) => {
                check_available(&after)?;
                let moved = before.filter(|before| roles.is_moved(before, &after));
                moved
                    .iter()
                    .try_for_each(|before| roles.check_can_delete(before))?;
                let delete = moved.map(|before| marked(before, true));
                delete.into_iter().chain([marked(after, false)]).collect()
            }
            (true, None, _) => {
                return Err("the delete has no `before`, so its key is unknown".to_owned());
            }
            (false, _, None) => return Err("the event has no `after`".to_owned()),
        })
    }

    fn check_one_table(&mut self, event: &Value) -> Result<(), String> {
        let Some(table) = event.get("source").and_then(|it| it.text_of("table")) else {
            return Ok(());
        };
        match self.table.get_or_insert_with(|| table.to_owned()) {
            first if first == table => Ok(()),
            first => Err(format!(
                "this event is of the table {table}, and earlier ones of {first}: load \
                 one table's events at a time"
            )),
        }
    }
}

/// The row on one `side` of the change, with the columns that come from the envelope.
fn image<'a>(
    event: &mut Value<'a>,
    schema: &Value,
    side: &str,
    context: &Context,
) -> Result<Option<Members<'a>>, String> {
    let mut row = match event.take(side) {
        Value::Null => return Ok(None),
        Value::Object(row) => encodings::decode_members(row, encodings::field(schema, side))?,
        other => return Err(format!("`{side}` is {other}, not an object")),
    };
    let table = context.target.columns.iter().flatten().map(|it| it.name());
    for name in table.chain(&context.target.ordering) {
        let value = match name.strip_prefix("__source_") {
            Some(field) => event.get("source").and_then(|source| source.get(field)),
            None => name.strip_prefix("__").and_then(|field| event.get(field)),
        };
        if let Some(value) = value.filter(|_| !row.iter().any(|(key, _)| key == name)) {
            row.push((name.clone().into(), value.clone()));
        }
    }
    Ok(Some(row))
}

fn check_available(row: &Members) -> Result<(), String> {
    let is_unavailable = |value: &Value| {
        match value {
            Value::List(items) => items.first().and_then(Value::text),
            _ => value.text(),
        }
        .is_some_and(|text| UNAVAILABLE.contains(&text))
    };
    match row.iter().find(|(_, value)| is_unavailable(value)) {
        Some((column, _)) => Err(format!(
            "column {column}: the source left its value out. Set REPLICA IDENTITY FULL on \
             the source table"
        )),
        None => Ok(()),
    }
}

/// What the table makes of a row's columns.
struct Roles<'a>(&'a Context);

impl Roles<'_> {
    fn is_among(&self, key: &str, columns: &[String]) -> bool {
        find_name(self.0.renamed(key), columns.iter().map(String::as_str)).is_some()
    }

    fn value<'a>(&self, row: &'a Members, column: &String) -> Option<&'a Value<'a>> {
        let found = row.iter().find(|(key, _)| key == column);
        let found = found.or_else(|| {
            row.iter()
                .find(|(key, _)| self.is_among(key, std::slice::from_ref(column)))
        });
        found.map(|(_, value)| value.plain())
    }

    /// PostgreSQL's default sends the key alone, with nulls or zeros for the other columns.
    fn has_only_key(&self, row: &Members) -> bool {
        let is_filler = |(key, value): &(Text, Value)| {
            let is_zero = |text: &str| {
                ["", "0", "0.0", "AA=="].contains(&text) || text.starts_with("1970-01-01")
            };
            matches!(value.plain(), Value::Null | Value::Boolean(false))
                || value.text().is_some_and(is_zero)
                || key.starts_with("__")
                || self.is_among(key, &self.0.target.key)
        };
        row.iter().all(is_filler)
    }

    /// The partition columns that are needed to find a key's row.
    fn scope(&self) -> &[String] {
        let target = &self.0.target;
        if target.is_key_table_wide {
            &[]
        } else {
            &target.partition
        }
    }

    fn is_moved(&self, before: &Members, after: &Members) -> bool {
        let differs = |column| {
            self.value(before, column)
                .is_some_and(|old| Some(old) != self.value(after, column))
        };
        let is_rekeyed =
            |column| differs(column) && self.value(before, column) != Some(&Value::Null);
        self.0.target.key.iter().any(is_rekeyed)
            || (self.scope().iter().any(differs) && !self.has_only_key(before))
    }

    /// A delete with a made-up partition or ordering value would delete nothing.
    fn check_can_delete(&self, before: &Members) -> Result<(), String> {
        let target = &self.0.target;
        let is_sent =
            |column: &&String| column.starts_with("__") || self.is_among(column, &target.key);
        let mut needed = self
            .scope()
            .iter()
            .chain(&target.ordering)
            .filter(|it| !is_sent(it));
        match needed.next() {
            Some(column) if self.has_only_key(before) => Err(format!(
                "column {column}: the table needs it to apply a delete, but `before` has only the \
                 key. Set REPLICA IDENTITY FULL on the source table, or load into a table with a \
                 PRIMARY KEY that is ordered by __source_lsn or not at all"
            )),
            _ => Ok(()),
        }
    }
}
