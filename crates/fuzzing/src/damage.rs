use proptest::prelude::*;
use proptest::sample::{Index, select};

/// The ends of the usual ranges, in each way that the formats write a number.
const EXTREMES: &[&[u8]] = &[
    &[0; 4],
    &[0xFF; 4],
    &[0xFF; 8],
    &[0x7F, 0xFF, 0xFF, 0xFF],
    &[0xFF, 0xFF, 0xFF, 0x7F],
    &[0xFF, 0xFF, 0xFF, 0xFF, 0x07],
    &[0xFE, 0xFF, 0xFF, 0xFF, 0x0F],
    &[0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x01],
    &[0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x01],
    b"-1",
    b"4294967295",
    b"9223372036854775807",
    b"18446744073709551615",
];

#[derive(Clone, Debug)]
enum Edit {
    Truncate,
    Flip(u8),
    Remove(usize),
    Overwrite(&'static [u8]),
    /// Puts these in the place of one byte.
    Widen(&'static [u8]),
    /// Inserts some bytes from elsewhere, several times over.
    Splice {
        from: Index,
        length: usize,
        times: usize,
    },
}

/// One of `seeds`, with up to three edits.
pub(crate) fn damaged(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let splice = (any::<Index>(), 1..40_usize, select(&[1, 1, 2, 100][..]));
    let edit = prop_oneof![
        1 => Just(Edit::Truncate),
        6 => (1..=u8::MAX).prop_map(Edit::Flip),
        1 => (1..20_usize).prop_map(Edit::Remove),
        3 => select(EXTREMES).prop_map(Edit::Overwrite),
        2 => select(EXTREMES).prop_map(Edit::Widen),
        2 => splice.prop_map(|(from, length, times)| Edit::Splice { from, length, times }),
    ];
    let edits = prop::collection::vec((any::<Index>(), edit), 1..=3);
    (select(seeds), edits).prop_map(|(mut bytes, edits)| {
        for (place, edit) in edits {
            edit.apply(place, &mut bytes);
        }
        bytes
    })
}

impl Edit {
    fn apply(self, place: Index, bytes: &mut Vec<u8>) {
        let size = bytes.len();
        if size == 0 {
            return;
        }
        let span =
            |start: Index, length: usize| start.index(size)..size.min(start.index(size) + length);
        let (replaced, new) = match self {
            Self::Truncate => (size, Vec::new()),
            Self::Flip(bits) => (1, vec![place.get(bytes) ^ bits]),
            Self::Remove(length) => (length, Vec::new()),
            Self::Overwrite(new) => (new.len(), new.to_vec()),
            Self::Widen(new) => (1, new.to_vec()),
            Self::Splice {
                from,
                length,
                times,
            } => (0, bytes[span(from, length)].repeat(times)),
        };
        bytes.splice(span(place, replaced), new);
    }
}
