//! From versions of rows, in the order of their keys, to inserts, updates and deletes.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, UInt32Array};
use async_stream::try_stream;
use futures::{Stream, TryStreamExt};
use grebe_base::Result;
use grebe_tasks::Batches;

use crate::batches::{concat, text_column};
use crate::stage::positional_batch;

/// The columns of [`version_rows`]. The user's come last.
const IS_AFTER: usize = 0;
pub(super) const KEY: usize = 1;
const SEQUENCE: usize = 2;
pub(super) const PARTITION: usize = 3;
pub(super) const FIRST_VALUE: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Before,
    After,
}

/// `rows` has the record key, the sequence number, the partition's path and the user's columns.
pub(super) fn version_rows(rows: &RecordBatch, side: Side) -> Result<RecordBatch> {
    let is_after = BooleanArray::from(vec![side == Side::After; rows.num_rows()]);
    positional_batch([&[Arc::new(is_after) as _], rows.columns()].concat())
}

/// Some changes: for each, its old and its new row among `versions`, where it has one.
pub(super) struct Pairs {
    pub versions: RecordBatch,
    pub before: UInt32Array,
    pub after: UInt32Array,
}

/// A key's old version must come just before its new one.
pub(super) fn pair_up(mut batches: Batches) -> impl Stream<Item = Result<Pairs>> {
    let all = try_stream! {
        // An old version, until the next row says whether its key has a new one.
        let mut open = None;
        while let Some(batch) = batches.try_next().await? {
            let mut versions = concat(&Vec::from_iter(open.take().into_iter().chain([batch])))?;
            if let Some(last) = versions.num_rows().checked_sub(1)
                && !versions.column(IS_AFTER).as_boolean().value(last)
            {
                open = Some(versions.slice(last, 1));
                versions = versions.slice(0, last);
            }
            yield Pairs::of(versions)?;
        }
        if let Some(last) = open {
            yield Pairs::of(last)?;
        }
    };
    all.try_filter(|pairs: &Pairs| std::future::ready(!pairs.before.is_empty()))
}

impl Pairs {
    fn of(versions: RecordBatch) -> Result<Self> {
        let (keys, sequences) = (
            text_column(&versions, KEY)?,
            text_column(&versions, SEQUENCE)?,
        );
        let is_after = versions.column(IS_AFTER).as_boolean();
        let mut rows = (0..versions.num_rows()).peekable();
        let (mut before, mut after) = (UInt32Array::builder(0), UInt32Array::builder(0));
        while let Some(row) = rows.next() {
            let is_its_successor =
                |next: &usize| is_after.value(*next) && keys.value(*next) == keys.value(row);
            let (old, new) = match is_after.value(row) {
                true => (None, Some(row)),
                false => (Some(row), rows.next_if(is_its_successor)),
            };
            // The same version may just lie in another file.
            let is_same = |(old, new)| {
                sequences.is_valid(new) && sequences.value(old) == sequences.value(new)
            };
            if !old.zip(new).is_some_and(is_same) {
                before.append_option(old.map(|row| row as u32));
                after.append_option(new.map(|row| row as u32));
            }
        }
        Ok(Self {
            before: before.finish(),
            after: after.finish(),
            versions,
        })
    }
}
