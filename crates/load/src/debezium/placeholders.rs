//! What Debezium sends for a large value that an update left alone, and PostgreSQL did not log.

use crate::json::parse_json;
use crate::options::Mark;
use crate::scalars::{Number, from_base64, from_hex, unscaled_from_base64};
use crate::value::Value;

const MARKER: &str = "__debezium_unavailable_value";
/// The UUID that Java derives from the marker.
const MARKER_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// Of a value as JSON has it.
pub(super) fn is_placeholder(value: &Value) -> bool {
    match value {
        Value::String(text) if text.starts_with('{') && text.contains(MARKER) => {
            parse_json(text).is_ok_and(|hstore| is_placeholder(&hstore))
        }
        Value::String(text) => is_marker(text),
        Value::Object(hstore) => {
            matches!(&hstore[..], [(key, value)] if key == MARKER && value.text() == Some(MARKER))
        }
        Value::List(items) => match &items[..] {
            [only] => (only.text()).is_some_and(|text| text == MARKER_UUID || is_marker(text)),
            items => items.len() == MARKER.len() && items.iter().zip(MARKER.bytes()).all(is_byte),
        },
        _ => false,
    }
}

/// As text, or as bytes in either of their spellings.
fn is_marker(text: &str) -> bool {
    let spells = |decode: fn(&str) -> Option<Vec<u8>>| {
        text.len() <= 2 * MARKER.len() && decode(text).is_some_and(|it| it == MARKER.as_bytes())
    };
    text.len() >= MARKER.len() && (text == MARKER || spells(from_base64) || spells(from_hex))
}

/// An array of numbers has one for each byte of the marker. A decimal has it at any scale.
fn is_byte((item, byte): (&Value, u8)) -> bool {
    let (byte, text) = (i128::from(byte), item.text().or(item.text_of("value")));
    let is_scaled = |unscaled| (0..36).any(|scale| byte * 10_i128.pow(scale) == unscaled);
    text.is_some_and(|text| {
        Number::parse(text, Mark::Point).is_some_and(|it| it.scaled(0) == Some(byte))
            || unscaled_from_base64(text).is_some_and(is_scaled)
    })
}
