//! Decimals, stored as big-endian numbers of `WIDTH` bytes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array};
use arrow::datatypes::DataType;

use super::{Gather, Wanted};

struct Decimals<const WIDTH: usize> {
    data_type: DataType,
    dictionary: Vec<i128>,
    values: Vec<i128>,
}

pub(super) fn of_width(width: i32, data_type: &DataType) -> Option<Box<dyn Gather>> {
    macro_rules! one_of {
        ($($width:literal)*) => {
            match width {
                $($width => Some(Box::new(Decimals::<$width> {
                    data_type: data_type.clone(),
                    dictionary: Vec::new(),
                    values: Vec::new(),
                })),)*
                _ => None,
            }
        };
    }
    one_of!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
}

#[inline]
fn widen<const WIDTH: usize>(stored: &[u8; WIDTH]) -> i128 {
    let mut bytes = [0; 16];
    bytes[..WIDTH].copy_from_slice(stored);
    i128::from_be_bytes(bytes) >> (8 * (16 - WIDTH))
}

/// One load of a whole word is quicker than joining its pieces. The shift drops the next values.
#[inline]
fn value_at<const WIDTH: usize>(page: &[u8], at: usize) -> i128 {
    match page[at * WIDTH..].first_chunk() {
        Some(word) => i128::from_be_bytes(*word) >> (8 * (16 - WIDTH)),
        None => widen(&page.as_chunks::<WIDTH>().0[at]),
    }
}

impl<const WIDTH: usize> Gather for Decimals<WIDTH> {
    fn set_dictionary(&mut self, page: &[u8], count: usize) -> Option<()> {
        let stored = page.as_chunks::<WIDTH>().0.get(..count)?;
        self.dictionary = stored.iter().map(widen).collect();
        Some(())
    }

    fn begin(&mut self, rows: usize) {
        self.values.reserve_exact(rows);
    }

    fn push_entries(&mut self, entries: &[u32]) {
        let dictionary = self.dictionary.as_slice();
        (self.values).extend(entries.iter().map(|entry| dictionary[*entry as usize]));
    }

    fn push_plain(&mut self, page: &[u8], wanted: Wanted) -> Option<usize> {
        let page = page.get(..wanted.of * WIDTH)?;
        let value = |at| value_at::<WIDTH>(page, at);
        match wanted.rows.len() == wanted.of {
            true => self.values.extend((0..wanted.of).map(value)),
            false => self.values.extend(wanted.offsets().map(value)),
        }
        Some(page.len())
    }

    fn finish(&mut self) -> Option<ArrayRef> {
        let values = Decimal128Array::new(std::mem::take(&mut self.values).into(), None);
        Some(Arc::new(values.with_data_type(self.data_type.clone())))
    }
}
