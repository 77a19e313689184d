//! The names of the files in a partition. Hudi's readers find a table's data by listing them, and
//! pass over a name that is not quite right without a word.

use bytes::Bytes;
use uuid::Uuid;

use crate::InstantTime;

/// Marks a folder as a partition.
pub const PARTITION_METADATA: &str = ".hoodie_partition_metadata";

pub fn new_file_id(id: Uuid) -> String {
    format!("{id}-0")
}

pub fn base_file_name(file_id: &str, task: u32, instant: InstantTime) -> String {
    format!("{file_id}_{task}-0-0_{instant}.parquet")
}

pub fn log_file_name(file_id: &str, task: u32, instant: InstantTime) -> String {
    format!(".{file_id}_{instant}.log.1_{task}-0-0")
}

/// Where Grebe's names have zeros, Spark's have the numbers of a stage and of an attempt.
pub(crate) fn has_own_token(name: &str) -> bool {
    name.ends_with("-0-0") || name.contains("-0-0_")
}

/// The path from the table's root, which is itself the one partition of an unpartitioned table.
pub fn file_path(partition: &str, name: &str) -> String {
    match partition {
        "" => name.to_owned(),
        _ => format!("{partition}/{name}"),
    }
}

/// The partition and the name that [`file_path`] joined.
pub fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Where Hadoop keeps the checksum of a file on local disk.
pub(crate) fn checksum_path(path: &str) -> String {
    let (folder, name) = split_path(path);
    file_path(folder, &format!(".{name}.crc"))
}

/// Path and content of a partition's [`PARTITION_METADATA`] file.
pub fn partition_metadata(partition: &str, first_write: InstantTime) -> (String, Bytes) {
    let depth = partition.split_terminator('/').count();
    let content =
        format!("#partition metadata\ncommitTime={first_write}\npartitionDepth={depth}\n");
    (file_path(partition, PARTITION_METADATA), content.into())
}

/// What the name of a base file or a log says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataFileName {
    pub file_id: String,
    pub instant: InstantTime,
    pub is_log: bool,
}

impl DataFileName {
    pub fn parse(name: &str) -> Option<Self> {
        let log_name = name.strip_prefix('.');
        let (file_id, rest) = log_name.unwrap_or(name).split_once('_')?;
        let (instant, token) = if log_name.is_some() {
            let (instant, rest) = rest.split_once(".log.")?;
            // The oldest logs have no token.
            let (number, token) = rest.split_once('_').unwrap_or((rest, "0-0-0"));
            is_number(number).then_some((instant, token))?
        } else {
            let (token, instant) = rest.strip_suffix(".parquet")?.split_once('_')?;
            (instant, token)
        };
        let is_token = token.split('-').count() == 3 && token.split('-').all(is_number);
        if !is_token || file_id.is_empty() || file_id.contains(['.', '/']) {
            return None;
        }
        Some(Self {
            file_id: file_id.to_owned(),
            instant: InstantTime::parse_stored(instant)?,
            is_log: log_name.is_some(),
        })
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::time;

    const ID: &str = "bfbf1f57-f4cd-4186-afc4-2778be3d4e70-0";
    const INSTANT: &str = "20260307135900238";

    #[test]
    fn our_names_and_sparks_parse_alike() {
        let instant = time(INSTANT);
        for (name, is_log) in [
            (base_file_name(ID, 3, instant), false),
            (format!("{ID}_0-62-129_{INSTANT}.parquet"), false),
            (log_file_name(ID, 3, instant), true),
            (format!(".{ID}_{INSTANT}.log.1_0-10-23"), true),
        ] {
            let file_id = ID.to_owned();
            assert_eq!(
                DataFileName::parse(&name),
                Some(DataFileName {
                    file_id,
                    instant,
                    is_log
                })
            );
            assert_eq!(DataFileName::parse(&format!("{name}.cdc")), None);
            assert_eq!(DataFileName::parse(&format!(".{name}.crc")), None);
        }
        assert_eq!(DataFileName::parse(PARTITION_METADATA), None);
    }

    #[test]
    fn a_partition_records_its_depth() {
        for (partition, folder, depth) in [("", "", 0), ("a/b", "a/b/", 2)] {
            let (path, content) = partition_metadata(partition, time(INSTANT));
            assert_eq!(path, format!("{folder}{PARTITION_METADATA}"));
            assert!(content.ends_with(format!("={INSTANT}\npartitionDepth={depth}\n").as_bytes()));
        }
    }

    proptest! {
        #[test]
        fn no_data_file_lies_in_another_folder(id in "[a./_é]{0,4}") {
            let name = base_file_name(&id, 0, time(INSTANT));
            if let Some(parsed) = DataFileName::parse(&name) {
                prop_assert_eq!((parsed.file_id, name.contains('/')), (id, false));
            }
        }
    }
}
