//! Arrow IPC that is damaged, compressed, or far larger than it looks.

use std::sync::Arc;

use arrow::array::{DictionaryArray, Int8Array, Int64Array, RecordBatch, StringArray};
use arrow::ipc::CompressionType;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::FlightData;
use arrow_flight::encode::{DictionaryHandling, FlightDataEncoderBuilder};
use futures::{TryStreamExt, stream};
use grebe_client::{Code, Error};

use crate::support::{
    Server, as_error, assert_error, batch, batch_of, create_table, descriptor, ingest_command,
    put_messages, rows, state_of,
};

async fn put(server: &Server, messages: Vec<FlightData>) -> Result<(), Error> {
    let reply = server.flight().await.do_put(stream::iter(messages)).await;
    reply.map(drop).map_err(as_error)
}

/// The batch as it is: not split, and with its dictionaries.
async fn encoded(batch: RecordBatch, codec: Option<CompressionType>) -> Vec<FlightData> {
    let encoder = FlightDataEncoderBuilder::new()
        .with_flight_descriptor(Some(descriptor(&ingest_command("t"))))
        .with_options(
            IpcWriteOptions::default()
                .try_with_compression(codec)
                .unwrap(),
        )
        .with_dictionary_handling(DictionaryHandling::Resend)
        .with_max_flight_data_size(usize::MAX);
    encoder
        .build(stream::iter([Ok(batch)]))
        .try_collect()
        .await
        .unwrap()
}

#[tokio::test]
async fn a_stream_out_of_order_or_cut_inside_is_refused() {
    let server = Server::start();
    let client = server.client().await;
    create_table(&client, "t", "mor").await;
    let before = state_of(&client, "t").await;

    let [schema, good] = put_messages(&ingest_command("t"), &batch(&[(1, "a", 1)]))
        .try_into()
        .unwrap();
    let command = FlightData::new().with_descriptor(descriptor(&ingest_command("t")));
    let short_body = good.clone().with_data_body(good.data_body.slice(..8));
    for (messages, words) in [
        (vec![], "no command"),
        (vec![good.clone()], "no descriptor"),
        (vec![command.clone()], "before its schema"),
        (vec![command, good.clone()], "begin with a schema"),
        (
            vec![schema.clone(), good.clone(), schema.clone()],
            "follows the schema",
        ),
        (
            vec![schema.clone(), good.clone(), short_body],
            "outside its message",
        ),
        (
            vec![
                schema.clone(),
                good.clone(),
                good.clone().with_data_header(""),
            ],
            "no header",
        ),
        (
            vec![schema, good.clone(), good.with_data_header("not a header")],
            "malformed Arrow IPC",
        ),
    ] {
        assert_error(
            put(&server, messages).await,
            Code::InvalidArgument,
            &[words],
        );
    }
    assert_eq!(state_of(&client, "t").await, before);
}

#[tokio::test]
async fn no_damage_to_a_header_gets_past_invalid_argument() {
    // Arrow reports the assertions that the server catches on standard error.
    let server = Server::start_with(|command| command.stderr(std::process::Stdio::null()));
    let client = server.client().await;
    create_table(&client, "t", "mor").await;
    let before = state_of(&client, "t").await;

    let mut messages = put_messages(&ingest_command("t"), &batch(&[(1, "a", 1), (2, "bc", 1)]));
    // Some damage is harmless, so this keeps every attempt from committing.
    messages.push(FlightData::new().with_data_header("not a header"));
    let mut flight = server.flight().await;
    for target in 0..2 {
        for position in 0..messages[target].data_header.len() {
            for flipped_bits in [0x01, 0x7f, 0x80] {
                let (mut damaged, mut header) =
                    (messages.clone(), messages[target].data_header.to_vec());
                header[position] ^= flipped_bits;
                damaged[target].data_header = header.into();
                let status = flight.do_put(stream::iter(damaged)).await.unwrap_err();
                assert_eq!(
                    status.code(),
                    Code::InvalidArgument,
                    "byte {position} of message {target}: {status}"
                );
            }
        }
    }
    assert_eq!(state_of(&client, "t").await, before);
}

#[tokio::test]
async fn compressed_batches_are_read_within_the_limit() {
    let server = Server::start_with(|command| command.args(["--memory", "32MiB"]));
    let client = server.client().await;
    create_table(&client, "t", "mor").await;
    let long = "x".repeat(17 << 20);
    for (id, codec) in [(1, CompressionType::LZ4_FRAME), (2, CompressionType::ZSTD)] {
        put(
            &server,
            encoded(batch(&[(id, &long[..1000], 1)]), Some(codec)).await,
        )
        .await
        .unwrap();

        let mut bomb = encoded(batch(&[(9, &long, 1)]), Some(codec)).await;
        assert_error(
            put(&server, bomb.clone()).await,
            Code::InvalidArgument,
            &["decompressed", "limit"],
        );

        let mut body = bomb[1].data_body.to_vec();
        let declared = body
            .windows(8)
            .rposition(|bytes| bytes == long.len().to_le_bytes())
            .unwrap();
        body[declared..declared + 8].copy_from_slice(&100_u64.to_le_bytes());
        bomb[1].data_body = body.into();
        assert_error(
            put(&server, bomb).await,
            Code::InvalidArgument,
            &["malformed Arrow IPC"],
        );
    }
    let plain = encoded(batch(&[(9, &long, 1)]), None).await;
    assert_error(
        put(&server, plain).await,
        Code::ResourceExhausted,
        &["16777216", "smaller batches"],
    );
    assert_eq!(
        rows(&client, "SELECT id, length(v) FROM t ORDER BY id").await,
        ["1 1000", "2 1000"]
    );
}

#[tokio::test]
async fn a_dictionary_that_expands_beyond_memory_is_taken_in_slices() {
    const ROWS: i64 = 1000;
    let server = Server::start_with(|command| command.args(["--memory", "32MiB"]));
    let client = server.client().await;
    create_table(&client, "t", "mor").await;
    let values = Arc::new(StringArray::from(vec!["x".repeat(50_000)]));
    let repeated = DictionaryArray::new(Int8Array::from(vec![0; ROWS as usize]), values);
    let ids = Arc::new(Int64Array::from_iter_values(0..ROWS));
    let batch = batch_of([("id", ids.clone()), ("v", Arc::new(repeated)), ("ts", ids)]);
    put(&server, encoded(batch, None).await).await.unwrap();
    assert_eq!(
        rows(&client, "SELECT count(*), sum(length(v)) FROM t").await,
        ["1000 50000000"]
    );
}
