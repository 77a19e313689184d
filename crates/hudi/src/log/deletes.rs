//! The content of a delete block: its length, then an Avro array of records, each a key, a partition
//! path and an ordering value. The layout is fixed and tiny, so it is coded here directly: a general
//! Avro library would build several values for each key.

use arrow::array::{Array, ArrayBuilder, StringArray, StringBuilder};
use bytes::BufMut;
use grebe_base::{Error, Result};

use super::delete_values::{DeleteValues, Scalar};
use super::frame::{Input, damaged};

/// Branches of the unions. Only a null or the *int* 0 make a delete unconditional.
const NULL_BRANCH: i64 = 0;
const STRING_BRANCH: i64 = 1;
const INT_BRANCH: i64 = 2;
const LIST_BRANCH: i64 = 12;

pub(super) fn encode(partition: &str, keys: &StringArray, out: &mut Vec<u8>) -> Result<()> {
    let mut after_key = Vec::new();
    put_string(partition, &mut after_key);
    put_long(INT_BRANCH, &mut after_key);
    put_long(0, &mut after_key);

    out.put_u32(0);
    let start = out.len();
    if !keys.is_empty() {
        put_long(keys.len() as i64, out);
    }
    for key in keys {
        put_string(key.ok_or_else(|| Error::internal("a null key"))?, out);
        out.put_slice(&after_key);
    }
    put_long(0, out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn put_string(text: &str, out: &mut Vec<u8>) {
    put_long(STRING_BRANCH, out);
    put_long(text.len() as i64, out);
    out.put_slice(text.as_bytes());
}

/// Avro's zigzag, seven bits to a byte.
fn put_long(value: i64, out: &mut Vec<u8>) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(super) fn decode(mut content: Input) -> Result<(StringArray, Option<DeleteValues>)> {
    let mut input = Input(content.sized()?);
    content.finish()?;
    let (mut keys, mut values) = (StringBuilder::with_capacity(0, 0), Vec::new());
    each_item(&mut input, |input| {
        let key = string(input)?.ok_or_else(|| damaged("a delete has no key"))?;
        string(input)?;
        let fields = ordering_value(input)?;
        if !fields.is_empty() {
            values.resize(keys.len(), Vec::new());
            values.push(fields);
        }
        keys.append_value(str::from_utf8(key).map_err(damaged)?);
        Ok(())
    })?;
    input.finish()?;
    let values = (!values.is_empty()).then(|| {
        values.resize(keys.len(), Vec::new());
        DeleteValues(values)
    });
    Ok((keys.finish(), values))
}

/// Of an Avro array whose items each take a byte at least.
fn each_item(input: &mut Input, mut read: impl FnMut(&mut Input) -> Result<()>) -> Result<()> {
    loop {
        let count = long(input)?;
        if count == 0 {
            return Ok(());
        }
        // A negative count is followed by the size of its items.
        if count < 0 {
            long(input)?;
        }
        (0..count.unsigned_abs()).try_for_each(|_| read(input))?;
    }
}

fn ordering_value(input: &mut Input) -> Result<Vec<Scalar>> {
    let mut fields = Vec::new();
    match long(input)? {
        NULL_BRANCH => {}
        LIST_BRANCH => {
            // The list is itself in a union with null.
            if long(input)? != NULL_BRANCH {
                each_item(input, |input| {
                    fields.push(scalar(long(input)?, input)?);
                    Ok(())
                })?;
            }
        }
        branch => match scalar(branch, input)? {
            Scalar::Integer(0) if branch == INT_BRANCH => {}
            value => fields.push(value),
        },
    }
    Ok(fields)
}

fn scalar(branch: i64, input: &mut Input) -> Result<Scalar> {
    Ok(match branch {
        NULL_BRANCH => Scalar::Other,
        1 => Scalar::Integer(u8::from_le_bytes(input.array()?).into()),
        INT_BRANCH | 3 | 8 | 10..=12 => Scalar::Integer(long(input)?),
        4 => Scalar::Float(f32::from_le_bytes(input.array()?).into()),
        5 => Scalar::Float(f64::from_le_bytes(input.array()?)),
        6 => bytes(input).map(|_| Scalar::Other)?,
        7 => Scalar::Text(str::from_utf8(bytes(input)?).map_err(damaged)?.to_owned()),
        9 => match bytes(input)? {
            [first, rest @ ..] if rest.len() < 16 => {
                let append = |high: i128, byte: &u8| high << 8 | i128::from(*byte);
                Scalar::Decimal(rest.iter().fold((*first as i8).into(), append))
            }
            _ => return Err(damaged("a delete's decimal has a wrong length")),
        },
        _ => return Err(damaged("a delete's ordering value is of no known type")),
    })
}

fn bytes<'a>(input: &mut Input<'a>) -> Result<&'a [u8]> {
    let length = long(input)?;
    input.take(length as u64)
}

fn string<'a>(input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
    match long(input)? {
        NULL_BRANCH => Ok(None),
        STRING_BRANCH => bytes(input).map(Some),
        _ => Err(damaged("a delete's key or partition is not text")),
    }
}

fn long(input: &mut Input) -> Result<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let [byte] = input.array()?;
        zigzag |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(damaged("a number is too long"))
}
