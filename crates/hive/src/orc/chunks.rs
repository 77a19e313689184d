//! The compressed chunks of a stream. The library decompresses each to whatever size it has.

use std::io::{self, Read};

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_guard::{memory, without_panic};
use orc_rust::compression::{Compression, CompressionType, Decompressor};

/// A chunk's header has 23 bits for its length.
pub(super) const MAX_CHUNK_BYTES: u64 = 1 << 23;
const HEADER_BYTES: usize = 3;
const GREATEST_LZO_RATIO: u64 = 256;

/// What a stream decompresses to.
#[derive(Clone, Copy, Default)]
pub(super) struct PlainSize {
    pub total: u64,
    pub largest_chunk: u64,
}

/// Refuses a chunk that is larger than the format allows.
pub(super) fn measure(stream: &Bytes, compression: Option<Compression>) -> Result<PlainSize> {
    let (mut size, mut rest) = (PlainSize::default(), &stream[..]);
    let Some(compression) = compression else {
        size.total = stream.len() as u64;
        return Ok(size);
    };
    while let [a, b, c, ..] = rest {
        let header = u32::from_le_bytes([*a, *b, *c, 0]);
        let chunk = rest.split_off(..HEADER_BYTES + (header >> 1) as usize);
        let chunk =
            chunk.ok_or_else(|| Error::data_loss("a chunk passes the end of its stream"))?;
        let plain = match header & 1 {
            0 => plain_size(stream.slice_ref(chunk), compression)?,
            _ => u64::from(header >> 1),
        };
        if plain > MAX_CHUNK_BYTES {
            return Err(Error::data_loss(
                "a compressed chunk is longer than ORC allows",
            ));
        }
        size.total += plain;
        size.largest_chunk = size.largest_chunk.max(plain);
    }
    Ok(size)
}

/// Stops once it is past the greatest size.
fn plain_size(chunk: Bytes, compression: Compression) -> Result<u64> {
    let packed = &chunk[HEADER_BYTES..];
    let whole = || Box::new(Decompressor::new(chunk.clone(), Some(compression), vec![]));
    let plain: Box<dyn Read> = match compression.compression_type() {
        // The library holds a chunk to the length that it starts with.
        CompressionType::Snappy => {
            return Ok(prost::decode_length_delimiter(packed).map_or(u64::MAX, |it| it as u64));
        }
        CompressionType::Zlib => Box::new(flate2::bufread::DeflateDecoder::new(packed)),
        CompressionType::Zstd => {
            Box::new(zstd::Decoder::with_buffer(packed).map_err(Error::internal)?)
        }
        // The library holds it to the file's size of block.
        CompressionType::Lz4 => whole(),
        CompressionType::Lzo => {
            memory::check("a chunk", GREATEST_LZO_RATIO * packed.len() as u64)?;
            whole()
        }
    };
    without_panic(|| io::copy(&mut plain.take(MAX_CHUNK_BYTES + 1), &mut io::sink()))
}
