//! What is known of one column, or of one field within it.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Fields};
use grebe_base::Result;

use super::clues::Clues;
use super::tally::Tally;
use super::{Place, scalar};
use crate::IS_DELETED;
use crate::names::{column_name, find_name};
use crate::scalars::parse_nested;
use crate::text::Context;
use crate::types::type_name;
use crate::value::{Text, Value, quoted};

/// More than this are data, as in an object whose keys are ids.
const MAX_FIELDS: usize = 4096;

pub(super) struct Shape {
    pub name: String,
    /// From the column down, with dots.
    pub path: String,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// Its type is `None` until it is inferred. It has clues for each file.
    Scalar(Option<DataType>, Box<Tally>, Vec<Clues>),
    /// With whether its type is known.
    List(Box<Shape>, bool),
    /// With the type of its keys.
    Map(Box<Shape>, DataType),
    Struct(Struct),
}

#[derive(Default)]
pub(super) struct Struct {
    pub fields: Vec<Shape>,
    pub keys: Keys,
    /// The table's own.
    pub known: Option<Fields>,
    /// For each field, the number of the last object that had it.
    last_seen: Vec<u64>,
    objects: u64,
}

/// For each key of the files, its field. `None` if it is left out.
#[derive(Default)]
pub(crate) struct Keys {
    /// In the order in which they first came, which is mostly that of every row.
    ordered: Vec<(String, Option<usize>)>,
    by_name: HashMap<String, Option<usize>>,
}

impl Keys {
    pub fn find(&self, position: usize, key: &str) -> Option<Option<usize>> {
        match self.ordered.get(position) {
            Some((usual, field)) if usual == key => Some(*field),
            _ => self.by_name.get(key).copied(),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &(String, Option<usize>)> {
        self.ordered.iter()
    }
}

impl Shape {
    fn new(name: &str, path: String, kind: Option<&DataType>) -> Self {
        let inner = |kind| Box::new(Self::new(name, path.clone(), Some(kind)));
        let kind = match kind {
            Some(DataType::List(item)) => Kind::List(inner(item.data_type()), true),
            Some(DataType::Map(entry, _)) => match entry.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => {
                    Kind::Map(inner(pair[1].data_type()), pair[0].data_type().clone())
                }
                other => Kind::Map(inner(other), DataType::Utf8),
            },
            Some(DataType::Struct(known)) => {
                let fields = known.iter().map(|it| {
                    Self::new(
                        it.name(),
                        format!("{path}.{}", it.name()),
                        Some(it.data_type()),
                    )
                });
                Kind::Struct(Struct {
                    fields: fields.collect(),
                    known: Some(known.clone()),
                    ..Struct::default()
                })
            }
            scalar => Kind::Scalar(scalar.cloned(), Box::default(), Vec::new()),
        };
        Self {
            name: name.to_owned(),
            path,
            kind,
        }
    }

    fn observe(&mut self, value: &Value, at: Place, context: &Context) -> Result<()> {
        let path = &self.path;
        if let Kind::Scalar(None, tally, _) = &self.kind
            && tally.is_empty()
        {
            match value {
                Value::List(_) => {
                    self.kind =
                        Kind::List(Box::new(Self::new(&self.name, path.clone(), None)), false)
                }
                Value::Object(_) => self.kind = Kind::Struct(Struct::default()),
                _ => {}
            }
        }
        let mixed =
            || {
                at.refuse(path, format!(
            "{value} has another form than the column's earlier values: give --column-type \
             {path}=STRING to load it as JSON text"
        ))
            };
        match (&mut self.kind, value) {
            (Kind::Scalar(None, tally, _), Value::Typed(typed)) => {
                tally.state(&typed.kind).map_err(|it| at.refuse(path, it))
            }
            _ if context.is_null(value) => Ok(()),
            (Kind::Scalar(None, ..), Value::List(_) | Value::Object(_)) => Err(mixed()),
            (Kind::Scalar(kind, tally, clues), _) => {
                clues.resize_with(clues.len().max(at.file + 1), Clues::default);
                match kind {
                    Some(kind) => scalar::note_clues(value, kind, &mut clues[at.file], at, context),
                    None => scalar::tally(value, tally, &mut clues[at.file], at, context),
                }
                Ok(())
            }
            (Kind::List(item, _), Value::List(items)) => items
                .iter()
                .try_for_each(|it| item.observe(it, at, context)),
            (Kind::Map(item, _), Value::Object(entries)) => entries
                .iter()
                .try_for_each(|it| item.observe(&it.1, at, context)),
            (Kind::Struct(fields), Value::Object(members)) => {
                fields.observe(path, members, at, context).map(drop)
            }
            (Kind::List(_, false) | Kind::Struct(Struct { known: None, .. }), _) => Err(mixed()),
            // What does not fit a known type is refused when the batches are built.
            (kind, _) => match value
                .text()
                .and_then(|text| parse_nested(text, matches!(kind, Kind::List(..))).ok())
            {
                Some(nested @ (Value::List(_) | Value::Object(_))) => {
                    self.observe(&nested, at, context)
                }
                _ => Ok(()),
            },
        }
    }
}

impl Struct {
    pub fn of_table(context: &Context) -> Self {
        Self {
            known: context.target.columns.clone(),
            ..Self::default()
        }
    }

    /// Returns how many fields have a member. `path` is empty for a row.
    pub fn observe(
        &mut self,
        path: &str,
        members: &[(Text, Value)],
        at: Place,
        context: &Context,
    ) -> Result<usize> {
        self.objects += 1;
        let mut given = 0;
        for (position, (key, value)) in members.iter().enumerate() {
            let found = match self.keys.find(position, key) {
                Some(found) => found,
                None => self.add_key(path, key, at, context)?,
            };
            let Some(index) = found else { continue };
            let field = &mut self.fields[index];
            if std::mem::replace(&mut self.last_seen[index], self.objects) == self.objects {
                let cause = format!(
                    "{} gives it a second time; --rename tells two columns apart",
                    quoted(key)
                );
                return Err(at.refuse(&field.path, cause));
            }
            field.observe(value, at, context)?;
            given += 1;
        }
        Ok(given)
    }

    /// A field that the last object did not have.
    pub fn absent(&self) -> Option<&Shape> {
        let mut fields = self.fields.iter().zip(&self.last_seen);
        fields.find_map(|(field, seen)| (*seen != self.objects).then_some(field))
    }

    fn add_key(
        &mut self,
        path: &str,
        key: &str,
        at: Place,
        context: &Context,
    ) -> Result<Option<usize>> {
        if self.keys.ordered.len() == MAX_FIELDS {
            return Err(at.refuse(if path.is_empty() { key } else { path }, format!(
                "there are more than {MAX_FIELDS} different keys; --column-type COL=STRING loads \
                 an object as JSON text"
            )));
        }
        let field = self.field_for(path, key, at, context)?;
        self.last_seen.resize(self.fields.len(), 0);
        self.keys.ordered.push((key.to_owned(), field));
        self.keys.by_name.insert(key.to_owned(), field);
        Ok(field)
    }

    fn field_for(
        &mut self,
        path: &str,
        key: &str,
        at: Place,
        context: &Context,
    ) -> Result<Option<usize>> {
        let is_row = path.is_empty();
        let wanted = if is_row {
            context.options.renamed(key)
        } else {
            key
        };
        let below = |name: &str| {
            if is_row {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            }
        };
        let known = self.known.as_ref().map_or(&[][..], |it| it);
        let names = known.iter().map(|it| it.name().as_str());
        let (name, kind) = match find_name(wanted, names.clone()) {
            Some(place) => (
                known[place].name().clone(),
                Some(known[place].data_type().clone()),
            ),
            None if is_row && wanted.eq_ignore_ascii_case(IS_DELETED) => {
                (IS_DELETED.to_owned(), Some(DataType::Boolean))
            }
            None if self.known.is_none() || context.target.add_columns => {
                let unfit = || {
                    at.refuse(
                        &below(key),
                        format!("a column needs a name: give --rename {}=NAME", quoted(key)),
                    )
                };
                (column_name(wanted).ok_or_else(unfit)?, None)
            }
            None if context.options.ignore_unknown => return Ok(None),
            None => {
                let renaming = if is_row {
                    "--rename to load it into another, "
                } else {
                    ""
                };
                return Err(at.refuse(
                    &below(key),
                    format!(
                        "the table has no such column, only {}. Give --add-columns to add it, {renaming}or --ignore-unknown \
                         to leave it out",
                        names.collect::<Vec<_>>().join(", ")
                    ),
                ));
            }
        };
        if let Some(place) = self
            .fields
            .iter()
            .position(|it| it.name.eq_ignore_ascii_case(&name))
        {
            return Ok(Some(place));
        }
        // A later file may spell a new column in its own way.
        let spelled = find_name(&name, self.fields.iter().map(|it| it.name.as_str()));
        if let Some(place) = spelled
            .filter(|it| kind.is_none() && at.file > 0 && self.last_seen[*it] != self.objects)
        {
            return Ok(Some(place));
        }
        let path = below(&name);
        let mut chosen = context.options.column_type.iter();
        let chosen = chosen.find(|(column, _)| column.eq_ignore_ascii_case(&path) || column == key);
        if let (Some((_, chosen)), Some(kind)) = (chosen, &kind)
            && chosen != kind
        {
            let cause = format!(
                "--column-type is for new columns, and the table has it as {}",
                type_name(kind)
            );
            return Err(at.refuse(&path, cause));
        }
        let kind = kind.as_ref().or(chosen.map(|(_, kind)| kind));
        self.fields.push(Shape::new(&name, path, kind));
        Ok(Some(self.fields.len() - 1))
    }
}
