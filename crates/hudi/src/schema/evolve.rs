//! Changing a table's columns. No file is rewritten: readers find each column by its id.

use arrow::datatypes::{DataType, Fields};
use grebe_base::{Error, Result};

use super::history::{Source, Version};
use super::names::stored_name;
use super::{Column, ColumnType, IS_DELETED, TableSchema, column};
use crate::{InstantTime, KeyGenerator, TableConfig};

/// A path goes through struct fields, a list's `element` and a map's `value`, ignoring case.
#[derive(Clone, Debug)]
pub enum ColumnChange {
    Add {
        path: Vec<String>,
        kind: DataType,
        place: Place,
    },
    Drop {
        path: Vec<String>,
    },
    Rename {
        path: Vec<String>,
        to: String,
    },
    Widen {
        path: Vec<String>,
        to: DataType,
    },
    DropNotNull {
        path: Vec<String>,
    },
}

/// Among the columns of the same struct.
#[derive(Clone, Debug)]
pub enum Place {
    Last,
    First,
    After(String),
}

impl ColumnChange {
    fn path(&self) -> &[String] {
        match self {
            Self::Add { path, .. }
            | Self::Drop { path }
            | Self::Rename { path, .. }
            | Self::Widen { path, .. }
            | Self::DropNotNull { path } => path,
        }
    }
}

impl TableSchema {
    /// The schema from the instant `at` on, and notes for the user. Refuses a change that would lose
    /// or misread values.
    pub fn evolve(
        &self,
        config: &TableConfig,
        changes: &[ColumnChange],
        at: InstantTime,
    ) -> Result<(Self, Vec<String>)> {
        let mut root = ColumnType::Struct(self.user_columns().to_vec());
        let mut next_id = self.0.stored.next_id;
        for change in changes {
            apply(&mut root, config, change, &mut next_id)
                .map_err(|it| it.context(format_args!("column {}", change.path().join("."))))?;
        }
        let columns = root.children().to_vec();

        // Names are enough for Spark while they and the ids say the same of every file in use.
        let mut confusion = confused_name(&columns, self.user_columns());
        for version in self.versions().rev().take_while(|it| !it.needs_ids) {
            confusion = confusion.or_else(|| confused_name(&columns, &version.columns));
            if version.source == Source::Rewrite {
                break;
            }
        }
        let version = Version {
            columns,
            since: Some(at),
            source: Source::Own,
            needs_ids: confusion.is_some() || self.current().needs_ids,
        };
        let note = version.needs_ids.then(|| {
            let cause = confusion.as_deref().unwrap_or("its columns have ids");
            format!(
                "{cause}: Spark must set hoodie.schema.on.read.enable=true to read or write this \
                 table correctly, until ALTER TABLE {} REWRITE has written its files again",
                config.name
            )
        });
        let evolved = self.followed_by(version, next_id);
        Self::from_arrow(evolved.columns())?;
        KeyGenerator::new(config, &evolved)?;
        Ok((evolved, Vec::from_iter(note)))
    }
}

/// Why matching `now` with a file of `then` by name would go wrong.
fn confused_name(now: &[Column], then: &[Column]) -> Option<String> {
    now.iter().find_map(|column| {
        let name = &column.name;
        match then.iter().find(|old| old.id == column.id) {
            Some(old) if old.name != *name => {
                Some(format!("{name} is called {} in older files", old.name))
            }
            Some(old) => confused_name(column.kind.children(), old.kind.children()),
            None => (then
                .iter()
                .any(|old| stored_name(&old.name).eq_ignore_ascii_case(&stored_name(name))))
            .then(|| format!("older files have another column called {name}")),
        }
    })
}

fn apply(
    root: &mut ColumnType,
    config: &TableConfig,
    change: &ColumnChange,
    next_id: &mut u32,
) -> Result<()> {
    let Some((name, outer)) = change.path().split_last() else {
        return Err(Error::invalid("it has no name"));
    };
    let mut parent = root;
    for step in outer {
        if matches!(parent, ColumnType::KeyedMap(_)) {
            return Err(Error::invalid(format!(
                "the parts of a {parent} cannot be changed"
            )));
        }
        let at = position(parent.children(), step)?;
        parent = &mut parent.children_mut()[at].kind;
    }
    let role = role_of(config, change.path());
    match change {
        ColumnChange::Add { kind, place, .. } => {
            let siblings = fields_of(parent)?;
            check_free(siblings, name)?;
            let at = match place {
                Place::First => 0,
                Place::Last => siblings.len(),
                Place::After(other) => position(siblings, other)? + 1,
            };
            let field = Fields::from(vec![column::declared_field(name, kind.clone())]);
            siblings.splice(at..at, column::from_fields(&field, next_id)?);
        }
        ColumnChange::Drop { .. } => {
            let siblings = fields_of(parent)?;
            let at = position(siblings, name)?;
            refuse_for(role, "dropped")?;
            if siblings.len() == 1 {
                return Err(Error::invalid("the only one left cannot be dropped"));
            }
            siblings.remove(at);
        }
        ColumnChange::Rename { to, .. } => {
            let siblings = fields_of(parent)?;
            let at = position(siblings, name)?;
            refuse_for(role, "renamed")?;
            if outer.is_empty() && [name, to].iter().any(|it| is_delete_mark(it)) {
                return Err(Error::invalid(format!(
                    "{IS_DELETED} marks deletes, so no rename can give or take that name"
                )));
            }
            if !to.eq_ignore_ascii_case(name) {
                check_free(siblings, to)?;
            }
            siblings[at].name.clone_from(to);
        }
        ColumnChange::Widen { to, .. } => {
            let at = position(parent.children(), name)?;
            let kind = &mut parent.children_mut()[at].kind;
            let to = column::from_field(&column::declared_field(name, to.clone()), &mut 0, 0)?;
            if !keeps_text(kind, &to) {
                refuse_for(role, "given a type in which its values read differently")?;
            }
            widen(kind, &to)?;
        }
        ColumnChange::DropNotNull { .. } => {
            let at = position(parent.children(), name)?;
            parent.children_mut()[at].nullable = true;
        }
    }
    Ok(())
}

fn is_delete_mark(name: &str) -> bool {
    name.eq_ignore_ascii_case(IS_DELETED)
}

fn position(siblings: &[Column], name: &str) -> Result<usize> {
    let found = (siblings.iter()).position(|it| it.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| Error::invalid(format!("there is no column or field {name}")))
}

fn check_free(siblings: &[Column], name: &str) -> Result<()> {
    match position(siblings, name) {
        Ok(_) => Err(Error::invalid(format!("{name} already exists"))),
        Err(_) => Ok(()),
    }
}

fn fields_of(parent: &mut ColumnType) -> Result<&mut Vec<Column>> {
    match parent {
        ColumnType::Struct(columns) => Ok(columns),
        other => Err(Error::invalid(format!(
            "only a struct has fields to change, and this is in {other}"
        ))),
    }
}

/// What the table uses the column for, if Hudi's settings name it.
fn role_of(config: &TableConfig, path: &[String]) -> Option<&'static str> {
    let buckets = config.buckets.as_ref().map_or(&[][..], |it| &it.fields);
    let roles = [
        ("key", &config.key_fields[..]),
        ("partition", &config.partition_fields),
        ("ordering", &config.ordering_fields),
        ("ordering", &config.dialect.unused_ordering),
        ("bucket", buckets),
    ];
    let is_named = |field: &String| matches!(path, [name] if name.eq_ignore_ascii_case(field));
    let (role, _) = roles.iter().find(|(_, it)| it.iter().any(is_named))?;
    Some(role)
}

fn refuse_for(role: Option<&str>, what: &str) -> Result<()> {
    role.map_or(Ok(()), |role| {
        Err(Error::invalid(format!(
            "it is one of the table's {role} columns, which cannot be {what}"
        )))
    })
}

/// Then keys, folders, buckets and the order of values all stay as they are.
fn keeps_text(from: &ColumnType, to: &ColumnType) -> bool {
    match (from, to) {
        (ColumnType::Decimal { scale: from, .. }, ColumnType::Decimal { scale: to, .. }) => {
            from == to
        }
        _ => from == to || (digits(from).is_some() && digits(to).is_some()),
    }
}

/// Of the greatest value of an integer type.
fn digits(kind: &ColumnType) -> Option<u8> {
    match kind {
        ColumnType::Int8 => Some(3),
        ColumnType::Int16 => Some(5),
        ColumnType::Int32 => Some(10),
        ColumnType::Int64 => Some(19),
        _ => None,
    }
}

/// A nested type is widened part by part, and keeps its ids and what may be null.
fn widen(kind: &mut ColumnType, to: &ColumnType) -> Result<()> {
    use ColumnType::{Decimal, Float32, Float64, List, Map, String, Struct};
    let same_names = |(one, other): (&Column, &Column)| one.name.eq_ignore_ascii_case(&other.name);
    if let (List(_), List(_)) | (Map(_), Map(_)) | (Struct(_), Struct(_)) = (&*kind, to)
        && kind.children().len() == to.children().len()
        && kind.children().iter().zip(to.children()).all(same_names)
    {
        let mut pairs = kind.children_mut().iter_mut().zip(to.children());
        return pairs.try_for_each(|(child, to)| widen(&mut child.kind, &to.kind));
    }
    let holds_every_value = match (&*kind, digits(kind), to) {
        (Float32, _, Float64) | (_, Some(_), String) => true,
        (_, Some(digits), Float32) => digits <= 5,
        (_, Some(digits), Float64) => digits <= 10,
        (_, Some(digits), Decimal { precision, scale }) => digits <= precision - scale,
        (_, Some(from), _) => digits(to).is_some_and(|to| from <= to),
        (
            &Decimal { precision, scale },
            _,
            &Decimal {
                precision: to_precision,
                scale: to_scale,
            },
        ) => scale <= to_scale && precision - scale <= to_precision - to_scale,
        _ => kind == to,
    };
    if !holds_every_value {
        return Err(Error::invalid(format!(
            "{kind} cannot be changed to {to}: a type can only be widened to one that holds every \
             value of it"
        )));
    }
    *kind = to.clone();
    Ok(())
}
