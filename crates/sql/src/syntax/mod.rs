//! From text to a statement.
//!
//! Queries and expressions are sqlparser's. The statements around them have a small grammar of
//! their own, so that a clause which Grebe does not carry out cannot be parsed and then dropped.

mod calls;
mod commands;
mod create;
mod dialect;
mod limits;
mod parser;
mod types;
mod words;
mod writes;

use std::time::Duration;

use datafusion::sql::sqlparser::ast::{Expr, Query, TableFactor};
use grebe_coordinator::{CompactionKind, TableName, TableSpec};

use crate::catalog::Listing;

pub(crate) use calls::{Call, Procedure};
pub(crate) use parser::{parse, parse_table_name, table_name};
pub(crate) use types::arrow_type;
pub(crate) use words::{Words, quote_name, quote_text};

pub(crate) enum Statement {
    Query(Box<Query>),
    Explain(Explain, Box<Query>),
    Insert(Insert),
    Modify(Modify),
    CreateTable(CreateTable, Option<Box<Query>>),
    Command(Command),
    Show(Listing),
    ShowWorkers,
}

#[derive(Clone, Copy)]
pub(crate) struct Explain {
    pub analyze: bool,
    pub verbose: bool,
}

pub(crate) struct CreateTable {
    /// Has no columns yet if they come from a query.
    pub spec: TableSpec,
    pub if_not_exists: bool,
    /// Remarks for the user about what was declared.
    pub notes: Vec<String>,
}

/// A statement that needs no query.
pub(crate) enum Command {
    CreateDatabase {
        name: String,
        if_not_exists: bool,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    DropTable {
        name: TableName,
        if_exists: bool,
    },
    Truncate {
        name: TableName,
        partition: PartitionClause,
    },
    Compact {
        name: TableName,
        partition: PartitionClause,
        kind: CompactionKind,
        wait: bool,
    },
    DropPartitions {
        name: TableName,
        partitions: Vec<PartitionClause>,
        if_exists: bool,
    },
    Call(Call),
    Use(String),
    SetLockTimeout(Duration),
    SetWorkerEndpoints(bool),
}

/// `PARTITION (a = 1, b = NULL, c)`.
#[derive(Default)]
pub(crate) struct PartitionClause {
    pub fixed: Vec<(String, Option<String>)>,
    /// Columns whose values come with the rows.
    pub dynamic: Vec<String>,
}

pub(crate) struct Insert {
    pub table: TableName,
    pub overwrite: bool,
    pub partition: PartitionClause,
    pub columns: Vec<String>,
    pub source: Box<Query>,
}

/// UPDATE, DELETE or MERGE. The first two are a MERGE with no source and one clause.
pub(crate) struct Modify {
    pub table: TableName,
    pub alias: Option<String>,
    pub source: Option<Box<MergeSource>>,
    pub clauses: Vec<Clause>,
}

pub(crate) struct MergeSource {
    pub relation: TableFactor,
    pub on: Expr,
}

pub(crate) struct Clause {
    pub rows: Rows,
    pub condition: Option<Expr>,
    pub effect: Effect,
}

/// The rows that a clause looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rows {
    Matched,
    SourceOnly,
    TargetOnly,
}

pub(crate) enum Effect {
    Update(Assignments),
    Insert(Assignments),
    Delete,
}

pub(crate) enum Assignments {
    /// `*`: every column takes the source's column of the same name.
    FromSource,
    /// Values for the columns named, or for all of them in order if none is.
    Listed {
        columns: Vec<String>,
        values: Vec<Expr>,
    },
}
