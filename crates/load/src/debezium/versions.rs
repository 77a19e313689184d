//! The row that a key has, as far as later changes need it. Values are compared and kept in Arrow's
//! row format, the large ones in a temporary file.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{FieldRef, Schema};
use arrow::row::{RowConverter, Rows, SortField};
use grebe_base::{Error, Result};

use crate::input::unreadable;

pub(super) type Encoded = Box<[u8]>;

/// Of a key in one partition.
#[derive(Default)]
pub(super) struct Version {
    pub partition: Encoded,
    pub ordering: Encoded,
    pub is_deleted: bool,
    /// That of the load's last upsert of the key, even if it lost.
    pub last_sent: Option<Encoded>,
    /// For each column that some change leaves out, if the value is known.
    pub values: Vec<Option<Kept>>,
    /// Why the row cannot be written. A later change may make that moot.
    pub failure: Option<Error>,
}

#[derive(Clone)]
pub(super) struct Kept {
    pub extent: Range<u64>,
    /// The ordering value of the row that gave it.
    pub since: Encoded,
}

/// Some columns of the load, which are found in a batch by name.
pub(super) struct Encoder {
    pub fields: Vec<FieldRef>,
    converter: RowConverter,
}

pub(super) struct EncodedRows(Option<Rows>);

impl EncodedRows {
    /// Empty if there are no columns.
    pub fn get(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

impl Encoder {
    /// Of the `names` that the schema has.
    pub fn new(schema: &Schema, names: &[String]) -> Result<Self> {
        let find = |name: &String| {
            (schema.fields().iter()).find(|it| it.name().eq_ignore_ascii_case(name))
        };
        let fields: Vec<_> = names.iter().filter_map(find).cloned().collect();
        let kinds = fields
            .iter()
            .map(|it| SortField::new(it.data_type().clone()));
        let converter = RowConverter::new(kinds.collect()).map_err(Error::internal)?;
        Ok(Self { fields, converter })
    }

    /// `None` if the batch lacks one of the columns.
    pub fn encode(&self, batch: &RecordBatch) -> Result<Option<EncodedRows>> {
        let columns = self.fields.iter().map(|it| batch.column_by_name(it.name()));
        let columns: Option<Vec<_>> = columns.map(|it| it.cloned()).collect();
        columns.map(|it| self.encode_columns(&it)).transpose()
    }

    pub fn encode_columns(&self, columns: &[ArrayRef]) -> Result<EncodedRows> {
        let encode = || {
            let typed = columns.iter().zip(&self.fields);
            let typed = typed.map(|(column, field)| cast(column, field.data_type()));
            (self.converter).convert_columns(&typed.collect::<Result<Vec<_>, _>>()?)
        };
        let rows = (!columns.is_empty()).then(encode).transpose();
        rows.map(EncodedRows).map_err(Error::internal)
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        let rows: Vec<_> = rows.map(|it| parser.parse(it)).collect();
        self.converter.convert_rows(rows).map_err(Error::internal)
    }
}

pub(super) struct ValueFile {
    file: File,
    length: u64,
}

impl ValueFile {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().map_err(failed)?;
        Ok(Self { file, length: 0 })
    }

    pub fn keep(&mut self, value: &[u8], since: &[u8]) -> Result<Kept> {
        let extent = self.length..self.length + value.len() as u64;
        (self.file.write_all_at(value, extent.start)).map_err(failed)?;
        self.length = extent.end;
        let since = since.into();
        Ok(Kept { extent, since })
    }

    pub fn read(&self, kept: &Kept) -> Result<Vec<u8>> {
        let mut value = vec![0; (kept.extent.end - kept.extent.start) as usize];
        (self.file.read_exact_at(&mut value, kept.extent.start)).map_err(failed)?;
        Ok(value)
    }
}

fn failed(cause: std::io::Error) -> Error {
    unreadable("the values that updates leave alone", cause)
}
