//! Reads files as people save them, and gives their rows as Arrow batches.
//!
//! Text is read twice. The first pass, the `survey`, finds the columns and their types, and what
//! each file's unambiguous values say about its ambiguous ones: a `31/01/2024` on the last line
//! settles the `01/02/2024` on the first. What nothing settles stops the load, before any row is
//! sent. The second pass builds the batches. Neither holds more than a batch in memory.
//!
//! A [`RowWriter`] goes the other way, and writes files that load back as they were.

mod avro;
mod blocks;
mod build;
mod debezium;
mod delimited;
mod elements;
mod folders;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod input;
pub mod json;
mod lines;
mod load;
mod lookup;
mod messages;
mod names;
mod notes;
mod options;
mod output;
mod parquet;
mod scalars;
mod survey;
#[cfg(test)]
mod tests;
mod text;
mod types;
mod value;

pub use avro::AvroSchema;

pub use input::Input;
pub use load::{Load, TakeBatch, Target};
pub use lookup::{FetchRows, Lookup, identifier, text_literal};
pub use messages::{Message, Payload};
pub use names::find_name;
pub use options::Options;
pub use output::{AS_TEXT, OutputFormat, RowWriter, with_uuid_texts};
pub use scalars::{from_hex, interval_micros, parse_array, parse_interval};
pub use types::type_name;

/// A row with this column true is a delete event.
pub const IS_DELETED: &str = "_hoodie_is_deleted";
