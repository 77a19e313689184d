//! The clauses that say how a table is stored: USING, CLUSTERED BY, and Hive's formats.

use grebe_base::{Error, Result};
use grebe_coordinator::TableFormat;
use grebe_hudi::Buckets;

use super::parser::Reader;
use crate::error::unsupported;

/// Columnar formats, for which Parquet can stand in. Whoever asks for text wants to read the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileFormat {
    Orc,
    Parquet,
}

const HIVE_CLASSES: &str = "org.apache.hadoop.hive.ql.io.";

impl Reader<'_> {
    pub(super) fn table_format(&mut self) -> Result<TableFormat> {
        let name = self.dotted_name()?.join(".");
        match &*name.to_ascii_lowercase() {
            "hudi" | "org.apache.hudi" => Ok(TableFormat::Hudi),
            "hive_acid" => Ok(TableFormat::HiveAcid),
            "parquet" => Ok(TableFormat::Parquet),
            _ => Err(unsupported(format_args!("USING {name}"))),
        }
    }

    /// What follows CLUSTERED BY.
    pub(super) fn buckets(&mut self) -> Result<Buckets> {
        let fields = self.list(Self::name)?;
        self.refuse(&[("sorted by", "SORTED BY (use CALL run_clustering)")])?;
        self.expect("into")?;
        let count = self.constant()?;
        self.expect("buckets")?;
        match count.parse() {
            Ok(count @ 1..) => Ok(Buckets { fields, count }),
            _ => Err(Error::invalid(format!(
                "a table cannot have {count} buckets"
            ))),
        }
    }

    pub(super) fn row_format(&mut self, notes: &mut Vec<String>) -> Result<FileFormat> {
        self.refuse(&[("delimited", "ROW FORMAT DELIMITED")])?;
        let format = self.class("serde", "orc.OrcSerde", "parquet.serde.ParquetHiveSerDe")?;
        if self.take("with serdeproperties") {
            for (name, _) in self.list(Self::property)? {
                // Hive prints it for every table, and its columnar formats pass it over.
                if name != "serialization.format" {
                    return Err(unsupported(format_args!("SERDEPROPERTIES ('{name}')")));
                }
                notes.push(format!("'{name}' has no effect"));
            }
        }
        Ok(format)
    }

    pub(super) fn stored_as(&mut self) -> Result<Vec<FileFormat>> {
        if self.at("inputformat") {
            let parquet = [
                "parquet.MapredParquetInputFormat",
                "parquet.MapredParquetOutputFormat",
            ];
            return Ok(vec![
                self.class("inputformat", "orc.OrcInputFormat", parquet[0])?,
                self.class("outputformat", "orc.OrcOutputFormat", parquet[1])?,
            ]);
        }
        let name = self.name()?;
        match &*name.to_ascii_lowercase() {
            "orc" | "orcfile" => Ok(vec![FileFormat::Orc]),
            "parquet" | "parquetfile" => Ok(vec![FileFormat::Parquet]),
            _ => Err(unsupported(format_args!("STORED AS {name}"))),
        }
    }

    fn class(&mut self, clause: &str, orc: &str, parquet: &str) -> Result<FileFormat> {
        self.expect(clause)?;
        let class = self.text()?;
        match class.strip_prefix(HIVE_CLASSES) {
            Some(name) if name == orc => Ok(FileFormat::Orc),
            Some(name) if name == parquet => Ok(FileFormat::Parquet),
            _ => Err(unsupported(format_args!(
                "{} '{class}'",
                clause.to_ascii_uppercase()
            ))),
        }
    }
}
