//! What users may do with single databases, tables and views.

use std::collections::BTreeSet;
use std::fmt;

use grebe_base::Right;
use serde::{Deserialize, Serialize};

use crate::names::TableName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Privilege {
    Select,
    /// Includes `Select`, as the write right includes the read right.
    Write,
}

impl Privilege {
    /// The right that gives it on every table.
    pub fn right(self) -> Right {
        match self {
            Self::Select => Right::Read,
            Self::Write => Right::Write,
        }
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Select => "SELECT",
            Self::Write => "WRITE",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub user: String,
    /// In lower case, as is `table`.
    pub database: String,
    /// A table or a view. `None` stands for all that the database has or will have.
    pub table: Option<String>,
    pub privilege: Privilege,
}

impl Grant {
    pub fn new(user: &str, database: &str, table: Option<&str>, privilege: Privilege) -> Self {
        Self {
            user: user.to_owned(),
            database: database.to_ascii_lowercase(),
            table: table.map(str::to_ascii_lowercase),
            privilege,
        }
    }

    pub(crate) fn on(self, name: &TableName) -> Self {
        Self::new(
            &self.user,
            &name.database,
            Some(&name.table),
            self.privilege,
        )
    }

    fn is_on(&self, name: &TableName) -> bool {
        self.database.eq_ignore_ascii_case(&name.database)
            && self
                .table
                .as_ref()
                .is_some_and(|it| it.eq_ignore_ascii_case(&name.table))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Grants(pub BTreeSet<Grant>);

impl Grants {
    pub fn allow(&self, user: &str, needed: Privilege, name: &TableName) -> bool {
        let is_granted = |privilege| {
            [None, Some(name.table.as_str())].into_iter().any(|table| {
                self.0
                    .contains(&Grant::new(user, &name.database, table, privilege))
            })
        };
        is_granted(needed) || is_granted(Privilege::Write)
    }

    /// Whether the user has any grant on the database, or in it.
    pub fn reach_into(&self, user: &str, database: &str) -> bool {
        let least = Grant::new(user, database, None, Privilege::Select);
        let next = self.0.range(&least..).next();
        next.is_some_and(|it| (&it.user, &it.database) == (&least.user, &least.database))
    }

    pub fn take_those_on(&mut self, name: &TableName) -> Vec<Grant> {
        self.0.extract_if(.., |it| it.is_on(name)).collect()
    }
}
