//! Partition paths: a folder for each field, `value` or `field=value`.

use std::collections::HashMap;
use std::fmt::Write;

use arrow::array::{ArrayRef, StringBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use grebe_base::{Error, Result};

use super::text::TextColumn;
use super::{KeyField, excerpt, refuse};

/// The folder for a null or empty value.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// The longest name that common file systems allow.
const MAX_FOLDER_BYTES: usize = 255;
/// Leaves room for the table's location and a file's name in an object key of 1024 bytes.
const MAX_PATH_BYTES: usize = 700;

#[derive(Clone, Debug)]
pub(super) struct PathFormat {
    pub fields: Vec<KeyField>,
    pub hive_style: bool,
    pub url_encode: bool,
}

impl PathFormat {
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
        let mut indices: Vec<u32> = Vec::with_capacity(rows);
        let mut index_by_path = HashMap::<String, u32>::new();
        let (mut path, mut value) = (String::new(), String::new());
        for row in 0..rows {
            let refuse = |column: &TextColumn, value: &str, reason: &str| {
                let reason = format!("{} cannot name a partition: {reason}", excerpt(value));
                refuse(column.field, first_row + row as u64, reason)
            };
            path.clear();
            for column in &columns {
                value.clear();
                column.push(row, &mut value);
                self.push_folder(column.field, &value, &mut path)
                    .map_err(|reason| refuse(column, &value, reason))?;
            }
            // Rows often come sorted by partition, which saves hashing their paths.
            let previous = indices.last().filter(|&&it| paths[it as usize] == path);
            let index = match previous.or_else(|| index_by_path.get(&path)) {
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
        Ok((paths, indices))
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
            path.push_str(&field.name);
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
            self.check_unescaped(value)?;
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

    pub fn parse(&self, paths: &[&str]) -> Result<Vec<ArrayRef>> {
        let mut texts: Vec<_> = self.fields.iter().map(|_| StringBuilder::new()).collect();
        for path in paths {
            let mut folders = path.splitn(self.fields.len(), '/');
            for (field, text) in self.fields.iter().zip(&mut texts) {
                let value = folders.next().and_then(|folder| match self.hive_style {
                    true => folder.strip_prefix(&field.name)?.strip_prefix('='),
                    false => Some(folder),
                });
                match value {
                    Some(DEFAULT_PARTITION) => text.append_null(),
                    Some(value) if self.url_encode => text.append_value(unescape(value)),
                    Some(value) => text.append_value(value),
                    None => {
                        return Err(Error::data_loss(format!(
                            "partition '{path}' has no folder for the column {}",
                            field.name
                        )));
                    }
                }
            }
        }
        let strict = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        let values = self.fields.iter().zip(texts).map(|(field, mut text)| {
            cast_with_options(&text.finish(), &field.kind.arrow(), &strict).map_err(|cause| {
                Error::data_loss(format!("a partition of column {}: {cause}", field.name))
            })
        });
        values.collect()
    }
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
