//! Evolving a schema, and reading older files with the result.
