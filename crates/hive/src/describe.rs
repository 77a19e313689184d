//! A table's columns as its files have them.

use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::datatypes::{Field, Fields};
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_storage::Store;

use crate::columns::{match_columns, merge};
use crate::events::CHANGES_IN_DELTA;
use crate::file::{Format, OpenFile, open_all};
use crate::names::FolderName;
use crate::partition_values::infer_type;
use crate::values::Converter;
use crate::{DataFile, Settings, partition_column, partitions};

#[derive(Debug)]
pub struct Description {
    pub stored_columns: Fields,
    pub partition_columns: Fields,
}

/// Finds the columns that `declared` leaves open, and checks those that it gives against the footer
/// of every file that would be read.
pub async fn describe(
    store: &Arc<dyn Store>,
    settings: &Settings,
    declared: &Fields,
    partitioned_by: &[String],
) -> Result<Description> {
    let partitions = partitions(&**store, settings).await?;
    let names = match partitions.first() {
        Some(first) if partitioned_by.is_empty() => {
            first.values.iter().map(|it| it.0.clone()).collect()
        }
        _ => partitioned_by.to_vec(),
    };
    partitions
        .iter()
        .try_for_each(|it| it.check_columns(&names))?;
    let mut partition_columns = Vec::new();
    for name in &names {
        let column = match declared
            .iter()
            .find(|it| it.name().eq_ignore_ascii_case(name))
        {
            Some(column) => Field::clone(column),
            None => Field::new(name, infer_type(&partitions, name), true),
        };
        partition_column(&partitions, &column)?;
        partition_columns.push(column);
    }

    let is_stored = |column: &Field| {
        !names
            .iter()
            .any(|it| it.eq_ignore_ascii_case(column.name()))
    };
    let declared: Fields = declared
        .iter()
        .filter(|it| is_stored(it))
        .cloned()
        .collect();
    let mut files: Vec<_> = partitions.into_iter().flat_map(|it| it.files).collect();
    files.sort_by_key(|file| file.folder.map(|folder| folder.last));
    let mut columns = declared.clone();
    let mut files = open_all(store, files);
    while let Some(file) = files.try_next().await? {
        if matches!(&file.format, Format::Orc(orc) if orc.has_only_inserts() == Some(false)) {
            return Err(file.source.refused(CHANGES_IN_DELTA));
        }
        let found = match declared.is_empty() {
            true => merge(&columns, &file.columns, settings),
            false => check(&file, &declared, settings).map(|()| columns),
        };
        columns = found.map_err(|error| file.source.name(error))?;
    }
    if columns.is_empty() {
        columns = columns_of_unread_files(store, settings).await?;
    }
    Ok(Description {
        stored_columns: columns.iter().filter(|it| is_stored(it)).cloned().collect(),
        partition_columns: partition_columns.into(),
    })
}

fn check(file: &OpenFile, declared: &Fields, settings: &Settings) -> Result<()> {
    let converter = Converter {
        settings,
        proleptic: None,
        is_zoned: false,
    };
    let places = match_columns(&file.columns, declared, settings)?;
    for (column, place) in declared.iter().zip(places) {
        if let Some(stored) = place.map(|place| file.columns[place].data_type()) {
            let converted = converter.convert(&new_empty_array(stored), stored, column.data_type());
            converted.map_err(|error| error.context(format_args!("column {}", column.name())))?;
        }
    }
    Ok(())
}

/// For a table with no committed row. A write that is still open may have left any bytes.
async fn columns_of_unread_files(store: &Arc<dyn Store>, settings: &Settings) -> Result<Fields> {
    let is_hives = |name: &str| matches!(FolderName::parse(name), Ok(Some(_)));
    let mut files = store.list("").await?;
    files.retain(|file| file.path.split('/').any(is_hives));
    let files = files.into_iter().rev().map(DataFile::original).collect();
    let mut files = open_all(store, files);
    while let Some(file) = files.next().await {
        if let Some(file) = file.ok().filter(|file| !file.columns.is_empty()) {
            return merge(&Fields::empty(), &file.columns, settings);
        }
    }
    Err(Error::invalid(format!(
        "no file in {} names the table's columns: list them",
        store.location()
    )))
}
