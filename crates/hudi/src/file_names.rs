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

/// The path from the table's root, which is itself the one partition of an unpartitioned table.
pub fn file_path(partition: &str, name: &str) -> String {
    match partition {
        "" => name.to_owned(),
        _ => format!("{partition}/{name}"),
    }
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
            let (_, token) = rest.split_once('_').filter(|(it, _)| is_number(it))?;
            (instant, token)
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
            instant: instant.parse().ok()?,
            is_log: log_name.is_some(),
        })
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
