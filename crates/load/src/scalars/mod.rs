//! Numbers, dates and bytes as text spells them.

mod arrays;
mod infinity;
mod intervals;
mod number;
mod time;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub use arrays::parse_array;
pub(crate) use arrays::parse_nested;
pub(crate) use infinity::Infinity;
pub use intervals::{interval_micros, parse_interval};
pub(crate) use number::Number;
pub(crate) use time::{Day, Moment, Time, unit_of_recent};

pub(crate) fn boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 5]| words.iter().any(|it| it.eq_ignore_ascii_case(text));
    let is_true = is_any(["true", "t", "yes", "y", "1"]);
    (is_true || is_any(["false", "f", "no", "n", "0"])).then_some(is_true)
}

pub fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("\\x"))
        .unwrap_or(text);
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else {
        return None;
    };
    let byte = |pair: &[u8; 2]| {
        let [high, low] = pair.map(|digit| char::from(digit).to_digit(16));
        Some((high? * 16 + low?) as u8)
    };
    pairs.iter().map(byte).collect()
}

pub(crate) fn from_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}

/// Java's form of a decimal's digits: two's complement, with the highest byte first.
pub(crate) fn unscaled_from_base64(text: &str) -> Option<i128> {
    let bytes = from_base64(text)?;
    let (first, rest) = bytes.split_first()?;
    let shift_in = |sum: i128, byte: &u8| Some(sum.checked_mul(256)? + i128::from(*byte));
    rest.iter().try_fold(i128::from(*first as i8), shift_in)
}
