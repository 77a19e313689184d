//! Between JSON text and structs, arrays and maps.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType::{
    self, Boolean, Date32, Decimal128, Float32, Float64, List, Map, Null, Struct, Timestamp, Utf8,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::exec_err;
use datafusion::error::Result;
use grebe_hudi::type_name;
use grebe_load::json::{Value, parse_json};

use super::casts::convert;
use super::json::{as_spark_prints, readable};
use super::{run, text_type};
use crate::functions::builtin::{Builtin, first_type};

/// Takes a NULL of the result's type, and the text. A field whose value is of another type is NULL.
pub(super) static FROM_JSON: Builtin = Builtin::new("FromJson", first_type, |call| {
    run(&call, &[call.return_type().clone(), Utf8], |it| {
        let texts = it.values[1].as_string::<i32>().iter();
        let texts: Vec<_> = texts
            .map(|it| {
                it.filter(|it| !it.trim().is_empty())
                    .map(|it| readable(it).unwrap_or_default())
            })
            .collect();
        let root = |text| match (parse_json(text).unwrap_or_default(), &it.result) {
            (object @ Value::Object(_), List(element))
                if matches!(element.data_type(), Struct(_)) =>
            {
                Value::List(vec![object])
            }
            (object @ Value::Object(_), _) => object,
            (_, Struct(_)) => Value::Object(Vec::new()),
            (other, _) => other,
        };
        let values: Vec<_> = texts
            .iter()
            .map(|it| it.as_deref().map_or(Value::Null, root))
            .collect();
        build(values.iter().collect(), &it.result)
    })
})
.always_nullable();

pub(super) static TO_JSON: Builtin = Builtin::new("ToJson", text_type, |call| {
    run(&call, &[], |it| match it.values[0].data_type() {
        kind if kind.is_nested() => Ok(Arc::new(texts(&it.values[0])?)),
        other => exec_err!(
            "to_json takes a struct, an array or a map, not {}",
            type_name(other)
        ),
    })
});

fn parts(entry: &DataType) -> Option<[&DataType; 2]> {
    match entry {
        Struct(pair) => Some([pair.first()?.data_type(), pair.last()?.data_type()]),
        _ => None,
    }
}

/// One element of another type makes a whole array or map NULL.
fn fits(value: &Value, kind: &DataType) -> bool {
    match (value, kind) {
        (Value::Null, _)
        | (_, Utf8)
        | (Value::Object(_), Struct(_))
        | (Value::Boolean(_), Boolean) => true,
        (Value::List(items), List(element)) => items.iter().all(|it| fits(it, element.data_type())),
        (Value::Object(members), Map(entry, _)) => parts(entry.data_type())
            .is_some_and(|[_, kind]| members.iter().all(|(_, it)| fits(it, kind))),
        (Value::Number(_), Float32 | Float64 | Decimal128(..))
        | (Value::String(_), Decimal128(..) | Date32 | Timestamp(..)) => true,
        (Value::String(text), Float32 | Float64) => matches!(
            &**text,
            "NaN" | "Infinity" | "+Infinity" | "-Infinity" | "INF" | "+INF" | "-INF"
        ),
        (Value::Number(text), _) => {
            text.parse::<i64>().is_ok()
                && (kind.is_integer() || matches!(kind, Timestamp(_, Some(_))))
        }
        _ => false,
    }
}

fn build(mut values: Vec<&Value>, kind: &DataType) -> Result<ArrayRef> {
    values
        .iter_mut()
        .filter(|it| !fits(it, kind))
        .for_each(|it| *it = &Value::Null);
    let nulls = || {
        Some(NullBuffer::from_iter(
            values.iter().map(|it| **it != Value::Null),
        ))
    };
    let members = || {
        values.iter().map(|it| {
            if let Value::Object(members) = it {
                &members[..]
            } else {
                &[]
            }
        })
    };
    Ok(match kind {
        Struct(fields) => {
            let columns = fields.iter().map(|field| {
                let found = members().map(|it| {
                    it.iter()
                        .rfind(|(key, _)| key == field.name())
                        .map_or(&Value::Null, |(_, value)| value)
                });
                build(found.collect(), field.data_type())
            });
            Arc::new(StructArray::try_new(
                fields.clone(),
                columns.collect::<Result<_>>()?,
                nulls(),
            )?)
        }
        List(element) => {
            let items = values.iter().map(|it| {
                if let Value::List(items) = it {
                    &items[..]
                } else {
                    &[]
                }
            });
            let offsets = OffsetBuffer::from_lengths(items.clone().map(<[_]>::len));
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                offsets,
                build(items.flatten().collect(), element.data_type())?,
                nulls(),
            )?)
        }
        Map(entry, _) => {
            let (Struct(pair), Some([Utf8, kind])) = (entry.data_type(), parts(entry.data_type()))
            else {
                return exec_err!("from_json gives only maps whose keys are STRING");
            };
            let keys = Arc::new(StringArray::from_iter_values(
                members().flatten().map(|(key, _)| key).collect::<Vec<_>>(),
            ));
            let entries = StructArray::try_new(
                pair.clone(),
                vec![
                    keys,
                    build(members().flatten().map(|(_, value)| value).collect(), kind)?,
                ],
                None,
            )?;
            Arc::new(MapArray::try_new(
                Arc::clone(entry),
                OffsetBuffer::from_lengths(members().map(<[_]>::len)),
                entries,
                nulls(),
                false,
            )?)
        }
        Boolean => Arc::new(BooleanArray::from_iter(values.iter().map(|it| {
            if let Value::Boolean(it) = it {
                Some(*it)
            } else {
                None
            }
        }))),
        _ if kind.is_numeric() || matches!(kind, Utf8 | Date32 | Timestamp(..)) => {
            let texts = values.iter().map(|value| match (value, kind) {
                (Value::Null, _) => None,
                (Value::Number(seconds), Timestamp(..)) => Some(
                    chrono::DateTime::from_timestamp(seconds.parse().ok()?, 0)?
                        .naive_utc()
                        .to_string()
                        .into(),
                ),
                (Value::String(text), _) => Some(std::borrow::Cow::from(&**text)),
                (Value::Number(text), _) if *kind != Utf8 => Some((&**text).into()),
                (other, _) => Some(as_spark_prints((*other).clone()).into()),
            });
            convert(
                &(Arc::new(StringArray::from_iter(texts)) as ArrayRef),
                kind,
                true,
            )?
        }
        other => return exec_err!("from_json cannot give {}", type_name(other)),
    })
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The JSON of each value that is not NULL. A struct leaves out its fields that are.
fn texts(values: &ArrayRef) -> Result<StringArray> {
    let each = |text: &dyn Fn(usize) -> String| {
        (0..values.len())
            .map(|row| values.is_valid(row).then(|| text(row)))
            .collect()
    };
    let range = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    fn or_null(texts: &StringArray, at: usize) -> &str {
        if texts.is_valid(at) {
            texts.value(at)
        } else {
            "null"
        }
    }
    Ok(match values.data_type() {
        Null => StringArray::new_null(values.len()),
        Struct(fields) => {
            let columns = values
                .as_struct()
                .columns()
                .iter()
                .zip(fields)
                .map(|(column, field)| Ok((quoted(field.name()), texts(column)?)))
                .collect::<Result<Vec<_>>>()?;
            each(&|row| {
                let present = columns.iter().filter(|(_, column)| column.is_valid(row));
                format!(
                    "{{{}}}",
                    Vec::from_iter(
                        present.map(|(name, column)| format!("{name}:{}", column.value(row)))
                    )
                    .join(",")
                )
            })
        }
        List(_) => {
            let (list, items) = (
                values.as_list::<i32>(),
                texts(values.as_list::<i32>().values())?,
            );
            each(&|row| {
                format!(
                    "[{}]",
                    Vec::from_iter(range(list.value_offsets(), row).map(|at| or_null(&items, at)))
                        .join(",")
                )
            })
        }
        Map(..)
            if values.as_map().key_type().is_integer() || *values.as_map().key_type() == Utf8 =>
        {
            let map = values.as_map();
            let (keys, items) = (texts(&cast(map.keys(), &Utf8)?)?, texts(map.values())?);
            each(&|row| {
                format!(
                    "{{{}}}",
                    Vec::from_iter(range(map.value_offsets(), row).map(|at| format!(
                        "{}:{}",
                        keys.value(at),
                        or_null(&items, at)
                    )))
                    .join(",")
                )
            })
        }
        Timestamp(..) => {
            let options = FormatOptions::new()
                .with_timestamp_format(Some("%Y-%m-%dT%H:%M:%S%.3f"))
                .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.3fZ"));
            let times = ArrayFormatter::try_new(values, &options)?;
            each(&|row| format!("\"{}\"", times.value(row)))
        }
        kind if kind.is_numeric() || matches!(kind, Boolean | Utf8 | Date32) => {
            let printed = convert(values, &Utf8, false)?;
            each(&|row| match printed.as_string::<i32>().value(row) {
                text if matches!(kind, Utf8 | Date32) || text.ends_with(['N', 'y']) => quoted(text),
                text => text.to_owned(),
            })
        }
        other => return exec_err!("to_json cannot write {}", type_name(other)),
    })
}
