//! What surrounds the content of a log block. Numbers are big-endian.
//!
//! ```text
//! #HUDI#  length:8  format:4  kind:4  headers  content_length:8  content  footers  length:8
//! ```
//!
//! The first length counts the bytes after itself, and the last those before itself.
//!
//! A block of Grebe's has a checksum of all its other bytes. Hudi's readers fail on a header key
//! that they do not know and on any footer, and Java's keeps each distinct schema header for ever.
//! But of two headers with one key they take the last. So the checksum is a first header with the
//! key of the instant's time, which the real time then overrides.

use std::fmt::Display;
use std::ops::Range;

use bytes::{BufMut, Bytes};
use grebe_base::{Error, Result};

use crate::InstantTime;
use crate::checksum::{crc32, mismatch};

pub(super) const MAGIC: &[u8] = b"#HUDI#";
const FORMAT_VERSION: u32 = 1;
/// The first four bytes of the content. In earlier versions, deletes are Java objects.
const CONTENT_VERSION: u32 = 3;

/// How many bytes of a block [`block_len`] needs.
pub const BLOCK_PREFIX_LEN: usize = MAGIC.len() + 8;
/// What follows the prefix in a block with no headers and no content.
const MIN_BODY_LEN: u64 = 32;

const CHECKSUM_LABEL: &str = "grebe.crc32=";
/// After the format, the kind, the count of headers, and the first one's key and length.
const LABEL_START: usize = BLOCK_PREFIX_LEN + 5 * size_of::<u32>();
const LABEL_END: usize = LABEL_START + CHECKSUM_LABEL.len();
const CHECKSUM_DIGITS: Range<usize> = LABEL_END..LABEL_END + 8;

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// A rollback, in version 6.
    Command = 0,
    Deletes = 1,
    Rows = 3,
    Parquet = 5,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Header {
    InstantTime = 0,
    TargetInstant = 1,
    Schema = 2,
    CompactedInstants = 4,
    Positions = 5,
    IsPartial = 7,
    PositionsBase = 8,
}

/// As a block's first header, this is filled in by [`encode`].
pub(super) fn checksum_header() -> (Header, String) {
    (Header::InstantTime, format!("{CHECKSUM_LABEL}00000000"))
}

/// What the digits should be, if the block has a checksum.
fn checksum(block: &[u8]) -> Option<String> {
    let (before, after) = (block.get(..LABEL_END)?, block.get(CHECKSUM_DIGITS.end..)?);
    let has_label = before.ends_with(CHECKSUM_LABEL.as_bytes());
    has_label.then(|| format!("{:08x}", crc32(&[before, after])))
}

/// `write_content` appends what follows the content's version.
pub(super) fn encode(
    kind: Kind,
    headers: &[(Header, String)],
    write_content: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<Bytes> {
    let mut out = MAGIC.to_vec();
    out.put_u64(0);
    out.put_u32(FORMAT_VERSION);
    out.put_u32(kind as u32);
    out.put_u32(headers.len() as u32);
    for (key, value) in headers {
        out.put_u32(*key as u32);
        out.put_u32(value.len() as u32);
        out.put_slice(value.as_bytes());
    }
    out.put_u64(0);
    let content_start = out.len();
    out.put_u32(CONTENT_VERSION);
    write_content(&mut out)?;
    fill_in_length(&mut out, content_start);
    out.put_u32(0);
    out.put_u64(out.len() as u64);
    fill_in_length(&mut out, BLOCK_PREFIX_LEN);
    // Java reads a block into one array.
    if i32::try_from(out.len()).is_err() {
        return Err(Error::exhausted("a log block cannot be over 2 GiB"));
    }
    if let Some(digits) = checksum(&out) {
        out[CHECKSUM_DIGITS].copy_from_slice(digits.as_bytes());
    }
    Ok(out.into())
}

/// Puts the number of bytes from `start` on in the eight bytes before it.
fn fill_in_length(out: &mut [u8], start: usize) {
    let length = (out.len() - start) as u64;
    out[start - 8..start].copy_from_slice(&length.to_be_bytes());
}

/// The whole length of the block that starts with `prefix`.
pub fn block_len(prefix: &[u8]) -> Result<u64> {
    let mut input = Input(prefix);
    if input.take(MAGIC.len() as u64)? != MAGIC {
        return Err(damaged("it does not start with #HUDI#"));
    }
    match input.u64()? {
        length @ MIN_BODY_LEN..=0x7FFF_FFFF => Ok(length + BLOCK_PREFIX_LEN as u64),
        length => Err(damaged(format_args!("it claims {length} bytes"))),
    }
}

/// What lies between a block's prefix and its content.
pub(super) struct Head<'a> {
    kind: u32,
    headers: Vec<(u32, &'a [u8])>,
    pub content_length: u64,
}

impl<'a> Head<'a> {
    pub fn parse(input: &mut Input<'a>) -> Result<Self> {
        if input.u32()? != FORMAT_VERSION {
            return Err(damaged("its format is wrong"));
        }
        Ok(Self {
            kind: input.u32()?,
            headers: input.entries()?,
            content_length: input.u64()?,
        })
    }

    pub fn kind(&self) -> Result<Kind> {
        match self.kind {
            0 => Ok(Kind::Command),
            1 => Ok(Kind::Deletes),
            3 => Ok(Kind::Rows),
            5 => Ok(Kind::Parquet),
            4 => Err(unsupported("HFile data")),
            6 => Err(unsupported("change data")),
            kind => Err(damaged(format_args!("there is no block type {kind}"))),
        }
    }

    pub fn header(&self, header: Header) -> Option<&'a [u8]> {
        let entry = self.headers.iter().rfind(|(key, _)| *key == header as u32);
        entry.map(|(_, value)| *value)
    }

    pub fn time(&self, header: Header) -> Option<InstantTime> {
        InstantTime::parse_stored(str::from_utf8(self.header(header)?).ok()?)
    }
}

pub(super) struct Block<'a> {
    pub kind: Kind,
    pub head: Head<'a>,
    /// After its version, if it has one.
    pub content: Input<'a>,
}

impl<'a> Block<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let length = block_len(bytes)?;
        if length != bytes.len() as u64 {
            let found = bytes.len();
            return Err(damaged(format_args!("it has {found} bytes of {length}")));
        }
        if checksum(bytes).is_some_and(|digits| bytes[CHECKSUM_DIGITS] != *digits.as_bytes()) {
            return Err(mismatch("a log block"));
        }
        let mut input = Input(&bytes[BLOCK_PREFIX_LEN..]);
        let head = Head::parse(&mut input)?;
        let mut content = Input(input.take(head.content_length)?);
        input.entries()?;
        if input.u64()? != length - 8 {
            return Err(damaged("its closing length is wrong"));
        }
        input.finish()?;
        let kind = head.kind()?;
        if matches!(kind, Kind::Rows | Kind::Deletes) {
            match (kind, content.u32()?) {
                (_, CONTENT_VERSION) | (Kind::Rows, 1 | 2) => {}
                (_, 1 | 2) => return Err(unsupported("deletes from before Hudi 0.14")),
                (_, version) => {
                    return Err(damaged(format_args!("its content has version {version}")));
                }
            }
        }
        Ok(Self {
            kind,
            head,
            content,
        })
    }

    pub fn schema(&self) -> Result<&'a str> {
        let schema = self.head.header(Header::Schema);
        let schema = schema.ok_or_else(|| damaged("it has no schema"))?;
        str::from_utf8(schema).map_err(damaged)
    }
}

/// The bytes that are left to read. No length is believed until they bear it out.
#[derive(Clone, Copy)]
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes that follow their four-byte length.
    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let length = self.u32()?;
        self.take(length.into())
    }

    fn entries(&mut self) -> Result<Vec<(u32, &'a [u8])>> {
        let mut entries = Vec::new();
        for _ in 0..self.u32()? {
            entries.push((self.u32()?, self.sized()?));
        }
        Ok(entries)
    }

    pub fn finish(self) -> Result<()> {
        match self.0.len() {
            0 => Ok(()),
            left => Err(damaged(format_args!("{left} bytes are left over"))),
        }
    }
}

fn cut_short() -> Error {
    damaged("it ends too soon")
}

pub(super) fn damaged(cause: impl Display) -> Error {
    Error::data_loss(format!("a log block is damaged: {cause}"))
}

pub(super) fn unsupported(what: impl Display) -> Error {
    Error::invalid(format!("Grebe cannot read a log block that holds {what}"))
}
