//! Reading a Hive ACID directory.
