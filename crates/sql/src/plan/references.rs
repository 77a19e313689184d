//! What an entry of a FROM clause asks to read.

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, TableFunctionArgs, TableVersion, TypedString, Value,
};
use grebe_base::{Error, Result};
use grebe_coordinator::{QueryKind, TableName};
use grebe_hudi::InstantTime;

use super::changes::Changes;
use crate::catalog::{Listing, TableListing};
use crate::error::unsupported;
use crate::syntax::{parse_table_name, table_name};

pub(super) enum Reference {
    Table(TableName, QueryKind),
    Changes(Changes),
    Listing(Listing),
}

impl Reference {
    pub fn named(parts: &[String], version: Option<&TableVersion>, database: &str) -> Result<Self> {
        let name = table_name(parts, database)?;
        let kind = match version {
            None if name.database == "information_schema" => {
                return Listing::information_schema(&name.table).map(Self::Listing);
            }
            None => QueryKind::Snapshot,
            Some(TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time)) => {
                QueryKind::AsOf(InstantTime::parse_query_time(constant(time)?)?)
            }
            Some(other) => return Err(unsupported(other)),
        };
        Ok(Self::Table(name, kind))
    }

    /// `None` for a function that is not one of Grebe's.
    pub fn function(name: &str, call: &TableFunctionArgs, database: &str) -> Result<Option<Self>> {
        let usage = match name {
            "hudi_query" => "'table', 'snapshot' or 'read_optimized'",
            "hudi_table_changes" => "'table', 'latest_state' or 'cdc', start [, end]",
            "grebe_timeline" | "grebe_files" => "'table'",
            _ => return Ok(None),
        };
        let misuse = || Error::invalid(format!("{name} takes ({usage})"));
        let arguments = call.args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => constant(argument),
            _ => Err(misuse()),
        });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let (table, rest) = arguments.split_first().ok_or_else(misuse)?;
        let table = parse_table_name(table, database)?;
        let rest: Vec<_> = rest.iter().map(|text| text.to_ascii_lowercase()).collect();
        let rest: Vec<_> = rest.iter().map(String::as_str).collect();
        let kind = match (name, rest.as_slice()) {
            ("grebe_timeline", []) => {
                return Ok(Some(Self::Listing(Listing::Table(
                    table,
                    TableListing::Timeline,
                ))));
            }
            ("grebe_files", []) => {
                return Ok(Some(Self::Listing(Listing::Table(
                    table,
                    TableListing::Files,
                ))));
            }
            ("hudi_query", ["snapshot"]) => QueryKind::Snapshot,
            ("hudi_query", ["read_optimized"]) => QueryKind::ReadOptimized,
            (
                "hudi_table_changes",
                [kind @ ("latest_state" | "cdc"), _] | [kind @ ("latest_state" | "cdc"), _, _],
            ) => {
                let after = range_start(arguments[2])?;
                let until = arguments
                    .get(3)
                    .map(|end| InstantTime::parse_query_time(end))
                    .transpose()?;
                if *kind == "cdc" {
                    return Ok(Some(Self::Changes(Changes {
                        table,
                        after,
                        until,
                    })));
                }
                QueryKind::Incremental { after, until }
            }
            _ => return Err(misuse()),
        };
        Ok(Some(Self::Table(table, kind)))
    }
}

fn range_start(start: &str) -> Result<Option<InstantTime>> {
    // Hudi's scripts also say '000' for the beginning.
    let zeros = !start.is_empty() && start.bytes().all(|digit| digit == b'0');
    let bounded = !zeros && !start.eq_ignore_ascii_case("earliest");
    bounded
        .then(|| InstantTime::parse_query_time(start))
        .transpose()
}

fn constant(expr: &Expr) -> Result<&str> {
    if let Expr::Value(value) | Expr::TypedString(TypedString { value, .. }) = expr
        && let Value::SingleQuotedString(text) | Value::Number(text, _) = &value.value
    {
        return Ok(text);
    }
    Err(Error::invalid(
        "a table's name, a query kind or a time must be a constant in single quotes",
    ))
}
