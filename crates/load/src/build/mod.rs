//! The second pass: values become Arrow arrays.

mod convert;
mod scalar;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, Fields};
use arrow::error::ArrowError;
use grebe_base::Result;
use grebe_guard::memory;
use grebe_hudi::declared_field;

pub(crate) use self::scalar::Scalar;
use crate::notes::Notes;
use crate::scalars::parse_nested;
use crate::survey::{Keys, Place};
use crate::text::Context;
use crate::value::{Text, Value, quoted};

/// What appending a value needs, and counts.
pub(crate) struct Appending<'a> {
    pub at: Place<'a>,
    pub context: &'a Context,
    pub notes: &'a mut Notes,
    /// About how large the batch is.
    pub bytes: &'a mut usize,
}

pub(crate) struct Column {
    name: String,
    path: String,
    values: Values,
}

enum Values {
    Scalar(Scalar),
    Nested(Nested, NullBufferBuilder),
}

enum Nested {
    /// With the length of each.
    List(Box<Column>, Vec<usize>),
    Map(Box<Column>, Box<Column>, Vec<usize>),
    Struct(Members),
}

/// The columns of a row, or the fields of a struct.
pub(crate) struct Members {
    columns: Vec<Column>,
    keys: Keys,
    is_given: Vec<bool>,
}

impl Members {
    pub fn new(columns: Vec<Column>, keys: Keys) -> Self {
        Self {
            columns,
            keys,
            is_given: Vec::new(),
        }
    }

    pub fn append(&mut self, members: &[(Text, Value)], appending: &mut Appending) -> Result<()> {
        self.is_given.clear();
        self.is_given.resize(self.columns.len(), false);
        for (position, (key, value)) in members.iter().enumerate() {
            match self.keys.find(position, key) {
                Some(None) => {}
                Some(Some(index)) if !std::mem::replace(&mut self.is_given[index], true) => {
                    self.columns[index].append(value, appending)?;
                }
                _ => {
                    return Err(appending
                        .at
                        .refuse(key, "the file changed while it was being read"));
                }
            }
        }
        let columns = self.columns.iter_mut().zip(&self.is_given);
        (columns.filter(|(_, is_given)| !**is_given))
            .try_for_each(|(it, _)| it.append(&Value::Null, appending))
    }

    /// The column of a row's member, unless it is left out.
    pub fn column_of(&self, position: usize, key: &str) -> Option<usize> {
        self.keys.find(position, key).flatten()
    }

    /// All nullable: whether a null is allowed is for the table to say.
    pub fn finish(&mut self) -> Result<(Fields, Vec<ArrayRef>), ArrowError> {
        let arrays = self
            .columns
            .iter_mut()
            .map(Column::finish)
            .collect::<Result<Vec<_>, _>>()?;
        let named = self.columns.iter().zip(&arrays);
        let fields =
            named.map(|(column, array)| declared_field(&column.name, array.data_type().clone()));
        Ok((fields.collect(), arrays))
    }
}

impl Column {
    pub fn scalar(name: String, path: String, values: Scalar) -> Self {
        Self {
            name,
            path,
            values: Values::Scalar(values),
        }
    }

    pub fn list(name: String, path: String, item: Self) -> Self {
        Self::nested(name, path, Nested::List(Box::new(item), Vec::new()))
    }

    pub fn map(name: String, path: String, key: Self, item: Self) -> Self {
        Self::nested(
            name,
            path,
            Nested::Map(Box::new(key), Box::new(item), Vec::new()),
        )
    }

    pub fn object(name: String, path: String, members: Members) -> Self {
        Self::nested(name, path, Nested::Struct(members))
    }

    fn nested(name: String, path: String, nested: Nested) -> Self {
        Self {
            name,
            path,
            values: Values::Nested(nested, NullBufferBuilder::new(0)),
        }
    }

    /// Each `{}` in an array becomes a null for every field of its struct.
    fn append_item(&mut self, value: &Value, appending: &mut Appending) -> Result<()> {
        memory::check("a row", *appending.bytes as u64)
            .map_err(|error| appending.at.refuse(&self.path, error))?;
        self.append(value, appending)
    }

    fn append(&mut self, value: &Value, appending: &mut Appending) -> Result<()> {
        *appending.bytes += 8;
        let value = if appending.context.is_null(value) {
            &Value::Null
        } else {
            value
        };
        let (path, at) = (&self.path, appending.at);
        let (nested, nulls) = match &mut self.values {
            Values::Scalar(scalar) => {
                return scalar
                    .append(value, path, appending)
                    .map_err(|it| at.refuse(path, it));
            }
            Values::Nested(nested, nulls) => (nested, nulls),
        };

        let parsed = value
            .text()
            .map(|text| parse_nested(text, matches!(nested, Nested::List(..))));
        let parsed = parsed
            .transpose()
            .map_err(|cause| at.refuse(path, format!("{value}: {cause}")))?;
        let value = parsed.as_ref().unwrap_or(value.plain());
        nulls.append(*value != Value::Null);
        match (nested, value) {
            (Nested::List(_, lengths) | Nested::Map(_, _, lengths), Value::Null) => lengths.push(0),
            (Nested::Struct(fields), Value::Null) => fields.append(&[], appending)?,
            (Nested::Struct(fields), Value::Object(members)) => {
                fields.append(members, appending)?
            }
            (Nested::List(item, lengths), Value::List(items)) => {
                lengths.push(items.len());
                for value in items {
                    item.append_item(value, appending)?;
                }
            }
            (Nested::Map(keys, item, lengths), Value::Object(entries)) => {
                lengths.push(entries.len());
                let mut seen = HashSet::new();
                for (key, value) in entries {
                    if !seen.insert(key) {
                        return Err(
                            at.refuse(path, format!("the key {} is given twice", quoted(key)))
                        );
                    }
                    keys.append(&Value::Number(key.clone()), appending)?;
                    item.append_item(value, appending)?;
                }
            }
            (Nested::List(..), _) => {
                return Err(at.refuse(path, format!("{value} is not a JSON array")));
            }
            _ => return Err(at.refuse(path, format!("{value} is not a JSON object"))),
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let (nested, nulls) = match &mut self.values {
            Values::Scalar(scalar) => return scalar.finish(),
            Values::Nested(nested, nulls) => (nested, nulls.finish()),
        };
        let field = |name, array: &ArrayRef| declared_field(name, array.data_type().clone());
        Ok(match nested {
            Nested::List(item, lengths) => {
                let (items, offsets) = (
                    item.finish()?,
                    OffsetBuffer::from_lengths(lengths.drain(..)),
                );
                Arc::new(ListArray::try_new(
                    field("element", &items).into(),
                    offsets,
                    items,
                    nulls,
                )?)
            }
            Nested::Map(keys, item, lengths) => {
                let (keys, items): (ArrayRef, _) = (keys.finish()?, item.finish()?);
                let pair = vec![
                    field("key", &keys).with_nullable(false),
                    field("value", &items),
                ];
                let entry = Field::new_struct("key_value", pair.clone(), false);
                let entries = StructArray::try_new(pair.into(), vec![keys, items], None)?;
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                Arc::new(MapArray::try_new(
                    entry.into(),
                    offsets,
                    entries,
                    nulls,
                    false,
                )?)
            }
            Nested::Struct(members) => {
                let (fields, arrays) = members.finish()?;
                Arc::new(StructArray::try_new(fields, arrays, nulls)?)
            }
        })
    }
}
