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

/// Computes a time. `None` for a parameter that has no value yet.
type TimeText<'a> = &'a mut dyn FnMut(&Expr) -> Result<Option<String>>;

pub(super) enum Reference {
    Table(TableName, QueryKind),
    Changes(Changes),
    Listing(Listing),
}

impl Reference {
    pub fn table(&self) -> Option<&TableName> {
        match self {
            Self::Table(table, _) | Self::Changes(Changes { table, .. }) => Some(table),
            Self::Listing(listing) => listing.table(),
        }
    }

    pub fn named(
        parts: &[String],
        version: Option<&TableVersion>,
        database: &str,
        time_text: TimeText,
    ) -> Result<Self> {
        let name = table_name(parts, database)?;
        let kind = match version {
            None if name.database == "information_schema" => {
                return Listing::information_schema(&name.table).map(Self::Listing);
            }
            None => QueryKind::Snapshot,
            Some(TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time)) => {
                match time_text(time)? {
                    Some(time) => QueryKind::AsOf(InstantTime::parse_query_time(&time)?),
                    None => QueryKind::Snapshot,
                }
            }
            Some(other) => return Err(unsupported(other)),
        };
        Ok(Self::Table(name, kind))
    }

    /// `None` for a function that is not one of Grebe's.
    pub fn function(
        name: &str,
        call: &TableFunctionArgs,
        database: &str,
        time_text: TimeText,
    ) -> Result<Option<Self>> {
        let usage = match name {
            "hudi_query" => "'table', 'snapshot' or 'read_optimized'",
            "hudi_table_changes" => "'table', 'latest_state' or 'cdc', start [, end]",
            "grebe_timeline" | "grebe_files" => "'table'",
            _ => return Ok(None),
        };
        let misuse = || Error::invalid(format!("{name} takes ({usage})"));
        let arguments = call.args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Ok(argument),
            _ => Err(misuse()),
        });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let (table, rest) = arguments.split_first().ok_or_else(misuse)?;
        let table = parse_table_name(constant(table)?, database)?;
        let wanted = rest.first().map(|kind| constant(kind)).transpose()?;
        let wanted = wanted.map(str::to_ascii_lowercase);
        let times = rest.iter().skip(1).map(|time| time_text(time));
        let times = times.collect::<Result<Vec<_>>>()?;
        let kind = match (name, wanted.as_deref(), times.as_slice()) {
            ("grebe_timeline", None, []) => {
                return Ok(Some(Self::Listing(Listing::Table(
                    table,
                    TableListing::Timeline,
                ))));
            }
            ("grebe_files", None, []) => {
                return Ok(Some(Self::Listing(Listing::Table(
                    table,
                    TableListing::Files,
                ))));
            }
            ("hudi_query", Some("snapshot"), []) => QueryKind::Snapshot,
            ("hudi_query", Some("read_optimized"), []) => QueryKind::ReadOptimized,
            ("hudi_table_changes", Some(kind @ ("latest_state" | "cdc")), [start, end @ ..])
                if end.len() <= 1 =>
            {
                let after = start.as_deref().map(range_start).transpose()?.flatten();
                let until = end.iter().flatten().next();
                let until = until.map(|end| InstantTime::parse_query_time(end));
                let until = until.transpose()?;
                if kind == "cdc" {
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
        "a table's name or a query kind must be a constant in single quotes",
    ))
}
