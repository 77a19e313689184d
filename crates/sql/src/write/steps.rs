//! Turns the rows of an UPDATE, DELETE or MERGE into changes, one clause at a time.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int32Array, RecordBatch};
use arrow::compute::kernels::cmp::{distinct, eq, not_distinct};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::util::display::array_value_to_string;
use grebe_base::Result;
use grebe_coordinator::{Change, TableEntry};
use grebe_hudi::{IS_DELETED, META_COLUMNS, PARTITION_PATH, RECORD_KEY};
use grebe_worker::not_late;

use super::{fit, fitted_batch, invalid};
use crate::error::Classify;

// The first columns of the query.
const CLAUSE: usize = 0;
pub(super) const KEY: usize = 1;
const PARTITION: usize = 2;
const SEQUENCE_NUMBER: &str = META_COLUMNS[1];

/// The meta columns, from [`KEY`] on, that tell one of the table's rows from another.
pub(super) fn identity(table: &TableEntry) -> &'static [&'static str] {
    match table.is_attached() {
        // Spark's plain INSERT can leave several rows of one key.
        true => &[RECORD_KEY, PARTITION_PATH, SEQUENCE_NUMBER],
        false => &[RECORD_KEY, PARTITION_PATH],
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StepKind {
    Update,
    Delete,
    Insert,
}

pub(super) struct Step {
    pub number: i32,
    pub kind: StepKind,
    /// Columns of the table, and where the query has their new values.
    pub values: Vec<(FieldRef, usize)>,
    /// Assigned columns that must keep their values: their role, and where the old values are.
    pub unchanged: Vec<(&'static str, FieldRef, usize)>,
    /// A row is left alone if these say that its change is late. Empty outside a MERGE.
    pub ordering: Vec<OrderingColumn>,
}

/// An ordering column, and where the query has the change's value and the table's.
pub(super) struct OrderingColumn {
    pub column: FieldRef,
    pub new: usize,
    pub stored: usize,
}

impl Step {
    pub fn changes(
        &self,
        table: &TableEntry,
        batch: &RecordBatch,
    ) -> Result<Vec<(Change, RecordBatch)>> {
        let mine = eq(batch.column(CLAUSE), &Int32Array::new_scalar(self.number)).classify()?;
        let rows = self.without_late(table, filter_record_batch(batch, &mine).classify()?)?;
        let meta =
            |name: &str, index: usize| (Arc::new(Field::new(name, DataType::Utf8, true)), index);
        let changes = match self.kind {
            _ if rows.num_rows() == 0 => Vec::new(),
            StepKind::Insert => vec![(Change::Upsert, select(table, &rows, &self.values)?)],
            StepKind::Delete => {
                let identity = [meta(RECORD_KEY, KEY), meta(PARTITION_PATH, PARTITION)];
                vec![(Change::Delete, select(table, &rows, &identity)?)]
            }
            StepKind::Update => {
                self.check_unchanged(table, &rows)?;
                let (rows, events) = self.split_delete_events(table, rows)?;
                let declared = |(column, _): &&(FieldRef, usize)| {
                    table.definition.schema.index_of(column.name()).is_some()
                };
                let columns: Vec<_> = self
                    .values
                    .iter()
                    .filter(declared)
                    .cloned()
                    .chain([meta(RECORD_KEY, KEY)])
                    .collect();
                vec![
                    (Change::Update, select(table, &rows, &columns)?),
                    (Change::Upsert, select(table, &events, &self.values)?),
                ]
            }
        };
        Ok(changes
            .into_iter()
            .filter(|(_, rows)| rows.num_rows() > 0)
            .collect())
    }

    fn without_late(&self, table: &TableEntry, rows: RecordBatch) -> Result<RecordBatch> {
        if self.ordering.is_empty() || rows.num_rows() == 0 {
            return Ok(rows);
        }
        let values = |output: fn(&OrderingColumn) -> usize| {
            let fitted =
                |it: &OrderingColumn| fit::to_column(table, &it.column, rows.column(output(it)));
            self.ordering.iter().map(fitted).collect::<Result<Vec<_>>>()
        };
        let (new, stored) = (values(|it| it.new)?, values(|it| it.stored)?);
        filter_record_batch(&rows, &not_late(&new, &stored, rows.num_rows())?).classify()
    }

    pub fn new_values(&self, name: &str) -> Option<&(FieldRef, usize)> {
        self.values.iter().find(|(column, _)| column.name() == name)
    }

    fn check_unchanged(&self, table: &TableEntry, rows: &RecordBatch) -> Result<()> {
        for (role, column, old) in &self.unchanged {
            let Some((_, new)) = self.new_values(column.name()) else {
                continue;
            };
            let (old, new) = (
                rows.column(*old),
                fit::to_column(table, column, rows.column(*new))?,
            );
            if let Some(row) = distinct(old, &new)
                .classify()?
                .values()
                .set_indices()
                .next()
            {
                let [old, new] = [old, &new]
                    .map(|values| array_value_to_string(values, row).unwrap_or_default());
                let name = column.name();
                return Err(invalid(
                    table,
                    format_args!(
                        "the {role} column {name} cannot be updated, from '{old}' to '{new}'"
                    ),
                ));
            }
        }
        Ok(())
    }

    /// A row that is updated to carry the mark of a delete event is one.
    fn split_delete_events(
        &self,
        table: &TableEntry,
        rows: RecordBatch,
    ) -> Result<(RecordBatch, RecordBatch)> {
        let Some((column, index)) = self.new_values(IS_DELETED) else {
            let none = rows.slice(0, 0);
            return Ok((rows, none));
        };
        let marks = fit::to_column(table, column, rows.column(*index))?;
        let marked = not_distinct(&marks, &BooleanArray::new_scalar(true)).classify()?;
        let others = filter_record_batch(&rows, &not(&marked).classify()?).classify()?;
        Ok((others, filter_record_batch(&rows, &marked).classify()?))
    }
}

fn select(
    table: &TableEntry,
    rows: &RecordBatch,
    columns: &[(FieldRef, usize)],
) -> Result<RecordBatch> {
    fitted_batch(
        table,
        columns
            .iter()
            .map(|(column, index)| (column, rows.column(*index))),
    )
}
