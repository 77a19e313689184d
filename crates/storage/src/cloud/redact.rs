//! Takes secrets out of what a service or its client says.
//!
//! Either may repeat a request in an encoding of its own, and cut it short. So escapes are undone
//! before the search, and any long part of a secret counts.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

const PART_BYTES: usize = 16;
/// Only the start of a message is ever shown.
const MAX_TEXT_BYTES: usize = 16 << 10;

pub(super) fn redact<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    let (plain, starts) = unescape(text.as_bytes());
    let mut is_secret = vec![false; text.len()];
    for form in secrets.into_iter().flat_map(forms_of) {
        let (form, _) = unescape(&form);
        let length = form.len().clamp(1, PART_BYTES);
        let parts: HashSet<_> = form.windows(length).collect();
        for (at, window) in plain.windows(length).enumerate() {
            if parts.contains(window) {
                is_secret[starts[at]..starts[at + length]].fill(true);
            }
        }
    }
    let mut redacted = String::new();
    for (at, character) in text.char_indices() {
        match is_secret[at] {
            true if at > 0 && is_secret[at - 1] => {}
            true => redacted.push_str("<secret>"),
            false => redacted.push(character),
        }
    }
    redacted
}

/// As it is, in hexadecimal as S3 repeats a request, and in base64 at any offset.
fn forms_of(secret: &str) -> Vec<Vec<u8>> {
    let bytes = secret.trim().as_bytes();
    let pairs: Vec<_> = bytes.iter().map(|it| format!("{it:02x}")).collect();
    let base64 = (0..3).filter_map(|skipped| {
        let rest = bytes.get(skipped..).filter(|it| it.len() >= 6)?;
        Some(STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3]))
    });
    let encoded = [pairs.concat(), pairs.join(" ")].into_iter().chain(base64);
    (encoded.map(String::into_bytes).chain([bytes.to_vec()])).collect()
}

/// In lower case, without the escapes of URLs, XML and JSON, however they nest. Also gives where in
/// `text` each byte starts, and then its end.
fn unescape(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut plain, mut starts, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(&first) = text.get(at) {
        starts.push(at);
        at += 1;
        let mut byte = first;
        while let Some((meant, length)) = escape(byte, &text[at..]) {
            (byte, at) = (meant, at + length);
        }
        // A form's encoding swaps these two.
        plain.push(if byte == b' ' {
            b'+'
        } else {
            byte.to_ascii_lowercase()
        });
    }
    starts.push(at);
    (plain, starts)
}

/// The byte that `first` and the start of `rest` stand for, and how much of `rest` that takes.
fn escape(first: u8, rest: &[u8]) -> Option<(u8, usize)> {
    let number =
        |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    match (first, rest) {
        (b'%', _) => Some((number(rest.get(..2)?, 16)?, 2)),
        (b'\\', [b'u', ..]) => Some((number(rest.get(1..5)?, 16)?, 5)),
        (b'\\', [escaped @ (b'/' | b'\\' | b'"'), ..]) => Some((*escaped, 1)),
        (b'&', _) => {
            let end = rest.iter().take(8).position(|it| *it == b';')?;
            let meant = match &rest[..end] {
                b"amp" => b'&',
                b"lt" => b'<',
                b"gt" => b'>',
                b"quot" => b'"',
                b"apos" => b'\'',
                [b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
                [b'#', digits @ ..] => number(digits, 10)?,
                _ => return None,
            };
            Some((meant, end + 1))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_in_each_spelling() {
        let secret = "Zm9v+YmFy/c2VjcmV0IGtleQ==";
        let hex: Vec<_> = secret.bytes().map(|it| format!("{it:02X}")).collect();
        for spelled in [
            secret,
            &secret[..20],
            "Zm9v%2BYmFy%2fc2VjcmV0IGtleQ%3D%3D",
            "Zm9v%252BYmFy%252Fc2VjcmV0IGtleQ%253D%253D",
            "Zm9v YmFy/c2VjcmV0IGtleQ==",
            "Zm9v&#43;YmFy&#x2F;c2VjcmV0IGtleQ&amp;#61;=",
            r"Zm9v\u002BYmFy\/c2VjcmV0IGtleQ\u003d=",
            &hex.concat(),
            &hex.join(" "),
            &STANDARD_NO_PAD.encode(&secret[..24]),
        ] {
            let redacted = redact(&format!("é %41 <{spelled}> & more"), [secret, ""]);
            assert_eq!(redacted, "é %41 <<secret>> & more", "{spelled}");
        }
    }
}
