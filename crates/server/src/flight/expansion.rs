//! Cuts a client's batch into slices that stay small once stored as plain values.
//!
//! A message's size says little about that: a million rows of a dictionary or a view column may
//! all point at one long string.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch, downcast_dictionary_array};
use arrow::datatypes::{ArrowNativeType, DataType};
use grebe_base::{Error, Result};

/// Also bounds the columns that a batch leaves out, which are filled with nulls.
const SLICE_ROWS: usize = 64 << 10;
/// Slices aim at this share of the limit, which only a single row may use up.
const SLICES_PER_LIMIT: usize = 4;
/// An all-null column takes on the table's type, and none is wider.
const WIDEST_VALUE: usize = 16;
const OFFSET: usize = 4;

/// A batch without rows is passed on as it is, so that its columns get checked.
pub fn bounded_slices(
    batch: RecordBatch,
    limit: usize,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let start = next.take()?;
        Some(rows_that_fit(&batch, start, limit).map(|rows| {
            next = Some(start + rows).filter(|end| *end < batch.num_rows());
            batch.slice(start, rows)
        }))
    })
}

fn rows_that_fit(batch: &RecordBatch, start: usize, limit: usize) -> Result<usize> {
    let mut rows = SLICE_ROWS.min(batch.num_rows() - start);
    loop {
        let mut budget = Budget(if rows > 1 {
            limit / SLICES_PER_LIMIT
        } else {
            limit
        });
        let mut columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let refused = columns.find_map(|(field, column)| {
            Some((
                field.name(),
                budget.charge(column, start..start + rows).err()?,
            ))
        });
        match refused {
            None => return Ok(rows),
            Some((_, Refusal::TooLarge)) if rows > 1 => rows /= 2,
            Some((name, Refusal::TooLarge)) => {
                return Err(Error::exhausted(format!(
                    "column {name}: one row is over the limit of {limit} bytes"
                )));
            }
            Some((name, Refusal::Layout(data_type))) => {
                return Err(Error::invalid(format!(
                    "column {name}: the Arrow type {data_type} cannot be ingested"
                )));
            }
        }
    }
}

enum Refusal {
    TooLarge,
    Layout(DataType),
}

/// Bytes left. Every value costs some, so the budget also bounds the time spent counting.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.0 = self.0.checked_sub(bytes).ok_or(Refusal::TooLarge)?;
        Ok(())
    }

    fn charge(&mut self, array: &dyn Array, rows: Range<usize>) -> Result<(), Refusal> {
        let data_type = array.data_type();
        self.spend(rows.len() * data_type.primitive_width().unwrap_or(OFFSET))?;
        match data_type {
            _ if data_type.is_primitive() => Ok(()),
            DataType::Boolean => Ok(()),
            DataType::Null => self.spend(rows.len() * WIDEST_VALUE),
            DataType::FixedSizeBinary(width) => self.spend(rows.len() * width.as_usize()),
            DataType::Utf8 => self.spend(span(array.as_string::<i32>().offsets(), rows).len()),
            DataType::LargeUtf8 => self.spend(span(array.as_string::<i64>().offsets(), rows).len()),
            DataType::Binary => self.spend(span(array.as_binary::<i32>().offsets(), rows).len()),
            DataType::LargeBinary => {
                self.spend(span(array.as_binary::<i64>().offsets(), rows).len())
            }
            DataType::Utf8View => self.spend(viewed_bytes(&array.as_string_view().views()[rows])),
            DataType::BinaryView => self.spend(viewed_bytes(&array.as_binary_view().views()[rows])),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                self.charge(list.values(), span(list.offsets(), rows))
            }
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                self.charge(list.values(), span(list.offsets(), rows))
            }
            DataType::FixedSizeList(_, width) => {
                let values = rows.start * width.as_usize()..rows.end * width.as_usize();
                self.charge(array.as_fixed_size_list().values(), values)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                self.charge(map.entries(), span(map.offsets(), rows))
            }
            DataType::Struct(_) => {
                let mut fields = array.as_struct().columns().iter();
                fields.try_for_each(|field| self.charge(field, rows.clone()))
            }
            _ => downcast_dictionary_array! {
                array => rows
                    .filter_map(|row| array.key(row))
                    .try_for_each(|key| self.charge(array.values(), key..key + 1)),
                other => Err(Refusal::Layout(other.clone()))
            },
        }
    }
}

fn span(offsets: &[impl ArrowNativeType], rows: Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}

/// The low 32 bits of a view are its length.
fn viewed_bytes(views: &[u128]) -> usize {
    views.iter().map(|view| *view as u32 as usize).sum()
}
