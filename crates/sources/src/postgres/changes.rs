//! The changes of one table that have arrived, reduced to one for each key.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, BooleanArray, RecordBatch};
use arrow::compute::{cast, concat_batches, filter_record_batch, interleave};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};
use futures::TryStreamExt;
use grebe_base::{Error, Result};
use grebe_coordinator::Change;
use grebe_hudi::{IS_DELETED, PARTITION_PATH, RECORD_KEY};
use grebe_load::{Lookup, identifier};

use super::Halt;
use super::pgoutput::Cell;
use super::table::Table;
use crate::sink::{Sink, sql_name};

/// Few, since each has values that were too large for the log.
const MOVED_ROWS_AT_ONCE: usize = 32;
const MISSING_ROW: &str = "a change is of a row that Grebe lacks";

#[derive(Default)]
pub(super) struct Changes {
    rows: Vec<Row>,
    by_key: HashMap<Vec<u8>, usize>,
}

/// A table without a key has one for each row that comes or goes.
struct Row {
    cells: Vec<Cell>,
    is_deleted: bool,
    /// The stored row that has its unchanged values, if that has another key.
    origin: Option<Vec<Cell>>,
}

impl Row {
    fn new(cells: Vec<Cell>, is_deleted: bool) -> Self {
        Self {
            cells,
            is_deleted,
            origin: None,
        }
    }

    fn is_whole(&self) -> bool {
        !self.cells.contains(&Cell::Unchanged)
    }
}

fn key_of(table: &Table, cells: &[Cell]) -> Vec<u8> {
    // PostgreSQL's text has no zero byte.
    table
        .key
        .iter()
        .map(|it| cells[*it].text().unwrap_or_default())
        .collect::<Vec<_>>()
        .join(&0)
}

/// Takes from `earlier` the values that `cells` leaves out. Those are never null, where an old
/// row has nulls for all that is not its key.
fn fill(cells: &mut [Cell], earlier: &[Cell]) {
    for (cell, earlier) in cells.iter_mut().zip(earlier) {
        if *cell == Cell::Unchanged && *earlier != Cell::Null {
            cell.clone_from(earlier);
        }
    }
}

impl Changes {
    /// The rows have a cell for each of the table's fields.
    pub fn add(&mut self, table: &Table, old: Option<Vec<Cell>>, mut new: Option<Vec<Cell>>) {
        if let Some((new, old)) = new.as_mut().zip(old.as_ref()) {
            fill(new, old);
        }
        if table.key.is_empty() {
            self.rows.extend(
                old.map(|it| Row::new(it, true))
                    .into_iter()
                    .chain(new.map(|it| Row::new(it, false))),
            );
            return;
        }
        let new = new.map(|cells| (key_of(table, &cells), Row::new(cells, false)));
        let old = old.map(|cells| (key_of(table, &cells), cells));
        let removed = old.filter(|(old, _)| new.as_ref().is_none_or(|(new, _)| new != old));
        if let Some((key, mut row)) = new {
            if !row.is_whole() {
                let earlier_key = removed.as_ref().map_or(&key, |(old, _)| old);
                if let Some(earlier) = self.by_key.get(earlier_key).map(|it| &self.rows[*it]) {
                    fill(&mut row.cells, &earlier.cells);
                    row.origin.clone_from(&earlier.origin);
                }
                row.origin = row
                    .origin
                    .or_else(|| removed.as_ref().map(|(_, cells)| cells.clone()));
            }
            self.put(key, row);
        }
        if let Some((key, mut cells)) = removed {
            let others = cells
                .iter_mut()
                .enumerate()
                .filter(|(place, _)| !table.key.contains(place));
            others.for_each(|(_, cell)| *cell = Cell::Null);
            self.put(key, Row::new(cells, true));
        }
    }

    fn put(&mut self, key: Vec<u8>, row: Row) {
        match *self.by_key.entry(key).or_insert(self.rows.len()) {
            place if place < self.rows.len() => self.rows[place] = row,
            _ => self.rows.push(row),
        }
    }

    /// Each key has one change, so their order does not matter, once moved rows have their values.
    pub async fn write(self, table: &Table, sink: &mut Sink) -> Result<(), Halt> {
        if table.key.is_empty() {
            return self.write_without_key(table, sink).await;
        }
        let (mut whole, mut moved, mut partial) =
            (Vec::new(), Vec::new(), BTreeMap::<Vec<_>, Vec<_>>::new());
        for row in &self.rows {
            if row.is_whole() {
                whole.push(row);
            } else if row.origin.is_some() {
                moved.push(row);
            } else {
                let given = (0..row.cells.len()).filter(|it| row.cells[*it] != Cell::Unchanged);
                partial.entry(given.collect()).or_default().push(row);
            }
        }
        if !moved.is_empty() {
            write_moved(table, &moved, sink).await?;
        }
        if !whole.is_empty() {
            let marks: ArrayRef = Arc::new(BooleanArray::from_iter(
                whole.iter().map(|it| it.is_deleted),
            ));
            let (schema, columns, _) = batch_of(table, &whole, &all_fields(table))?.into_parts();
            let named = schema
                .fields()
                .iter()
                .map(|it| it.name().as_str())
                .zip(columns)
                .chain([(IS_DELETED, marks)]);
            sink.push(&table.name, Change::Upsert, batch_from(named)?)
                .await?;
        }
        for (fields, rows) in partial {
            sink.close(&table.name).await?;
            sink.push(&table.name, Change::Patch, batch_of(table, &rows, &fields)?)
                .await?;
            sink.close(&table.name).await?;
        }
        Ok(())
    }

    /// The table is a multiset: all new rows are added, and then an equal row goes for each old one.
    async fn write_without_key(self, table: &Table, sink: &mut Sink) -> Result<(), Halt> {
        let (fields, (removed, added)): (_, (Vec<_>, Vec<_>)) = (
            all_fields(table),
            self.rows.iter().partition(|it| it.is_deleted),
        );
        if !self.rows.iter().all(Row::is_whole) {
            return Err(table.stale(MISSING_ROW));
        } else if !added.is_empty() {
            sink.push(
                &table.name,
                Change::Upsert,
                batch_of(table, &added, &fields)?,
            )
            .await?;
        }
        if removed.is_empty() {
            return Ok(());
        }
        let (encoded, mut wanted) = (
            encode(batch_of(table, &removed, &fields)?.columns())?,
            HashMap::<_, usize>::new(),
        );
        encoded
            .iter()
            .for_each(|row| *wanted.entry(row.data()).or_default() += 1);
        sink.close(&table.name).await?;
        let columns: Vec<_> = table
            .fields
            .iter()
            .map(|it| identifier(it.name()))
            .collect();
        let mut stored = sink
            .query(&format!(
                "SELECT {RECORD_KEY}, {PARTITION_PATH}, {} FROM {}",
                columns.join(", "),
                sql_name(&table.name)
            ))
            .await?;
        let (mut found, mut left) = (Vec::new(), removed.len());
        while left > 0 {
            let rows = stored
                .try_next()
                .await?
                .ok_or_else(|| table.stale(MISSING_ROW))?;
            let mut take_one = |row: &[u8]| {
                wanted
                    .get_mut(row)
                    .filter(|it| **it > 0)
                    .map(|count| *count -= 1)
                    .is_some()
            };
            let goes = BooleanArray::from_iter(
                encode(&rows.columns()[2..])?
                    .iter()
                    .map(|it| take_one(it.data())),
            );
            left -= goes.true_count();
            found.push(
                rows.project(&[0, 1])
                    .and_then(|it| filter_record_batch(&it, &goes))
                    .map_err(Error::internal)?,
            );
        }
        drop(stored);
        for rows in found.into_iter().filter(|it| it.num_rows() > 0) {
            sink.push(&table.name, Change::Delete, rows).await?;
        }
        Ok(())
    }
}

/// Their unchanged values are those of rows as they were before all these changes.
async fn write_moved(table: &Table, moved: &[&Row], sink: &mut Sink) -> Result<(), Halt> {
    sink.close(&table.name).await?;
    // A write that stays open is hidden from the lookups.
    sink.keep_open(&table.name).await?;
    for rows in moved.chunks(MOVED_ROWS_AT_ONCE) {
        let origins: Vec<_> = rows
            .iter()
            .filter_map(|it| it.origin.clone())
            .map(|it| Row::new(it, false))
            .collect();
        let lookup = Lookup {
            keys: batch_of(table, &Vec::from_iter(&origins), &table.key)?,
            columns: table.fields.iter().map(|it| it.name().clone()).collect(),
        };
        let stored: Vec<_> = sink
            .query(&lookup.query(&sql_name(&table.name))?)
            .await?
            .try_collect()
            .await?;
        let schema = stored
            .first()
            .ok_or_else(|| table.stale(MISSING_ROW))?
            .schema();
        let stored = concat_batches(&schema, &stored).map_err(Error::internal)?;
        let stored_keys = encode(&Vec::from_iter(
            table.key.iter().map(|it| Arc::clone(stored.column(*it))),
        ))?;
        let places: Option<Vec<_>> = encode(lookup.keys.columns())?
            .iter()
            .map(|key| stored_keys.iter().position(|it| it.data() == key.data()))
            .collect();
        let (places, sent) = (
            places.ok_or_else(|| table.stale(MISSING_ROW))?,
            batch_of(table, rows, &all_fields(table))?,
        );
        let column = |field: usize| {
            let source = |(at, row): (usize, &&Row)| {
                if row.cells[field] == Cell::Unchanged {
                    (1, places[at])
                } else {
                    (0, at)
                }
            };
            let stored = cast(stored.column(field), sent.column(field).data_type())?;
            Ok((
                table.fields[field].name().as_str(),
                interleave(
                    &[sent.column(field), &stored],
                    &Vec::from_iter(rows.iter().enumerate().map(source)),
                )?,
            ))
        };
        let columns: Result<Vec<_>, ArrowError> = (0..table.fields.len()).map(column).collect();
        sink.push(
            &table.name,
            Change::Upsert,
            batch_from(columns.map_err(Error::internal)?)?,
        )
        .await?;
    }
    Ok(())
}

fn all_fields(table: &Table) -> Vec<usize> {
    (0..table.fields.len()).collect()
}

fn batch_of(table: &Table, rows: &[&Row], fields: &[usize]) -> Result<RecordBatch, Halt> {
    let texts = |field: &usize| {
        let mut texts = BinaryBuilder::with_capacity(rows.len(), 0);
        texts.extend(rows.iter().map(|row| row.cells[*field].text()));
        texts
    };
    table.batch(
        fields.iter().copied(),
        &mut Vec::from_iter(fields.iter().map(texts)),
    )
}

fn batch_from<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<RecordBatch> {
    RecordBatch::try_from_iter_with_nullable(
        columns
            .into_iter()
            .map(|(name, values)| (name, values, true)),
    )
    .map_err(Error::internal)
}

/// Equal bytes for equal rows.
fn encode(columns: &[ArrayRef]) -> Result<Rows> {
    let fields = columns
        .iter()
        .map(|it| SortField::new(it.data_type().clone()))
        .collect();
    RowConverter::new(fields)
        .and_then(|it| it.convert_columns(columns))
        .map_err(Error::internal)
}
