//! What clients send that this crate takes apart itself, for property tests and `./x fuzz`.
//! Tickets are random bytes, which are only compared. A statement's handle is Protobuf around SQL.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, ListArray, RecordBatch, StringViewArray};
use arrow::datatypes::{Int8Type, Int32Type};
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_fuzzing::Target;

use crate::api::resume::Place;
use crate::api::rows::IpcStream;
use crate::auth::tokens::{Presented, SessionToken};
use crate::flight::bounded_slices;

const MESSAGE_BYTES: usize = 1 << 20;

/// A session token or a resume token. What is understood must be understood alike once it has been
/// issued again.
pub const TOKEN: Target = Target {
    seeds: || {
        let session = SessionToken {
            session: u128::MAX,
            has_settings: true,
            is_manual: false,
            issued_millis: 1_767_225_600_000,
        };
        let (time, table) = ("20260101000000000", "0123456789abcdef".repeat(2));
        let places = [
            format!("1-0-{table}"),
            format!("1-{time}-{time}-2-300-{table}"),
        ];
        Ok(places
            .into_iter()
            .chain([session.unsigned()])
            .map(Vec::from)
            .collect())
    },
    read: |input| {
        let text = String::from_utf8_lossy(input);
        if let Some(Presented { token, .. }) = Presented::parse(&text) {
            assert!(token.stands_for(&token));
            assert_eq!(
                Presented::parse(&token.unsigned()).map(|it| it.token),
                Some(token)
            );
            return Ok(());
        }
        let place: Place = text.parse()?;
        assert_eq!(place.to_string().parse(), Ok(place));
        Ok(())
    },
};

/// Rows to write, up to where they are cut into slices. Flight's messages take the same decoder.
pub const ARROW_STREAM: Target = Target {
    seeds: || {
        let codecs = [
            None,
            Some(CompressionType::LZ4_FRAME),
            Some(CompressionType::ZSTD),
        ];
        let streams = codecs.into_iter().map(arrow_stream);
        streams.collect::<Result<_, _>>().map_err(Error::internal)
    },
    read: |input| {
        let mut stream = IpcStream::open(Bytes::copy_from_slice(input), MESSAGE_BYTES)?;
        while let Some(batch) = stream.next_batch()? {
            let rows = batch.num_rows();
            let slices = bounded_slices(batch, MESSAGE_BYTES).map(|slice| Ok(slice?.num_rows()));
            assert_eq!(slices.sum::<Result<usize>>()?, rows);
        }
        Ok(())
    },
};

fn arrow_stream(codec: Option<CompressionType>) -> Result<Vec<u8>, ArrowError> {
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]);
    let columns: [(_, ArrayRef); 3] = [
        (
            "kind",
            Arc::new(DictionaryArray::<Int8Type>::from_iter(["a", "a"])),
        ),
        (
            "name",
            Arc::new(StringViewArray::from(vec!["b".repeat(200), "c".into()])),
        ),
        ("tags", Arc::new(lists)),
    ];
    let rows = RecordBatch::try_from_iter(columns)?;
    let options = IpcWriteOptions::default().try_with_compression(codec)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &rows.schema(), options)?;
    writer.write(&rows)?;
    writer.into_inner()
}

#[cfg(test)]
grebe_fuzzing::property_tests! {
    any_token_is_read_or_refused: TOKEN,
    any_stream_is_read_or_refused: ARROW_STREAM,
}
