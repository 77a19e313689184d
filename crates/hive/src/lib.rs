//! Reads the directory of a Hive ACID table in place.
//!
//! Each partition holds folders named after write ids: a `base_N`, `delta_M_N` folders of inserted
//! rows, and `delete_delta_M_N` folders that name rows by their identity. Beside them may lie
//! "original" files from before the table was transactional. Nothing on storage says which writes
//! committed, so the user gives Hive's own lists ([`Settings`]).
//!
//! [`partitions`] lists the directory and chooses the files, [`describe`] finds their columns, and
//! a [`Reader`] gives the rows of one [`Piece`] of a file, a stripe at a time.

mod columns;
mod deletes;
mod describe;
mod events;
mod file;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod layout;
mod listing;
mod names;
mod orc;
mod parquet;
mod partition_values;
mod reader;
mod settings;
#[cfg(test)]
mod tests;
mod values;

pub use describe::{Description, describe};
pub use file::{DataFile, Held, Memory};
pub use listing::{Partition, partitions};
pub use partition_values::partition_column;
pub use reader::{Bound, Piece, Reader};
pub use settings::Settings;
