//! Log files: one for each file group that a delta commit changes.

mod blend;
mod columns;
mod read;
mod write;

pub(crate) use read::LogBlock;
pub(crate) use write::LogWriter;
