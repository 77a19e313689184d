//! The messages of logical replication, in version 1 of pgoutput's protocol.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use grebe_base::Result;

use super::connection::{malformed, take_value};
use super::slot::Lsn;

pub(super) enum Event {
    Begin {
        commit: Lsn,
        /// How long ago it committed, by PostgreSQL's clock.
        age_millis: i64,
    },
    Commit {
        end: Lsn,
    },
    Relation(Relation),
    /// An insert has no `old`, and a delete no `new`. An update has `old` if its key has changed
    /// or is large, or the table's identity is FULL.
    Change {
        relation: u32,
        old: Option<Vec<Cell>>,
        new: Option<Vec<Cell>>,
    },
    Truncate(Vec<u32>),
    /// All transactions that committed before `end` have been sent.
    Keepalive {
        end: Lsn,
    },
    Other,
}

pub(super) struct Relation {
    pub oid: u32,
    pub is_identity_full: bool,
    pub columns: Vec<RelationColumn>,
}

pub(super) struct RelationColumn {
    pub is_key: bool,
    pub name: String,
    pub type_oid: u32,
    pub typmod: i32,
}

#[derive(Clone, Default, PartialEq)]
pub(super) enum Cell {
    #[default]
    Null,
    /// A value that is stored out of line, and that the update left alone.
    Unchanged,
    Text(Bytes),
}

impl Cell {
    pub fn text(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// The body of a CopyData message.
struct Body(Bytes);

impl Body {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.try_copy_to_slice(&mut bytes).map_err(malformed)?;
        Ok(bytes)
    }

    fn byte(&mut self) -> Result<u8> {
        self.take().map(u8::from_be_bytes)
    }

    fn count(&mut self) -> Result<u16> {
        self.take().map(u16::from_be_bytes)
    }

    fn oid(&mut self) -> Result<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn lsn(&mut self) -> Result<Lsn> {
        self.take().map(|it| Lsn(u64::from_be_bytes(it)))
    }

    fn micros(&mut self) -> Result<i64> {
        self.take().map(i64::from_be_bytes)
    }

    fn name(&mut self) -> Result<String> {
        let end = memchr::memchr(0, &self.0).ok_or_else(|| malformed(()))?;
        String::from_utf8(self.0.split_to(end + 1)[..end].to_vec()).map_err(malformed)
    }

    fn row(&mut self) -> Result<Vec<Cell>> {
        let count = self.count()?;
        let mut cells = Vec::with_capacity(count.into());
        for _ in 0..count {
            cells.push(match self.byte()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => Cell::Text(take_value(&mut self.0)?.ok_or_else(|| malformed(()))?),
                _ => return Err(malformed(())),
            });
        }
        Ok(cells)
    }

    fn relation(&mut self) -> Result<Relation> {
        let (oid, _schema, _table, identity) =
            (self.oid()?, self.name()?, self.name()?, self.byte()?);
        let columns = (0..self.count()?).map(|_| {
            Ok(RelationColumn {
                is_key: self.byte()? & 1 == 1,
                name: self.name()?,
                type_oid: self.oid()?,
                typmod: self.take().map(i32::from_be_bytes)?,
            })
        });
        Ok(Relation {
            oid,
            is_identity_full: identity == b'f',
            columns: columns.collect::<Result<_>>()?,
        })
    }

    fn change(&mut self) -> Result<Event> {
        let (relation, mut old, mut new) = (self.oid()?, None, None);
        while !self.0.is_empty() {
            match self.byte()? {
                b'K' | b'O' => old = Some(self.row()?),
                b'N' => new = Some(self.row()?),
                _ => return Err(malformed(())),
            }
        }
        Ok(Event::Change { relation, old, new })
    }
}

pub(super) fn decode(body: Bytes) -> Result<Event> {
    let mut body = Body(body);
    match body.byte()? {
        b'k' => return Ok(Event::Keepalive { end: body.lsn()? }),
        b'w' => {}
        _ => return Err(malformed(())),
    }
    let (_start, _end, sent) = (body.lsn()?, body.lsn()?, body.micros()?);
    Ok(match body.byte()? {
        b'B' => Event::Begin {
            commit: body.lsn()?,
            age_millis: sent.saturating_sub(body.micros()?) / 1000,
        },
        b'C' => {
            let (_flags, _commit, end) = (body.byte()?, body.lsn()?, body.lsn()?);
            Event::Commit { end }
        }
        b'R' => Event::Relation(body.relation()?),
        b'I' | b'U' | b'D' => body.change()?,
        b'T' => {
            let (count, _options) = (body.oid()?, body.byte()?);
            Event::Truncate((0..count).map(|_| body.oid()).collect::<Result<_>>()?)
        }
        // An origin, or the name of a type.
        b'O' | b'Y' => Event::Other,
        _ => return Err(malformed(())),
    })
}

/// A CopyData message that lets the slot move on to `stored`, and asks for a keepalive.
pub(super) fn encode_status(stored: Lsn, out: &mut BytesMut) {
    out.put_u8(b'd');
    out.put_u32(38);
    out.put_u8(b'r');
    // Written, flushed and applied.
    (0..3).for_each(|_| out.put_u64(stored.0));
    // The client's clock, which only PostgreSQL's statistics show.
    out.put_i64(0);
    out.put_u8(1);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_cut_or_damaged_is_an_error_and_no_panic() {
        let update = [
            &b"w"[..],
            &[0; 24],
            b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u",
        ]
        .concat();
        let Ok(Event::Change {
            relation: 7,
            old: Some(old),
            new: Some(new),
        }) = decode(update.clone().into())
        else {
            panic!("not an update")
        };
        assert!(
            old == [Cell::Text("1".into()), Cell::Null]
                && new == [Cell::Text("2".into()), Cell::Unchanged]
        );
        let whole = (0..update.len()).filter(|end| decode(update[..*end].to_vec().into()).is_ok());
        // Only after the relation, and after the old row.
        assert_eq!(whole.collect::<Vec<_>>(), [30, 40]);
        for place in 0..update.len() {
            let mut damaged = update.clone();
            damaged[place] = 0x7f;
            drop(decode(damaged.into()));
        }
    }
}
