//! A file's bytes as lines of text, with any of the three line ends.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use grebe_base::{Error, Result};

use crate::Input;
use crate::input::unreadable;

const CHUNK_BYTES: u64 = 64 << 10;
/// For one line, and for one record of several.
pub(crate) const MAX_RECORD_BYTES: usize = 32 << 20;

pub(crate) struct Lines<'a> {
    pub input: &'a Input,
    /// Of the line that was given last, from 1.
    pub number: u64,
    reader: Box<dyn Read + Send>,
    decoder: Decoder,
    bytes: Vec<u8>,
    text: String,
    /// Where in `text` the next line starts.
    start: usize,
    end: Option<End>,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    OfFile,
    Malformed,
}

impl<'a> Lines<'a> {
    pub fn open(input: &'a Input, encoding: Option<&'static Encoding>) -> Result<Self> {
        let mut lines = Self {
            input,
            number: 0,
            reader: input.reader()?,
            decoder: UTF_8.new_decoder(),
            bytes: Vec::new(),
            text: String::new(),
            start: 0,
            end: None,
        };
        lines.read_chunk()?;
        // A byte-order mark overrules this.
        let encoding = encoding.unwrap_or(match lines.bytes[..] {
            [1..=127, 0, _, 0, ..] => UTF_16LE,
            [0, 1..=127, 0, ..] => UTF_16BE,
            _ => UTF_8,
        });
        lines.decoder = encoding.new_decoder();
        lines.decode_chunk();
        Ok(lines)
    }

    fn read_chunk(&mut self) -> Result<()> {
        self.bytes.clear();
        let read = self
            .reader
            .by_ref()
            .take(CHUNK_BYTES)
            .read_to_end(&mut self.bytes);
        read.map(drop)
            .map_err(|cause| unreadable(self.input, cause))
    }

    fn decode_chunk(&mut self) {
        let is_last = self.bytes.is_empty();
        let room = self
            .decoder
            .max_utf8_buffer_length_without_replacement(self.bytes.len());
        self.text.reserve(room.unwrap_or_default());
        let (outcome, _) = (self.decoder).decode_to_string_without_replacement(
            &self.bytes,
            &mut self.text,
            is_last,
        );
        self.end = match outcome {
            DecoderResult::InputEmpty => is_last.then_some(End::OfFile),
            _ => Some(End::Malformed),
        };
    }

    /// Without a byte-order mark, which files that were joined keep.
    pub fn next(&mut self) -> Result<Option<&str>> {
        Ok((self.next_exactly()?).map(|line| line.trim_start_matches('\u{feff}')))
    }

    /// With its line end, if it has one.
    pub fn next_exactly(&mut self) -> Result<Option<&str>> {
        let mut searched = 0;
        let length = loop {
            let rest = &self.text.as_bytes()[self.start..];
            let found = memchr::memchr2(b'\n', b'\r', &rest[searched..]);
            searched = found.map_or(rest.len(), |at| searched + at);
            match (&rest[searched..], self.end) {
                ([b'\r', b'\n', ..], _) => break searched + 2,
                ([b'\n', ..] | [b'\r', _, ..], _) | ([b'\r'], Some(_)) => break searched + 1,
                (_, Some(End::OfFile)) if rest.is_empty() => return Ok(None),
                (_, Some(End::OfFile)) => break searched,
                (_, Some(End::Malformed)) => return Err(self.malformed(self.number + 1)),
                _ if searched > MAX_RECORD_BYTES => {
                    let cause = format!("it is longer than {MAX_RECORD_BYTES} bytes");
                    return Err(self.input.at_line(self.number + 1, cause));
                }
                _ => {
                    self.text.drain(..std::mem::take(&mut self.start));
                    self.read_chunk()?;
                    self.decode_chunk();
                }
            }
        };
        self.number += 1;
        self.start += length;
        Ok(Some(&self.text[self.start - length..self.start]))
    }

    fn malformed(&self, line: u64) -> Error {
        let (before, encoding) = (self.text[self.start..].chars(), self.decoder.encoding());
        self.input.at_line(line, format!("character {} is not {} text: name the file's encoding with --encoding, such as --encoding windows-1252", before.count() + 1, encoding.name()))
    }

    /// What has been decoded and not yet given. It is empty only at the end, or before bytes that are no text.
    pub fn peek(&mut self) -> Result<&str> {
        while self.start == self.text.len() && self.end.is_none() {
            self.text.drain(..std::mem::take(&mut self.start));
            self.read_chunk()?;
            self.decode_chunk();
        }
        Ok(&self.text[self.start..])
    }

    /// Some text, for a reader that counts the lines itself and is on `line`.
    pub fn next_piece(&mut self, line: u64) -> Result<Option<&str>> {
        if self.peek()?.is_empty() {
            self.start = self.text.rfind('\n').map_or(0, |at| at + 1);
            return if self.end == Some(End::Malformed) {
                Err(self.malformed(line))
            } else {
                Ok(None)
            };
        }
        let start = std::mem::replace(&mut self.start, self.text.len());
        Ok(Some(&self.text[start..]))
    }

    pub fn skip(&mut self, lines: u64) -> Result<()> {
        while self.number < lines && self.next()?.is_some() {}
        Ok(())
    }
}
