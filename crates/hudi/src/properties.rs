//! Reading and changing `hoodie.properties`, which is Java's properties text.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use bytes::Bytes;
use grebe_base::{Error, ErrorKind, Result};
use grebe_storage::Store;

use crate::TableConfig;
use crate::file_names::checksum_path;

pub const PROPERTIES_PATH: &str = ".hoodie/hoodie.properties";
/// Java deletes the file before it writes the next one. Meanwhile this copy counts.
const BACKUP_PATH: &str = ".hoodie/hoodie.properties.backup";

const METADATA_FOLDER: &str = ".hoodie/metadata";
const METADATA_PARTITIONS: [&str; 2] = [
    "hoodie.table.metadata.partitions",
    "hoodie.table.metadata.partitions.inflight",
];
const INDEX_DEFINITIONS: &str = "hoodie.table.index.defs.path";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Properties(BTreeMap<String, String>);

impl Properties {
    pub async fn read(store: &dyn Store) -> Result<Self> {
        let mut read = store.get(PROPERTIES_PATH).await;
        for path in [BACKUP_PATH, PROPERTIES_PATH] {
            if matches!(&read, Err(error) if error.kind() == ErrorKind::NotFound) {
                read = store.get(path).await;
            }
        }
        let place = format!("{}/{PROPERTIES_PATH}", store.location());
        Self::parse(&read?).map_err(|error| error.context(place))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text: String = bytes.iter().copied().map(char::from).collect();
        let mut lines = text.lines().map(str::trim_start);
        let mut entries = BTreeMap::new();
        while let Some(first) = lines.next() {
            if first.is_empty() || first.starts_with(['#', '!']) {
                continue;
            }
            let (mut line, mut part) = (String::new(), first);
            while part.chars().rev().take_while(|it| *it == '\\').count() % 2 == 1 {
                line.push_str(&part[..part.len() - 1]);
                part = lines.next().unwrap_or_default();
            }
            line.push_str(part);
            let (key, value) = split_entry(&line);
            entries.insert(unescape(key)?, unescape(value)?);
        }
        Ok(Self(entries))
    }

    /// An empty value counts as none.
    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.0.get(key).map(String::as_str);
        value.filter(|value| !value.trim().is_empty())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        Some(self.get(key)?.trim().eq_ignore_ascii_case("true"))
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        let items = self.get(key).unwrap_or_default().split(',').map(str::trim);
        let items = items.filter(|item| !item.is_empty());
        items.map(str::to_owned).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// An empty value removes the entry.
    pub fn set(&mut self, key: &str, value: &str) {
        match value {
            "" => self.0.remove(key),
            _ => self.0.insert(key.to_owned(), value.to_owned()),
        };
    }

    pub fn names_metadata_table(&self) -> bool {
        METADATA_PARTITIONS.iter().any(|it| self.get(it).is_some())
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "#Written by Grebe")?;
        (self.0.iter()).try_for_each(|(key, it)| writeln!(f, "{}={}", Escaped(key), Escaped(it)))
    }
}

/// The key ends at the first `=`, `:` or space that has no backslash before it.
fn split_entry(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let ends_key = |it: char| {
        let ends = !escaped && matches!(it, '=' | ':' | ' ' | '\t');
        escaped = !escaped && it == '\\';
        ends
    };
    let (key, rest) = line.split_at(line.find(ends_key).unwrap_or(line.len()));
    let rest = rest.trim_start();
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    (key, value.trim_start())
}

fn unescape(text: &str) -> Result<String> {
    let (mut units, mut characters) = (Vec::new(), text.chars());
    while let Some(character) = characters.next() {
        let plain = match character {
            '\\' => match characters.next() {
                Some('u') => {
                    let mut digit = || characters.next()?.to_digit(16);
                    let unit = (0..4).try_fold(0, |high, _| Some(high << 4 | digit()? as u16));
                    units.push(unit.ok_or_else(|| Error::data_loss("a \\u has no four digits"))?);
                    continue;
                }
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some(other) => other,
                None => break,
            },
            other => other,
        };
        units.push(plain as u16);
    }
    Ok(String::from_utf16_lossy(&units))
}

/// A key or value in the file, which is ASCII.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for unit in self.0.encode_utf16() {
            match u8::try_from(unit).map(char::from) {
                Ok(special @ ('\\' | ':' | '=' | '#' | '!' | ' ')) => write!(f, "\\{special}")?,
                Ok(plain) if plain.is_ascii_graphic() => f.write_char(plain)?,
                _ => write!(f, "\\u{unit:04X}")?,
            }
        }
        Ok(())
    }
}

/// The `stored` file, with the buckets of `config` in place of its own.
pub fn properties_with(stored: &[u8], config: &TableConfig) -> Result<String> {
    let mut properties = Properties::parse(stored)?;
    config.put_buckets(&mut properties);
    Ok(properties.to_string())
}

/// Hadoop would refuse the new file while the checksum of the old one lies beside it.
pub async fn replace_properties(store: &dyn Store, text: &str) -> Result<()> {
    store.delete(&[checksum_path(PROPERTIES_PATH)]).await?;
    let content = Bytes::copy_from_slice(text.as_bytes());
    store.put(PROPERTIES_PATH, content).await
}

/// Returns false if there was none. Nothing reads the folder once the properties stop naming it, so
/// a crash leaves at most files that the next call deletes.
pub async fn drop_metadata_table(store: &dyn Store) -> Result<bool> {
    let mut properties = Properties::read(store).await?;
    let was_named = properties.names_metadata_table();
    let mut files = store.list(METADATA_FOLDER).await?;
    if !was_named && files.is_empty() {
        return Ok(false);
    }
    // Spark would look for the indexes that are defined there.
    files.extend(store.list(".hoodie/.index_defs").await?);
    for key in METADATA_PARTITIONS.into_iter().chain([INDEX_DEFINITIONS]) {
        properties.set(key, "");
    }
    replace_properties(store, &properties.to_string()).await?;
    let mut paths: Vec<_> = files.into_iter().map(|file| file.path).collect();
    // Without its own properties, what is left of the folder is no table to Spark.
    paths.sort_by_key(|path| !path.ends_with(PROPERTIES_PATH));
    store.delete(&paths).await?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::assert_fails;

    #[test]
    fn values_cannot_break_out_of_their_line() {
        let mut properties = Properties::default();
        properties.set("k:1", "a=b\n\\😀");
        let text = properties.to_string();
        assert_eq!(text.lines().last(), Some(r"k\:1=a\=b\u000A\\\uD83D\uDE00"));
        assert_eq!(Properties::parse(text.as_bytes()).unwrap(), properties);
    }

    #[test]
    fn every_spelling_of_an_entry_is_read() {
        let text = b"# a=0\n ! b=0\r\na = 1\r\nb:x\\\n   y\nc  caf\xe9\\t\nd=\n";
        let properties = Properties::parse(text).unwrap();
        let values = ["a", "b", "c", "d"].map(|key| properties.get(key));
        assert_eq!(values, [Some("1"), Some("xy"), Some("café\t"), None]);
    }

    #[test]
    fn an_entry_can_go_on_for_a_million_lines() {
        let text = format!("a={}", "\\\\\\\n".repeat(1_000_000));
        let properties = Properties::parse(text.as_bytes()).unwrap();
        assert!(properties.get("a") == Some(&"\\".repeat(1_000_000)));
    }

    #[test]
    fn an_escape_needs_four_digits() {
        for text in [r"a=\u41", r"a=\u+041", r"a=\u004g"] {
            assert_fails(
                Properties::parse(text.as_bytes()),
                ErrorKind::DataLoss,
                "four digits",
            );
        }
    }

    proptest! {
        #[test]
        fn any_entries_survive(
            entries in prop::collection::btree_map("(?s).{0,8}", "(?s).{0,8}", 0..8),
        ) {
            let properties = Properties(entries);
            prop_assert_eq!(Properties::parse(properties.to_string().as_bytes()), Ok(properties));
        }
    }
}
