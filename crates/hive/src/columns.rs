//! A table's columns change over time, and each file keeps those that it was written with.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use grebe_base::{Error, Result};

use crate::Settings;
use crate::settings::POSITIONAL;

/// Hive before 2.0 wrote `_col0`, `_col1` and so on in place of names.
fn is_anonymous(columns: &Fields) -> bool {
    let is_numbered =
        |(index, column): (usize, &FieldRef)| *column.name() == format!("_col{index}");
    columns.iter().enumerate().all(is_numbered)
}

fn position(columns: &[FieldRef], name: &str) -> Option<usize> {
    (columns.iter()).position(|column| column.name().eq_ignore_ascii_case(name))
}

/// For each column of `table`, its place in `file`.
pub(crate) fn match_columns(
    file: &Fields,
    table: &Fields,
    settings: &Settings,
) -> Result<Vec<Option<usize>>> {
    if settings.positional == Some(true) || (is_anonymous(file) && !settings.are_plain) {
        let places = (0..table.len()).map(|index| (index < file.len()).then_some(index));
        return Ok(places.collect());
    }
    let is_renamed = |(stored, declared): &(&FieldRef, &FieldRef)| {
        position(table, stored.name()).is_none() && position(file, declared.name()).is_none()
    };
    match file.iter().zip(table).find(is_renamed) {
        Some((stored, declared)) if settings.positional.is_none() => Err(Error::invalid(format!(
            "it has the column {} where the table has {}. If that was renamed, set \
             '{POSITIONAL}' = 'true' to match columns by position; 'false' matches them by name",
            stored.name(),
            declared.name()
        ))),
        _ => Ok(table.iter().map(|it| position(file, it.name())).collect()),
    }
}

/// The columns of a table whose older files have `older`, and a newer one `newer`.
pub(crate) fn merge(older: &Fields, newer: &Fields, settings: &Settings) -> Result<Fields> {
    let places = match is_anonymous(older) {
        true => (0..older.len())
            .map(|it| (it < newer.len()).then_some(it))
            .collect(),
        false => match_columns(newer, older, settings)?,
    };
    let mut merged = Vec::new();
    for (old, place) in older.iter().zip(&places) {
        let Some(new) = place.map(|place| &newer[place]) else {
            merged.push(Arc::clone(old));
            continue;
        };
        let name = if is_anonymous(newer) { old } else { new }.name();
        let kind = merge_types(old.data_type(), new.data_type(), settings)
            .map_err(|error| error.context(format_args!("column {name}")))?;
        merged.push(Arc::new(Field::new(name, kind, true)));
    }
    let added = (0..newer.len()).filter(|index| !places.contains(&Some(*index)));
    for column in added.map(|index| &newer[index]) {
        let kind = merge_types(column.data_type(), column.data_type(), settings)
            .map_err(|error| error.context(format_args!("column {}", column.name())))?;
        merged.push(Arc::new(Field::new(column.name(), kind, true)));
    }
    Ok(merged.into())
}

fn merge_types(older: &DataType, newer: &DataType, settings: &Settings) -> Result<DataType> {
    use DataType::{Decimal128, List, Map, Struct, Union};
    Ok(match (older, newer) {
        (Struct(older), Struct(newer)) => Struct(merge(older, newer, settings)?),
        (List(older), List(newer)) => DataType::new_list(
            merge_types(older.data_type(), newer.data_type(), settings)?,
            true,
        ),
        (Map(older, _), Map(newer, _)) => {
            let ((old_key, older), (key, newer)) = (entry_types(older)?, entry_types(newer)?);
            let key = match settings.are_plain {
                true => merge_types(old_key, key, settings)?,
                false => check_scalar(key, &DataType::Utf8).map(|()| DataType::Utf8)?,
            };
            let key = Field::new("key", key, false);
            let value = Field::new("value", merge_types(older, newer, settings)?, true);
            Map(
                Arc::new(Field::new_struct("entries", vec![key, value], false)),
                false,
            )
        }
        (_, Union(..)) => {
            return Err(Error::invalid(
                "UNIONTYPE is not supported: list the table's other columns",
            ));
        }
        (Decimal128(p, s), Decimal128(q, t)) => {
            let (scale, whole) = (*s.max(t), (*p as i8 - s).max(*q as i8 - t));
            Decimal128((whole + scale).min(38) as u8, scale)
        }
        _ if check_scalar(older, newer).is_ok() => newer.clone(),
        _ => check_scalar(newer, older).map(|()| older.clone())?,
    })
}

/// Of the keys and of the values.
pub(crate) fn entry_types(entry: &Field) -> Result<(&DataType, &DataType)> {
    match entry.data_type() {
        DataType::Struct(it) if it.len() == 2 => Ok((it[0].data_type(), it[1].data_type())),
        _ => Err(Error::invalid("a map has no keys and values")),
    }
}

/// Allows the changes of type that Hive allows. A value that does not fit is refused when it is
/// read.
pub(crate) fn check_scalar(stored: &DataType, wanted: &DataType) -> Result<()> {
    use DataType::{Binary, Date32, Decimal128, Float32, Float64, Timestamp, Utf8};
    let fits = match (stored, wanted) {
        _ if stored == wanted => true,
        (DataType::Null, _)
        | (DataType::FixedSizeBinary(_), Binary)
        | (DataType::Float16, Float32 | Float64) => true,
        (DataType::Time32(_) | DataType::Time64(_), DataType::Time64(_)) => true,
        (Decimal128(_, stored), Decimal128(_, wanted)) => stored <= wanted,
        (Float32 | Decimal128(..), Float64) | (Date32 | Timestamp(..), Timestamp(..)) => true,
        (Binary | Date32 | Timestamp(..), Utf8) => true,
        (_, Utf8) => stored.is_numeric(),
        (_, Float32 | Float64 | Decimal128(..)) => stored.is_integer(),
        _ => {
            let is_wider = stored.primitive_width() <= wanted.primitive_width();
            stored.is_integer() && wanted.is_integer() && is_wider
        }
    };
    match fits {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "its {stored} values cannot be read as {wanted}"
        ))),
    }
}

/// `kind` with each type that holds no other put through `change`.
pub(crate) fn map_scalars(kind: &DataType, change: &impl Fn(&DataType) -> DataType) -> DataType {
    let field = |it: &FieldRef| {
        Arc::new(Field::clone(it).with_data_type(map_scalars(it.data_type(), change)))
    };
    match kind {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::List(item) => DataType::List(field(item)),
        DataType::Map(entry, sorted) => DataType::Map(field(entry), *sorted),
        scalar => change(scalar),
    }
}
