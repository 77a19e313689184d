//! The content of a delete block: its length, then an Avro array of records, each a key, a partition
//! path and an ordering value. The layout is fixed and tiny, so it is coded here directly: a general
//! Avro library would build several values for each key.

use arrow::array::{Array, StringArray, StringBuilder};
use bytes::BufMut;
use grebe_base::{Error, Result};

use super::frame::{Input, damaged, unsupported};

/// Branches of the unions. Only a null or the *int* 0 make a delete unconditional.
const NULL_BRANCH: i64 = 0;
const STRING_BRANCH: i64 = 1;
const INT_BRANCH: i64 = 2;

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

pub(super) fn decode(mut content: Input) -> Result<StringArray> {
    let mut input = Input(content.sized()?);
    content.finish()?;
    let mut keys = StringBuilder::with_capacity(0, 0);
    loop {
        let count = long(&mut input)?;
        if count == 0 {
            return input.finish().map(|()| keys.finish());
        }
        // A negative count is followed by the size of its items.
        if count < 0 {
            long(&mut input)?;
        }
        for _ in 0..count.unsigned_abs() {
            let key = string(&mut input)?.ok_or_else(|| damaged("a delete has no key"))?;
            keys.append_value(str::from_utf8(key).map_err(damaged)?);
            string(&mut input)?;
            let branch = long(&mut input)?;
            if branch != NULL_BRANCH && (branch != INT_BRANCH || long(&mut input)? != 0) {
                return Err(unsupported("deletes with ordering values"));
            }
        }
    }
}

fn string<'a>(input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
    match long(input)? {
        NULL_BRANCH => Ok(None),
        STRING_BRANCH => {
            let length = long(input)?;
            input.take(length as u64).map(Some)
        }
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
