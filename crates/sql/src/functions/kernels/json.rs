//! Finding values in JSON text. Text that is no JSON gives NULL.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Int32Array, ListBuilder, StringArray, StringBuilder};
use arrow::datatypes::DataType::{Int32, Utf8};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use grebe_hudi::java_text;
use grebe_load::json::{Step, Value, find_json, is_json, parse_json, to_json};

use super::{run, text_type, texts_type};
use crate::functions::builtin::Builtin;

/// `get_json_object`.
pub(super) static PATH: Builtin = Builtin::new("JsonPath", text_type, |call| {
    run(&call, &[Utf8, Utf8], |it| {
        let (texts, paths, mut last) = (it.texts(0), it.texts(1), None);
        it.try_each::<StringArray, _>(|row| {
            let (text, written) = (texts(row)?, paths(row)?);
            last.take_if(|(known, _)| *known != written);
            let path = last
                .get_or_insert_with(|| (written, Path::parse(written)))
                .1
                .as_ref()?;
            match path
                .after_wildcard
                .iter()
                .flatten()
                .any(|it| *it == WILDCARD)
            {
                true => Some(exec_err!(
                    "the JSON path '{written}' has more than one [*], which is not supported"
                )),
                false => path
                    .find(text)
                    .or_else(|| match readable(text)? {
                        Cow::Borrowed(_) => None,
                        Cow::Owned(strict) => path.find(&strict).map(|it| it.into_owned().into()),
                    })
                    .map(Ok),
            }
        })
    })
})
.always_nullable();

/// `->`, which gives JSON.
pub(super) static MEMBER: Builtin = Builtin::new("JsonMember", text_type, |call| {
    member(&call, |value| Some(to_json(&value).into()))
})
.always_nullable();

/// `->>`, which gives text.
pub(super) static TEXT: Builtin = Builtin::new("JsonText", text_type, |call| {
    member(&call, |value| match value {
        Value::Null => None,
        Value::String(text) | Value::Number(text) => Some(text),
        other => Some(to_json(&other).into()),
    })
})
.always_nullable();

pub(super) static LENGTH: Builtin = Builtin::new(
    "JsonLength",
    |_| Int32,
    |call| {
        run(&call, &[Utf8], |it| {
            let texts = it.texts(0);
            it.each::<Int32Array, _>(|row| match parse_json(&readable(texts(row)?)?).ok()? {
                Value::List(items) => Some(items.len() as i32),
                _ => None,
            })
        })
    },
)
.always_nullable();

pub(super) static KEYS: Builtin = Builtin::new("JsonKeys", texts_type, |call| {
    run(&call, &[Utf8], |it| {
        let (texts, mut lists) = (it.texts(0), ListBuilder::new(StringBuilder::new()));
        for text in (0..it.rows).map(|row| readable(texts(row)?)) {
            match text.as_deref().map(parse_json) {
                Some(Ok(Value::Object(members))) => {
                    lists.append_value(members.iter().map(|(key, _)| Some(key)))
                }
                _ => lists.append_null(),
            }
        }
        Ok(Arc::new(lists.finish()))
    })
})
.always_nullable();

/// The key is a member's name, a path that starts with `$`, or the place of an element.
fn member(call: &ScalarFunctionArgs, show: fn(Value) -> Option<Cow<str>>) -> Result<ColumnarValue> {
    if call.args[0].data_type().is_nested() {
        return exec_err!(
            "-> and ->> take JSON text; for a struct write s.name, and for a map m['name']"
        );
    }
    let is_index = call.args[1].data_type().is_integer();
    run(call, &[Utf8, Utf8], |it| {
        let (texts, keys, mut last) = (it.texts(0), it.texts(1), None);
        it.try_each::<StringArray, _>(|row| {
let (text, key) = (texts(row)?, keys(row)?);
last.take_if(|(known, _)| *known != key);
let steps = || match is_index {
true => Some(vec![Step::Element(key.parse().ok()?)]),
false if key == "$" || key.starts_with("$.") || key.starts_with("$[") => Path::parse(key).filter(|it| it.after_wildcard.is_none()).map(|it| it.steps),
false => Some(vec![Step::Member(key)]),
};
match &last.get_or_insert_with(|| (key, steps())).1 {
Some(steps) => show(find_json(text, steps)?).map(Ok),
None => Some(exec_err!("{key} is no key for -> or ->>: give a name, a place from 0, or a path such as '$.a[0]'")),
}
})
    })
}

const WILDCARD: Step = Step::Element(usize::MAX);

struct Path<'a> {
    steps: Vec<Step<'a>>,
    /// The steps from each element, if `[*]` comes after the others.
    after_wildcard: Option<Vec<Step<'a>>>,
}

impl<'a> Path<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (mut rest, mut steps) = (text.strip_prefix('$')?, Vec::new());
        while !rest.is_empty() {
            let step;
            (step, rest) = if let Some(quoted) = rest.strip_prefix("['") {
                quoted
                    .split_once("']")
                    .map(|(name, rest)| (Step::Member(name), rest))?
            } else if let Some(name) = rest.strip_prefix('.') {
                let (name, rest) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
                (
                    Step::Member(Some(name.trim_start()).filter(|it| !it.is_empty())?),
                    rest,
                )
            } else {
                let (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
                (
                    if index == "*" {
                        WILDCARD
                    } else {
                        Step::Element(index.parse().ok()?)
                    },
                    rest,
                )
            };
            steps.push(step);
        }
        let after_wildcard = steps
            .iter()
            .position(|it| *it == WILDCARD)
            .map(|at| steps.drain(at..).skip(1).collect());
        Some(Self {
            steps,
            after_wildcard,
        })
    }

    fn find<'t>(&self, text: &'t str) -> Option<Cow<'t, str>> {
        // A member that is null counts as missing, and an element does not.
        let follow = |text, steps: &[Step]| {
            find_json(text, steps)
                .filter(|it| *it != Value::Null || !matches!(steps.last(), Some(Step::Member(_))))
        };
        match (follow(text, &self.steps)?, &self.after_wildcard) {
            (Value::String(text), None) => Some(text),
            (value, None) => Some(as_spark_prints(value).into()),
            (Value::List(items), Some(steps)) => {
                let items: Vec<_> = items.iter().map(to_json).collect();
                let is_found = |it: &Value| {
                    *it != Value::Null || !matches!(steps.last(), Some(Step::Member(_)))
                };
                let found: Vec<_> = items
                    .iter()
                    .filter_map(|it| find_json(it, steps).filter(is_found))
                    .map(as_spark_prints)
                    .collect();
                match &found[..] {
                    [] => None,
                    [only] => Some(only.clone().into()),
                    _ => Some(format!("[{}]", found.join(",")).into()),
                }
            }
            _ => None,
        }
    }
}

/// Spark reads each number with a fraction as a double.
pub(super) fn as_spark_prints(mut value: Value) -> String {
    fn respell(value: &mut Value) {
        match value {
            Value::Number(text) if text.contains(['.', 'e', 'E']) => {
                *text = java_text(text.parse().unwrap_or(f64::NAN)).into()
            }
            Value::List(items) => items.iter_mut().for_each(respell),
            Value::Object(members) => members.iter_mut().for_each(|(_, value)| respell(value)),
            _ => {}
        }
    }
    respell(&mut value);
    to_json(&value)
}

/// Strict JSON for text that Spark can read.
pub(super) fn readable(text: &str) -> Option<Cow<'_, str>> {
    match is_json(text) {
        true => Some(text.into()),
        false => repaired(text).map(Cow::from),
    }
}

/// Spark also takes single quotes and control characters in strings, and stops after the first value.
/// `None` if `text` has none of these.
fn repaired(text: &str) -> Option<String> {
    let (mut strict, mut quote, mut depth, mut characters) = (String::new(), None, 0, text.chars());
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '"' | '\'') => {
                quote = Some(character);
                strict.push('"');
            }
            (Some(open), _) if open == character => {
                quote = None;
                strict.push('"');
            }
            (Some(_), '\\') => match characters.next()? {
                '\'' => strict.push('\''),
                escaped => strict.extend(['\\', escaped]),
            },
            (Some(_), '"' | '\0'..' ') => strict += &format!("\\u{:04x}", u32::from(character)),
            (Some(_), _) => strict.push(character),
            (None, _) => {
                strict.push(character);
                depth += i64::from(matches!(character, '{' | '['))
                    - i64::from(matches!(character, '}' | ']'));
                if depth == 0 && matches!(character, '}' | ']') {
                    break;
                }
            }
        }
    }
    (strict != text).then_some(strict)
}
