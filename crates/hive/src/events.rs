//! The five columns that come before `row` in the files of a full ACID table.

use arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, Int32Type, Int64Type};
use grebe_base::Result;

use crate::file::Source;
use crate::settings::ValidIds;

/// One of Hive's compactors writes these in lower case.
pub(crate) const EVENT_COLUMNS: [&str; 6] = [
    "operation",
    "originalTransaction",
    "bucket",
    "rowId",
    "currentTransaction",
    "row",
];

pub(crate) const INSERT: i32 = 0;
pub(crate) const DELETE: i32 = 2;

pub(crate) const CHANGES_IN_DELTA: &str = "it holds updates or deletes beside its inserts, as Hive \
    wrote them before version 3: run a major compaction in Hive first";

/// Names a row within its partition, through every compaction.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub write: i64,
    /// With the codec's version and the statement id in it.
    pub bucket: i32,
    pub row: i64,
}

pub(crate) struct Events {
    operation: PrimitiveArray<Int32Type>,
    write: PrimitiveArray<Int64Type>,
    bucket: PrimitiveArray<Int32Type>,
    row: PrimitiveArray<Int64Type>,
    current_write: PrimitiveArray<Int64Type>,
}

impl Events {
    /// `None` if a column has nulls or the wrong type.
    pub fn new(columns: &[ArrayRef]) -> Option<Self> {
        fn whole<T: ArrowPrimitiveType>(column: Option<&ArrayRef>) -> Option<PrimitiveArray<T>> {
            let column = column.filter(|it| it.null_count() == 0)?;
            column.as_primitive_opt().cloned()
        }
        Some(Self {
            operation: whole(columns.first())?,
            write: whole(columns.get(1))?,
            bucket: whole(columns.get(2))?,
            row: whole(columns.get(3))?,
            current_write: whole(columns.get(4))?,
        })
    }

    /// The row that the event at `index` is about, if its write committed.
    pub fn committed(
        &self,
        index: usize,
        operation: i32,
        writes: &ValidIds,
        source: &Source,
    ) -> Result<Option<Identity>> {
        let current = self.current_write.value(index);
        if !writes.is_valid(current) {
            return match source.file.folder {
                Some(folder) if !(folder.first..=folder.last).contains(&current) => Err(source
                    .damaged(format!(
                        "it has an event of write {current}, unlike its folder"
                    ))),
                _ => Ok(None),
            };
        }
        match self.operation.value(index) {
            found if found == operation => Ok(Some(Identity {
                write: self.write.value(index),
                bucket: self.bucket.value(index),
                row: self.row.value(index),
            })),
            1..=DELETE if operation == INSERT => Err(source.refused(CHANGES_IN_DELTA)),
            found => Err(source.damaged(format!("it has an event with operation {found}"))),
        }
    }
}
