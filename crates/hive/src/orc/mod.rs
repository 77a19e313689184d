//! ORC files, decoded by `orc-rust`.
//!
//! That library trusts a file's footers, and reads all of a struct or none of it. So the footers
//! are checked here, and it is handed copies that name only the wanted fields of `row`.

mod chunks;
mod lengths;
mod sizes;
mod stripe;
mod tail;

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use async_stream::try_stream;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use grebe_base::Result;
use grebe_guard::caught;
use orc_rust::proto::{CalendarKind, Footer, r#type::Kind};
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::{ArrowSchemaOptions, TimestampPrecision};

use self::stripe::Stripe;
use self::tail::Tail;
use crate::Memory;
use crate::events::{EVENT_COLUMNS, Events, INSERT};
use crate::file::{Format, OpenFile, Rows, Source};

/// The place of `row` among the event columns.
const ROW: usize = EVENT_COLUMNS.len() - 1;
/// Only ORC's Java writer ever counted Julian days.
const JAVA_WRITER: u32 = 0;

pub(crate) struct OrcFile {
    tail: Box<Tail>,
    /// The id of the type of `row`, in a file of events.
    row_type: Option<usize>,
}

impl OrcFile {
    pub async fn open(source: Source, last_bytes: &Bytes) -> Result<OpenFile> {
        let tail = Box::new(Tail::read(&source, last_bytes).await?);
        let row_type = row_type(&tail.footer);
        let mut footer = tail.footer.clone();
        footer.types[0] = footer.types[row_type.unwrap_or(0)].clone();
        let metadata = tail.metadata_with(&source, footer)?;
        let options =
            ArrowSchemaOptions::new().with_timestamp_precision(TimestampPrecision::Microsecond);
        let root = metadata.root_data_type();
        let schema = caught(|| root.create_arrow_schema_with_options(&HashMap::new(), options));
        let schema = schema.ok_or_else(|| source.damaged("it has a column of no known type"))?;
        Ok(OpenFile {
            source,
            columns: schema.fields,
            rows: tail.footer.number_of_rows(),
            proleptic: match tail.footer.calendar() {
                CalendarKind::JulianGregorian => Some(false),
                CalendarKind::ProlepticGregorian => Some(true),
                CalendarKind::UnknownCalendar => {
                    (tail.footer.writer() != JAVA_WRITER).then_some(true)
                }
            },
            format: Format::Orc(Self { tail, row_type }),
        })
    }

    pub fn has_events(&self) -> bool {
        self.row_type.is_some()
    }

    /// `None` unless it has events, and statistics on them.
    pub fn has_only_inserts(&self) -> Option<bool> {
        self.row_type?;
        let footer = &self.tail.footer;
        let operations = footer
            .statistics
            .get(footer.types[0].subtypes[0] as usize)?;
        let greatest = operations.int_statistics.as_ref()?.maximum?;
        Some(operations.number_of_values() == 0 || greatest == i64::from(INSERT))
    }

    pub fn read<'a>(
        &'a self,
        source: &'a Source,
        columns: &'a [usize],
        bytes: Range<u64>,
        memory: &'a dyn Memory,
    ) -> BoxStream<'a, Result<Rows>> {
        let batches = try_stream! {
            let metadata = self.narrowed(source, columns)?;
            let mut position = 0;
            for info in metadata.stripe_metadatas() {
                let end = position + info.number_of_rows();
                if bytes.contains(&info.offset()) && position < end {
                    let mut stripe =
                        Stripe::fetch(source, &self.tail, &metadata, info, memory).await?;
                    while position < end {
                        let batch = stripe.next_batch(source)?;
                        let rows = self.take_apart(source, &batch, position, stripe.is_zoned)?;
                        position += rows.count as u64;
                        yield rows;
                    }
                }
                position = end;
            }
        };
        batches.boxed()
    }

    /// The file's metadata, as if it had only these of the user's columns.
    fn narrowed(&self, source: &Source, columns: &[usize]) -> Result<FileMetadata> {
        let mut footer = self.tail.footer.clone();
        let user = &mut footer.types[self.row_type.unwrap_or(0)];
        user.subtypes = columns.iter().map(|it| user.subtypes[*it]).collect();
        user.field_names = columns
            .iter()
            .map(|it| user.field_names[*it].clone())
            .collect();
        if self.has_events() && columns.is_empty() {
            footer.types[0].subtypes.truncate(ROW);
            footer.types[0].field_names.truncate(ROW);
        }
        self.tail.metadata_with(source, footer)
    }

    fn take_apart(
        &self,
        source: &Source,
        batch: &RecordBatch,
        position: u64,
        is_zoned: bool,
    ) -> Result<Rows> {
        let (mut events, mut columns) = (None, batch.columns().to_vec());
        if self.has_events() {
            let whole = Events::new(&columns);
            events =
                Some(whole.ok_or_else(|| source.damaged("an event column is null or no integer"))?);
            let row = columns
                .get(ROW)
                .map(|row| row.as_struct().columns().to_vec());
            columns = row.unwrap_or_default();
        }
        Ok(Rows {
            position,
            count: batch.num_rows(),
            events,
            columns,
            is_zoned,
        })
    }
}

fn row_type(footer: &Footer) -> Option<usize> {
    let root = &footer.types[0];
    let mut names = root.field_names.iter().zip(EVENT_COLUMNS);
    let has_names = names.all(|(name, expected)| name.eq_ignore_ascii_case(expected));
    let row = *root.subtypes.get(ROW)? as usize;
    let is_last = root.subtypes.len() == EVENT_COLUMNS.len();
    (has_names && is_last && footer.types[row].kind() == Kind::Struct).then_some(row)
}
