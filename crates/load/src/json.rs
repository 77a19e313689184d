//! One value of JSON.

use std::fmt::{self, Display};

use grebe_guard::memory;
use hifijson::num::{Lex as _, LexWrite};
use hifijson::str::{Lex as _, LexAlloc};
use hifijson::token::Lex;
use hifijson::{Error, Expect, Read, SliceLexer};

pub use crate::value::Value;

/// Values are walked by recursion.
const MAX_DEPTH: usize = 64;
const MAX_DEPTH_PASSED_OVER: usize = 1000;
/// What a value may take once it is parsed, though it has two bytes in the file.
const VALUE_BYTES: u64 = 128;
/// Room for most rows from the start.
const USUAL_MEMBERS: usize = 16;

enum Fault {
    Syntax(Error),
    TooMany,
}

impl From<Expect> for Fault {
    fn from(expected: Expect) -> Self {
        Self::Syntax(expected.into())
    }
}

pub fn parse_json(text: &str) -> Result<Value<'_>, String> {
    let (mut lexer, mut room) = (
        SliceLexer::new(text.as_bytes()),
        memory::limit() / VALUE_BYTES,
    );
    let parsed = lexer.exactly_one(Lex::ws_peek, |next, lexer| value(next, lexer, 0, &mut room));
    parsed.map_err(|fault| match fault {
        Fault::TooMany => "its JSON has more values than --memory allows".to_owned(),
        Fault::Syntax(Error::Depth) => format!("its JSON is nested more than {MAX_DEPTH} deep"),
        Fault::Syntax(cause) => {
            let read = text.len() - lexer.as_slice().len();
            let character = text.char_indices().take_while(|it| it.0 < read).count() + 1;
            format!("it is not JSON at character {character}: {cause}")
        }
    })
}

/// `next` is its first byte, and `room` the number of values that may still come.
fn value<'a>(
    next: u8,
    lexer: &mut SliceLexer<'a>,
    depth: usize,
    room: &mut u64,
) -> Result<Value<'a>, Fault> {
    let text = |lexer: &mut SliceLexer<'a>| {
        (lexer.discarded().str_string()).map_err(|it| Fault::Syntax(it.into()))
    };
    *room = room.checked_sub(1).ok_or(Fault::TooMany)?;
    Ok(match next {
        _ if depth > MAX_DEPTH => return Err(Fault::Syntax(Error::Depth)),
        b'"' => Value::String(text(lexer)?),
        // Python writes these, and Spark reads them.
        b'N' if lexer.strip_prefix(b"NaN") => Value::Number("NaN".into()),
        b'I' if lexer.strip_prefix(b"Infinity") => Value::Number("Infinity".into()),
        b'-' if lexer.strip_prefix(b"-Infinity") => Value::Number("-Infinity".into()),
        b'0'..=b'9' | b'-' => {
            let number = lexer.num_string().validated();
            Value::Number(number.map_err(|it| Fault::Syntax(it.into()))?.0.into())
        }
        b'[' => {
            let mut items = Vec::new();
            lexer.discarded().seq(b']', Lex::ws_peek, |next, lexer| {
                value(next, lexer, depth + 1, room).map(|item| items.push(item))
            })?;
            Value::List(items)
        }
        b'{' => {
            let mut members = Vec::with_capacity(if depth == 0 { USUAL_MEMBERS } else { 0 });
            lexer.discarded().seq(b'}', Lex::ws_peek, |next, lexer| {
                (next == b'"').then_some(()).ok_or(Expect::String)?;
                let key = text(lexer)?;
                lexer.expect(Lex::ws_peek, b':').ok_or(Expect::Colon)?;
                let next = lexer.ws_peek().ok_or(Expect::Value)?;
                value(next, lexer, depth + 1, room).map(|it| members.push((key, it)))
            })?;
            Value::Object(members)
        }
        _ => (lexer.null_or_bool().ok_or(Expect::Value)?).map_or(Value::Null, Value::Boolean),
    })
}

pub(crate) fn is_non_finite(number: &str) -> bool {
    matches!(number, "NaN" | "Infinity" | "-Infinity")
}

/// One step down into a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Step<'a> {
    Member(&'a str),
    Element(usize),
}

pub fn is_json(text: &str) -> bool {
    search(text, None).is_some()
}

/// Builds only the value at the end of `path`. `None` if there is none, or `text` is no JSON.
pub fn find_json<'a>(text: &'a str, path: &[Step]) -> Option<Value<'a>> {
    search(text, Some(path))?
}

fn search<'a>(text: &'a str, path: Option<&[Step]>) -> Option<Option<Value<'a>>> {
    let mut found = None;
    let walked = SliceLexer::new(text.as_bytes()).exactly_one(Lex::ws_peek, |next, lexer| {
        walk(next, lexer, path, &mut found, 0)
    });
    walked.ok().map(|()| found)
}

/// Without a `path` it only passes over the value. Of two members of one name, the first counts.
fn walk<'a>(
    next: u8,
    lexer: &mut SliceLexer<'a>,
    path: Option<&[Step]>,
    found: &mut Option<Value<'a>>,
    depth: usize,
) -> Result<(), Fault> {
    let (step, below) = match path.filter(|_| found.is_none()) {
        Some([]) => {
            return value(next, lexer, 0, &mut (memory::limit() / VALUE_BYTES))
                .map(|it| *found = Some(it));
        }
        Some([step, below @ ..]) => (Some(*step), below),
        None => (None, &[][..]),
    };
    match next {
        _ if depth > MAX_DEPTH_PASSED_OVER => Err(Fault::Syntax(Error::Depth)),
        b'"' => lexer
            .discarded()
            .str_ignore()
            .map_err(|it| Fault::Syntax(it.into())),
        b'0'..=b'9' | b'-' => lexer
            .num_ignore()
            .validate()
            .map(drop)
            .map_err(|it| Fault::Syntax(it.into())),
        b'[' => {
            let mut places = 0..;
            lexer.discarded().seq(b']', Lex::ws_peek, |next, lexer| {
                walk(
                    next,
                    lexer,
                    (step == places.next().map(Step::Element)).then_some(below),
                    found,
                    depth + 1,
                )
            })
        }
        b'{' => lexer.discarded().seq(b'}', Lex::ws_peek, |next, lexer| {
            (next == b'"').then_some(()).ok_or(Expect::String)?;
            let is_wanted = match step {
                Some(Step::Member(name)) if found.is_none() => {
                    lexer.discarded().str_string().map(|key| key == name)
                }
                _ => lexer.discarded().str_ignore().map(|()| false),
            };
            let is_wanted = is_wanted.map_err(|it| Fault::Syntax(it.into()))?;
            lexer.expect(Lex::ws_peek, b':').ok_or(Expect::Colon)?;
            let next = lexer.ws_peek().ok_or(Expect::Value)?;
            walk(next, lexer, is_wanted.then_some(below), found, depth + 1)
        }),
        _ => lexer.null_or_bool().map(drop).ok_or(Expect::Value.into()),
    }
}

pub fn to_json(value: &Value) -> String {
    Json(value).to_string()
}

struct Json<'a>(&'a Value<'a>);

impl Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |at| if at == 0 { "" } else { "," };
        let quoted = |text: &str| serde_json::Value::from(text);
        match self.0 {
            Value::Null => f.write_str("null"),
            Value::Boolean(value) => value.fmt(f),
            Value::Number(text) if is_non_finite(text) => quoted(text).fmt(f),
            Value::Number(text) => f.write_str(text),
            Value::String(text) | Value::Cell(text) => quoted(text).fmt(f),
            Value::Typed(typed) => Json(&typed.value).fmt(f),
            Value::List(items) => {
                f.write_str("[")?;
                for (at, item) in items.iter().enumerate() {
                    write!(f, "{}{}", comma(at), Json(item))?;
                }
                f.write_str("]")
            }
            Value::Object(members) => {
                f.write_str("{")?;
                for (at, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}:{}", comma(at), quoted(key), Json(value))?;
                }
                f.write_str("}")
            }
        }
    }
}
