//! One stripe: its wanted streams are fetched in one call, and decoded a batch at a time.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use grebe_base::Result;
use orc_rust::array_decoder::NaiveStripeDecoder;
use orc_rust::proto::{StripeFooter, stream, r#type::Kind};
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::stripe::StripeMetadata;

use super::sizes;
use super::tail::Tail;
use crate::columns::map_scalars;
use crate::file::Source;
use crate::values::NANOSECONDS;
use crate::{Held, Memory};

pub(super) struct Stripe {
    decoder: NaiveStripeDecoder,
    pub is_zoned: bool,
    _memory: [Held; 2],
}

impl Stripe {
    pub async fn fetch(
        source: &Source,
        tail: &Tail,
        metadata: &FileMetadata,
        info: &StripeMetadata,
        memory: &dyn Memory,
    ) -> Result<Self> {
        let footer = info.footer_offset()..info.footer_offset() + info.footer_length();
        let mut footer: StripeFooter = tail.decode(source, source.range(footer).await?)?;
        let is_wanted = |column: usize| metadata.root_data_type().contains_column_index(column);
        let kind_of = |column: usize| tail.footer.types[column].kind();
        if footer.columns.len() < tail.footer.types.len() {
            return Err(source.damaged("a stripe's encodings do not fit the columns"));
        }

        let (mut streams, mut ranges, mut offset) = (Vec::new(), Vec::new(), info.offset());
        for stream in std::mem::take(&mut footer.streams) {
            let end = offset.saturating_add(stream.length());
            let is_data = !is_index(stream.kind());
            if is_data && is_wanted(stream.column() as usize) {
                streams.push(stream);
                ranges.push(offset..end);
            }
            offset = end;
        }
        if offset != info.footer_offset() {
            return Err(source.damaged("a stripe's streams do not fill it"));
        }
        // The library keeps a copy of each stream.
        let bytes: u64 = ranges.iter().map(|it| 2 * (it.end - it.start)).sum();
        let hold = |bytes: u64| {
            let held = memory.hold(bytes as usize);
            held.map_err(|error| source.name(error.context("a stripe")))
        };
        let stored = hold(bytes)?;
        let contents = source.ranges(&ranges).await?;
        footer.streams = streams;
        let plan = sizes::plan(tail, &footer, &contents, info.number_of_rows(), &is_wanted);
        let plan = plan.map_err(|error| source.unreadable(error))?;
        let decoded = hold(plan.bytes)?;

        let mut columns = 0..tail.footer.types.len();
        let has_wall_clock = columns.any(|it| is_wanted(it) && kind_of(it) == Kind::Timestamp);
        footer.writer_timezone = match footer.writer_timezone.filter(|_| has_wall_clock) {
            Some(zone) => changing_zone(source, zone)?,
            None => None,
        };
        Ok(Self {
            is_zoned: footer.writer_timezone.is_some(),
            decoder: decoder(source, tail, metadata, info, &footer, contents, plan.rows)?,
            _memory: [stored, decoded],
        })
    }

    /// Must not be called once all of the stripe's rows have come.
    pub fn next_batch(&mut self, source: &Source) -> Result<RecordBatch> {
        let batch = source.decode(|| self.decoder.next().transpose())?;
        let batch = batch.filter(|batch| batch.num_rows() > 0);
        batch.ok_or_else(|| source.damaged("a stripe ends early"))
    }
}

fn is_index(kind: stream::Kind) -> bool {
    use stream::Kind::{BloomFilter, BloomFilterUtf8, RowIndex};
    matches!(kind, RowIndex | BloomFilter | BloomFilterUtf8)
}

/// Times count from 2015 in the writer's zone, so a zone with one offset for ever makes no
/// difference to the wall clock.
fn changing_zone(source: &Source, zone: String) -> Result<Option<String>> {
    let name = zone.strip_prefix("Etc/").unwrap_or(&zone);
    if name.is_empty() || name.starts_with("GMT") || name.starts_with("UTC") {
        return Ok(None);
    }
    if zone.starts_with(char::is_alphabetic) && zone.parse::<Tz>().is_ok() {
        return Ok(Some(zone));
    }
    Err(source.refused(format!(
        "its timestamps are in the unknown time zone {zone:?}"
    )))
}

/// `contents` are those of the footer's streams.
fn decoder(
    source: &Source,
    tail: &Tail,
    metadata: &FileMetadata,
    info: &StripeMetadata,
    footer: &StripeFooter,
    contents: Vec<Bytes>,
    batch_rows: usize,
) -> Result<NaiveStripeDecoder> {
    let root = metadata.root_data_type();
    let exact = |kind: &DataType| match kind {
        DataType::Timestamp(..) => NANOSECONDS,
        other => other.clone(),
    };
    let schema = root.create_arrow_schema(&HashMap::new());
    let fields = (schema.fields().iter())
        .map(|it| Field::new(it.name(), map_scalars(it.data_type(), &exact), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let parts = [tail.encode(footer).into()].into_iter().chain(contents);
    let mut parts = InOrder(parts.collect::<Vec<_>>().into_iter().into());
    source.decode(|| {
        let stripe = orc_rust::stripe::Stripe::new(&mut parts, metadata, root, info)?;
        NaiveStripeDecoder::new(stripe, schema, batch_rows)
    })
}

/// The library asks for a stripe's footer, and then for each stream that the footer names.
struct InOrder(std::cell::RefCell<std::vec::IntoIter<Bytes>>);

impl ChunkReader for InOrder {
    type T = io::Empty;

    fn len(&self) -> u64 {
        0
    }

    fn get_read(&self, _: u64) -> io::Result<Self::T> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn get_bytes(&self, _: u64, _: u64) -> io::Result<Bytes> {
        (self.0.borrow_mut().next()).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}
