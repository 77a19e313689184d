//! A first look at a column's values, to choose how they are encoded.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, downcast_primitive_array};
use arrow::datatypes::DataType;
use hashbrown::HashSet;

const SAMPLE_ROWS: usize = 256;

/// The bytes of a column of text or of values of one width.
enum Values<'a> {
    Fixed(&'a [u8], usize),
    Varying(&'a [u8], &'a [i32]),
}

impl<'a> Values<'a> {
    fn of(array: &'a dyn Array) -> Option<Self> {
        Some(downcast_primitive_array! {
            array => Self::Fixed(array.values().inner(), array.data_type().primitive_width()?),
            DataType::Utf8 => {
                let text = array.as_string::<i32>();
                Self::Varying(text.value_data(), text.value_offsets())
            }
            _ => return None,
        })
    }

    fn bytes(&self, rows: Range<usize>) -> &'a [u8] {
        match *self {
            Self::Fixed(all, width) => &all[rows.start * width..rows.end * width],
            Self::Varying(all, ends) => &all[ends[rows.start] as usize..ends[rows.end] as usize],
        }
    }

    fn are_all(&self, value: &[u8], rows: usize) -> bool {
        let have_its_length = || match self {
            Self::Fixed(..) => true,
            Self::Varying(_, ends) => {
                let lengths = ends.iter().zip(&ends[1..]).map(|(start, end)| end - start);
                lengths.fold(true, |all, length| all & (length as usize == value.len()))
            }
        };
        self.bytes(0..1) == value
            && self.bytes(1..rows) == self.bytes(0..rows - 1)
            && have_its_length()
    }
}

/// The bytes of the one value that every row has, if there is one and it is not null.
pub(super) fn only_value(pieces: &[ArrayRef]) -> Option<&[u8]> {
    let mut only = None;
    for piece in pieces.iter().filter(|piece| !piece.is_empty()) {
        let values = Values::of(piece).filter(|_| piece.null_count() == 0)?;
        let value = *only.get_or_insert(values.bytes(0..1));
        if !values.are_all(value, piece.len()) {
            return None;
        }
    }
    only
}

/// Whether a sample suggests more distinct values than a dictionary would hold.
pub(super) fn are_mostly_distinct(pieces: &[ArrayRef]) -> bool {
    let rows: usize = pieces.iter().map(|piece| piece.len()).sum();
    let step = (rows / SAMPLE_ROWS).max(1);
    let (mut distinct, mut sampled) = (HashSet::with_capacity(SAMPLE_ROWS), 0);
    for piece in pieces {
        let Some(values) = Values::of(piece) else {
            return false;
        };
        for row in (0..piece.len())
            .step_by(step)
            .filter(|it| piece.is_valid(*it))
        {
            distinct.insert(values.bytes(row..row + 1));
            sampled += 1;
        }
    }
    // Among 256 draws from 4,096 values, about 8 are repeats.
    sampled - distinct.len() <= sampled / 32
}
