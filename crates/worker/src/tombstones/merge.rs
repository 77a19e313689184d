//! Merging the tombstone files of a lane.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::{StreamExt, stream};
use grebe_base::Result;
use grebe_tasks::{TombstoneFile, TombstoneMerge};

use super::file::{Tombstone, times_of, tombstones_in};
use super::hashed::with_hashed_keys;
use crate::batches::OrInternal;
use crate::delivery::Delivery;
use crate::stage::positional_batch;
use crate::worker::Worker;

impl Worker {
    /// Leaves out the tombstones that have expired, and those that a later one of the same key equals
    /// or exceeds.
    pub(crate) async fn merge_tombstones(
        &self,
        task: TombstoneMerge,
    ) -> Result<Option<TombstoneFile>> {
        let TombstoneMerge {
            ref table,
            instant,
            number,
            mut files,
            expired_through,
            hashes_keys,
        } = task;
        files.retain(|file| file.newest > expired_through);
        let Some(lane) = files.first().map(|file| &file.lane) else {
            return Ok(None);
        };
        let _working_space = self
            .memory
            .admit(files.iter().map(|it| it.size).sum())
            .await;
        let is_hashed = hashes_keys || files.iter().any(|file| file.is_hashed);
        let readers = files.iter().map(|file| {
            let (rows, table) = (self.read_tombstone_file(table, file)?, Arc::clone(table));
            Ok(match is_hashed && !file.is_hashed {
                true => rows
                    .map(move |rows| with_hashed_keys(&table, &rows?))
                    .boxed(),
                false => rows,
            })
        });
        let rows = stream::iter(readers.collect::<Result<Vec<_>>>()?).flatten();
        let aged = rows.map(move |rows| unexpired_with_age(&rows?, expired_through));

        let (hasher, mut greatest) = (self.key_hasher, None::<Tombstone>);
        let needed = self.sort(aged.boxed(), vec![1, 0]).map(move |rows| {
            let mut rows = rows?;
            rows.remove_column(0);
            let is_needed = |it: Tombstone| {
                let outdone = (greatest.as_ref())
                    .is_some_and(|top| top.key == it.key && top.value >= it.value);
                if !outdone {
                    greatest = Some(it);
                }
                Some(!outdone)
            };
            let needed: BooleanArray = tombstones_in(&rows, &hasher)?.map(is_needed).collect();
            filter_record_batch(&rows, &needed).or_internal()
        });
        let file = self.write_tombstone_file(
            table,
            lane,
            instant,
            number,
            needed.boxed(),
            &Delivery::Once,
        );
        Ok(file.await?.map(|file| TombstoneFile { is_hashed, ..file }))
    }
}

/// Puts a column before the key that sorts the latest tombstone first.
fn unexpired_with_age(rows: &RecordBatch, expired_through: i64) -> Result<RecordBatch> {
    let unexpired = BooleanArray::from_unary(times_of(rows)?, |time| time > expired_through);
    let rows = filter_record_batch(rows, &unexpired).or_internal()?;
    let ages: Int64Array = times_of(&rows)?.unary(|time| !time);
    positional_batch([&[Arc::new(ages) as _], rows.columns()].concat())
}
