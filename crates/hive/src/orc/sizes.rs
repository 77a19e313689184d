//! What the rows of a stripe take in memory, found before the library decodes any.

use std::collections::HashMap;
use std::io::BufReader;

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_guard::memory::{self, BATCH_BYTES, BatchPlan};
use grebe_guard::without_panic;
use orc_rust::compression::Decompressor;
use orc_rust::proto::{StripeFooter, column_encoding, stream, r#type::Kind};

use super::chunks::{PlainSize, measure};
use super::lengths::Lengths;
use super::tail::{MAX_STRIPE_ROWS, Tail};
use crate::file::BATCH_ROWS;

/// For any value: the widest number, or a length and an offset.
const SLOT_BYTES: u64 = 16;

/// `contents` are those of the footer's streams, which are of the wanted columns.
pub(super) fn plan(
    tail: &Tail,
    footer: &StripeFooter,
    contents: &[Bytes],
    rows: u64,
    is_wanted: &dyn Fn(usize) -> bool,
) -> Result<BatchPlan> {
    let mut survey = Survey {
        tail,
        footer,
        is_wanted,
        streams: HashMap::new(),
        decoder_bytes: 0,
    };
    for (stream, content) in footer.streams.iter().zip(contents) {
        let size = measure(content, tail.compression)?;
        // The library has one chunk of each stream open.
        survey.reserve("its chunks", size.largest_chunk)?;
        let name = (stream.column() as usize, stream.kind());
        survey.streams.insert(name, (content.clone(), size));
    }
    let root = survey.column(0, rows)?;
    BatchPlan::new(BATCH_ROWS, BATCH_BYTES, survey.decoder_bytes, |batch| {
        root.bytes_of(batch.min(rows))
    })
}

/// What the values of a column take beside their slots.
enum Contents {
    Texts(Lengths),
    /// Entries of a dictionary, of at most this length.
    Entries(u64),
    Items(Lengths, Vec<Contents>),
    /// A number has none.
    Fields(Vec<Contents>),
}

impl Contents {
    /// At most, for this many values in a row.
    fn bytes_of(&self, values: u64) -> u64 {
        let sum = |children: &[Self], values| {
            (children.iter()).fold(0, |sum: u64, it| sum.saturating_add(it.bytes_of(values)))
        };
        let contents = match self {
            Self::Texts(lengths) => lengths.greatest_sum(values),
            Self::Entries(longest) => longest.saturating_mul(values),
            Self::Items(lengths, children) => sum(children, lengths.greatest_sum(values)),
            Self::Fields(children) => sum(children, values),
        };
        contents.saturating_add(values * SLOT_BYTES)
    }
}

struct Survey<'a> {
    tail: &'a Tail,
    footer: &'a StripeFooter,
    is_wanted: &'a dyn Fn(usize) -> bool,
    streams: HashMap<(usize, stream::Kind), (Bytes, PlainSize)>,
    decoder_bytes: u64,
}

impl Survey<'_> {
    fn reserve(&mut self, what: &str, bytes: u64) -> Result<()> {
        self.decoder_bytes = self.decoder_bytes.saturating_add(bytes);
        memory::check(what, self.decoder_bytes)
    }

    /// It has at most `values` in the stripe.
    fn column(&mut self, id: usize, values: u64) -> Result<Contents> {
        use column_encoding::Kind::{Dictionary, DictionaryV2};
        let encoding = &self.footer.columns[id];
        Ok(match self.tail.footer.types[id].kind() {
            Kind::String | Kind::Varchar | Kind::Char
                if matches!(encoding.kind(), Dictionary | DictionaryV2) =>
            {
                let entries = encoding.dictionary_size().into();
                self.reserve("a dictionary", entries * SLOT_BYTES)?;
                let lengths = self.texts(id, entries, stream::Kind::DictionaryData)?;
                self.reserve("a dictionary", lengths.total)?;
                Contents::Entries(lengths.longest)
            }
            Kind::String | Kind::Varchar | Kind::Char | Kind::Binary => {
                Contents::Texts(self.texts(id, values, stream::Kind::Data)?)
            }
            Kind::List | Kind::Map => {
                let lengths = self.lengths(id, values)?;
                if lengths.total > MAX_STRIPE_ROWS {
                    return Err(Error::data_loss(
                        "its lists or maps have more items than can be",
                    ));
                }
                let children = self.children(id, lengths.total)?;
                Contents::Items(lengths, children)
            }
            _ => Contents::Fields(self.children(id, values)?),
        })
    }

    fn children(&mut self, id: usize, values: u64) -> Result<Vec<Contents>> {
        let (tail, is_wanted) = (self.tail, self.is_wanted);
        let children = tail.footer.types[id].subtypes.iter().map(|it| *it as usize);
        let wanted = children.filter(|it| is_wanted(*it));
        wanted.map(|child| self.column(child, values)).collect()
    }

    fn texts(&self, id: usize, count: u64, data: stream::Kind) -> Result<Lengths> {
        let lengths = self.lengths(id, count)?;
        let held = self.streams.get(&(id, data)).map_or(0, |it| it.1.total);
        if lengths.total > held {
            return Err(Error::data_loss(format!(
                "texts of {} bytes are to lie in a stream of {held}",
                lengths.total
            )));
        }
        Ok(lengths)
    }

    fn lengths(&self, id: usize, most: u64) -> Result<Lengths> {
        use column_encoding::Kind::{DictionaryV2, DirectV2};
        let Some((content, _)) = self.streams.get(&(id, stream::Kind::Length)) else {
            return Ok(Lengths::default());
        };
        let is_second_version = matches!(self.footer.columns[id].kind(), DirectV2 | DictionaryV2);
        let plain = Decompressor::new(content.clone(), self.tail.compression, Vec::new());
        without_panic(|| Lengths::read(BufReader::new(plain), is_second_version, most))
    }
}
