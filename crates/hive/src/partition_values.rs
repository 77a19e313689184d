//! Partition columns, whose values are in the folders' names and whose types are nowhere.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};
use grebe_base::{Error, Result};

use crate::Partition;

impl Partition {
    /// Refuses a partition whose folders name other columns than these.
    pub fn check_columns(&self, columns: &[String]) -> Result<()> {
        let found = self.values.iter().map(|(name, _)| name.to_lowercase());
        if found.eq(columns.iter().map(|name| name.to_lowercase())) {
            return Ok(());
        }
        let file = self.files.first().map_or(&self.path, |file| &file.path);
        Err(Error::invalid(match columns {
            [] => format!("{file} is in a partition, but the table has no partition columns"),
            _ => format!("{file} is not in a partition by ({})", columns.join(", ")),
        }))
    }

    pub(crate) fn value_of(&self, column: &str) -> Option<Option<&str>> {
        let found = (self.values.iter()).find(|(name, _)| name.eq_ignore_ascii_case(column));
        found.map(|(_, value)| value.as_deref())
    }
}

/// The value of `column` in each partition.
pub fn partition_column<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    column: &Field,
) -> Result<ArrayRef> {
    let value = |partition: &'a Partition| partition.value_of(column.name()).flatten();
    let texts: StringArray = partitions.into_iter().map(value).collect();
    cast(&(Arc::new(texts) as ArrayRef), column.data_type())
        .map_err(|error| error.context(format_args!("partition column {}", column.name())))
}

/// A type other than text only if it spells every value as the folders do, so that `007` stays.
pub(crate) fn infer_type(partitions: &[Partition], column: &str) -> DataType {
    let texts = partitions.iter().map(|it| it.value_of(column).flatten());
    let texts: ArrayRef = Arc::new(texts.collect::<StringArray>());
    let keeps_spelling = |kind: &DataType| {
        let spelled = cast(&texts, kind).and_then(|it| cast(&it, &DataType::Utf8));
        texts.null_count() < texts.len() && spelled.is_ok_and(|it| *it == *texts)
    };
    let mut kinds = [DataType::Int32, DataType::Int64, DataType::Date32].into_iter();
    kinds.find(keeps_spelling).unwrap_or(DataType::Utf8)
}

fn cast(values: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(values, kind, &options).map_err(Error::invalid)
}
