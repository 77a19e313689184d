//! Several named parts, such as the files of a table, as one input. No length frames them, so a
//! part can grow or shrink and leave the others whole.

const MARK: &[u8] = b"\n==> ";

pub fn pack(parts: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Vec<u8> {
    let mut input = Vec::new();
    for (name, content) in parts {
        input.extend([MARK, name.as_ref().as_bytes(), b"\n", content.as_ref()].concat());
    }
    input
}

/// Leaves out what has no name.
pub fn unpack(mut input: &[u8]) -> Vec<(&str, &[u8])> {
    let mut parts = Vec::new();
    while let Some(start) = input.windows(MARK.len()).rposition(|it| it == MARK) {
        let mut halves = input[start + MARK.len()..].splitn(2, |byte| *byte == b'\n');
        let name = halves.next().and_then(|name| str::from_utf8(name).ok());
        parts.extend(name.zip(halves.next()));
        input = &input[..start];
    }
    parts.reverse();
    parts
}
