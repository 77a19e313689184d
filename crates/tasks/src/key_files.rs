//! Where a base file's index of its keys is stored.

use grebe_hudi::{DataFileName, InstantTime};

pub const KEY_FILE_FOLDER: &str = ".hoodie/.aux/grebe/index";

/// A base file with fewer rows has no key file: reading all its keys costs little more.
pub const KEY_FILE_ROWS: u64 = 16_384;

pub fn key_file_path(base_name: &str) -> String {
    format!("{KEY_FILE_FOLDER}/{base_name}.keys")
}

/// That of the base file, if `path` is a key file's.
pub fn key_file_instant(path: &str) -> Option<InstantTime> {
    let name = path.strip_prefix(KEY_FILE_FOLDER)?.strip_prefix('/')?;
    Some(DataFileName::parse(name.strip_suffix(".keys")?)?.instant)
}
