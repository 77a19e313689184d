//! From a field to its value.
//!
//! Text without quotes is tidied, as people type it carelessly. Text in quotes is not. Nor is a key,
//! since two keys must not become one.

use std::borrow::Cow;

use arrow::datatypes::DataType;
use icu_normalizer::ComposingNormalizerBorrowed;

use super::layout::is_value;
use super::records::Field;
use super::{Layout, is_total};
use crate::names::find_name;
use crate::text::Context;
use crate::value::{Value, quoted};

const SPACES: [char; 2] = [' ', '\t'];

/// Whether `text` loads back unchanged from the column `name` only if it is written in quotes.
pub fn needs_quotes(text: &str, name: Option<&str>) -> bool {
    let is_padding = |it: char| it.is_whitespace() || it == '\u{feff}';
    text.is_empty()
        || text.contains([',', '"', '\n', '\r'])
        || text.starts_with(is_padding)
        || text.ends_with(is_padding)
        || text == "\\N"
        || name.is_some_and(|name| name == text || is_total(text))
        || with_accents_joined(text).is_some()
}

/// How the fields of one column are read.
pub(super) struct Cells<'a> {
    tidies: bool,
    quotes_all: bool,
    /// Its text tells rows apart.
    is_key: bool,
    is_known_text: bool,
    /// The column's name, with any spaces that the header has around it.
    heading: &'a str,
}

impl<'a> Cells<'a> {
    pub fn all(layout: &'a Layout, context: &Context) -> Vec<Self> {
        let target = &context.target;
        let of = |heading: &'a String| {
            let name = context.options.renamed(heading.trim());
            let identity = target.key.iter().chain(target.key_scope());
            let known = target.column(name).map(|it| it.data_type());
            Self {
                tidies: !context.options.exact_text,
                quotes_all: layout.quotes_all,
                is_key: find_name(name, identity.map(String::as_str)).is_some()
                    && known.is_none_or(|it| *it == DataType::Utf8),
                is_known_text: known.is_some(),
                heading,
            }
        };
        layout.headings.iter().map(of).collect()
    }

    pub fn value<'f>(
        &self,
        field: Field<'f>,
        mut note: impl FnMut(&str),
    ) -> Result<Value<'f>, String> {
        let (text, bare) = (field.text, field.text.trim_matches(SPACES));
        let is_null = match (field.is_quoted, self.tidies) {
            (true, tidies) => tidies && self.quotes_all && text.is_empty(),
            (false, false) => text.is_empty(),
            (false, true) => bare.is_empty() || bare == "\\N",
        };
        if is_null {
            return Ok(Value::Null);
        }
        if !self.tidies {
            return Ok(Value::Cell(text.into()));
        }
        let text = match bare.len() < text.len() && !field.is_quoted {
            true => self.trimmed(field, bare, &mut note)?,
            false => text,
        };
        Ok(Value::Cell(match with_accents_joined(text) {
            Some(_) if field.is_quoted || self.is_key => {
                note("kept letters apart from their separate accents, in quotes and in keys");
                text.into()
            }
            Some(joined) => {
                note("joined letters and their separate accents; --exact-text keeps them apart");
                joined.into()
            }
            None => text.into(),
        }))
    }

    /// The spaces around a key are part of it, unless the header shows that they are layout.
    fn trimmed<'f>(
        &self,
        field: Field<'f>,
        bare: &'f str,
        note: &mut impl FnMut(&str),
    ) -> Result<&'f str, String> {
        let (text, heading) = (field.text, self.heading);
        let margins = |it: &str| {
            let (start, end) = (it.trim_start_matches(SPACES), it.trim_end_matches(SPACES));
            (it.len() - start.len(), it.len() - end.len())
        };
        let ((left, right), layout) = (margins(text), margins(heading));
        let is_as_wide = || text.chars().count() == heading.chars().count();
        let is_layout = layout != (0, 0) && left == layout.0 && (right == layout.1 || is_as_wide());
        if !self.is_key || is_layout {
            note("dropped the spaces around values without quotes; --exact-text keeps them");
            return Ok(bare);
        }
        // A number or a date loses them when it is converted.
        if !self.is_known_text && is_value(&field) {
            return Ok(text);
        }
        if layout != (0, 0) {
            return Err(format!(
                "the key {} has other spaces around it than the header has: put it in quotes, or \
                 give --exact-text to keep all spaces",
                quoted(text)
            ));
        }
        note("kept the spaces around keys, which make them other keys than those without");
        Ok(text)
    }
}

/// macOS saves `é` as two characters, which would equal no `é` that is typed. Text in which nothing
/// joins is left alone, though Unicode would swap some of its characters for others.
fn with_accents_joined(text: &str) -> Option<String> {
    if text.is_ascii() {
        return None;
    }
    match ComposingNormalizerBorrowed::new_nfc().normalize(text) {
        Cow::Owned(joined) if joined.chars().count() < text.chars().count() => Some(joined),
        _ => None,
    }
}
