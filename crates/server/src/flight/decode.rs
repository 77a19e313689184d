//! Arrow IPC from a client that cannot be trusted.
//!
//! Arrow's reader validates the arrays that it builds, but believes the offsets and lengths that
//! it builds them from. Those are checked here first.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::{self, CompressionType};
use arrow_flight::FlightData;
use flatbuffers::VerifierOptions;
use grebe_base::{Error, Result};
use grebe_guard::caught;

/// A header may refer to one of its parts many times, and so be far larger than its bytes.
const HEADER_LIMITS: VerifierOptions = VerifierOptions {
    max_depth: 64,
    max_tables: 200_000,
    max_apparent_size: 16 << 20,
    ignore_missing_null_terminator: false,
};
/// In place of a length, marks a buffer of a compressed batch that is stored as it is.
const NOT_COMPRESSED: i64 = -1;

pub struct Decoder {
    /// The most that one batch, or all dictionaries together, may take once decompressed.
    limit: usize,
    schema: Option<SchemaRef>,
    dictionaries: HashMap<i64, ArrayRef>,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            schema: None,
            dictionaries: HashMap::new(),
        }
    }

    pub fn schema(&self) -> Option<&SchemaRef> {
        self.schema.as_ref()
    }

    /// Gives the batch that the message holds, if it holds one. An error ends the stream.
    pub fn decode(&mut self, message: FlightData) -> Result<Option<RecordBatch>> {
        if message.data_header.is_empty() {
            return match message.data_body.is_empty() {
                true => Ok(None),
                false => Err(malformed("a message has a body and no header")),
            };
        }
        // Arrow asserts, rather than fails, on such things as an integer of 13 bits.
        caught(|| self.read(message)).unwrap_or_else(|| {
            Err(malformed(
                "a header describes types or arrays that cannot exist",
            ))
        })
    }

    fn read(&mut self, message: FlightData) -> Result<Option<RecordBatch>> {
        let header = ipc::root_as_message_with_opts(&HEADER_LIMITS, &message.data_header);
        let header = header.map_err(|cause| malformed(cause.to_string().trim_end()))?;
        let (body, version) = (Buffer::from(message.data_body), header.version());

        let Some(schema) = &self.schema else {
            let schema = header.header_as_schema();
            let schema =
                schema.ok_or_else(|| malformed("the stream does not begin with a schema"))?;
            if !schema.endianness().equals_to_target_endianness() {
                return Err(malformed("its byte order is not the server's"));
            }
            self.schema = Some(Arc::new(fb_to_schema(schema)));
            return Ok(None);
        };
        if let Some(batch) = header.header_as_record_batch() {
            self.check_layout(batch, &body)?;
            let batch = read_record_batch(
                &body,
                batch,
                schema.clone(),
                &self.dictionaries,
                None,
                &version,
            );
            return batch.map(Some).map_err(malformed);
        }
        let Some(dictionary) = header.header_as_dictionary_batch() else {
            return Err(malformed(format!(
                "a {:?} message follows the schema",
                header.header_type()
            )));
        };
        let values = dictionary
            .data()
            .ok_or_else(|| malformed("a dictionary has no values"))?;
        self.check_layout(values, &body)?;
        read_dictionary(&body, dictionary, schema, &mut self.dictionaries, &version)
            .map_err(malformed)?;
        let held = self.dictionaries.values().map(|values| {
            values
                .to_data()
                .get_slice_memory_size()
                .unwrap_or(usize::MAX)
        });
        match held.fold(0, usize::saturating_add) <= self.limit {
            true => Ok(None),
            false => Err(self.too_large("the dictionaries are")),
        }
    }

    fn check_layout(&self, batch: ipc::RecordBatch<'_>, body: &[u8]) -> Result<()> {
        // Nothing is denser than a bitmap, save arrays of nulls, which have no bytes at all.
        let possible = 0..=self.limit as i64 * 8;
        let nodes = batch.nodes().into_iter().flatten();
        let counts = nodes.flat_map(|node| [node.length(), node.null_count()]);
        let variadic = batch.variadicBufferCounts().into_iter().flatten();
        let mut counts = counts.chain(variadic).chain([batch.length()]);
        if let Some(count) = counts.find(|count| !possible.contains(count)) {
            return Err(malformed(format!("a batch claims to hold {count} values")));
        }

        let codec = batch.compression().map(|compression| compression.codec());
        let mut room = self.limit;
        for buffer in batch.buffers().into_iter().flatten() {
            let (start, length) = (buffer.offset() as usize, buffer.length() as usize);
            let stored = body.get(start..).and_then(|rest| rest.get(..length));
            let stored = stored.ok_or_else(|| malformed("a buffer lies outside its message"))?;
            let size = match codec {
                Some(codec) if !stored.is_empty() => decompressed_size(codec, stored, room)?,
                _ => length,
            };
            room = room
                .checked_sub(size)
                .ok_or_else(|| self.too_large("a batch is"))?;
        }
        Ok(())
    }

    fn too_large(&self, subject: &str) -> Error {
        Error::invalid(format!(
            "once decompressed, {subject} over the limit of {} bytes: send smaller batches",
            self.limit
        ))
    }
}

/// No less than what decompressing `stored` allocates, or else more than `room`.
fn decompressed_size(codec: CompressionType, stored: &[u8], room: usize) -> Result<usize> {
    let prefixed = stored.split_first_chunk();
    let (prefix, frame) = prefixed.ok_or_else(|| malformed("a compressed buffer has no length"))?;
    let declared = match i64::from_le_bytes(*prefix) {
        NOT_COMPRESSED => return Ok(frame.len()),
        declared => usize::try_from(declared).map_err(|_| malformed("a length is negative"))?,
    };
    if codec != CompressionType::LZ4_FRAME || declared == 0 || declared > room {
        return Ok(declared);
    }
    // Arrow holds Zstandard to the declared size, but reads an LZ4 frame to its end.
    let mut content = lz4_flex::frame::FrameDecoder::new(frame).take(declared as u64 + 1);
    match io::copy(&mut content, &mut io::sink()).map_err(malformed)? == declared as u64 {
        true => Ok(declared),
        false => Err(malformed("a compressed buffer is not of its declared size")),
    }
}

fn malformed(cause: impl Display) -> Error {
    Error::invalid(format!("malformed Arrow IPC: {cause}"))
}
