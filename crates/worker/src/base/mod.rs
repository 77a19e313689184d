//! Base files: reading them by row group, and writing the next one of a file group.

mod read;
mod rewrite;
mod write;

pub(crate) use read::{BATCH_ROWS, BaseFile};
pub(crate) use rewrite::{Edits, Replacements};
pub(crate) use write::encoded_row_bytes;
