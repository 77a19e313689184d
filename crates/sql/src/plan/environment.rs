//! What the names and words of a statement mean in the session that sent it.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Error, Identity, Result};
use grebe_coordinator::{DEFAULT_DATABASE, SqlDialect, TableName, ViewDefinition};

#[derive(Clone, Debug)]
pub(crate) struct Environment {
    pub who: Identity,
    pub database: String,
    pub dialect: SqlDialect,
    /// By their names in lower case.
    pub temporary_views: Arc<BTreeMap<String, Arc<ViewDefinition>>>,
}

impl Environment {
    /// In the default database.
    pub fn new(who: Identity, dialect: SqlDialect) -> Self {
        Self {
            who,
            database: DEFAULT_DATABASE.to_owned(),
            dialect,
            temporary_views: Arc::default(),
        }
    }

    /// It hides a table of its name in the session's database.
    pub fn temporary_view(&self, name: &TableName) -> Option<&Arc<ViewDefinition>> {
        let view = self.temporary_views.get(&name.table.to_ascii_lowercase());
        view.filter(|_| name.database.eq_ignore_ascii_case(&self.database))
    }

    /// Or a statement would change a table that its queries do not see.
    pub fn check_not_hidden(&self, table: &TableName) -> Result<()> {
        match self.temporary_view(table) {
            Some(_) => Err(Error::invalid(format!(
                "{} is a temporary view, which can only be queried",
                table.table
            ))),
            None => Ok(()),
        }
    }
}
