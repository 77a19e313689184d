//! The first pass over text files.

mod clues;
mod postgres;
mod scalar;
mod settle;
mod shape;
mod tally;

use std::fmt::{self, Display};

use grebe_base::{Error, Result};

pub(crate) use self::clues::Reading;
pub(crate) use self::shape::Keys;
use self::shape::{Kind, Struct};
use crate::build::Members;
use crate::notes::Notes;
use crate::text::{Context, TextFile};
use crate::value::{Text, Value, quoted};
use crate::{IS_DELETED, Input, debezium};

#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub input: &'a Input,
    /// Its place among the files.
    pub file: usize,
    pub line: u64,
    suggests_decimal_comma: bool,
}

impl<'a> Place<'a> {
    pub fn new(files: &'a [TextFile], file: usize, line: u64) -> Self {
        let TextFile { input, layout } = &files[file];
        Self {
            input,
            file,
            line,
            suggests_decimal_comma: layout
                .as_ref()
                .is_some_and(|it| it.suggests_decimal_comma()),
        }
    }

    pub fn refuse(&self, column: &str, cause: impl Display) -> Error {
        self.sight("").refuse(column, cause)
    }

    fn sight(&self, text: &str) -> Sighting {
        Sighting {
            file: self.input.to_string(),
            line: self.line,
            text: quoted(text),
        }
    }
}

/// A value that a message may have to point to. Displays as the value.
struct Sighting {
    file: String,
    line: u64,
    text: String,
}

impl Sighting {
    fn place(&self, column: &str) -> String {
        format!("{}, line {}, column {column}", self.file, self.line)
    }

    fn refuse(&self, column: &str, cause: impl Display) -> Error {
        Error::invalid(cause).context(self.place(column))
    }
}

impl Display for Sighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The columns, ready for their values, how many rows there are, and whether all are settled.
pub(crate) fn survey(
    files: &[TextFile],
    context: &Context,
    notes: &mut Notes,
) -> Result<(Members, u64, bool)> {
    let (mut row, mut rows, mut is_settled) = (Struct::of_table(context), 0, true);
    for file in 0..files.len() {
        observe_header(&mut row, files, file, context, notes)?;
    }
    let mut events = debezium::Stream::default();
    // How many columns the first row has, if all must have the same.
    let mut width = None;
    for (file, text) in files.iter().enumerate() {
        text.read(context, &mut events, notes, &mut |line, change, _| {
            let (at, members) = (Place::new(files, file, line), &change.members);
            is_settled &= change.is_settled();
            let given = row.observe("", members, at, context)?;
            rows += 1;
            let is_delete = |(name, value): &(Text, Value)| {
                name == IS_DELETED && *value == Value::Boolean(true)
            };
            if context.target.partial && text.layout.is_none() && !members.iter().any(is_delete) {
                let is_first_width = *width.get_or_insert(given) == given;
                if !is_first_width || given != row.fields.len() {
                    let odd = row.absent().or(row.fields.last()).map_or("", |it| &it.path);
                    return Err(at.refuse(
                        odd,
                        "--partial needs the same keys on every line, but only some have this one",
                    ));
                }
            }
            Ok(())
        })?;
    }
    check_flags_used(&row, context)?;
    note_unmatched(&row, &files[0].input, context, notes);
    Ok((
        settle::settle(row, files.len(), context, notes)?,
        rows,
        is_settled,
    ))
}

fn observe_header(
    row: &mut Struct,
    files: &[TextFile],
    file: usize,
    context: &Context,
    notes: &mut Notes,
) -> Result<()> {
    let TextFile {
        input,
        layout: Some(layout),
    } = &files[file]
    else {
        return Ok(());
    };
    let at = Place::new(files, file, layout.first_line());
    if layout.has_title {
        notes.add(
            input,
            &format!("left out what is above the header on line {}", at.line),
        );
    }
    let names = layout.names.iter().filter(|it| !it.is_empty());
    let header: Vec<_> = names.map(|name| (name.into(), Value::Null)).collect();
    let earlier = row.fields.len();
    row.observe("", &header, at, context)?;
    match (
        row.absent(),
        row.fields.get(earlier).filter(|_| earlier > 0),
    ) {
        (Some(absent), _) => Err(at.refuse(
            &absent.path,
            "an earlier file has it, and this one lacks it",
        )),
        (_, Some(added)) => {
            Err(at.refuse(&added.path, "this file has it, and an earlier one lacks it"))
        }
        _ => Ok(()),
    }
}

fn check_flags_used(row: &Struct, context: &Context) -> Result<()> {
    fn has(shape: &Struct, column: &str) -> bool {
        let has_below = |mut kind: &Kind| loop {
            match kind {
                Kind::List(item, _) | Kind::Map(item, _) => kind = &item.kind,
                Kind::Struct(inner) => break has(inner, column),
                Kind::Scalar(..) => break false,
            }
        };
        shape
            .keys
            .names()
            .any(|(key, _)| key.to_lowercase() == column.to_lowercase())
            || (shape.fields.iter())
                .any(|it| it.path.eq_ignore_ascii_case(column) || has_below(&it.kind))
    }
    context.options.check_columns_exist(|it| {
        row.fields.is_empty() || has(row, it) || context.options.names_folder(it, &context.folders)
    })
}

fn note_unmatched(row: &Struct, input: &Input, context: &Context, notes: &mut Notes) {
    let mut note = |names: Vec<&str>, what: &str| {
        if !names.is_empty() && !row.fields.is_empty() {
            notes.add(input, &format!("{what}: {}", names.join(", ")));
        }
    };
    let unknown = row.keys.names().filter(|(_, field)| field.is_none());
    note(
        unknown.map(|(key, _)| key.as_str()).collect(),
        "left out the columns that the table lacks",
    );
    if !context.target.partial && !context.target.deletes {
        let known = row.known.iter().flatten().map(|it| it.name().as_str());
        let absent = known
            .filter(|name| *name != IS_DELETED && !row.fields.iter().any(|it| it.name == *name))
            .filter(|name| !context.options.names_folder(name, &context.folders));
        note(
            absent.collect(),
            "these columns become NULL or their default, where --partial would keep their stored values",
        );
    }
}
