//! Lines as records of fields.
//!
//! This is stricter than CSV libraries, which take the rest of a file for one field when a quote is
//! not closed, and it keeps apart an empty field and `""`.

use std::ops::Range;

use grebe_base::Result;
use memchr::{memchr, memmem};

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
        let (mut open_quote, mut has_escapes) = (None, false);
        loop {
            let line = match open_quote {
                Some(_) => lines.next_exactly()?,
                None => lines.next()?,
            };
            let outcome = match line.filter(|_| self.text.len() <= MAX_RECORD_BYTES) {
                Some(line) => self.add_line(line, dialect, open_quote, &mut has_escapes),
                None if open_quote.is_some() => Err("its quote is never closed"),
                None => return Ok(false),
            };
            open_quote = outcome.map_err(|cause| {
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
            if open_quote.is_none() {
                self.is_ascii = self.text.is_ascii();
                if has_escapes {
                    self.undo_escapes();
                }
                return Ok(true);
            }
        }
    }

    /// `open_quote` is where the text of a field starts whose quote is not yet closed. Returns the
    /// same for the end of the line.
    fn add_line(
        &mut self,
        line: &str,
        dialect: Dialect,
        mut open_quote: Option<usize>,
        has_escapes: &mut bool,
    ) -> Result<Option<usize>, &'static str> {
        let mut at = self.text.len();
        self.text.push_str(line);
        let (text, mut delimiter) = (self.text.as_bytes(), [0; 4]);
        let delimiter = dialect.delimiter.encode_utf8(&mut delimiter).as_bytes();
        let end = at + line.trim_end_matches(['\r', '\n']).len();
        let past_padding = |mut at: usize| {
            while text.get(at) == Some(&b' ') && dialect.delimiter != ' ' {
                at += 1;
            }
            at
        };
        loop {
            if open_quote.is_none()
                && dialect.has_quotes
                && text.get(past_padding(at)) == Some(&b'"')
            {
                at = past_padding(at) + 1;
                open_quote = Some(at);
            }
            let mut quoted = None;
            while let Some(start) = open_quote {
                let Some(length) = memchr(b'"', &text[at..]) else {
                    return Ok(open_quote);
                };
                at += length + 1;
                if text.get(at) == Some(&b'"') {
                    (at, *has_escapes) = (at + 1, true);
                } else {
                    (quoted, open_quote) = (Some(start..at - 1), None);
                    at = past_padding(at);
                }
            }
            let length = find(&text[at..end], delimiter);
            let bare = at..length.map_or(end, |it| at + it);
            self.fields.push(match quoted {
                Some(_) if !bare.is_empty() => return Err("text follows its closing quote"),
                Some(quoted) => (quoted, true),
                None => (bare, false),
            });
            match length {
                Some(length) if self.len() <= MAX_FIELDS => at += length + delimiter.len(),
                _ => return Ok(None),
            }
        }
    }

    /// The field then lies behind the record's lines.
    fn undo_escapes(&mut self) {
        for (range, is_quoted) in &mut self.fields {
            if *is_quoted && self.text[range.clone()].contains('"') {
                let (plain, start) = (
                    self.text[range.clone()].replace("\"\"", "\""),
                    self.text.len(),
                );
                self.text.push_str(&plain);
                *range = start..self.text.len();
            }
        }
    }
}

/// Fields are too short for `memchr` to pay.
#[inline]
fn find(text: &[u8], delimiter: &[u8]) -> Option<usize> {
    match delimiter {
        [mark] => text.iter().position(|it| it == mark),
        _ => memmem::find(text, delimiter),
    }
}
