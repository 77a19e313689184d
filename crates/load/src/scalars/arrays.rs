//! An array, a map or a struct in one field of CSV.

use crate::json::parse_json;
use crate::value::Value;

/// PostgreSQL's own limit.
const MAX_DIMENSIONS: usize = 6;

/// JSON, or for an array also as PostgreSQL writes it.
pub(crate) fn parse_nested(text: &str, is_array: bool) -> Result<Value<'_>, String> {
    match text.trim() {
        "" => Ok(Value::Null),
        text => is_array
            .then(|| parse_array(text))
            .flatten()
            .map_or_else(|| parse_json(text), |items| Ok(Value::List(items))),
    }
}

/// `{1,NULL,"a \"b\""}`
pub fn parse_array(text: &str) -> Option<Vec<Value<'_>>> {
    let (items, rest) = items(text, 1)?;
    rest.is_empty().then_some(items)
}

/// Also gives what follows the array.
fn items(text: &str, dimension: usize) -> Option<(Vec<Value<'_>>, &str)> {
    let (mut all, mut rest) = (
        Vec::new(),
        text.strip_prefix('{')
            .filter(|_| dimension <= MAX_DIMENSIONS)?,
    );
    if let Some(rest) = rest.strip_prefix('}') {
        return Some((all, rest));
    }
    loop {
        let (item, after) = match rest.bytes().next()? {
            b'{' => items(rest, dimension + 1).map(|(items, after)| (Value::List(items), after))?,
            b'"' => quoted(&rest[1..])?,
            _ => match rest.split_at(rest.find([',', '}', '{', '"', '\\', ' '])?) {
                ("", _) => return None,
                ("NULL", after) => (Value::Null, after),
                // Like a number of JSON, it has a point whatever the file's other numbers have.
                (text, after) => (Value::Number(text.into()), after),
            },
        };
        all.push(item);
        match after.split_at_checked(1)? {
            (",", next) => rest = next,
            ("}", after) => return Some((all, after)),
            _ => return None,
        }
    }
}

fn quoted(text: &str) -> Option<(Value<'_>, &str)> {
    let (mut item, mut characters) = (String::new(), text.chars());
    loop {
        match characters.next()? {
            '"' => return Some((Value::String(item.into()), characters.as_str())),
            '\\' => item.push(characters.next()?),
            plain => item.push(plain),
        }
    }
}
