//! GRANT and REVOKE.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_cluster::Share;

use super::Ddl;
use crate::catalog::{Decision, Grant};
use crate::names::TableName;

/// Every checkpoint of the catalog holds them all.
const MAX_GRANTS: usize = 100_000;

impl Ddl {
    /// All are on one table, view or database.
    pub async fn grant(self: Arc<Self>, grants: Vec<Grant>) -> Result<()> {
        let Some(Grant {
            database, table, ..
        }) = grants.first()
        else {
            return Ok(());
        };
        // Or a DROP could come between, and a later table of that name would have the grants.
        let name = TableName::new(database, table.clone().unwrap_or_default());
        let _name = self.directory.name_turn(&name).await;
        self.term.catalog().database(database)?;
        if table.is_some() && self.term.catalog().view(&name).is_none() {
            self.directory.table(&name)?;
        }
        if self.term.catalog().grants.0.len() + grants.len() > MAX_GRANTS {
            return Err(Error::exhausted(format!(
                "a warehouse may have {MAX_GRANTS} grants: grant whole databases"
            )));
        }
        self.term
            .decide_in_catalog(
                grants
                    .into_iter()
                    .map(|grant| Decision::Grant { grant })
                    .collect(),
            )
            .await
    }

    /// Gives the number of them that there were. Full storage does not stop it.
    pub async fn revoke(self: Arc<Self>, mut grants: Vec<Grant>) -> Result<usize> {
        grants.retain(|it| self.term.catalog().grants.0.contains(it));
        let decide = || {
            self.term.decide_in_catalog(
                grants
                    .iter()
                    .cloned()
                    .map(|grant| Decision::Revoke { grant })
                    .collect(),
            )
        };
        self.term
            .making_room(Share::Most, decide)
            .await
            .map(|()| grants.len())
    }
}
