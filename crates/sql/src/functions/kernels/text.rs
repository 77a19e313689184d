//! Functions of text.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::compute::kernels::length::length;
use arrow::datatypes::DataType::{Binary, Int32, Int64, Utf8};
use grebe_hudi::{uuid_bytes, uuid_texts};

use super::{run, text_type};
use crate::functions::builtin::Builtin;

pub(super) static BYTES: Builtin = Builtin::new(
    "Bytes",
    |_| Int32,
    |call| run(&call, &[Binary], |it| Ok(length(&it.values[0])?)),
);

/// A UUID in its one usual spelling.
pub(super) static UUID: Builtin = Builtin::new("Uuid", text_type, |call| {
    run(&call, &[Utf8], |it| {
        Ok(Arc::new(uuid_texts(&uuid_bytes(it.values[0].as_string())?)))
    })
});

/// Only a space starts a word.
pub(super) static INIT_CAP: Builtin = Builtin::new("InitCap", text_type, |call| {
    let capitalized = |text: &str| {
        let mut starts_word = true;
        let capitalize = |letter: char| match (
            std::mem::replace(&mut starts_word, letter == ' '),
            letter.to_uppercase(),
        ) {
            (true, mut capital) if capital.len() == 1 => capital.next().unwrap_or(letter),
            _ => letter,
        };
        text.to_lowercase()
            .chars()
            .map(capitalize)
            .collect::<String>()
    };
    run(&call, &[Utf8], |it| {
        let texts = it.texts(0);
        it.each::<StringArray, _>(|row| texts(row).map(capitalized))
    })
});

/// Counts from 1, or back from the end. 0 is the start too.
pub(super) static SUBSTRING: Builtin = Builtin::new("Substring", text_type, |call| {
    run(&call, &[Utf8, Int64, Int64], |it| {
        let (texts, positions, lengths) = (it.texts(0), it.integers(1), it.integers(2));
        it.each::<StringArray, _>(|row| {
            Some(substring(texts(row)?, positions(row)?, lengths(row)?))
        })
    })
});

fn substring(text: &str, position: i64, length: i64) -> &str {
    let start = match position {
        ..0 => text.chars().count() as i64 + position,
        _ => (position - 1).max(0),
    };
    let is_ascii = text.is_ascii();
    let offset = |place: i64| match place.max(0) as usize {
        place if is_ascii || place >= text.len() => place.min(text.len()),
        place => text
            .char_indices()
            .nth(place)
            .map_or(text.len(), |(offset, _)| offset),
    };
    text.get(offset(start)..offset(start + length))
        .unwrap_or_default()
}
