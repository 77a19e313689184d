//! From text to a statement.
//!
//! Queries and expressions are sqlparser's. The statements around them have a small grammar of
//! their own, so that a clause which Grebe does not carry out cannot be parsed and then dropped.

mod alter;
mod calls;
mod commands;
mod copy;
mod create;
mod dialect;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod grants;
mod limits;
mod parameters;
mod parser;
mod rights;
mod show;
mod sources;
mod spark;
mod storage;
mod types;
mod views;
mod words;
mod writes;

use datafusion::sql::sqlparser::ast::{Expr, Query, TableFactor};
use grebe_coordinator::{Alteration, CompactionKind, Grant, TableName, TableSpec, ViewDefinition};

use crate::SourceCommand;
use crate::catalog::Listing;

pub(crate) use calls::{Call, Procedure};
pub(crate) use copy::CopyTo;
pub(crate) use parameters::{
    Constant, Given, Parameters, constant_text, index_of, not_a_parameter,
};
pub(crate) use parser::{parse, parse_expression, parse_table_name, parse_type, table_name};
pub(crate) use types::arrow_type;
pub(crate) use words::{Words, quote_text};

pub(crate) enum Statement {
    Query(Box<Query>),
    /// Of a query or a write.
    Explain(Explain, Box<Statement>),
    Insert(Insert),
    Modify(Modify),
    Truncate(TableName, PartitionClause),
    /// To the table as of a time.
    Restore(TableName, Expr),
    CreateTable(CreateTable, Option<Box<Query>>),
    CreateView(CreateView, Box<Query>),
    Copy(CopyTo, Box<Query>),
    Command(Command),
    Show(Listing),
    ShowWorkers,
    ShowQueries,
}

impl Statement {
    /// The table whose definition or rows it changes.
    pub fn table(&self) -> Option<&TableName> {
        match self {
            Self::Insert(Insert { table, .. })
            | Self::Modify(Modify { table, .. })
            | Self::Truncate(table, _)
            | Self::Restore(table, _) => Some(table),
            Self::CreateTable(create, _) => Some(&create.spec.name),
            Self::Command(command) => command.table(),
            _ => None,
        }
    }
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
    pub or_replace: bool,
    /// The table whose definition it copies, wherever `spec` is silent.
    pub like: Option<TableName>,
    /// Remarks for the user about what was declared.
    pub notes: Vec<String>,
}

pub(crate) struct CreateView {
    /// Its columns are known only once its query is planned.
    pub view: ViewDefinition,
    /// Names in place of the query's own.
    pub column_names: Vec<String>,
    pub is_temporary: bool,
    pub if_not_exists: bool,
    pub or_replace: bool,
}

pub(crate) struct Alter {
    pub name: TableName,
    pub change: Alteration,
    /// Of the columns to drop, or the properties to unset.
    pub if_exists: bool,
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
        purge: bool,
    },
    Undrop(TableName),
    /// All are on one table, view or database, as are those of `Revoke`.
    Grant(Vec<Grant>),
    Revoke(Vec<Grant>),
    DropView {
        name: TableName,
        if_exists: bool,
    },
    Rename {
        name: TableName,
        to: TableName,
    },
    /// What Spark or Hive needs done to a table, and why Grebe does not.
    Needless(TableName, &'static str),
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
    Alter(Alter),
    Detach(TableName),
    Set {
        name: String,
        value: String,
    },
    Lock {
        name: TableName,
        partition: PartitionClause,
        exclusive: bool,
    },
    Unlock {
        name: TableName,
        partition: PartitionClause,
    },
    Begin,
    Commit,
    Rollback,
    AbortTransactions(Vec<u64>),
    KillQuery(u64),
    Source {
        name: String,
        command: SourceCommand,
        /// With IF EXISTS or IF NOT EXISTS.
        is_optional: bool,
    },
}

impl Command {
    /// The table whose definition or files it changes.
    pub fn table(&self) -> Option<&TableName> {
        match self {
            Self::DropTable { name, .. }
            | Self::Compact { name, .. }
            | Self::DropPartitions { name, .. }
            | Self::Call(Call { table: name, .. })
            | Self::Alter(Alter { name, .. })
            | Self::Rename { name, .. }
            | Self::Undrop(name)
            | Self::Detach(name) => Some(name),
            _ => None,
        }
    }
}

/// `PARTITION (a = 1, b = NULL, c)`.
#[derive(Debug, Default)]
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
