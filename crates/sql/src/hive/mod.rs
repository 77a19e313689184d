//! Queries on Hive ACID tables.
