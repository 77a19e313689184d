//! Lines as records of fields.
//!
//! This is stricter than CSV libraries, which take the rest of a file for one field when a quote is
//! not closed, and it keeps apart an empty field and `""`.

use std::ops::Range;

use grebe_base::Result;
use memchr::memchr;

use crate::lines::{Lines, MAX_RECORD_BYTES};

/// An empty field takes one byte of a file, and 24 here.
const MAX_FIELDS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: char,
    pub has_quotes: bool,
}

#[derive(Default)]
pub(super) struct Record {
    /// Where it starts.
    pub line: u64,
    pub is_ascii: bool,
    text: String,
    fields: Vec<(Range<usize>, bool)>,
}

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub text: &'a str,
    pub is_quoted: bool,
}

impl Field<'_> {
    pub fn is_empty(&self) -> bool {
        self.text.trim().is_empty()
    }

    /// Whether it is no NULL and has no spaces around it, whatever the options.
    pub fn is_bare(&self) -> bool {
        let is_plain = |it: Option<&u8>| it.is_some_and(|it| *it > b' ' && *it != b'\\');
        is_plain(self.text.as_bytes().first()) && is_plain(self.text.as_bytes().last())
    }
}

impl Record {
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Field<'_>> + Clone {
        self.fields.iter().map(|(range, is_quoted)| Field {
            text: &self.text[range.clone()],
            is_quoted: *is_quoted,
        })
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// A measure of the memory that it takes, which is never 0 once it has been read.
    pub fn bytes(&self) -> usize {
        self.text.capacity() + self.fields.capacity()
    }

    pub fn filled(&self) -> usize {
        self.fields().filter(|it| !it.is_empty()).count()
    }

    /// A lone `""` is a value, as writers quote it for just that reason.
    pub fn is_blank(&self) -> bool {
        self.fields()
            .all(|it| it.is_empty() && !(it.is_quoted && self.len() == 1))
    }

    /// Returns false at the end of the file.
    pub fn read(&mut self, lines: &mut Lines, dialect: Dialect) -> Result<bool> {
        let input = lines.input;
        self.text.clear();
        self.fields.clear();
        self.line = lines.number + 1;
        let mut is_in_quotes = false;
        loop {
            let line = match is_in_quotes {
                true => lines.next_exactly()?,
                false => lines.next()?,
            };
            let outcome = match line.filter(|_| self.text.len() <= MAX_RECORD_BYTES) {
                Some(line) => self.add_line(line, dialect, is_in_quotes),
                None if is_in_quotes => Err("its quote is never closed"),
                None => return Ok(false),
            };
            is_in_quotes = outcome.map_err(|cause| {
                let field = self.len() + 1;
                input.at_line(
                    self.line,
                    format!(
                        "field {field}: {cause}. Write a quote inside quotes as \"\", or give \
                     --no-quotes if quotes mean nothing in this file"
                    ),
                )
            })?;
            if self.len() > MAX_FIELDS {
                let cause = format!("it has more than {MAX_FIELDS} fields");
                return Err(input.at_line(self.line, cause));
            }
            if !is_in_quotes {
                self.is_ascii = self.text.is_ascii();
                return Ok(true);
            }
        }
    }

    /// Returns whether the line ends inside quotes.
    fn add_line(
        &mut self,
        mut rest: &str,
        dialect: Dialect,
        mut is_in_quotes: bool,
    ) -> Result<bool, &'static str> {
        let is_padding = |it: char| it == ' ' && dialect.delimiter != ' ';
        loop {
            if !is_in_quotes
                && dialect.has_quotes
                && let Some(inside) = rest.trim_start_matches(is_padding).strip_prefix('"')
            {
                (rest, is_in_quotes) = (inside, true);
            }
            let is_quoted = is_in_quotes;
            while is_in_quotes {
                let Some((inside, after)) = split_once(rest, '"') else {
                    self.text.push_str(rest);
                    return Ok(true);
                };
                self.text.push_str(inside);
                is_in_quotes = after.starts_with('"');
                self.text.extend(is_in_quotes.then_some('"'));
                rest = &after[usize::from(is_in_quotes)..];
            }
            let (field, next) = match split_once(rest, dialect.delimiter) {
                Some((field, next)) => (field, Some(next)),
                None => (rest.trim_end_matches(['\r', '\n']), None),
            };
            match is_quoted {
                true if !field.chars().all(is_padding) => {
                    return Err("text follows its closing quote");
                }
                true => {}
                false => self.text.push_str(field),
            }
            let start = self.fields.last().map_or(0, |(range, _)| range.end);
            self.fields.push((start..self.text.len(), is_quoted));
            match next {
                Some(next) if self.len() <= MAX_FIELDS => rest = next,
                _ => return Ok(false),
            }
        }
    }
}

/// As `str::split_once`, which is several times slower on short fields.
#[inline]
fn split_once(text: &str, mark: char) -> Option<(&str, &str)> {
    let at = match mark.is_ascii() {
        true => memchr(mark as u8, text.as_bytes())?,
        false => text.find(mark)?,
    };
    Some((&text[..at], &text[at + mark.len_utf8()..]))
}
