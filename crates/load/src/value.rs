//! A value as a file has it, before it has a column's type.

use std::borrow::Cow;
use std::fmt::{self, Display};

use arrow::datatypes::DataType;

pub(crate) type Text<'a> = Cow<'a, str>;
pub(crate) type Members<'a> = Vec<(Text<'a>, Value<'a>)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Boolean(bool),
    /// A number of JSON, as it was written.
    Number(Text<'a>),
    /// A string of JSON.
    String(Text<'a>),
    /// A field of CSV, which may stand for any type.
    Cell(Text<'a>),
    Typed(Box<Typed<'a>>),
    List(Vec<Value<'a>>),
    Object(Members<'a>),
}

/// A value whose type the file states.
#[derive(Clone, Debug, PartialEq)]
pub struct Typed<'a> {
    pub kind: DataType,
    /// In a spelling that needs no clue to be read.
    pub value: Value<'a>,
    /// The number that stood for a date or time, for a column of integers.
    pub count: Option<i64>,
}

impl<'a> Value<'a> {
    pub fn plain(&self) -> &Self {
        match self {
            Self::Typed(typed) => &typed.value,
            other => other,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self.plain() {
            Self::Number(text) | Self::String(text) | Self::Cell(text) => Some(text),
            _ => None,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Object(members) = self.plain() else {
            return None;
        };
        let found = members.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value)
    }

    pub fn text_of(&self, name: &str) -> Option<&str> {
        self.get(name)?.text()
    }

    /// Leaves null in its place.
    pub fn take(&mut self, name: &str) -> Self {
        let Self::Object(members) = self else {
            return Self::Null;
        };
        let found = members.iter_mut().find(|(key, _)| key == name);
        found.map_or(Self::Null, |(_, value)| std::mem::take(value))
    }
}

/// For messages: quoted, and cut short.
impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text() {
            Some(text) => f.write_str(&quoted(text)),
            None => f.write_str(&cut_short(&crate::json::to_json(self))),
        }
    }
}

pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", cut_short(text))
}

fn cut_short(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}
