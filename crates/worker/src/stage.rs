//! The first step of a write: check the rows, find their keys, and sort them into lanes.
//!
//! All that can be wrong with a client's rows is found here, before they share an instant with
//! anybody else's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt8Array, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, UInt8Type};
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_hudi::{IS_DELETED, KeyGenerator, PARTITION_PATH, RECORD_KEY};
use grebe_tasks::{Change, RunJoin, StageReceipt, StageRequest, TABLE_WIDE_LANE, TableInfo};

use crate::batches::{OrInternal, batch_bytes, bundle, concat, take_rows, text_column};
use crate::place::{FEWEST_BULK_ROWS, ROUTING_BYTES, ROUTING_ROWS, presort};
use crate::worker::Worker;

const MAX_KEY_BYTES: usize = 4096;

/// What one staged row asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Upsert,
    DeleteEvent,
    Update,
    Delete,
    /// A row of a keyless table, which gets its key when it is written.
    Append,
}

impl Intent {
    pub fn adds(self) -> bool {
        matches!(self, Self::Upsert | Self::Append)
    }

    pub fn deletes(self) -> bool {
        matches!(self, Self::DeleteEvent | Self::Delete)
    }
}

/// A view of a staged batch: the user's columns, then key, partition and intent.
pub(crate) struct StagedRows<'a> {
    pub user_columns: &'a [ArrayRef],
    pub keys: &'a StringArray,
    /// Filled only in the table-wide lane.
    pub partitions: &'a StringArray,
    intents: &'a [u8],
}

impl<'a> StagedRows<'a> {
    pub fn of(batch: &'a RecordBatch) -> Result<Self> {
        let malformed = || Error::internal("a staged batch has the wrong columns");
        let [user_columns @ .., _, _, intents] = batch.columns() else {
            return Err(malformed());
        };
        let intents = intents.as_primitive_opt::<UInt8Type>();
        Ok(Self {
            user_columns,
            keys: text_column(batch, user_columns.len())?,
            partitions: text_column(batch, user_columns.len() + 1)?,
            intents: intents.ok_or_else(malformed)?.values(),
        })
    }

    pub fn intent(&self, row: usize) -> Intent {
        use Intent::*;
        [Upsert, DeleteEvent, Update, Delete, Append][usize::from(self.intents[row])]
    }
}

/// A batch of columns that go by position alone, and may all be null.
pub(crate) fn positional_batch(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let field = |(at, column): (usize, &ArrayRef)| {
        Field::new(at.to_string(), column.data_type().clone(), true)
    };
    let fields: Vec<_> = columns.iter().enumerate().map(field).collect();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).or_internal()
}

impl Worker {
    pub(crate) async fn stage_rows(
        &self,
        request: StageRequest,
        rows: RecordBatch,
    ) -> Result<StageReceipt> {
        let (job, bytes) = (request.job, batch_bytes(&rows));
        let sort = move || {
            let table = &request.table;
            let checked = match request.change {
                Change::Delete => check_deletes(table, &rows),
                change => check_rows(table, change, rows, request.first_row),
            };
            let checked =
                checked.map_err(|error| error.context(format!("table {}", table.name)))?;
            let (partitions, is_load) = (
                checked.written_partitions(),
                checked.may_be_of_a_load(request.first_row),
            );
            let mut pieces = Vec::new();
            for (lane, batch) in checked.into_lanes(table)? {
                let batches = if is_load {
                    presort(table, &lane, batch)?
                } else {
                    vec![batch]
                };
                pieces.extend(batches.into_iter().map(|it| (lane.clone(), it)));
            }
            Ok((partitions, pieces))
        };
        let (partitions, lanes) = self.env.compute_over(bytes, sort).await?;
        let mut runs = BTreeMap::new();
        for (lane, batch) in lanes {
            let run = self.spool.append(job, &lane, batch).await?;
            runs.insert(lane, run);
        }
        Ok(StageReceipt { runs, partitions })
    }

    pub(crate) async fn join_runs(
        self: &Arc<Self>,
        RunJoin { job, lane, staged }: RunJoin,
    ) -> Result<StageReceipt> {
        let mut bundles = bundle(self.read_runs(staged), ROUTING_ROWS, ROUTING_BYTES).boxed();
        let mut receipt = StageReceipt::default();
        while let Some(batches) = bundles.try_next().await? {
            let run = self.spool.append(job, &lane, concat(&batches)?).await?;
            receipt.runs.insert(lane.clone(), run);
        }
        Ok(receipt)
    }
}

struct CheckedRows {
    user_columns: Vec<ArrayRef>,
    keys: StringArray,
    intents: Vec<Intent>,
    paths: Vec<String>,
    path_of_row: Vec<u32>,
}

impl CheckedRows {
    fn may_be_of_a_load(&self, rows_before: u64) -> bool {
        rows_before + self.intents.len() as u64 >= FEWEST_BULK_ROWS
            && self.intents.iter().all(|it| it.adds())
    }

    fn written_partitions(&self) -> BTreeSet<String> {
        let mut written = vec![false; self.paths.len()];
        for (path, intent) in self.path_of_row.iter().zip(&self.intents) {
            written[*path as usize] |= !intent.deletes();
        }
        let paths = self.paths.iter().zip(written);
        let paths = paths.filter_map(|(path, written)| written.then_some(path));
        paths.cloned().collect()
    }

    fn into_lanes(self, table: &TableInfo) -> Result<Vec<(String, RecordBatch)>> {
        let rows = self.intents.len();
        if rows == 0 {
            return Ok(Vec::new());
        }
        let partitions = if table.config.table_wide_key {
            let paths = self.path_of_row.iter().map(|at| &self.paths[*at as usize]);
            StringArray::from_iter_values(paths)
        } else {
            StringArray::new_null(rows)
        };
        let intents = UInt8Array::from_iter_values(self.intents.iter().map(|it| *it as u8));
        let mut columns = self.user_columns;
        columns.push(Arc::new(self.keys));
        columns.push(Arc::new(partitions));
        columns.push(Arc::new(intents));
        let batch = positional_batch(columns)?;
        if table.config.table_wide_key {
            return Ok(vec![(TABLE_WIDE_LANE.to_owned(), batch)]);
        }
        let mut rows_of_path = vec![Vec::new(); self.paths.len()];
        for (row, path) in self.path_of_row.into_iter().enumerate() {
            rows_of_path[path as usize].push(row as u32);
        }
        (self.paths.into_iter().zip(rows_of_path))
            .filter(|(_, rows)| !rows.is_empty())
            .map(|(path, rows)| Ok((path, take_rows(&batch, rows)?)))
            .collect()
    }
}

fn check_rows(
    table: &TableInfo,
    change: Change,
    mut batch: RecordBatch,
    first_row: u64,
) -> Result<CheckedRows> {
    let rows = batch.num_rows();
    let keyless = table.config.key_fields.is_empty();
    let stored_keys = match change {
        Change::Update | Change::Append => Some(take_meta_column(&mut batch, RECORD_KEY)?),
        _ => None,
    };
    let deleted = take_delete_marks(table, &mut batch)?;
    let intent = |row| {
        let deleted = (deleted.as_ref()).is_some_and(|it| it.is_valid(row) && it.value(row));
        match (change, deleted, keyless) {
            (Change::Update, true, _) => Ok(Intent::Delete),
            (Change::Update, false, _) => Ok(Intent::Update),
            (Change::Append, false, _) => Ok(Intent::Update),
            (Change::Patch, true, _) => Err(Error::invalid(format!(
                "row {} is a delete event, which a partial upsert cannot have",
                first_row + row as u64 + 1
            ))),
            (_, true, false) => Ok(Intent::DeleteEvent),
            (_, false, false) => Ok(Intent::Upsert),
            (_, false, true) => Ok(Intent::Append),
            (_, true, true) => Err(Error::invalid(format!(
                "row {} is a delete event, but the table has no key to delete by",
                first_row + row as u64 + 1
            ))),
        }
    };
    let intents = (0..rows).map(intent).collect::<Result<Vec<_>>>()?;

    let user_columns = table.schema.conform(&batch, first_row)?;
    let generator = KeyGenerator::new(&table.config, &table.schema)?;
    let keys = match stored_keys {
        Some(keys) => keys,
        None if keyless => StringArray::new_null(rows),
        None => generator.record_keys(&user_columns, first_row)?,
    };
    if let Some(row) = keys.offsets().lengths().position(|len| len > MAX_KEY_BYTES) {
        let row = first_row + row as u64 + 1;
        return Err(Error::invalid(format!(
            "the key of row {row} is longer than {MAX_KEY_BYTES} bytes"
        )));
    }
    let is_due = |name: &str| change != Change::Patch || position_of(&batch, name).is_some();
    check_nulls(table, &user_columns, &intents, first_row, is_due)?;
    let (paths, path_of_row) = generator.partition_paths(&user_columns, first_row)?;
    Ok(CheckedRows {
        user_columns,
        keys,
        intents,
        paths,
        path_of_row,
    })
}

fn check_deletes(table: &TableInfo, batch: &RecordBatch) -> Result<CheckedRows> {
    let rows = batch.num_rows();
    let mut batch = batch.clone();
    let keys = take_meta_column(&mut batch, RECORD_KEY)?;
    let partitions = take_meta_column(&mut batch, PARTITION_PATH)?;
    let (mut paths, mut numbers) = (Vec::new(), BTreeMap::new());
    let number_of = |path| {
        *numbers.entry(path).or_insert_with(|| {
            paths.push(str::to_owned(path));
            paths.len() as u32 - 1
        })
    };
    let path_of_row = partitions.iter().flatten().map(number_of).collect();
    let fields = table.schema.columns().fields().iter();
    Ok(CheckedRows {
        user_columns: (fields.map(|field| new_null_array(field.data_type(), rows))).collect(),
        keys,
        intents: vec![Intent::Delete; rows],
        paths,
        path_of_row,
    })
}

fn position_of(batch: &RecordBatch, name: &str) -> Option<usize> {
    let mut fields = batch.schema_ref().fields().iter();
    fields.position(|field| field.name().eq_ignore_ascii_case(name))
}

fn take_meta_column(batch: &mut RecordBatch, name: &str) -> Result<StringArray> {
    let missing = || Error::invalid(format!("each changed row needs its {name}"));
    let column = batch.remove_column(position_of(batch, name).ok_or_else(missing)?);
    let column = cast(&column, &DataType::Utf8).map_err(|_| missing())?;
    match column.null_count() {
        0 => Ok(column.as_string().clone()),
        _ => Err(missing()),
    }
}

/// The column stays in the batch only if the table declares it.
fn take_delete_marks(table: &TableInfo, batch: &mut RecordBatch) -> Result<Option<BooleanArray>> {
    let Some(at) = position_of(batch, IS_DELETED) else {
        return Ok(None);
    };
    let column = match table.schema.index_of(IS_DELETED) {
        Some(_) => Arc::clone(batch.column(at)),
        None => batch.remove_column(at),
    };
    match column.data_type() {
        DataType::Boolean => Ok(Some(column.as_boolean().clone())),
        DataType::Null => Ok(None),
        other => Err(Error::invalid(format!(
            "column {IS_DELETED} must be BOOLEAN, not {other}"
        ))),
    }
}

/// A delete event needs its key, partition and ordering value; its other columns may be null.
/// A column that is not `due` yet gets its values later.
fn check_nulls(
    table: &TableInfo,
    columns: &[ArrayRef],
    intents: &[Intent],
    first_row: u64,
    is_due: impl Fn(&str) -> bool,
) -> Result<()> {
    let config = &table.config;
    let keys = table.user_columns(&config.key_fields)?;
    let ordering = table.user_columns(&config.ordering_fields)?;
    let partitions = table.user_columns(&config.partition_fields)?;
    for (at, field) in table.schema.columns().fields().iter().enumerate() {
        let (rule, binds_events) =
            if keys.contains(&at) && !(config.key_may_have_nulls() && field.is_nullable()) {
                ("is part of the key", true)
            } else if !is_due(field.name()) {
                continue;
            } else if ordering.contains(&at) {
                ("is an ordering field", true)
            } else if !field.is_nullable() {
                let locates_row = partitions.contains(&at) && !config.table_wide_key;
                ("is NOT NULL", locates_row)
            } else {
                continue;
            };
        let Some(nulls) = columns[at].nulls().filter(|it| it.null_count() > 0) else {
            continue;
        };
        let breaks_rule = |row: &usize| {
            nulls.is_null(*row)
                && match intents[*row] {
                    Intent::Delete => false,
                    Intent::DeleteEvent => binds_events,
                    _ => true,
                }
        };
        if let Some(row) = (0..intents.len()).find(breaks_rule) {
            let (name, row) = (field.name(), first_row + row as u64 + 1);
            return Err(Error::invalid(format!(
                "column {name} {rule}, but is null in row {row}"
            )));
        }
    }
    Ok(())
}
