//! Debezium's change events, as its JSON converter writes them.
//!
//! Each event becomes upserts and deletes, which depend on no other row. But a [`Change`] may name
//! only some of its columns, or have a [`Caveat`]. [`CurrentRows`] settles those from the row that
//! the key has by then.

mod current;
mod encodings;
mod placeholders;
mod roles;
mod source;
mod versions;

pub(crate) use self::current::{CurrentRows, Unsettled};
pub(crate) use self::encodings::decode_members;
use self::placeholders::is_placeholder;
use self::roles::{Roles, is_filler};
use self::source::Source;
use crate::IS_DELETED;
use crate::text::Context;
use crate::value::{Members, Text, Value, quoted};

/// The connectors whose `before` always has every column.
const WHOLE_ROW_CONNECTORS: [&str; 3] = ["mysql", "mariadb", "sqlserver"];

/// One row to write.
#[derive(Default)]
pub(crate) struct Change<'a> {
    pub members: Members<'a>,
    /// The places of the members that keep their values. Each is null, or has a value to fall back on.
    pub unchanged: Vec<usize>,
    pub caveat: Caveat,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Caveat {
    #[default]
    None,
    /// A delete whose partition and ordering values may be the columns' defaults, and not the row's.
    MayHaveDefaults,
    /// Its unchanged values are those of the row that the change before it deletes.
    Moved,
    /// It is as new as its key's row, unless that has an LSN above this one.
    NoLsn(Option<i64>),
}

impl<'a> Change<'a> {
    pub fn whole(members: Members<'a>) -> Self {
        Self {
            members,
            ..Self::default()
        }
    }

    pub fn is_settled(&self) -> bool {
        self.unchanged.is_empty() && self.caveat == Caveat::None
    }

    pub fn marked(mut self, is_deleted: bool, caveat: Caveat) -> Self {
        (self.members).push((IS_DELETED.into(), Value::Boolean(is_deleted)));
        Self { caveat, ..self }
    }
}

/// The events of one table, in order.
#[derive(Default)]
pub(crate) struct Stream {
    source: Source,
    /// If the last event was a delete, its LSN.
    deleted_at: Option<Option<String>>,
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

/// Leaves only the payload of what Kafka Connect has wrapped, and gives its schema, or null.
pub(crate) fn unwrap<'a>(value: &mut Value<'a>) -> Value<'a> {
    let schema = value.take("schema");
    if value.get("payload").is_some() {
        *value = value.take("payload");
    }
    schema
}

pub(crate) fn lacks_schema(event: &Value) -> bool {
    is_event(event) && !matches!(event.get("schema"), Some(Value::Object(_)))
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Create,
    Read,
    Update,
    Delete,
}

impl Operation {
    fn of(event: &Value) -> Result<Self, String> {
        match event.text_of("op") {
            Some("c") => Ok(Self::Create),
            Some("r") => Ok(Self::Read),
            Some("u") => Ok(Self::Update),
            Some("d") => Ok(Self::Delete),
            Some("t") => Err(
                "a truncate cannot be applied: run TRUNCATE TABLE, and load the events after \
                 this one with --skip-lines"
                    .to_owned(),
            ),
            Some(other) => Err(format!("the op {} is not c, r, u or d", quoted(other))),
            None => Err(
                "it has no op, so it is no change event; --format jsonl loads rows that are \
                 unwrapped"
                    .to_owned(),
            ),
        }
    }
}

impl Stream {
    pub fn has_just_deleted(&self) -> bool {
        self.deleted_at.is_some()
    }

    /// The upserts and deletes that apply the event, in order.
    pub fn changes<'a>(
        &mut self,
        mut event: Value<'a>,
        schema: &Value,
        context: &Context,
    ) -> Result<Vec<Change<'a>>, String> {
        // A tombstone follows each delete, for Kafka's own compaction.
        if event == Value::Null {
            return Ok(Vec::new());
        }
        let operation = Operation::of(&event)?;
        let (mut before, mut after) = (
            image(&mut event, schema, "before", context)?,
            image(&mut event, schema, "after", context)?,
        );
        let source = event.take("source");
        self.source.check_one_table(&source)?;
        let order = (self.source).order(&source, operation == Operation::Read, &context.target);
        (before.iter_mut().chain(&mut after)).for_each(|it| order.apply(&mut it.members));
        // A change of key comes as a delete and a create, with one LSN.
        let at = Some(source.text_of("lsn").map(str::to_owned));
        let has_new_key = operation == Operation::Create && self.deleted_at == at;
        self.deleted_at = at.filter(|_| operation == Operation::Delete);

        let roles = Roles {
            context,
            is_before_whole: (before.as_ref())
                .is_some_and(|it| is_whole(&it.members, &source, schema)),
        };
        let delete = |before: Change<'a>| {
            let caveat = roles.check_can_delete(&before.members)?;
            Ok::<_, String>(Change::whole(before.members).marked(true, caveat))
        };
        if operation == Operation::Delete {
            let before = before.ok_or("the delete has no `before`, so its key is unknown")?;
            return Ok(vec![delete(before)?]);
        }
        let mut after = after.ok_or("the event has no `after`")?;
        take_from_before(&mut after, before.as_ref(), &roles)?;
        let moved = before.filter(|it| roles.is_moved(&it.members, &after.members));
        let caveat = match (has_new_key || moved.is_some()) && !after.unchanged.is_empty() {
            true => Caveat::Moved,
            false => order.caveat,
        };
        let changes = moved.map(delete).transpose()?.into_iter();
        Ok(changes.chain([after.marked(false, caveat)]).collect())
    }
}

/// The row on one `side` of the change, with the columns that come from the envelope.
fn image<'a>(
    event: &mut Value<'a>,
    schema: &Value,
    side: &str,
    context: &Context,
) -> Result<Option<Change<'a>>, String> {
    let mut row = match event.take(side) {
        Value::Null => return Ok(None),
        Value::Object(row) => row,
        other => return Err(format!("`{side}` is {other}, not an object")),
    };
    let unchanged: Vec<_> = (0..row.len())
        .filter(|place| is_placeholder(&row[*place].1))
        .collect();
    (unchanged.iter()).for_each(|place| row[*place].1 = Value::Null);
    let mut row = decode_members(row, encodings::field(schema, side))?;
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
    Ok(Some(Change {
        unchanged,
        ..Change::whole(row)
    }))
}

/// In a `before` with only the key, a column that may be null and has no default is null.
fn is_whole(before: &Members, source: &Value, schema: &Value) -> bool {
    let row = encodings::field(schema, "before");
    let shows_value = |(key, value): &(Text, Value)| {
        row.and_then(|it| encodings::field(it, key))
            .is_some_and(|field| {
                field.get("optional") == Some(&Value::Boolean(true))
                    && field.get("default").is_none()
                    && !is_filler(value)
            })
    };
    (source.text_of("connector")).is_some_and(|it| WHOLE_ROW_CONNECTORS.contains(&it))
        || before.iter().any(shows_value)
}

/// `before` has a large key even where `after` lacks it. Its other values may be made up.
fn take_from_before<'a>(
    after: &mut Change<'a>,
    before: Option<&Change<'a>>,
    roles: &Roles,
) -> Result<(), String> {
    for place in std::mem::take(&mut after.unchanged) {
        let (key, value) = &mut after.members[place];
        let mut old = before.iter().flat_map(|it| &it.members);
        let old = old.find(|(name, old)| name == key && !is_filler(old));
        old.inspect(|(_, old)| *value = old.clone());
        match (old, roles.is_key(key)) {
            (None, true) => return Err(format!("column {key}: the source left the key out")),
            (Some(_), is_key) if is_key || roles.is_before_whole => {}
            _ => after.unchanged.push(place),
        }
    }
    Ok(())
}
