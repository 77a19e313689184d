//! What makes a Parquet file a Hudi base file: a physical layout that Spark can rewrite, and a
//! footer with the Avro schema and a summary of the keys.

mod key_filter;
mod layout;
#[cfg(test)]
mod tests;

pub use key_filter::KeyFilter;
pub use layout::{parquet_schema, schema_footer};
