//! A walk over a value in Thrift's compact protocol, which builds nothing. Each item of a list takes
//! a byte at least, so the counts in a value that the walk gets through are true.

use std::io::{self, Read};

use grebe_base::{Error, Result};

/// The format's own structures nest about ten deep.
const MAX_DEPTH: usize = 32;

/// The codes of the types.
const STOP: u8 = 0;
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// The library reads a field that it knows as the type that it expects, whatever the field's header
/// says. Only by holding the two together does the walk see the values that the library will.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// Of a field that the library passes over.
    Unknown,
    Bool,
    Byte,
    Integer,
    Double,
    Binary,
    List(&'static Shape),
    /// By id, from 1.
    Struct(&'static [Shape]),
    /// Is reported once it has been read, with its value as a number or a binary's length.
    Noted(Note, &'static Shape),
}

#[derive(Clone, Copy)]
pub(super) enum Note {
    SchemaElement,
    Name,
    Children,
    PageType,
    PlainSize,
    StoredSize,
    DictionaryEntries,
    Values,
    Encoding,
    DefinitionBytes,
    RepetitionBytes,
    IsCompressed,
    SecondVersion,
}

pub(super) fn walk(
    input: impl Read,
    shape: Shape,
    report: impl FnMut(Note, i32) -> Result<()>,
) -> Result<()> {
    Walk { input, report }.value(shape, STRUCT, 0).map(drop)
}

struct Walk<R, F> {
    input: R,
    report: F,
}

impl<R: Read, F: FnMut(Note, i32) -> Result<()>> Walk<R, F> {
    fn value(&mut self, shape: Shape, code: u8, depth: usize) -> Result<i32> {
        use Shape::{Binary, Bool, Byte, Double, Integer, List, Noted, Struct, Unknown};
        if depth > MAX_DEPTH {
            return Err(Error::data_loss("its values are nested too deeply"));
        }
        match (shape, code) {
            (Noted(note, shape), _) => {
                let number = self.value(*shape, code, depth)?;
                (self.report)(note, number)?;
            }
            (Unknown | Bool, TRUE | FALSE) => return Ok((code == TRUE).into()),
            (Unknown | Byte, BYTE) => self.skip(1)?,
            // As the library does, this drops the bits that do not fit.
            (Unknown | Integer, I16..=I64) => return Ok(self.signed()? as i32),
            (Unknown | Double, DOUBLE) => self.skip(8)?,
            (Unknown | Binary, BINARY) => {
                let length = self.unsigned()?;
                self.skip(length)?;
                return Ok(length.try_into().unwrap_or(i32::MAX));
            }
            (List(item), LIST) => self.items(*item, depth + 1)?,
            (Unknown, LIST) => self.items(Unknown, depth + 1)?,
            (Struct(fields), STRUCT) => self.fields(fields, depth + 1)?,
            (Unknown, STRUCT) => self.fields(&[], depth + 1)?,
            _ => return Err(wrong_type()),
        }
        Ok(0)
    }

    fn items(&mut self, shape: Shape, depth: usize) -> Result<()> {
        let (count, code) = match self.halves()? {
            (15, code) => (self.unsigned()?, code),
            (count, code) => (count.into(), code),
        };
        // No footer or page header has such a list, and the library would skip it in no bytes.
        if count > 0 && matches!(code, TRUE | FALSE) {
            return Err(wrong_type());
        }
        (0..count).try_for_each(|_| self.value(shape, code, depth).map(drop))
    }

    fn fields(&mut self, shapes: &[Shape], depth: usize) -> Result<()> {
        let mut id = 0_i16;
        loop {
            let (step, code) = self.halves()?;
            id = match step {
                _ if code == STOP => return Ok(()),
                0 => self.signed()? as i16,
                step => id.saturating_add(step.into()),
            };
            let known = usize::try_from(id)
                .ok()
                .and_then(|id| shapes.get(id.checked_sub(1)?));
            self.value(known.copied().unwrap_or(Shape::Unknown), code, depth)?;
        }
    }

    fn byte(&mut self) -> Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte).map_err(unreadable)?;
        Ok(byte[0])
    }

    fn halves(&mut self) -> Result<(u8, u8)> {
        self.byte().map(|byte| (byte >> 4, byte & 0x0F))
    }

    fn unsigned(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Error::data_loss("a number is too long"))
    }

    fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn skip(&mut self, length: u64) -> Result<()> {
        let skipped = io::copy(&mut self.input.by_ref().take(length), &mut io::sink());
        match skipped.map_err(unreadable)? == length {
            true => Ok(()),
            false => Err(unreadable(io::ErrorKind::UnexpectedEof.into())),
        }
    }
}

fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => Error::data_loss("it ends too soon"),
        _ => Error::data_loss(cause),
    }
}

fn wrong_type() -> Error {
    Error::data_loss("a field has the wrong type")
}
