//! Partition paths: a folder for each field, `value` or `field=value`.

use std::fmt::Write;
use std::ops::RangeInclusive;

use arrow::array::Int64Array;
use arrow::array::{ArrayRef, StringArray};
use arrow::compute::cast;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use grebe_base::{Error, Result};
use hashbrown::HashMap;

use super::Period;
use super::text::TextColumn;
use super::time_folders::DAY_MICROS;
use super::{KeyField, Role, TimeFolders, excerpt, refuse, resolve};
use crate::schema::Column;
use crate::schema::ColumnType;
use crate::{TableConfig, TableSchema};

/// The folder for a null or empty value.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// The longest name that common file systems allow.
const MAX_FOLDER_BYTES: usize = 255;
/// Leaves room for the table's location and a file's name in an object key of 1024 bytes.
const MAX_PATH_BYTES: usize = 700;

#[derive(Clone, Debug)]
pub(super) struct PathFormat {
    pub fields: Vec<KeyField>,
    hive_style: bool,
    url_encode: bool,
    time_folders: Option<TimeFolders>,
}

impl PathFormat {
    pub fn new(config: &TableConfig, schema: &TableSchema) -> Result<Self> {
        if let Some(reason) = &config.dialect.opaque_paths {
            return Err(Error::invalid(reason));
        }
        let mut format = Self {
            fields: Vec::new(),
            hive_style: config.hive_style,
            url_encode: config.url_encode,
            time_folders: config.dialect.time_folders.clone(),
        };
        for name in &config.partition_fields {
            let times = format.times_of(name);
            let period = config.time_partitions.get(name).copied();
            let role = if times.is_some() || period.is_some() {
                Role::Time
            } else {
                Role::Partition
            };
            let mut fields = resolve(std::slice::from_ref(name), schema, role)?;
            period.map_or(Ok(()), |period| set_period(&mut fields[0], period))?;
            times.map_or(Ok(()), |times| times.check(&fields[0]))?;
            format.fields.extend(fields);
        }
        Ok(format)
    }

    fn times_of(&self, field: &str) -> Option<&TimeFolders> {
        let is_time = |times: &&TimeFolders| times.fields.iter().any(|it| it == field);
        self.time_folders.as_ref().filter(is_time)
    }

    pub fn build(
        &self,
        arrays: &[ArrayRef],
        rows: usize,
        first_row: u64,
    ) -> Result<(Vec<String>, Vec<u32>)> {
        if self.fields.is_empty() {
            return Ok((vec![String::new(); rows.min(1)], vec![0; rows]));
        }
        let columns = TextColumn::all(&self.fields, arrays)?;
        for column in &columns {
            column.check_dates(first_row)?;
        }
        let mut paths: Vec<String> = Vec::new();
        let (combinations, first_rows) = number_combinations(&columns, rows);
        let mut indices: Vec<u32> = Vec::with_capacity(first_rows.len());
        let mut index_by_path = HashMap::<String, u32>::new();
        let (mut path, mut value) = (String::new(), String::new());
        for row in first_rows {
            let refuse = |column: &TextColumn, value: &str, reason: &str| {
                let reason = format!("{} cannot name a partition: {reason}", excerpt(value));
                refuse(column.field, first_row + row as u64, reason)
            };
            path.clear();
            for column in &columns {
                value.clear();
                column.push(row, &mut value);
                if let Some(times) = self.times_of(&column.field.name) {
                    let given = (!column.is_null(row)).then_some(value.as_str());
                    let reason = "it is no time that the table's key generator reads";
                    let folder = times.folder(column.field, given);
                    value = folder.ok_or_else(|| refuse(column, &value, reason))?;
                }
                if let Some((period, time)) = column.field.period.zip(column.micros(row)) {
                    let outside = || refuse(column, &value, "it is outside the years 1 to 9999");
                    value = period.folder(time).ok_or_else(outside)?;
                }
                self.push_folder(column.field, &value, &mut path)
                    .map_err(|reason| refuse(column, &value, reason))?;
            }
            // A null and an empty text share their folder.
            let index = match index_by_path.get(&path) {
                Some(&index) => index,
                None => {
                    let index = paths.len() as u32;
                    index_by_path.insert(path.clone(), index);
                    paths.push(path.clone());
                    index
                }
            };
            indices.push(index);
        }
        let of_rows = combinations.into_iter().map(|it| indices[it as usize]);
        Ok((paths, of_rows.collect()))
    }

    fn push_folder(
        &self,
        field: &KeyField,
        value: &str,
        path: &mut String,
    ) -> Result<(), &'static str> {
        if !path.is_empty() {
            path.push('/');
        }
        let start = path.len();
        if self.hive_style {
            path.push_str(&field.label);
            path.push('=');
        }
        let mut is_nested = false;
        if value.is_empty() {
            path.push_str(DEFAULT_PARTITION);
        } else if !value.bytes().any(needs_escape) {
            path.push_str(value);
        } else if self.url_encode {
            for character in value.chars() {
                match u8::try_from(character) {
                    Ok(byte) if needs_escape(byte) => _ = write!(path, "%{byte:02X}"),
                    _ => path.push(character),
                }
            }
        } else {
            if self.times_of(&field.name).is_none() {
                self.check_unescaped(value)?;
            }
            is_nested = value.contains('/');
            path.push_str(value);
        }
        if path.len() > MAX_PATH_BYTES {
            return Err("its path would be over 700 bytes");
        }
        match is_nested {
            true => path[start..].split('/').try_for_each(check_folder),
            false => check_folder(&path[start..]),
        }
    }

    /// Without URL encoding, the value has to survive being read back from the path as it is.
    fn check_unescaped(&self, value: &str) -> Result<(), &'static str> {
        if value.bytes().any(|byte| byte.is_ascii_control()) {
            Err("it has a control character, and URL encoding is off")
        } else if value.contains(':') {
            Err("Spark would take its : for the end of a URL scheme, as URL encoding is off")
        } else if value.contains('=') && !self.hive_style {
            Err("Spark would take its = for hive style, as URL encoding is off")
        } else if value.contains('/') {
            if self.fields.len() > 1 {
                return Err("with several partition columns and no URL encoding, / is ambiguous");
            }
            value.split('/').try_for_each(check_folder)
        } else if unescape(value) != value {
            Err("Spark would decode its %, although URL encoding is off")
        } else {
            Ok(())
        }
    }

    /// `end` picks the value of a folder that holds a period.
    pub fn parse(
        &self,
        paths: &[&str],
        end: fn(&RangeInclusive<i64>) -> &i64,
    ) -> Result<Vec<ArrayRef>> {
        if let Some(field) = self.time_folders.iter().flat_map(|it| &it.fields).next() {
            return Err(Error::invalid(format!(
                "the folders of the column {field} hold a formatted time, not its values"
            )));
        }
        let values = self.fields.iter().enumerate().map(|(at, field)| {
            let texts = paths.iter().map(|path| {
                let label = self.hive_style.then_some(field.label.as_str());
                let folder = folder_of(path, at, self.fields.len(), label);
                // Another writer may have encoded it without saying so.
                let folder = folder.filter(|it| {
                    self.url_encode || it.contains('/') || !it.contains('%') || unescape(it) == *it
                });
                let folder = folder.ok_or_else(|| no_folder(path, &field.name))?;
                Ok(
                    (folder != DEFAULT_PARTITION).then(|| match self.url_encode {
                        true => unescape(folder),
                        false => folder.to_owned(),
                    }),
                )
            });
            let texts = texts.collect::<Result<_>>()?;
            match field.period {
                Some(period) => times(&texts, field, |folder| Some(*end(&period.span(folder)?))),
                None => typed(&texts, &field.name, &field.kind.arrow()),
            }
        });
        values.collect()
    }
}

fn set_period(field: &mut KeyField, period: Period) -> Result<()> {
    match (&field.kind, period) {
        (ColumnType::Timestamp | ColumnType::TimestampNtz, _)
        | (ColumnType::Date, Period::Day | Period::Month | Period::Year) => {}
        (kind, _) => {
            return Err(Error::invalid(format!(
                "the partition column {} is {kind}, which has no {}s",
                field.name,
                period.name()
            )));
        }
    }
    if period != Period::Instant {
        field.label = format!("{}_{}", field.label, period.name());
    }
    field.period = Some(period);
    Ok(())
}

fn times(
    folders: &StringArray,
    field: &KeyField,
    micros: impl Fn(&str) -> Option<i64>,
) -> Result<ArrayRef> {
    let per_unit = if field.kind == ColumnType::Date {
        DAY_MICROS
    } else {
        1
    };
    let count = |folder| {
        Ok(micros(folder)
            .ok_or_else(|| no_folder(folder, &field.name))?
            .div_euclid(per_unit))
    };
    let counts = folders.iter().map(|it| it.map(count).transpose());
    cast(
        &counts.collect::<Result<Int64Array>>()?,
        &field.kind.arrow(),
    )
    .map_err(Error::internal)
}

/// Numbers the distinct combinations of values as they first appear. Gives the number of each row,
/// and the first row of each number.
fn number_combinations(columns: &[TextColumn], rows: usize) -> (Vec<u32>, Vec<usize>) {
    let (mut numbers, mut first_rows) = (vec![0; rows], Vec::new());
    for column in columns {
        let mut known = HashMap::new();
        first_rows.clear();
        for (row, number) in numbers.iter_mut().enumerate() {
            *number = *known.entry((*number, column.raw(row))).or_insert_with(|| {
                first_rows.push(row);
                first_rows.len() as u32 - 1
            });
        }
    }
    (numbers, first_rows)
}

impl TableConfig {
    /// The one value that Spark gives `column` in a partition, if it is a partition column.
    pub(crate) fn folder_value(&self, column: &Column, path: &str) -> Result<Option<ArrayRef>> {
        let (name, fields) = (&column.name, &self.partition_fields);
        let Some(at) = fields.iter().position(|field| field == name) else {
            return Ok(None);
        };
        let folder = |label| folder_of(path, at, fields.len(), label);
        let folder = folder(Some(name)).or(folder(None));
        let folder = folder.ok_or_else(|| no_folder(path, name))?;
        let text = (folder != DEFAULT_PARTITION).then(|| unescape(folder));
        typed(&StringArray::from(vec![text]), name, &column.kind.arrow()).map(Some)
    }
}

/// The part of `path` for one of `count` fields, after its label. Only the value of a lone field can
/// span folders.
fn folder_of<'a>(path: &'a str, at: usize, count: usize, label: Option<&str>) -> Option<&'a str> {
    let folder = match count {
        1 => path,
        _ if path.split('/').count() == count => path.split('/').nth(at)?,
        _ => return None,
    };
    label.map_or(Some(folder), |it| {
        folder.strip_prefix(it)?.strip_prefix('=')
    })
}

fn no_folder(path: &str, column: &str) -> Error {
    Error::data_loss(format!(
        "partition '{path}' has no folder for the column {column}"
    ))
}

fn typed(texts: &StringArray, column: &str, kind: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(texts, kind, &strict)
        .map_err(|cause| Error::data_loss(format!("a partition of column {column}: {cause}")))
}

fn check_folder(name: &str) -> Result<(), &'static str> {
    match name {
        "" | "." | ".." => Err("a folder's name cannot be empty, . or .."),
        _ if name.starts_with(".hoodie") => Err("names that start with .hoodie are Hudi's"),
        _ if name.len() > MAX_FOLDER_BYTES => Err("its folder's name would be over 255 bytes"),
        _ => Ok(()),
    }
}

/// Hive's choice of characters, which is not that of URLs: space, `+` and non-ASCII pass.
fn needs_escape(byte: u8) -> bool {
    byte.is_ascii_control()
        || matches!(byte, b'"' | b'#' | b'%' | b'\'' | b'*' | b'/' | b':')
        || matches!(byte, b'=' | b'?' | b'[' | b'\\' | b']' | b'^' | b'{')
}

fn unescape(folder: &str) -> String {
    let mut pieces = folder.split('%');
    let mut value = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let code = piece.get(..2).map(|hex| u8::from_str_radix(hex, 16));
        match code {
            Some(Ok(code)) => {
                value.extend([char::from(code)].into_iter().chain(piece[2..].chars()))
            }
            _ => value.extend(["%", piece]),
        }
    }
    value
}
