//! Base files: reading them by row group, and writing the next one of a file group.

mod edits;
mod read;
mod rewrite;
mod row_group;
mod write;

pub(crate) use edits::{Edits, Replacements};
pub(crate) use read::{BATCH_ROWS, BaseFile};
pub(crate) use write::encoded_row_bytes;
