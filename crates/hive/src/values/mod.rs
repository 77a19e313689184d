//! From a file's values to the table's types.

mod time;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Fields, Time64NanosecondType, TimeUnit};
use grebe_base::{Error, Result};

use crate::Settings;
use crate::columns::{check_scalar, entry_types, match_columns};

pub(crate) use time::NANOSECONDS;

pub(crate) struct Converter<'a> {
    pub settings: &'a Settings,
    pub proleptic: Option<bool>,
    pub is_zoned: bool,
}

impl Converter<'_> {
    /// `values` is of the type `stored`, except that its timestamps may come as [`NANOSECONDS`].
    pub fn convert(
        &self,
        values: &ArrayRef,
        stored: &DataType,
        wanted: &DataType,
    ) -> Result<ArrayRef> {
        use DataType::{List, Map, Struct};
        if stored.is_null() {
            return Ok(new_null_array(wanted, values.len()));
        }
        let nulls = values.nulls().cloned();
        Ok(match (stored, wanted) {
            (Struct(stored), Struct(wanted)) => {
                let children = self.convert_fields(values.as_struct(), stored, wanted)?;
                let rows = values.len();
                let fields =
                    StructArray::try_new_with_length(wanted.clone(), children, nulls, rows);
                Arc::new(fields.map_err(Error::invalid)?)
            }
            (List(stored), List(item)) => {
                let list = values.as_list::<i32>();
                let items = self.convert(list.values(), stored.data_type(), item.data_type())?;
                let list =
                    ListArray::try_new(Arc::clone(item), list.offsets().clone(), items, nulls);
                Arc::new(list.map_err(Error::invalid)?)
            }
            (Map(stored, _), Map(entry, _)) => {
                let (map, stored, wanted) =
                    (values.as_map(), entry_types(stored)?, entry_types(entry)?);
                let keys = self.convert(map.keys(), stored.0, wanted.0)?;
                let values = self.convert(map.values(), stored.1, wanted.1)?;
                let Struct(fields) = entry.data_type() else {
                    return Err(Error::internal("a map has no entries"));
                };
                let offsets = map.offsets().clone();
                let map = StructArray::try_new(fields.clone(), vec![keys, values], None)
                    .and_then(|it| MapArray::try_new(Arc::clone(entry), offsets, it, nulls, false));
                Arc::new(map.map_err(Error::invalid)?)
            }
            _ => {
                check_scalar(stored, wanted)?;
                match stored {
                    DataType::Timestamp(..) => self.timestamps(values, stored, wanted)?,
                    DataType::Time64(TimeUnit::Nanosecond)
                        if values
                            .as_primitive::<Time64NanosecondType>()
                            .iter()
                            .flatten()
                            .any(|it| it % 1000 != 0) =>
                    {
                        return Err(Error::invalid(
                            "a time of day has nanoseconds, and a TIME holds microseconds",
                        ));
                    }
                    DataType::Date32 => cast(&self.dates(values)?, wanted)?,
                    _ => cast(values, wanted)?,
                }
            }
        })
    }

    fn convert_fields(
        &self,
        values: &StructArray,
        stored: &Fields,
        wanted: &Fields,
    ) -> Result<Vec<ArrayRef>> {
        let places = match_columns(stored, wanted, self.settings)?;
        let children = wanted.iter().zip(places).map(|(field, place)| match place {
            Some(place) => self
                .convert(
                    values.column(place),
                    stored[place].data_type(),
                    field.data_type(),
                )
                .map_err(|error| error.context(format_args!("field {}", field.name()))),
            None => Ok(new_null_array(field.data_type(), values.len())),
        });
        children.collect()
    }
}

fn cast(values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(values, wanted, &options).map_err(Error::invalid)
}
