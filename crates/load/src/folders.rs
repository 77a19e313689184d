//! Columns whose values are in the names of folders, as in `day=2024-01-31/part-0.parquet`.

use std::path::{Component, Path};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, Scalar, StringArray, UInt32Array};
use arrow::compute::kernels::{cmp::neq, zip::zip};
use arrow::compute::{CastOptions, cast, cast_with_options, is_null, take};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use chrono::NaiveDate;
use grebe_base::{Error, Result};
use grebe_hudi::declared_field;
use percent_encoding::percent_decode_str;

use crate::names::{column_name, find_name};
use crate::notes::Notes;
use crate::text::Context;
use crate::types::{parse_type, type_name};
use crate::value::quoted;
use crate::{Input, Options, build};

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// The folders `name=value` of one name.
pub(crate) struct Folder {
    pub name: String,
    /// For each file, if it lies in one.
    values: Vec<Option<String>>,
}

impl Folder {
    pub fn all(inputs: &[Input], options: &Options) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = Vec::new();
        for (file, input) in inputs
            .iter()
            .enumerate()
            .filter(|_| !options.ignore_folders)
        {
            for (name, value) in pairs_in(input.path()) {
                let known = all
                    .iter()
                    .position(|it| it.name.eq_ignore_ascii_case(&name));
                let place = known.unwrap_or(all.len());
                if known.is_none() {
                    let values = vec![None; inputs.len()];
                    all.push(Self { name, values });
                }
                let Self { name, values } = &mut all[place];
                if *values[file].get_or_insert_with(|| value.clone()) != value {
                    return Err(Error::invalid(format!(
                        "{input} lies in two folders that give {name} different values: name it \
                         from inside the outer one, or give --ignore-folders"
                    )));
                }
            }
        }
        Ok(all)
    }

    /// The column that takes its values, unless it is left out. The files do not have it.
    fn column(&self, first: &Input, context: &Context, notes: &mut Notes) -> Result<Option<Field>> {
        let (target, options) = (&context.target, &context.options);
        let wanted = context.options.renamed(&self.name);
        if let Some(known) = target.column(wanted) {
            return Ok(Some(declared_field(
                known.name(),
                known.data_type().clone(),
            )));
        }
        // The folders of change events tell when they arrived, unless the user says otherwise.
        let roles = target.key.iter().chain(&target.partition);
        let is_of_rows =
            !options.is_debezium() || find_name(wanted, roles.map(String::as_str)).is_some();
        let refuse = |cause| Error::invalid(format!("{first}, folder {}: {cause}", self.name));
        if is_of_rows && (target.columns.is_none() || target.add_columns) {
            let name =
                column_name(wanted).ok_or_else(|| refuse("it has no name: give --rename"))?;
            let chosen = (options.column_type.iter())
                .find(|(it, _)| it.eq_ignore_ascii_case(&name) || *it == self.name);
            let kind = chosen.map_or_else(|| self.infer_type(options), |(_, kind)| kind.clone());
            return Ok(Some(declared_field(&name, kind)));
        }
        let varies = self.values.iter().any(|it| *it != self.values[0]);
        if is_of_rows && varies && !options.ignore_unknown {
            return Err(refuse(
                "the table has no such column. Give --add-columns to add it, --rename to load it \
                 into another, or --ignore-unknown to leave it out",
            ));
        }
        let topic = format!("left out the folders {}=, which the table lacks", self.name);
        notes.add(first, &topic);
        Ok(None)
    }

    /// A type other than text only if it spells every value as the folders do, so that `007` stays.
    fn infer_type(&self, options: &Options) -> DataType {
        fn keeps<T: std::str::FromStr + ToString>(texts: &[&str]) -> bool {
            let is_kept = |text: &&str| text.parse::<T>().is_ok_and(|it| it.to_string() == *text);
            !texts.is_empty() && texts.iter().all(is_kept)
        }
        let texts = self.values.iter().flatten();
        let texts: Vec<_> = texts.filter_map(|it| unless_null(it, options)).collect();
        match &texts {
            it if keeps::<i64>(it) => DataType::Int64,
            it if keeps::<NaiveDate>(it) => DataType::Date32,
            it if keeps::<bool>(it) => DataType::Boolean,
            _ => DataType::Utf8,
        }
    }
}

/// Hive's escapes are `%` and two hexadecimal digits. Any other `%` is itself.
fn pairs_in(path: &Path) -> Vec<(String, String)> {
    let mut folders = Vec::new();
    for component in path.parent().into_iter().flat_map(Path::components) {
        match component {
            Component::Normal(name) => folders.push(name.to_string_lossy()),
            Component::ParentDir => drop(folders.pop()),
            _ => {}
        }
    }
    let unescape = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(plain) => plain.into_owned(),
        Err(_) => text.to_owned(),
    };
    let pairs = folders.iter().filter_map(|it| it.split_once('='));
    (pairs.filter(|(name, _)| !name.is_empty()))
        .map(|(name, value)| (unescape(name), unescape(value)))
        .collect()
}

fn unless_null<'a>(text: &'a str, options: &Options) -> Option<&'a str> {
    Some(text).filter(|text| *text != NULL_PARTITION && !options.null.iter().any(|it| it == text))
}

/// The files' own columns, and then those of their folders.
pub(crate) struct FolderColumns {
    pub schema: SchemaRef,
    inputs: Vec<String>,
    /// The place of each in the schema, and its one value for each file that lies in such a folder.
    columns: Vec<(usize, Vec<Option<ArrayRef>>)>,
}

impl FolderColumns {
    pub fn new(
        own: &Fields,
        inputs: &[Input],
        context: &Context,
        notes: &mut Notes,
    ) -> Result<Self> {
        let (mut fields, mut columns) = (own.to_vec(), Vec::new());
        for folder in context.folders.iter().filter(|_| !own.is_empty()) {
            let names = fields.iter().map(|it| it.name().as_str());
            let place = match find_name(context.options.renamed(&folder.name), names) {
                Some(_) if context.options.is_debezium() => continue,
                Some(place) => place,
                None => {
                    let first = folder.values.iter().position(Option::is_some).unwrap_or(0);
                    let Some(field) = folder.column(&inputs[first], context, notes)? else {
                        continue;
                    };
                    if let Some(outside) = folder.values.iter().position(Option::is_none) {
                        return Err(Error::invalid(format!(
                            "{} lies in no folder {}=, but {} does: load them one at a time",
                            inputs[outside], folder.name, inputs[first]
                        )));
                    }
                    fields.push(field.into());
                    fields.len() - 1
                }
            };
            let values = folder.values.iter().zip(inputs).map(|(text, input)| {
                let convert = |text| value_of(text, fields[place].data_type(), &context.options);
                (text.as_deref().map(convert).transpose()).map_err(|cause| {
                    Error::invalid(format!("{input}, folder {}: {cause}", folder.name))
                })
            });
            columns.push((place, values.collect::<Result<_>>()?));
        }
        Ok(Self {
            schema: Arc::new(Schema::new(fields)),
            inputs: inputs.iter().map(Input::to_string).collect(),
            columns,
        })
    }

    /// Completes the `own` columns of some rows of a file.
    pub fn batch(&self, file: usize, mut own: Vec<ArrayRef>) -> Result<RecordBatch> {
        let rows = own.first().map_or(0, |column| column.len());
        for (place, values) in &self.columns {
            let Some(value) = &values[file] else { continue };
            let Some(column) = own.get_mut(*place) else {
                let repeated = take(value, &UInt32Array::from(vec![0; rows]), None);
                own.push(repeated.map_err(Error::internal)?);
                continue;
            };
            *column = reconcile(column, value).map_err(|cause| {
                let (input, name) = (&self.inputs[file], self.schema.field(*place).name());
                Error::invalid(format!(
                    "{input}, column {name}: {cause}. Give --ignore-folders to load the file's \
                     own values"
                ))
            })?;
        }
        RecordBatch::try_new(Arc::clone(&self.schema), own).map_err(Error::internal)
    }
}

fn value_of(text: &str, kind: &DataType, options: &Options) -> Result<ArrayRef, String> {
    let text = unless_null(text, options);
    if parse_type(&type_name(kind)).is_some() {
        return build::Scalar::of_texts([text], kind, options);
    }
    // A Parquet file's own column may have any of Arrow's types.
    let exactly = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(&StringArray::from(vec![text]), kind, &exactly).map_err(|it| it.to_string())
}

/// A file's own column must agree with its folder, whose value fills the gaps.
fn reconcile(column: &ArrayRef, value: &ArrayRef) -> Result<ArrayRef, String> {
    let failed = |cause: ArrowError| cause.to_string();
    let is_default = value.logical_null_count() > 0;
    let expected = match is_default {
        // Hive puts the empty string in the default partition too.
        true => cast(&StringArray::from(vec![""]), value.data_type()).map_err(failed)?,
        false => Arc::clone(value),
    };
    let has_value = expected.logical_null_count() == 0;
    let differs = neq(column, &Scalar::new(&expected)).map_err(failed)?;
    let gaps = is_null(column).map_err(failed)?;
    let clashes = |row: &usize| !gaps.value(*row) && (!has_value || differs.value(*row));
    if let Some(row) = (0..column.len()).find(clashes) {
        let text = |array, row| array_value_to_string(array, row).map(|it| quoted(&it));
        let own = text(column, row).map_err(failed)?;
        let folder = match is_default {
            true => "NULL".to_owned(),
            false => text(value, 0).map_err(failed)?,
        };
        return Err(format!("the file has {own}, and its folder {folder}"));
    }
    match is_default || gaps.true_count() == 0 {
        true => Ok(Arc::clone(column)),
        false => zip(&gaps, &Scalar::new(value), column).map_err(failed),
    }
}
