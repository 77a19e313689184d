//! Running UPDATE, DELETE and MERGE: the rows of their query become the changes of a write.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{partition, take_record_batch};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use grebe_base::Result;
use grebe_coordinator::{Change, TableEntry, Write};

use super::invalid;
use super::partitions::partitions_of;
use super::runs::KeyParameters;
use super::steps::{KEY, Step, StepKind, identity};
use crate::error::Classify;
use crate::prepared::Arguments;
use crate::session::Execution;

pub(crate) struct ModifyPlan {
    pub(super) table: Arc<TableEntry>,
    pub(super) rows: LogicalPlan,
    pub(super) steps: Vec<Step>,
    pub(super) key_parameters: Option<KeyParameters>,
    pub(super) is_merge: bool,
}

impl ModifyPlan {
    pub(super) fn runs(&self, arguments: &Arguments) -> Result<Vec<Range<usize>>> {
        match &self.key_parameters {
            Some(parameters) => parameters.runs(arguments),
            None => Ok((0..arguments.rows).map(|row| row..row + 1).collect()),
        }
    }

    /// Writes the changes for these rows of its parameters. False if a new row belongs to a
    /// partition that is not locked, which only running a MERGE can tell.
    pub(super) async fn stage(
        &self,
        execution: &Execution<'_>,
        parameter_rows: Range<usize>,
        write: &mut Write,
    ) -> Result<bool> {
        let (wanted, name) = (&execution.wanted, &self.table.definition.name);
        let is_confined = execution.context.transaction.is_none() && !wanted.is_whole(name);
        let defaults = execution.context.engine.defaults_of(&self.table)?;
        // Several source rows cannot disagree on what happens to a row, if all delete it.
        let mut changing = self.steps.iter().filter(|it| it.kind != StepKind::Insert);
        let only_deletes = changing
            .next()
            .is_some_and(|it| it.kind == StepKind::Delete)
            && changing.next().is_none();
        for row in parameter_rows {
            let mut batches = execution.input.rows(row).await?;
            let mut last = Vec::new();
            while let Some(batch) = batches.try_next().await? {
                if self.is_merge && !only_deletes {
                    self.check_changed_once(&batch, &mut last)?;
                }
                for step in &self.steps {
                    for (change, rows) in step.changes(&self.table, &batch)? {
                        let rows = match step.kind {
                            StepKind::Insert => defaults.fill(rows)?,
                            StepKind::Delete if self.is_merge && only_deletes => {
                                without_repeats(&rows, &mut last)?
                            }
                            _ => rows,
                        };
                        if is_confined && change == Change::Upsert {
                            let partitions = partitions_of(&self.table, &rows)?;
                            if !partitions.iter().all(|path| wanted.covers(name, path)) {
                                return Ok(false);
                            }
                        }
                        write.push(change, rows).await?;
                    }
                }
            }
        }
        Ok(true)
    }

    /// The rows come sorted by their identity. `last` carries that of the previous batch's last row.
    fn check_changed_once(&self, batch: &RecordBatch, last: &mut Vec<ArrayRef>) -> Result<()> {
        let Some(last_row) = batch.num_rows().checked_sub(1) else {
            return Ok(());
        };
        let columns = &batch.columns()[KEY..][..identity(&self.table).len()];
        let row = |row| {
            columns
                .iter()
                .map(|it| it.slice(row, 1))
                .collect::<Vec<_>>()
        };
        let groups = partition(columns).classify()?.ranges().into_iter();
        let repeated = groups.filter(|rows| rows.len() > 1).map(|rows| rows.start);
        let continued = (*last == row(0)).then_some(0);
        *last = row(last_row);
        // Rows to insert have no key yet.
        let keys = batch.column(KEY).as_string::<i32>();
        match repeated.chain(continued).find(|row| keys.is_valid(*row)) {
            None => Ok(()),
            Some(row) => Err(invalid(
                &self.table,
                format_args!(
                    "more than one source row changes the row with key {}",
                    keys.value(row)
                ),
            )),
        }
    }
}

/// `rows` are sorted, and `last` is the row before them.
fn without_repeats(rows: &RecordBatch, last: &mut Vec<ArrayRef>) -> Result<RecordBatch> {
    let row = |row| {
        rows.columns()
            .iter()
            .map(|it| it.slice(row, 1))
            .collect::<Vec<_>>()
    };
    let firsts = partition(rows.columns())
        .classify()?
        .ranges()
        .into_iter()
        .map(|it| it.start as u32);
    let firsts = UInt32Array::from_iter_values(firsts.skip(usize::from(*last == row(0))));
    *last = row(rows.num_rows() - 1);
    take_record_batch(rows, &firsts).classify()
}
