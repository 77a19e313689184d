//! A column may have any name. Avro allows only ASCII letters, digits and `_`, with no digit first.

use std::borrow::Cow;

fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_allowed)
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// What the files, and so other engines, call a column: `Order Date` is `Order_x20Date`, and `360p`
/// is `_360p`. Stored tables depend on this, so it must never change.
pub fn stored_name(name: &str) -> Cow<'_, str> {
    if is_plain(name) {
        return name.into();
    }
    let mut stored = String::new();
    for character in name.chars() {
        match is_allowed(character) {
            true => stored.push(character),
            false => stored += &format!("_x{:02X}", u32::from(character)),
        }
    }
    if !is_plain(&stored) {
        stored.insert(0, '_');
    }
    stored.into()
}

/// The columns as a property of Hudi lists them.
pub(crate) fn stored_names(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|it| stored_name(it))).join(",")
}

/// A name as SQL, in backticks unless it is a plain word.
pub fn quote_name(name: &str) -> Cow<'_, str> {
    match is_plain(name) {
        true => name.into(),
        false => format!("`{}`", name.replace('`', "``")).into(),
    }
}
