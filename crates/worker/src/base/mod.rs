//! Base files: reading them by row group, and writing the next one of a file group.

mod chunk;
mod constant;
mod decode;
mod decoded;
mod edits;
mod encode;
mod flat;
mod hot;
mod read;
mod reader;
mod rewrite;
mod row_group;
#[cfg(test)]
mod tests;
mod values;
mod write;

pub(crate) use edits::{Edits, Replacements};
pub(crate) use encode::encoded_row_bytes;
pub(crate) use hot::DecodingQueue;
pub(crate) use read::{BATCH_ROWS, BaseFile};
pub(crate) use reader::{Columns, RowGroupReader};
