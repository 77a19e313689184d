//! SQL that the catalog keeps as text: views, and the defaults of columns.

use std::fmt;
use std::str::FromStr;

use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::names::TableName;

/// Whose meanings the words of a statement have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SqlDialect {
    #[default]
    Default,
    Spark,
}

impl FromStr for SqlDialect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match &*text.to_ascii_lowercase() {
            "default" => Ok(Self::Default),
            "spark" => Ok(Self::Spark),
            _ => Err(Error::invalid(format!(
                "the dialect is 'default' or 'spark', not '{text}'"
            ))),
        }
    }
}

impl fmt::Display for SqlDialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Default => "default",
            Self::Spark => "spark",
        })
    }
}

/// A query or an expression, which keeps the dialect that it was written in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSql {
    pub text: String,
    pub dialect: SqlDialect,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewDefinition {
    pub name: TableName,
    pub query: StoredSql,
    /// Where the tables are that the query names without a database.
    pub database: String,
    /// The name of each column, and that which it had in the query when the view was made.
    pub columns: Vec<(String, String)>,
    pub comment: Option<String>,
    /// Its maker, if that user could read only what was granted. It works while those grants last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reads_as: Option<String>,
}
