//! The postscript and footer at the end of a file.

use std::io::Read;

use bytes::Bytes;
use grebe_base::Result;
use grebe_guard::memory;
use orc_rust::compression::{Compression, Decompressor};
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{CompressionKind, Footer, PostScript, Type};
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{DecodeError, Message};

use super::chunks::{MAX_CHUNK_BYTES, measure};
use crate::file::Source;

const MAX_FOOTER_BYTES: u64 = 64 << 20;
/// What a footer may take once it is decoded: for each of its own fields, and for each byte.
const DECODED_FIELD_BYTES: u64 = 1024;
const DECODED_BYTE_BYTES: u64 = 64;
/// A count of rows reads no stream that could contradict the footer.
pub(super) const MAX_STRIPE_ROWS: u64 = 1 << 32;
/// The library walks types by recursion.
const MAX_DEPTH: usize = 64;

pub(super) struct Tail {
    postscript: PostScript,
    pub compression: Option<Compression>,
    /// Its types form a tree under a struct, and its stripes lie in order within the file.
    pub footer: Footer,
}

impl Tail {
    pub async fn read(source: &Source, last_bytes: &Bytes) -> Result<Self> {
        let length = last_bytes.last().map_or(0, |length| u64::from(*length));
        let postscript = PostScript::decode(source.before_end(last_bytes, 1, length).await?);
        let is_sound = |it: &PostScript| {
            it.magic.as_deref().is_none_or(|magic| magic == "ORC")
                && (1..=MAX_FOOTER_BYTES).contains(&it.footer_length())
                && it.compression_block_size() <= MAX_CHUNK_BYTES
        };
        let postscript = postscript.ok().filter(is_sound);
        let postscript = postscript.ok_or_else(|| source.damaged("it does not end as ORC does"))?;
        if let Some(codec) = postscript
            .compression
            .filter(|it| CompressionKind::try_from(*it).is_err())
        {
            return Err(source.refused(format!("ORC's compression codec {codec} is not supported")));
        }
        let footer = source.before_end(last_bytes, 1 + length, postscript.footer_length());
        let footer = footer.await?;
        let mut tail = Self {
            postscript,
            compression: None,
            footer: Footer::default(),
        };
        // The library makes a `Compression` only as part of a file's metadata.
        tail.compression = tail.metadata_with(source, empty_footer())?.compression();
        tail.footer = tail.decode(source, footer)?;
        if tail
            .footer
            .encryption
            .as_ref()
            .is_some_and(|it| !it.variants.is_empty())
        {
            return Err(source.refused("encrypted ORC columns are not supported"));
        }
        check_types(&tail.footer.types)
            .and_then(|()| check_stripes(&tail.footer, source.file.size))
            .map_err(|cause| source.damaged(cause))?;
        // Many files are open at once, and only the statistics of the first column are used.
        tail.footer.statistics = tail.footer.statistics.iter().take(2).cloned().collect();
        (tail.footer.metadata, tail.footer.encryption) = (Vec::new(), None);
        Ok(tail)
    }

    pub fn decode<T: Message + Default>(&self, source: &Source, bytes: Bytes) -> Result<T> {
        let check = |bytes| memory::check("a footer", bytes).map_err(|it| source.name(it));
        let size = measure(&bytes, self.compression).map_err(|error| source.unreadable(error))?;
        check(size.total * DECODED_BYTE_BYTES)?;
        let mut plain = Vec::new();
        let mut inflated = Decompressor::new(bytes, self.compression, Vec::new());
        source.decode(|| inflated.read_to_end(&mut plain))?;
        check(source.decode(|| count_fields(&plain))? * DECODED_FIELD_BYTES)?;
        source.decode(|| T::decode(&plain[..]))
    }

    /// As the file would hold it: where there is compression, in chunks marked as without.
    pub fn encode(&self, message: &impl Message) -> Vec<u8> {
        let plain = message.encode_to_vec();
        if self.postscript.compression() == CompressionKind::None {
            return plain;
        }
        let mut framed = Vec::new();
        for chunk in plain.chunks(64 << 10) {
            framed.extend(&((chunk.len() as u32) << 1 | 1).to_le_bytes()[..3]);
            framed.extend(chunk);
        }
        framed
    }

    /// What the library would make of the file if it had this footer.
    pub fn metadata_with(&self, source: &Source, mut footer: Footer) -> Result<FileMetadata> {
        footer.statistics.clear();
        let mut bytes = self.encode(&footer);
        let postscript = PostScript {
            footer_length: Some(bytes.len() as u64),
            metadata_length: Some(0),
            compression: self.postscript.compression,
            compression_block_size: self.postscript.compression_block_size,
            ..PostScript::default()
        };
        bytes.extend(postscript.encode_to_vec());
        bytes.push(postscript.encoded_len() as u8);
        source.decode(|| read_metadata(&mut Bytes::from(bytes)))
    }
}

fn count_fields(mut message: &[u8]) -> Result<u64, DecodeError> {
    let mut count = 0;
    while !message.is_empty() {
        let (tag, wire_type) = decode_key(&mut message)?;
        skip_field(wire_type, tag, &mut message, DecodeContext::default())?;
        count += 1;
    }
    Ok(count)
}

/// That of a file with no stripes and no columns.
fn empty_footer() -> Footer {
    let root = Type {
        kind: Some(Kind::Struct as i32),
        ..Type::default()
    };
    Footer {
        types: vec![root],
        ..Footer::default()
    }
}

/// Types are numbered in the order in which a walk from the root meets them.
fn check_types(types: &[Type]) -> Result<(), &'static str> {
    let (mut pending, mut next) = (vec![(0, 0)], 0);
    while let Some((id, depth)) = pending.pop() {
        let kind = types.get(id).filter(|_| id == next && depth <= MAX_DEPTH);
        let kind = kind.ok_or("its types do not form a tree")?;
        let is_sound = match Kind::try_from(kind.kind.unwrap_or_default()) {
            Ok(Kind::Struct) => kind.subtypes.len() == kind.field_names.len(),
            _ if id == 0 => false,
            Ok(Kind::Decimal) => {
                (1..=38).contains(&kind.precision()) && kind.scale() <= kind.precision()
            }
            Ok(_) => true,
            Err(_) => false,
        };
        if !is_sound {
            return Err("it has a column of no known type");
        }
        next += 1;
        pending.extend(
            kind.subtypes
                .iter()
                .rev()
                .map(|id| (*id as usize, depth + 1)),
        );
    }
    match next == types.len() {
        true => Ok(()),
        false => Err("its types do not form a tree"),
    }
}

fn check_stripes(footer: &Footer, size: u64) -> Result<(), &'static str> {
    let (mut end, mut rows) = (0, 0);
    for stripe in &footer.stripes {
        let lengths = [
            stripe.index_length(),
            stripe.data_length(),
            stripe.footer_length(),
        ];
        let next_end = lengths
            .into_iter()
            .try_fold(stripe.offset(), u64::checked_add);
        let next_end = next_end.filter(|it| stripe.offset() >= end && *it <= size);
        end = next_end.ok_or("its stripes overlap or lie outside the file")?;
        if stripe.number_of_rows() > MAX_STRIPE_ROWS {
            return Err("a stripe has too many rows");
        }
        rows += stripe.number_of_rows();
    }
    match footer.number_of_rows {
        Some(stated) if stated == rows => Ok(()),
        _ => Err("its stripes do not have the rows that its footer counts"),
    }
}
