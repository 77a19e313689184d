//! What makes a Parquet file a Hudi base file: a physical layout that Spark can rewrite, and a
//! footer with the Avro schema and a summary of the keys. Grebe adds checksums.

mod checksums;
mod footer;
mod key_filter;
mod layout;
#[cfg(test)]
mod tests;

pub use checksums::PageChecksums;
pub(crate) use checksums::verify_whole;
pub use footer::{Footer, read_footer};
pub(crate) use footer::{damaged_file, read_range, rows_in};
pub use key_filter::KeyFilter;
pub(crate) use key_filter::least_key;
pub use layout::{parquet_schema, schema_footer};
