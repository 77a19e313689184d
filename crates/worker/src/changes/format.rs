//! The forms that changes are given in.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use grebe_base::Result;
use grebe_hudi::{PARTITION_PATH, RECORD_KEY, TableSchema};
use grebe_tasks::Change;

use super::image::json_rows;
use super::pair::{FIRST_VALUE, KEY, PARTITION, Pairs};
use crate::batches::{OrInternal, repeat_text, take_rows};

/// How the change feed gives a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeFormat {
    Json,
    /// A struct of the table's columns.
    Typed,
}

impl ChangeFormat {
    pub fn schema(self, table: &TableSchema) -> SchemaRef {
        match self {
            Self::Json => change_schema(),
            Self::Typed => schema_with(&DataType::Struct(table.columns().fields().clone())),
        }
    }
}

/// That of [`ChangeFormat::Json`], which is the same for all tables.
pub fn change_schema() -> SchemaRef {
    schema_with(&DataType::Utf8)
}

/// `op` is `i`, `u` or `d`, and `ts_ms` is the commit's requested time, as in Hudi.
fn schema_with(row: &DataType) -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("op", DataType::Utf8, false),
        Field::new("ts_ms", DataType::Utf8, false),
        Field::new("before", row.clone(), true),
        Field::new("after", row.clone(), true),
    ]))
}

impl Pairs {
    pub fn into_feed(
        self,
        table: &TableSchema,
        time: &str,
        format: ChangeFormat,
    ) -> Result<RecordBatch> {
        let values = self.versions.columns()[FIRST_VALUE..].to_vec();
        let values = RecordBatch::try_new(Arc::clone(table.columns()), values).or_internal()?;
        let rows: ArrayRef = match format {
            ChangeFormat::Json => Arc::new(json_rows(values)?),
            ChangeFormat::Typed => Arc::new(StructArray::from(values)),
        };
        let ops = self.before.iter().zip(&self.after).map(|pair| match pair {
            (None, _) => "i",
            (_, None) => "d",
            _ => "u",
        });
        let columns = vec![
            Arc::new(StringArray::from_iter_values(ops)),
            repeat_text(time, self.before.len()),
            take(&rows, &self.before, None).or_internal()?,
            take(&rows, &self.after, None).or_internal()?,
        ];
        RecordBatch::try_new(schema_with(rows.data_type()), columns).or_internal()
    }

    /// The rows of a write that makes these changes, whatever their ordering values.
    pub fn into_writes(self, table: &TableSchema) -> Result<[(Change, RecordBatch); 2]> {
        let gone = self
            .before
            .iter()
            .zip(&self.after)
            .filter(|(_, new)| new.is_none());
        let gone: UInt32Array = gone.map(|(old, _)| old).collect();
        let values = table
            .columns()
            .fields()
            .iter()
            .map(|it| it.name().as_str())
            .zip(FIRST_VALUE..);
        Ok([
            (
                Change::Delete,
                self.named(&gone, [(RECORD_KEY, KEY), (PARTITION_PATH, PARTITION)])?,
            ),
            (
                Change::Update,
                self.named(&self.after, values.chain([(RECORD_KEY, KEY)]))?,
            ),
        ])
    }

    fn named<'a>(
        &self,
        rows: &UInt32Array,
        columns: impl IntoIterator<Item = (&'a str, usize)>,
    ) -> Result<RecordBatch> {
        let columns = columns
            .into_iter()
            .map(|(name, at)| (name, Arc::clone(self.versions.column(at))));
        take_rows(
            &RecordBatch::try_from_iter(columns).or_internal()?,
            rows.iter().flatten().collect(),
        )
    }
}
